"""Compile loops into a shared library, once per user and machine."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from slm_lab.runs.locks import holding

_FLAGS = ["-std=c++17", "-O2", "-fopenmp-simd", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]
_FLAGS += ["-fwrapv"]  # integers overflow as PyTorch's do
if platform.machine().lower() in ("x86_64", "amd64"):
    _FLAGS += ["-march=native", "-mprefer-vector-width=512"]
else:
    _FLAGS += ["-mcpu=native"]


class BuildError(Exception):
    """There is no working C++ compiler, or nowhere to put its output."""


def find_compiler() -> tuple[str, ...]:
    """Returns the command in $CXX, or else the first usual compiler on the path."""
    cxx = shlex.split(os.environ.get("CXX", ""))
    for name in cxx[:1] or ("g++", "clang++", "c++"):
        path = shutil.which(name)
        if path:
            compiler = (path, *cxx[1:])
            _predefined_macros(compiler)  # raises if the compiler does not work
            return compiler
    raise BuildError(f"the C++ compiler in $CXX, {cxx[0]}, was not found" if cxx else "no C++ compiler was found")


def build(functions: Sequence[str]) -> ctypes.CDLL:
    """Returns a library that exports `run` and `repeat`, and function number i as `loop{i}`."""
    loops = "".join(f'extern "C" int loop{i}{text}\n' for i, text in enumerate(functions))
    return _library(headers("math", "chunks", "products", "draws", "run") + loops)


def build_pool() -> ctypes.CDLL:
    """Returns the library of the threads, which all kernels share, so that none of them waits for its build."""
    return _library(headers("math", "chunks", "run", "pool"))


def headers(*names: str) -> str:
    """Returns the text of these files of cpp/."""
    return "".join((Path(__file__).parent / "cpp" / f"{name}.hpp").read_text() for name in names)


def _library(source: str) -> ctypes.CDLL:
    compiler = find_compiler()
    identity = "\0".join([source, *compiler, *_FLAGS, _predefined_macros(compiler)])
    key = hashlib.sha256(identity.encode()).hexdigest()[:32]
    try:
        return _load(compiler, source, user_cache_path("slm-lab") / "kernels" / f"{key}.so")
    except OSError:  # a read-only home costs a rebuild each run, and no more
        try:
            with tempfile.TemporaryDirectory() as folder:
                return _load(compiler, source, Path(folder) / f"{key}.so")
        except OSError as error:
            raise BuildError(f"a compiled kernel could not be written or loaded: {error}") from error


def _load(compiler: tuple[str, ...], source: str, library: Path) -> ctypes.CDLL:
    if not _is_intact(library):
        library.parent.mkdir(parents=True, exist_ok=True)
        with holding(library.with_suffix(".lock")):
            if not _is_intact(library):  # another process may have built it while this one waited
                partial = library.with_suffix(f".{platform.node()}.partial")  # the lock may bind only this node
                partial.touch()  # so that a folder that cannot be written is not blamed on the compiler
                _compile(compiler, ["-shared", "-fPIC", "-pthread", "-o", str(partial)], source)
                partial.replace(library)
                library.with_suffix(".sha256").write_bytes(_digest(library))
    return ctypes.CDLL(str(library))


def _is_intact(library: Path) -> bool:
    """Checks the library against the digest written beside it, since loading a truncated one kills the process."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _digest(library)
    except FileNotFoundError:
        return False


def _digest(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


@cache
def _predefined_macros(compiler: tuple[str, ...]) -> str:
    """Returns the compiler's macros, which name its version and this processor's instruction sets."""
    return "\n".join(sorted(_compile(compiler, ["-dM", "-E"], "").splitlines()))


def _compile(compiler: tuple[str, ...], options: list[str], source: str) -> str:
    command = [*compiler, *_FLAGS, *options, "-x", "c++", "-"]
    try:
        process = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    except OSError as error:
        raise BuildError(f"the C++ compiler {compiler[0]} could not be started: {error.strerror}") from error
    if process.returncode:
        lines = process.stderr.strip().splitlines()
        errors = [line for line in lines if "error" in line]
        reasons = errors or lines or [f"status {process.returncode}"]
        raise BuildError(f"the C++ compiler {compiler[0]} failed: {reasons[0]}")
    return process.stdout
