"""TEMPORARY"""

from collections.abc import Callable
from typing import Any

from slm_lab.env.batched.tensor_env import is_tensor_class  # noqa: F401
from slm_lab.env.batched.vector import Vector
from slm_lab.env.batched.vector_group import VectorGroup
from slm_lab.env.info import InfoReader
from slm_lab.env.make import Batched, EnvSource
from slm_lab.env.stepping.group import Group, StepBuffers
from slm_lab.lib.spaces import Spaces


def group_of(
    batched: Batched,
    source: EnvSource,
    spaces: Spaces,
    slots: StepBuffers,
    training: bool,
    info: InfoReader,
    compiler: Callable[[Any], Any] | None = None,
) -> Group:
    if isinstance(batched, Vector):
        return VectorGroup(batched, spaces, slots, training, info, source.metrics)
    from slm_lab.env.batched.tensor_group import TensorGroup
    from slm_lab.env.batched.tensor_state import TensorEnvState as Copies

    return TensorGroup(source.keys, Copies(batched, len(slots.reward)), spaces, slots, info, source.metrics, compiler)
