"""A `TensorEnv`'s rollout as one kernel: acting, stepping, resetting and storing, with no Python between steps."""

import numpy as np
import torch
from torch import Tensor

from slm_lab.algorithm.parts.actor import Actor
from slm_lab.env import Envs
from slm_lab.env.batched.tensor_group import TensorGroup
from slm_lab.env.group import Episode
from slm_lab.kernel import Kernel
from slm_lab.lib.batch import Batch


class FusedSteps:
    """Does what the collector's own loop does, in tensors that share their memory with its arrays."""

    def __init__(self, envs: Envs, group: TensorGroup, actor: Actor, out: Batch[np.ndarray]) -> None:
        self.group, self.actor, self.out, self.spaces = group, actor, out, envs.spaces
        self._obs, self._first, self._state = map(torch.from_numpy, (envs.obs, envs.first, actor.state))
        self._out, self._rows = out.map(torch.from_numpy), torch.arange(len(out.reward))
        self._measured = group.measured.new_zeros(len(out.reward), *group.measured.shape)
        self._extras = {name: group.held.info[:, place] for name, place in group.info.places.items()}
        self._ended = torch.zeros(())
        self._scaling = [torch.tensor(part, dtype=torch.float32) for part in self._action_scaling()]
        self._kernel = Kernel(self._step, actor.algorithm.setup.compiler, name=f"A rollout of {group.name}")

    def run(self, start: int, end: int, episodes: int | None) -> tuple[int, list[int], list[Episode]] | None:
        """Fill rows from `start` until `end`, or until so many episodes have ended. None if it cannot be compiled.

        Returns the rows filled, and the episodes with the row, from `start`, at which each ended.
        """
        if (program := self._kernel.repeated(rows := self._rows[start:end])) is None:
            return None
        if calls := program.torch_calls:
            held = ", ".join(dict.fromkeys(calls))
            self._kernel.compiler.notice(
                f"A rollout of {self.group.name} goes back to Python at each step, for {held}."
            )
        if episodes:
            self._ended.zero_()
        done, _ = program.each([rows], episodes and episodes - 0.5)
        out, filled = self.out, slice(start, start + done)
        if out.mask.size:
            self.group.check_masks(out.mask[filled])
        measured = self._measured[filled].numpy() if self._measured.shape[-1] else None
        return done, *self.group.ledger.add(
            out.reward[filled], out.terminated[filled] | out.truncated[filled], measured
        )

    @torch.no_grad()
    def _step(self, row: Tensor) -> Tensor:
        out, held, obs, seen = self._out, self.group.held, self._obs, self.spaces.obs

        def store(field: Tensor, values: Tensor) -> None:
            field.index_copy_(0, row[None], values.to(field.dtype).reshape(1, *field.shape[1:]))

        action, log_prob, state = self.actor.algorithm.act(obs, held.mask, self._state, self.actor.generator)
        before = {"obs": obs, "mask": held.mask, "first": self._first, "state": self._state}
        for name, values in (before | {"action": action, "log_prob": log_prob}).items():
            store(getattr(out, name), values)
        over = self.group.advance(self._decoded(action.to(out.action.dtype)))
        next_obs = torch.cat([obs[:, seen.frame_size :], held.next_frame], 1) if seen.stack > 1 else held.next_frame
        store(out.next_obs, next_obs)
        for name in ("reward", "next_mask", "terminated", "truncated"):
            store(getattr(out, name), getattr(held, name))
        for name, values in self._extras.items():
            store(out.extras[name], values)
        store(self._measured, self.group.measured)
        obs.copy_(
            torch.where(over[:, None], held.frame.repeat(1, seen.stack), next_obs) if seen.stack > 1 else held.frame
        )
        self._first.copy_(over)
        self._state.copy_(state.masked_fill(over[:, None], 0))
        return self._ended.add_(over.sum())

    def _action_scaling(self) -> tuple[np.ndarray, ...]:
        space = self.spaces.action
        return space.scaling if space.kind == "continuous" else (np.array(space.low),)

    def _decoded(self, action: Tensor) -> Tensor:
        """As `ActionSpace.decode`."""
        like, action = self.group.action, action.reshape(self.group.count, -1)
        if self.spaces.action.kind == "continuous":
            centre, radius, low, high = self._scaling
            action = (centre + radius * action).clamp(low, high)
            action = action if like.is_floating_point() else action.round()
        else:
            action = action + self._scaling[0].long()
        return action.to(like.dtype).reshape(like.shape)
