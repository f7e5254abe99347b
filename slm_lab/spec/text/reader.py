"""Spec files as people save them: JSON with comments and trailing commas, or YAML, in any Unicode encoding."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from slm_lab.lib.errors import InputError
from slm_lab.spec.text.json_text import read_json
from slm_lab.spec.text.syntax import BLANK, MAX_BYTES
from slm_lab.spec.text.yaml_text import read_yaml

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252")
_PLAIN_ASCII = re.compile(rb"[ -~\t\r\n]+")


def read_file(path: Path) -> Any:
    """Returns the file's contents as dicts, lists, strings, numbers, bools and None. Errors do not repeat the path.

    A repeated key is only marked: pass the part that is used to `refuse_repeats`.
    """
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"is larger than {MAX_BYTES:,} bytes, the limit for a spec file")
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    first_character = text.lstrip(BLANK)[:1]
    if not first_character:
        raise InputError("is empty")
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".json5", ".jsonc") or (suffix not in (".yaml", ".yml") and first_character in "{/")
    return read_json(text) if is_json else read_yaml(text)


def _decode(data: bytes) -> str:
    if _PLAIN_ASCII.fullmatch(data):
        return data.decode()
    import chardet  # here, since it is slow to load and most files do not need it

    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES)["encoding"]
    if encoding:
        with suppress(UnicodeDecodeError):
            return data.decode(encoding)
    raise InputError("is not text in a known encoding. Save it as UTF-8.")
