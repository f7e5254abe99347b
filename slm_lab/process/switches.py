"""Process-wide settings that the user's code may change: the current folder, and NumPy's and PyTorch's modes."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_SETTERS: dict[str, Callable[[Any], Any]] = {
    "folder": os.chdir,
    "numpy errors": lambda errors: np.seterr(**errors),
    "gradients": lambda enabled: sys.modules["torch"].set_grad_enabled(enabled),
    "dtype": lambda dtype: sys.modules["torch"].set_default_dtype(dtype),
    "threads": lambda threads: sys.modules["torch"].set_num_threads(threads),
}


class Switches:
    """Applies the user's settings inside `with`, notes any new changes, and restores the caller's on exit."""

    def __init__(self, flipped: Mapping[str, Any] | None = None) -> None:
        self.flipped = dict(flipped or {})

    def __enter__(self) -> None:
        self._outside = _read()
        self.turn_on()

    def __exit__(self, *_: object) -> None:
        self.flipped = {name: value for name, value in _read().items() if self._outside.get(name, value) != value}
        _write({name: self._outside[name] for name in self.flipped})

    def turn_on(self) -> None:
        """Applies the user's settings, and leaves them on."""
        _write(self.flipped)


def _read() -> dict[str, Any]:
    settings: dict[str, Any] = {"folder": "", "numpy errors": np.geterr()}
    with contextlib.suppress(FileNotFoundError):  # a simulator may delete the folder that it moved into
        settings["folder"] = os.getcwd()  # noqa: PTH109
    torch = sys.modules.get("torch")
    if torch:
        settings["gradients"] = torch.is_grad_enabled()
        settings["dtype"] = torch.get_default_dtype()
        settings["threads"] = torch.get_num_threads()
    return settings


def _write(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        with contextlib.suppress(FileNotFoundError):
            _SETTERS[name](value)
