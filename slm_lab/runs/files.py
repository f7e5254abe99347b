"""Writes that leave either the old file or the whole new one."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def replacing(path: Path, durable: bool = False, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` once written. `durable` waits for the disk, to survive a power cut."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if keep_old_as and path.exists():
            path.replace(keep_old_as)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # in JSON, a lone surrogate is then read back as it was


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def json_text(value: Any) -> str:
    return json.dumps(_strict(value), indent=2, ensure_ascii=False) + "\n"


def file_name(text: str) -> str:
    """Returns `text`, or where the locale cannot spell it, the file name that has its UTF-8 bytes."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode())
    return text


def _strict(value: Any) -> Any:
    """Returns a copy with None for NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
