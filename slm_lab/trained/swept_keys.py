"""The keys of `--sweep`: reading their values, refusing those that change nothing, and their values in training."""

import inspect
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import pydash

from slm_lab.env import EnvKeys
from slm_lab.env.data import find, named_in
from slm_lab.env.keys import WrapperKeys
from slm_lab.lib.errors import InputError, match_name, suggest
from slm_lab.lib.keys.differences import overlaps
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import parse_value, put

UNKNOWN: Any = object()
_SWEEPABLE = ("env.kwargs", "env.wrappers", "env.name", "env.max_t")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|.', re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)


class Swept(NamedTuple):
    key: str  # as it was written
    path: str  # in a resolved spec
    texts: list[str]  # each as `--set` takes it

    @property
    def values(self) -> list[Any]:
        """The values as a table shows them. JSON lacks numbers such as .5, which a constructor's types then settle."""
        values = map(parse_value, self.texts)
        return [float(v) if v in self.texts and _NUMBER.fullmatch(v) else v for v in values]


def read_sweeps(options: Sequence[str], sets: Sequence[str]) -> list[Swept]:
    """Reads each KEY=A,B,C. A comma inside brackets, braces or double quotes does not separate values."""
    taken = [_path_of(setting.partition("=")[0].strip()).lower() for setting in sets]
    sweeps: list[Swept] = []
    for option in options:
        key, _, text = (part.strip() for part in option.partition("="))
        swept = Swept(key, _path_of(key), _split(text))
        if not (key and all(swept.texts)):
            raise InputError(f"--sweep {option[:200]}: should be KEY=A,B,C, with no value left empty")
        if ".".join(swept.path.split(".")[:2]) not in _SWEEPABLE:
            hint = f"Sweep env.kwargs.NAME, or {', '.join(_SWEEPABLE[1:])}."
            raise InputError(f"--sweep {key}: only the environment can change for a trained policy. {hint}")
        if swept.path.lower() in taken or overlaps(swept.path, [other.path.lower() for other in sweeps]):
            raise InputError(f"--sweep {key}: that key is given twice, with --sweep or --set")
        if len(set(map(json.dumps, swept.values))) < len(swept.texts):
            raise InputError(f"--sweep {key}: a value is given twice")
        sweeps.append(swept)
    return sweeps


def _split(text: str) -> list[str]:
    texts = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            texts.append("")
        else:
            texts[-1] += token
    return [text.strip() for text in texts]


def _path_of(key: str) -> str:
    """Returns a key's place in a resolved spec, which has every argument under env.kwargs."""
    block, *rest = key.split(".")
    if block.lower() != "env" or not rest:
        return key
    field = match_name(rest[0], EnvKeys.model_fields)
    return ".".join(["env", field, *rest[1:]] if field else ["env", "kwargs", *rest])


def refuse_unread(swept: Swept, spec: Spec) -> None:
    """Refuses an argument that the environment does not take, or that it takes unseen and that looks misspelt."""
    put(spec.to_dict(), swept.path, None)  # which refuses a path that leads nowhere
    _, block, *names = swept.path.split(".")
    if block == "wrappers" and names[1:] and not match_name(names[1], WrapperKeys.model_fields):
        raise InputError(f"--sweep {swept.key}: a wrapper's arguments are env.wrappers.{names[0]}.kwargs.NAME")
    if block != "kwargs" or not names:
        return
    *above, name = names
    arguments = full_kwargs(spec)
    known = pydash.get(arguments, [*above]) if above else arguments | spec.source.arguments()
    if above and known is None and above[0] not in spec.source.arguments():
        refuse_unread(swept._replace(path=f"env.kwargs.{above[0]}"), spec)
    if not isinstance(known, dict) or match_name(name, map(str, known)):
        return
    known = list(map(str, known))
    code = b" ".join(spec.code.values()).decode(errors="replace")
    is_in_the_code = name in re.findall(r"\w+", code)
    near = get_close_matches(name, [*known, *re.findall(r"""["'](\w+)["']""", code)], 1, 0.8)
    if not (above or _takes_any(spec)) or (near and not is_in_the_code):
        hint = suggest(name, near or known)
        raise InputError(
            f"--sweep {swept.key}: {spec.env.name} has no argument '{name}', so the sweep would change nothing. {hint}"
        )


def _takes_any(spec: Spec) -> bool:
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(spec.source.creator()).parameters.values()
        return any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    return True


def full_kwargs(spec: Spec) -> dict[str, Any]:
    """Returns the environment's arguments, with those of its defaults that a spec could have written."""
    defaults = {}
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(spec.source.creator()).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
    registered = spec.source.registered
    if registered:
        defaults |= registered.kwargs | {"max_episode_steps": registered.max_episode_steps}
    kwargs = {}
    for name, value in defaults.items():
        with suppress(TypeError, ValueError):
            kwargs[name] = json.loads(json.dumps(value, allow_nan=False))
    return kwargs | spec.env.kwargs


def value_in(spec: Spec, swept: Swept) -> Any:
    """Returns a swept key's value in a spec, or `UNKNOWN`. A file is given as the sweep names it."""
    env = spec.env.model_dump(mode="json") | {"kwargs": full_kwargs(spec), "max_t": spec.source.time_limit}
    value: Any = env
    for name in swept.path.split(".")[1:]:
        items: Any = dict(enumerate(value)) if isinstance(value, list) else value
        block = {str(key): item for key, item in items.items()} if isinstance(items, dict) else {}
        value = block.get(match_name(name, block) or name, UNKNOWN)
    if isinstance(value, str) and named_in(value):
        file = Path(find(value, spec.folder)).resolve()
        return next((v for v in swept.values if isinstance(v, str) and Path(v).resolve() == file), value)
    return value
