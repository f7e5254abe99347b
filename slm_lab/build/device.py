"""Whether a run trains on a GPU. It follows from the spec and a description of the machine, and never from timings."""

from typing import NamedTuple, Self

import torch
from torch import nn

from slm_lab.algorithm import CPU, Algorithm, Round
from slm_lab.algorithm.drivers import Workers
from slm_lab.memory.base import Layout
from slm_lab.net.net import Net
from slm_lab.net.preprocess import Preprocess
from slm_lab.spec.model import Spec

# Rough costs, in seconds. A GPU's are those of launching its work, which for nets that suit a core is nearly all of it.
_OPERATION = 1 / 50e9  # of a net's products, on one core
_UPDATE = 7e-3  # on a GPU, for each unrolled step too
_ACTION = 3e-4
_GRAPHS_GAIN = 9
_EPISODE = 200  # frames, where a round is of whole episodes


class Machine(NamedTuple):
    """What a plan knows of the machine that the sessions will run on."""

    gpus: float
    has_known_memory: bool = True  # false for a Slurm node, which may have far more than the machine that plans
    has_these_gpus: bool = False  # whether they are this process's, so that their memory can be read

    @classmethod
    def here(cls) -> Self:
        return cls(torch.cuda.device_count() if torch.cuda.is_available() else 0, has_these_gpus=True)

    def gpu_memory(self) -> int | None:
        """Returns the bytes of its smallest GPU, if they can be known. Asking starts CUDA in this process."""
        if not (self.has_these_gpus and self.gpus):
            return None
        return int(min(torch.cuda.get_device_properties(i).total_memory for i in range(int(self.gpus))))


def may_use_a_gpu(spec: Spec) -> bool:
    """Returns whether the spec allows a GPU. Processes that share weights cannot use one."""
    in_shared_memory = bool(spec.meta.distributed) or isinstance(spec.driver, Workers)
    return bool(spec.net.keys.gpu) and spec.algorithm.cls.has_nets and not in_shared_memory


def session_device(spec: Spec, worker: int = 0) -> torch.device:
    """Returns the device of a session whose plan is for a GPU. Workers take the machine's GPUs in turn."""
    if may_use_a_gpu(spec) and torch.cuda.is_available():
        return torch.device("cuda", worker % torch.cuda.device_count())
    return CPU


def choose_device(spec: Spec, algorithm: Algorithm, work: Round, layout: Layout, machine: Machine) -> tuple[bool, str]:
    """Returns whether a run is on a GPU, and why. The reason is empty where there is none to choose."""
    if not (machine.gpus and algorithm.nets):
        return False, ""
    if not spec.net.keys.gpu:
        return False, "agent.net.gpu is false"
    if not may_use_a_gpu(spec):
        return False, "the run's processes share their weights in CPU memory"
    if spec.net.keys.gpu is True:
        return True, "agent.net.gpu is true"
    if spec.meta.compile is True:
        return False, "meta.compile is true, and compiled code runs on the CPU"
    if spec.meta.on_gpu:
        return True, "meta.on_gpu is set"
    frames = layout.round_frames or _EPISODE
    per_frame = frame_operations(algorithm)
    training = 3 * work.steps * (work.batch_frames or frames) * sum(per_frame)
    acting = frames * spec.spaces.agents * per_frame[0]
    cpu_seconds = (training + acting) * _OPERATION / spec.meta.pytorch_threads
    gpu_seconds = work.steps * _UPDATE * (1 + algorithm.needs().window) / 2 + frames / spec.env.num_envs * _ACTION
    if spec.meta.cuda_graphs:
        gpu_seconds /= _GRAPHS_GAIN
    if cpu_seconds > gpu_seconds:
        return True, "the networks and batches are large enough to gain from a GPU"
    return False, "the networks and batches are too small to gain from a GPU"


def frame_operations(algorithm: Algorithm) -> list[int]:
    """Counts the operations of each trained net's forward pass on one frame."""
    nets = {name: net for name, net in algorithm.trained.items() if isinstance(net, Net)}
    return [_operations(net, algorithm.preprocess_for(name)) for name, net in nets.items()]


@torch.no_grad()
def _operations(net: Net, preprocess: Preprocess) -> int:
    """Counts the operations of a net's forward pass on one frame: two for each use of a weight."""
    uses = [weight.numel() for weight in net.parameters()]

    def count_reuse(layer: nn.Conv2d, _: object, output: torch.Tensor) -> None:
        uses.append(layer.weight.numel() * (output[0, 0].numel() - 1))

    hooks = [layer.register_forward_hook(count_reuse) for layer in net.modules() if isinstance(layer, nn.Conv2d)]
    if hooks:
        net.body.encoder(preprocess.shape.example())
    for hook in hooks:
        hook.remove()
    return 2 * sum(uses)
