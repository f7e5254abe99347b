"""Hindsight experience replay (Andrychowicz et al. 2017)."""

from typing import Literal

import numpy as np
from pydantic import Field

from slm_lab.lib.alerts import warn
from slm_lab.lib.batch import Batch
from slm_lab.lib.columns import Column, InfoColumn
from slm_lab.lib.goals import GoalPlaces
from slm_lab.memory.base import Needs
from slm_lab.memory.replay import Replay, ReplayKeys

_LOOK_EVERY = 1000  # transitions


class HindsightKeys(ReplayKeys, frozen=True):
    strategy: Literal["future", "final", "episode"] = Field(
        "future", description="A new goal is what a later step of the episode achieved, its last step, or any step."
    )
    num_goals: float = Field(4.0, ge=0, description="Samples with a new goal, for each that keeps its own.")
    info_keys: tuple[str, ...] = Field((), max_length=100, description="Numbers in `info` that `compute_reward` reads.")

    def info_columns(self) -> dict[str, InfoColumn]:
        return {name: InfoColumn(Column()) for name in self.info_keys}


class HindsightReplay(Replay):
    """Stores what happened, and changes goals as it samples. The steps of a window or an n-step sum get one goal."""

    Keys = HindsightKeys
    changes_goals = True

    def __init__(self, keys: HindsightKeys, needs: Needs, rng: np.random.Generator) -> None:
        super().__init__(keys, needs, rng)
        assert needs.judge
        self.judge, self.places = needs.judge, GoalPlaces.of(needs.spaces.obs)

    def add(self, rollout: Batch[np.ndarray]) -> bool:
        if self.ring.written % _LOOK_EVERY < rollout.reward.size:
            self._look_over(rollout.map(lambda field: field[-1:]))
        return super().add(rollout)

    def batch_at(self, starts: np.ndarray) -> Batch[np.ndarray]:
        numbers, real = self._windows(starts)
        steps = self._rows_at(numbers, real, looks_ahead=False)
        changed = np.flatnonzero(self.rng.random(len(starts)) * (self.keys.num_goals + 1) >= 1)
        if len(changed):
            self._relabel(steps, changed, self._frames(self.ring.outcome(self.goal_steps(starts[changed])[None])[0]))
        return steps if len(numbers) == 1 else self._summed(steps, numbers)

    def goal_steps(self, starts: np.ndarray) -> np.ndarray:
        """For each transition, the one whose outcome becomes its goal."""
        ring = self.ring
        later = ring.steps_left(starts)
        if self.keys.strategy == "final":
            return starts + ring.stride * later
        kept = np.minimum(ring.read("age", starts), (starts - ring.oldest) // ring.stride)
        return starts + ring.stride * self.rng.integers(-kept if self.keys.strategy == "episode" else 0, later + 1)

    def _relabel(self, steps: Batch[np.ndarray], columns: np.ndarray, reached: np.ndarray) -> None:
        """In place. An ending that the old goal does not explain, such as a fall, stays one."""
        ended, old = steps.terminated[:, columns], self._question(steps, columns)
        for obs in (steps.obs, steps.next_obs):
            self._frames(obs)[:, columns, :, self.places.desired] = reached[:, :, -1:, self.places.achieved]
        new = self._question(steps, columns)
        steps.reward[:, columns] = self.judge.rewards(*new).reshape(ended.shape)
        if (endings := self.judge.endings(*new)) is not None:
            if (rows := ended.ravel()).any():
                info = {name: values[rows] for name, values in old[2].items()}
                endings[rows] |= ~np.asarray(self.judge.endings(old[0][rows], old[1][rows], info))
            steps.terminated[:, columns] = endings = endings.reshape(ended.shape)
            steps.truncated[:, columns] |= ended & ~endings
        elif ended.any():
            warn(
                "no compute_terminated",
                "episodes terminate, and the environment has no compute_terminated(achieved_goal, desired_goal, info), "
                "so a step ends under a new goal just where it did under the old. Define it if goals end episodes.",
            )

    def _summed(self, steps: Batch[np.ndarray], numbers: np.ndarray) -> Batch[np.ndarray]:
        """What `Replay` makes of these single steps, had the episode ended where the new goal ends it."""
        lead, n, rows = self.needs.burn_in, self.needs.n_step, np.arange(len(numbers))[:, None]
        last = steps.terminated | (numbers == numbers[-1])
        end = lead + last[lead:].argmax(0)
        weight = steps.weight * (rows <= end)
        counts, ahead = np.where(weight > 0, np.minimum(end + 1 - rows, n), 1), np.arange(n)
        columns = np.arange(numbers.shape[1])
        rewards = steps.reward[np.minimum(rows + ahead, len(rows) - 1)[:, None], columns[:, None]]
        outcome = ("next_mask", "terminated", "truncated", *(() if self.needs.state_size else ("next_obs",)))
        summed = steps._replace(
            reward=(rewards * self._discounts * (ahead < counts[..., None])).sum(-1),
            steps=counts,
            weight=weight,
            **{name: getattr(steps, name)[rows + counts - 1, columns] for name in outcome},
        )
        return summed if self.needs.state_size else summed.map(lambda field: field[:1])

    def _question(
        self, steps: Batch[np.ndarray], columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        frames = self._frames(steps.next_obs)[:, columns, -1].reshape(-1, self.ring.frame_size)
        info = {name: steps.extras[name][:, columns].ravel() for name in self.keys.info_keys}
        return frames[:, self.places.achieved], frames[:, self.places.desired], info

    def _frames(self, obs: np.ndarray) -> np.ndarray:
        return obs.reshape(*obs.shape[:2], self.ring.stack, -1)

    def _look_over(self, step: Batch[np.ndarray]) -> None:
        """A curriculum can change the training copies' rewards, and leave the judge's as they were."""
        computed = self.judge.rewards(*self._question(step, np.arange(self.ring.stride)))
        for i in np.flatnonzero(~np.isclose(computed, step.reward[0], 1e-3, 1e-4))[:1]:
            warn(
                "hindsight differs",
                f"a step earned {step.reward[0, i]:g}, and a fresh copy's compute_reward gives {computed[i]:g} for the "
                "same goals, so hindsight teaches another task. Let its arguments alone decide it.",
            )
