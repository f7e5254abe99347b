"""A spec as written, chosen from its file and with `--set` applied, but not yet checked."""

import copy
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pydash

from slm_lab.lib.errors import InputError, SpecError, match_name, suggest
from slm_lab.lib.keys.tags import key_among, sequence_tag
from slm_lab.process.user_code import Code
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.kept_data import is_a_run
from slm_lab.runs.migrate import migrate_spec_file
from slm_lab.spec.blocks import block_at
from slm_lab.spec.objects import saveable, with_names
from slm_lab.spec.text.json_text import read_json
from slm_lab.spec.text.reader import read_file
from slm_lab.spec.text.syntax import MAX_DEPTH, VARIABLE, children, refuse_repeats

BLOCKS = ("agent", "env", "meta", "search", "study")
SpecSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class RawSpec:
    name: str
    body: dict[str, Any]  # its top-level keys are in lower case
    folder: Path  # where files that it names are looked for
    origin: str = ""  # the file, for messages
    code: Code = field(default_factory=Code)  # a run's kept text, which stands in for those files

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Returns a copy with values put at dotted paths."""
        body = copy.deepcopy(self.body)
        for path, value in values.items():
            put(body, path, value)
        return replace(self, body=block_at(body, ""))  # a path may add a key, in any letter case


@contextmanager
def error_context(origin: str) -> Iterator[None]:
    """Names the file in any input error."""
    try:
        yield
    except InputError as error:
        if not origin or str(error).startswith(f"{origin}:"):
            raise
        raise InputError(f"{origin}: {error}") from error


def shipped_folder() -> Path:
    """Returns the folder of the lab's specs: inside an installed package, or beside it in a checkout."""
    inside = Path(__file__).with_name("shipped")
    return inside if inside.is_dir() else Path(__file__).parents[2] / "spec"


def shipped_files() -> list[Path]:
    return sorted(path for path in shipped_folder().rglob("*") if path.suffix in (".json", ".yaml"))


def find_file(name: str | os.PathLike[str]) -> Path:
    """Returns the file at a path, or else a shipped spec, whose `spec/` prefix and suffix may be left out."""
    path = Path(name).expanduser()
    short = re.sub(r"^(slm_lab/)?spec/", "", path.as_posix())
    shipped = (shipped_folder() / f"{short}{suffix}" for suffix in ("", ".json", ".yaml"))
    for candidate in (path, Path("slm_lab/spec") / short, *shipped):
        if os.path.exists(candidate) and not candidate.is_dir():  # noqa: PTH110 - Path.exists raises on a long name
            return candidate
    if os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{name}: is a folder, not a spec file")
    choices = [str(file.relative_to(shipped_folder())) for file in shipped_files()]
    if os.path.isdir(path.parent):  # noqa: PTH112
        choices += map(str, [*path.parent.glob("*.json"), *path.parent.glob("*.yaml")])
    raise InputError(f"{name}: no such file, here or among the shipped specs. {suggest(name, choices)}".strip())


def specs_in(contents: Any, default_name: str) -> dict[str, Any]:
    """Returns the named specs in a file. A file may also be one bare spec, as those saved in a run folder are."""
    if not isinstance(contents, Mapping) or not contents:
        raise InputError('should map names to specs, as in {"my_spec": {"agent": ..., "env": ...}}')
    if any(match_name(key, ("agent", "env")) and not _is_spec(value) for key, value in contents.items()):
        return {str(contents.get(match_name("name", contents)) or default_name): contents}
    return {str(name): body for name, body in contents.items() if not str(name).startswith("_")}


def _is_spec(value: Any) -> bool:
    return isinstance(value, Mapping) and any(match_name(key, ("agent", "env")) for key in value)


def load_raw_spec(source: SpecSource, name: str | None = None, sets: Sequence[str] = ()) -> RawSpec:
    """Returns one spec of a file or a dict. Each KEY=VALUE in `sets` fills `${KEY}` or overrides a dotted path."""
    origin = "" if isinstance(source, Mapping) else str(source)
    with error_context(origin):
        if isinstance(source, Mapping):
            name, spec = _choose(specs_in(source, name or "spec"), name)
            folder = Path.cwd()
            spec, code = with_names(spec, folder)
        else:
            path = find_file(source)
            name, spec = _choose(specs_in(read_file(path), path.stem), name)
            folder, code = _files_of(path)
            spec = migrate_spec_file(spec)
        spec = saveable(spec)
        refuse_repeats(spec)
        if not isinstance(spec, dict):
            raise SpecError(name, "should be a spec: a block with the keys agent and env")
        body = block_at(spec, "")
        body.pop("name", None)
        return _apply_sets(RawSpec(name, body, folder, origin, code), sets)


def _files_of(path: Path) -> tuple[Path, Code]:
    """Returns a spec file's folder and kept code. A spec saved in a run folder has the code that the run had."""
    folder = path.resolve().parent
    if is_a_run(folder):
        run = RunFolder.open(folder)
        if run.read_summary().spec_folder:
            return run.user_code(), Code(run.read_code())
    return folder, Code()


def _choose(specs: Mapping[str, Any], name: str | None) -> tuple[str, Any]:
    """Returns the name, as the file spells it, and the contents of the spec that `name` asks for."""
    if not specs:
        raise InputError("holds no spec: names that begin with _ are for YAML anchors")
    if name is None and len(specs) == 1:
        return next(iter(specs.items()))
    if name is None:
        raise InputError(f"holds {len(specs)} specs, so name one: {', '.join(specs)}")
    if name in specs:
        return name, specs[name]
    composed = {unicodedata.normalize("NFC", key): key for key in specs}  # an accent can be written in two ways
    match = match_name(unicodedata.normalize("NFC", name), composed)
    if not match:
        raise InputError(f"has no spec named '{name}'. {suggest(name, specs)}".strip())
    return composed[match], specs[composed[match]]


def _apply_sets(raw: RawSpec, sets: Sequence[str]) -> RawSpec:
    known = variables_in(raw.body)
    variables = {}
    overrides = {}
    for item in sets:
        key, equals, text = (part.strip() for part in item.partition("="))
        if not (key and equals):
            raise InputError(f"--set {item}: should be KEY=VALUE")
        if key in known:
            variables[key] = text
        elif "." in key:
            overrides[key] = parse_value(text)
        else:
            hint = suggest(key, known) if known else "Give a whole path, such as agent.algorithm.gamma."
            raise InputError(f"--set {key}: the spec has no variable ${{{key}}}. {hint}")
    name = raw.name
    if "env" in variables:
        name += "_" + re.sub(r"-v\d+$", "", variables["env"].rpartition("/")[2]).lower()
    return replace(raw, name=name, body=fill(raw.body, variables)).with_values(overrides)


def parse_value(text: str) -> Any:
    """Returns the value that the text spells in JSON, or else the text itself."""
    try:
        value = read_json(text) if text[:1] not in "#/" else text
        refuse_repeats(value)
    except InputError:
        if text[:1] in "[{":
            raise InputError(f"--set: {text} is not valid JSON. Quote it so that the shell keeps it whole.") from None
        return text
    is_count = isinstance(value, float) and value.is_integer() and "e" in text.lower()  # 2.5e6, but not 1.0
    return int(value) if is_count else value


def variables_in(value: Any) -> list[str]:
    """Returns the name of each `${variable}` in a value, once."""
    names = VARIABLE.findall(value) if isinstance(value, str) else []
    for item in children(value):
        names += variables_in(item)
    return list(dict.fromkeys(names))


def fill(value: Any, variables: Mapping[str, str]) -> Any:
    """Replaces `${name}` in strings. A variable that is a whole string takes the type of its value."""
    if isinstance(value, dict):
        return {key: fill(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    whole = VARIABLE.fullmatch(value)
    if whole and whole[1] in variables:
        return parse_value(variables[whole[1]])
    return VARIABLE.sub(lambda match: variables.get(match[1], match[0]), value)


def put(body: dict[str, Any], path: str, value: Any) -> None:
    """Sets a dotted path, making blocks on the way."""
    slots = _slots(body, path)
    for end in range(1, len(slots)):  # `set_` makes a block that is absent, but not one that is null
        pydash.update(body, slots[:end], lambda block: block or {})
    pydash.set_(body, slots, copy.deepcopy(value))


def _slots(body: dict[str, Any], path: str) -> list[Any]:
    """Returns a path's keys as `body` spells them. Version 4's one-item `agent` and `env` lists need no index."""
    keys = path.split(".")
    if len(keys) > MAX_DEPTH:
        raise SpecError(f"{path[:40]}...", f"nested more than {MAX_DEPTH} deep")
    slots: list[Any] = []
    for depth, key in enumerate(keys):
        place = pydash.get(body, slots)
        tag = sequence_tag(place)
        if tag:
            place = place[tag]
            slots.append(tag)
        if depth == 1 and isinstance(place, list) and place and not key.isdecimal():
            place = place[0]
            slots.append(0)
        if isinstance(place, dict) or (place is None and isinstance(slots[-1], str)):
            slot = match_name(key, place or {})
            is_needless_index = depth == 1 and key == "0" and len(keys) > 2
            if slot or not is_needless_index:
                slots.append(slot or key_among(key, place or {}))
        elif isinstance(place, list) and key.isdecimal() and int(key) < len(place):
            slots.append(int(key))
        else:
            raise SpecError(path, f"{'.'.join(keys[:depth])} has no part named '{key}'")
    return slots
