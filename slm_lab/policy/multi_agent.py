"""Unlike agents' policies as one. Each agent is a column of the batch, padded to the widest agent's size."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from slm_lab.lib.batch import Batch
from slm_lab.lib.spaces import Spaces
from slm_lab.policy.base import Decision, Policy


class GroupColumns:
    """Picks one agent group's columns out of arrays or tensors [T, B, ...], and removes their padding."""

    def __init__(self, spaces: Spaces, agents: slice, all_agents: int, state_size: int) -> None:
        self.spaces = spaces
        self.agents = agents
        self.all_agents = all_agents
        self.state_size = state_size

    def pick(self, field: Any) -> Any:
        steps, columns, *rest = field.shape
        by_agent = field.reshape(steps, columns // self.all_agents, self.all_agents, *rest)
        picked = by_agent[:, :, self.agents]
        return picked.reshape(steps, picked.shape[1] * picked.shape[2], *rest)

    def obs(self, field: Any) -> Any:
        padded = self.pick(field)
        frames = padded.reshape(*padded.shape[:2], self.spaces.obs.stack, -1)
        return frames[..., : self.spaces.obs.frame_size].reshape(*padded.shape[:2], -1)

    def mask(self, field: Any) -> Any:
        return self.pick(field)[..., : self.spaces.action.mask_size]

    def state(self, field: Any) -> Any:
        return self.pick(field)[..., : self.state_size]

    def rollout(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        """Returns the rollout that the group would have had alone."""
        space = self.spaces.action
        picked = rollout.map(self.pick)
        actions = picked.action[..., : space.size].astype(space.dtype)
        unpadded = picked._replace(
            obs=self.obs(rollout.obs).astype(self.spaces.obs.dtype),
            next_obs=self.obs(rollout.next_obs).astype(self.spaces.obs.dtype),
            mask=self.mask(rollout.mask),
            next_mask=self.mask(rollout.next_mask),
            state=self.state(rollout.state),
            action=actions.reshape(*picked.reward.shape, *space.shape),
        )
        return unpadded.map(np.ascontiguousarray)


class MultiAgentPolicy:
    """Has a policy for each agent group, whose states have the widths `state_sizes`."""

    takes_raw = False
    takes_info = False

    def __init__(self, policies: Sequence[Policy], spaces: Spaces, state_sizes: Sequence[int]) -> None:
        self.policies = policies
        self.spaces = spaces
        self.state_size = max(state_sizes)
        ends = accumulate((group.agents for group in spaces.groups), initial=0)
        self.columns = [
            GroupColumns(group, slice(*agents), spaces.agents, state_size)
            for group, agents, state_size in zip(spaces.groups, pairwise(ends), state_sizes, strict=True)
        ]

    def initial_state(self, count: int) -> Tensor:
        return torch.zeros(count, self.state_size)

    @torch.no_grad()
    def act(self, obs: Tensor, mask: Tensor, state: Tensor, generator: Generator | None) -> Decision:
        envs = len(obs) // self.spaces.agents
        widths = (self.spaces.action.size, 1, self.state_size)
        decisions = []
        for policy, columns in zip(self.policies, self.columns, strict=True):
            group_obs = columns.obs(obs[None])[0]
            group_mask = columns.mask(mask[None])[0]
            group_state = columns.state(state[None])[0]
            decision = policy.act(group_obs, group_mask, group_state, generator)
            decisions.append([_padded(part, envs, width) for part, width in zip(decision, widths, strict=True)])
        action, log_prob, state = (torch.cat(parts, 1).flatten(0, 1) for parts in zip(*decisions, strict=True))
        return Decision(action, log_prob[:, 0], state)


def _padded(rows: Tensor, envs: int, width: int) -> Tensor:
    """Turns [envs * agents, ...] into floats [envs, agents, width]."""
    size = rows[0].numel()
    by_env = rows.float().reshape(envs, len(rows) // envs, size)
    if size == width:
        return by_env
    return torch.cat([by_env, by_env.new_zeros(*by_env.shape[:-1], width - size)], -1)
