"""Gymnasium's vector environments and EnvPool, whichever way they reset."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Actions, Adapter, Stepped
from slm_lab.env.batched.arrays import (
    as_array,
    bad_result,
    checked_array,
    checked_entry,
    entry_of,
    info_row,
    mask_columns,
    obs_row,
    part_of,
    share_memory,
)
from slm_lab.env.batched.pool import EnvPoolVector
from slm_lab.env.batched.vector import Info, Vector
from slm_lab.env.contract import BrokenContract, close_env, layers_of, read_part
from slm_lab.env.masks import mask_name
from slm_lab.env.metrics import paths_in
from slm_lab.env.recorder import StepRecorder
from slm_lab.env.seeding import UnseededGenerators
from slm_lab.env.snapshot.envs import make_restorable, restore_env, save_env
from slm_lab.lib.notices import warn
from slm_lab.lib.objective import SUCCESS


class VectorAdapter(Adapter):
    """Steps and resets all its environments, in an evaluation too.

    One that resets in the step after an episode's end is `idle` in that step, which is no transition.
    """

    def __init__(self, recorder: StepRecorder, vector: Vector) -> None:
        super().__init__(recorder)
        self.vector = vector
        if recorder.options.training:
            vector.env = make_restorable(vector.env, self.spaces.traits.hooks)
        self._idle = np.zeros(self.count, bool)  # the environments that the next step only resets
        self._unseeded = UnseededGenerators(vector.env)
        self._writes = 0  # of observations; each has another row watched
        self._latest: tuple[Any, Info] = None, {}  # the observations and the info of the last step or whole reset
        recorder.watch(vector.observation_space)

    def reset(self, seeds: Sequence[int | None]) -> None:
        if seeds[0] is not None:
            self._unseeded.seed(seeds[0])
        self.recorder.stats.clear()
        self._idle[:] = False
        self._latest = self.vector.reset(seeds[0])
        self._start(np.ones(self.count, bool), *self._latest)

    def step(self, actions: Actions, active: Sequence[int] | None) -> Stepped:
        """Steps the vector. It may reuse its arrays, so they are all read before it is reset."""
        obs, reward, terminated, truncated, info = self.vector.step(np.asarray(actions))
        self._latest = obs, info
        recorder = self.recorder
        mode = self.vector.mode
        over = self._take_flags(reward, terminated, truncated)
        has_ends = bool(over.any())

        self._write(recorder.next_parts, obs, "step", watched=~over)
        final_info = None
        if mode == "same_step" and has_ends:
            final_info = self.vector.final_info(info)
            self._take_final_obs(over, obs, info)
            self._write(recorder.parts, obs, "step")
        else:
            self.buffers.frame[:] = self.buffers.next_frame
        if self.spaces.action.masked:
            self._take_masks(over, info, final_info)
        elif self.spaces.action.choices:
            recorder.notice_late_mask(info)
        measured = self._take_info(over, info, final_info)

        restarted = over | self._idle
        if recorder.loses_lives:
            restarted = recorder.lose_lives(self._lives(info, "step"), restarted)
        _, finished = recorder.stats.add_steps(reward[None], over[None], measured, is_real=1.0 - self._idle)
        if mode == "next_step":
            self._idle = over
            if has_ends and "final_obs" in info:
                raise BrokenContract(_other_mode('gives info["final_obs"] when an episode ends', "same_step"))
        elif mode == "disabled" and has_ends:
            self._restart(over)
        return np.flatnonzero(restarted).tolist(), finished

    def seen_by(self, env: int) -> tuple[Any, Any]:
        obs, info = self._latest
        row_info = info_row(info, self.count, env) if self.recorder.options.raw_info else None
        return obs_row(obs, self.count, "step", env), row_info

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        return self.vector.call(method, copy.deepcopy(arguments))

    def save_envs(self) -> Any:
        return {"vector": save_env(self.vector.env, self.spaces.traits.hooks), "idle": self._idle}

    def restore_envs(self, state: Any) -> None:
        restore_env(self.vector.env, state["vector"], self.spaces.traits.hooks)
        self._idle[:] = state["idle"]

    def close(self) -> None:
        close_env(self.vector.env)

    def _start(self, rows: np.ndarray, obs: Any, info: Info) -> None:
        self._write(self.recorder.parts, obs, "reset", rows, watched=rows)
        if self.spaces.action.masked:
            allowed = self._masks(self.buffers.frame, info)
            self.buffers.mask[rows] = self.recorder.usable_masks(allowed, is_acted_on=rows)[rows]
        if self.recorder.loses_lives:
            self.recorder.lives[rows] = self._lives(info, "reset")[rows]

    def _restart(self, over: np.ndarray) -> None:
        if self.recorder.options.raw_info:  # a rule reads it later, and the reset may write over it
            self._latest = copy.deepcopy(self._latest)
        obs, info = self.vector.restart(over)
        self._start(over, obs, info)
        if isinstance(layers_of(self.vector.env)[-1], EnvPoolVector):  # which gives only the rows that it has reset
            return
        before = self.recorder.parts[0][~over]
        after = as_array(part_of(self.spaces.obs.leaves[0], obs, self.count, "reset"))[~over]
        if not np.array_equal(after.reshape(before.shape).astype(before.dtype), before, equal_nan=True):
            warn(
                "partial reset",
                f'reset(options={{"reset_mask": ...}}) of {self.name} changed the observations of instances outside '
                "the mask. If it reset those instances too, their episodes are wrong. Fix reset(), or set "
                "env.autoreset.",
            )

    def _take_flags(self, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
        """Writes the rewards and the flags. Returns where episodes have ended."""
        idle = self._idle
        if idle.any():
            if (terminated | truncated)[idle].any():
                raise BrokenContract(_other_mode("ended another episode in that step", "same_step or disabled"))
            if reward[idle].any():
                warn("autoreset", f"{self.name}: {_other_mode('gave a reward in that step', 'same_step')}")
            reward[idle] = 0
        if self.vector.keys.max_t:
            truncated |= self.recorder.stats.table[1] + 1 >= self.vector.keys.max_t
        self.buffers.reward[:] = reward
        self.buffers.terminated[:] = terminated
        self.buffers.truncated[:] = truncated | idle  # so that no return runs on through an idle step
        self.buffers.idle[:] = idle
        return np.asarray(terminated | truncated)

    def _lives(self, info: Info, call: str) -> np.ndarray:
        return checked_array(info.get("lives"), (self.count,), call, 'info["lives"]')

    def _write(
        self, views: list[np.ndarray], obs: Any, call: str, rows: Any = slice(None), watched: np.ndarray | None = None
    ) -> None:
        self._writes += 1
        watched_row = self._writes % self.count
        for leaf, view, watch in zip(self.spaces.obs.leaves, views, self.recorder.watches, strict=True):
            part = part_of(leaf, obs, self.count, call)
            part = checked_array(part, tuple(part.shape), call, "the observations").reshape(view.shape)
            view[rows] = part[rows]
            if watched is not None and watched[watched_row]:
                watch.see(part[watched_row])

    def _take_final_obs(self, over: np.ndarray, obs: Any, info: Info) -> None:
        final = self.vector.final_obs(info)
        if final is None:
            self.buffers.next_frame[over] = self.buffers.frame[over]
            if (self.buffers.truncated & ~self.buffers.terminated).any():
                warn(
                    "no final observation",
                    "env.final_obs is none, so a truncated episode bootstraps from the observation before the final "
                    "one, which biases the value estimates.",
                )
            return

        leaves = self.spaces.obs.leaves
        if isinstance(final, list) or (isinstance(final, np.ndarray) and final.dtype == object):
            for i in np.flatnonzero(over):
                for leaf, view in zip(leaves, self.recorder.next_parts, strict=True):
                    view[i] = read_part(leaf, final[i], "step")
            example = read_part(leaves[0], final[over.argmax()], "step")
        else:
            for leaf, view in zip(leaves, self.recorder.next_parts, strict=True):
                part = as_array(part_of(leaf, final, self.count, "step", "the final observations in info"))
                view[over] = part.reshape(view.shape)[over]
            example = part_of(leaves[0], final, self.count, "step")
        if share_memory(example, part_of(leaves[0], obs, self.count, "step")):
            raise BrokenContract(
                "the final observations in info share their memory with the first observations of the next episodes. "
                "Copy the final observations before the reset."
            )

    def _take_masks(self, over: np.ndarray, info: Info, final_info: Info | None) -> None:
        buffers = self.buffers
        has_restarted = self.vector.mode == "same_step"
        allowed = self._masks(buffers.frame, info)
        buffers.mask[:] = buffers.next_mask[:] = self.recorder.usable_masks(allowed, is_acted_on=has_restarted | ~over)
        if has_restarted and over.any():
            allowed = self._masks(buffers.next_frame, final_info or {}, is_final=True)
            buffers.next_mask[over] = self.recorder.usable_masks(allowed, is_acted_on=np.zeros_like(over))[over]

    def _masks(self, frames: np.ndarray, info: Info, is_final: bool = False) -> np.ndarray:
        """Returns the masks [B, choices] as given. A row that lacks one allows nothing, unless masks are optional."""
        space = self.spaces.action
        shape = self.buffers.mask.shape
        flags = None
        if space.mask_from == "obs":
            return np.asarray(frames[:, mask_columns(self.spaces)] != 0)
        if space.mask_from == "method":
            masks = None if is_final else self.vector.action_masks()
        else:
            masks, flags = entry_of(info, str(space.mask_path[0]))
        is_optional = space.mask_from == "info_if_given"
        if masks is None:
            return np.full(shape, is_optional)

        array = np.concatenate(list(map(as_array, masks)), -1) if isinstance(masks, tuple) else as_array(masks)
        if array.dtype == object:
            array = np.array([np.zeros(shape[1]) if row is None else space.encode_mask(row) for row in array])
        if array.shape[:1] != shape[:1] or array.size != self.buffers.mask.size or array.min() < 0:
            raise bad_result("step", array, mask_name(space), f"0 or 1 for each choice, with the shape {shape}")
        allowed: np.ndarray = array.reshape(shape) != 0
        if flags is not None:
            allowed[~as_array(flags)] = is_optional
        return allowed

    def _take_info(self, over: np.ndarray, info: Info, final_info: Info | None) -> np.ndarray | None:
        """Writes the info columns. Returns the values [1, B, paths] that the statistics measure, if there are any."""

        def read(path: str, shape: tuple[int, ...] = ()) -> np.ndarray:
            values = self._entry(info, path, shape)
            # Gymnasium flags each entry, and moves all of an ending step's to `final_info`. Others may move only some.
            if final_info is not None:
                is_moved = entry_of(final_info, path)[0] is not None or entry_of(info, path)[1] is not None
                if is_moved:
                    values[over] = self._entry(final_info, path, shape)[over]
            values[self._idle] = np.nan
            return values

        stats = self.recorder.stats
        reader = self.recorder.options.info
        if stats.unseen:
            stats.note_keys(_public_paths(info, final_info))
        for name, (column, _, metric_path) in reader.columns.items():
            reader.read_batch(
                name, read(metric_path or name, column.shape), self.buffers.info, ~self._idle, _public_paths(info)
            )
        if not (stats.metrics or SUCCESS in info or SUCCESS in (final_info or ())):
            return None
        measured = [read(path) for path in stats.paths[:-1]]
        try:
            measured.append(read(SUCCESS))
        except BrokenContract:  # it is read unasked, so it may be anything
            measured.append(np.full(self.count, np.nan))
        return np.stack(measured, -1)[None]

    def _entry(self, info: Info, path: str, shape: tuple[int, ...]) -> np.ndarray:
        """Returns one entry of the info as numbers [B, ...], with NaN in the rows that do not give it."""
        entry, flags = entry_of(info, path)
        values = np.full((self.count, *shape), np.nan)
        if entry is not None:
            rows = slice(None) if flags is None else as_array(flags)
            values[rows] = checked_entry(entry, values.shape, f'info["{path}"]')[rows]
        return values


def _other_mode(sign: str, likely_mode: str) -> str:
    return (
        f"the environment is assumed to reset in the step after an episode ends, but it {sign}. Set env.autoreset to "
        f"{likely_mode}."
    )


def _public_paths(*infos: Info | None) -> Iterator[str]:
    """Yields the paths in these infos, without Gymnasium's flags and final entries."""
    for info in infos:
        for path in paths_in(info):
            if not path.rpartition(".")[2].startswith("_") and not path.startswith("final_"):
                yield path
