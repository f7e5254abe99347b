"""Breaking a name into lines, for tables and figures."""

import re
from collections.abc import Callable

Measure = Callable[[str], float]  # gives the width of a line

# Where a line may end, from the best place to the worst. "1e-3" and "a = 1" stay whole if they fit.
_SPACE = r"(?<=[^=] )(?!=)"
_PUNCTUATION = r"(?<=[ /_=:;])|(?<=[,.])(?!\d)|(?<=\w-)(?!\d)"
_CAPITAL = r"(?<=[a-z])(?=[A-Z])"
_ANYWHERE = r"(?<=.)"
_BREAKS = (_SPACE, _PUNCTUATION, _CAPITAL, _ANYWHERE)


def wrap(text: str, room: float, measure: Measure = len) -> list[str]:
    """Returns lines that are no wider than `room`. A word is broken only if it cannot fit on a line of its own."""
    lines = [""]
    for piece in _pieces(text, room, measure):
        if lines[-1] and measure((lines[-1] + piece).rstrip()) > room:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]


def words(text: str) -> list[str]:
    """Returns the parts of a text that lie between its spaces and punctuation."""
    return [word for part in re.split(_PUNCTUATION, text) for word in part.split()]


def widest_word(text: str, measure: Measure) -> float:
    """Returns the least room in which `wrap` breaks the text only at spaces and punctuation."""
    return max(map(measure, words(text)), default=0)


def _pieces(text: str, room: float, measure: Measure, level: int = 0) -> list[str]:
    if level == len(_BREAKS) or measure(text.rstrip()) <= room:
        return [text]
    parts = filter(None, re.split(_BREAKS[level], text))
    return [piece for part in parts for piece in _pieces(part, room, measure, level + 1)]
