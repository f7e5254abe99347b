"""Converts an object's attributes to plain data and back. Unlike pickle, restoring imports and calls nothing."""

import dis
import inspect
import io
import os
import random
import re
import sys
import types
import zlib
from collections import OrderedDict, deque
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from pathlib import PurePath
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from slm_lab.lib.secrets import masked, possible_secrets
from slm_lab.runs.run_data import run_data

_MOST_VALUES = 500_000
_MOST_BYTES = 64_000_000
_SCALARS = {type(None), bool, int, float, str}
_SEQUENCES = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}
_MAPPINGS = {cls.__name__: cls for cls in (dict, OrderedDict)}
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")}
_FIXED = (type, types.ModuleType, types.BuiltinFunctionType, np.ufunc, np.dtype, PurePath, range, slice, EnvSpec)
# Classes, by how their full names begin, that hold nothing of an episode. A fresh environment's own will serve.
_TOOLS = (
    *("logging.", "loguru.", "structlog.", "tqdm.", "rich.console.", "_csv.writer", "re.Pattern"),
    *("torch.utils.tensorboard.", "tensorboardX.", "wandb.", "slm_lab.process.streams."),
    *("_thread.lock", "_thread.RLock", "multiprocessing.synchronize.Lock", "multiprocessing.synchronize.RLock"),
    "concurrent.futures._base.Executor",
)
# Classes that look plain, and stand for something outside: a thread, a process or a temporary file.
_HANDLES = ("threading.Thread", "queue.", "subprocess.", "multiprocessing.", "concurrent.", "asyncio.", "tempfile.")
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.FileIO)
_HEAP_TYPE = 1 << 9


class Opaque(Exception):
    """State cannot be saved or restored. `cause` is a clause, and `hint` is a sentence without its full stop."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(f"{cause}. {hint}" if hint else cause)
        self.cause = cause
        self.hint = hint


class Saver:
    """Turns values into tuples (kind, contents, number). An object that is met again is saved as its number alone."""

    def __init__(self, layers: list[Any]) -> None:
        self.layers = {id(layer) for layer in layers}
        self.seen: dict[int, tuple[int, Any]] = {}
        self.arrays: list[np.ndarray] = []
        self.values = self.nbytes = 0

    def save(self, value: Any) -> Any:
        self.values += 1
        if self.values > _MOST_VALUES or self.nbytes > _MOST_BYTES:
            raise Opaque("the attributes are too large to save")
        if type(value) in (str, bytes) and len(value) >= 6:
            return self._save_text(value)
        if type(value) in _SCALARS or (isinstance(value, np.generic) and value.dtype.kind in "biufcU"):
            return value
        is_fixed = id(value) in self.layers or isinstance(value, _FIXED) or _is_a_tool(value)
        if is_fixed or _is_stateless_function(value, self.layers) or _is_a_table_or_weights(value):
            return ("fixed", _label(value))
        if isinstance(value, Enum):
            return ("enum", type(value).__name__, value.name)
        return self._save_object(value)

    def _save_object(self, value: Any) -> Any:
        if id(value) in self.seen:
            return ("same", self.seen[id(value)][0])
        number = len(self.seen)
        self.seen[id(value)] = number, value  # which keeps it alive, so that no other value gets its id
        return (*self._contents(value), number)

    def save_attributes(self, owner: Any) -> dict[str, Any]:
        saved = {}
        for name, value in vars(owner).items():
            try:
                saved[name] = self.save(value)
            except Opaque as reason:
                raise Opaque(reason.cause, _attribute_hint(name)) from None
            except TypeError:  # a table of lists, or a tensor of a dtype that NumPy lacks
                raise Opaque("an attribute is not plain data", _attribute_hint(name)) from None
        return saved

    @cached_property
    def _secrets(self) -> re.Pattern[str]:
        return possible_secrets()

    def _save_text(self, text: str | bytes) -> Any:
        """Saves a path into the run's data so that it survives a move. A secret must be in a fresh environment too."""
        data = run_data()
        path = data.portable(text) if data and isinstance(text, str) else None
        if path:
            return ("path", *path)
        if self._secrets.search(_as_text(text)):
            return ("fixed", _label(text))
        return text if isinstance(text, str) else self._save_object(text)

    def _contents(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if kind is np.ndarray and value.dtype.kind in "biufcUS":
            if any(np.may_share_memory(value, other) for other in self.arrays[-200:] if _owner(value) is _owner(other)):
                raise Opaque("two arrays are views of the same memory")
            self.arrays.append(value)
            self.nbytes += value.nbytes
            return "array", value.copy()
        torch = sys.modules.get("torch")
        if torch and kind is torch.Tensor and value.is_cpu and not value.requires_grad and value._base is None:
            return "tensor", value.detach().numpy().copy()
        if torch and kind is torch.Generator:
            return "torch generator", (str(value.device), value.get_state().numpy())
        if kind is bytes:
            return "bytes", np.frombuffer(value, np.uint8)
        if kind in _SEQUENCES.values():
            return kind.__name__, [self.save(item) for item in value]
        if kind is deque:
            return "deque", [self.save(item) for item in value], value.maxlen
        if kind in _MAPPINGS.values():
            return kind.__name__, [(self.save(key), self.save(item)) for key, item in value.items()]
        if kind is np.random.Generator:
            return "generator", value.bit_generator.state
        if kind is np.random.RandomState:
            return "legacy generator", value.get_state(legacy=False)
        if kind is random.Random:
            return "python generator", value.getstate()
        if isinstance(value, _FILES) and not value.writable():
            with suppress(OSError):  # as for a pipe, or for text that is being read with `next`
                return "file", (_fingerprint(value), str(value.tell()))  # a place in text may exceed 64 bits
        if _is_plain_object(value) and not _descends_from(kind, _HANDLES):  # type: ignore[arg-type]
            return "object", kind.__name__, {name: self.save(item) for name, item in vars(value).items()}
        raise Opaque(f"an attribute holds a {kind.__name__}")


class Restorer:
    """Rebuilds values. Their classes come from `module`, or from `live`: a fresh environment's value in that place."""

    def __init__(self, module: types.ModuleType | None) -> None:
        self.classes = vars(module) if module else {}
        self.made: dict[int, Any] = {}

    def restore(self, saved: Any, live: Any) -> Any:
        if not isinstance(saved, tuple):
            return saved
        kind, *parts = saved
        if kind == "fixed" and live is not None:
            # Checkpoints of format 1 have no label, and no migration can add one: it takes the live value to make it.
            if parts and parts[0] != _label(live):
                raise Opaque(f"an attribute held {parts[0]}, but holds something else in a new instance")
            return live
        if kind == "path":
            return f"{getattr(run_data(), parts[0])}{parts[1]}"
        if kind == "same" and parts[0] in self.made:
            return self.made[parts[0]]
        if kind == "enum" and issubclass(self._class(parts[0], live), Enum):
            return self._class(parts[0], live)[parts[1]]
        if kind in ("fixed", "same", "enum"):
            raise Opaque("a new instance lacks part of the saved state")
        number = parts[-1]
        self.made[number] = self._make(kind, parts, live)
        return self.made[number]

    def restore_attributes(self, saved: dict[str, Any], target: Any) -> None:
        vars(target).update({name: self.restore(item, vars(target).get(name)) for name, item in saved.items()})

    def _make(self, kind: str, parts: list[Any], live: Any) -> Any:
        contents = parts[0]
        if kind in _SEQUENCES or kind == "deque":
            others = list(live) if isinstance(live, list | tuple | deque) else []
            items = [self.restore(item, others[i] if i < len(others) else None) for i, item in enumerate(contents)]
            return deque(items, parts[1]) if kind == "deque" else _SEQUENCES[kind](items)
        if kind in _MAPPINGS:
            mapping = _MAPPINGS[kind]()
            for saved_key, item in contents:
                key = self.restore(saved_key, None)
                mapping[key] = self.restore(item, live.get(key) if isinstance(live, dict) else None)
            return mapping
        if kind == "object":
            cls = self._class(contents, live)
            is_reusable = type(live) is cls and not any(live is made for made in self.made.values())
            target = live if is_reusable else object.__new__(cls)
            self.made[parts[-1]] = target  # its attributes may refer to it
            self.restore_attributes(parts[1], target)
            return target
        if kind == "file":
            fingerprint, place = contents
            if not isinstance(live, _FILES) or live.closed or _fingerprint(live) != fingerprint:
                raise Opaque("a file was being read, and a new instance does not have that file open")
            live.seek(int(place))
            return live
        return _leaf(kind, contents)

    def _class(self, name: str, live: Any) -> Any:
        cls = type(live) if type(live).__name__ == name else self.classes.get(name)
        if not isinstance(cls, type):
            raise Opaque(f"the class {name} is not defined in the environment's own file")
        return cls


def _attribute_hint(name: str) -> str:
    return f"The attribute is `{name}`. Define get_state() and set_state(state) to save it yourself or to leave it out"


def _as_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value[:10_000].decode(errors="replace")


def _leaf(kind: str, contents: Any) -> Any:
    """Rebuilds an array, a tensor, bytes or a random generator from its saved contents."""
    if kind == "array":
        return contents.copy()
    if kind == "bytes":
        return contents.tobytes()
    if kind == "tensor":
        return sys.modules["torch"].from_numpy(contents.copy())
    if kind == "torch generator":
        torch = sys.modules["torch"]
        return torch.Generator(contents[0]).set_state(torch.from_numpy(contents[1].copy()))
    if kind == "generator":
        generator = np.random.Generator(_BIT_GENERATORS[contents["bit_generator"]]())
        generator.bit_generator.state = contents
        return generator
    if kind == "legacy generator":
        legacy_generator = np.random.RandomState()
        legacy_generator.set_state(contents)
        return legacy_generator
    python_generator = random.Random()
    python_generator.setstate(contents)
    return python_generator


def _label(value: Any) -> str:
    """Returns a name for a value that is not saved, in terms that survive another process and a moved folder."""
    if isinstance(value, str | bytes):
        return masked(_as_text(value))
    if isinstance(value, range | slice | np.dtype):
        return repr(value)
    if _is_a_table_or_weights(value):
        is_table = hasattr(value, "iloc")
        hashed = sys.modules["pandas"].util.hash_pandas_object(value) if is_table else value.detach().cpu()
        return f"a {type(value).__name__} ({zlib.crc32(np.asarray(hashed).tobytes()):08x})"
    if isinstance(value, _FILES):
        return "a closed file" if value.closed else "a file to write to"
    if isinstance(value, PurePath):
        return value.name if value.suffix else "a path"
    named = inspect.isroutine(value) or isinstance(value, type | np.ufunc)
    return str(getattr(value, "__name__", "a function")) if named else "an object"


def _fingerprint(file: Any) -> str:
    """Returns what tells an open file from another, in terms that survive a moved folder."""
    start = os.pread(file.fileno(), 65_536, 0)
    return f"{os.fstat(file.fileno()).st_size} bytes ({zlib.crc32(start):08x})"


def _is_a_tool(value: Any) -> bool:
    """Returns whether a value is a logger, a lock, a file that is only written to, or the like."""
    if isinstance(value, _FILES):
        return value.closed or not value.readable() or value in (sys.stdout, sys.stderr)
    return _descends_from(type(value), _TOOLS)  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _descends_from(kind: type, names: tuple[str, ...]) -> bool:
    return any(f"{base.__module__}.{base.__name__}".startswith(names) for base in kind.__mro__)


def _is_a_table_or_weights(value: Any) -> bool:
    """Returns whether a value is a pandas table or a parameter, for which only a checksum is saved."""
    package = type(value).__module__.partition(".")[0]
    return (package, type(value).__name__) in (("pandas", "DataFrame"), ("pandas", "Series"), ("torch", "Parameter"))


def _owner(array: np.ndarray) -> Any:
    return array if array.base is None else array.base


def _is_plain_object(value: Any) -> bool:
    """Returns whether all of its state is in its __dict__. An extension type may have one too, and state elsewhere."""
    kind = type(value)
    bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "collections.abc", "typing")]
    in_python = all(base.__flags__ & _HEAP_TYPE and "__slots__" not in vars(base) for base in bases)
    return in_python and hasattr(value, "__dict__") and kind.__new__ is object.__new__ and not hasattr(kind, "thisown")


def _is_stateless_function(value: Any, layers: set[int]) -> bool:
    if inspect.ismethod(value):
        return id(value.__self__) in layers or _is_a_tool(value.__self__)
    if not inspect.isfunction(value):
        return False
    if value.__module__.startswith("gymnasium."):
        return True
    captured = [cell.cell_contents for cell in value.__closure__ or () if id(cell.cell_contents) not in layers]
    if captured and any(instruction.opname == "STORE_DEREF" for instruction in dis.get_instructions(value)):
        return False  # it assigns to a nonlocal
    return all(isinstance(item, (*_FIXED, int, float, str)) or _is_a_tool(item) for item in captured)
