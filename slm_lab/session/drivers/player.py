"""The driver of a rule: it plays the training episodes, and nothing is stored or learned."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Inexact
from slm_lab.policy import Policy, RawActor
from slm_lab.session.drivers.base import Driver
from slm_lab.session.episodes import raw_actions
from slm_lab.session.training_envs import TrainingEnvs
from slm_lab.spec.model import Spec


class Player(Driver):
    envs: TrainingEnvs

    def __init__(self, spec: Spec, policy: Policy, seed: int) -> None:
        self.envs = TrainingEnvs(spec, seed, raw=True)
        self.actor = RawActor(policy, policy.initial_state(self.envs.vec.rows))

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
        return {"source": self.envs.state_dict()}

    def restore(self, state: dict[str, Any]) -> Inexact | None:
        self.envs.load_state_dict(state["source"])
        self.frame = self.envs.frame
        return self.envs.inexact

    def paused(self) -> AbstractContextManager[None]:
        return self.envs.closed(partial(self.restore, self.state_dict()))
