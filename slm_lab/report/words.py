"""Numbers and names as a reader wants them."""

import json
import math
from collections.abc import Sequence
from typing import Any

MISSING = "\N{EN DASH}"


def number(value: float | None) -> str:
    """About four significant digits, with thousands written out."""
    if value is None or math.isnan(value):
        return MISSING
    size = abs(value)
    if 1000 <= size < 1e10:
        return f"{value:,.0f}"
    return f"{value:.1f}" if 10 <= size < 1000 else f"{value + 0.0:.3g}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def status_word(status: str) -> str:
    return "queued" if status == "waiting" else status


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def signed(value: float) -> str:
    return ("+" if value > 0 else "") + number(value)


def either(names: Sequence[str], word: str = "or") -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def setting(value: Any) -> str:
    """A value of a spec, in brief."""
    return f"{value:.4g}" if isinstance(value, float) else as_written(value)


def as_written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def short_names(paths: Sequence[str]) -> dict[str, str]:
    """For each dotted path, the shortest ending that says something and that no other path has."""

    def shortest(path: str) -> str:
        parts = path.split(".")
        vague = parts[-1] in ("name", "type", "start_val", "end_val", "start_step", "end_step") or parts[-1].isdigit()
        endings = (".".join(parts[-size:]) for size in range(2 if vague else 1, len(parts)))
        return next((end for end in endings if sum(f".{other}".endswith(f".{end}") for other in paths) == 1), path)

    return {path: shortest(path) for path in paths}
