"""The drivers of a rule-based policy, which store nothing and learn nothing."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Inexact
from slm_lab.env.snapshot.attributes import Opaque, Restorer, Saver
from slm_lab.policy import Policy, RawActor
from slm_lab.session.drivers.base import Driver
from slm_lab.session.episodes import raw_actions
from slm_lab.session.games.training import training_envs
from slm_lab.session.training_envs import TrainingEnvs
from slm_lab.session.user_state import restore_attributes, save_attributes
from slm_lab.spec.model import Spec


class RuleDriver(Driver):
    """Runs the rule in the training environments, so that it has a training table like an algorithm's."""

    envs: TrainingEnvs

    def __init__(self, spec: Spec, policy: Policy, seed: int) -> None:
        self.actor = RawActor(policy, policy.initial_state(spec.env.num_envs * spec.spaces.agents))
        self.envs = training_envs(spec, seed, policy, raw=True, raw_info=policy.takes_info)

    def step(self, limit: int) -> None:
        vec = self.envs.vec
        restarted, finished = vec.step(raw_actions(self.actor, vec))
        self.envs.count_step(restarted, finished)
        self.frame = self.envs.frame
        for name, rows in (("observation", vec.buffers.next_frame), ("reward", vec.buffers.reward)):
            if not np.isfinite(rows).all():
                row = np.argwhere(~np.isfinite(rows))[0][0]
                raise self.envs.not_finite(name, rows[row], row, self.frame)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"source": self.envs.state_dict()}
        try:
            state["rules"] = [save_attributes(rule) for rule in self.actor.state]
            state["infos"] = Saver([]).save(self.envs.vec.raw_info)
        except Opaque as reason:
            state["unsaved"] = reason.cause
        return state

    def restore(self, state: dict[str, Any]) -> Inexact | None:
        """Restores the rules as well. If that cannot be done they start afresh, and so must their episodes."""
        self._restore_envs(state)
        if not self.envs.inexact:
            try:
                self._restore_rules(state)
            except Opaque as reason:
                self.envs.restart(Inexact(f"the rule cannot be saved, since {reason.cause}"))
        return self.envs.inexact

    def paused(self) -> AbstractContextManager[None]:
        state = {"source": self.envs.state_dict()}
        return self.envs.closed(partial(self._restore_envs, state, list(self.envs.vec.raw_info)))

    def _restore_envs(self, state: dict[str, Any], infos: list[Any] | None = None) -> None:
        self.envs.load_state_dict(state["source"])
        self.frame = self.envs.frame
        if infos and not self.envs.inexact:
            self.envs.vec.raw_info[:] = infos

    def _restore_rules(self, state: dict[str, Any]) -> None:
        if "unsaved" in state:
            raise Opaque(state["unsaved"])
        for rule, saved in zip(self.actor.state, state["rules"], strict=False):
            restore_attributes(rule, saved)
        if self.actor.policy.takes_info:
            self.envs.vec.raw_info[:] = Restorer(None).restore(state["infos"], None)


class IdleDriver(Driver):
    """The driver of a rule that has a dataset and no environment. It only advances the frame count."""

    def step(self, limit: int) -> None:
        self.frame = limit

    def state_dict(self) -> dict[str, Any]:
        return {"frame": self.frame}

    def restore(self, state: dict[str, Any]) -> None:
        self.frame = state["frame"]
