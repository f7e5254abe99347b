"""The child processes of one session. If one fails or dies, the session ends with its name and error."""

import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

from slm_lab.algorithm import Algorithm
from slm_lab.build.cores import threads_of
from slm_lab.build.factories import make_algorithm
from slm_lab.env.adapters.base import Inexact
from slm_lab.kernel import Compiler
from slm_lab.lib.derive import derive
from slm_lab.lib.errors import LabError
from slm_lab.lib.notices import listening, once_each
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.process.child import Child, ChildDied, close_all, receive_any
from slm_lab.process.shared_memory import open_shared
from slm_lab.process.signals import handling
from slm_lab.session.source import FrameCounter
from slm_lab.session.training_envs import Finished
from slm_lab.spec.model import Spec
from slm_lab.spec.stored import PackedSpec

# Gets its connection, the spec, its own copy of the algorithm, its seed and the shared memory's descriptor.
Job = Callable[[Connection, Spec, Algorithm, int, int], None]
_PATIENCE = 1.0  # seconds, for the children's environments to close


class Children(FrameCounter):
    """Counts the frames of processes that each do `job`, and share the memory `fd`."""

    starting = True

    def __init__(self, role: str, job: Job, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        self.role = role
        self.job = job
        self.spec = spec
        self.algorithm = algorithm
        self.seed = seed
        self.fd = open_shared()
        self.members: list[Child] = []
        self._finished: list[Finished] = []

    def start(self) -> None:
        arguments = (self.job, PackedSpec.of(self.spec), self.algorithm.setup.compiler.enabled, self.fd)
        for i in range(self.spec.driver.processes):
            seed = derive(derive(self.seed, self.frame), self.role, i)
            self.members.append(Child(f"{self.role} {i}", _work, *arguments, seed, fds=[self.fd]))

    def receive(self) -> tuple[Child, Any] | None:
        """Returns the next message of any member with that member, or None if none comes soon."""
        try:
            return receive_any(self.members, timeout=0.1)
        except ChildDied:
            raise
        except LabError as error:
            error.args = (*error.args[:-1], f"{error.child_name}: {error.args[-1]}")
            raise

    def count(self, frames: int, finished: list[Finished]) -> None:
        """Counts a piece of a member's work, whose episodes have their frames from the start of that piece."""
        self._finished += shifted(finished, self.frame)
        self.frame += frames
        self.starting = False

    def take_episodes(self) -> list[Finished]:
        finished = self._finished
        self._finished = []
        return finished

    def state_dict(self) -> dict[str, Any]:
        return {"frame": self.frame}

    def restore(self, state: dict[str, Any]) -> Inexact:
        self.frame = state["frame"]
        return Inexact("they were in the processes of an asynchronous run")

    def close(self) -> None:
        close_all(self.members, _PATIENCE)
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1


def shifted(episodes: list[Finished], frames: int) -> list[Finished]:
    """Returns the same episodes, for a count of frames that is ahead by so many."""
    return [episode._replace(frame=episode.frame + frames) for episode in episodes]


@handling(signal.SIGTERM)  # sent to a whole job, it is the session's to answer
def _work(connection: Connection, job: Job, packed: PackedSpec, compiled: bool, fd: int, seed: int) -> None:
    spec = packed.unpack()
    threads = threads_of(spec, is_child=True)
    torch.set_num_threads(threads.pytorch)
    with GlobalStreams(seed).active(), listening(once_each(connection.send)):
        job(connection, spec, make_algorithm(spec, seed, Compiler(compiled, threads=threads.kernels)), seed, fd)
