"""Reading one part of an agent: the class that a block names, and its keys with their defaults."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from slm_lab.algorithm import ALIASES, Algorithm
from slm_lab.env import EnvKeys
from slm_lab.lib.errors import SpecError, match_name, suggest
from slm_lab.lib.keys import Keys
from slm_lab.lib.spaces import Spaces
from slm_lab.net import Body
from slm_lab.net.plain import body_around
from slm_lab.process.user_code import load_object, names_a_file
from slm_lab.spec.blocks import block_at, spelt
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import session_frames


@dataclass
class PartReader:
    env: EnvKeys
    meta: MetaKeys
    spaces: Spaces
    folder: Path

    @property
    def frames(self) -> int:
        return session_frames(self.env, self.meta)

    @cached_property
    def largest(self) -> Spaces:
        """Of the kinds of agent, which all get the defaults of this one."""
        return max(self.spaces.kinds, key=lambda kind: kind.obs.size)

    def choose(self, value: Any, path: str, key: str, table: Mapping[str, Any], base: type) -> tuple[str, Any]:
        name, path = block_at(value, path, [key]).get(key), f"{path}.{key}"
        if not isinstance(name, str):
            raise SpecError(path, f"needs a name. Choose from: {', '.join(table)}.")
        if ":" in name or names_a_file(name):
            return name, self._load(name, path, base)
        aliases = ALIASES if base is Algorithm else {}
        if found := match_name(name, [*table, *aliases]):
            return aliases.get(found, found), table[aliases.get(found, found)]
        raise SpecError(path, f"'{name}' is not known. {suggest(name, [*table, *aliases])}")

    def _load(self, name: str, path: str, base: Any) -> Any:
        """A user's class. A net may be any nn.Module."""
        cls = load_object(name, self.folder, path)
        if not _extends(cls, nn.Module if base is Body else base):
            wanted = "torch.nn.Module" if base is Body else f"slm_lab.extend.{base.__name__}"
            raise SpecError(path, f"{name} should be a subclass of {wanted}")
        keys = base.Keys if issubclass(cls, base) else Keys
        if not _extends(getattr(cls, "Keys", keys), keys):
            raise SpecError(path, f"the Keys of {name} should be a subclass of slm_lab.extend.{keys.__name__}")
        if inspect.isabstract(cls):
            raise SpecError(path, f"{name} must define {', '.join(sorted(cls.__abstractmethods__))}")
        return cls if issubclass(cls, base) else body_around(cls)

    def parse(self, keys: type[Keys], block: dict[str, Any], defaults: Mapping[str, Any], path: str) -> Any:
        """A nested block that does not name its own kind is a change to the default one."""
        merged = {key: value for key, value in defaults.items() if key in keys.model_fields}
        for key, value in block_at(block, path, keys.model_fields).items():
            if isinstance(value, dict) and key.endswith("_spec"):
                usual = merged[key] if isinstance(merged.get(key), dict) else {}
                value = block_at(value, f"{path}.{key}", ["name", *usual])
            is_change = isinstance(value, dict) and isinstance(merged.get(key), dict) and "name" not in value
            merged[key] = merged[key] | value if is_change else value
        for key, value in merged.items():
            kind = spelt(value.get("name")) if isinstance(value, dict) and key.endswith("_spec") else ""
            if kind.endswith("_decay") and kind != "no_decay":
                merged[key] = {"end_step": self.frames} | block_at(value, path, ["end_step"])
            elif kind.startswith("linearto"):
                merged[key] = {"frame": self.frames} | block_at(value, path, ["frame"])
        return keys.parse(merged, path)


def _extends(value: Any, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)
