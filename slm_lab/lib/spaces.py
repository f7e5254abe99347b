"""What an agent sees and does, described without Gymnasium, so that it can be stored with a run.

An observation is a flat row: its leaves side by side, and that `stack` times over, oldest first.
"""

from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

Layout = Literal["chw", "hwc", "hw"]


class Leaf(BaseModel, frozen=True):
    """One array of an observation."""

    path: tuple[str | int, ...] = ()  # keys into nested dicts and tuples
    shape: tuple[int, ...]
    categories: tuple[int, ...] = ()  # for discrete leaves, each element's number of values
    start: tuple[int, ...] = ()  # and its lowest value
    layout: Layout | None = None  # for images
    pixels: bool = False  # values run from 0 to 255
    fractional: bool = False  # its values were seen not to fit its declared dtype
    stored_as: str | None = None  # its dtype in replay, where that is narrower than the whole observation's

    @property
    def name(self) -> str:
        return ".".join(["obs", *map(str, self.path)])

    def read(self, obs: Any) -> np.ndarray:
        """This part of an observation from the environment."""
        for key in self.path:
            obs = obs[key]
        return np.asarray(obs)

    def takes(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape has one reading as this part. Axes of length 1 never matter."""
        own, given = ([size for size in sizes if size != 1] for sizes in (self.shape, shape))
        if self.layout or prod(given) != self.size:
            return given == own
        return given == own or len(own) == 1 or len(given) == 1 or bool(self.path)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        sizes = dict(zip(self.layout or "", self.shape, strict=True))
        return sizes.get("c", 1), sizes["h"], sizes["w"]


class ObsSpace(BaseModel, frozen=True):
    leaves: tuple[Leaf, ...]
    dtype: Literal["uint8", "float32"] = "float32"
    stack: int = 1
    hidden: tuple[int, ...] = ()  # positions in one frame that the agent does not see

    @cached_property
    def frame_size(self) -> int:
        return sum(leaf.size for leaf in self.leaves)

    @property
    def size(self) -> int:
        return self.stack * self.frame_size

    @property
    def has_images(self) -> bool:
        return any(leaf.layout for leaf in self.leaves)

    def encode(self, obs: Any) -> np.ndarray:
        """One observation from the environment as one frame."""
        parts = []
        for leaf in self.leaves:
            part = leaf.read(obs)
            if part.shape != leaf.shape and not leaf.takes(part.shape):
                raise ValueError(f"expected an observation of shape {leaf.shape}, not {part.shape}")
            parts.append(part.reshape(-1))
        return np.concatenate(parts, dtype=self.dtype, casting="unsafe")


class ActionSpace(BaseModel, frozen=True, ser_json_inf_nan="strings"):
    """The agent chooses indices from 0, or numbers in [-1, 1] along each dimension that has two bounds."""

    kind: Literal["discrete", "multi_discrete", "continuous"]
    env_shape: tuple[int, ...]
    env_dtype: str
    choices: tuple[int, ...] = ()  # for each discrete element
    low: tuple[float, ...]
    high: tuple[float, ...] = ()
    masked: bool = False
    mask_from: Literal["info", "info_if_given", "obs", "method"] = "info"
    mask_path: tuple[str | int, ...] = ("action_mask",)  # keys into the info or the observation, or the method's name

    @property
    def size(self) -> int:
        return prod(self.env_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.kind == "discrete" else (self.size,)

    @property
    def dtype(self) -> str:
        return "float32" if self.kind == "continuous" else "int64"

    @property
    def mask_size(self) -> int:
        return sum(self.choices) if self.masked else 0

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([*self.low, *self.high]).all())

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Centre, radius, low and high: an environment's action is clip(centre + radius * action, low, high)."""
        low, high = np.array(self.low), np.array(self.high)
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        centre = np.where(has_low, low, 0) + np.where(has_high, high, 0)
        both = has_low & has_high
        return np.where(both, centre / 2, centre), np.where(both, (high - low) / 2, 1), low, high

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """A row of the agent's actions for each environment, as members of the environment's space."""
        if self.kind == "continuous":
            centre, radius, low, high = self.scaling
            actions = np.minimum(np.maximum(centre + radius * actions, low), high)
            if "float" not in self.env_dtype:
                actions = np.rint(actions)
        elif any(self.low):
            actions = actions + np.array(self.low, np.int64)
        return actions.astype(self.env_dtype).reshape(len(actions), *self.env_shape)

    def encode_mask(self, mask: Any) -> np.ndarray:
        """A mask from the environment as one flat row of bools."""
        parts = [np.ravel(part) for part in _flatten(mask)] if isinstance(mask, tuple | list) else [np.ravel(mask)]
        given = np.concatenate(parts)
        if given.dtype.kind in "if" and given.min() < 0:
            raise ValueError(
                f"an action mask has 1 for allowed and 0 for forbidden, and this one holds {given.min():g}"
            )
        row = given != 0
        if len(row) != sum(self.choices):
            raise ValueError(f"an action mask needs {sum(self.choices)} entries, one for each choice, not {len(row)}")
        return row

    def allows_an_action(self, mask: np.ndarray) -> bool:
        return bool(self.rows_with_an_action(mask))

    def rows_with_an_action(self, masks: np.ndarray) -> np.ndarray:
        return np.asarray(np.logical_or.reduceat(masks, np.cumsum((0, *self.choices[:-1])), axis=-1).all(-1))


class Traits(BaseModel, frozen=True):
    """How the environment behaved when it was played before the run."""

    examined: bool = False
    copies: Literal["many", "one_per_process", "one"] = "many"  # that can be open at once
    batched: Literal["vector", "tensor"] | None = None  # one copy steps many environments
    idles: bool = False  # it spends a step on each reset, which rollouts hold as a row of weight 0
    repeats: bool = True  # a seed gives the same episode in every new process
    alike: bool = False  # and in every new copy
    remembers: bool = False  # an episode depends on earlier ones
    ends_unseen: bool = False  # no episode ended while it was played
    hooks: bool = True  # any get_state and set_state that it has are a snapshot of it
    inexact: str | None = None  # why a snapshot, restored, does not go on as the original does
    unsaved: str | None = None  # why none could be taken; a later moment may allow one
    data: dict[str, str] = {}  # a digest of each file that it read
    warnings: dict[str, str] = {}  # by kind

    @property
    def in_turn(self) -> bool:
        """Whether an evaluation uses one copy: several would, or for all that was seen might, give another figure."""
        return self.remembers or self.copies != "many" or self.ends_unseen or not self.repeats


class Spaces(BaseModel, frozen=True):
    obs: ObsSpace
    action: ActionSpace
    traits: Traits = Traits()
    others: dict[str, Traits] = {}  # of the environments for evaluation and for the test, where those differ

    @property
    def warnings(self) -> dict[str, str]:
        """One of each kind, and training's where several environments share it."""
        others = {
            kind: f"in meta.{which}_env, {text}"
            for which, one in self.others.items()
            for kind, text in one.warnings.items()
        }
        return others | self.traits.warnings

    def with_traits(self, **traits: Any) -> "Spaces":
        return self.model_copy(update={"traits": self.traits.model_copy(update=traits)})


def _flatten(nest: Any) -> list[Any]:
    return [leaf for item in nest for leaf in _flatten(item)] if isinstance(nest, tuple | list) else [nest]
