"""The `search` block as written: paths, each with a space of values."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from slm_lab.lib.errors import SpecError, match_name, suggest
from slm_lab.lib.keys.search_block import entries

# What each space takes. `randint` leaves its high out, and `qrandint` includes it.
SPACES = {
    "grid_search": (),
    "choice": (),
    "uniform": ("low", "high"),
    "loguniform": ("low", "high"),
    "quniform": ("low", "high", "step"),
    "randint": ("low", "high"),
    "lograndint": ("low", "high"),
    "qrandint": ("low", "high", "step"),
    "normal": ("mean", "std"),
}
_ALIASES = {"grid": "grid_search", "randn": "normal"}
_TAIL = 1e-6  # of a normal distribution, at each end, that is never drawn


@dataclass(frozen=True)
class Dimension:
    """A sampler draws a number for each dimension, which `value` turns into what the spec gets."""

    path: str
    space: str
    arguments: tuple[Any, ...]

    @property
    def key(self) -> str:
        return f"search.{self.path}__{self.space}"

    @property
    def steps(self) -> int | None:
        """How many values it has, where draws count them from 0."""
        if self.space in ("grid_search", "choice"):
            return len(self.arguments)
        if self.space == "randint":
            return int(self.arguments[1] - self.arguments[0])
        if self.space in ("quniform", "qrandint"):
            low, high, step = self.arguments
            return math.floor(high / step + 1e-9) - math.ceil(low / step - 1e-9) + 1
        return None

    def value(self, draw: float) -> Any:
        """`draw` is a whole number below `steps`, or without those a share of the way from 0 to 1."""
        if self.space in ("grid_search", "choice"):
            return self.arguments[int(draw)]
        first, second, *step = self.arguments
        if self.space == "randint":
            return first + int(draw)
        if step:  # multiples of the step, as in Ray Tune
            return round((math.ceil(first / step[0] - 1e-9) + int(draw)) * step[0], 12)
        if self.space == "normal":
            return NormalDist(first, second).inv_cdf(min(max(draw, _TAIL), 1 - _TAIL))
        value = first + draw * (second - first) if self.space == "uniform" else first * (second / first) ** draw
        return min(int(value), second - 1) if self.space == "lograndint" else min(max(value, first), second)

    def trial_values(self) -> list[Any]:
        """Values that are all valid only if every value is. For a normal, those near its mean stand for the rest."""
        if self.space in ("grid_search", "choice"):
            return list(self.arguments)
        if self.steps:
            return [self.value(draw) for draw in sorted({0, min(1, self.steps - 1), self.steps - 1})]
        return [self.value(draw) for draw in ((0.5, 0.47) if self.space == "normal" else (0, 1, 1 / math.pi))]


def read_dimensions(block: Any) -> list[Dimension]:
    if not (found := list(entries(block)) if isinstance(block, dict) else []):
        raise SpecError("search", 'should give paths to search, as in {"agent.algorithm.gamma__uniform": [0.9, 0.999]}')
    dimensions: dict[str, Dimension] = {}
    for key, arguments in found:
        if "__" not in (last := key.rpartition(".")[2]):
            named = max((name for name in SPACES if last.endswith(f"_{name}")), key=len, default=None)
            meant = f"{last.removesuffix(f'_{named}')}__{named or 'choice'}"
            raise SpecError(f"search.{key}", f"needs two underscores and a space, as in '{meant}'")
        path, _, space = key.rpartition("__")
        if (dimension := _dimension(path, space, arguments)).path.lower() in dimensions:
            raise SpecError(dimension.key, "this path is searched twice")
        dimensions[dimension.path.lower()] = dimension
    return list(dimensions.values())


def _dimension(path: str, written: str, arguments: Any) -> Dimension:
    key, known = f"search.{path}__{written}", match_name(written, [*SPACES, *_ALIASES])
    if known is None:
        raise SpecError(key, f"'{written}' is not a search space. {suggest(written, SPACES)}")
    space = _ALIASES.get(known, known)
    if not isinstance(arguments, list) or not arguments:
        raise SpecError(key, f"should be a list of {', '.join(SPACES[space]) or 'values'}")
    if not SPACES[space]:
        return Dimension(path, space, tuple(arguments))
    try:
        numbers = [math.nan if isinstance(argument, bool) else float(argument) for argument in arguments]
    except (OverflowError, TypeError, ValueError):
        numbers = []
    if len(numbers) != len(SPACES[space]) or not all(map(math.isfinite, numbers)):
        raise SpecError(key, f"should be the numbers [{', '.join(SPACES[space])}], not {arguments}")
    if space.endswith("int") and not all(number.is_integer() for number in numbers):
        raise SpecError(key, f"should be whole numbers, not {arguments}")
    dimension = Dimension(path, space, tuple(int(number) if space.endswith("int") else number for number in numbers))
    if space == "normal" and numbers[1] <= 0:
        raise SpecError(key, "its deviation must be above 0")
    if space != "normal" and numbers[0] >= numbers[1]:
        raise SpecError(key, f"its low, {numbers[0]:g}, must be below its high, {numbers[1]:g}")
    if space.startswith("log") and numbers[0] <= 0:
        raise SpecError(key, "a logarithmic range must lie above 0")
    if numbers[2:] and (numbers[2] <= 0 or (dimension.steps or 0) < 1):
        raise SpecError(key, "its step must be above 0, with a multiple between low and high")
    return dimension
