"""What to say of an exception: where in the user's code it arose, and whether the machine caused it."""

import errno
import os
import sys
import traceback
from itertools import dropwhile
from pathlib import Path

from slm_lab.lib.errors import LabError
from slm_lab.lib.secrets import scrubbed

LAB_FOLDER = f"{Path(__file__).parents[1]}/"
LIBRARY_FOLDERS = (f"{sys.prefix}/", f"{sys.base_prefix}/", LAB_FOLDER, "<")
_MOST_FRAMES = 20
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def describe(error: BaseException) -> str:
    """Returns an error in one line, with the last place in the user's code that it passed through."""
    line = scrubbed(f"{type(error).__name__}: {error}")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(LIBRARY_FOLDERS):
            return f"{line} ({Path(frame.filename).name}, line {frame.lineno})"
    return line


def user_traceback(error: BaseException) -> str | None:
    """Returns the traceback of the first error in a chain that arose in code that the lab called, from that code on."""
    if isinstance(error, LabError) and error.user_traceback:
        return error.user_traceback
    cause = error.__cause__
    if cause is None and not error.__suppress_context__:
        cause = error.__context__
    earlier = user_traceback(cause) if cause else None
    if earlier:
        return earlier
    frames = list(dropwhile(_is_plumbing, traceback.extract_tb(error.__traceback__)))
    if not frames:
        return None
    lines = traceback.format_list(frames[-_MOST_FRAMES:]) + traceback.format_exception_only(error)
    return "Traceback (most recent call last):\n" + "".join(scrubbed(line)[:2000] for line in lines).rstrip()


def is_from_machine(error: BaseException | None) -> bool:
    """Returns whether a dead process, or a lack of disk or memory, lies behind an error."""
    if error is None:
        return False
    return _is_shortage(error) or is_from_machine(error.__cause__) or is_from_machine(error.__context__)


def _is_shortage(error: BaseException) -> bool:
    if isinstance(error, LabError):
        return error.from_machine
    if isinstance(error, OSError) and error.errno:
        return error.errno in _SHORTAGES
    torch = sys.modules.get("torch")
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return True
    # Native code, such as torch's allocator or a compiler, gives the system's error in no form but its words.
    return any(os.strerror(number) in str(error) for number in _SHORTAGES)


def _is_plumbing(frame: traceback.FrameSummary) -> bool:
    """Returns whether a frame is the lab's, or of a library that stands between the lab and the user's code."""
    if frame.filename.startswith((LAB_FOLDER, "<")):
        return True
    return any(part in frame.filename for part in ("/gymnasium/", "/torch/", "/contextlib.py"))
