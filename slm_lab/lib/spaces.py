"""Observation and action spaces, described without Gymnasium so that they can be stored with a run.

Inside the lab an observation is a flat row. In this module and in `env`, one `frame` is one observation with its leaves
side by side, and a row holds `stack` frames, oldest first.
"""

import re
import zlib
from collections.abc import Callable, Container
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from math import prod
from typing import Any, Literal

import numpy as np
import pydash
from pydantic import BaseModel

from slm_lab.lib.actions import ActionSpace, KeyPath

Layout = Literal["chw", "hwc", "hw"]
Floats = Literal["float32", "float64"]
SLOTS = 128  # in a bag of words


class Leaf(BaseModel, frozen=True):
    """One array of an observation."""

    path: KeyPath = ()
    shape: tuple[int, ...]
    categories: tuple[int, ...] = ()  # for discrete leaves, each element's number of values
    start: tuple[int, ...] = ()  # and its lowest value
    layout: Layout | None = None  # for images
    pixels: bool = False  # values run from 0 to 255
    fractional: bool = False  # its values were seen not to fit its declared dtype
    stored_as: str | None = None  # its dtype in replay, where that is narrower than the whole observation's
    text: bool = False  # read as `bag_of_words` gives it

    @property
    def name(self) -> str:
        return ".".join(["obs", *map(str, self.path)])

    def within(self, nest: Any) -> Any:
        """Returns this part of an observation, or of an observation space."""
        for key in self.path:
            nest = nest[key]
        return nest

    def read(self, obs: Any) -> np.ndarray:
        part = self.within(obs) if self.path else obs
        return bag_of_words(text_of(part)) if self.text else np.asarray(part)

    def takes(self, shape: tuple[int, ...]) -> bool:
        """Returns whether an array of this shape can be reshaped to the leaf's without ambiguity."""
        declared = [size for size in self.shape if size != 1]
        actual = [size for size in shape if size != 1]
        if self.layout or prod(actual) != self.size:
            return actual == declared
        return actual == declared or len(declared) == 1 or len(actual) == 1 or bool(self.path)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The image's channels, height and width."""
        sizes = dict(zip(self.layout or "", self.shape, strict=True))
        return sizes.get("c", 1), sizes["h"], sizes["w"]


class ObsSpace(BaseModel, frozen=True):
    """The layout of an observation as a flat row."""

    leaves: tuple[Leaf, ...]
    dtype: Literal["uint8", "float32", "float64"] = "float32"
    stack: int = 1
    hidden: tuple[int, ...] = ()  # positions in one frame that the agent does not see

    @cached_property
    def frame_size(self) -> int:
        return sum(leaf.size for leaf in self.leaves)

    @property
    def size(self) -> int:
        return self.stack * self.frame_size

    @property
    def coded_size(self) -> int:
        """The numbers in a stacked observation, once its categories are one-hot."""
        return self.stack * sum(sum(leaf.categories) or leaf.size for leaf in self.leaves)

    @property
    def places(self) -> dict[KeyPath, slice]:
        """The place of each leaf in a frame, by its path."""
        ends = pairwise(accumulate((leaf.size for leaf in self.leaves), initial=0))
        return {leaf.path: slice(*pair) for leaf, pair in zip(self.leaves, ends, strict=True)}

    @property
    def has_images(self) -> bool:
        return any(leaf.layout for leaf in self.leaves)

    @property
    def floats(self) -> Floats:
        """The dtype in which a frame is standardised."""
        return "float64" if self.dtype == "float64" else "float32"

    def with_floats(self, floats: Floats) -> "ObsSpace":
        return self if self.dtype == "uint8" else self.model_copy(update={"dtype": floats})

    def encode(self, obs: Any, unread: Container[int] = ()) -> np.ndarray:
        """Returns one observation from the environment as one frame, with zeros for the leaves that are `unread`."""
        parts = []
        for index, leaf in enumerate(self.leaves):
            part = np.zeros(leaf.shape, self.dtype) if index in unread else leaf.read(obs)
            if part.shape != leaf.shape and not leaf.takes(part.shape):
                raise ValueError(f"expected an observation of shape {leaf.shape}, not {part.shape}")
            parts.append(part.reshape(-1))
        return np.concatenate(parts, dtype=self.dtype, casting="unsafe")

    def decode(self, frame: np.ndarray, dtype_of: Callable[[Leaf], Any]) -> Any:
        """Returns a flat observation as nested arrays, undoing `encode`. A Tuple comes back as a list."""
        nest: dict[str, Any] = {}
        for leaf, place in zip(self.leaves, self.places.values(), strict=True):
            part = frame[place].astype(dtype_of(leaf)).reshape(leaf.shape)
            pydash.set_(nest, ["obs", *leaf.path], part[()])
        return nest["obs"]


class Traits(BaseModel, frozen=True):
    """What the check before a run found out about an environment's behaviour."""

    examined: bool = False
    copies: Literal["many", "one_per_process", "one"] = "many"  # that can be open at once
    batched: Literal["vector", "tensor"] | None = None  # one copy steps many environments
    # How a batch's one seed reaches its rows: row i is a batch of one with that seed plus i, or all draw from it.
    seeding: Literal["consecutive", "joint"] | None = None  # a batched environment lacks it only in older runs
    idles: bool = False  # it spends a step on each reset, which rollouts hold as a row of weight 0
    repeats: bool = True  # a seed gives the same episode in every new process
    alike: bool = False  # and in every new copy
    remembers: bool = False  # an episode depends on earlier ones
    adaptive_wrapper: str | None = None  # a wrapper of observations or rewards that is the cause of that
    ends_unseen: bool = False  # no episode ended in the plays that were compared
    episode_length: int | None = None  # of the first, under random play
    hooks: bool = True  # any get_state and set_state that it has are a snapshot of it
    inexact: str | None = None  # why a snapshot, restored, does not go on as the original does
    unsaved: str | None = None  # why none could be taken; a later moment may allow one
    data: dict[str, str] = {}  # the size and time of each file that it read, by the path that it gave
    listings: tuple[str, ...] = ()  # patterns of the files among which it found those
    outputs: tuple[str, ...] = ()  # files that it read or was given, and wrote
    warnings: dict[str, str] = {}  # by kind

    @property
    def is_entangled(self) -> bool:
        """Whether an episode is known to depend on more than its seed, or on other instances."""
        return self.remembers or self.copies != "many" or not self.repeats

    @property
    def in_turn(self) -> bool:
        """Whether an evaluation runs its episodes on one instance, because several might give another result."""
        return self.is_entangled or self.ends_unseen


class AgentGroup(BaseModel, frozen=True):
    """Agents that share their nets."""

    agents: tuple[str, ...]
    obs: ObsSpace
    action: ActionSpace


class MultiAgentSpaces(BaseModel, frozen=True):
    """The agents of a PettingZoo environment. In a rollout each has a column, and those of a group are neighbours."""

    groups: tuple[AgentGroup, ...]
    state: tuple[Leaf, ...]  # what a central critic sees
    has_state: bool  # whether that is the environment's `state()`, and not all the observations
    state_dtype: Floats = "float32"

    @cached_property
    def agents(self) -> tuple[str, ...]:
        return tuple(agent for group in self.groups for agent in group.agents)


class GameSpaces(BaseModel, frozen=True):
    """The players of a game. The agent takes one seat, and the other players move within the environment's step."""

    players: tuple[str, ...]  # by seat
    teams: tuple[int, ...]  # of each seat. Players that always got the same rewards in random play are one team.
    takes_turns: bool
    is_zero_sum: bool = False  # in random play
    is_undecided: bool = False  # whether every random game gave all the players one and the same return
    terminates: bool = False  # whether random play always came to an end that was no time limit

    @property
    def is_cooperative(self) -> bool:
        return len(set(self.teams)) == 1

    def rivals_of(self, seat: int) -> list[int]:
        return [other for other, team in enumerate(self.teams) if team != self.teams[seat]]


class Spaces(BaseModel, frozen=True):
    """An environment's spaces. With several agent groups, `obs` and `action` are padded rows in the agents' units."""

    obs: ObsSpace
    action: ActionSpace
    multi_agent: MultiAgentSpaces | None = None
    game: GameSpaces | None = None
    traits: Traits = Traits()
    others: dict[str, Traits] = {}  # of the environments for evaluation and for the test, where those differ

    @property
    def warnings(self) -> dict[str, str]:
        """One warning of each kind, which is training's where several environments share it."""
        warnings: dict[str, str] = {}
        for role, traits in self.others.items():
            warnings |= {kind: f"in meta.{role}_env, {text}" for kind, text in traits.warnings.items()}
        return warnings | self.traits.warnings

    @property
    def agents(self) -> int:
        """The columns that one environment has in a rollout."""
        return len(self.multi_agent.agents) if self.multi_agent else 1

    @property
    def groups(self) -> list["Spaces"]:
        """The spaces as each group of agents, with its own nets, sees them."""
        if not self.multi_agent or len(self.multi_agent.groups) == 1:
            return [self]
        by_group = []
        for group in self.multi_agent.groups:
            multi_agent = MultiAgentSpaces(
                groups=(group,),
                state=self.multi_agent.state,
                has_state=self.multi_agent.has_state,
                state_dtype=self.multi_agent.state_dtype,
            )
            by_group.append(
                self.model_copy(update={"obs": group.obs, "action": group.action, "multi_agent": multi_agent})
            )
        return by_group

    @property
    def floats(self) -> Floats:
        """The dtype of all rows that are not bytes: every agent's, and the global state's."""
        return self.multi_agent.state_dtype if self.multi_agent else self.obs.floats

    def with_floats(self, floats: Floats) -> "Spaces":
        multi_agent = self.multi_agent
        if multi_agent:
            groups = [group.model_copy(update={"obs": group.obs.with_floats(floats)}) for group in multi_agent.groups]
            multi_agent = multi_agent.model_copy(update={"groups": tuple(groups), "state_dtype": floats})
        return self.model_copy(update={"obs": self.obs.with_floats(floats), "multi_agent": multi_agent})

    def for_one_seat(self, game: GameSpaces) -> "Spaces":
        """Returns several agents' spaces as those of a learner that takes one seat of a game."""
        return self.model_copy(update={"multi_agent": None, "game": game}).with_traits(idles=False)

    def with_scaling_of(self, other: "Spaces") -> "Spaces":
        return self.model_copy(update={"action": self.action.scaled_like(other.action)})

    def with_traits(self, **traits: Any) -> "Spaces":
        return self.model_copy(update={"traits": self.traits.model_copy(update=traits)})


def text_of(part: Any) -> str:
    """Returns a text part of an observation as a string. EnvPool gives it as bytes, padded with zeros."""
    return part.tobytes().rstrip(b"\0").decode(errors="replace") if isinstance(part, np.ndarray) else part


@lru_cache(maxsize=4096)
def bag_of_words(text: str) -> np.ndarray:
    """Returns text as numbers. Each word and each pair of neighbours sets two slots, since one would often collide."""
    words = re.findall(r"\w+", str.lower(text))
    bag = np.zeros(SLOTS, np.uint8)
    for term in (*words, *map(" ".join, pairwise(words))):
        code = zlib.crc32(term.encode(errors="replace"))
        bag[[code % SLOTS, code // SLOTS % SLOTS]] = 1
    bag.flags.writeable = False
    return bag
