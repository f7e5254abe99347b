"""Decides whether observations need float64, because float32 would lose their variation or their range."""

from collections.abc import Iterable

import numpy as np

from slm_lab.env.contract import BrokenContract
from slm_lab.lib.notices import warn
from slm_lab.lib.spaces import Floats

ROUNDED = "rounding of"  # a kind of warning
_ROUNDING = 2.0**-24  # of float32, as a share of a value
_NOISE = 1e-14  # variation below this share of a value is float64's own rounding
_SMALLEST = 1e-30  # size that float32 can be trusted to standardise
_LARGEST = 1e30
_LARGEST_OF_ALL = 1e150  # beyond this, a variance overflows float64
LARGEST_INTEGER = 2**53  # up to which float64 holds every integer


class ValueRange:
    """The lowest and highest finite value of each component so far."""

    def __init__(self) -> None:
        self.low = np.array(np.nan)
        self.high = np.array(np.nan)
        self.is_rounded = np.array(False)  # where float32 would have changed some value

    def add(self, rows: np.ndarray) -> None:
        """Takes values [N, ...], with N at least 1."""
        rows = np.where(np.isfinite(rows), rows, np.nan).astype(float, copy=False)
        self.low = np.fmin(self.low, np.fmin.reduce(rows))
        self.high = np.fmax(self.high, np.fmax.reduce(rows))
        with np.errstate(over="ignore"):
            self.is_rounded = self.is_rounded | (abs(rows.astype(np.float32) - rows) > 0).any(0)

    @property
    def size(self) -> np.ndarray:
        return np.asarray(np.maximum(abs(self.low), abs(self.high)))

    def loses(self, share: float) -> bool:
        """Returns whether float32 would lose more than this share of the variation of some component."""
        size = self.size
        is_blurred = _ROUNDING * size > share * (self.high - self.low)
        is_extreme = (size < _SMALLEST) | (size > _LARGEST)
        return bool((self.is_rounded & self._varies() & (is_blurred | is_extreme)).any())

    def needs_float64(self, may_be_wide: bool) -> bool:
        """Returns whether rows should be float64.

        If the values `may_be_wide`, a component that has not varied is judged by its size, as if it varied by 1.
        """
        size = self.size
        if np.isnan(size).all():
            return may_be_wide
        if (size > _LARGEST_OF_ALL).any():
            raise BrokenContract(
                f"an observation reaches {np.nanmax(size):g}, but only values up to {_LARGEST_OF_ALL:g} can be "
                "standardised. Scale the observation down."
            )
        share = 1e-3
        is_large = _ROUNDING * size > share
        is_tiny = (size > 0) & (size < _SMALLEST)
        is_suspect = ~self._varies() & (is_large | is_tiny)
        return self.loses(share) or (may_be_wide and bool(is_suspect.any()))

    def _varies(self) -> np.ndarray:
        return np.asarray(self.high > self.low + _NOISE * self.size)


def floats_for(parts: Iterable[np.ndarray]) -> Floats:
    """Returns the dtype that the parts of a single observation call for."""
    floats: Floats = "float32"
    for part in parts:
        if part.dtype.kind not in "iuf" or np.can_cast(part.dtype, np.float32):
            continue
        values = ValueRange()
        values.add(part[None])
        if np.isfinite(part).any() and values.needs_float64(may_be_wide=True):
            floats = "float64"
        if part.dtype.kind != "f" and (values.size > LARGEST_INTEGER).any():
            step = np.spacing(values.size.max())
            warn(
                ROUNDED,
                f"an observation reaches {values.size.max():g}, which even float64 rounds to a multiple of {step:g}. "
                "If smaller changes matter, subtract a constant from the observation in the environment.",
            )
    return floats
