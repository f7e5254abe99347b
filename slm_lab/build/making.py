"""What a spec implies: its sizes, its work and how it will run. Making a plan is the last check of a spec."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

import torch
from torch import nn

from slm_lab.algorithm.base import Round
from slm_lab.algorithm.keys import without_effect
from slm_lab.algorithm.untrained import untrained_notices
from slm_lab.algorithm.weights import load_weights
from slm_lab.build.compiling import choose_path
from slm_lab.build.dataset import check_dataset
from slm_lab.build.device import Machine, choose_device
from slm_lab.build.footprint import check_memory, held, make_if_it_fits, replays, working
from slm_lab.build.pairings import refuse_clashes
from slm_lab.build.portable import refuse_classes_of_the_script
from slm_lab.build.start import start_files
from slm_lab.env.atari import atari_notices, is_atari
from slm_lab.env.batched.making import is_tensor_class
from slm_lab.env.checks.goals import check_goals
from slm_lab.env.metrics import SUCCESS
from slm_lab.lib.alerts import NO_UPDATE, Alert
from slm_lab.lib.errors import InputError, SpecError, needs_extra, suggest
from slm_lab.lib.objective import AGENT_RETURN, RETURN
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.memory.base import Layout
from slm_lab.process.machine import available_cpus
from slm_lab.process.user_code import describe
from slm_lab.runs.folder import files_matching
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import error_context

_COPIES = {
    "one_per_process": "Copies of {} cannot share a process, so each runs in its own.",
    "one": "Only one copy of {} can be open, so sessions take turns, and training's is closed for each evaluation.",
}


@dataclass(frozen=True)
class Plan:
    parameters: int
    layout: Layout
    work: Round
    session_bytes: int
    compiled: bool
    reason: str  # why it is or is not compiled
    notices: tuple[str, ...]
    frequency: int  # of training rounds, in the memory's unit
    cuda: bool
    device_reason: str  # why it is or is not on a GPU, if there is one

    @property
    def steps_per_frame(self) -> float | None:
        return self.work.steps / self.layout.round_frames if self.layout.round_frames else None


def make_plan(spec: Spec, trials: int = 1, parallel: int | None = None, machine: Machine | None = None) -> Plan:
    """`trials` of this shape will share a build, and `parallel` sessions will be in memory at once."""
    refuse_clashes(spec)
    _check_objective(spec)
    plans = [_plan_of_a_kind(own, trials, parallel, machine or Machine.here()) for own in spec.kinds]
    if spec.init_from:
        algorithm = spec.make_algorithm()
        for path in dict.fromkeys(start_files(spec.init_from, spec.meta.max_session)):
            with error_context("agent.init_from"):
                load_weights(algorithm, path)
    return replace(
        max(plans, key=lambda plan: (plan.cuda, plan.compiled)),
        parameters=sum(plan.parameters for plan in plans),
        session_bytes=sum(plan.session_bytes for plan in plans),
        notices=tuple(dict.fromkeys(notice for plan in plans for notice in plan.notices)),
    )


def _check_objective(spec: Spec) -> None:
    team = spec.spaces.team
    known = [RETURN, SUCCESS, *spec.meta.metrics, *(AGENT_RETURN + agent for agent in (team.agents if team else ()))]
    for name in (name for name in spec.meta.objective.names if name not in known):
        raise SpecError("meta.objective", f"'{name}' is not in meta.metrics. {suggest(name, known)}".strip())


def _plan_of_a_kind(spec: Spec, trials: int, parallel: int | None, machine: Machine) -> Plan:
    extras = {tracker.name: "meta.trackers" for tracker in spec.meta.trackers}
    for extra, key in (extras | ({"tensorboard": "meta.tensorboard"} if spec.meta.tensorboard else {})).items():
        if not find_spec(extra):
            raise SpecError(key, needs_extra(extra))
    refuse_classes_of_the_script(spec, in_workers=False)
    parallel = spec.meta.max_session if spec.meta.distributed else parallel or default_workers(spec)
    try:
        algorithm = make_if_it_fits(spec, parallel)
    except InputError:
        raise
    except Exception as error:
        raise SpecError("agent", f"could not be made: {describe(error)}") from error
    if spec.memory.cls.changes_goals:
        with GlobalStreams(0).active():
            check_goals(spec.source, spec.spaces, spec.memory.keys.info_columns())
    layout = spec.memory.cls.layout(spec.memory.keys, algorithm.needs())
    work = algorithm.work(layout.batch_frames)
    if algorithm.auxiliary_part:
        work = work._replace(steps=work.steps + algorithm.auxiliary_part.steps)
    if work.batch_frames == 1 and any(isinstance(module, nn.BatchNorm1d) for module in algorithm.modules()):
        raise SpecError("agent.net.batch_norm", "needs batches of more than one frame")
    parameters = sum(parameter.numel() for parameter in algorithm.trained.parameters())
    notices = [*spec.notices, *algorithm.notices(), *untrained_notices(algorithm), *check_dataset(spec, algorithm)]
    if is_atari(spec.registered, spec.env):
        notices += atari_notices(spec.env)
    if work.steps and (first := algorithm.first_round(layout.round_frames or 1)) > spec.session_frames:
        notices.append(
            Alert(NO_UPDATE, f"env.max_frame: the run ends before its first training round, at frame {first:,}").line
        )
    if algorithm.needs().burn_in and not replays(spec):
        notices.append("agent.net.burn_in has no effect without replay: a fresh rollout's stored states are exact")
    if spec.meta.distributed and not algorithm.shares_weights:
        raise SpecError("meta.distributed", f"does not suit {spec.algorithm.keys.name}: it needs its weights to itself")
    for pattern in spec.meta.files:
        if not files_matching(pattern, spec.folder):
            raise SpecError("meta.files", f"'{pattern}' matches no file in {spec.folder}")
    notices += _batching_notices(spec)
    if spec.exclusive:
        _check_one_copy(spec)
    if note := _COPIES.get(spec.spaces.traits.copies):
        notices.append(note.format(spec.env.name))
    if spec.asynchronous:
        notices.append("This run is asynchronous, so it does not repeat exactly, even with the same seed.")
    cuda, why = choose_device(spec, algorithm, work, layout, machine)
    if cuda and spec.meta.compile is True:
        raise SpecError("meta.compile", "compiled loops run on the CPU. For a GPU, set meta.cuda_graphs in its place.")
    if spec.meta.cuda_graphs and not cuda:
        notices += without_effect({"cuda_graphs": why or "there is no GPU"}, "meta")
    compiled, reason = (False, why) if cuda else choose_path(spec, algorithm, parameters, work, layout, trials, notices)
    kept = held(spec, algorithm, layout)
    check_memory(kept + working(spec, algorithm, layout, work), parallel)
    session_bytes = sum(need.nbytes for need in kept)
    return Plan(
        parameters, layout, work, session_bytes, compiled, reason, tuple(notices), algorithm.frequency, cuda, why
    )


def default_workers(spec: Spec, sessions: int | None = None) -> int:
    return min(max(int(available_cpus() / spec.meta.search_resources.cpu), 1), sessions or spec.meta.max_session)


def check_resources(spec: Spec) -> None:
    """Refuse a search whose sessions ask this machine for more than it has."""
    wanted = spec.meta.search_resources
    for name, amount, present in (
        ("cpu", wanted.cpu, available_cpus()),
        ("gpu", wanted.gpu, torch.cuda.device_count()),
    ):
        if amount > present:
            key = f"meta.search_resources.{name}"
            raise SpecError(
                key, f"asks for {amount:g} for each session, but this machine has {present}. Try --set {key}={present}."
            )


def _batching_notices(spec: Spec) -> list[str]:
    """Refuses a memory that would take a reset step for a transition."""
    traits, env = spec.spaces.traits, spec.env
    if traits.idles and not spec.memory.cls.skips_idle_rows:
        raise SpecError(
            "agent.memory.name",
            f"{env.name} {'may have agents away at a step' if spec.spaces.team else 'spends a step on each reset'}, "
            "which comes as a row of weight 0. Have the memory "
            "leave those out and set `skips_idle_rows = True`, or have the environment reset in the same step.",
        )
    unread = [key for key in ("autoreset", "final_obs") if getattr(env, key) != "auto" and traits.batched != "vector"]
    notices = without_effect(dict.fromkeys(unread, f"{env.name} is not a vector environment"), "env")
    if spec.source.one_by_one and is_tensor_class(spec.source.creator()):
        keys = "env.wrappers, image_downsize and life_loss_info"
        notices.append(f"{keys} work on one environment, so {env.name} is stepped one at a time, and uncompiled.")
    return notices


def _check_one_copy(spec: Spec) -> None:
    only = f"only one copy of {spec.env.name} can be open at a time"
    if spec.env.num_envs > 1 and (spec.source.rule or not spec.spaces.traits.batched):
        raise SpecError("env.num_envs", f"{only}. Set it to 1.")
    if spec.meta.distributed and spec.meta.max_session > 1:
        raise SpecError("meta.distributed", f"{only}, and each session would open one. Set it to false.")
