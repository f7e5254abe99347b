"""The number of steps that the checks may take, and a count of the steps that they have taken."""

import sys
from typing import NamedTuple

from slm_lab.lib.spaces import Traits

_MOST_PLAYS = 15  # after the first, where every check finds something to look into
_SPARE_STEPS = 21  # that some of those plays take beyond their length
_SHORTEST_FIRST_PLAY = 30  # steps, however small the budget
FEWEST_STEPS = 3  # of any other play


class Budget(NamedTuple):
    steps: int  # of each play, unless an episode is longer
    resets: int  # before it is asked whether they have changed anything
    seconds: float  # after which a slow environment is let off the rest of either
    total: int = sys.maxsize  # steps of all the plays

    @property
    def first_steps(self) -> int:
        return max(min(self.steps, self.total // 3), _SHORTEST_FIRST_PLAY)

    @property
    def steps_to_an_end(self) -> int:
        """The most steps of the first play, which goes on until an episode ends."""
        return max(min(self.steps + LONG.steps, self.total // 2), self.first_steps)

    def later_steps(self, first_play: int) -> int:
        """Returns the length of the plays after the first. It takes in the first step of a new episode, if it can."""
        wanted = first_play + 2 if first_play > self.first_steps else first_play
        return max(min(wanted, (self.total - first_play - _SPARE_STEPS) // _MOST_PLAYS), FEWEST_STEPS)

    def steps_in_all(self, traits: Traits) -> int:
        """Returns the steps of a check that finds nothing amiss."""
        length = traits.episode_length or sys.maxsize
        first_play = min(max(length, self.first_steps), self.steps_to_an_end)
        steps = self.later_steps(first_play)
        seeds = 2 * steps + (2 * FEWEST_STEPS if steps < length else 0)
        copies = steps + steps_beside(steps)
        history = 4 * steps
        snapshots = 2 * steps + steps // 2 + 3
        return first_play + steps + seeds + copies + history + snapshots


SHORT = Budget(200, 30, 0.3)
LONG = Budget(2000, 300, 1.5)
_taken = 0


def steps_beside(steps: int) -> int:
    """Returns the steps of a copy that is played beside another, and is closed before that one's last."""
    return min(steps * 3 // 4, steps - 2)


def count_steps(steps: int) -> None:
    global _taken
    _taken += steps


def take_count() -> int:
    """Returns the steps that this process's checks have taken since it was last asked."""
    global _taken
    steps = _taken
    _taken = 0
    return steps
