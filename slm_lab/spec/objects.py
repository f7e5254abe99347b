"""A spec from Python or YAML as JSON. Classes and functions become names that any process can load."""

import base64
import inspect
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slm_lab.env.keys import EnvKeys
from slm_lab.lib.errors import InputError
from slm_lab.lib.keys.tags import tagged, without_tags
from slm_lab.process.file_watch import is_library_file
from slm_lab.process.user_code import Code

FILE = "python_objects.py"  # which exists only in a run's code/
_NAMING = ("name", "type", "policy", "wrappers", "hooks")
_HEAD = """\"\"\"Classes and functions that the spec was given from a script or notebook.\"\"\"

import base64

from slm_lab.runs.migrate import load_objects

"""


def with_names(spec: Any, folder: Path) -> tuple[Any, Code]:
    """Replaces the spec's classes and functions with names. Also returns a module that pickles any without a file."""
    pickled: dict[str, Any] = {}

    def named(value: Any, key: str) -> Any:
        if isinstance(value, Mapping) and key != "kwargs":
            return {name: named(item, _last_word(name) or key) for name, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(named(item, key) for item in value)
        return _name_of(value, pickled) if key in _NAMING and callable(value) else value

    spec = named(spec, "")
    return spec, Code({folder / FILE: _module_of(pickled)} if pickled else {})


def _last_word(key: Any) -> str:
    """Returns the last word of a key, or of a search's `path__space`."""
    return next((word for word in reversed(str(key).partition("__")[0].lower().split(".")) if not word.isdecimal()), "")


def _name_of(value: Any, pickled: dict[str, Any]) -> str:
    name = getattr(value, "__name__", "")
    module = sys.modules.get(getattr(value, "__module__", ""))
    file = getattr(module, "__file__", None)
    if module and file and module.__name__ != "__main__" and getattr(module, name, None) is value:
        return f"{module.__name__ if is_library_file(file) else Path(file).resolve()}:{name}"
    if not name.isidentifier():
        name = "given" if inspect.isclass(value) else "function"
    while pickled.setdefault(name, value) is not value:
        name += "_"
    return f"{FILE}:{name}"


def _module_of(objects: dict[str, Any]) -> bytes:
    import cloudpickle

    try:
        text = base64.b64encode(cloudpickle.dumps(objects)).decode()
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"{', '.join(objects)} cannot be saved with the run: {error}. Move it to a file.") from error
    return f'{_HEAD}globals().update(load_objects(base64.b64decode("{text}")))\n'.encode()


def saveable(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Returns a copy that JSON can hold. Users' arguments are tagged with their types, so that they load unchanged."""
    if _is_an_argument(path):
        return tagged(value)
    if isinstance(value, Mapping):
        return {str(key): saveable(item, path + _names_in(key, path)) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return without_tags(tagged(value))
    if path[:1] == ("search",) and "__" in path[-1]:  # each choice is a value for the path that is searched
        path = (*path[1:-1], path[-1].rpartition("__")[0])
    return [saveable(item, path) for item in value]


def _names_in(key: Any, path: tuple[str, ...]) -> tuple[str, ...]:
    """Returns what a key adds to a path, which has no list indices."""
    if path in (("study", "variants"), ("study", "envs")):  # a label, which may hold dots or be a number
        return ("label",)
    return tuple(name for name in str(key).strip().lower().split(".") if not name.isdecimal())


def _is_an_argument(path: tuple[str, ...]) -> bool:
    """Returns whether the value at a path is passed to the user's code, such as one of `env.kwargs`."""
    match path:
        case ("meta", "eval_env" | "test_env", *rest):
            return _is_an_argument(("env", *rest))
        case ("study", "variants" | "envs", _, *rest):
            return _is_an_argument(tuple(rest))
        case ("meta", "hooks", "kwargs", _, *_) | ("agent", "algorithm", "kwargs", _, *_):
            return True
        case ("env", "kwargs", _, *_) | ("env", "wrappers", "kwargs", _, *_):
            return True
        case ("env", name, *_):
            return name not in EnvKeys.model_fields
    return False
