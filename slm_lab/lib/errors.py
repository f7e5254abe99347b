"""The two errors that a user is meant to read."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A spec, option or folder that cannot be used. Nothing has been started. The exit status is 2."""


class SpecError(InputError):
    """An input error at one key, given as a dotted path."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}" if self.path else self.cause


class RunError(RuntimeError):
    """A run that started and could not go on. The exit status is 1."""


def needs_extra(extra: str) -> str:
    return f'needs the {extra} extra. Install it with: pip install "slm-lab[{extra}]"'


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid choice, or the choices when none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    few = len(by_lower) <= 40
    near = difflib.get_close_matches(str(word).lower(), by_lower, n=1, cutoff=0.6 if few else 0.4)
    if near:
        return f"Did you mean '{by_lower[near[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}." if few and by_lower else ""


def match_name(name: object, choices: Iterable[str]) -> str | None:
    """The choice that `name` spells, in any letter case."""
    options = list(choices)
    if name in options:
        return str(name)
    return next((choice for choice in options if choice.lower() == str(name).strip().lower()), None)
