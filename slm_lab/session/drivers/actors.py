"""Sources that act with weights behind the learner's: in other processes, or in this one by a set number of rounds."""

from collections import deque
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.drivers import Actors
from slm_lab.build.factories import make_algorithm
from slm_lab.env.adapters.base import Inexact
from slm_lab.lib.batch import Batch
from slm_lab.memory.base import Request
from slm_lab.session.collector import Collector
from slm_lab.session.drivers.children import Children, shifted
from slm_lab.session.drivers.sharing import copy_all, share
from slm_lab.session.source import Source
from slm_lab.session.transforms import RewardScaling
from slm_lab.spec.model import Spec


class LaggedCollector(Collector):
    """Acts with the weights of `lag` rounds ago. Unlike actor processes, it repeats exactly."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int, lag: int) -> None:
        self.algorithm = algorithm
        self.behaviour = make_algorithm(spec, seed, algorithm.setup.compiler, algorithm.setup.device)
        super().__init__(spec, algorithm, seed, policy=self.behaviour)
        self.history: deque[list[torch.Tensor]] = deque(maxlen=lag + 1)
        self._remember_weights()

    def after_round(self) -> None:
        _record_lag(self.algorithm, len(self.history) - 1)
        self._remember_weights()

    def _remember_weights(self) -> None:
        self.history.append([tensor.clone() for tensor in self.algorithm.acting_tensors()])
        copy_all(self.behaviour.acting_tensors(), self.history[0])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"history": list(self.history)}

    def restore(self, state: dict[str, Any]) -> Inexact | None:
        present = [tensor.clone() for tensor in self.algorithm.acting_tensors()]  # for any that were not saved
        self.history = deque((past + present[len(past) :] for past in state["history"]), self.history.maxlen)
        copy_all(self.behaviour.acting_tensors(), self.history[0])
        return super().restore(state)


class ActorProcesses(Children, Source):
    """The rollouts of other processes, which take the newest weights before each one.

    No lock guards the weights: an actor records the probabilities that it really acted with, so even a torn
    copy is a valid behaviour policy.
    """

    scales_rewards = True  # each for itself, since the scale follows its own environments' episodes

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        super().__init__("actor", _act, spec, algorithm, seed)
        self._published = share(self.fd, _with_version(algorithm))

    def collect(self, request: Request, most_frames: int) -> Batch[np.ndarray] | None:
        """Waits for an actor's rollout. A rollout is never split, so the frame count may pass `most_frames`."""
        if not self.members:
            self.after_round()
            self.start()
        received = self.receive()
        if received is None:
            return None
        actor, (version, rollout, finished) = received
        actor.send("taken")
        self.count(int(np.count_nonzero(rollout.weight)), finished)
        _record_lag(self.algorithm, self.algorithm.rounds - version)
        return rollout

    def after_round(self) -> None:
        copy_all(self._published, _with_version(self.algorithm))


def _with_version(algorithm: Algorithm) -> list[torch.Tensor]:
    return [*algorithm.acting_tensors(), torch.tensor(algorithm.rounds)]


def _record_lag(algorithm: Algorithm, rounds: int) -> None:
    algorithm.meter.record(policy_lag=torch.tensor(float(rounds), device=algorithm.setup.device))


def _act(connection: Connection, spec: Spec, algorithm: Algorithm, seed: int, fd: int) -> None:
    actors = spec.driver
    assert isinstance(actors, Actors)
    *published, version = share(fd, _with_version(algorithm))
    acting_tensors = algorithm.acting_tensors()
    request = Request(algorithm.frequency)
    scale_rewards = RewardScaling(spec.env, algorithm.needs().gamma, spec.env.num_envs)
    waiting = 0  # rollouts that the learner has not taken
    with closing(Collector(spec, algorithm, seed)) as collector:
        while True:
            while waiting >= actors.queue_size or connection.poll():
                connection.recv()
                waiting -= 1
            rounds = int(version)
            start = collector.frame
            copy_all(acting_tensors, published)
            rollout = None
            while rollout is None:
                rollout = collector.collect(request, request.steps * spec.env.num_envs)
            collector.envs.look_now_and_then()
            connection.send((rounds, scale_rewards(rollout), shifted(collector.take_episodes(), -start)))
            waiting += 1
