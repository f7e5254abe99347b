"""Writing what is made from runs. Outside a run's own names, only a file that the lab wrote is replaced."""

import mmap
from pathlib import Path

from slm_lab.lib.errors import InputError
from slm_lab.runs.files import replacing

MARK = "Written by slm-lab, which may replace it"
# Earlier releases' pages have only their title, and a table has no room for a mark but its headings.
_SIGNS = (MARK, " · slm-lab</title>")
_HEADINGS = b"method,environment,seeds,frames,mean,iqm,iqm_low,iqm_high"


def write_output(path: Path, contents: str | bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(contents.encode(errors="replace") if isinstance(contents, str) else contents)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def may_replace(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return not path.exists() or path.is_file()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents[: len(_HEADINGS)] == _HEADINGS or any(contents.find(sign.encode()) >= 0 for sign in _SIGNS)


def refuse_to_replace(*paths: Path) -> None:
    for path in paths:
        if not may_replace(path):
            raise InputError(
                f"{path} was not written by slm-lab, so it is left as it is. Move it, or choose another place."
            )
