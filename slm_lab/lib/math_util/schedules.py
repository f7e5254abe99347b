"""Values that change with the frame count. Each holds `start_val` before `start_step` and `end_val` from `end_step`."""

import math


def no_decay(start_val: float, end_val: float, start_step: float, end_step: float, step: float) -> float:
    """Returns `start_val` at every step."""
    return start_val


def linear_decay(start_val: float, end_val: float, start_step: float, end_step: float, step: float) -> float:
    """Follows a straight line, falling or rising."""
    progress = _progress(start_step, end_step, step)
    return end_val if progress == 1 else start_val + (end_val - start_val) * progress


def rate_decay(
    start_val: float,
    end_val: float,
    start_step: float,
    end_step: float,
    step: float,
    decay_rate: float = 0.9,
    frequency: float = 20.0,
) -> float:
    """Multiplies by `decay_rate` `frequency` times over the span, and never falls below `end_val`."""
    progress = _progress(start_step, end_step, step)
    if progress == 0:
        return start_val
    return end_val if progress == 1 else max(start_val * decay_rate ** (frequency * progress), end_val)


def periodic_decay(
    start_val: float, end_val: float, start_step: float, end_step: float, step: float, frequency: float = 60.0
) -> float:
    """Follows a cosine that swings between `end_val` and a straight line, through `frequency` radians over the span."""
    progress = _progress(start_step, end_step, step)
    return end_val + (start_val - end_val) * (1 + math.cos(frequency * progress)) / 2 * (1 - progress)


def _progress(start_step: float, end_step: float, step: float) -> float:
    if step < start_step:
        return 0.0
    return 1.0 if step >= end_step else (step - start_step) / (end_step - start_step)
