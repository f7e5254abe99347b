"""Classes that a spec names as `file.py:Class` or `package.module:Class`. Loading one runs its file."""

import hashlib
import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from slm_lab.lib.errors import SpecError, suggest


def names_a_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py") or reference.endswith(".py")


def load_object(reference: str, folder: Path, key: str) -> Any:
    """The object that `reference` names, with files found from `folder`. `key` is for error messages."""
    source, _, name = reference.rpartition(":")
    if not source:
        raise SpecError(key, f"name the class too, as in {reference}:MyClass")
    path = folder / Path(source).expanduser()
    if source.endswith(".py") and not path.is_file():
        nearby = [file.name for file in path.parent.glob("*.py")]
        raise SpecError(key, f"there is no file {path}. {suggest(path.name, nearby)}".strip())
    try:
        module = _run_file(path.resolve()) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        raise SpecError(key, f"{source} could not be imported: {describe(error)}") from error
    if not hasattr(module, name):
        classes = [label for label, value in vars(module).items() if isinstance(value, type)]
        raise SpecError(key, f"{source} has no {name}. {suggest(name, classes)}".strip())
    return getattr(module, name)


def describe(error: BaseException) -> str:
    """An error in one line, with the last place in the user's own code that it passed through."""
    libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]), "<")
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _run_file(path: Path) -> ModuleType:
    # Named by place and content, so that two files called env.py, or an edit in a notebook, never mix.
    name = f"slm_lab_user_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # so that it can import the files beside it
        sys.modules[name] = module = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
