"""`slm-lab list`."""

from collections.abc import Callable, Iterator, Sequence

from slm_lab.cli.common import as_table
from slm_lab.lib.errors import InputError, match_name, suggest
from slm_lab.runs.folder import list_runs
from slm_lab.spec.raw import shipped_files, shipped_folder, specs_in
from slm_lab.spec.text.reader import read_file

Rows = Iterator[Sequence[str]]


def _algorithms() -> Rows:
    from slm_lab.algorithm import ALGORITHMS, ALIASES, PRESETS
    from slm_lab.algorithm.random import Scripted

    yield "ALGORITHM", "ACTIONS", "DESCRIPTION"
    for name, cls in (ALGORITHMS | {"Scripted": Scripted}).items():
        aliases = "".join(f" ({alias})" for alias, meant in ALIASES.items() if meant == name)
        actions = "any" if len(cls.actions) == 3 else ", ".join(cls.actions)
        yield name + aliases, actions, (PRESETS.get(name, cls).__doc__ or "").partition("\n")[0]


def _specs() -> Rows:
    yield "FILE", "SPEC", "ALGORITHM", "ENVIRONMENT"
    for path in shipped_files():
        for name, spec in specs_in(read_file(path), path.stem).items():
            yield str(path.relative_to(shipped_folder())), name, spec["agent"]["algorithm"]["name"], spec["env"]["name"]


def _runs() -> Rows:
    from slm_lab.report.index import entry_of
    from slm_lab.report.words import number

    yield "RUN", "STATUS", "SCORE", "TAGS"
    for entry in map(entry_of, list_runs()):
        score = ""
        if entry.score is not None:
            score = f"{number(entry.score)} ({entry.remark})"
        elif entry.kind == "study":
            score = entry.remark
        yield str(entry.path), entry.status, score, ", ".join(entry.tags)


_LISTS: dict[str, Callable[[], Rows]] = {"algorithms": _algorithms, "specs": _specs, "runs": _runs}


def show(what: str | None) -> None:
    chosen = what and match_name(what, _LISTS)
    if what and not chosen:
        raise InputError(f"cannot list '{what}'. {suggest(what, _LISTS)}")
    names = [chosen] if chosen else list(_LISTS)
    print("\n\n".join(as_table(list(_LISTS[name]())) for name in names))
