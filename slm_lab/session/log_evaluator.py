"""Evaluating a policy without playing it, on logged episodes."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from slm_lab.algorithm import CPU
from slm_lab.data.keys import Dataset
from slm_lab.data.reading import Logged, read_episodes
from slm_lab.env import Episode
from slm_lab.estimation.estimator import LONGEST_EPISODE, MOST_NUMBERS, MOST_STEPS, Estimator
from slm_lab.estimation.steps import Steps
from slm_lab.lib.names import action_columns
from slm_lab.lib.objective import RETURN
from slm_lab.policy import Policy
from slm_lab.runs.samples import policy_sample
from slm_lab.runs.summary import LogEstimate, LoggedAction
from slm_lab.session.evaluators import Evaluation, Heartbeat, Tracer
from slm_lab.session.replaying import Replayer
from slm_lab.spec.model import Spec

_SHOWN_STEPS = 200
_SHOWN_ACTIONS = 6
_OWN_LOGS = (
    "This policy depends on earlier steps and takes the same actions as the logs, so the estimate is the logged return."
)
_UNEVEN = (
    "The episodes differ in length and none is marked as terminated, so the estimate assumes that the policy does "
    "not affect how long an episode lasts."
)


@dataclass(eq=False)
class LogEvaluator:
    """Estimates the return on each of a dataset's episodes, or on `only` those with these numbers."""

    spec: Spec
    dataset: Dataset
    only: Container[int] | None = None
    sample: bool = False
    device: torch.device = CPU
    settled_limit: int | None = None

    def evaluate(
        self, policy: Policy, seed: int, heartbeat: Heartbeat = lambda: None, tracer: Tracer | None = None
    ) -> Evaluation:
        episodes = self._episodes
        lengths = [len(episode.rewards) for episode in episodes]
        estimate = LogEstimate(
            logged_returns=[float(episode.rewards.sum(dtype=float)) for episode in episodes],
            horizon=max(lengths),
            refusal=self._out_of_reach(policy),
        )
        if estimate.refusal:
            return Evaluation([], estimate=estimate)

        replayer = Replayer(self.spec, policy, episodes, seed, self.sample, self.device, heartbeat)
        actions = replayer.actions
        chosen = self._coded_actions(actions)
        is_finite = np.isfinite(actions).all()
        remembers = is_finite and self._remembers(replayer)
        if remembers:
            result = self._estimator.estimate_with_memory(chosen)
        else:
            result = self._estimator.estimate(chosen, heartbeat, self._probabilities)
        returns, estimate.refusal, estimate.unusual = result
        estimate.actions = self._compared(actions) if is_finite else []
        if returns:
            estimate.doubts = [_OWN_LOGS] if remembers else self._doubts()
        if returns and self._probabilities is not None:
            weighted, estimate.effective_episodes = self._estimator.weighted(chosen, self._probabilities)
            estimate.doubly_robust = policy_sample(weighted, {}, RETURN).interval if weighted else None
        return Evaluation([Episode(0, value, lengths[i]) for i, value in enumerate(returns)], estimate=estimate)

    @cached_property
    def _episodes(self) -> list[Logged]:
        """The episodes that are read. Of more than an estimate takes, they are spread evenly over the logs."""
        kept: list[Logged] = []
        stride = 1
        steps = 0
        for count, episode in enumerate(read_episodes(self.dataset, self.spec.spaces, {}, None, self.only, True)):
            if count % stride == 0:
                kept.append(episode)
                steps += len(episode.rewards)
            if steps > 2 * MOST_STEPS:
                kept = kept[::2]
                stride *= 2
                steps = sum(len(each.rewards) for each in kept)
        size = max(len(kept) * min(MOST_STEPS, steps) // steps, 1)
        return [kept[i * len(kept) // size] for i in range(size)]

    @cached_property
    def _estimator(self) -> Estimator:
        episodes = self._episodes
        steps = Steps(
            obs=torch.cat([self._coded_obs(episode.frames[:-1]) for episode in episodes]),
            actions=self._coded_actions(np.concatenate([episode.actions for episode in episodes])),
            rewards=torch.from_numpy(np.concatenate([episode.rewards for episode in episodes])).double(),
            lengths=torch.tensor([len(episode.rewards) for episode in episodes]),
            terminated=torch.tensor([bool(episode.terminated[-1]) for episode in episodes]),
        )
        return Estimator(steps)

    def _out_of_reach(self, policy: Policy) -> str | None:
        """Returns why no estimate can be attempted for this policy and these logs, or None if one can."""
        obs = self.spec.spaces.obs
        longest = max(len(episode.rewards) for episode in self._episodes)
        if policy.takes_info:
            return "the rule reads `info`, which logs do not contain"
        if obs.coded_size > MOST_NUMBERS or obs.has_images:
            return f"the estimator supports observations of at most {MOST_NUMBERS} numbers, and no images"
        if longest > LONGEST_EPISODE:
            return (
                f"the estimator supports episodes of at most {LONGEST_EPISODE:,} steps, but one episode has {longest:,}"
            )
        return None

    def _coded_obs(self, frames: np.ndarray) -> Tensor:
        """Returns an episode's observations with their categories one-hot, stacked as the policy's are."""
        space = self.spec.spaces.obs
        parts = []
        for leaf in space.leaves:
            values = frames[:, space.places[leaf.path]].astype(float)
            parts += _one_hot(values - leaf.start, leaf.categories) if leaf.categories else [values]
        ages = np.maximum(np.arange(len(frames))[:, None] - np.arange(space.stack), 0)
        return torch.from_numpy(np.concatenate(parts, 1)[ages].reshape(len(frames), -1))

    def _coded_actions(self, actions: np.ndarray) -> Tensor:
        choices = self.spec.spaces.action.choices
        rows = actions.reshape(len(actions), -1).astype(float)
        return torch.from_numpy(np.concatenate([*_one_hot(rows, choices), rows[:, len(choices) :]], 1))

    def _compared(self, actions: np.ndarray) -> list[LoggedAction]:
        """Compares each element of the policy's actions with the logged ones, for the report."""
        space = self.spec.spaces.action
        logged_actions = np.concatenate([episode.actions for episode in self._episodes])
        logged, chosen = (
            space.decode(each).reshape(len(each), -1).T.astype(float) for each in (logged_actions, actions)
        )
        shown = np.random.RandomState(0).permutation(len(actions))[:_SHOWN_STEPS]
        compared = []
        for place, column in action_columns(space, self.spec.meta.action_names).items():
            name = column.removeprefix("action.") if self.spec.meta.action_names else column
            is_choice = place < len(space.choices)
            gaps = chosen[place] - logged[place]
            distance = (gaps != 0).mean() if is_choice else np.sqrt(np.square(gaps).mean())
            action = LoggedAction(name=name, is_choice=is_choice, distance=distance, spread=logged[place].std())
            if place < _SHOWN_ACTIONS:
                action.logged = [float(f"{value:.5g}") for value in logged[place, shown]]
                action.chosen = [float(f"{value:.5g}") for value in chosen[place, shown]]
            compared.append(action)
        return compared

    def _remembers(self, replayer: Replayer) -> bool:
        """Returns whether the policy's actions depend on more than the stacked frames that fitted Q sees."""
        without_history = replayer.actions_without_history()
        if without_history is None:
            return True
        return not self._estimator.are_alike(
            self._coded_actions(replayer.actions), self._coded_actions(without_history)
        )

    def _doubts(self) -> list[str]:
        steps = self._estimator.steps
        is_uneven = not steps.terminated.any() and steps.lengths.min() < 0.9 * steps.lengths.max()
        return [_UNEVEN] if is_uneven else []

    @cached_property
    def _probabilities(self) -> Tensor | None:
        """Those of the logged choices, if all are known. A greedy continuous action has none to hold beside them."""
        known = [episode.probabilities for episode in self._episodes if episode.probabilities is not None]
        if len(known) < len(self._episodes) or self.spec.spaces.action.has_numbers:
            return None
        return torch.from_numpy(np.concatenate(known)).double()


def _one_hot(values: np.ndarray, counts: tuple[int, ...]) -> list[np.ndarray]:
    return [values[:, [place]] == np.arange(count) for place, count in enumerate(counts)]
