"""Whether a method of a `TensorEnv` is a pure function, as compiling and snapshots assume.

The method is called twice with equal arguments. Whatever the user's code can read is noted as that code runs, so
anything that the first call changed shows in the second, wherever it is kept and whatever its type.
"""

import gc
import hashlib
import inspect
import random
import sys
import warnings
from abc import ABC
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from slm_lab.env.contract import BrokenContract
from slm_lab.process.file_watch import is_library_file, is_user_defined

_HINT = "Keep everything that changes in the state, and draw random numbers with torch from `generator`."
_ABC_CACHE = type(vars(ABC)["_abc_impl"])  # which `isinstance` fills, and the garbage collector empties
_DEPTH = 16  # of references that are followed


def check_pure(env: Any, method: str, arguments: Callable[[], tuple[Any, ...]]) -> None:
    """Refuses a method that changes anything but its arguments, or draws numbers that its generator does not decide."""
    first = _WatchedCall(env, method, arguments())
    second = _WatchedCall(env, method, arguments())
    for name, fingerprint in first.variables.items():
        if second.variables.get(name, fingerprint) != fingerprint:
            raise BrokenContract(f"{method}() changes {name}, which is not in the state. {_HINT}")
    if second.replaced and method != "reset":  # a trace would go on reading the old tensor
        raise BrokenContract(f"{method}() changes self.{second.replaced[0]}, which is not in the state. {_HINT}")
    if first.result != second.result:
        raise BrokenContract(f"{method}() gave two results for the same state and generator. {_HINT}")
    if first.entropy != second.entropy:
        raise BrokenContract(f"{method}() makes a random generator without a seed. {_HINT}")
    if second.seeds_torch:
        raise BrokenContract(
            f"{method}() seeds or creates a torch generator, which a compiled step would not repeat. Draw constant "
            "values in the constructor, and all other random numbers from `generator`."
        )


class _WatchedCall(TorchFunctionMode):
    """One call of a method, with fingerprints of its result and of each variable as the call first met it."""

    def __init__(self, env: Any, method: str, arguments: tuple[Any, ...]) -> None:
        super().__init__()
        self.variables: dict[str, Any] = {}
        self.entropy: list[Any] = []  # what came from Python's `random` module, through which NumPy seeds too
        self.seeds_torch = False
        self._generators = (None, torch.default_generator, arguments[-1])
        self._seen: dict[int, Any] = {id(env): env}
        self._modules = {cls.__module__ for cls in type(env).__mro__}

        self._note("Python's random", random.getstate())
        self._note("NumPy's random", np.random.get_state())
        attributes = dict(vars(env))
        for owner in (env, *type(env).__mro__):
            for name, value in vars(owner).items():
                if not name.startswith("__"):
                    self._note(f"self.{name}", value)

        profiler = sys.getprofile()
        with torch.random.fork_rng(devices=[]), torch.no_grad(), self:
            sys.setprofile(self._on_event)
            try:
                result = getattr(env, method)(*arguments)
            finally:
                sys.setprofile(profiler if callable(profiler) else None)
        self.result = _fingerprint(result, {})
        tensors = {name: value for name, value in attributes.items() if isinstance(value, Tensor)}
        self.replaced = [name for name, tensor in tensors.items() if vars(env).get(name) is not tensor]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.seeds_torch |= all(kwargs.get("generator") is not generator for generator in self._generators)
        return func(*args, **kwargs)

    def _on_event(self, frame: FrameType, event: str, value: Any) -> None:
        if event == "c_call" and isinstance(value.__self__, torch.Generator):
            self.seeds_torch |= value.__name__ in ("manual_seed", "seed", "set_state")
        elif event == "return" and frame.f_globals is vars(random):
            self.entropy.append(_fingerprint([value, frame.f_locals.get("self")], {}))
        elif event == "call" and self._is_users(frame):
            for name, variable in _variables_of(frame):
                self._note(name, variable)

    def _is_users(self, frame: FrameType) -> bool:
        return frame.f_globals.get("__name__") in self._modules or not is_library_file(frame.f_code.co_filename)

    def _note(self, name: str, value: Any) -> None:
        if name not in self.variables:
            self.variables[name] = _fingerprint(value, self._seen)


def _variables_of(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """Yields the arguments of a function that is starting, its closure, and all in modules that its code names."""
    code = frame.f_code
    for name, value in frame.f_locals.items():
        if not isinstance(value, Tensor):  # it may not have been filled yet
            yield f"{name} in {code.co_name}()", value
    modules = [sys.modules[name] for name in code.co_names if name in sys.modules]  # which it may import itself
    namespaces = [frame.f_globals, *map(vars, modules)]
    for namespace in namespaces:
        for name in filter(namespace.__contains__, code.co_names):
            value = namespace[name]
            if not inspect.ismodule(value):
                yield f"{namespace.get('__name__')}.{name}", value
            elif all(vars(value) is not known for known in namespaces):
                namespaces.append(vars(value))


def _fingerprint(value: Any, seen: dict[int, Any], depth: int = _DEPTH) -> Any:
    """Returns something that stays equal for as long as the value does not change. What is in `seen` is left out."""
    if isinstance(value, int | float | str | bytes | np.generic):
        return repr(value)
    if id(value) in seen or not depth or value is None or isinstance(value, ModuleType | _ABC_CACHE):
        return None
    seen[id(value)] = value
    if isinstance(value, Tensor):
        flat = value.detach().cpu().to_dense().flatten()
        value = flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hashlib.sha256(value.tobytes()).digest()
    return [_fingerprint(part, seen, depth - 1) for part in _parts_of(value)]


def _parts_of(value: Any) -> list[Any]:
    """Returns what an object holds: what it would give to `pickle`, or else whatever it refers to."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) is dict:
        return [*value, *value.values()]
    if inspect.isclass(value) or inspect.isfunction(value):
        if not is_user_defined(value):
            return []
        return [part for name, part in vars(value).items() if not name.startswith("__")]
    if inspect.isgenerator(value):
        return [inspect.getgeneratorlocals(value), getattr(value.gi_frame, "f_lasti", None)]
    try:
        with warnings.catch_warnings(action="ignore"):
            reduced = value.__reduce_ex__(4)
    except Exception:
        return [repr(value), *gc.get_referents(value)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
