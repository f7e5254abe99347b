"""Acting with weights that lag behind the learner's: in other processes, or in this one by a set number of rounds."""

from collections import deque
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

import torch

from slm_lab.algorithm import Algorithm
from slm_lab.experiment.session.crew import Crew
from slm_lab.experiment.session.rewards import RewardShaper
from slm_lab.experiment.session.sharing import copy_all, share
from slm_lab.experiment.session.trainer import Learner, Trainer, make_collector
from slm_lab.lib.batch import Batch
from slm_lab.lib.process.shared_memory import open_shared
from slm_lab.lib.seeds import derive
from slm_lab.memory.base import Request
from slm_lab.spec.model import Spec


class LaggedTrainer(Trainer):
    """Acts with the weights of `policy_lag` rounds ago. Unlike actor processes, it repeats exactly."""

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        self.behaviour = spec.make_algorithm(seed, algorithm.setup.compiler, algorithm.setup.device)
        super().__init__(spec, algorithm, seed, acting=self.behaviour)
        self.history: deque[list[torch.Tensor]] = deque(maxlen=algorithm.keys.policy_lag + 1)
        self._remember_weights()

    def learn_from(self, rollout: Batch[Any], frame: int) -> None:
        rounds, lag = self.algorithm.rounds, len(self.history) - 1
        super().learn_from(rollout, frame)
        if self.algorithm.rounds > rounds:
            _record_lag(self.algorithm, lag)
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


class ActorLearner(Learner):
    """Learns from the rollouts of actor processes, which take the newest weights before each one.

    No lock guards the weights: an actor records the probabilities that it really acted with, so even a torn
    copy is a valid behaviour policy.
    """

    def __init__(self, spec: Spec, algorithm: Algorithm, seed: int) -> None:
        super().__init__(spec, algorithm, seed)
        compiled = algorithm.setup.compiler.enabled
        self.crew = Crew("actor", algorithm.keys.num_actors, _act, spec, compiled, open_shared())
        self._published = share(self.crew.fd, _with_version(algorithm))
        self.starting = True

    def step(self, limit: int) -> None:
        """A rollout is never split, so this may pass `limit`."""
        if not self.crew.members:
            copy_all(self._published, _with_version(self.algorithm))
            self.crew.start(derive(self.seed, self.frame))
        if (received := self.crew.receive()) is None:
            return
        actor, (version, rollout, finished) = received
        self.add_frames(rollout.reward.size, finished)
        _record_lag(self.algorithm, self.algorithm.rounds - version)
        actor.send("taken")
        self.learn_from(rollout, self.frame)
        copy_all(self._published, _with_version(self.algorithm))

    def close(self) -> None:
        self.crew.close()


def _with_version(algorithm: Algorithm) -> list[torch.Tensor]:
    return [*algorithm.acting_tensors(), torch.tensor(algorithm.rounds)]


def _record_lag(algorithm: Algorithm, rounds: int) -> None:
    algorithm.meter.record(policy_lag=torch.tensor(float(rounds), device=algorithm.setup.device))


def _act(connection: Connection, spec: Spec, algorithm: Algorithm, seed: int, fd: int) -> None:
    *published, version = share(fd, _with_version(algorithm))
    own, request = algorithm.acting_tensors(), Request(algorithm.frequency)
    collector, shaper = make_collector(spec, algorithm, seed), RewardShaper(spec.env, algorithm.keys.gamma)
    waiting = 0
    with closing(collector.envs):
        while True:
            while waiting >= algorithm.keys.queue_size or connection.poll():
                connection.recv()
                waiting -= 1
            rounds, start = int(version), collector.frame
            copy_all(own, published)
            rollout = collector.collect(request, request.steps)
            assert rollout is not None
            shaper.shape(rollout)
            finished = [episode._replace(frame=episode.frame - start) for episode in collector.take_episodes()]
            connection.send((rounds, rollout, finished))
            waiting += 1
