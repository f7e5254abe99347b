"""The group that steps some environments in this process."""

from collections.abc import Callable
from typing import Any

from slm_lab.env.batched.making import group_of
from slm_lab.env.batched.vector import Vector
from slm_lab.env.contract import naming
from slm_lab.env.info import InfoReader
from slm_lab.env.make import EnvSource
from slm_lab.env.stepping.group import Group, StepBuffers
from slm_lab.env.stepping.serial import SerialGroup
from slm_lab.env.team.group import TeamGroup
from slm_lab.lib.spaces import Spaces


def local_group(
    source: EnvSource,
    spaces: Spaces,
    slots: StepBuffers,
    training: bool,
    info: InfoReader,
    first: int = 0,
    compiler: Callable[[Any], Any] | None = None,
) -> Group:
    """A rule acts beside one environment, so it gets views even of a batched one."""
    if spaces.team:
        return TeamGroup(source, spaces, slots, training, info)
    with naming(source.keys.name):
        batched = None if source.rule else source.make_batched(len(slots.reward))
        if isinstance(batched, Vector) or (batched and not source.one_by_one):
            return group_of(batched, source, spaces, slots, training, info, compiler)
    return SerialGroup(source, spaces, slots, training, info, first)
