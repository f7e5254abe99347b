"""What moves a session's frame count. The usual driver is the data path: source, transforms, memory, algorithm."""

import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.multi_agent import Learners, members_of
from slm_lab.lib.batch import Batch
from slm_lab.lib.seeds import derive
from slm_lab.memory.base import Request
from slm_lab.session.learner import Learner
from slm_lab.session.source import Finished, Source
from slm_lab.spec.model import Spec


class Driver(Protocol):
    frame: int
    update_seconds: float
    starting: bool  # whether it is still waiting for other processes' first work

    def step(self, limit: int) -> None:
        """Do a little work toward frame `limit`."""

    def take_episodes(self) -> list[Finished]: ...

    def take_sizes(self) -> dict[str, float]:
        """Of what the nets have been given, for a row of the training table."""

    def state_dict(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> str | None:
        """Go on from a state dict. Returns the reason if its episodes had to start afresh."""

    def close(self) -> None: ...


class Trainer:
    """A source, and a learner for each kind of agent: usually one."""

    def __init__(
        self, spec: Spec, algorithm: Algorithm, seed: int, make_source: Callable[[Spec, Algorithm, int], Source]
    ) -> None:
        self.algorithm, self.team = algorithm, algorithm if isinstance(algorithm, Learners) else None
        self.source = make_source(spec, algorithm, seed)
        try:
            self.learners = [
                Learner(own, member, derive(seed, "kind", k) if self.team else seed, not self.source.scales_rewards)
                for k, (own, member) in enumerate(zip(spec.kinds, members_of(algorithm), strict=True))
            ]
        except BaseException:
            self.source.close()
            raise
        self.memory, self._unloaded = self.learners[0].memory, bool(spec.dataset)
        self.frame, self.update_seconds, self.starting = 0, 0.0, self.source.starting or self._unloaded
        self._request = self._next_request(0)

    def step(self, limit: int) -> None:
        if self._unloaded:
            self.learners[0].preload()
            self._unloaded = False
        rollout = self.source.collect(self._request, limit - self.frame)
        self.frame, self.starting = self.source.frame, self.source.starting
        if rollout is not None:
            self.learn_from(rollout, self.frame)
            self._request = self._next_request(self.frame + self.source.idle_rows)

    def learn_from(self, rollout: Batch[np.ndarray], frame: int) -> None:
        compiler, team = self.algorithm.setup.compiler, self.team
        start = time.perf_counter() - compiler.seconds
        if team:
            rounds = [one.learn_from(team.part_of(rollout, k), frame) for k, one in enumerate(self.learners)]
            trained = any(rounds)
            team.catch_up(frame)
        else:
            trained = self.learners[0].learn_from(rollout, frame)
        if trained:
            self.source.after_round()
        self.update_seconds += time.perf_counter() - compiler.seconds - start

    def _next_request(self, frame: int) -> Request:
        return min(one.memory.request(frame) for one in self.learners) if self.team else self.memory.request(frame)

    def take_episodes(self) -> list[Finished]:
        return self.source.take_episodes()

    def take_sizes(self) -> dict[str, float]:
        sizes = [learner.inputs.drain() for learner in self.learners] if self.algorithm.has_nets else [{}]
        return {name: max(one.get(name, 0.0) for one in sizes) for name in sizes[0]}

    def state_dict(self) -> dict[str, Any]:
        first, *others = (learner.state_dict() for learner in self.learners)
        return first | {
            "other_kinds": dict(enumerate(others)),
            "source": self.source.state_dict(),
            "request": tuple(self._request),
            "update_seconds": self.update_seconds,
        }

    def restore(self, state: dict[str, Any]) -> str | None:
        self.source.load_state_dict(state["source"])
        for learner, own in zip(self.learners, [state, *state.get("other_kinds", {}).values()], strict=True):
            learner.load_state_dict(own)
        self.frame, self.update_seconds = self.source.frame, state["update_seconds"]
        self._request = Request(*state["request"])
        if self.frame:  # the memory has come back with the dataset in it
            self._unloaded = False
        return self.mend_episodes()

    def mend_episodes(self) -> str | None:
        """After the source's environments have been restored. Returns the reason if its episodes started afresh."""
        if self.source.inexact and not self.source.mid_rollout:
            for learner in self.learners:
                learner.memory.cut()
        return self.source.inexact

    def close(self) -> None:
        self.source.close()
        if judge := self.memory.needs.judge:
            judge.close()
