"""Unlike agents, as one algorithm. Each kind has a learner of its own, which sees its own columns alone."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from slm_lab.algorithm.base import Algorithm, Setup
from slm_lab.algorithm.keys import AlgorithmKeys
from slm_lab.algorithm.parts.meter import Meter
from slm_lab.lib.batch import Batch


class Learners(Algorithm):
    """It acts, and is saved, as a whole. Its metrics are means over the kinds."""

    def __init__(self, members: Sequence[Algorithm], setup: Setup) -> None:
        super().__init__(AlgorithmKeys(name=members[0].keys.name), replace(setup, normalize_obs=False, curiosity=None))
        self.members, self.saved = list(members), nn.ModuleList(members)
        self.nets = [net for member in members for net in member.nets]
        self.optimizers = [optimizer for member in members for optimizer in member.optimizers]
        self.info_columns, self.meter = members[0].info_columns, Meter(members[0].meter.names, setup.device)
        vars(self)["has_nets"] = members[0].has_nets
        for member in members:
            member.meter.totals = self.meter.totals
        ends = accumulate((member.setup.spaces.agents for member in members), initial=0)
        self.places = [slice(*pair) for pair in pairwise(ends)]

    @property
    def state_size(self) -> int:
        return max(member.state_size for member in self.members)

    @torch.no_grad()
    def act(self, obs: Tensor, mask: Tensor, state: Tensor, generator: Generator | None) -> tuple[Tensor, ...]:
        envs, widths, results = (
            len(obs) // self.setup.spaces.agents,
            (self.setup.spaces.action.size, 1, self.state_size),
            [],
        )
        for k, member in enumerate(self.members):
            own = self._obs(obs[None], k), self._mask(mask[None], k), self._state(state[None], k)
            outputs = member.act(*(field[0] for field in own), generator)  # type: ignore[call-arg]
            shape = envs, member.setup.spaces.agents
            rows = [x.float().reshape(*shape, x[0].numel()) for x in outputs]
            results.append([_padded(x, width) for x, width in zip(rows, widths, strict=True)])
        action, log_prob, state = (torch.cat(parts, 1).flatten(0, 1) for parts in zip(*results, strict=True))
        return action, log_prob[:, 0], state

    def part_of(self, rollout: Batch[np.ndarray], k: int) -> Batch[np.ndarray]:
        """Kind k's rollout, as if it were alone."""
        spaces, own = self.members[k].setup.spaces, rollout.map(lambda field: self.columns(field, k))
        part = own._replace(
            obs=self._obs(rollout.obs, k).astype(spaces.obs.dtype),
            next_obs=self._obs(rollout.next_obs, k).astype(spaces.obs.dtype),
            mask=self._mask(rollout.mask, k),
            next_mask=self._mask(rollout.next_mask, k),
            state=self._state(rollout.state, k),
            action=own.action[..., : spaces.action.size]
            .astype(spaces.action.dtype)
            .reshape(*own.reward.shape, *spaces.action.shape),
        )
        return part.map(np.ascontiguousarray)

    def catch_up(self, frame: int) -> None:
        """After its members have trained."""
        self.frame, self.gradient_steps = frame, sum(member.gradient_steps for member in self.members)

    def follow_schedules(self, frame: int) -> None:
        self.frame = frame
        for member in self.members:
            member.follow_schedules(frame)

    def set_extra_state(self, state: dict[str, int]) -> None:
        self.frame, self.gradient_steps = state["frame"], state["gradient_steps"]

    def settings(self) -> dict[str, float]:
        return self.members[0].settings()

    def weights(self) -> dict[str, Tensor]:
        return {f"kind{k}.{name}": x for k, member in enumerate(self.members) for name, x in member.weights().items()}

    def acting_tensors(self) -> list[Tensor]:
        return [tensor for member in self.members for tensor in member.acting_tensors()]

    def columns(self, field: Any, k: int) -> Any:
        """Kind k's, of an array or a tensor [T, B, ...]."""
        (steps, columns, *rest), agents = field.shape, self.setup.spaces.agents
        own = field.reshape(steps, columns // agents, agents, *rest)[:, :, self.places[k]]
        return own.reshape(steps, own.shape[1] * own.shape[2], *rest)

    def _obs(self, field: Any, k: int) -> Any:
        own, space = self.columns(field, k), self.members[k].setup.spaces.obs
        return own.reshape(*own.shape[:2], space.stack, -1)[..., : space.frame_size].reshape(*own.shape[:2], -1)

    def _mask(self, field: Any, k: int) -> Any:
        return self.columns(field, k)[..., : self.members[k].setup.spaces.action.mask_size]

    def _state(self, field: Any, k: int) -> Any:
        return self.columns(field, k)[..., : self.members[k].state_size]


def _padded(x: Tensor, width: int) -> Tensor:
    return x if x.shape[-1] == width else torch.cat([x, x.new_zeros(*x.shape[:-1], width - x.shape[-1])], -1)


def members_of(algorithm: Algorithm) -> list[Algorithm]:
    return algorithm.members if isinstance(algorithm, Learners) else [algorithm]


def centre_on(algorithm: Algorithm, frames: np.ndarray, present: np.ndarray) -> None:
    """Give each normaliser that has no statistics yet the first frames [B, D] of its agents."""
    for k, member in enumerate(members_of(algorithm)):
        own, real = (
            algorithm.columns(x[None], k)[0] if isinstance(algorithm, Learners) else x for x in (frames, present)
        )
        if (normalizer := member.preprocess.normalizer) and not normalizer.count and real.any():
            normalizer.centre_on(own[real, : member.setup.spaces.obs.frame_size])
