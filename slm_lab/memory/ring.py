"""The storage behind replay: preallocated tensors, with each frame held once and each of its parts in its own dtype."""

from collections import OrderedDict
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slm_lab.lib.batch import Batch
from slm_lab.memory.base import HOST, Needs
from slm_lab.memory.packing import Packing
from slm_lab.runs.ring_rows import RingRows

Array = Any  # a tensor, for kernels and GPUs, or NumPy's, whose calls are cheaper; a result is of its arguments' kind
_COPIED = ("mask", "state", "action", "log_prob", "reward", "terminated", "truncated")


def ring_size(max_size: int, needs: Needs) -> int:
    """Counts the slots for `max_size` transitions, the stack and burn-in before them, and the frame after them."""
    return (max_size // needs.num_envs + needs.spaces.obs.stack + needs.burn_in) * needs.num_envs


def blank_fields(needs: Needs, size: int) -> dict[str, np.ndarray]:
    """Returns `size` slots of each field, in the order of a checkpoint. They take no memory until they are written."""
    batch = needs.blank_batch(0, 0)
    examples = {name: getattr(batch, name) for name in _COPIED}
    examples |= {f"extras.{name}": extra for name, extra in batch.extras.items()}
    examples["frame"] = Packing(needs.spaces.obs).pack_newest(batch.obs)
    examples["age"] = np.zeros((0, 0), np.int32)
    return {name: np.zeros((size, *example.shape[2:]), example.dtype) for name, example in examples.items()}


class Ring:
    """Transitions are numbered as they arrive, so the one after number i in its environment is i + `stride`.

    Number i lives in slot i % `size`. Its next observation is the next transition's, unless it is in `finals`. Its age
    counts the steps before it in its episode. An idle row keeps its place, and has the age -1.
    """

    def __init__(self, max_size: int, needs: Needs) -> None:
        self.needs = needs
        self.stride = needs.num_envs
        self.stack = needs.spaces.obs.stack
        self.capacity = max_size // self.stride * self.stride
        self.size = ring_size(max_size, needs)
        self.written = 0
        self.idles = needs.spaces.traits.idles
        self.packing = Packing(needs.spaces.obs)
        self.device = HOST if self.packing.parts else needs.replay_device  # only NumPy packs frames
        self.finals: OrderedDict[int, tuple[np.ndarray, np.ndarray]] = OrderedDict()  # an episode's last frame and mask
        arrays = blank_fields(needs, self.size)
        self.fields = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        self._copied = [name for name in _COPIED if arrays[name].size]
        self._views = arrays if self.device == HOST else {}  # of the tensors' own memory
        self._length = self.size // self.stride
        self._by_step = {name: x.reshape(self._length, self.stride, *x.shape[1:]) for name, x in self._views.items()}

    @property
    def oldest(self) -> int:
        return max(self.written - self.capacity, 0)

    def add(self, rollout: Batch[np.ndarray]) -> None:
        start = self.written // self.stride % self._length
        end = start + len(rollout.reward)
        if end > self._length:
            self.add(rollout.map(lambda field: field[: self._length - start]))
            self.add(rollout.map(lambda field: field[self._length - start :]))
            return
        if self._views:
            rows = self._by_step
            for name, values in self._to_store(rollout, rows["age"][start - 1]).items():
                rows[name][start:end] = values
            rows["frame"][end % self._length] = self.packing.pack_newest(rollout.next_obs[-1])
            if rollout.mask.size:
                rows["mask"][end % self._length] = rollout.next_mask[-1]
        else:
            self.write(rollout.tensors(self.device), self.written)
        if np.count_nonzero(rollout.terminated) or np.count_nonzero(rollout.truncated):
            self.keep_finals(rollout)
        self.written += rollout.reward.size

    def write(self, rollout: Batch[Tensor], written: int | Tensor) -> None:
        """Puts a rollout of tensors in the slots that follow the first `written` transitions."""
        count = rollout.reward.numel()
        slots = (written + torch.arange(-self.stride, count + self.stride, device=self.device)) % self.size
        before, slots, after = slots.split([self.stride, count, self.stride])
        for name, values in self._to_store(rollout, self._take("age", before)).items():
            self.fields[name].index_copy_(0, slots, values.flatten(0, 1).to(self.fields[name].dtype))
        self.fields["frame"].index_copy_(0, after, self.packing.pack_newest(rollout.next_obs[-1]))
        self.fields["mask"].index_copy_(0, after, rollout.next_mask[-1])

    def keep_finals(self, rollout: Batch[np.ndarray]) -> None:
        """Keeps the observations on which episodes ended, for a rollout that `written` does not count yet."""
        for offset in (rollout.terminated | rollout.truncated).ravel().nonzero()[0].tolist():
            place = divmod(offset, self.stride)
            frame = self.packing.pack_newest(rollout.next_obs[place])
            self.finals[self.written + offset] = frame.copy(), rollout.next_mask[place].copy()
        overwritten = self.written + rollout.reward.size - self.size
        while next(iter(self.finals), overwritten) < overwritten:
            self.finals.popitem(last=False)

    def cut(self) -> None:
        """Ends every running episode at its newest transition, as a time limit would."""
        for number in range(max(self.written - self.stride, 0), self.written):
            if number not in self.finals:
                after = np.array([number + self.stride])
                self.finals[number] = self.read("frame", after)[0], self.read("mask", after)[0]
                self.fields["truncated"][number % self.size] = True

    def read(self, name: str, numbers: Array) -> Array:
        return self._take(name, numbers % self.size)

    def extras(self, numbers: Array) -> dict[str, Array]:
        return {name: self.read(f"extras.{name}", numbers) for name in self.needs.extras}

    def run_length(self, numbers: np.ndarray, limit: int) -> np.ndarray:
        """Counts the transitions from each number on, up to `limit`, until its episode or the record ends."""
        runs = numbers[..., None] + self.stride * np.arange(limit)
        slots = runs % self.size
        is_last = self._take("terminated", slots) | self._take("truncated", slots)
        is_last |= runs >= self.written - self.stride
        is_last[..., -1] = True
        return is_last.argmax(-1) + 1

    def transitions(self, numbers: Array) -> dict[str, Array]:
        """Returns the fields of a `Batch` for `numbers` [T, B], as far as `reward`."""
        slots = numbers % self.size
        fields = {name: self._take(name, slots) for name in ("mask", "action", "log_prob", "reward")}
        fields["obs"] = self._obs(slots, slots, ahead=0)
        fields["first"] = self._take("age", slots) == 0
        fields["state"] = self._take("state", slots[:1])
        return fields

    def successors(self, numbers: Array) -> tuple[dict[str, Array], Array]:
        """Returns `outcomes` without its final observations, and the `ends` that `restore_finals` needs for those."""
        slots = numbers % self.size
        after = (numbers + self.stride) % self.size
        fields = {name: self._take(name, slots) for name in ("terminated", "truncated")}
        fields["next_obs"] = self._obs(slots, after, ahead=1)
        fields["next_mask"] = self._take("mask", after)
        return fields, ((numbers + 1) * (fields["terminated"] | fields["truncated"])).reshape(-1)

    def outcomes(self, numbers: Array) -> dict[str, Array]:
        """Returns the fields of a `Batch` for what `numbers` [T, B] led to."""
        fields, ends = self.successors(numbers)
        next_obs = fields["next_obs"].reshape(len(ends), -1)
        next_mask = fields["next_mask"].reshape(len(ends), self.needs.spaces.action.mask_size)
        self.restore_finals(next_obs, next_mask, ends if isinstance(ends, np.ndarray) else ends.numpy(force=True))
        return fields

    def restore_finals(self, next_obs: Array, next_mask: Array, ends: np.ndarray) -> None:
        """Writes final observations and masks in place. `ends` [N] is 1 + the number of a row that has one, else 0."""
        xp = np if isinstance(next_obs, np.ndarray) else torch
        for row in ends.nonzero()[0].tolist():
            frame, mask = self.finals[ends.item(row) - 1]
            next_obs[row, -self.packing.frame_size :] = xp.asarray(self.packing.unpack(frame))
            if mask.size:
                next_mask[row] = xp.asarray(mask)

    def state_dict(self) -> dict[str, Any]:
        finals = {
            "numbers": np.array(list(self.finals), np.int64),
            "frames": np.array([frame for frame, _ in self.finals.values()]),
            "masks": np.array([mask for _, mask in self.finals.values()]),
        }
        arrays = {name: field.numpy(force=True) for name, field in self.fields.items()}
        rows = RingRows(arrays, settled=max(self.written - self.stride, 0), end=self.written + self.stride)
        return {"written": self.written, "fields": rows, "finals": finals}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written = state["written"]
        finals = zip(state["finals"]["frames"].copy(), state["finals"]["masks"].copy(), strict=True)
        self.finals = OrderedDict(zip(state["finals"]["numbers"].tolist(), finals, strict=True))
        arrays = self._views or blank_fields(self.needs, self.size)
        state["fields"].read_into(arrays)
        if not self._views:
            for name, field in self.fields.items():
                field.copy_(torch.from_numpy(arrays[name]))

    def _to_store(self, rollout: Batch[Array], previous_age: Array) -> dict[str, Array]:
        fields = {name: getattr(rollout, name) for name in self._copied}
        for name, extra in rollout.extras.items():
            fields[f"extras.{name}"] = extra
        fields["frame"] = self.packing.pack_newest(rollout.obs)
        fields["age"] = _ages(rollout.first, previous_age)
        if self.idles:
            fields["age"][rollout.weight == 0] = -1
        return fields

    def _take(self, name: str, slots: Array) -> Array:
        if not isinstance(slots, np.ndarray):
            return self.fields[name].index_select(0, slots.flatten()).unflatten(0, slots.shape)
        if self._views:
            return self._views[name].take(slots, 0)
        return self._take(name, torch.from_numpy(slots).to(self.device)).numpy(force=True)

    def _obs(self, slots: Array, newest: Array, ahead: int) -> Array:
        """Returns the stacks that end at `newest`, `ahead` steps on from `slots`. An episode's first frame repeats."""
        if self.stack == 1:
            return self.packing.unpack(self._take("frame", newest))
        xp = np if isinstance(slots, np.ndarray) else torch
        offsets = xp.arange(ahead + 1 - self.stack, ahead + 1, device=slots.device)
        offsets = xp.maximum(offsets, -self._take("age", slots)[..., None])
        frames = self.read("frame", slots[..., None] + self.stride * offsets)
        return self.packing.unpack(frames).reshape(*slots.shape, -1)


@lru_cache(maxsize=16)
def _counts(steps: int) -> np.ndarray:
    return np.arange(1, steps + 1, dtype=np.int32)[:, None]


def _ages(first: Array, previous: Array) -> Array:
    """Returns the ages [T, B] of a rollout's rows, given the ages [B] of the row before it."""
    if isinstance(first, np.ndarray):
        counts = _counts(len(first))
        if not np.count_nonzero(first):
            return counts + previous
        return counts - np.maximum.accumulate(np.where(first, counts, -previous))
    ages = [previous]
    for starts in first:  # kernels have no loop for a running maximum
        ages.append((ages[-1] + 1).masked_fill(starts, 0))
    return torch.stack(ages[1:])
