"""Whether other processes can load the classes that a spec names."""

from collections.abc import Iterator
from typing import Any

from slm_lab.lib.errors import SpecError
from slm_lab.spec.model import Spec


def refuse_classes_of_the_script(spec: Spec, in_workers: bool) -> None:
    """Another process has another `__main__`. An id that the script has registered travels with its class."""
    saved = spec.to_dict()
    del saved["agent"]["name"]
    if spec.registered:
        del saved["env"]["name"]
    for block, in_helpers in (("agent", spec.helpers), ("env", spec.helpers or spec.env.subprocesses)):
        for key, name in _names(saved[block], block) if in_workers or in_helpers else ():
            if name.startswith("__main__:"):
                cause = f"other processes cannot load {name} from the running script or notebook"
                hint = f"Move it to a file, and name it as file.py:{name.partition(':')[2]}"
                raise SpecError(key, f"{cause}. {hint}{'' if in_helpers else ', or use dev mode'}.")


def _names(nest: Any, path: str) -> Iterator[tuple[str, str]]:
    for key, value in nest.items() if isinstance(nest, dict) else enumerate(nest) if isinstance(nest, list) else ():
        if key in ("name", "type") and isinstance(value, str):
            yield f"{path}.{key}", value
        elif key != "kwargs":
            yield from _names(value, f"{path}.{key}")
