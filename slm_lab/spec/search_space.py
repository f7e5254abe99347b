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
        """The number of values, which draws count from 0, or None if draws are continuous."""
        if self.space in ("grid_search", "choice"):
            return len(self.arguments)
        if self.space == "randint":
            return int(self.arguments[1] - self.arguments[0])
        if self.space in ("quniform", "qrandint"):
            low, high, step = self.arguments
            return math.floor(high / step + 1e-9) - math.ceil(low / step - 1e-9) + 1
        return None

    def value(self, draw: float) -> Any:
        """Returns the value for a draw: a whole number below `steps`, or a fraction from 0 to 1 if `steps` is None."""
        if self.space in ("grid_search", "choice"):
            return self.arguments[int(draw)]
        if self.space == "normal":
            return NormalDist(*self.arguments).inv_cdf(min(max(draw, _TAIL), 1 - _TAIL))
        low, high, *step = self.arguments
        if self.space == "randint":
            return low + int(draw)
        if step:  # multiples of the step, as in Ray Tune
            return round((math.ceil(low / step[0] - 1e-9) + int(draw)) * step[0], 12)
        value = low + draw * (high - low) if self.space == "uniform" else low * (high / low) ** draw
        return min(int(value), high - 1) if self.space == "lograndint" else min(max(value, low), high)

    def trial_values(self) -> list[Any]:
        """Returns a few values to check: if these are valid, all are. For a normal, they are near the mean."""
        if self.space in ("grid_search", "choice"):
            return list(self.arguments)
        if self.steps:
            return [self.value(draw) for draw in sorted({0, min(1, self.steps - 1), self.steps - 1})]
        draws = (0.5, 0.47) if self.space == "normal" else (0, 1, 1 / math.pi)
        return [self.value(draw) for draw in draws]


def read_dimensions(block: Any) -> list[Dimension]:
    searched = list(entries(block)) if isinstance(block, dict) else []
    if not searched:
        raise SpecError("search", 'should give paths to search, as in {"agent.algorithm.gamma__uniform": [0.9, 0.999]}')
    dimensions: dict[str, Dimension] = {}
    for key, arguments in searched:
        name = key.rpartition(".")[2]
        if "__" not in name:
            suffix = max((space for space in SPACES if name.endswith(f"_{space}")), key=len, default="choice")
            example = f"{name.removesuffix(f'_{suffix}')}__{suffix}"
            raise SpecError(
                f"search.{key}", f"should end with two underscores and the name of a search space, as in '{example}'"
            )
        path, _, space = key.rpartition("__")
        dimension = _dimension(path, space, arguments)
        if path.lower() in dimensions:
            raise SpecError(dimension.key, "this path is searched twice")
        dimensions[path.lower()] = dimension
    return list(dimensions.values())


def _dimension(path: str, written: str, arguments: Any) -> Dimension:
    key = f"search.{path}__{written}"
    known = match_name(written, [*SPACES, *_ALIASES])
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
    dimension = Dimension(path, space, tuple(map(int, numbers) if space.endswith("int") else numbers))
    if space == "normal" and numbers[1] <= 0:
        raise SpecError(key, "the standard deviation must be above 0")
    if space != "normal" and numbers[0] >= numbers[1]:
        raise SpecError(key, f"the lower bound, {numbers[0]:g}, must be below the upper bound, {numbers[1]:g}")
    if space.startswith("log") and numbers[0] <= 0:
        raise SpecError(key, "a logarithmic range must lie above 0")
    if "step" in SPACES[space] and (numbers[2] <= 0 or (dimension.steps or 0) < 1):
        raise SpecError(key, "the step must be above 0, and at least one multiple of it must lie between the bounds")
    return dimension
