"""The defaults that a stored search or study began with, for the trials and cells that it has yet to make."""

from dataclasses import dataclass, field
from typing import Any

from slm_lab.build.resolve import resolve
from slm_lab.lib.keys.differences import by_path, differences, overlaps
from slm_lab.spec.blocks import with_critic_net
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec
from slm_lab.spec.stored import paths_set_by

Values = dict[str, Any]  # at dotted paths
Classes = tuple[str, ...]
# Each trial or cell is given its own.
_NOT_DEFAULTS = {
    "meta.random_seed",
    "meta.eval_seed",
    "meta.max_session",
    "meta.eval_env",
    "meta.test_env",
    "env.agent_side",
}
_FOLLOWERS = {"agent.critic_net", "env.clip_obs"}  # their defaults follow other keys, which a later trial may set
_LEARNING = {"agent", "env.normalize_obs", "env.clip_obs", "env.normalize_reward"}  # an agent's defaults go together


@dataclass
class KeptDefaults:
    """Holds the stored values that today's defaults would change, by environment and by the agent's classes."""

    _values: dict[str, dict[Classes, Values]] = field(default_factory=dict)
    _hidden: dict[tuple[str, Classes], set[str]] = field(default_factory=dict)  # paths that every spec so far set
    _seen: set[tuple[str, Classes, frozenset[str]]] = field(default_factory=set)

    def keep(self, raw: RawSpec, stored: dict[str, Any]) -> None:
        """Compares a stored spec with what its raw spec gives today.

        The first spec for a choice of classes decides. Later ones add only the defaults that it hid by setting a key.
        """
        signature = (stored["env"]["name"], _classes(stored), frozenset(by_path(raw.body)))
        if signature in self._seen:
            return
        self._seen.add(signature)
        spec = resolve(raw)
        written = paths_set_by(raw, spec.spaces) | _NOT_DEFAULTS
        values = _unset(_stored_values(stored, spec), written | _FOLLOWERS)
        following = resolve(raw.with_values(values)) if values else spec
        values |= _unset(_stored_values(stored, following), written)

        classes = _classes(spec.to_dict())
        by_classes = self._values.setdefault(spec.env.name, {})
        hidden = self._hidden.setdefault((spec.env.name, classes), written)
        if classes in by_classes:
            values = {path: value for path, value in values.items() if overlaps(path, hidden)} | by_classes[classes]
            hidden.intersection_update(written)
        by_classes[classes] = values

    def resolve(self, raw: RawSpec, seed: int | None) -> Spec:
        """Resolves a new trial or cell with the kept defaults instead of today's."""
        spec = resolve(raw, seed)
        by_classes = self._values.get(spec.env.name, {})
        values = by_classes.get(_classes(spec.to_dict()))
        if values is None:  # an agent that has not been run yet still plays, and is scored, as the others were
            values = _unset(next(iter(by_classes.values()), {}), _LEARNING)
        if not values:
            return spec
        return resolve(raw.with_values(_unset(values, paths_set_by(raw, spec.spaces))), spec.meta.random_seed)


def _stored_values(stored: dict[str, Any], spec: Spec) -> Values:
    """Returns the stored value of each key whose value in `spec` is different."""
    blocks = _blocks(spec.to_dict())
    values = {}
    for name, block in _blocks(stored).items():
        for key, value in block.items():
            if key not in blocks.get(name, {}) or differences(value, blocks[name][key]):
                values.update(by_path(value, f"{name}.{key}"))
    return values


def _classes(spec: dict[str, Any]) -> Classes:
    agent = spec["agent"]
    return agent["algorithm"]["name"], agent["memory"]["name"], agent.get("net", {}).get("type", "")


def _blocks(spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the blocks of keys in a stored spec, by their paths."""
    agent = with_critic_net(spec["agent"])
    blocks = {f"agent.{name}": block for name, block in agent.items() if isinstance(block, dict)}
    return blocks | {"env": spec["env"], "meta": spec["meta"]}


def _unset(values: Values, written: set[str]) -> Values:
    """Returns the values whose paths the spec has not `written`."""
    return {path: value for path, value in values.items() if not overlaps(path, written)}
