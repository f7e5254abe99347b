"""The memory that a spec needs at the least, found without allocating it."""

from math import ceil, prod
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from slm_lab.algorithm import Algorithm, Round, Setup
from slm_lab.build.device import Machine
from slm_lab.build.factories import make_algorithm
from slm_lab.lib.errors import SpecError
from slm_lab.memory import Replay
from slm_lab.memory.base import Layout
from slm_lab.memory.imitation import Imitation
from slm_lab.memory.on_policy import EPISODIC_ROLLOUT
from slm_lab.process.machine import in_units, total_memory
from slm_lab.spec.model import Spec

_SMALL = 20_000_000  # weights that are simply made, since the meta device takes a second or two to load
_ENV_PROCESS = 20_000_000  # bytes, before it has done anything
_TORCH_PROCESS = 100_000_000


class MemoryNeed(NamedTuple):
    """One part of the memory that a session needs."""

    nbytes: int
    key: str  # of the spec, which the error names if this is the largest part
    hint: str  # how to need less


class _NotSmall(BaseException):
    """Stops the making of a net that is too large. It is no Exception, so that no handler in a net catches it."""


class _WhileSmall(TorchFunctionMode):
    """Layers get their weights from `torch.empty`. This stops the call that would take them past `_SMALL`."""

    numbers = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.empty and args:
            self.numbers += prod(args[0] if isinstance(args[0], tuple | list) else args)
            if self.numbers > _SMALL:
                raise _NotSmall
        return func(*args, **kwargs or {})


def make_if_it_fits(spec: Spec, parallel: int) -> Algorithm:
    """Returns the spec's algorithm. Large nets are first made on the meta device, without storage."""
    try:
        with _WhileSmall():
            return make_algorithm(spec)
    except _NotSmall:
        pass
    try:
        with torch.device("meta") as meta:
            setup = Setup(spec.spaces, spec.net, spec.critic_net, privileged=spec.privileged, device=meta)
            outline = spec.algorithm.cls(spec.algorithm.keys, setup)
    except Exception:  # a user's class may need real values; any other fault comes again below
        return make_algorithm(spec)
    check_memory([_network_need(outline)], parallel)
    return make_algorithm(spec)


def has_replay(spec: Spec) -> bool:
    return issubclass(spec.memory.cls, Replay | Imitation)


def storage_needs(spec: Spec, algorithm: Algorithm, layout: Layout) -> list[MemoryNeed]:
    """Returns the needs of a session's weights and experience."""
    needs = [_network_need(algorithm), MemoryNeed(pool_bytes(spec, algorithm), "agent.self_play.pool", "Lower it")]
    if has_replay(spec):
        return [*needs, MemoryNeed(layout.nbytes, "agent.memory.max_size", "Lower it")]
    return [*needs, MemoryNeed(layout.nbytes, "agent", "Use shorter rollouts or a lower env.num_envs")]


def pool_bytes(spec: Spec, algorithm: Algorithm) -> int:
    """Returns the most that self-play's pool holds: each frozen copy's weights, and two algorithms to play them."""
    if not (spec.self_play and spec.self_play.pool):
        return 0
    weights = sum(tensor.nbytes for tensor in algorithm.acting_tensors())
    return spec.self_play.pool * weights + 2 * _network_need(algorithm).nbytes


def working_needs(spec: Spec, algorithm: Algorithm, layout: Layout, work: Round) -> list[MemoryNeed]:
    """Returns the working memory that a session needs to collect and to train, on top of `storage_needs`."""
    rollout = (layout.round_frames or 0) * algorithm.needs().row_bytes if has_replay(spec) else 0
    weights = sum(tensor.nbytes for tensor in algorithm.acting_tensors())
    lag = min(spec.driver.lag, spec.session_frames)
    stepping = min(spec.env.subprocesses, spec.env.num_envs) * max(spec.driver.processes, 1)
    helper = _TORCH_PROCESS + weights + layout.nbytes
    return [
        _batch_need(spec, algorithm, work),
        MemoryNeed(rollout, "agent.algorithm.training_frequency", "Lower it"),
        MemoryNeed(lag * weights, "agent.algorithm.policy_lag", "Lower it"),
        MemoryNeed(spec.driver.processes * helper, "agent.algorithm", "Use fewer actors or workers"),
        MemoryNeed(stepping * _ENV_PROCESS, "env.subprocesses", "Lower it"),
        MemoryNeed(bool(spec.meta.distributed) * _TORCH_PROCESS, "meta.max_session", "Lower it"),
    ]


def needs_on_gpu(spec: Spec, algorithm: Algorithm, layout: Layout, work: Round) -> list[MemoryNeed]:
    """Returns what a session keeps on its GPU. CUDA's own context, and an environment's state, come on top."""
    rollout = (layout.round_frames or EPISODIC_ROLLOUT * spec.env.num_envs) * algorithm.needs().row_bytes
    trains_on_rollouts = not issubclass(spec.memory.cls, Replay)
    rollouts = ("env" in spec.meta.on_gpu) + trains_on_rollouts
    replay = layout.nbytes if "replay" in spec.meta.on_gpu else 0
    return [
        _network_need(algorithm),
        _batch_need(spec, algorithm, work),
        MemoryNeed(rollouts * rollout, "agent", "Use shorter rollouts or a lower env.num_envs"),
        MemoryNeed(replay, "agent.memory.max_size", "Lower it, or leave `replay` out of meta.on_gpu"),
    ]


def _batch_need(spec: Spec, algorithm: Algorithm, work: Round) -> MemoryNeed:
    needs = algorithm.needs()
    frames = work.batch_frames or 0
    look_ahead = 0
    if has_replay(spec):
        rows = needs.burn_in + needs.window + needs.n_step - 1 if needs.state_size else 1
        frames = max(frames, spec.memory.keys.batch_size * rows)
        look_ahead = needs.n_step
    layers = [layer for net in algorithm.nets[:1] for layer in net.modules()]
    width = sum(layer.out_features for layer in layers if isinstance(layer, nn.Linear))
    width += sum(net.state_size for net in algorithm.nets[:1])
    frame_bytes = 4 * (spec.spaces.obs.size + algorithm.keys.numbers_per_frame(width)) + 8 * look_ahead
    return MemoryNeed(
        max(frames, spec.env.num_envs) * frame_bytes,
        "agent",
        "Use smaller batches, shorter sequences or smaller networks",
    )


def check_memory(needs: list[MemoryNeed], parallel: int) -> None:
    """Refuses sessions that this machine cannot hold, and names their largest need."""
    _check_fit(needs, parallel, total_memory(), "the machine")


def check_gpu_memory(needs: list[MemoryNeed], parallel: int, machine: Machine) -> None:
    """Refuses sessions that the machine's GPUs cannot hold, where their size is known."""
    present = machine.gpu_memory()
    if present is not None:
        _check_fit(needs, ceil(parallel / machine.gpus), present, "the GPU")


def _check_fit(needs: list[MemoryNeed], parallel: int, present: int, holder: str) -> None:
    session_bytes = sum(need.nbytes for need in needs)
    if session_bytes * parallel > present:
        _, key, hint = max(needs)
        each = ""
        if parallel > 1:
            each = f" ({parallel} sessions at once, {in_units(session_bytes)} each)"
            hint += ", or run fewer --workers"
        cause = f"this run needs {in_units(session_bytes * parallel)} of memory{each}"
        raise SpecError(key, f"{cause}, and {holder} has {in_units(present)}. {hint}.")


def _network_need(algorithm: Algorithm) -> MemoryNeed:
    nbytes = sum(tensor.nbytes for tensor in (*algorithm.parameters(), *algorithm.buffers()))
    return MemoryNeed(nbytes, "agent.net", "Use smaller networks")
