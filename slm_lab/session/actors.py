"""Sources that act with weights behind the learner's: in other processes, or in this one by a set number of rounds."""

from collections import deque
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.keys import Actors
from slm_lab.lib.batch import Batch
from slm_lab.lib.seeds import derive
from slm_lab.memory.base import Request
from slm_lab.process.shared_memory import open_shared
from slm_lab.session.children import IN_OTHER_PROCESSES, Children
from slm_lab.session.collector import Collector
from slm_lab.session.sharing import copy_all, share
from slm_lab.session.source import Source, shifted
from slm_lab.session.transforms import RewardScaling
from slm_lab.spec.model import Spec


class LaggedCollector(Collector):
    """Acts with the weights of `lag` rounds ago. Unlike actor processes, it repeats exactly."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int, lag: int) -> None:
        self.algorithm = algorithm
        self.behaviour = spec.make_algorithm(seed, algorithm.setup.compiler, algorithm.setup.device)
        super().__init__(spec, algorithm, seed, acting=self.behaviour)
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

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.history = deque(state["history"], self.history.maxlen)
        copy_all(self.behaviour.acting_tensors(), self.history[0])


class ActorProcesses(Source):
    """The rollouts of other processes, which take the newest weights before each one.

    No lock guards the weights: an actor records the probabilities that it really acted with, so even a torn
    copy is a valid behaviour policy.
    """

    scales_rewards = True  # each for itself, since the scale follows its own environments' episodes

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        super().__init__()
        self.algorithm, self.seed, self.starting = algorithm, seed, True
        self.children = Children("actor", _act, spec, algorithm.setup.compiler.enabled, open_shared())
        self._published = share(self.children.fd, _with_version(algorithm))

    def collect(self, request: Request, most_frames: int) -> Batch[np.ndarray] | None:
        """A rollout is never split, so this may pass `most_frames`."""
        if not self.children.members:
            self.after_round()
            self.children.start(derive(self.seed, self.frame))
        if (received := self.children.receive()) is None:
            return None
        actor, (version, rollout, finished) = received
        actor.send("taken")
        self.finished += shifted(finished, self.frame)
        self.frame, self.starting = self.frame + int(np.count_nonzero(rollout.weight)), False
        _record_lag(self.algorithm, self.algorithm.rounds - version)
        return rollout

    def after_round(self) -> None:
        copy_all(self._published, _with_version(self.algorithm))

    def state_dict(self) -> dict[str, Any]:
        return {"frame": self.frame}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frame, self.inexact = state["frame"], IN_OTHER_PROCESSES

    def close(self) -> None:
        self.children.close()


def _with_version(algorithm: Algorithm) -> list[torch.Tensor]:
    return [*algorithm.acting_tensors(), torch.tensor(algorithm.rounds)]


def _record_lag(algorithm: Algorithm, rounds: int) -> None:
    algorithm.meter.record(policy_lag=torch.tensor(float(rounds), device=algorithm.setup.device))


def _act(connection: Connection, spec: Spec, algorithm: Algorithm, seed: int, fd: int) -> None:
    actors = spec.driver
    assert isinstance(actors, Actors)
    *published, version = share(fd, _with_version(algorithm))
    own, request = algorithm.acting_tensors(), Request(algorithm.frequency)
    scale_rewards, waiting = RewardScaling(spec.env, algorithm.needs().gamma), 0
    with closing(Collector(spec, algorithm, seed)) as collector:
        while True:
            while waiting >= actors.queue_size or connection.poll():
                connection.recv()
                waiting -= 1
            rounds, start, rollout = int(version), collector.frame, None
            copy_all(own, published)
            while rollout is None:
                rollout = collector.collect(request, request.steps * spec.env.num_envs)
            connection.send((rounds, scale_rewards(rollout), shifted(collector.take_episodes(), -start)))
            waiting += 1
