"""The `env` block, and the changes to it that leave its spaces as they are: `meta.eval_env` and `meta.test_env`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from slm_lab.env import EnvKeys, EnvSource
from slm_lab.env.batched.pool import is_pool
from slm_lab.env.check.probe import probe
from slm_lab.env.keys import SHAPING, as_declared
from slm_lab.env.wrapper_roles import role_of
from slm_lab.lib.errors import SpecError, match_name, suggest
from slm_lab.lib.keys.differences import differences
from slm_lab.lib.spaces import Spaces
from slm_lab.lib.tasks import DROP, with_changes
from slm_lab.process.user_code import Code
from slm_lab.spec.blocks import block_at

_ATARI_ARGUMENTS = {"noop_max": {"int"}}


def read_env(block: dict[str, Any], folder: Path, code: Code, notices: list[str]) -> EnvSource:
    """Returns how to make the environment. As in SLM Lab, a key that names a constructor's argument is passed to it."""
    lab_keys = {key: value for key, value in block.items() if key in EnvKeys.model_fields}
    if "name" not in lab_keys:
        EnvKeys.parse(block, "env")  # names a misspelt key before the missing one
    source = EnvSource.find(EnvKeys.parse(lab_keys, "env"), folder, code, notices)
    keys = source.keys
    arguments = source.arguments() | (_ATARI_ARGUMENTS if source.atari else {})
    kwargs = block_at(keys.kwargs, "env.kwargs", arguments)
    for key in block:
        if key in lab_keys:
            continue
        argument = match_name(key, arguments)
        if argument is None:
            raise SpecError(f"env.{key}", f"unknown key. {suggest(key, [*EnvKeys.model_fields, *arguments])}".strip())
        if argument in kwargs:
            raise SpecError(f"env.{key}", "is also given in env.kwargs")
        kwargs[argument] = block[key]
    kwargs = {key: as_declared(value, arguments.get(key)) for key, value in kwargs.items()}

    defaults: dict[str, Any] = {"clip_obs": 10.0} if keys.normalize_obs else {}
    if source.atari or (is_pool(source.registered) and "stack_num" in source.registered.kwargs.keys() - kwargs):
        defaults |= {"frame_stack": 4, "clip_reward": 1.0 if keys.num_envs > 1 else None}
    if keys.normalize_reward is True:
        defaults["clip_reward"] = 10.0
    if "agent_side" not in block:
        roles = {
            wrapper.name: role_of(wrapper.name, folder, f"env.wrappers.{i}") for i, wrapper in enumerate(keys.wrappers)
        }
        defaults["agent_side"] = tuple(name for name, role in roles.items() if role == "agent")
    changes = {key: value for key, value in defaults.items() if key not in block}
    return replace(source, keys=keys.model_copy(update=changes | {"kwargs": kwargs}))


def read_changes(block: dict[str, Any], key: str, source: EnvSource, spaces: Spaces, copies: str) -> dict[str, Any]:
    """Returns `eval_env` or `test_env` as it is saved: what differs from `env`, with each argument under `kwargs`."""
    block = block_at(block, key, [*EnvKeys.model_fields, DROP])
    dropped = block.pop(DROP, [])
    if not (isinstance(dropped, list) and all(isinstance(name, str) for name in dropped)):
        raise SpecError(f"{key}.{DROP}", "should be a list of names in env.kwargs")
    for name in dropped:
        if name not in source.keys.kwargs:
            raise SpecError(f"{key}.{DROP}", f"env.kwargs has no '{name}'. {suggest(name, source.keys.kwargs)}".strip())
    for name in block:
        if name in EnvKeys.model_fields and name not in SHAPING:
            raise SpecError(
                f"{key}.{name}", f"must be the same as in training. These keys can differ: {', '.join(SHAPING)}."
            )
    bare = {name: block.pop(name) for name in list(block) if name in source.keys.kwargs and name not in SHAPING}
    base = source.keys.model_dump(mode="json")
    with env_errors_under(key):
        env = with_changes(with_changes(base, {DROP: dropped, "kwargs": bare}), block)
        other = read_env(env, source.folder, source.code, [])
        changed = space_differences(spaces, probe(other, copies))
    if changed:
        raise SpecError(key, f"must have the same spaces as `env`, but {changed[0][:300]}")
    new = other.keys.model_dump(mode="json")
    kwargs = {name: value for name, value in new["kwargs"].items() if (name, value) not in base["kwargs"].items()}
    changes = {name: new[name] for name in SHAPING if name != "kwargs" and new[name] != base[name]}
    unmerged = with_changes(base, {"kwargs": kwargs})["kwargs"]
    dropped = [name for name in base["kwargs"] if (name, unmerged[name]) not in new["kwargs"].items()]
    if dropped:
        changes[DROP] = dropped
    return changes | ({"kwargs": kwargs} if kwargs else {})


def space_differences(old: Spaces, new: Spaces) -> list[str]:
    """Returns a line for each difference in what the agent sees or does. Float32 and float64 rows count as alike."""
    parts = {"obs", "action", "multi_agent"}
    if old.game and (new.game or new.multi_agent):
        players = new.multi_agent.agents if new.multi_agent else new.game and new.game.players
        if players != old.game.players:
            return [f"the players were {', '.join(old.game.players)}, and are {', '.join(players or ())}"]
        new = new.for_one_seat(old.game)
    new = new.with_floats(old.floats)
    before, after = (spaces.model_dump(mode="json", include=parts) for spaces in (old, new))
    return [line for path, line in differences(before, after).items() if path != "action.scaled_for"]


@contextmanager
def env_errors_under(key: str) -> Iterator[None]:
    """Reports any error in the `env` block as an error in the block `key`, such as `meta.eval_env`."""
    try:
        yield
    except SpecError as error:
        if error.path.startswith("env"):
            raise SpecError(key + error.path.removeprefix("env"), error.cause) from error
        raise SpecError(key, str(error)) from error
