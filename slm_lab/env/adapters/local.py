"""Choosing the adapter for environments that are stepped in this process."""

from collections.abc import Callable
from typing import Any

from slm_lab.env.adapters.ale import AleAdapter, suits_ale_vector
from slm_lab.env.adapters.base import Adapter
from slm_lab.env.adapters.pettingzoo import PettingZooAdapter
from slm_lab.env.adapters.serial import SerialAdapter
from slm_lab.env.adapters.vector import VectorAdapter
from slm_lab.env.batched.vector import Vector
from slm_lab.env.contract import naming
from slm_lab.env.make import Batched, EnvSource
from slm_lab.env.recorder import StepRecorder

Compiler = Callable[[Any], Any]


def local_adapter(source: EnvSource, recorder: StepRecorder, compiler: Compiler | None = None) -> Adapter:
    if recorder.spaces.team:
        return PettingZooAdapter(source, recorder)
    if recorder.options.raw:
        return SerialAdapter(source, recorder)
    if suits_ale_vector(source, recorder):
        return AleAdapter(source, recorder)
    with naming(source.keys.name):
        adapter = batched_adapter(source.make_batched(recorder.count), source, recorder, compiler)
    return adapter or SerialAdapter(source, recorder)


def batched_adapter(
    batched: Batched | None, source: EnvSource, recorder: StepRecorder, compiler: Compiler | None = None
) -> Adapter | None:
    """Returns the adapter that steps `batched` as a whole, or None if its environments must be stepped one by one."""
    if isinstance(batched, Vector):
        return VectorAdapter(source, recorder, batched)
    if batched is None or source.one_by_one:
        return None
    from slm_lab.env.adapters.tensor import TensorAdapter  # which loads torch

    return TensorAdapter(source, recorder, batched, compiler)
