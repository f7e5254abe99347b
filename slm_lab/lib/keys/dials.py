"""Numeric settings as tensors, so that one compiled kernel serves every value of them."""

import torch
from torch import Tensor

from slm_lab.lib.batch import staying
from slm_lab.lib.keys import Keys, alternatives
from slm_lab.lib.keys.schedule import Schedule


class Dials:
    """A 0-d tensor for each float and each schedule in a block of keys: `gamma`, or `clip_eps` for `clip_eps_spec`."""

    def __init__(self, keys: Keys, device: torch.device, **more: float) -> None:
        self._schedules = {name.removesuffix("_spec"): value for name, value in keys if isinstance(value, Schedule)}
        floats = {name: value for name, value in keys if _is_float(keys, name)}
        self._values = more | floats | self.scheduled(0)
        for name, value in self._values.items():
            vars(self)[name] = staying(torch.tensor(float(value), device=device))

    def __getattr__(self, name: str) -> Tensor:
        raise AttributeError(
            f"no numeric setting is named {name}. self.dials holds only floats and schedules. Read other settings "
            "from self.keys."
        )

    def scheduled(self, frame: int) -> dict[str, float]:
        return {name: schedule(frame) for name, schedule in self._schedules.items()}

    def follow_schedules(self, frame: int) -> None:
        for name, schedule in self._schedules.items():
            self.set(name, schedule(frame))

    def set(self, name: str, value: float) -> None:
        if value != self._values[name]:
            self._values[name] = value
            getattr(self, name).fill_(value)

    def get(self, name: str) -> float:
        return self._values[name]


def _is_float(keys: Keys, name: str) -> bool:
    """Returns whether a key holds a float, or an int where a float is allowed."""
    value = getattr(keys, name)
    types = alternatives(type(keys).model_fields[name].annotation)
    return isinstance(value, float) or (type(value) is int and float in types)
