"""Turns the raw steps of any adapter into flat observations, masks, info columns, lives and statistics."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from slm_lab.env import masks
from slm_lab.env.contract import read_part
from slm_lab.env.games.lineup import Lineup
from slm_lab.env.info import InfoReader
from slm_lab.env.make import EnvSource
from slm_lab.env.stats import EpisodeStats
from slm_lab.env.watch import MOST_BYTES, PartWatch
from slm_lab.lib.errors import RunError
from slm_lab.lib.notices import warn
from slm_lab.lib.spaces import Spaces


class StepBuffers(NamedTuple):
    """One step, with a row for each environment, or for each of its agents."""

    frame: np.ndarray  # what a row sees now; written only where an episode starts
    mask: np.ndarray  # the actions allowed now
    next_frame: np.ndarray  # what the step led to, before any reset
    next_mask: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: np.ndarray  # as an InfoReader lays it out
    idle: np.ndarray  # where the step is no transition: it only reset an environment, or the agent was away

    @classmethod
    def blank(cls, spaces: Spaces, count: int, info_size: int = 0) -> Self:
        rows = count * spaces.agents
        return cls(
            frame=np.zeros((rows, spaces.obs.frame_size), spaces.obs.dtype),
            mask=np.ones((rows, spaces.action.mask_size), bool),
            next_frame=np.zeros((rows, spaces.obs.frame_size), spaces.obs.dtype),
            next_mask=np.ones((rows, spaces.action.mask_size), bool),
            reward=np.zeros(rows, np.float32),
            terminated=np.zeros(rows, bool),
            truncated=np.zeros(rows, bool),
            info=np.zeros((rows, info_size)),
            idle=np.zeros(rows, bool),
        )


class StepOptions(NamedTuple):
    """How a `VecEnv` was asked to step its environments."""

    training: bool
    info: InfoReader
    raw: bool = False
    render_mode: str | None = None
    compiler: Callable[[Any], Any] | None = None
    raw_info: bool = False
    lineup: Lineup | None = None  # of a game
    device: Any = None  # the GPU of a `TensorEnv`


class StepFaults(NamedTuple):
    """The ways in which observations and infos have differed from their declarations, by the part's name."""

    strays: dict[str, set[float]]  # values of discrete parts that their spaces do not have
    misfits: frozenset[str]  # parts that their declared dtype would ruin
    late_mask: str | None  # the key of a mask that `step` gave and `reset` did not
    unseen: frozenset[str]  # metrics that no step has given
    keys: tuple[str, ...]  # of the infos, while there were such metrics


class StepRecorder:
    """Writes raw steps into the buffers and the episode statistics, for one row at a time or for a whole batch."""

    def __init__(
        self, source: EnvSource, spaces: Spaces, buffers: StepBuffers, options: StepOptions, first_env: int = 0
    ) -> None:
        self.source = source
        self.spaces = spaces
        self.buffers = buffers
        self.options = options
        self.first_env = first_env  # the number that messages give the first of these environments
        rows = len(buffers.reward)
        self.count = rows // spaces.agents

        # Several agents have a column each, and after those each environment has one for the dict of all their infos.
        self.stats = EpisodeStats(source.metrics, rows + self.count if spaces.multi_agent else rows)
        self.loses_lives = options.training and source.keys.life_loss_info
        self.lives = np.zeros(rows)
        self.restarted: Sequence[int] = ()  # the rows whose episodes have just started
        self.raw_obs: list[Any] = [None] * rows
        self.raw_reward = [0.0] * rows
        self.raw_info: list[Any] = [None] * rows
        self.acts = [False] * rows  # at the next step; like the lists above, it is kept only if `raw`

        self.watches: list[PartWatch] = []
        self.late_mask: str | None = None
        places = zip(spaces.obs.leaves, spaces.obs.places.values(), strict=True)
        shapes = [(place, (rows, *leaf.shape)) for leaf, place in places]
        self.parts = [buffers.frame[:, place].reshape(shape) for place, shape in shapes]  # views, one for each leaf
        self.next_parts = [buffers.next_frame[:, place].reshape(shape) for place, shape in shapes]
        self._may_get_mask = bool(spaces.action.choices) and not spaces.action.masked and not source.stock
        self._is_direct = source.stock and not spaces.obs.leaves[0].path  # an observation goes straight into its row
        # A watched observation that is one small array, like the last, needs no reading and goes straight to its watch.
        self._usual_dtype: Any = None
        self._usual_seen = bytearray()
        self._usual_shape = spaces.obs.leaves[0].shape
        self._next_rows = [self.next_parts[0][row, ...] for row in range(rows)]
        self._is_plain = not (
            spaces.action.masked or options.info.size or source.metrics or self.loses_lives or options.raw
        )
        # An element of a memoryview is written in about half the time of an array's.
        self._reward: Any = buffers.reward.data
        self._terminated: Any = buffers.terminated.data
        self._truncated: Any = buffers.truncated.data

    def watch(self, observation_space: Any) -> None:
        """From now on, compares observations with the space that their environment declares."""
        obs = self.spaces.obs
        self.watches = [PartWatch(leaf, observation_space, leaf.stored_as or obs.dtype) for leaf in obs.leaves]

    def look(self) -> StepFaults:
        for watch in self.watches:
            watch.look()
        late_mask = None if self.spaces.multi_agent else self.late_mask  # each agent group has its own action space
        return StepFaults(
            strays={watch.leaf.name: watch.strays for watch in self.watches},
            misfits=frozenset(watch.leaf.name for watch in self.watches if watch.misfit),
            late_mask=late_mask,
            unseen=frozenset(self.stats.unseen),
            keys=tuple(self.stats.keys_seen),
        )

    def start(self, row: int, env: Any, obs: Any, info: Any) -> None:
        """Takes what the `reset` of one environment returned."""
        self._write(self.parts, row, obs, "reset", is_acted_on=True)
        self.stats.start(row)
        if self._is_plain:
            return
        if self.loses_lives:
            self.lives[row] = info.get("lives", 0)
        if self.spaces.action.masked:
            self.buffers.mask[row] = self._row_mask(row, env, obs, info, final=False)
        if self.options.raw:
            self.raw_obs[row] = obs
            self.raw_info[row] = info if self.options.raw_info else None
            self.acts[row] = True

    def add(self, row: int, env: Any, obs: Any, reward: float, terminated: Any, truncated: Any, info: Any) -> bool:
        """Takes what the `step` of one environment returned. Returns whether a life was lost."""
        if self._is_direct:
            self.next_parts[0][row] = obs
        elif type(obs) is np.ndarray and obs.dtype is self._usual_dtype and obs.shape == self._usual_shape:
            self._next_rows[row][...] = obs
            if not (terminated or truncated):
                self._usual_seen += obs.tobytes()
                if len(self._usual_seen) > MOST_BYTES:
                    self.watches[0].look()
        else:
            self._write(self.next_parts, row, obs, "step", is_acted_on=not (terminated or truncated))
        stats = self.stats
        stats.returns[row] += reward
        stats.lengths[row] += 1.0
        self._reward[row] = reward
        self._terminated[row] = terminated
        self._truncated[row] = truncated
        if self._may_get_mask and info and not self.late_mask:
            self.notice_late_mask(info)
        if self._is_plain:
            return False

        over = terminated or truncated
        if self.spaces.action.masked:
            self.buffers.mask[row] = self.buffers.next_mask[row] = self._row_mask(row, env, obs, info, final=over)
        if self.options.info.size:
            self.options.info.read(info, self.buffers.info[row])
        if stats.metrics:
            stats.add_info(row, info, stats.lengths[row])
        if self.options.raw:
            self.raw_obs[row] = obs
            self.raw_info[row] = info if self.options.raw_info else None
            self.raw_reward[row] = reward
            self.acts[row] = not over
        return self.loses_lives and self._lose_life(row, info["lives"], over)

    def lose_lives(self, lives: np.ndarray, restarted: np.ndarray) -> np.ndarray:
        """Takes a whole batch's lives, and marks each lost one as terminal. Returns `restarted` with those rows."""
        self.buffers.terminated[(lives < self.lives) & ~restarted] = True
        self.lives[:] = lives
        return np.asarray(restarted | self.buffers.terminated)

    def usable_masks(self, allowed: np.ndarray, is_acted_on: np.ndarray) -> np.ndarray:
        """Returns a batch's masks, with everything allowed by an empty one that is not acted on."""
        is_empty = ~self.spaces.action.rows_with_an_action(allowed)
        faults = np.flatnonzero(is_empty & is_acted_on)
        if len(faults):
            name = masks.mask_name(self.spaces.action)
            raise RunError(f"{name} of environment {faults[0]} is missing or allows no action")
        return np.asarray(allowed | is_empty[:, None])

    def notice_late_mask(self, info: Any) -> None:
        """Warns, once, of a mask in the info of an environment that was not known to have one."""
        for name in masks.NAMES:
            if name in info and not self.late_mask:
                self.late_mask = name
                warn(
                    masks.UNUSED,
                    f'info["{name}"] first appeared in the middle of the run and is not used, so any action may be '
                    "taken. Return the mask from reset() and from every step.",
                )

    def _row_mask(self, row: int, env: Any, obs: Any, info: Any, final: bool) -> np.ndarray | bool:
        owner = f"environment {self.first_env + row}"
        return masks.read_mask(self.spaces.action, env, obs, info, final, owner, int(self.stats.lengths[row]))

    def _lose_life(self, row: int, lives: float, over: bool) -> bool:
        is_lost = bool(lives < self.lives[row])
        self.lives[row] = lives
        if is_lost:
            self._terminated[row] = True
        if is_lost and not over:  # the game goes on from where it is
            self.buffers.frame[row] = self.buffers.next_frame[row]
        return is_lost

    def _write(self, views: list[np.ndarray], row: int, obs: Any, call: str, is_acted_on: bool) -> None:
        for number, leaf in enumerate(self.spaces.obs.leaves):
            part = read_part(leaf, obs, call)
            views[number][row] = part
            if is_acted_on and self.watches:
                watch = self.watches[number]
                watch.see(part)
                if part is obs and call == "step" and not watch.is_large:
                    self._usual_dtype = part.dtype
                    self._usual_seen = watch.seen[part.dtype]
