"""Turning a raw spec into a `Spec`. Defaults depend on the spaces, so this is where an environment is first opened."""

import secrets
from dataclasses import replace
from typing import Any

from slm_lab.build.agent import read_agent
from slm_lab.build.budget import check_budget, is_checked
from slm_lab.build.constraints import with_enforcement
from slm_lab.build.environment import env_errors_under, read_changes, read_env
from slm_lab.build.factories import make_hooks
from slm_lab.build.games import game_agent, random_games_for, settle_game, with_training_opponent
from slm_lab.build.no_simulator import declared_by_logs, named_for_logs, without_playing
from slm_lab.build.rules import with_rule
from slm_lab.env import EnvSource
from slm_lab.env.check.budget import LONG, Budget
from slm_lab.env.check.probe import probe
from slm_lab.env.check.running import check_env
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.errors import SpecError
from slm_lab.lib.names import check_names
from slm_lab.lib.spaces import Spaces, Traits
from slm_lab.lib.tasks import LOGS
from slm_lab.process.user_code import Code, code_for
from slm_lab.spec.agent.reader import AgentReader
from slm_lab.spec.agent.source_run import read_source_run
from slm_lab.spec.blocks import refuse_unknown_keys
from slm_lab.spec.jobs import single
from slm_lab.spec.legacy import Translation
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import BLOCKS, RawSpec, error_context, variables_in
from slm_lab.spec.stored import PackedSpec

MOST_EVALUATIONS = 100


def resolve(raw: RawSpec, seed: int | None = None) -> Spec:
    """Returns the checked spec. If it sets no seed it gets `seed`, or else a drawn one."""
    with error_context(raw.origin):
        raw = single(raw)
        _refuse_unset_variables(raw)
        blocks = Translation(raw.body)
        refuse_unknown_keys(blocks.top, "", BLOCKS)
        source_run = read_source_run(blocks.agent.get("init_from"), raw.folder)
        env = source_run.env | blocks.env if source_run else blocks.env
        source = read_env(named_for_logs(env, blocks.agent), raw.folder, raw.code, blocks.notices)
        if blocks.meta.get("random_seed") is None:
            blocks.meta["random_seed"] = secrets.randbelow(2**31) if seed is None else seed
        meta = _meta_keys(blocks.meta, source, blocks.ignored)
        if source.keys.name == LOGS:
            spaces, meta = declared_by_logs(blocks.agent, source.keys, meta, raw.folder)
        else:
            spaces = probe(source, meta.env_copies, random_games_for(blocks, source.keys, meta))
        source, spaces, meta = settle_game(blocks, source, spaces, meta)
        check_names(spaces, meta.obs_names, meta.action_names)
        meta = _with_held_out_envs(meta, source, spaces)
        if source_run and not spaces.multi_agent:
            spaces = spaces.with_scaling_of(source_run.spaces)
        reader = AgentReader(source.keys, meta, spaces, raw.folder)
        agent_block = game_agent(blocks.translate_agent(spaces), spaces, meta)
        agent = read_agent(agent_block, reader, source, blocks.env.keys(), source_run)
        spec = Spec(
            raw.name, meta=meta, spaces=spaces, folder=raw.folder, code=raw.code, registered=source.registered, **agent
        )
        make_hooks(spec)
        if blocks.ignored:
            blocks.notices.insert(0, f"Ignored, as in SLM Lab: {', '.join(blocks.ignored)}")
        spec = replace(spec, notices=tuple(blocks.notices), ignored=tuple(blocks.ignored))
        spec = with_training_opponent(spec, blocks)
        spec = with_enforcement(spec)
        if not spec.has_simulator:
            spec = without_playing(spec)
        if spec.has_rule:
            spec = with_rule(spec)
        return replace(spec, code=Code(code_for(raw.folder), raw.code.data))


def _refuse_unset_variables(raw: RawSpec) -> None:
    """Refuses a `${variable}` that has no value, outside the blocks that may give it one."""
    unset = variables_in({key: value for key, value in raw.body.items() if key not in ("search", "study")})
    if unset:
        raise SpecError("", f"${{{unset[0]}}} has no value. Give it one with --set {unset[0]}=VALUE.")


def _with_held_out_envs(meta: MetaKeys, source: EnvSource, spaces: Spaces) -> MetaKeys:
    """Checks `eval_env` and `test_env`, and returns `meta` with each as it is stored."""
    for key in ("eval_env", "test_env"):
        block = getattr(meta, key)
        if block is not None:
            changes = read_changes(block, f"meta.{key}", source, spaces, meta.env_copies)
            meta = meta.model_copy(update={key: changes})
    return meta


def with_traits(spec: Spec, thorough: bool = False) -> Spec:
    """Returns the spec with what playing its environment shows. Stock environments are played only if `thorough`."""
    budget = LONG if thorough else check_budget(spec)
    spaces = _checked_spaces(spec, budget)
    others = {}
    for which in spec.held_out:
        other = spec.on(which)
        with env_errors_under(f"meta.{which}_env"):
            others[which] = _checked_spaces(replace(other, spaces=_spaces_of(other, spec)), budget).traits
    _refuse_adaptive_wrapper(others.get("eval", spaces.traits), "eval")
    if "test" in others:
        _refuse_adaptive_wrapper(others["test"], "test")
    if spaces is spec.spaces and not others:
        return spec
    spaces = spaces.model_copy(update={"others": others})
    fitted = PackedSpec.of(spec)._replace(spaces=spaces).unpack()  # the agent may not take a mask that came late
    return replace(fitted, auto_reason=spec.auto_reason, notices=spec.notices, ignored=spec.ignored)


def _refuse_adaptive_wrapper(traits: Traits, which: str) -> None:
    if traits.adaptive_wrapper:
        cause = (
            f"{traits.adaptive_wrapper} adapts to earlier episodes, so evaluation would score a different task from "
            "yours"
        )
        hint = "For normalisation, use env.normalize_obs and env.normalize_reward, which are on by default"
        raise SpecError("env", f"{cause}. {hint}. Otherwise leave the wrapper out in meta.{which}_env.")


def _spaces_of(other: Spec, spec: Spec) -> Spaces:
    """Returns training's spaces, but with the way in which another environment is batched."""
    if other.env.name == spec.env.name:
        return spec.spaces
    traits = probe(other.source, spec.meta.env_copies).traits
    idles = traits.idles and not spec.spaces.game
    return spec.spaces.with_traits(batched=traits.batched, seeding=traits.seeding, idles=idles)


def _checked_spaces(spec: Spec, budget: Budget) -> Spaces:
    """Returns the spaces with the traits that `check_env` finds, or unchanged if the environment is not checked."""
    is_wanted = spec.meta.check_env if budget == LONG else is_checked(spec)
    if not is_wanted:
        return spec.spaces
    return check_env(spec.source, spec.spaces, budget, find_copies=spec.meta.env_copies == "auto")


def _meta_keys(block: dict[str, Any], source: EnvSource, ignored: list[str]) -> MetaKeys:
    """Returns the `meta` block with its defaults. An `eval_frequency` that is overruled is added to `ignored`."""
    meta = MetaKeys.parse({"eval_max_t": source.default_eval_max_t} | block, "meta")
    defaults = {"eval_to_end": "eval_max_t" not in block, "random_baseline": meta.check_env}
    changes: dict[str, Any] = {key: value for key, value in defaults.items() if key not in block}
    sparsest = ceil_div(source.keys.max_frame, MOST_EVALUATIONS)
    if meta.eval_frequency and meta.eval_frequency < sparsest and not meta.rigorous_eval:
        changes["eval_frequency"] = sparsest
        if "eval_frequency" in block:
            ignored.append(
                f"meta.eval_frequency (evaluating every {sparsest:,} frames; set meta.rigorous_eval to keep your value)"
            )
    if "cpu" not in meta.search_resources.model_fields_set:
        changes["search_resources"] = meta.search_resources.model_copy(update={"cpu": float(meta.pytorch_threads)})
    return meta.model_copy(update=changes)
