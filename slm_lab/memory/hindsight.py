"""Hindsight experience replay (Andrychowicz et al. 2017)."""

from typing import Literal

import numpy as np
from pydantic import Field

from slm_lab.lib.batch import Batch
from slm_lab.lib.columns import Column, InfoColumn
from slm_lab.lib.errors import RunError
from slm_lab.lib.goals import GoalPlaces, Info
from slm_lab.lib.notices import warn
from slm_lab.memory.base import Needs
from slm_lab.memory.replay import Replay, ReplayKeys


class HindsightKeys(ReplayKeys, frozen=True):
    strategy: Literal["future", "final", "episode"] = Field(
        "future",
        description="Where a relabelled goal comes from: the goal achieved at a later step of the episode (`future`), "
        "at its last step (`final`), or at any of its steps (`episode`).",
    )
    num_goals: float = Field(
        4.0, ge=0, description="The number of relabelled samples for each sample that keeps its original goal."
    )
    info_keys: tuple[str, ...] = Field(
        (),
        max_length=100,
        description="The keys of the numbers in `info` that the environment's `compute_reward` needs.",
    )

    def info_columns(self) -> dict[str, InfoColumn]:
        return {name: InfoColumn(Column()) for name in self.info_keys}


class HindsightReplay(Replay):
    """Stores what happened, and changes goals as it samples. The steps of a window or an n-step sum get one goal."""

    Keys = HindsightKeys
    changes_goals = True

    def __init__(self, keys: HindsightKeys, needs: Needs, rng: np.random.Generator) -> None:
        super().__init__(keys, needs, rng)
        assert needs.goal_reward
        self.goal_reward = needs.goal_reward
        self.places = GoalPlaces.of(needs.spaces.obs)

    def add(self, rollout: Batch[np.ndarray]) -> bool:
        self._check_rewards(rollout)
        return super().add(rollout)

    def batch_at(self, starts: np.ndarray) -> Batch[np.ndarray]:  # type: ignore[override]
        numbers, trained = self._windows(starts)
        batch = self._rows(numbers, trained, n_step=1)
        columns = np.flatnonzero(self.rng.random(len(starts)) * (self.keys.num_goals + 1) >= 1)
        if len(columns):
            reached = self.ring.outcomes(self.goal_steps(starts[columns])[None])["next_obs"]
            self._relabel(batch, columns, self._frames(reached)[:, :, -1:, self.places.achieved])
        return batch if len(numbers) == 1 else self._summed(batch, numbers)

    def goal_steps(self, starts: np.ndarray) -> np.ndarray:
        """Returns, for each transition, the number of the one whose outcome becomes its goal."""
        ring = self.ring
        later = self._steps_left(starts)
        if self.keys.strategy == "final":
            return starts + ring.stride * later
        earlier = 0
        if self.keys.strategy == "episode":
            earlier = np.minimum(ring.read("age", starts), (starts - ring.oldest) // ring.stride)
        return starts + ring.stride * self.rng.integers(-earlier, later + 1)

    def _steps_left(self, numbers: np.ndarray) -> np.ndarray:
        """Counts the stored transitions after each in its episode, by bisection. Only along those do ages rise by 1."""
        ring = self.ring
        ages = ring.read("age", numbers)

        def reaches(steps: np.ndarray | int) -> np.ndarray:
            ahead = numbers + ring.stride * steps
            return (ahead < ring.written) & (ring.read("age", ahead) == ages + steps)

        leap = 1
        while reaches(leap).any():
            leap *= 2
        left = np.zeros_like(numbers)
        while leap > 1:
            leap //= 2
            left += leap * reaches(left + leap)
        return left

    def _relabel(self, batch: Batch[np.ndarray], columns: np.ndarray, goals: np.ndarray) -> None:
        """Gives some columns new goals, in place. An ending that the old goal does not explain, like a fall, stays."""
        ended = batch.terminated[:, columns]
        achieved, old_goals, info = self._goals(batch, columns)
        for obs in (batch.obs, batch.next_obs):
            self._frames(obs)[:, columns, :, self.places.desired] = goals
        new = self._goals(batch, columns)
        batch.reward[:, columns] = self.goal_reward.rewards(*new).reshape(ended.shape)
        endings = self.goal_reward.endings(*new)
        if endings is not None:
            rows = ended.ravel()
            if rows.any():
                info = {name: values[rows] for name, values in info.items()}
                endings[rows] |= ~np.asarray(self.goal_reward.endings(achieved[rows], old_goals[rows], info))
            batch.terminated[:, columns] = endings.reshape(ended.shape)
            batch.truncated[:, columns] |= ended & ~batch.terminated[:, columns]
        elif ended.any():
            warn(
                "no compute_terminated",
                "episodes terminate, but the environment has no compute_terminated(achieved_goal, desired_goal, "
                "info), so a relabelled step keeps the terminal flag of its original goal. Define that method if "
                "reaching a goal ends an episode.",
            )

    def _summed(self, batch: Batch[np.ndarray], numbers: np.ndarray) -> Batch[np.ndarray]:
        """Returns what `Replay` would make of these single steps, had each episode ended where its new goal ends it."""
        needs = self.needs
        rows = np.arange(len(numbers))[:, None]
        columns = np.arange(numbers.shape[1])
        is_last = batch.terminated | (numbers == numbers[-1])
        end = needs.burn_in + is_last[needs.burn_in :].argmax(0)
        weight = batch.weight * (rows <= end)
        steps = np.where(weight > 0, np.minimum(end + 1 - rows, needs.n_step), 1)
        rows_ahead = np.minimum(rows + np.arange(needs.n_step), len(rows) - 1)
        reward = self._discounted_sum(batch.reward[rows_ahead[:, None], columns[:, None]], steps)
        names = ["next_mask", "terminated", "truncated"]
        if not needs.state_size:
            names.append("next_obs")
        outcome = {name: getattr(batch, name)[rows + steps - 1, columns] for name in names}
        summed = batch._replace(reward=reward, steps=steps, weight=weight, **outcome)
        return summed if needs.state_size else summed.map(lambda field: field[:1])

    def _goals(self, batch: Batch[np.ndarray], columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, Info]:
        """Returns the achieved goals, the desired goals and `info`, as a `GoalReward` takes them."""
        frames = self._frames(batch.next_obs)[:, columns, -1].reshape(-1, self.needs.spaces.obs.frame_size)
        info = {name: batch.extras[name][:, columns].ravel() for name in self.keys.info_keys}
        return frames[:, self.places.achieved], frames[:, self.places.desired], info

    def _frames(self, obs: np.ndarray) -> np.ndarray:
        """Returns a view of observations as [T, B, stack, frame]."""
        return obs.reshape(*obs.shape[:2], self.ring.stack, -1)

    def _check_rewards(self, rollout: Batch[np.ndarray]) -> None:
        """Stops the run at a reward that `goal_reward` does not give, since new goals would lose it."""
        columns = np.arange(self.ring.stride)
        earned = rollout.reward.ravel()
        achieved, desired, info = self._goals(rollout, columns)
        difference = self.goal_reward.difference(achieved, desired, info, earned)
        if difference:  # a step that reaches its goal may show the next one
            _, earlier, _ = self._goals(rollout._replace(next_obs=rollout.obs), columns)
            if self.goal_reward.difference(achieved, earlier, info, earned):
                raise RunError(difference)
