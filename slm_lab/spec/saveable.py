"""A spec from YAML or Python as JSON, in which an environment's arguments lose nothing."""

from collections.abc import Mapping
from typing import Any

from slm_lab.env.keys import EnvKeys
from slm_lab.lib.keys.tags import tagged, without_tags


def saveable(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Returns a copy for JSON. Outside arguments, keys become text and sequences lists. `path` has no list indices."""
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
    if path in (("study", "variants"), ("study", "envs")):  # a label, which may hold dots or be a number
        return ("label",)
    return tuple(name for name in str(key).strip().lower().split(".") if not name.isdecimal())


def _is_an_argument(path: tuple[str, ...]) -> bool:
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
