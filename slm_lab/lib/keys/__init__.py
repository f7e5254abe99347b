"""The base of every block of a spec: typed, frozen, and refusing what it does not know."""

import json
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from slm_lab.lib.errors import SpecError, match_name, suggest

Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0, le=10**15)]
Whole = Annotated[int, Field(ge=0, le=10**20)]
# A number that sizes memory or work has a limit far above real use: one of these, or `le` on a PositiveInt.
# On a Count, pydantic would let the type's `le` override the field's.
Width = Annotated[int, Field(gt=0, le=100_000)]
Widths = Annotated[tuple[Width, ...], Field(max_length=1_000)]
Steps = Annotated[int, Field(gt=0, le=10**8)]
Repeats = Annotated[int, Field(gt=0, le=10**6)]
Processes = Annotated[int, Field(ge=0, le=4096)]
Kind = TypeVar("Kind")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Keys(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, defer_build=True):
    """A validated block of a spec. A subclass gives each key a type, a default and a description."""

    @classmethod
    def parse(cls, block: Any, path: str) -> Self:
        """Validates the block found at `path`, or raises a `SpecError` for its first fault."""
        try:
            return cls.model_validate(block)
        except ValidationError as invalid:
            raise _explain(invalid, path) from None

    @classmethod
    def default_of(cls, name: str) -> Any:
        return cls.model_fields[name].default

    @model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, block: Any) -> Any:
        if not isinstance(block, Mapping):
            return block
        read = {}
        for written, value in block.items():
            key = match_name(written, cls.model_fields)
            if key is None:
                raise SpecError(str(written), f"unknown key. {suggest(written, cls.model_fields)}".strip())
            if key in read:
                raise SpecError(key, "is given twice, in different letter cases")
            read[key] = _as_meant(key, value, cls.model_fields[key].annotation)
        return read


class Part(NamedTuple, Generic[Kind]):
    """The class that a block names, with the block's keys."""

    cls: type[Kind]
    keys: Any


def alternatives(annotation: Any) -> Iterator[Any]:
    """Yields the members of a union, without their constraints."""
    origin = typing.get_origin(annotation)
    if origin is Annotated:
        yield from alternatives(typing.get_args(annotation)[0])
    elif origin in (typing.Union, types.UnionType):
        for member in typing.get_args(annotation):
            yield from alternatives(member)
    else:
        yield annotation


def as_flag(value: Any) -> bool | None:
    """Reads a bool, also one in quotes or in YAML 1.1's words. Returns None for anything else."""
    return _FLAGS.get(str(value).strip().lower())


def as_number(text: str) -> int | float | None:
    """Reads a number that was written in quotes. Returns None for any other text."""
    try:
        return int(text) if text.strip().isdecimal() else float(text)
    except ValueError:
        return None


def is_on(block: Mapping[str, Any], name: str) -> bool:
    """Returns whether a block that is not yet parsed turns a flag on."""
    return bool(as_flag(block.get(name))) or str(block.get(name)) == "1"


def changed(keys: Keys, name: str) -> bool:
    """Returns whether a key differs from its default. A saved spec sets every key, so presence does not tell."""
    return bool(getattr(keys, name) != keys.default_of(name))


def _as_meant(key: str, value: Any, annotation: Any) -> Any:
    """Reads names in any letter case and "1e5" as a count, and refuses `true` where a number belongs."""
    kinds = list(alternatives(annotation))
    literals = [value for kind in kinds if typing.get_origin(kind) is Literal for value in typing.get_args(kind)]
    names = [name for name in literals if isinstance(name, str)]
    if False in literals:
        kinds.append(bool)
    numeric = int in kinds or float in kinds
    if isinstance(value, list | tuple):
        sequence = next((kind for kind in kinds if typing.get_origin(kind) is tuple), None)
        return [_as_meant(key, item, typing.get_args(sequence)[0]) for item in value] if sequence else value
    if isinstance(value, bool) and numeric and bool not in kinds:
        raise SpecError(key, f"should be a number, not {json.dumps(value)}")
    if not isinstance(value, str) or str in kinds:
        return value
    if match_name(value, names):
        return match_name(value, names)
    if bool in kinds and as_flag(value) is not None:
        return as_flag(value)
    if numeric and as_number(value) is not None:
        return as_number(value)
    if names and not numeric:
        choices = [*names, "true", "false"] if bool in kinds else names
        raise SpecError(key, f"'{value}' is not known. {suggest(value, choices)}")
    return value


def _explain(invalid: ValidationError, path: str) -> SpecError:
    error = invalid.errors()[0]
    # Pydantic puts the member of a union that it tried, such as 'constrained-float', into the location.
    parts = [str(p) for p in error["loc"] if str(p).replace("_", "").isalnum() and p not in ("bool", "int", "float")]
    raised = error.get("ctx", {}).get("error")
    if isinstance(raised, SpecError):
        parts.append(raised.path)
        cause = raised.cause
    elif raised is not None:
        cause = str(raised)
    elif error["type"] == "too_long":
        cause = f"has {len(error['input']):,} items, and the limit is {error['ctx']['max_length']:,}"
    elif error["type"] == "missing":
        cause = "is required"
    else:
        wanted = {"model_type": "should be a block of keys", "tuple_type": "should be a list"}
        shown = json.dumps(error["input"], default=str, ensure_ascii=False)
        cause = f"{wanted.get(error['type'], error['msg'].removeprefix('Input '))}, not {shown[:60]}"
    return SpecError(".".join(part for part in (path, *parts) if part), cause)
