"""Running a `TensorEnv`: its resets, time limit, masks and metrics, as tensor operations that can be compiled."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slm_lab.env.batched.arrays import entry_of, mask_columns, misfit, part_of
from slm_lab.env.batched.ledger import Ledger
from slm_lab.env.batched.tensor_state import TensorEnvState as Copies
from slm_lab.env.batched.tensor_state import action_dtype, tensor_of
from slm_lab.env.contract import naming
from slm_lab.env.info import InfoReader
from slm_lab.env.keys import EnvKeys
from slm_lab.env.masks import mask_name
from slm_lab.env.metrics import SUCCESS, Metrics, paths_in
from slm_lab.env.stepping.group import Episode, Seen, StepBuffers, parts_of
from slm_lab.env.stepping.watch import PartWatch, look_over
from slm_lab.lib.batch import staying
from slm_lab.lib.errors import RunError
from slm_lab.lib.spaces import Spaces


class TensorGroup:
    """`advance` is a whole step in tensor operations, on tensors that share their memory with the slots."""

    def __init__(
        self,
        keys: EnvKeys,
        copies: Copies,
        spaces: Spaces,
        slots: StepBuffers,
        info: InfoReader,
        metrics: Metrics,
        compiler: Callable[[Any], Any] | None = None,
    ) -> None:
        self.name, self.copies, self.spaces, self.buffers, self.info = keys.name, copies, spaces, slots, info
        self.count, self.limit, self.compiler = copies.count, keys.max_t, compiler
        self.ledger = Ledger(metrics, self.count)
        self.held: Any = StepBuffers._make(map(staying, slots))
        self.lengths = staying(torch.zeros(self.count, dtype=torch.int64))
        self.action = torch.zeros(self.count, *spaces.action.env_shape, dtype=action_dtype(copies.env.action_space))
        self._keys = tuple(paths_in(given := copies.info()))
        self._paths = list(self.ledger.paths)
        if getattr(given.get(SUCCESS), "shape", None) != (self.count,):  # it is read unasked, so it may be anything
            self._paths.pop()
        self.measured = torch.full((self.count, len(self.ledger.paths) if self._paths else 0), torch.nan).double()
        self._parts = parts_of(slots.frame, spaces)
        self._watches = PartWatch.of_each(spaces, copies.env.observation_space)
        self._step = self._compiled_step()

    def reset(self, seeds: Sequence[int | None]) -> None:
        if seeds[0] is not None:
            self.copies.generator.manual_seed(seeds[0])
        with naming(self.name), torch.no_grad():
            self.copies.restart()
            self._see(self.held.frame, self.held.mask)
        self.lengths.zero_()
        self.ledger.clear()
        self.check_masks(self.buffers.mask[None])

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        self.action.numpy()[:] = actions
        self._step()
        slots, over = self.buffers, self.buffers.terminated | self.buffers.truncated
        self.check_masks(slots.mask[None])
        for watch, part in zip(self._watches, self._parts, strict=True):
            watch.see(part[0])
        _, finished = self.ledger.add(
            slots.reward[None], over[None], self.measured.numpy()[None] if self._paths else None
        )
        return [episode.env for episode in finished], finished

    @torch.no_grad()
    def advance(self, action: Tensor) -> Tensor:
        """Step with actions in the environment's own units. Returns where episodes ended, and others have begun."""
        held, copies = self.held, self.copies
        with naming(self.name):
            reward, terminated = copies.step(action)
            limits = [limit for limit in (self.limit, copies.env.max_t) if limit]
            truncated = self.lengths.add_(1) >= min(limits) if limits else torch.zeros_like(terminated)
            for own, value in ((held.reward, reward), (held.terminated, terminated), (held.truncated, truncated)):
                own.copy_(value)
            self._see(held.next_frame, held.next_mask)
            if self.buffers.mask.size:  # nothing is chosen at a final observation, so an empty mask there allows all
                parts = held.next_mask.split(list(self.spaces.action.choices), 1)
                held.next_mask.logical_or_(~torch.stack([part.any(1, keepdim=True) for part in parts]).all(0))
            self._take_info()
            copies.restart(over := terminated | truncated)
            self.lengths.masked_fill_(over, 0)
            self._see(held.frame, held.mask)
        return over

    def check_masks(self, masks: np.ndarray) -> None:
        """For masks [T, B, A] that are acted on."""
        for _, i in np.argwhere(~self.spaces.action.rows_with_an_action(masks)) if masks.size else ():
            name = "action_mask()" if hasattr(self.copies.env, "action_mask") else mask_name(self.spaces.action)
            raise RunError(f"{name} of environment {i} allows no action, in an episode that has not ended")

    def look(self) -> Seen:
        return Seen(*look_over(self._watches), None, frozenset(self.ledger.unseen), self._keys)

    def unfinished(self) -> list[dict[str, float]]:
        return self.ledger.unfinished()

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        if not hasattr(self.copies.env, method):
            raise RunError(f"{self.name} has no method {method}")
        self._step = self._compiled_step()  # a trace froze the values that this may change
        return [getattr(self.copies.env, method)(*copy.deepcopy(arguments))]

    def close(self) -> None:
        pass

    def save(self) -> Any:
        tensors = [*self.copies.parts, self.lengths, self.copies.generator.get_state()]
        return {"tensors": [tensor.numpy().copy() for tensor in tensors], "ledger": self.ledger.running}

    def restore(self, state: Any) -> str | None:
        *saved, stream = (torch.from_numpy(array.copy()) for array in state["tensors"])
        own = [*self.copies.parts, self.lengths]
        if [tensor.shape for tensor in saved] != [tensor.shape for tensor in own]:
            return "its state no longer has the same shapes"
        for tensor, values in zip(own, saved, strict=True):
            tensor.copy_(values)
        self.copies.generator.set_state(stream)
        self.ledger.running[:] = state["ledger"]
        return None

    def _compiled_step(self) -> Callable[[], None]:
        def step() -> None:
            self.advance(self.action.clone())

        step.__qualname__ = f"An evaluation of {self.name}"
        return self.compiler(step) if self.compiler else step

    def _see(self, frame: Any, mask: Any) -> None:
        env: Any = self.copies.env
        space, start = self.spaces.action, 0
        obs = env.observe(self.copies.state)
        for leaf in self.spaces.obs.leaves:
            part = part_of(leaf, obs, self.count, "observe")
            if not isinstance(part, Tensor) or (part.is_floating_point() and not frame.is_floating_point()):
                raise misfit("observe", part, "the observations", f"a tensor of its space's {self.spaces.obs.dtype}")
            frame[:, start : start + leaf.size] = part.reshape(self.count, leaf.size)
            start += leaf.size
        if space.masked and space.mask_from == "obs":
            mask.copy_(frame[:, mask_columns(self.spaces)])
        elif space.masked:
            has_method = hasattr(env, "action_mask")
            given = (
                env.action_mask(self.copies.state) if has_method else self.copies.info().get(str(space.mask_path[0]))
            )
            mask.copy_(tensor_of(given, tuple(mask.shape), "action_mask" if has_method else "info", "the masks"))

    def _take_info(self) -> None:
        info = self.copies.info() if self._paths or self.info.size else {}
        for i, path in enumerate(self._paths):
            if (given := entry_of(info, path)[0]) is not None:
                self.measured[:, i] = tensor_of(given, (self.count,), "info", path)
        for name, (column, _) in self.info.columns.items():
            given, place = entry_of(info, name)[0], self.held.info[:, self.info.places[name]]
            if given is None:
                place[:] = self.info.default_for(name, self._keys)
                continue
            if (
                tensor_of(given, (self.count, *column.shape), "info", name).is_floating_point()
                and column.dtype[0] != "f"
            ):
                raise misfit("info", given, name, f"{column.dtype}, as its column is")
            place[:] = given.reshape(self.count, -1)
