"""Reading one block of an agent: the class that it names, and its keys with their defaults."""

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
class BlockReader:
    """Reads blocks that name a class, with what their defaults depend on."""

    env: EnvKeys
    meta: MetaKeys
    spaces: Spaces
    folder: Path

    @property
    def frames(self) -> int:
        return session_frames(self.env, self.meta)

    @cached_property
    def largest(self) -> Spaces:
        """The spaces of the agent group that sees most, whose defaults all groups get."""
        return max(self.spaces.groups, key=lambda group: group.obs.size)

    def choose(self, block: Any, path: str, key: str, table: Mapping[str, Any], base: type) -> tuple[str, Any]:
        """Returns the name under `key` as the lab spells it, and its class: one of `table`, or a user's."""
        name = block_at(block, path, [key]).get(key)
        path = f"{path}.{key}"
        if not isinstance(name, str):
            raise SpecError(path, f"needs a name. Choose from: {', '.join(table)}.")
        if ":" in name or names_a_file(name):
            return name, self._load(name, path, base)
        aliases = ALIASES if base is Algorithm else {}
        known = match_name(name, [*table, *aliases])
        if known is None:
            raise SpecError(path, f"'{name}' is not known. {suggest(name, [*table, *aliases])}")
        known = aliases.get(known, known)
        return known, table[known]

    def _load(self, name: str, path: str, base: Any) -> Any:
        """Returns a user's class. A net may be any nn.Module."""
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
        """Returns a block's keys over their defaults. A nested block that has no `name` changes the default one."""
        values = {key: value for key, value in defaults.items() if key in keys.model_fields}
        for key, value in block_at(block, path, keys.model_fields).items():
            default = values[key] if isinstance(values.get(key), dict) else {}
            if isinstance(value, dict) and key.endswith("_spec"):
                value = block_at(value, f"{path}.{key}", ["name", *default])
            values[key] = default | value if isinstance(value, dict) and "name" not in value else value
        for key, value in values.items():
            if isinstance(value, dict) and key.endswith("_spec"):
                values[key] = self._ending_with_the_run(value, path)
        return keys.parse(values, path)

    def _ending_with_the_run(self, schedule: dict[str, Any], path: str) -> dict[str, Any]:
        """Returns a schedule that ends at the session's last frame, unless it gives its own end."""
        name = spelt(schedule.get("name"))
        if name.endswith("_decay") and name != "no_decay":
            return {"end_step": self.frames} | block_at(schedule, path, ["end_step"])
        if name.startswith("linearto"):
            return {"frame": self.frames} | block_at(schedule, path, ["frame"])
        return schedule


def _extends(value: Any, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)
