"""Whether a `TensorEnv` keeps anything outside its state. A trace would freeze that, and a snapshot would lose it."""

import copy
import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slm_lab.env.batched.copies import Copies
from slm_lab.env.contract import BrokenContract

_CURE = "Keep all that changes in the state, and draw with torch from `generator`."


def check_purity(copies: Copies, action: Tensor) -> None:
    """For an environment that has been stepped once, which may have filled a cache."""
    env: Any = copies.env
    calls: dict[str, Callable[[torch.Generator], Any]] = {
        "step": lambda generator: env.step(copy.deepcopy(copies.state), action.clone(), generator),
        "reset": lambda generator: env.reset(copies.count, generator),
    }
    for name in ("observe", "action_mask", "info"):
        if method := getattr(env, name, None):
            calls[name] = lambda generator, method=method: method(copy.deepcopy(copies.state))  # type: ignore[misc]
    for name, call in calls.items():
        before, results = _outside(env), []
        for _ in range(2):
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                results.append(_mark(call(torch.Generator().manual_seed(1))))
            for what in (what for what, mark in _outside(env).items() if before.get(what) != mark):
                raise BrokenContract(f"{name}() changes {what}, which is not in the state. {_CURE}")
        if results[0] != results[1]:
            raise BrokenContract(f"{name}() gave two results for the same state and generator. {_CURE}")


def _outside(env: Any) -> dict[str, Any]:
    """Its attributes, those of its classes and its file, and the global generators that a kernel cannot draw from."""
    module = inspect.getmodule(type(env))
    found = {
        f"the global {name}": value
        for name, value in (vars(module) if module else {}).items()
        if not name.startswith("__") and (not hasattr(value, "__dict__") or inspect.getmodule(type(value)) is module)
    }
    for owner in (*type(env).__mro__[::-1], env):
        found |= {f"self.{name}": value for name, value in vars(owner).items() if not name.startswith("__")}
    found |= {"Python's random": random.getstate(), "NumPy's random": np.random.get_state()}
    return {name: _mark(value) for name, value in found.items()}


def _mark(value: Any, depth: int = 5) -> Any:
    """Equal for as long as the value has not changed."""
    if isinstance(value, int | float | str | np.generic):
        return repr(value)
    if isinstance(value, Tensor):
        return value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8).numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState | random.Random | torch.Generator):
        return _mark(value.getstate() if isinstance(value, random.Random) else value.get_state())
    if not depth or inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value):
        return None
    parts = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
    return [_mark(part, depth - 1) for part in (parts.values() if isinstance(parts, dict) else parts)]
