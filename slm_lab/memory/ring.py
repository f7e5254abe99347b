"""The storage behind replay: preallocated, with each frame held once, and each of its parts in its own dtype."""

from collections import OrderedDict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from slm_lab.lib.batch import Batch
from slm_lab.memory.base import Needs
from slm_lab.memory.packing import Packing
from slm_lab.runs.ring_rows import RingRows

_COPIED = ("mask", "state", "action", "log_prob", "reward", "terminated", "truncated")
_EXTRA = "extras."


def ring_size(max_size: int, needs: Needs) -> int:
    """Slots for `max_size` transitions, the frames and burn-in before the oldest, and the frame after the newest."""
    return (max_size // needs.num_envs + needs.spaces.obs.stack + needs.burn_in) * needs.num_envs


def blank_fields(needs: Needs, size: int) -> dict[str, np.ndarray]:
    example = needs.blank_batch(0, 0)
    examples = {name: getattr(example, name) for name in _COPIED}
    examples |= {_EXTRA + name: extra for name, extra in example.extras.items()}
    examples["frame"] = Packing(needs.spaces.obs).pack(example.obs[..., -needs.spaces.obs.frame_size :])
    fields = {name: np.zeros((size, *like.shape[2:]), like.dtype) for name, like in examples.items()}
    return fields | {"age": np.zeros(size, np.int32)}


@lru_cache(maxsize=16)
def _counts(steps: int) -> np.ndarray:
    return np.arange(1, steps + 1, dtype=np.int32)[:, None]


class Ring:
    """Transitions are numbered as they arrive, so the one after number i in its environment is i + num_envs.

    Number i lives in slot i % size. Its next observation is the frame of the transition after it, except at the end
    of an episode, whose final frame is kept aside. An idle row keeps its place, and has the age -1.
    """

    def __init__(self, max_size: int, needs: Needs) -> None:
        self.stride, self.stack, self.frame_size = needs.num_envs, needs.spaces.obs.stack, needs.spaces.obs.frame_size
        self.capacity, self.size = max_size // self.stride * self.stride, ring_size(max_size, needs)
        self.fields, self.packing = blank_fields(needs, self.size), Packing(needs.spaces.obs)
        self.extra_names, self.idles = list(needs.extras), needs.spaces.traits.idles
        self.finals: OrderedDict[int, tuple[np.ndarray, np.ndarray]] = OrderedDict()  # frame and mask
        self.written, steps = 0, self.size // self.stride
        self._rows = {name: field.reshape(steps, self.stride, *field.shape[1:]) for name, field in self.fields.items()}
        self.copied = [name for name in _COPIED if self.fields[name].size]

    @property
    def oldest(self) -> int:
        return max(self.written - self.capacity, 0)

    def add(self, rollout: Batch[np.ndarray]) -> None:
        steps, stride, rows = len(rollout.reward), self.stride, self._rows
        start = self.written % self.size // stride
        if steps > (room := self.size // stride - start):
            self.add(rollout.map(lambda field: field[:room]))
            return self.add(rollout.map(lambda field: field[room:]))

        place, after = slice(start, start + steps), (start + steps) % (self.size // stride)
        counts = _counts(steps)
        if np.count_nonzero(rollout.first):
            began = np.maximum.accumulate(np.where(rollout.first, counts, -rows["age"][start - 1]))
            rows["age"][place] = counts - began
        else:
            rows["age"][place] = counts + rows["age"][start - 1]
        if self.idles:
            rows["age"][place][rollout.weight == 0] = -1
        rows["frame"][place] = self._newest(rollout.obs)
        for name in self.copied:
            rows[name][place] = getattr(rollout, name)
        for name, extra in rollout.extras.items():
            rows[_EXTRA + name][place] = extra
        rows["frame"][after], rows["mask"][after] = self._newest(rollout.next_obs[-1]), rollout.next_mask[-1]
        return self.count_in(rollout, np.count_nonzero(rollout.terminated) + np.count_nonzero(rollout.truncated) > 0)

    def count_in(self, rollout: Batch[np.ndarray], has_ends: Any) -> None:
        """For a rollout whose rows are in their slots."""
        for row, env in zip(*(rollout.terminated | rollout.truncated).nonzero(), strict=True) if has_ends else ():
            final = self._newest(rollout.next_obs[row, env]).copy(), rollout.next_mask[row, env].copy()
            self.finals[self.written + int(row * self.stride + env)] = final
        self.written += rollout.reward.size
        while has_ends and next(iter(self.finals), self.written) < self.written - self.size:
            self.finals.popitem(last=False)

    def cut(self) -> None:
        """End every running episode at its newest transition, as a time limit would."""
        for number in range(max(self.written - self.stride, 0), self.written):
            if number not in self.finals:
                after = (number + self.stride) % self.size
                self.finals[number] = self.fields["frame"][after].copy(), self.fields["mask"][after].copy()
                self.fields["truncated"][number % self.size] = True

    def read(self, name: str, numbers: np.ndarray) -> np.ndarray:
        return self.fields[name].take(numbers % self.size, 0)

    def read_each(self, names: Iterable[str], numbers: np.ndarray) -> list[np.ndarray]:
        slots = numbers % self.size
        return [self.fields[name].take(slots, 0) for name in names]

    def extras(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self.read(_EXTRA + name, numbers) for name in self.extra_names}

    def run_length(self, numbers: np.ndarray, most: int) -> np.ndarray:
        """How many transitions, up to `most`, follow on from each before its episode or the record ends."""
        ahead = numbers[..., None] + self.stride * np.arange(most)
        terminated, truncated = self.read_each(("terminated", "truncated"), ahead)
        last = terminated | truncated | (ahead + self.stride >= self.written)
        last[..., -1] = True
        return last.argmax(-1) + 1

    def steps_left(self, numbers: np.ndarray) -> np.ndarray:
        """How many stored transitions follow each in its episode. Ages rise by one along those alone."""
        ages, left, leap = self.read("age", numbers), np.zeros_like(numbers), 1

        def reaches(steps: np.ndarray | int) -> np.ndarray:
            ahead = numbers + self.stride * steps
            return (ahead < self.written) & (self.read("age", ahead) == ages + steps)

        while reaches(leap).any():
            leap *= 2
        while leap := leap // 2:
            left += leap * reaches(left + leap)
        return left

    def obs(self, numbers: np.ndarray) -> np.ndarray:
        return self._stacked(numbers, newest=0)

    def outcome(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """What each transition led to: the next observation, its mask, `terminated` and `truncated`."""
        obs, mask = self._stacked(numbers, newest=1), self.read("mask", numbers + self.stride)
        terminated, truncated = self.read_each(("terminated", "truncated"), numbers)
        for row, column in zip(*map(np.ndarray.tolist, (terminated | truncated).nonzero()), strict=True):
            frame, mask[row, column] = self.finals[numbers.item(row, column)]
            obs[row, column, -self.frame_size :] = self.packing.unpack(frame)
        return obs, mask, terminated, truncated

    def _stacked(self, numbers: np.ndarray, newest: int) -> np.ndarray:
        if self.stack == 1:
            return self.packing.unpack(self.read("frame", numbers + newest * self.stride if newest else numbers))
        # A stack that reaches back past its episode's start repeats the first frame.
        offsets = np.maximum(np.arange(1 - self.stack, 1) + newest, -self.read("age", numbers)[..., None])
        frames = self.packing.unpack(self.read("frame", numbers[..., None] + self.stride * offsets))
        return frames.reshape(*numbers.shape, -1)

    def _newest(self, obs: np.ndarray) -> np.ndarray:
        return self.packing.pack(obs if self.stack == 1 else obs[..., -self.frame_size :])

    def state_dict(self) -> dict[str, Any]:
        frames, masks = ([final[i] for final in self.finals.values()] for i in (0, 1))
        finals = {
            "numbers": np.array(list(self.finals), np.int64),
            "frames": np.array(frames),
            "masks": np.array(masks),
        }
        fields = RingRows(self.fields, settled=max(self.written - self.stride, 0), end=self.written + self.stride)
        return {"written": self.written, "fields": fields, "finals": finals}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written, finals = state["written"], state["finals"]
        state["fields"].read_into(self.fields)
        ends = zip(finals["frames"].copy(), finals["masks"].copy(), strict=True)
        self.finals = OrderedDict(zip(finals["numbers"].tolist(), ends, strict=True))
