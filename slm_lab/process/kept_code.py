"""The text of the user's Python files as a run first read it, and imports that take it in place of the files'.

A module made from kept text has its file's own `__file__`, so it finds the data that lies beside it.
"""

import ast
import linecache
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from itertools import product
from pathlib import Path
from types import CodeType

kept: dict[Path, bytes] = {}  # in force in this process


def text_of(path: Path) -> bytes | None:
    """Returns a file's kept text, or else its contents on disk, or None if it cannot be read."""
    with suppress(OSError):
        return kept[path] if path in kept else path.read_bytes()
    return None


def texts_of(paths: Iterable[Path]) -> dict[Path, bytes]:
    """Returns the text of each of these files that is kept or can be read."""
    texts = {path: text_of(path) for path in paths}
    return {path: text for path, text in texts.items() if text is not None}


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
        if not kept:
            return None
        for place in places or sys.path:
            for path in _files_of(Path(place), name.rpartition(".")[2]):
                if path in kept:
                    return spec_from_file_location(name, path, loader=Loader(name, str(path)))
        return None


def keep(code: dict[Path, bytes]) -> None:
    """Makes imports in this process use these texts in place of the files on disk."""
    kept.clear()
    kept.update(code)
    if kept and _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


def imports_in(text: bytes) -> Iterator[tuple[int, str]]:
    """Yields the level and dotted name of each import, inside functions too. A name may be an attribute's."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from ((0, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names)


def with_later_imports(code: dict[Path, bytes], folders: Collection[Path]) -> dict[Path, bytes]:
    """Returns `code` with the files of `folders` that it would import only when some function runs."""
    code = dict(code)
    waiting = list(code)
    while waiting:
        path = waiting.pop()
        for level, name in imports_in(code[path]):
            parts = name.split(".")
            if not level and parts[0] in sys.modules and not _is_in(parts[0], code):
                continue  # a library's, whatever lies in the folders
            places = path.parents[level - 1 : level] if level else folders
            for place, depth in product(places, range(len(parts))):
                files = _files_of(place.joinpath(*parts[:depth]), parts[depth])
                texts = texts_of(file for file in files if file not in code)
                code |= texts
                waiting += texts
    return code


def _is_in(module: str, code: dict[Path, bytes]) -> bool:
    """Returns whether a loaded module is of this code, or a namespace package, which has no file."""
    file = getattr(sys.modules[module], "__file__", None)
    return module not in sys.builtin_module_names and (file is None or Path(file) in code)


def _files_of(place: Path, name: str) -> tuple[Path, Path]:
    return place / name / "__init__.py", place / f"{name}.py"
