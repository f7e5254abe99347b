"""A whole net, and the two ways to run it: a step at a time, or over a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from slm_lab.lib.batch import Batch, from_windows, to_windows
from slm_lab.net.bodies import Body
from slm_lab.net.distributions import Distribution
from slm_lab.net.heads import PolicyHead
from slm_lab.net.preprocess import Inputs, side_by_side


class Net(nn.Module):
    """`step` and the `read` methods give features; calling the net turns features into outputs.

    An agent's nets keep their states side by side in one tensor, and this net's begins at `state_start`.
    """

    def __init__(self, preprocess: Callable[[Tensor], Inputs], body: Body, head: nn.Module, state_start: int) -> None:
        super().__init__()
        self.body = body
        self.head = head
        self.preprocess = lambda obs: preprocess(obs)  # not a submodule: every net, and every copy, shares it
        self.state_size = body.core.state_size
        self.state_part = slice(state_start, state_start + self.state_size)

    def forward(self, features: Tensor, *extra: Tensor) -> Any:
        return self.head(self.hidden(features, *extra))

    def policy(self, features: Tensor, mask: Tensor) -> Distribution:
        """Returns the distribution of actions, where the head is a `PolicyHead`."""
        assert isinstance(self.head, PolicyHead)
        return self.head.distribution(self(features), mask)

    def hidden(self, features: Tensor, *extra: Tensor) -> Tensor:
        """Returns the last hidden layer, for features with any leading dimensions."""
        rows = side_by_side([features, *extra]).flatten(0, -2)
        return self.body.trunk(rows).unflatten(-2, features.shape[:-1])

    def step(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Reads obs [B, D] from this net's state [B, H]. Returns features and the next state."""
        features, states = self.unroll(obs[None], None, state)
        return features[0], states[0]

    def unroll(self, obs: Tensor, first: Tensor | None, state: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self.body.encoder(self.preprocess(obs.flatten(0, 1)))
        return self.body.core.unroll(encoded.unflatten(0, obs.shape[:2]), first, state)

    def read_rollout(self, batch: Batch[Tensor]) -> "Features":
        """Reads in windows, each from the state that was stored for its first row."""
        return Features(self, batch, self._unroll_windows)

    def read_replay(self, batch: Batch[Tensor]) -> "Features":
        """Reads each column as one sequence, whose first rows only refresh its stored state."""
        return Features(self, batch, self._unroll_columns)

    def _unroll_windows(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        fields = (batch.obs, batch.first, batch.state[..., self.state_part])
        obs, first, state = (to_windows(field, self.body.window) for field in fields)
        features, states = self.unroll(obs, first, state[0])
        return from_windows(features, *batch.first.shape), from_windows(states, *batch.first.shape)

    def _unroll_columns(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        state = batch.state[0, :, self.state_part]
        burn_in = self.body.burn_in
        if not burn_in:
            return self.unroll(batch.obs, batch.first, state)
        with torch.no_grad():
            early_features, early_states = self.unroll(batch.obs[:burn_in], batch.first[:burn_in], state)
        features, states = self.unroll(batch.obs[burn_in:], batch.first[burn_in:], early_states[-1])
        return torch.cat([early_features, features]), torch.cat([early_states, states])


@dataclass(eq=False)
class Features:
    """A net's features [T, B, F] for a batch. Each is computed when first asked for, from one shared unroll."""

    net: Net
    batch: Batch[Tensor]
    unroll: Callable[[Batch[Tensor]], tuple[Tensor, Tensor]]

    @cached_property
    def _unrolled(self) -> tuple[Tensor, Tensor]:
        return self.unroll(self.batch)

    @property
    def now(self) -> Tensor:
        return self._unrolled[0]

    @cached_property
    def next(self) -> Tensor:
        """The features of the observation that each row bootstraps from, without gradient."""
        rows, columns = self.batch.first.shape
        states = self._unrolled[1] if self.net.state_size else self.batch.reward.new_zeros(rows, columns, 0)
        with torch.no_grad():
            # Each next observation is read from the state after its own row, so an episode's final
            # observation is seen before any reset, and the state that the unroll carries is left alone.
            features, _ = self.net.step(self.batch.next_obs.flatten(0, 1), states.flatten(0, 1))
            features = features.unflatten(0, (rows, columns))
            if rows == 1 or not self.batch.state.shape[-1]:  # if any net is recurrent, rows are a window's steps
                return features
            ahead = torch.arange(rows, device=features.device)[:, None] + self.batch.steps - 1
            return features.gather(0, ahead[..., None].expand_as(features))
