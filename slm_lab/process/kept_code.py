"""The text of the user's Python files as a run first read it, and imports that take it in place of the files'.

A module made from kept text has its file's own `__file__`, so it finds the data that lies beside it.
"""

import ast
import linecache
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType

kept: dict[Path, bytes] = {}  # in force in this process


def text_of(path: Path) -> bytes | None:
    with suppress(OSError):
        return kept[path] if path in kept else path.read_bytes()
    return None


class Loader(SourceFileLoader):
    def get_code(self, name: str | None) -> CodeType:
        text = text_of(Path(self.path)) or b""
        code = compile(text, self.path, "exec", dont_inherit=True)
        lines = decode_source(text).splitlines(keepends=True)
        linecache.cache[self.path] = (len(text), None, lines, self.path)  # tracebacks quote what ran
        return code


class _Finder:
    @staticmethod
    def find_spec(name: str, places: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        for place in (places or sys.path) if kept else ():
            for path in _files_of(Path(place), name.rpartition(".")[2]):
                if path in kept:
                    return spec_from_file_location(name, path, loader=Loader(name, str(path)))
        return None


def keep(code: dict[Path, bytes]) -> None:
    kept.clear()
    kept.update(code)
    if kept and _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


def imports_in(text: bytes) -> Iterator[tuple[int, str]]:
    """The level and the dotted name of each import, inside functions too. A name may be that of an attribute."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from ((0, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names)


def with_later_imports(code: dict[Path, bytes], folders: Iterable[Path]) -> dict[Path, bytes]:
    """Adds the files of `folders` that this code would import only when some function runs."""
    code, waiting, folders = dict(code), list(code), list(folders)
    while waiting:
        for level, name in imports_in(code[path := waiting.pop()]):
            parts = name.split(".")
            if not level and parts[0] in sys.modules and not _is_in(parts[0], code):
                continue  # a library's, whatever lies in the folders
            for place in path.parents[level - 1 : level] if level else folders:
                for depth, part in enumerate(parts):
                    for file in _files_of(place.joinpath(*parts[:depth]), part):
                        if file not in code and (text := text_of(file)) is not None:
                            code[file] = text
                            waiting.append(file)
    return code


def _is_in(module: str, code: dict[Path, bytes]) -> bool:
    """Also true of a namespace package, which has no file."""
    file = getattr(sys.modules[module], "__file__", None)
    return module not in sys.builtin_module_names and (file is None or Path(file) in code)


def _files_of(place: Path, name: str) -> tuple[Path, Path]:
    return place / name / "__init__.py", place / f"{name}.py"
