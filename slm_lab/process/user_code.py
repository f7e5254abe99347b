"""Classes that a spec names as `file.py:Class` or `package.module:Class`. Loading one runs its file."""

import hashlib
import importlib
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from slm_lab.lib.errors import SpecError, suggest
from slm_lab.process.failures import describe
from slm_lab.process.file_watch import FileWatch, is_library_file, start_watching, stop_watching, watching
from slm_lab.process.kept_code import Loader, imports_in, keep, text_of, texts_of, with_later_imports
from slm_lab.process.switches import Switches


class Code(dict[Path, bytes]):
    """The text of each of a run's Python files. Unpickling it in another process calls `use` there.

    `data` checks the files that this code reads, in whichever process it runs.
    """

    def __init__(self, texts: Mapping[Path, bytes] | None = None, data: FileWatch | None = None) -> None:
        super().__init__(texts or {})
        self.data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (dict(self), self.data)


def _arrive(texts: dict[Path, bytes], data: FileWatch | None) -> Code:
    code = Code(texts, data)
    use(code)
    return code


class _ImportWatch(FileWatch):
    has_read = False

    def on_read(self, name: str, path: Path, may_write: bool) -> None:
        self.has_read = True


@dataclass
class _Loaded:
    """What importing from one folder has left in this process."""

    names: set[str] = field(default_factory=set)  # in sys.modules
    texts: dict[Path, bytes] = field(default_factory=dict)
    switches: Switches = field(default_factory=Switches)
    imports: _ImportWatch = field(default_factory=_ImportWatch)

    def forget(self) -> None:
        while self.names:
            sys.modules.pop(self.names.pop(), None)


_loaded: defaultdict[Path, _Loaded] = defaultdict(_Loaded)
_roots: defaultdict[Path, set[Path]] = defaultdict(set)  # where the specs of each folder have imported from
_data: FileWatch | None = None  # of the code in use


def use(code: Code) -> None:
    """Makes imports use the texts in `code`, and unloads the modules that were made from other text.

    Modules that read data at import are also unloaded when the run changes, so that each run checks those reads.
    """
    global _data
    keep(code)
    is_another_run = code.data is not _data and code.data is not None
    for root, loaded in list(_loaded.items()):
        has_changed = any(text_of(path) != text for path, text in loaded.texts.items())
        if has_changed or (is_another_run and loaded.imports.has_read):
            _loaded.pop(root).forget()
    if _data:
        stop_watching(_data)
    _data = code.data
    if _data:
        start_watching(_data)


def data_in_use() -> FileWatch | None:
    return _data


def code_for(folder: Path) -> Code:
    """Returns what specs in `folder` have loaded, any other module from there, and what these may import later."""
    roots = {folder, *_roots[folder]}
    files = [_user_file(name) for name in list(sys.modules) if not name.startswith("__")]
    texts = texts_of(file for file in files if file and file.is_relative_to(folder))
    for root in roots:
        texts |= _loaded[root].texts
    return Code(with_later_imports(texts, roots))


def switches_for(folder: Path) -> Switches:
    """Returns the settings that the code of the specs in `folder` made when it was imported."""
    flipped: dict[str, Any] = {}
    for root in _roots[folder]:
        flipped |= _loaded[root].switches.flipped
    return Switches(flipped)


def names_a_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py") or reference.endswith(".py")


def load_object(reference: str, folder: Path, key: str) -> Any:
    """Returns the object that `reference` names, with files found from `folder`. `key` is for error messages."""
    source, _, name = reference.rpartition(":")
    if not source:
        raise SpecError(key, f"name the class too, as in {reference}:MyClass")
    module = load_module(source, folder, key)
    if not hasattr(module, name):
        classes = [label for label, value in vars(module).items() if isinstance(value, type)]
        raise SpecError(key, f"{source} has no {name}. {suggest(name, classes)}".strip())
    return getattr(module, name)


@contextmanager
def imported_afresh(folder: Path) -> Iterator[None]:
    """Sets the user's modules aside for a while, so that whatever is loaded meanwhile has new globals."""
    roots = set(_roots[folder])
    modules = {root: {name: sys.modules.get(name) for name in _loaded[root].names} for root in roots}
    for root in roots:
        _loaded[root].forget()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")  # an id is registered again
            yield
    finally:
        for root in roots:
            _loaded[root].forget()
            _loaded[root].names.update(modules[root])
            sys.modules.update({name: module for name, module in modules[root].items() if module})


def load_module(source: str, folder: Path, key: str) -> ModuleType:
    """Imports a `file.py` or a `package.module`, looked for from `folder` first."""
    root = folder.resolve()
    path = (folder / Path(source).expanduser()).resolve()
    module: str | None = source
    other_folders = []
    if source.endswith(".py"):
        text = text_of(path)
        if text is None:
            nearby = [file.name for file in path.parent.glob("*.py")]
            raise SpecError(key, f"there is no file {path}. {suggest(path.name, nearby)}".strip())
        root, module = _place_in_package(path, text)
        other_folders = [path.parent, folder.resolve()]
    _roots[folder].add(root)
    try:
        with _importing_from(root, also=other_folders):
            return importlib.import_module(module) if module else _run_file(path)
    except (Exception, SystemExit) as error:
        raise SpecError(key, f"{source} could not be imported: {describe(error)}") from error


def _place_in_package(path: Path, text: bytes) -> tuple[Path, str | None]:
    """Returns the folder to import from, and the file's dotted name if it has relative imports, which need one."""
    depth = max((level for level, _ in imports_in(text)), default=0) if b"from ." in text else 0
    if not depth:
        return path.parent, None
    while depth + 1 < len(path.parents) and text_of(path.parents[depth] / "__init__.py") is not None:
        depth += 1
    root = path.parents[min(depth, len(path.parents) - 1)]
    return root, ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


@contextmanager
def _importing_from(root: Path, also: list[Path]) -> Iterator[None]:
    """Puts the folder first, as Python does for a script, and sets aside another's modules if their names clash."""
    for other, loaded in _loaded.items():
        tops = {name.partition(".")[0] for name in loaded.names if other != root}
        if any(text_of(root / f"{top}.py") or text_of(root / top / "__init__.py") is not None for top in tops):
            loaded.forget()
    loaded = _loaded[root]
    before = set(sys.modules)
    # These stay, for imports inside functions and in spawned processes; last, where they can hide no library.
    sys.path += [folder for folder in dict.fromkeys(map(str, [root, *also])) if folder not in sys.path]
    sys.path.insert(0, str(root))
    try:
        with loaded.switches, watching(loaded.imports):
            yield
    finally:
        sys.path.remove(str(root))
        for name in set(sys.modules) - before:
            file = _user_file(name)
            if file and text_of(file) is not None:
                loaded.names.add(name)
                loaded.texts |= texts_of([file])


def _user_file(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return Path(file) if isinstance(file, str) and file.endswith(".py") and not is_library_file(file) else None


def _run_file(path: Path) -> ModuleType:
    """Imports a file, under its own name where that is free, since a spawned process imports it by name."""
    unique = f"slm_lab_user_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    if unique in sys.modules:
        return sys.modules[unique]
    if path.stem in _loaded[path.parent].names and _user_file(path.stem) == path:  # another file has imported it
        sys.modules[unique] = sys.modules[path.stem]
        return sys.modules[unique]
    name = path.stem if _is_free(path) else unique
    spec: Any = spec_from_file_location(name, path, loader=Loader(name, str(path)))
    module = module_from_spec(spec)
    sys.modules[name] = sys.modules[unique] = module
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[unique]
        sys.modules.pop(name, None)
        raise
    return module


def _is_free(path: Path) -> bool:
    """Returns whether a file can be imported under its own name without hiding another module."""
    if not path.stem.isidentifier() or path.stem in sys.modules or path.stem in sys.stdlib_module_names:
        return False
    first = sys.path.pop(0)  # the file's own folder, which would hide a library of that name
    try:
        module_spec = find_spec(path.stem)
    finally:
        sys.path.insert(0, first)
    return not (module_spec and module_spec.origin and is_library_file(module_spec.origin))
