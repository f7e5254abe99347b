"""The `env` block: finds the environment, and fills in the defaults that depend on it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from slm_lab.env import EnvKeys, EnvSource
from slm_lab.env.batched.pool import is_pool
from slm_lab.env.keys import as_declared
from slm_lab.lib.errors import SpecError, match_name, suggest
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
    if keys.normalize_reward:
        defaults["clip_reward"] = 10.0
    changes = {key: value for key, value in defaults.items() if key not in block}
    return replace(source, keys=keys.model_copy(update=changes | {"kwargs": kwargs}))
