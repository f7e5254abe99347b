"""Describes exceptions: where in the user's code they arose, and whether a machine fault caused them."""

import errno
import os
import re
import sys
import traceback
from itertools import dropwhile
from pathlib import Path

from slm_lab.lib.errors import LabError
from slm_lab.lib.secrets import scrubbed

LAB_FOLDER = f"{Path(__file__).parents[1]}/"
LIBRARY_FOLDERS = (f"{sys.prefix}/", f"{sys.base_prefix}/", LAB_FOLDER, "<")
_CYTHON = (".pyx", ".pxi", ".pxd")  # whose frames do not name their library's folder
_FRAMES_AT_EACH_END = 10
_MOST_LATER_ERRORS = 3
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
# Only PyTorch's allocator has a class for it. Making a context, or a library's handle, fails in these words.
_FULL_GPU = re.compile(
    r"CUDA (driver )?error: out of memory|CU[A-Z]+_(STATUS_)?\w*ALLOC(ATION)?_FAILED"
    r"|_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR),? when calling `cu\w+Create\("
)


def describe(error: BaseException) -> str:
    """Returns an error in one line, with the last place in the user's code that it, or its cause, passed through."""
    line = scrubbed(f"{type(error).__name__}: {error}")
    for link in _chain(error):
        places = _user_frames(link)
        if places:
            return f"{line} ({Path(places[-1].filename).name}, line {places[-1].lineno})"
    return line


def user_traceback(error: BaseException) -> str | None:
    """Returns the tracebacks of a chain of errors, earliest first, each from the code that the lab called.

    An error that a library both raised and caught is left out, if another passed through the user's code.
    """
    links = _chain(error)
    shown = [link for link in links if _user_frames(link) or _sent_traceback(link)] or links
    texts = [text for text in map(_traceback_of, reversed(shown)) if text]
    return "\n\nThat led to this error:\n\n".join(texts[:1] + texts[1:][-_MOST_LATER_ERRORS:]) or None


def is_from_machine(error: BaseException) -> bool:
    """Returns whether a dead process, or a lack of disk or memory, lies behind an error."""
    return any(map(_is_shortage, _chain(error, with_suppressed=True)))


def is_from_a_full_gpu(error: BaseException) -> bool:
    return any(map(_is_full_gpu, _chain(error, with_suppressed=True)))


def _is_full_gpu(error: BaseException) -> bool:
    torch = sys.modules.get("torch")
    if torch and isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_FULL_GPU.search(str(error)))


def _chain(error: BaseException, with_suppressed: bool = False) -> list[BaseException]:
    """Returns an error and those that led to it, latest first. Each comes once, since a chain can be a circle."""
    links = [error]
    for link in links:
        earlier = [link.__cause__]
        if with_suppressed or not link.__suppress_context__:
            earlier.append(link.__context__)
        if isinstance(link, BaseExceptionGroup):
            earlier += link.exceptions
        for other in earlier:
            if other is not None and all(other is not known for known in links):
                links.append(other)
    return links


def _user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.endswith(_CYTHON)]
    return [frame for frame in frames if not frame.filename.startswith(LIBRARY_FOLDERS)]


def _sent_traceback(error: BaseException) -> str | None:
    """Returns the traceback that an error brought from another process."""
    return error.user_traceback if isinstance(error, LabError) else None


def _traceback_of(error: BaseException) -> str | None:
    frames = list(dropwhile(_is_plumbing, traceback.extract_tb(error.__traceback__)))
    if _sent_traceback(error) or not frames:
        return _sent_traceback(error)
    lines = traceback.format_list(frames)
    if len(lines) > 2 * _FRAMES_AT_EACH_END:  # the user's lines are usually first, and the fault is last
        lines = [*lines[:_FRAMES_AT_EACH_END], "  ...\n", *lines[-_FRAMES_AT_EACH_END:]]
    lines += traceback.format_exception_only(error)
    return "Traceback (most recent call last):\n" + "".join(scrubbed(line)[:2000] for line in lines).rstrip()


def _is_shortage(error: BaseException) -> bool:
    if isinstance(error, LabError):
        return error.from_machine
    if isinstance(error, OSError) and error.errno:
        return error.errno in _SHORTAGES
    if isinstance(error, MemoryError) or _is_full_gpu(error):
        return True
    # Native code, such as torch's allocator or a compiler, gives the system's error in no form but its words.
    return any(os.strerror(number) in str(error) for number in _SHORTAGES)


def _is_plumbing(frame: traceback.FrameSummary) -> bool:
    """Returns whether a frame is the lab's, or of a library that stands between the lab and the user's code."""
    if frame.filename.startswith((LAB_FOLDER, "<")):
        return True
    return any(part in frame.filename for part in ("/gymnasium/", "/torch/", "/contextlib.py"))
