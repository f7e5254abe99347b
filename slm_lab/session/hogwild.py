"""One session's weights, trained by several worker processes at once without a lock (Recht et al. 2011)."""

from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

from slm_lab.algorithm import Algorithm
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.seeds import derive
from slm_lab.process.child import Child
from slm_lab.process.shared_memory import open_shared
from slm_lab.session.children import IN_OTHER_PROCESSES, Children
from slm_lab.session.collector import Collector
from slm_lab.session.sharing import train_together
from slm_lab.session.source import Finished, shifted
from slm_lab.session.trainer import Trainer
from slm_lab.spec.model import Spec

_GRANT_STEPS = 256


class _Report(NamedTuple):
    frames: int
    rounds: int
    gradient_steps: int
    finished: list[Finished]
    metric_totals: list[list[float]]


class Hogwild:
    """A driver that grants frames to its workers a few at a time, so that they all stand still for an evaluation."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        self.spec, self.algorithm, self.seed = spec, algorithm, seed
        self.frame, self.update_seconds, self.starting = 0, 0.0, True
        self.children = Children("worker", _train, spec, algorithm.setup.compiler.enabled, open_shared())
        self._granted: dict[Child, int] = {}
        self._finished: list[Finished] = []

    def step(self, limit: int) -> None:
        if not self.children.members:
            train_together(self.algorithm, self.children.fd, "shared")
            self.children.start(derive(self.seed, self.frame))
        num_envs = self.spec.env.num_envs
        for worker in (worker for worker in self.children.members if worker not in self._granted):
            start = self.frame + sum(self._granted.values())
            idle = self.children.size - len(self._granted)  # they share what is left, however little that is
            if steps := min(max(ceil_div(limit - start, num_envs * idle), 0), _GRANT_STEPS):
                self._granted[worker] = steps * num_envs
                worker.send((start, self.algorithm.rounds, steps * num_envs))
        self._hear()

    def _hear(self) -> None:
        if (received := self.children.receive()) is None:
            return
        (worker, report), algorithm = received, self.algorithm
        del self._granted[worker]
        self._finished += shifted(report.finished, self.frame)
        self.frame, self.starting = self.frame + report.frames, False
        algorithm.rounds += report.rounds
        algorithm.gradient_steps += report.gradient_steps
        algorithm.meter.totals.add_(torch.tensor(report.metric_totals))
        algorithm.follow_schedules(self.frame)

    def take_episodes(self) -> list[Finished]:
        finished, self._finished = self._finished, []
        return finished

    def take_sizes(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"frame": self.frame}

    def restore(self, state: dict[str, Any]) -> str | None:
        self.frame = state["frame"]
        return IN_OTHER_PROCESSES

    def close(self) -> None:
        self.children.close()


class _Worker(Trainer):
    """Follows schedules by the frames of the whole session."""

    offset = 0

    def learn_from(self, rollout: Any, frame: int) -> None:
        super().learn_from(rollout, frame + self.offset)


def _train(connection: Connection, spec: Spec, algorithm: Algorithm, seed: int, fd: int) -> None:
    train_together(algorithm, fd, "synced")
    with closing(_Worker(spec, algorithm, seed, Collector)) as trainer:
        while True:
            session_frame, rounds, frames = connection.recv()
            start = trainer.frame
            trainer.offset, algorithm.rounds, algorithm.gradient_steps = session_frame - start, rounds, 0
            while trainer.frame < start + frames:
                trainer.step(start + frames)
            finished = shifted(trainer.take_episodes(), -start)
            totals = algorithm.meter.totals.tolist()
            algorithm.meter.drain()
            frames = trainer.frame - start
            connection.send(_Report(frames, algorithm.rounds - rounds, algorithm.gradient_steps, finished, totals))
