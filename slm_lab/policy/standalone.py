"""A policy as one function of plain tensors, which can be exported."""

import numpy as np
import torch
from torch import Tensor, nn

from slm_lab.lib.privileged import NOTHING, Privileged
from slm_lab.lib.spaces import Leaf, Spaces
from slm_lab.policy.base import Decision, Policy
from slm_lab.policy.draws import GivenDraws
from slm_lab.policy.edges import ActionDecoder, pushed, restarted


class Standalone(nn.Module):
    """`action, state = policy(*observation_parts, state[, action_mask])`, for one environment, without batching.

    The state is zeros at the start of an episode. It holds a flag, the earlier frames and the policy's own state.
    A Dict or Tuple action comes as its parts, one after another. Where frames are float64, so are the observation's
    numbers, and so is a state that holds earlier frames. Privileged observations are inputs, and no output depends on
    them. A choice among a table's numbers comes as the number, and one among its words as an index.
    With `sample`, each call draws `uniform_size` numbers from torch's global generator. Otherwise it is greedy.
    """

    def __init__(self, policy: Policy, spaces: Spaces, privileged: Privileged = NOTHING, sample: bool = False) -> None:
        super().__init__()
        self.spaces = spaces
        self.act = policy.act
        self.unread = torch.from_numpy(privileged.mask(spaces.obs)) if privileged else None
        self.floats: torch.dtype = getattr(torch, spaces.obs.floats)
        self.state_dtype = self.floats if spaces.obs.stack > 1 else torch.float32
        self.decode = ActionDecoder(spaces.action)
        has_numbered_values = spaces.action.values and not spaces.action.has_words
        self.values = torch.from_numpy(np.array(spaces.action.values)) if has_numbered_values else None
        self.state_sizes = [1, spaces.obs.size - spaces.obs.frame_size, policy.initial_state(1).shape[1]]
        self.uniform_size = self._count_draws(policy) if sample else 0

    def example(self) -> dict[str, Tensor]:
        inputs = {leaf.name: torch.zeros(leaf.shape, dtype=self._dtype(leaf)) for leaf in self.spaces.obs.leaves}
        inputs["state"] = torch.zeros(sum(self.state_sizes), dtype=self.state_dtype)
        if self.spaces.action.masked:
            inputs["action_mask"] = torch.ones(self.spaces.action.mask_size, dtype=torch.bool)
        return inputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        count = len(self.spaces.obs.leaves)
        frame = torch.cat([part.reshape(-1).to(self.floats) for part in inputs[:count]])
        mask = inputs[-1] if self.spaces.action.masked else torch.zeros(0, dtype=torch.bool)
        uniform = torch.rand(self.uniform_size) if self.uniform_size else None
        action, state = self.step(frame, inputs[count], mask, uniform)
        return *self._parts(action), state

    def step(self, frame: Tensor, state: Tensor, mask: Tensor, uniform: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the action, as `ActionDecoder` gives it, and the next state, for one flat observation.

        The action is drawn with the numbers in `uniform`, and is greedy without them.
        """
        if self.unread is not None:  # or the state would carry them, among its earlier frames
            frame = torch.where(self.unread, 0, frame)
        frame = frame[None]
        state = state[None]
        _, earlier_size, policy_size = self.state_sizes
        kept = [1 + 0 * state[:, :1]]  # the flag, made so that `state` stays an input however little it holds
        obs = frame
        if earlier_size:
            obs = pushed(torch.cat([frame, state[:, 1 : 1 + earlier_size]], 1), frame)
            obs = restarted(obs, frame, first=state[:, 0] <= 0)
            kept.append(obs[:, frame.shape[1] :])
        policy_state = state[:, 1 + earlier_size :].float()
        action, _, policy_state = self._decide(obs, mask[None], policy_state, uniform)
        if policy_size:
            kept.append(policy_state.to(self.state_dtype))
        return self.decode(action)[0], torch.cat(kept, 1)[0]

    def _decide(self, obs: Tensor, mask: Tensor, state: Tensor, uniform: Tensor | None) -> Decision:
        if uniform is None:
            return self.act(obs, mask, state, None)
        with GivenDraws(uniform) as draws:
            return self.act(obs, mask, state, draws.generator)

    def _count_draws(self, policy: Policy) -> int:
        """Returns how many uniform numbers an action takes. It is at least 1, since C has no empty arrays."""
        obs = torch.zeros(1, self.spaces.obs.size, dtype=self.floats)
        mask = torch.ones(1, self.spaces.action.mask_size, dtype=torch.bool)
        with GivenDraws(None) as draws:
            policy.act(obs, mask, policy.initial_state(1), draws.generator)
        return max(draws.taken, 1)

    def _parts(self, action: Tensor) -> list[Tensor]:
        space = self.spaces.action
        if self.values is not None:
            return [self.values.index_select(0, action.reshape(1)).reshape(())]
        if not space.parts:
            return [action.to(getattr(torch, space.env_dtype))]
        parts = []
        for part in space.parts:
            values = action.reshape(-1)[part.place].reshape(part.shape)
            if "float" not in part.dtype:
                values = values.double().round()
            parts.append(values.to(getattr(torch, part.dtype)))
        return parts

    def _dtype(self, leaf: Leaf) -> torch.dtype:
        if leaf.categories:
            return torch.int64
        return torch.uint8 if leaf.pixels and not leaf.fractional else self.floats
