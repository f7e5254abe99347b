"""Spec files as people save them: JSON with comments and trailing commas, or YAML, in any Unicode encoding."""

import json
import logging
from pathlib import Path
from typing import Any

from slm_lab.lib.errors import InputError
from slm_lab.spec.text.json_text import read_json
from slm_lab.spec.text.syntax import MAX_BYTES
from slm_lab.spec.text.yaml_text import read_yaml

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # its warning would repeat our refusal


def read_file(path: Path) -> Any:
    """The file's contents as dicts, lists, strings, numbers, bools and None. Errors do not repeat the path.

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
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".json5", ".jsonc") or (suffix not in (".yaml", ".yml") and text.lstrip()[:1] in "{/")
    if not text.strip("\x1a \t\n"):
        raise InputError("is empty")
    return read_json(text) if is_json else read_yaml(text)


def _decode(data: bytes) -> str:
    from bs4.dammit import UnicodeDammit  # here, since workers import this module but read no spec file

    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"])
    if decoded.unicode_markup and decoded.contains_replacement_characters:
        raise InputError("is not text in a known encoding. Save it as UTF-8.")
    return str(decoded.unicode_markup).lstrip("\ufeff").rstrip("\x1a") if data else ""  # bs4 4.13 gives "b''"
