"""One session's weights, trained by several worker processes at once without a lock (Recht et al. 2011)."""

from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

from slm_lab.algorithm import Algorithm
from slm_lab.experiment.session.collector import Finished
from slm_lab.experiment.session.crew import Crew
from slm_lab.experiment.session.sharing import train_together
from slm_lab.experiment.session.trainer import Driver, Trainer
from slm_lab.lib.process.child import Child
from slm_lab.lib.process.shared_memory import open_shared
from slm_lab.lib.seeds import derive
from slm_lab.spec.model import Spec

_GRANT_STEPS = 256


class _Report(NamedTuple):
    frames: int
    rounds: int
    gradient_steps: int
    finished: list[Finished]
    metric_totals: list[list[float]]


class Hogwild(Driver):
    """Grants frames to its workers a few at a time, so that they all stand still at a row or an evaluation."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        super().__init__(spec, algorithm, seed)
        compiled = algorithm.setup.compiler.enabled
        self.crew = Crew("worker", algorithm.keys.num_workers, _train, spec, compiled, open_shared())
        self._granted: dict[Child, int] = {}
        self.starting = True

    def step(self, limit: int) -> None:
        if not self.crew.members:
            train_together(self.algorithm, self.crew.fd, "shared")
            self.crew.start(derive(self.seed, self.frame))
        num_envs = self.spec.env.num_envs
        for worker in (worker for worker in self.crew.members if worker not in self._granted):
            start = self.frame + sum(self._granted.values())
            idle = self.crew.size - len(self._granted)  # they share what is left, however little that is
            if steps := min(max(-(-(limit - start) // (num_envs * idle)), 0), _GRANT_STEPS):
                self._granted[worker] = steps * num_envs
                worker.send((start, self.algorithm.rounds, steps * num_envs))
        self._hear()

    def _hear(self) -> None:
        if (received := self.crew.receive()) is None:
            return
        (worker, report), algorithm = received, self.algorithm
        del self._granted[worker]
        self.add_frames(report.frames, report.finished)
        algorithm.rounds += report.rounds
        algorithm.gradient_steps += report.gradient_steps
        algorithm.meter.totals.add_(torch.tensor(report.metric_totals))
        algorithm.follow_schedules(self.frame)

    def close(self) -> None:
        self.crew.close()


class _Worker(Trainer):
    """Follows schedules by the frames of the whole session."""

    offset = 0

    def learn_from(self, rollout: Any, frame: int) -> None:
        super().learn_from(rollout, frame + self.offset)


def _train(connection: Connection, spec: Spec, algorithm: Algorithm, seed: int, fd: int) -> None:
    train_together(algorithm, fd, "synced")
    with closing(_Worker(spec, algorithm, seed)) as trainer:
        while True:
            session_frame, rounds, frames = connection.recv()
            start = trainer.frame
            trainer.offset, algorithm.rounds, algorithm.gradient_steps = session_frame - start, rounds, 0
            while trainer.frame < start + frames:
                trainer.step(start + frames)
            finished = [episode._replace(frame=episode.frame - start) for episode in trainer.take_episodes()]
            totals = algorithm.meter.totals.tolist()
            algorithm.meter.drain()
            connection.send(_Report(frames, algorithm.rounds - rounds, algorithm.gradient_steps, finished, totals))
