"""One session's weights, trained by several worker processes at once without a lock (Recht et al. 2011)."""

from contextlib import closing
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch

from slm_lab.algorithm import Algorithm
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.process.child import Child
from slm_lab.session.collector import Collector
from slm_lab.session.drivers.base import Driver
from slm_lab.session.drivers.children import Children, shifted
from slm_lab.session.drivers.sharing import train_together
from slm_lab.session.drivers.trainer import Trainer
from slm_lab.session.rollout import MOST_STEPS
from slm_lab.session.training_envs import Finished
from slm_lab.spec.model import Spec


class _Report(NamedTuple):
    frames: int
    rounds: int
    gradient_steps: int
    finished: list[Finished]
    metric_totals: list[list[float]]


class Hogwild(Children, Driver):
    """Grants frames to its workers a few at a time, so that they all stand still for an evaluation."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        super().__init__("worker", _train, spec, algorithm, seed)
        self.num_envs = spec.env.num_envs
        self._granted: dict[Child, int] = {}

    def step(self, limit: int) -> None:
        if not self.members:
            train_together(self.algorithm, self.fd, "shared")
            self.start()
        for worker in self.members:
            if worker not in self._granted:
                self._grant(worker, limit)
        received = self.receive()
        if received:
            self._take_report(*received)

    def _grant(self, worker: Child, limit: int) -> None:
        start = self.frame + sum(self._granted.values())
        idle = len(self.members) - len(self._granted)  # they share what is left, however little that is
        steps = min(ceil_div(limit - start, self.num_envs * idle), MOST_STEPS)
        if steps > 0:
            self._granted[worker] = steps * self.num_envs
            worker.send((start, self.algorithm.rounds, steps * self.num_envs))

    def _take_report(self, worker: Child, report: _Report) -> None:
        del self._granted[worker]
        self.count(report.frames, report.finished)
        self.algorithm.rounds += report.rounds
        self.algorithm.gradient_steps += report.gradient_steps
        self.algorithm.meter.totals.add_(torch.tensor(report.metric_totals))
        self.algorithm.follow_schedules(self.frame)


def _train(connection: Connection, spec: Spec, algorithm: Algorithm, seed: int, fd: int) -> None:
    train_together(algorithm, fd, "synced")
    with closing(Trainer(spec, algorithm, seed, Collector)) as trainer:
        while True:
            session_frame, rounds, frames = connection.recv()
            start = trainer.frame
            trainer.offset = session_frame - start
            algorithm.rounds = rounds
            algorithm.gradient_steps = 0
            while trainer.frame < start + frames:
                trainer.step(start + frames)
            if trainer.envs:
                trainer.envs.look_now_and_then()
            finished = shifted(trainer.take_episodes(), -start)
            totals = algorithm.meter.totals.tolist()
            algorithm.meter.drain()
            frames = trainer.frame - start
            connection.send(_Report(frames, algorithm.rounds - rounds, algorithm.gradient_steps, finished, totals))
