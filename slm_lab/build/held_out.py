"""`meta.eval_env` and `meta.test_env`: changes to the environment that leave its spaces as they are."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from slm_lab.build.environment import read_env
from slm_lab.env import EnvKeys, EnvSource
from slm_lab.env.check.probe import probe
from slm_lab.env.keys import SHAPING
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys.differences import differences
from slm_lab.lib.spaces import Spaces
from slm_lab.spec.blocks import block_at, merged


def read_changes(block: dict[str, Any], key: str, source: EnvSource, spaces: Spaces, copies: str) -> dict[str, Any]:
    """Returns the block as it is saved: only what differs from `env`, with each argument under `kwargs`."""
    block = block_at(block, key, EnvKeys.model_fields)
    for name in block:
        if name in EnvKeys.model_fields and name not in SHAPING:
            raise SpecError(f"{key}.{name}", f"cannot differ from training's. These can: {', '.join(SHAPING)}.")
    bare = {name: block.pop(name) for name in list(block) if name in source.keys.kwargs and name not in SHAPING}
    base = source.keys.model_dump(mode="json")
    with under(key):
        other = read_env(merged(merged(base, {"kwargs": bare}), block), source.folder, source.code, [])
        changed = space_differences(spaces, probe(other, copies))
    if changed:
        raise SpecError(key, f"must have the spaces of `env`, but {changed[0][:300]}")
    new = other.keys.model_dump(mode="json")
    kwargs = {name: value for name, value in new["kwargs"].items() if (name, value) not in base["kwargs"].items()}
    changes = {name: new[name] for name in SHAPING if name != "kwargs" and new[name] != base[name]}
    return changes | ({"kwargs": kwargs} if kwargs else {})


def space_differences(old: Spaces, new: Spaces) -> list[str]:
    """Returns a line for each difference in what the agent sees or does."""
    parts = {"obs", "action", "team"}
    return differences(old.model_dump(mode="json", include=parts), new.model_dump(mode="json", include=parts))


@contextmanager
def under(key: str) -> Iterator[None]:
    """Reports an error in `env` as one in the block `key`."""
    try:
        yield
    except SpecError as error:
        if error.path.startswith("env"):
            raise SpecError(key + error.path.removeprefix("env"), error.cause) from error
        raise SpecError(key, str(error)) from error
