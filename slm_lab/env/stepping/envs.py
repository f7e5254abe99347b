"""The environments of one session, as its agent sees them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slm_lab.env.batched.atari import NativeAtariGroup, has_native_form
from slm_lab.env.info import NO_INFO, InfoReader
from slm_lab.env.make import EnvSource
from slm_lab.env.stepping.group import Episode, Group, Seen, StepBuffers
from slm_lab.env.stepping.local import local_group
from slm_lab.env.stepping.subprocesses import SubprocessGroup
from slm_lab.lib.spaces import Spaces
from slm_lab.runs.plain import from_bytes, to_bytes


class VecEnv:
    """Scales actions and stacks frames. Its arrays are overwritten by each step.

    `obs`, `mask` and `first` describe the present. `next_obs` is what the last step led to, which differs from
    `obs` where an episode ended, and `info` holds what was asked for of that step's.
    """

    def __init__(
        self,
        source: EnvSource,
        spaces: Spaces,
        count: int,
        training: bool,
        info: InfoReader = NO_INFO,
        compiler: Any = None,
    ) -> None:
        self.spaces, self.count, self.rows = spaces, count, count * spaces.agents
        self.switches = source.load()
        with self.switches:
            self.group = _make_group(source, spaces, count, training, info, compiler)
        self.buffers = self.group.buffers
        self.info = info.split(self.buffers.info)
        self.obs = np.zeros((self.rows, spaces.obs.size), spaces.obs.dtype)
        self.next_obs = self.buffers.next_frame if spaces.obs.stack == 1 else self.obs.copy()
        self.mask, self.first = self.buffers.mask, np.ones(self.rows, bool)
        self._stacks = self.obs.reshape(self.rows, spaces.obs.stack, -1)

    def reset(self, seeds: Sequence[int | None]) -> None:
        with self.switches:  # 31 bits are all that RandomState and most C simulators take
            self.group.reset([seed and seed % 2**31 for seed in seeds])
        self._stacks[:] = self.buffers.frame[:, None]
        self.first[:] = True

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        """Returns the rows whose agent starts afresh, and the episodes that finished."""
        step = self.step_group if self.switches.flipped else self.group.step
        restarted, finished = step(self.spaces.action.decode(actions), active)
        if self.next_obs is not self.buffers.next_frame:
            np.concatenate([self.obs[:, self.spaces.obs.frame_size :], self.buffers.next_frame], 1, out=self.next_obs)
        self.obs[:] = self.next_obs
        self.first[:] = False
        if restarted:
            rows = restarted if restarted[1:] else restarted[0]
            self._stacks[rows], self.first[rows] = self.buffers.frame[rows, None], True
        return restarted, finished

    def step_group(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        """With actions in the environment's units. It fills the slots, and leaves the other arrays as they are."""
        with self.switches:
            return self.group.step(actions, active)

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        with self.switches:
            return self.group.call(method, arguments)

    def look(self) -> Seen:
        """Warn of anything amiss in the observations that have not been looked over yet."""
        return self.group.look()

    def save(self) -> dict[str, Any]:
        with self.switches:
            group = to_bytes(self.group.save())
        return {"group": group, "obs": self.obs.copy(), "mask": self.mask.copy(), "first": self.first.copy()}

    def restore(self, state: dict[str, Any]) -> str | None:
        """Go on from what `save` gave. If that cannot be done, returns the reason, and they must be reset."""
        group = from_bytes(state["group"]) if isinstance(state["group"], np.ndarray) else state["group"]  # format 1
        with self.switches:
            reason = self.group.restore(group)
        self.obs[:], self.mask[:], self.first[:] = state["obs"], state["mask"], state["first"]
        return reason or self.spaces.traits.inexact

    def close(self) -> None:
        with self.switches:
            self.group.close()


def _make_group(
    source: EnvSource, spaces: Spaces, count: int, training: bool, info: InfoReader, compiler: Any
) -> Group:
    keys = source.keys
    if keys.subprocesses or spaces.traits.copies != "many":
        return SubprocessGroup(source, spaces, count, training, info)
    # Evaluation stops stepping an environment whose episode is over, which ALE's vector cannot.
    native = training and count > 1 and keys.native_vector and not (info.size or source.metrics or source.rule)
    if native and source.registered and source.atari and has_native_form(keys):
        return NativeAtariGroup(source.registered, keys, StepBuffers.blank(spaces, count), source.cores)
    return local_group(source, spaces, StepBuffers.blank(spaces, count, info.size), training, info, compiler=compiler)
