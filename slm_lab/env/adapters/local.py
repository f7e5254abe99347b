"""Choosing the adapter for environments that are stepped in this process."""

from slm_lab.env.adapters.ale import AleAdapter, suits_ale_vector
from slm_lab.env.adapters.base import Adapter
from slm_lab.env.adapters.game import GameAdapter
from slm_lab.env.adapters.pettingzoo import PettingZooAdapter
from slm_lab.env.adapters.serial import SerialAdapter
from slm_lab.env.adapters.vector import VectorAdapter
from slm_lab.env.batched.vector import Vector
from slm_lab.env.contract import naming
from slm_lab.env.make import Batched
from slm_lab.env.recorder import StepRecorder


def local_adapter(recorder: StepRecorder) -> Adapter:
    if recorder.spaces.multi_agent:
        return PettingZooAdapter(recorder)
    if recorder.spaces.game:
        return GameAdapter(recorder)
    if recorder.options.raw:
        return SerialAdapter(recorder)
    if suits_ale_vector(recorder):
        return AleAdapter(recorder)
    with naming(recorder.source.keys.name):
        adapter = batched_adapter(recorder.source.make_batched(recorder.count), recorder)
    return adapter or SerialAdapter(recorder)


def batched_adapter(batched: Batched | None, recorder: StepRecorder) -> Adapter | None:
    """Returns the adapter that steps `batched` as a whole, or None if its environments must be stepped one by one."""
    if isinstance(batched, Vector):
        return VectorAdapter(recorder, batched)
    if batched is None or recorder.source.one_by_one:
        return None
    from slm_lab.env.adapters.tensor import TensorAdapter  # which loads torch

    return TensorAdapter(recorder, batched)
