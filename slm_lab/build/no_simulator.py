"""Specs that have a dataset and no environment. Their spaces come from the dataset, and nothing can be run."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from slm_lab.data.declared import held_out, names_of, spaces_of
from slm_lab.data.endings import refuse_unexplained_endings
from slm_lab.data.files import find_dataset
from slm_lab.data.keys import TableKeys
from slm_lab.env import EnvKeys
from slm_lab.env.keys import SHAPING
from slm_lab.estimation.estimator import FEWEST_EPISODES
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.errors import SpecError
from slm_lab.lib.objective import RETURN
from slm_lab.lib.spaces import Spaces
from slm_lab.lib.tasks import LOGS
from slm_lab.net.bodies import RecurrentKeys
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Spec

_NEEDS_AN_ENV = "needs an environment, but the spec has no env.name"
_RECURRENT = (
    "The return of a recurrent network cannot be estimated from logs if its actions depend on earlier steps. To get "
    "an estimate, use a feed-forward network with env.frame_stack."
)
_LONGEST_NAME = 100


def named_for_logs(env: dict[str, Any], agent: dict[str, Any]) -> dict[str, Any]:
    """Returns the `env` block, which needs no name where there is a dataset."""
    return env | {"name": LOGS} if env.get("name") is None and agent.get("dataset") is not None else env


def declared_by_logs(agent: dict[str, Any], env: EnvKeys, meta: MetaKeys, folder: Path) -> tuple[Spaces, MetaKeys]:
    """Returns the dataset's spaces, and `meta` without the steps that need an environment."""
    if agent.get("dataset") is None:
        raise SpecError("env.name", "is required, unless there is an agent.dataset")
    for key in SHAPING:
        if key != "name" and getattr(env, key) != EnvKeys.model_fields[key].default:
            raise SpecError(f"env.{key}", _NEEDS_AN_ENV)
    for key in ("metrics", "eval_env", "test_env"):
        if getattr(meta, key) != MetaKeys.model_fields[key].default:
            raise SpecError(f"meta.{key}", f"{_NEEDS_AN_ENV}. From logs, only the return is estimated.")
    if meta.objective.names != [RETURN]:
        raise SpecError("meta.objective", f"{_NEEDS_AN_ENV}. From logs, only the return is estimated.")
    dataset = find_dataset(agent["dataset"], folder)
    refuse_unexplained_endings(dataset)
    changes: dict[str, Any] = {"check_env": False, "random_baseline": False}
    for key, names in zip(("obs_names", "action_names"), names_of(dataset), strict=True):
        if not getattr(meta, key) and all(name.isprintable() and len(name) <= _LONGEST_NAME for name in names):
            changes[key] = names
    return spaces_of(dataset, env), meta.model_copy(update=changes)


def without_playing(spec: Spec) -> Spec:
    """Adapts a spec that has no environment, and refuses an algorithm that needs one.

    A rule never changes, so its return is estimated only once.
    """
    assert spec.dataset
    if not (spec.offline or spec.has_rule):
        hint = "From logs alone, use IQL, TD3BC or BC."
        raise SpecError("agent.algorithm.name", f"{spec.algorithm.keys.name} {_NEEDS_AN_ENV}. {hint}")
    if spec.meta.objective.goal == "min" and spec.offline and not _is_negated(spec.env):
        hint = "To learn from a cost, set env.reward_scale to -1."
        raise SpecError("meta.objective.goal", f"is min, but {spec.algorithm.keys.name} maximises the reward. {hint}")
    count = len(held_out(spec.dataset))
    if count < FEWEST_EPISODES:
        hint = "Log more episodes, split them into shorter ones, or raise agent.dataset.holdout."
        notice = (
            f"There will be no estimate: an estimate needs {FEWEST_EPISODES} held-out episodes, and the dataset has "
            f"{count}. {hint}"
        )
        spec = spec.with_notices(notice)
    if not spec.has_rule:
        is_recurrent = isinstance(spec.net.keys, RecurrentKeys)
        return spec.with_notices(_RECURRENT) if is_recurrent else spec
    env = spec.env.model_copy(update={"max_frame": 1})
    spaces = spec.spaces
    if isinstance(spec.dataset, TableKeys) and not (spec.dataset.bounds or spec.dataset.discrete):
        # Clipped to the logged range, it would be another rule.
        size = spaces.action.size
        spaces = _with_action(spaces, low=(-math.inf,) * size, high=(math.inf,) * size)
    return replace(spec, env=env, spaces=spaces).with_meta(eval_frequency=None)


def _is_negated(env: EnvKeys) -> bool:
    return isinstance(env.reward_scale, float) and env.reward_scale < 0


def as_in_simulator(declared: Spaces, played: Spaces) -> tuple[Spaces, Spaces]:
    """Returns the spaces of logs and of a simulator, made alike in what the logs could not know: bounds and dtypes."""
    logged = declared.action
    simulated = played.action
    if logged.kind == simulated.kind == "continuous" and logged.size == simulated.size:
        low = tuple(map(max, logged.low, simulated.low))
        high = tuple(map(min, logged.high, simulated.high))
        played = _with_action(played, low=low, high=high, narrowed=True)
        return declared.model_copy(update={"action": played.action}), played
    is_numbered = logged.values == tuple(range(len(logged.values)))
    return _with_action(declared, values=()) if is_numbered else declared, played


def _with_action(spaces: Spaces, **changes: Any) -> Spaces:
    return spaces.model_copy(update={"action": ActionSpace.model_validate(spaces.action.model_dump() | changes)})
