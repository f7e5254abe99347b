"""Formatting numbers, names and lists for pages and printed results."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from slm_lab.lib.stats import Interval

MISSING = "\N{EN DASH}"


def number(value: float | None) -> str:
    """Returns a value to about four significant digits, with thousands written out."""
    if value is None or math.isnan(value):
        return MISSING
    size = abs(value)
    if 1000 <= size < 1e10:
        return f"{value:,.0f}"
    if 10 <= size < 1000:
        return f"{value:.1f}"
    return f"{value:z.3g}"


def percent(share: float) -> str:
    """Returns a whole percentage, with a decimal where that would read as none or all and is not."""
    digits = 1 if 0.0005 <= min(share, 1 - share) < 0.01 else 0
    return f"{share:.{digits}%}"


def told_apart(values: Sequence[float]) -> list[str]:
    """Returns the values with as many more digits as it takes for those that differ to look different."""
    distinct = len({f"{value:z.12g}" for value in values})
    texts = [number(value) for value in values]
    digits = max(4, len(f"{min(max(map(abs, values)), 1e10):.0f}") + 1)
    while len({float(text.replace(",", "")) for text in texts}) < distinct:
        texts = [f"{value:z,.{digits}g}" for value in values]
        digits += 1
    return texts


def interval_texts(interval: Interval) -> list[str]:
    """Returns the mean and both ends of its interval, or the mean alone if there is no interval or it has no width."""
    mean, low, high = interval
    if low is None or high is None or math.isclose(low, high, rel_tol=1e-6):
        return [number(mean)]
    return told_apart([mean, low, high])


def interval_ends(interval: Interval) -> str:
    """Returns the ends of an interval as "1.5 to 2.5", or an empty text if there is no interval or it has no width."""
    return " to ".join(interval_texts(interval)[1:])


def with_interval(interval: Interval) -> str:
    """Returns a text such as "2 (1.5 to 2.5)"."""
    mean = interval_texts(interval)[0]
    ends = interval_ends(interval)
    return f"{mean} ({ends})" if ends else mean


def with_named_interval(interval: Interval) -> str:
    """Returns a text such as "2 (95% interval 1.5 to 2.5)"."""
    mean = interval_texts(interval)[0]
    ends = interval_ends(interval)
    return f"{mean} (95% interval {ends})" if ends else mean


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def status_word(status: str) -> str:
    return "queued" if status == "waiting" else status


def tally(words: Iterable[str]) -> str:
    """Returns how often each word occurs, such as "3 finished, 1 failed"."""
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).most_common())


def trial_name(trial: int | None) -> str:
    """Returns the name of a search's trial. None stands for the spec without any searched value."""
    return "the unsearched spec" if trial is None else f"trial {trial}"


def one_line(text: str) -> str:
    """Returns the text with a space in place of each line break and control character."""
    return "".join(character if character.isprintable() else " " for character in text)


def upper_first(text: str) -> str:
    return text[0].upper() + text[1:]


def with_article(noun: str) -> str:
    return f"{'an' if noun[0].lower() in 'aeio' else 'a'} {noun}"


def and_list(names: Sequence[str]) -> str:
    """Returns a list in words, such as "a, b and c"."""
    return _in_words(names, "and")


def or_list(names: Sequence[str]) -> str:
    """Returns a list in words, such as "a, b or c"."""
    return _in_words(names, "or")


def _in_words(names: Sequence[str], conjunction: str) -> str:
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def at_most(limit: int, names: list[str], rest: str = "") -> list[str]:
    """Returns the first `limit` names, followed by `rest` or else a count of the others."""
    if len(names) <= limit:
        return names
    return [*names[:limit], rest or f"{len(names) - limit:,} more"]


def setting(value: Any) -> str:
    """Returns a value of a spec, with a float rounded to four significant digits."""
    return f"{value:.4g}" if isinstance(value, float) else as_written(value)


def as_written(value: Any) -> str:
    """Returns a value as a user would type it after `--set KEY=`."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def short_names(paths: Sequence[str]) -> dict[str, str]:
    """Returns, for each dotted path, the shortest ending that says something and that no other path has."""

    def shortest(path: str) -> str:
        parts = path.split(".")
        vague = parts[-1] in ("name", "type", "start_val", "end_val", "start_step", "end_step") or parts[-1].isdigit()
        for size in range(2 if vague else 1, len(parts)):
            ending = ".".join(parts[-size:])
            if sum(f".{other}".endswith(f".{ending}") for other in paths) == 1:
                return ending
        return path

    return {path: shortest(path) for path in paths}
