"""Stepping a vector environment, whichever way it resets, into the same slots as any other group."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from slm_lab.env import masks
from slm_lab.env.batched.arrays import as_array, entry_of, mask_columns, misfit, numbers, part_of
from slm_lab.env.batched.ledger import Ledger
from slm_lab.env.batched.pool import Pool
from slm_lab.env.batched.vector import Outcome, Vector
from slm_lab.env.contract import BrokenContract, naming, read_part
from slm_lab.env.info import InfoReader
from slm_lab.env.layers import layers_of
from slm_lab.env.metrics import SUCCESS, Metrics, paths_in
from slm_lab.env.seeding import Unseeded
from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.env.snapshot.envs import make_restorable, restore_env, save_env
from slm_lab.env.stepping.group import Episode, Seen, StepBuffers, parts_of
from slm_lab.env.stepping.watch import PartWatch, look_over
from slm_lab.lib.alerts import warn
from slm_lab.lib.errors import RunError
from slm_lab.lib.spaces import Spaces


class VectorGroup:
    """All its environments are stepped and reset, in evaluation too.

    One that resets in the step after an episode's end is `idle` in that step, which is no transition.
    """

    def __init__(
        self, vector: Vector, spaces: Spaces, slots: StepBuffers, training: bool, info: InfoReader, metrics: Metrics
    ) -> None:
        self.vector, self.spaces, self.buffers, self.info, self.count = vector, spaces, slots, info, vector.count
        self.name, self.loses_lives = vector.keys.name, training and vector.keys.life_loss_info
        if training:
            vector.env = make_restorable(vector.env, spaces.traits.hooks)
        self.ledger, self.lives = Ledger(metrics, self.count), np.zeros(self.count)
        self.ending = np.zeros(self.count, bool)  # those that the next step only resets
        self._parts, self._next_parts = parts_of(slots.frame, spaces), parts_of(slots.next_frame, spaces)
        self._unseeded, self._steps = Unseeded(vector.env), 0
        self._watches = PartWatch.of_each(spaces, vector.observation_space)
        self._late_mask: str | None = None
        self._keys_seen: dict[str, None] = {}

    def reset(self, seeds: Sequence[int | None]) -> None:
        with naming(self.name):
            if seeds[0] is not None:
                self._unseeded.seed(seeds[0])
            self.ledger.clear()
            self.ending[:] = False
            self._start(np.ones(self.count, bool), *self.vector.reset(seeds[0]))

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        with naming(self.name):
            return self._record(self.vector.step(actions))

    def look(self) -> Seen:
        unseen = frozenset(self.ledger.unseen)
        return Seen(*look_over(self._watches), self._late_mask, unseen, tuple(self._keys_seen))

    def unfinished(self) -> list[dict[str, float]]:
        return self.ledger.unfinished()

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        return self.vector.call(method, copy.deepcopy(arguments))

    def close(self) -> None:
        self.vector.close()

    def save(self) -> Any:
        try:
            env = save_env(self.vector.env, self.spaces.traits.hooks)
        except Opaque as reason:
            return str(reason)
        return {"env": env, "arrays": [self.ledger.running, self.lives, self.ending, self.buffers.frame]}

    def restore(self, state: Any) -> str | None:
        if isinstance(state, str):
            return state
        try:
            restore_env(self.vector.env, state["env"], self.spaces.traits.hooks)
        except Opaque as reason:
            return str(reason)
        self.ledger.running[:], self.lives[:], self.ending[:], self.buffers.frame[:] = state["arrays"]
        return None

    def _record(self, outcome: Outcome) -> tuple[list[int], list[Episode]]:
        """The environment may reuse its arrays, so all is read from them before it is reset."""
        obs, reward, terminated, truncated, info = outcome
        slots, mode, idle = self.buffers, self.vector.mode, self.ending
        if idle.any():
            self._check_idle(outcome)
            reward[idle] = 0
        if limit := self.vector.keys.max_t:
            truncated |= self.ledger.lengths + 1 >= limit
        over = terminated | truncated
        has_ends = bool(over.any())
        slots.reward[:], slots.terminated[:], slots.truncated[:], slots.idle[:] = reward, terminated, truncated, idle
        slots.truncated[idle] = True  # so that no return runs on through it
        self._write(self._next_parts, obs, "step", watched=~over)
        final_info = None
        if mode == "same_step" and has_ends:
            final_info = self.vector.final_info(info)
            self._take_final(over, obs, info)
            self._write(self._parts, obs, "step")
        else:
            slots.frame[:] = slots.next_frame
        if slots.mask.size:
            self._take_masks(over, info, final_info)
        elif self.spaces.action.choices and not self._late_mask:
            self._late_mask = masks.notice_late_mask(info)
        measured = self._take_info(over, info, final_info)
        restarted = over | idle
        if self.loses_lives:
            lives = numbers(info.get("lives"), (self.count,), "step", 'info["lives"]')
            slots.terminated[(lives < self.lives) & ~restarted] = True
            restarted, self.lives = restarted | slots.terminated, lives.astype(float)
        _, finished = self.ledger.add(reward[None], over[None], measured, real=1.0 - idle)
        if mode == "next_step":
            self.ending = over
            if has_ends and "final_obs" in info:
                raise BrokenContract(self._other_mode('gives info["final_obs"] when an episode ends', "same_step"))
        elif mode == "disabled" and has_ends:
            self._restart(over)
        return np.flatnonzero(restarted).tolist(), finished

    def _start(self, rows: np.ndarray, obs: Any, info: Mapping[str, Any]) -> None:
        self._write(self._parts, obs, "reset", rows, watched=rows)
        if self.buffers.mask.size:
            self.buffers.mask[rows] = self._usable(self._masks(self.buffers.frame, info), needed=rows)[rows]
        if self.loses_lives:
            self.lives[rows] = numbers(info.get("lives"), (self.count,), "reset", 'info["lives"]')[rows]

    def _restart(self, over: np.ndarray) -> None:
        obs, info = self.vector.restart(over)
        self._start(over, obs, info)
        given = as_array(part_of(self.spaces.obs.leaves[0], obs, self.count, "reset"))[~over]
        held = self._parts[0][~over]
        if not isinstance(layers_of(self.vector.env)[-1], Pool) and not np.array_equal(
            given.reshape(held.shape).astype(held.dtype), held, equal_nan=True
        ):
            warn(
                "partial reset",
                f'reset(options={{"reset_mask": ...}}) of {self.name} changed the observations of environments that '
                "were not named. If it reset those too, their episodes are broken: mend it, or set env.autoreset.",
            )

    def _check_idle(self, outcome: Outcome) -> None:
        if (outcome.terminated | outcome.truncated)[self.ending].any():
            raise BrokenContract(self._other_mode("ended an episode in the step after an end", "same_step or disabled"))
        if outcome.reward[self.ending].any():
            warn("autoreset", f"{self.name}: {self._other_mode('gave a reward in the step after an end', 'same_step')}")

    def _other_mode(self, sign: str, likely: str) -> str:
        return f"it is taken to reset in the step after an episode ends, but it {sign}. Set env.autoreset to {likely}."

    def _write(
        self, parts: list[np.ndarray], obs: Any, call: str, rows: Any = slice(None), watched: np.ndarray | None = None
    ) -> None:
        self._steps += 1
        for leaf, own, watch in zip(self.spaces.obs.leaves, parts, self._watches, strict=True):
            given = part_of(leaf, obs, self.count, call)
            part = numbers(given, tuple(given.shape), call, "the observations").reshape(own.shape)
            own[rows] = part[rows]
            if watched is not None and watched[row := self._steps % self.count]:
                watch.see(part[row])

    def _take_final(self, over: np.ndarray, obs: Any, info: Mapping[str, Any]) -> None:
        final = self.vector.final_obs(info)
        if final is None:
            self.buffers.next_frame[over] = self.buffers.frame[over]
            if (self.buffers.truncated & ~self.buffers.terminated).any():
                cause = "so a time limit bootstraps from the observation before the last, which biases values"
                warn("no final observation", f"env.final_obs is none, {cause}.")
            return
        leaves, first = self.spaces.obs.leaves, int(over.argmax())
        if isinstance(final, list) or (isinstance(final, np.ndarray) and final.dtype == object):
            for i in np.flatnonzero(over):
                for leaf, own in zip(leaves, self._next_parts, strict=True):
                    own[i] = read_part(leaf, final[i], "step")
            example = read_part(leaves[0], final[first], "step")
        else:
            for leaf, own in zip(leaves, self._next_parts, strict=True):
                part = as_array(part_of(leaf, final, self.count, "step", "the final observations in info"))
                own[over] = part.reshape(own.shape)[over]
            example = as_array(part_of(leaves[0], final, self.count, "step"))
        if np.shares_memory(example, as_array(part_of(leaves[0], obs, self.count, "step"))):
            hint = "Copy them before the reset."
            raise BrokenContract(f"the final observations in info share their memory with the next first ones. {hint}")

    def _take_masks(self, over: np.ndarray, info: Mapping[str, Any], final_info: Any) -> None:
        slots, restarts = self.buffers, self.vector.mode == "same_step"
        slots.mask[:] = slots.next_mask[:] = self._usable(self._masks(slots.frame, info), needed=restarts | ~over)
        if restarts and over.any():
            final = self._masks(slots.next_frame, final_info or {}, is_final=True)
            slots.next_mask[over] = self._usable(final, needed=np.zeros_like(over))[over]

    def _masks(self, frames: np.ndarray, info: Mapping[str, Any], is_final: bool = False) -> np.ndarray:
        """Rows that were not given allow nothing."""
        space, shape = self.spaces.action, self.buffers.mask.shape
        if space.mask_from == "obs":
            return frames[:, mask_columns(self.spaces)] != 0
        given, flags = entry_of(info, str(space.mask_path[0]))
        if space.mask_from == "method":
            given, flags = None if is_final else self.vector.action_masks(), None
        if given is None:
            return np.full(shape, space.mask_from == "info_if_given")
        array = np.concatenate(list(map(as_array, given)), -1) if isinstance(given, tuple) else as_array(given)
        if array.dtype == object:
            array = np.array([np.zeros(shape[1]) if row is None else space.encode_mask(row) for row in array])
        if array.shape[:1] != shape[:1] or array.size != self.buffers.mask.size or array.min() < 0:
            raise misfit("step", array, masks.mask_name(space), f"0 or 1 for each choice, with the shape {shape}")
        allowed = array.reshape(shape) != 0
        if flags is not None:
            allowed[~as_array(flags)] = space.mask_from == "info_if_given"
        return allowed

    def _usable(self, allowed: np.ndarray, needed: np.ndarray) -> np.ndarray:
        """Nothing is chosen at a final observation, so a mask that is empty there allows everything."""
        empty = ~self.spaces.action.rows_with_an_action(allowed)
        for i in np.flatnonzero(empty & needed):
            raise RunError(f"{masks.mask_name(self.spaces.action)} of environment {i} is missing or allows no action")
        return allowed | empty[:, None]

    def _take_info(self, over: np.ndarray, info: Mapping[str, Any], final_info: Any) -> np.ndarray | None:
        """Fills the slots' info, and returns what the ledger measures, if anything."""

        def read(path: str, shape: tuple[int, ...] = ()) -> np.ndarray:
            values = self._entry(info, path, shape)
            # Gymnasium flags each entry, and moves all of an ending step's to `final_info`. Others may move only some.
            if final_info is not None and (
                entry_of(final_info, path)[0] is not None or entry_of(info, path)[1] is not None
            ):
                values[over] = self._entry(final_info, path, shape)[over]
            values[self.ending] = np.nan
            return values

        if self.ledger.unseen and len(self._keys_seen) < 60:
            self._keys_seen |= dict.fromkeys(_public([*paths_in(info), *paths_in(final_info)]))
        for name, (column, _) in self.info.columns.items():
            self.info.read_batch(
                name, read(name, column.shape), self.buffers.info, ~self.ending, _public(paths_in(info))
            )
        if not (self.ledger.metrics or SUCCESS in info or SUCCESS in (final_info or ())):
            return None
        measured = [read(path) for path in self.ledger.paths[:-1]]
        try:
            measured.append(read(SUCCESS))
        except BrokenContract:  # it is read unasked, so it may be anything
            measured.append(np.full(self.count, np.nan))
        return np.stack(measured, -1)[None]

    def _entry(self, info: Mapping[str, Any], path: str, shape: tuple[int, ...]) -> np.ndarray:
        """NaN in the rows that do not give it."""
        (given, flags), values = entry_of(info, path), np.full((self.count, *shape), np.nan)
        if given is not None:
            rows = slice(None) if flags is None else as_array(flags)
            values[rows] = numbers(given, values.shape, "step", f'info["{path}"]')[rows]
        return values


def _public(paths: Any) -> Iterator[str]:
    return (path for path in paths if not path.rpartition(".")[2].startswith("_") and not path.startswith("final_"))
