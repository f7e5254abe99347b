"""Spec files as people save them: JSON with comments and trailing commas, or YAML, in any Unicode encoding."""

import codecs
from pathlib import Path
from typing import Any

from slm_lab.lib.errors import InputError
from slm_lab.spec.json_text import read_json
from slm_lab.spec.syntax import MAX_BYTES
from slm_lab.spec.yaml_text import read_yaml

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_file(path: Path) -> Any:
    """The file's contents as dicts, lists, strings, numbers, bools and None. Errors do not repeat the path."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"is larger than {MAX_BYTES:,} bytes, the limit for a spec file")
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".json5", ".jsonc") or (suffix not in (".yaml", ".yml") and text.lstrip()[:1] in "{/")
    if not text.strip("\x1a \t\n"):
        raise InputError("is empty")
    return read_json(text) if is_json else read_yaml(text)


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    for candidate in [encoding] if encoding else ["utf-8", "cp1252"]:
        try:
            return data.decode(candidate).lstrip("\ufeff").rstrip("\x1a")
        except UnicodeDecodeError:
            continue
    raise InputError("is not text in a known encoding. Save it as UTF-8.")
