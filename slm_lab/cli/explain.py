"""`slm-lab check`."""

import json
import re
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pydash

from slm_lab.build import Plan, default_workers, make_plan
from slm_lab.build.budget import episode_length, frames_per_step, predict_steps
from slm_lab.build.constraints import limits_of
from slm_lab.build.cores import pytorch_threads_for, share_of_cores, threads_of
from slm_lab.build.resolve import resolve, with_traits
from slm_lab.build.search import Search, default_space, has_search, read_new_search
from slm_lab.build.study import Cells, Checked, read_study
from slm_lab.cli.common import no_results, say
from slm_lab.data.declared import held_out
from slm_lab.data.files import count_steps
from slm_lab.env.batched.pool import is_pool
from slm_lab.env.masks import mask_name
from slm_lab.experiment.executors.slurm.request import as_flags, request_of_spec
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.notices import Notice
from slm_lab.lib.secrets import hidden
from slm_lab.lib.spaces import Leaf, ObsSpace, Spaces, Traits
from slm_lab.process.machine import available_cpus, in_units
from slm_lab.report.words import counted
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, error_context
from slm_lab.spec.study import Design, has_study

_LIST_OF_NUMBERS = re.compile(r"\[\n[-+.,\de\s]*\]")  # which is printed on one line
_LABEL = 26  # the width of the labels, in characters
_NEW_LINE = "\n" + " " * _LABEL  # continues a fact under its first line
_LAYOUTS = {"chw": "channels first", "hwc": "channels last", "hw": "one channel"}


def explain(raw: RawSpec) -> None:
    """Checks a spec, with its search or its study, and prints all its keys and a summary of the run."""
    with no_results():
        search = read_new_search(raw) if has_search(raw) else None
        design = read_study(raw) if has_study(raw) else None
        cells = _check_cells(design) if design else []
        checked = cells
        if search or not design:
            checked = [_check_spec(raw, search), *cells]

    notices = []
    for spec, plan in checked:
        notices += [Notice(text, kind) for kind, text in spec.spaces.warnings.items()]
        notices += plan.notices
    spec, plan = checked[0]
    trials = min(search.generation_size, search.trials) if search else len(cells) or 1
    lines = facts(spec, plan, trials)
    if search:
        notices += map(Notice, search.notices)
        lines |= _search_facts(search)
    elif not design:
        lines["Default search space"] = _space(default_space(raw, spec))
    if design:
        from slm_lab.report.study.verdicts import too_few_seeds  # only a study waits for pandas to load

        notices += map(Notice, too_few_seeds(len(design.variants), len(design.envs), cells[-1].spec.meta.max_session))
        lines |= _study_facts(design, cells)
    for notice in dict.fromkeys(map(str, notices)):
        say(notice)

    text = json.dumps(hidden(spec.to_dict()), indent=2, ensure_ascii=False)
    print(_LIST_OF_NUMBERS.sub(lambda match: json.dumps(json.loads(match[0])), text), end="\n\n")
    for label, fact in lines.items():
        if fact:
            print(f"{label + ':':<{_LABEL}}{fact}")


def _check_spec(raw: RawSpec, search: Search | None) -> Checked:
    """Checks a plain spec, or the unsearched spec of a search, and its environment thoroughly."""
    spec = search.base if search else resolve(raw)
    with error_context(raw.origin):
        spec = with_traits(spec, thorough=True)
        plan = make_plan(spec)
        threads = 1 if search else pytorch_threads_for(spec, is_local=True)
        return Checked(plan.fix_threads(spec, threads), plan)


def _check_cells(design: Design) -> list[Checked]:
    """Checks every cell of a study, and those of the baseline thoroughly."""
    cells = Cells(design)
    meta = cells.resolve(*design.cells[0], seed=None).meta
    with error_context(design.raw.origin):
        design.refuse_if_too_large(meta.max_session)
    checked = []
    for variant, env in design.cells:
        spec = cells.resolve(variant, env, meta.random_seed)
        checked.append(cells.check(variant, env, spec, thorough=variant == design.baseline))
    return checked


def _study_facts(design: Design, cells: list[Checked]) -> dict[str, str]:
    seeds = cells[0].spec.meta.max_session
    size = f"{counted(len(design.variants), 'variant')} x {counted(len(design.envs), 'environment')}"
    size += f" x {counted(seeds, 'seed')}"
    return {
        "Study": (
            f"{counted(len(cells) * seeds, 'session')}: {size}. The baseline is {design.baseline}. "
            "All variants passed the check."
        ),
        "Study budget": f"{sum(cell.spec.session_frames for cell in cells) * seeds:,} frames",
    }


def _constraints(spec: Spec) -> str:
    trained = [limit.metric for limit in limits_of(spec)]
    if trained:
        return f"{', '.join(trained)}: enforced in training, each with a cost critic and a Lagrange multiplier"
    return "used to choose the best checkpoint, but not enforced in training" if spec.meta.objective.subject_to else ""


def facts(spec: Spec, plan: Plan, trials: int = 1) -> dict[str, str]:
    """Returns the lines that explain a spec, of which `trials` train together. A line that does not apply is empty."""
    round_frames = plan.layout.round_frames
    batch_frames = plan.work.batch_frames
    sessions = counted(spec.meta.max_session, "session")
    uncompiled = "as CUDA graphs" if plan.cuda and spec.meta.cuda_graphs else "uncompiled"
    moves = frames_per_step(spec)
    unit = "frames" if moves == 1 else "of the agent's moves"
    every = f"{round_frames:,} {unit}" if round_frames else counted(plan.frequency, "episode")
    per_frame = "depends on episode length"
    if round_frames and plan.steps_per_frame is not None:
        every += f", or about {round_frames * moves:,} frames" if moves > 1 else ""
        per_frame = f"{'about ' if moves > 1 else ''}{plan.steps_per_frame / moves:.4g}"
    return {
        "Algorithm": spec.auto_reason and f"{spec.algorithm.keys.name}, chosen by auto: {spec.auto_reason}",
        **_spaces(spec.spaces),
        **_game(spec, plan),
        "Names": _names(spec),
        "Only the critics see": _privileged(spec),
        "Dataset": _dataset(spec) if spec.dataset else "",
        "Batched": _batching(spec.spaces.traits) if spec.spaces.traits.batched else "",
        **(_environment(spec.spaces.traits) if spec.has_simulator else _estimates(spec)),
        "Trained policy": "samples its actions in evaluation, load_policy and export" if spec.meta.eval_sample else "",
        "Objective": "" if spec.meta.objective.is_default else str(spec.meta.objective),
        "Constraints": _constraints(spec),
        "Parameters": f"{plan.parameters:,}",
        "Training iteration": f"{counted(plan.work.steps, 'gradient step')} every {every}",
        "Batch size": "whole episodes" if batch_frames is None else f"{batch_frames:,} {unit}",
        "Gradient steps per frame": per_frame,
        "Memory": f"{in_units(plan.session_bytes)} of weights and experience per session, for {sessions}",
        "Runs": f"{'compiled' if plan.compiled else uncompiled} on {'cuda' if plan.cuda else 'cpu'}: {plan.reason}",
        "Cores": _cores(spec, plan, trials),
        "Environment steps": _steps(spec) if spec.has_simulator else "",
        "On the GPU": _on_the_gpu(spec, plan) if plan.cuda else "",
        "Not on the GPU": "" if plan.cuda else plan.device_reason or "",
        "With --slurm": _slurm_job(spec) if spec.meta.slurm else "",
    }


def _on_the_gpu(spec: Spec, plan: Plan) -> str:
    names = {"replay": "replay", "env": "the environments with their rollouts"}
    held = ", ".join(["networks", "batches", *(name for key, name in names.items() if key in spec.meta.on_gpu)])
    return f"{held}: at least {in_units(sum(need.nbytes for need in plan.gpu_needs))} for each session"


def _slurm_job(spec: Spec) -> str:
    return f"each job asks for {shlex.join(as_flags(request_of_spec(spec, {})))}"


def _cores(spec: Spec, plan: Plan, trials: int) -> str:
    sessions = 1 if spec.exclusive else default_workers(spec, trials * spec.meta.max_session)
    if spec.meta.distributed:
        sessions = spec.meta.max_session
    share = share_of_cores(sessions)
    threads = threads_of(replace(spec, cores=share))
    lines = [f"{available_cpus()} available, for {counted(sessions, 'session')} at a time"]
    if spec.meta.num_threads == "auto" and share < available_cpus() // sessions:
        lines[0] += f"; OMP_NUM_THREADS limits each session to {share}"
    if spec.driver.processes:
        lines.append(f"actors or workers: {spec.driver.processes} per session, each in a separate process")
    if plan.compiled:
        lines.append(f"compiled kernels: {counted(threads.kernels, 'thread')} for large loops")
    fixed = " (saved in the spec, because results depend on this number)" if plan.needs_thread_count else ""
    lines.append(f"PyTorch: {counted(threads.pytorch, 'thread')}{fixed}")
    if spec.env.subprocesses:
        lines.append(f"environments: {min(spec.env.subprocesses, spec.env.num_envs)} process(es)")
    elif is_pool(spec.registered) or (spec.source.atari and spec.env.native_vector):
        lines.append(f"environments: up to {counted(threads.environments, 'thread')}")
    return _NEW_LINE.join(lines)


def _steps(spec: Spec) -> str:
    steps = predict_steps(spec)
    length = episode_length(spec.on("eval")) * frames_per_step(spec)
    lines = [f"{sum(steps.values()):,} in total, if episodes last {length:,} steps"]
    for purpose, count in steps.items():
        name = "random baseline" if purpose == "random_play" else purpose
        lines.append(f"{name}: {count:,}")
    return _NEW_LINE.join(lines)


def _search_facts(search: Search) -> dict[str, str]:
    meta = search.base.meta
    frames = search.base.session_frames
    method = f"by {meta.search_sampler}" if search.sampled else "on a grid"
    paths = ", ".join(dimension.path for dimension in search.grid + search.sampled)
    aim = "maximising" if meta.objective.is_default else f"aiming for {meta.objective}, measured as"
    fresh_seeds = search.checked * meta.search_confirm.sessions
    check = (
        f"the best {counted(search.checked - 1, 'trial')} and the unsearched spec, retrained on "
        f"{meta.search_confirm.sessions} seeds each"
    )
    return {
        "Search": f"{search.trials:,} trials {method} over {paths}, {aim} {meta.search_objective}",
        "Early stopping": f"at frames {', '.join(f'{rung:,}' for rung in search.rungs)}" if search.rungs else "none",
        "Search budget": f"at most {search.trials * meta.max_session * frames:,} frames",
        "Fresh-seed check": f"{check}: {fresh_seeds * frames:,} frames" if fresh_seeds else "none",
    }


def _space(block: dict[str, list[Any]]) -> str:
    return _NEW_LINE.join(f"{key}: {json.dumps(values)}" for key, values in block.items())


def _spaces(spaces: Spaces) -> dict[str, str]:
    multi_agent = spaces.multi_agent
    if not multi_agent:
        return {"Observations": _observations(spaces.obs), "Actions": _actions(spaces.action)}
    state = "the environment's state()" if multi_agent.has_state else "all observations"
    lines = {
        "Agents": (
            f"{spaces.agents:,}, with {counted(len(multi_agent.groups), 'set')} of networks; the global state is "
            f"{state}"
        )
    }
    for number, group in enumerate(multi_agent.groups):
        spaces_of_group = f"observations: {_observations(group.obs)}; actions: {_actions(group.action)}"
        lines[f"Agent group {number}"] = f"{_first_few(group.agents, 6)}; {spaces_of_group}"
    return lines


def _game(spec: Spec, plan: Plan) -> dict[str, str]:
    game = spec.spaces.game
    if not game:
        return {}
    teams = pydash.group_by(game.players, lambda player: game.teams[game.players.index(player)]).values()
    opponents = [name if name == value else f"{name} ({value})" for name, value in spec.meta.opponents.items()]
    scored = "none, so in evaluation the policy plays every seat"
    if opponents:
        games = spec.meta.eval_episodes // len(opponents)
        scored = (
            f"{', '.join(opponents)}: {games:,} games against each opponent per evaluation, split evenly among the "
            "seats"
        )
    order = "moving in turns (each move is one frame)" if game.takes_turns else "moving together (one frame)"
    zero_sum = "; zero-sum when played at random" if game.is_zero_sum else ""
    sides = " against ".join(" + ".join(team) for team in teams)
    return {
        "Game": f"{counted(len(game.players), 'player')}, {order}{zero_sum}",
        "Teams": textwrap.shorten(f"one team with a shared reward: {sides}" if game.is_cooperative else sides, 200),
        "Trains against": "" if game.is_cooperative else _training_opponent(spec),
        "Opponent pool": f"at most {in_units(plan.pool_bytes)} in each session" if plan.pool_bytes else "",
        "Opponents": scored,
    }


def _training_opponent(spec: Spec) -> str:
    keys = spec.self_play
    if spec.opponent or not keys or keys.latest == 1:
        return spec.opponent or "the current policy"
    frozen = f"one of the last {keys.pool:,} snapshots, taken every {keys.frequency:,} frames"
    return f"the current policy in {keys.latest:.0%} of games, and otherwise {frozen}"


def _first_few(names: Sequence[str], limit: int) -> str:
    listed = ", ".join(names[:limit])
    return f"{listed}, ..." if len(names) > limit else listed


def _names(spec: Spec) -> str:
    names = [f"obs.{name}" for name in spec.meta.obs_names] + [f"action.{name}" for name in spec.meta.action_names]
    return _first_few(names, 12)


def _privileged(spec: Spec) -> str:
    names = [f"position {entry}" if isinstance(entry, int) else entry for entry in spec.privileged_obs]
    return _first_few(names, 12)


def _dataset(spec: Spec) -> str:
    use = "for offline training (env.max_frame counts gradient steps)" if spec.offline else "loaded into replay first"
    if spec.has_rule:
        use = "for estimating the return"
    return f"{count_steps(spec.dataset or ''):,} steps, {use}"


def _estimates(spec: Spec) -> dict[str, str]:
    count = len(held_out(spec.dataset or ""))
    return {"Environment": f"none, so returns are estimated on {counted(count, 'held-out episode')}"}


def _batching(traits: Traits) -> str:
    if traits.batched == "tensor":
        return "in tensors, inside the training loop"
    return "as a vector environment" + (" (its reset steps are not trained on)" if traits.idles else "")


def _environment(traits: Traits) -> dict[str, str]:
    if not traits.examined:
        return {"Environment": "not checked"}
    history = ", but an episode also depends on the episodes before it" if traits.remembers else ""
    reason = traits.inexact or traits.unsaved
    return {
        "Same seed, same episode": f"yes{history}" if traits.repeats else "no",
        "Instances open at once": traits.copies.replace("_", " "),
        "Episode end": "not seen in the check, so evaluation runs one episode at a time" if traits.ends_unseen else "",
        "After a resume": f"new episodes start: {reason}" if reason else "episodes continue exactly",
    }


def _observations(space: ObsSpace) -> str:
    stacked = [f"{space.stack} stacked observations"] if space.stack > 1 else []
    hidden = [f"{list(space.hidden)} hidden"] if space.hidden else []
    return "; ".join([*map(_leaf, space.leaves), *stacked, *hidden])


def _leaf(leaf: Leaf) -> str:
    where = f"{'.'.join(map(str, leaf.path))}: " if leaf.path else ""
    if leaf.text:
        return f"{where}a bag of words"
    if leaf.layout:
        return f"{where}image {list(leaf.shape)}, {_LAYOUTS[leaf.layout]} (env.image_layout: {leaf.layout})"
    if leaf.categories:
        return f"{where}one-hot of {', '.join(map(str, leaf.categories))}"
    return f"{where}{leaf.size} numbers"


def _actions(space: ActionSpace) -> str:
    masked = f", masked by {mask_name(space)}" if space.masked else ""
    phrases = [f"{' x '.join(map(str, space.choices))} choices{masked}"] if space.choices else []
    if space.has_numbers:
        bounds = "bounded" if space.bounded else "not all bounded"
        phrases.append(f"{space.size - len(space.choices)} continuous, {bounds}")
    parts = f" ({', '.join(part.name for part in space.parts)})" if space.parts else ""
    return "; ".join(phrases) + parts
