"""A `TensorEnv`: its resets, time limit, masks and metrics, as tensor operations that can be compiled."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slm_lab.env.adapters.base import Actions, Adapter, Stepped
from slm_lab.env.batched.arrays import bad_result, entry_of, mask_columns, part_of
from slm_lab.env.batched.tensor_env import TensorEnv
from slm_lab.env.batched.tensor_state import HOST, TensorEnvState, action_dtype, tensor_of
from slm_lab.env.contract import naming
from slm_lab.env.masks import first_allowed, mask_name
from slm_lab.env.metrics import paths_in
from slm_lab.env.recorder import StepBuffers, StepRecorder
from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.env.stats import Episode
from slm_lab.lib.batch import staying
from slm_lab.lib.errors import RunError
from slm_lab.lib.mirror import Mirror
from slm_lab.lib.objective import SUCCESS
from slm_lab.lib.seeds import restore_stream


class TensorAdapter(Adapter):
    """Steps a `TensorEnv`, on `tensors` that are the buffers' own memory, or on a GPU their `mirror`.

    A compiled rollout calls `advance` for each step, stores `measured`, and afterwards calls `count_steps` for all.
    """

    def __init__(self, recorder: StepRecorder, env: TensorEnv) -> None:
        super().__init__(recorder)
        self.tensor = self
        self.env: Any = env
        device = recorder.options.device or HOST
        self.mirror = Mirror(device)
        self.state = TensorEnvState(env, self.count, device)
        self.action_dtype = action_dtype(env.action_space)
        self.action = torch.zeros(self.count, *self.spaces.action.env_shape, dtype=self.action_dtype)
        self.tensors: Any = StepBuffers._make(map(self.mirror, self.buffers))
        self._lengths = staying(torch.zeros(self.count, dtype=torch.int64, device=device))

        info = self.state.info()
        stats = recorder.stats
        stats.keys_seen = dict.fromkeys(paths_in(info))
        self._paths = list(stats.paths)
        if getattr(info.get(SUCCESS), "shape", None) != (self.count,):  # it is read unasked, so it may be anything
            self._paths.pop()
        self._measured = np.full((self.count, len(stats.paths) if self._paths else 0), np.nan)
        self.measured = self.mirror(self._measured)

        recorder.watch(env.observation_space)
        self._step = self._compiled_step()

    def reset(self, seeds: Sequence[int | None]) -> None:
        if seeds[0] is not None:
            self.state.generator.manual_seed(seeds[0])
        with torch.no_grad():
            self.state.restart()
            self._observe(self.tensors.frame, self.tensors.mask)
        self.mirror.download()
        self._lengths.zero_()
        self.recorder.stats.clear()
        self._check_masks(self.buffers.mask[None])

    def step(self, actions: Actions, active: Sequence[int] | None) -> Stepped:
        self.action.numpy()[:] = actions
        self._step()
        self.mirror.download()
        buffers = self.buffers
        self._check_masks(buffers.mask[None])
        for watch, part in zip(self.recorder.watches, self.recorder.parts, strict=True):
            watch.see(part[0])
        over = buffers.terminated | buffers.truncated
        measured = self._measured[None] if self._paths else None
        _, finished = self.recorder.stats.add_steps(buffers.reward[None], over[None], measured)
        return [episode.env for episode in finished], finished

    @torch.no_grad()
    def advance(self, action: Tensor) -> Tensor:
        """Steps with actions in the environment's own units. Returns where episodes ended, and others have begun."""
        tensors = self.tensors
        with naming(self.name):
            reward, terminated = self.state.step(action)
            limits = [limit for limit in (self.source.keys.max_t, self.env.max_t) if limit]
            truncated = self._lengths.add_(1) >= min(limits) if limits else torch.zeros_like(terminated)
            tensors.reward.copy_(reward)
            tensors.terminated.copy_(terminated)
            tensors.truncated.copy_(truncated)
            self._observe(tensors.next_frame, tensors.next_mask)
            if self.spaces.action.masked:  # nothing is chosen at a final observation, so an empty mask there allows all
                parts = tensors.next_mask.split(list(self.spaces.action.choices), 1)
                tensors.next_mask.logical_or_(~torch.stack([part.any(1, keepdim=True) for part in parts]).all(0))
            self._take_info()

            over = terminated | truncated
            self.state.restart(over)
            self._lengths.masked_fill_(over, 0)
            self._observe(tensors.frame, tensors.mask)
        return over

    def count_steps(
        self, reward: np.ndarray, over: np.ndarray, measured: np.ndarray | None, masks: np.ndarray
    ) -> tuple[list[int], list[Episode]]:
        """Takes the steps [T, B, ...] that `advance` has made, with the masks that were acted on.

        Returns the step at which each episode ended, and those episodes.
        """
        self._check_masks(masks)
        self.recorder.restarted = over[-1].nonzero()[0].tolist()
        return self.recorder.stats.add_steps(reward, over, measured if self._paths else None)

    def seen_by(self, env: int) -> tuple[Any, Any]:
        return self.state.seen_by(env)

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        self._step = self._compiled_step()  # a trace froze the values that the call may change
        result = self.call_on(self.env, method, arguments)
        self.state.derive_attributes()
        return [result]

    def check_purity(self) -> None:
        """Refuses an environment that keeps anything outside its state. It must have been stepped, or traced."""
        action = torch.zeros_like(self.action)
        action.numpy()[:] = first_allowed(self.spaces.action, self.buffers.mask)
        with naming(self.name):
            self.state.check_purity(action.to(self.mirror.device))

    def save_envs(self) -> Any:
        tensors = (*self.state.parts, self._lengths, self.state.generator.get_state())
        return [tensor.numpy(force=True) for tensor in tensors]

    def restore_envs(self, state: Any) -> None:
        *saved, generator_state = (torch.from_numpy(array.copy()) for array in state)
        tensors = [*self.state.parts, self._lengths]
        if [tensor.shape for tensor in saved] != [tensor.shape for tensor in tensors]:
            raise Opaque("the shapes of the state have changed since it was saved")
        for tensor, values in zip(tensors, saved, strict=True):
            tensor.copy_(values)
        restore_stream(self.state.generator, generator_state)

    def _compiled_step(self) -> Callable[[], None]:
        def step() -> None:
            self.advance(self.action.clone().to(self.mirror.device))

        step.__qualname__ = f"An evaluation of {self.name}"
        compiler = self.recorder.options.compiler
        return compiler(step) if compiler else step

    def _check_masks(self, masks: np.ndarray) -> None:
        if not masks.size:
            return
        faults = np.argwhere(~self.spaces.action.rows_with_an_action(masks))
        if len(faults):
            name = "action_mask()" if hasattr(self.env, "action_mask") else mask_name(self.spaces.action)
            raise RunError(f"{name} of environment {faults[0, 1]} allows no action, in an episode that has not ended")

    def _observe(self, frame: Any, mask: Any) -> None:
        """Writes the present observations and masks into these tensors."""
        obs = self.env.observe(self.state.state)
        places = self.spaces.obs.places
        for leaf in self.spaces.obs.leaves:
            part = part_of(leaf, obs, self.count, "observe")
            if not isinstance(part, Tensor) or (part.is_floating_point() and not frame.is_floating_point()):
                raise bad_result(
                    "observe", part, "the observations", f"a tensor of its space's {self.spaces.obs.dtype}"
                )
            frame[:, places[leaf.path]] = part.reshape(self.count, leaf.size)

        space = self.spaces.action
        if not space.masked:
            return
        if space.mask_from == "obs":
            mask.copy_(frame[:, mask_columns(self.spaces)])
        elif hasattr(self.env, "action_mask"):
            mask.copy_(tensor_of(self.env.action_mask(self.state.state), tuple(mask.shape), "action_mask", "the masks"))
        else:
            entry = self.state.info().get(str(space.mask_path[0]))
            mask.copy_(tensor_of(entry, tuple(mask.shape), "info", "the masks"))

    def _take_info(self) -> None:
        reader = self.recorder.options.info
        info = self.state.info() if self._paths or reader.size else {}
        for i, path in enumerate(self._paths):
            entry, _ = entry_of(info, path)
            if entry is not None:
                self.measured[:, i] = tensor_of(entry, (self.count,), "info", path)
        for name, (column, _, metric_path) in reader.columns.items():
            entry, _ = entry_of(info, metric_path or name)
            target = self.tensors.info[:, reader.places[name]]
            if entry is None:
                target[:] = reader.default_for(name, self.recorder.stats.keys_seen)
                continue
            entry = tensor_of(entry, (self.count, *column.shape), "info", name)
            if entry.is_floating_point() and column.dtype[0] != "f":
                raise bad_result("info", entry, name, f"{column.dtype}, the dtype of its info column")
            if metric_path:
                entry = torch.where(entry * 0 == 0, entry.double(), reader.default_for(name, ()))
            target[:] = entry.reshape(self.count, -1)
