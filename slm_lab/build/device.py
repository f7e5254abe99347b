"""Whether a run trains on a GPU. It follows from the spec and a description of the machine, and never from timings."""

from typing import NamedTuple, Self

import torch
from torch import nn

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.base import Round
from slm_lab.memory.base import Layout
from slm_lab.spec.model import Spec

# Rough costs, in seconds. A GPU's are those of launching its work, which for nets that suit a core is nearly all of it.
_OPERATION = 1 / 50e9  # of a net's products, on one core
_UPDATE, _ACTION = 7e-3, 3e-4  # on a GPU, for each unrolled step too
_GRAPHS_GAIN = 9
_EPISODE = 200  # frames, where a round is of whole episodes


class Machine(NamedTuple):
    gpus: float

    @classmethod
    def here(cls) -> Self:
        return cls(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def choose_device(spec: Spec, algorithm: Algorithm, work: Round, layout: Layout, machine: Machine) -> tuple[bool, str]:
    """Whether on a GPU, and why. The reason is empty where there is none to choose."""
    if not (machine.gpus and algorithm.nets):
        return False, ""
    if not spec.may_use_a_gpu:
        return (
            False,
            "its processes share weights in the host's memory" if spec.net.keys.gpu else "agent.net.gpu is false",
        )
    if spec.net.keys.gpu is True:
        return True, "agent.net.gpu is true"
    if spec.meta.compile is True:
        return False, "meta.compile asks for the CPU's loops"
    frames, operations = layout.round_frames or _EPISODE, _operations(algorithm)
    trained = work.steps * (work.batch_frames or frames)
    on_cpu = (
        (3 * trained * sum(operations) + frames * spec.spaces.agents * operations[0])
        * _OPERATION
        / spec.meta.num_threads
    )
    on_gpu = work.steps * _UPDATE * (1 + algorithm.needs().window) / 2 + frames / spec.env.num_envs * _ACTION
    if on_cpu > on_gpu / (_GRAPHS_GAIN if spec.meta.cuda_graphs else 1):
        return True, "its nets' arithmetic outweighs the cost of launching it"
    return False, "its nets and batches are too small to gain from a GPU"


@torch.no_grad()
def _operations(algorithm: Algorithm) -> list[int]:
    """Of each net's forward pass on one frame: two for each use of a weight."""
    counts = []
    for net in algorithm.nets:
        counts.append(2 * sum(weight.numel() for weight in net.parameters()))

        def reused(layer: nn.Conv2d, _: object, output: torch.Tensor) -> None:
            counts[-1] += 2 * layer.weight.numel() * (output[0, 0].numel() - 1)

        if hooks := [layer.register_forward_hook(reused) for layer in net.modules() if isinstance(layer, nn.Conv2d)]:
            shape = algorithm.preprocess_for(next(name for name, one in algorithm.trained.items() if one is net)).shape
            net.body.encoder(shape.example())
            for hook in hooks:
                hook.remove()
    return counts
