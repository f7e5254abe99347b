"""Whether other processes can load the classes that a spec names."""

from collections.abc import Iterator
from typing import Any

from slm_lab.lib.errors import SpecError
from slm_lab.spec.model import Spec


def refuse_classes_of_the_script(spec: Spec, in_workers: bool) -> None:
    """Refuses a class of `__main__` that another process would need. An id that the script registered can travel."""
    saved = spec.to_dict()
    del saved["agent"]["name"]
    if spec.registered:
        del saved["env"]["name"]
    in_children = {"agent": spec.driver.processes, "env": spec.driver.processes or spec.env.subprocesses}
    for block, is_in_children in in_children.items():
        for key, name in _names(saved[block], block):
            if name.startswith("__main__:") and (in_workers or is_in_children):
                cause = f"other processes cannot load {name} from the running script or notebook"
                hint = f"Move it to a file, and name it as file.py:{name.partition(':')[2]}"
                raise SpecError(key, f"{cause}. {hint}{'' if is_in_children else ', or use dev mode'}.")


def _names(nest: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(nest, list):
        nest = dict(enumerate(nest))
    if not isinstance(nest, dict):
        return
    for key, value in nest.items():
        if key in ("name", "type") and isinstance(value, str):
            yield f"{path}.{key}", value
        elif key != "kwargs":
            yield from _names(value, f"{path}.{key}")
