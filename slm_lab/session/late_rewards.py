"""Rewards that are paid to an agent after it has left, while the other agents play on."""

from typing import Any

import numpy as np

from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import RunError
from slm_lab.spec.model import Spec

Collected = tuple[Batch[np.ndarray], int]  # a rollout, and the frame at which it ended
_SETTLED = -1


class LateRewards:
    """Moves each reward on an idle row to its agent's last transition.

    Once it has seen such a reward, it holds each rollout back until the agents that left during it can be paid no
    more: they have come back, or their episode is over. An idle row is `terminated` where its episode ends.
    """

    def __init__(self, spec: Spec) -> None:
        assert spec.spaces.multi_agent
        self.agents = spec.spaces.multi_agent.agents
        self.most_steps = max(spec.env.max_frame // spec.env.num_envs // 10, 1000)  # that learning waits
        self.is_needed = False
        self.held: list[Collected] = []
        self.steps_away = np.full(spec.env.num_envs * len(self.agents), _SETTLED)  # since a column's last transition
        self._rewards: list[np.ndarray] = []  # views of each held step's

    def settle(self, rollout: Batch[np.ndarray], frame: int) -> list[Collected]:
        """Takes a rollout, and returns those whose rewards are now complete, oldest first."""
        self.is_needed |= bool(rollout.reward[rollout.weight == 0].any())
        if not self.is_needed:
            return [(rollout, frame)]
        rollout = rollout.map(np.copy)
        self.held.append((rollout, frame))
        for step in zip(rollout.reward, rollout.weight > 0, rollout.terminated, rollout.truncated, strict=True):
            self._add_step(*step)

        steps_to_keep = self.steps_away[self.steps_away < self.most_steps].max(initial=_SETTLED) + 1
        settled = []
        while self.held and len(self._rewards) - len(self.held[0][0].reward) >= steps_to_keep:
            del self._rewards[: len(self.held[0][0].reward)]
            settled.append(self.held.pop(0))
        return settled

    def cut(self) -> None:
        """Ends the running episodes of the held rollouts as at a time limit."""
        self.steps_away[:] = _SETTLED
        newest, _ = self.held[-1]
        newest.truncated[-1] = True

    def state_dict(self) -> dict[str, Any]:
        held = [(rollout.state_dict(), frame) for rollout, frame in self.held]
        return {"is_needed": self.is_needed, "held": held, "steps_away": self.steps_away}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.is_needed = state["is_needed"]
        self.held = [(Batch.from_state(rollout).map(np.copy), frame) for rollout, frame in state["held"]]
        self.steps_away[:] = state["steps_away"]
        self._rewards = [reward for rollout, _ in self.held for reward in rollout.reward]

    def _add_step(self, reward: np.ndarray, acted: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> None:
        self._rewards.append(reward)
        self.steps_away[self.steps_away != _SETTLED] += 1
        for column in np.flatnonzero(reward * ~acted).tolist():
            self._pay(column, reward[column])
            reward[column] = 0

        has_left = acted & (terminated | truncated)
        self.steps_away[acted] = _SETTLED
        self.steps_away[has_left] = 0
        is_over = (has_left | terminated).reshape(-1, len(self.agents)).all(1)
        self.steps_away[is_over.repeat(len(self.agents))] = _SETTLED

    def _pay(self, column: int, reward: float) -> None:
        steps = self.steps_away[column]
        if steps > self.most_steps:
            agent = self.agents[column % len(self.agents)]
            raise RunError(
                f"{agent} got a reward {steps:,} steps after it left, but training waits at most {self.most_steps:,} "
                "steps for such a reward. Give the reward when the agent leaves, or shorten the episodes with "
                "env.max_t."
            )
        if steps != _SETTLED:  # or it left before the first late reward, and that rollout has been trained on
            self._rewards[-1 - steps][column] += reward
