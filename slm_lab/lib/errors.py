"""The errors that a user is meant to read, and sentences that their messages share."""

import difflib
from collections.abc import Iterable

_FEW_CHOICES = 40


class LabError(Exception):
    """An error whose message is written for the user. It keeps its class when it leaves a child process."""

    from_machine = False  # whether a dead process, or a lack of memory or disk, lies behind it
    user_traceback: str | None = None  # set when it leaves a process, since its frames stay behind
    child_name: str | None = None  # of the child process that raised it, or died


class InputError(LabError, ValueError):
    """A spec, option or folder that cannot be used. Nothing has been started. The exit status is 2."""


class SpecError(InputError):
    """An input error at one key, given as a dotted path."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}" if self.path else self.cause


class RunError(LabError, RuntimeError):
    """A run that started and could not go on. The exit status is 1."""


class Diverged(RunError):
    """Training made a loss, a gradient or another of its metrics NaN or infinite."""


def needs_extra(extra: str) -> str:
    return f'needs the {extra} extra. Install it with: pip install "slm-lab[{extra}]"'


def nearest(word: object, choices: Iterable[str]) -> str | None:
    """Returns the choice that `word` most likely misspells, or None when none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    cutoff = 0.6 if len(by_lower) <= _FEW_CHOICES else 0.4
    near = difflib.get_close_matches(str(word).lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[near[0]] if near else None


def suggest(word: object, choices: Iterable[str]) -> str:
    """Returns a sentence that names the nearest valid choice, or lists the choices when none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = nearest(word, by_lower.values())
    if near:
        return f"Did you mean '{near}'?"
    if 0 < len(by_lower) <= _FEW_CHOICES:
        return f"Choose from: {', '.join(by_lower.values())}."
    return ""


def match_name(name: object, choices: Iterable[str]) -> str | None:
    """Returns the choice that `name` spells in any letter case, or None."""
    options = list(choices)
    if name in options:
        return str(name)
    folded = str(name).strip().lower()
    return next((choice for choice in options if choice.lower() == folded), None)
