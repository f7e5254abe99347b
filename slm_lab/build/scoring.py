"""Scoring on one task. A trial or a variant trains on its own environment, and is evaluated and tested on another's."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from slm_lab.build.environment import read_changes
from slm_lab.env.wrapper_roles import role_of
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys.differences import differences
from slm_lab.lib.tasks import DROP, Block, task_of
from slm_lab.process.user_code import code_for
from slm_lab.spec.model import Spec, Which

UNLIKE = "differs from the baseline's, so their scores could not be compared"
_AGENT_SIDE = "changes only how the agent sees or acts, list it in env.agent_side"


def scored_like(spec: Spec, baseline: Spec) -> Spec:
    """Returns `spec` with the `meta` keys that score it on the baseline's task, or refuses it."""
    stages: list[Which] = ["eval"] if baseline.meta.test_env is None else ["eval", "test"]
    if (spec.meta.test_env is None) != (baseline.meta.test_env is None):
        raise SpecError("meta.test_env", UNLIKE)
    if spec.meta.opponents != baseline.meta.opponents:
        raise SpecError("meta.opponents", UNLIKE)
    for name in baseline.meta.objective.names:
        if spec.meta.metrics.get(name) != baseline.meta.metrics.get(name):
            raise SpecError("meta.metrics", UNLIKE)
    changed = task_changes(spec, baseline, "train")
    for which in stages:
        if not task_changes(spec, baseline, which):
            continue
        if not changed:
            raise SpecError(f"meta.{which}_env", UNLIKE)
        spec = _with_meta(spec, **{f"{which}_env": _changes_for_scoring(spec, baseline, which)})
    return _with_episode_limit_of(spec, baseline, stages)


def task_changes(spec: Spec, baseline: Spec, which: Which) -> list[str]:
    """Returns the paths at which two specs have different tasks, in training, in evaluation or in the test."""
    agent_side = {*spec.env.agent_side, *baseline.env.agent_side}
    baseline_task = task_of(_env_block(baseline, which), agent_side)
    task = task_of(_env_block(spec, which), agent_side)
    if task == baseline_task:
        return []
    paths = {".".join(f"env.{path}".split(".")[:3]) for path in differences(baseline_task, task)}
    return sorted(paths - {"env.kwargs"}) or ["env.kwargs"]


def scoring_notice(paths: Collection[str], whose: str) -> str:
    """Returns the notice that changes at these paths apply only to training. `whose` names the scored task's spec."""
    names = ", ".join(paths)
    return (
        f"Changes to {names} apply only to training: scores are measured on {whose} task. If an argument or a wrapper "
        f"{_AGENT_SIDE}."
    )


def _env_block(spec: Spec, which: Which) -> Block:
    return spec.on(which).env.model_dump(mode="json")


def _with_meta(spec: Spec, **values: Any) -> Spec:
    return replace(spec.with_meta(**values), code=code_for(spec.folder))


def _changes_for_scoring(spec: Spec, baseline: Spec, which: Which) -> Block | None:
    """Returns the `eval_env` or `test_env` that has the baseline's task, and the spec's ways to see and to act."""
    agent_side = {*spec.env.agent_side, *baseline.env.agent_side}
    own = _env_block(spec, which)
    target = _env_block(baseline, which)
    task = task_of(target, agent_side)
    kwargs = task["kwargs"] | {name: value for name, value in own["kwargs"].items() if name in agent_side}
    _refuse_unknown_wrappers(spec, task_of(own, agent_side)["wrappers"], task["wrappers"], which)
    block = task | {
        "kwargs": kwargs,
        DROP: list(spec.env.kwargs),
        "wrappers": _with_agent_side(task["wrappers"], own["wrappers"], agent_side),
        "autoreset": target["autoreset"],
        "final_obs": target["final_obs"],
    }
    try:
        changes = read_changes(block, f"meta.{which}_env", spec.source, spec.spaces, spec.meta.env_copies)
    except SpecError as error:
        paths = ", ".join(task_changes(spec, baseline, which))
        cause = f"a policy that is trained with this change cannot be scored on the baseline's task ({error.cause})"
        hint = f"If an argument or a wrapper {_AGENT_SIDE}. To try several tasks, list them in study.envs."
        raise SpecError(paths, f"{cause}. {hint}") from error
    return changes if changes or which == "test" else None


def _refuse_unknown_wrappers(spec: Spec, own: list[Block], target: list[Block], which: Which) -> None:
    """Refuses to add or remove a wrapper that may change what observations or actions mean to the policy."""
    evaluated = _env_block(spec, "eval")["wrappers"]
    removed = [wrapper for wrapper in own if wrapper not in target and wrapper in evaluated]
    added = [wrapper for wrapper in target if wrapper not in own]
    for wrapper in removed + added:
        if role_of(wrapper["name"], spec.folder) != "task":
            cause = (
                f"{wrapper['name']} differs from the baseline's wrappers, and the lab cannot tell from its class what "
                "it changes"
            )
            training_only = f"make it a RewardWrapper, or give the wrappers to score with in meta.{which}_env.wrappers"
            raise SpecError(
                "env.wrappers", f"{cause}. If it is for training only, {training_only}. If it {_AGENT_SIDE}."
            )


def _with_agent_side(task_wrappers: list[Block], own: list[Block], agent_side: Collection[str]) -> list[Block]:
    """Returns a task's wrappers, with the agent's put after those that they follow in `own`."""
    wrappers = list(task_wrappers)
    place = 0
    for wrapper in own:
        later = [other["name"] for other in wrappers[place:]]
        if wrapper["name"] in agent_side:
            wrappers.insert(place, wrapper)
            place += 1
        elif wrapper["name"] in later:
            place += later.index(wrapper["name"]) + 1
    return wrappers


def _with_episode_limit_of(spec: Spec, baseline: Spec, stages: list[Which]) -> Spec:
    """Returns the spec with its episodes cut off where the baseline's are. The default would follow its training."""
    if spec.meta.eval_to_end != baseline.meta.eval_to_end:
        spec = _with_meta(spec, eval_to_end=baseline.meta.eval_to_end)
    for source in (baseline, spec, *map(baseline.on, stages)):
        limit = source.meta.eval_max_t
        fitted = spec if limit == spec.meta.eval_max_t else _with_meta(spec, eval_max_t=limit)
        if all(_longest_episode(fitted.on(which)) == _longest_episode(baseline.on(which)) for which in stages):
            return fitted
    raise SpecError("meta.eval_max_t", "its default differs from the baseline's. Set one value for all.")


def _longest_episode(spec: Spec) -> float:
    return min(filter(None, [spec.source.time_limit, spec.meta.eval_max_t]), default=float("inf"))
