"""Classes that a spec names as `file.py:Class` or `package.module:Class`. Loading one runs its file."""

import hashlib
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from slm_lab.lib.errors import SpecError, suggest

_LIBRARIES = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[2]), "<")
_loaded: dict[Path, set[str]] = {}  # the part of sys.modules that came from each of the user's folders


def names_a_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py") or reference.endswith(".py")


def load_object(reference: str, folder: Path, key: str) -> Any:
    """The object that `reference` names, with files found from `folder`. `key` is for error messages."""
    source, _, name = reference.rpartition(":")
    if not source:
        raise SpecError(key, f"name the class too, as in {reference}:MyClass")
    module = load_module(source, folder, key)
    if not hasattr(module, name):
        classes = [label for label, value in vars(module).items() if isinstance(value, type)]
        raise SpecError(key, f"{source} has no {name}. {suggest(name, classes)}".strip())
    return getattr(module, name)


def load_module(source: str, folder: Path, key: str) -> ModuleType:
    """A `file.py` or a `package.module`, looked for from `folder` first."""
    path, is_file = folder / Path(source).expanduser(), source.endswith(".py")
    if is_file and not path.is_file():
        nearby = [file.name for file in path.parent.glob("*.py")]
        raise SpecError(key, f"there is no file {path}. {suggest(path.name, nearby)}".strip())
    try:
        with _importing_from((path.parent if is_file else folder).resolve()):
            return _run_file(path.resolve()) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise SpecError(key, f"{source} could not be imported: {describe(error)}") from error


def describe(error: BaseException) -> str:
    """An error in one line, with the last place in the user's own code that it passed through."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Put the folder first, as Python does for a script, and set aside another's modules if their names clash."""
    for other, names in _loaded.items():
        tops = {name.partition(".")[0] for name in names if other != folder}
        if any((folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file() for top in tops):
            while names:
                if module := sys.modules.pop(names.pop(), None):  # renamed, so that a run still finds it to copy
                    sys.modules[f"slm_lab_user_{id(module)}"] = module
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for imports inside functions; last, where it can hide no library
        for name in set(sys.modules) - before:
            file = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
            if Path(file).is_relative_to(folder) and not file.startswith(_LIBRARIES):
                _loaded.setdefault(folder, set()).add(name)


def _run_file(path: Path) -> ModuleType:
    # Named by place and content, so that two files called env.py, or an edit in a notebook, never mix.
    name = f"slm_lab_user_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]}"
    if name not in sys.modules:
        sys.modules[name] = module = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
