"""A Lagrange multiplier, steered by a proportional-integral controller (Stooke et al. 2020) whose gains have no units.

Its error is the recent episodes' mean excess over the limit, in their own root-mean-square distance from the limit.
Its time is counted in *responses*: the frames that a learner takes to answer a new multiplier.
"""

import math
from collections.abc import Sequence
from typing import Any

from slm_lab.lib.objective import LARGEST_MULTIPLIER, Bounds

_PROPORTIONAL = 1.0
_INTEGRAL = 1.5  # for each response
_SMALL = 0.5  # below which the multiplier moves by steps, and above which by factors
_MEAN_SPAN = 0.3  # the responses over which episodes count toward the mean
_SCALE_SPAN = 1.0  # and toward the unit of the error
_MARGIN = 0.1  # of that unit, by which it aims inside the limit, or half of all evaluations would break it
_FAR_INSIDE = -0.5  # an error at which a multiplier of 0 stays there, however the error changes
_FEWEST_EPISODES = 10  # in a response, or the luck of a few would swing the multiplier


class Controller:
    """Gives the multiplier of one bound.

    The proportional term acts on changes of the error. So an untrained policy's first excess brings no jump, which
    would teach it to do nothing before it has found the reward.
    """

    def __init__(self) -> None:
        self.output = 0.0
        self.error: float | None = None
        self.has_room = False  # whether any episode has been inside the bound, and not just on it

    def step(self, error: float, responses: float) -> float:
        """Returns the multiplier after an `error`, which is positive beyond the bound, has lasted so long."""
        change = 0.0 if self.error is None else error - self.error
        self.error = error
        if self.output or error > _FAR_INSIDE:
            self.output += _PROPORTIONAL * change + _INTEGRAL * error * responses
        self.output = min(max(self.output, 0.0), math.log1p(LARGEST_MULTIPLIER / _SMALL))
        return _SMALL * math.expm1(self.output)


class FadingMean:
    """The mean of values whose weights fade with time. It keeps its value while none comes."""

    def __init__(self) -> None:
        self.mean = 0.0
        self.weight = 0.0

    def add(self, values: Sequence[float], fading: float) -> None:
        self.weight = self.weight * math.exp(-fading) + len(values)
        if values:
            self.mean += (math.fsum(values) - len(values) * self.mean) / self.weight


class Multiplier:
    """One constraint's multiplier. `value` is positive if the metric must fall, and negative if it must rise."""

    def __init__(self, bounds: Bounds, response_frames: int, num_envs: int) -> None:
        self.response_frames = response_frames
        self.num_envs = num_envs
        self.limits = {sign: limit for sign, limit in ((1, bounds.at_most), (-1, bounds.at_least)) if limit is not None}
        self.width = self.limits.get(1, math.inf) - self.limits.get(-1, -math.inf)
        self.controllers = {sign: Controller() for sign in self.limits}
        self.squares = {sign: FadingMean() for sign in self.limits}  # of the episodes' distances from each limit
        self.metric = FadingMean()
        self.length = FadingMean()
        self.value = 0.0

    def update(self, episodes: Sequence[tuple[float, int]], frames: int, steers: bool = True) -> None:
        """Updates the multiplier after `frames` more frames, from the metric and length of each episode that ended."""
        if not (episodes or self.length.mean):  # the metric is not known until an episode has ended
            return
        values = [value for value, _ in episodes]
        length = self.length.mean or episodes[0][1]
        responses = frames / max(self.response_frames, length * max(_FEWEST_EPISODES, 2 * self.num_envs), frames)
        self.length.add([length for _, length in episodes], responses / _MEAN_SPAN)
        self.metric.add(values, responses / _MEAN_SPAN)
        self.value = 0.0
        is_fresh = self.metric.weight > math.exp(-1 / _MEAN_SPAN)  # an episode has ended within about one response
        for sign, limit in self.limits.items():
            self.squares[sign].add([(value - limit) ** 2 for value in values], responses / _SCALE_SPAN)
            excess = sign * (self.metric.mean - limit)
            unit = max(math.sqrt(self.squares[sign].mean), abs(excess)) or 1.0
            controller = self.controllers[sign]
            controller.has_room |= any(sign * (value - limit) < 0 for value in values)
            margin = min(_MARGIN, (self.width / 4 if controller.has_room else max(excess, 0.0)) / unit)
            if steers:
                self.value += sign * controller.step(excess / unit + margin, responses if is_fresh else 0.0)

    def _parts(self) -> list[Any]:
        return [self.metric, self.length, *self.squares.values(), *self.controllers.values()]

    def state_dict(self) -> dict[str, Any]:
        return {"value": self.value, "parts": [dict(vars(part)) for part in self._parts()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.value = state["value"]
        for part, saved in zip(self._parts(), state["parts"], strict=True):
            vars(part).update(saved)
