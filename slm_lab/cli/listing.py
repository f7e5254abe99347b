"""`slm-lab list`."""

from collections.abc import Callable, Iterator, Sequence

from slm_lab.lib.errors import InputError, match_name, suggest
from slm_lab.runs.folder import RunFolder, list_runs
from slm_lab.spec.raw import shipped_files, shipped_folder, specs_in
from slm_lab.spec.text.reader import read_file

Rows = Iterator[Sequence[str]]


def _algorithms() -> Rows:
    from slm_lab.algorithm import ALGORITHMS, ALIASES, PRESETS
    from slm_lab.algorithm.scripted import Scripted

    yield "ALGORITHM", "ACTIONS", "WHAT IT IS"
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
    yield "RUN", "STATUS", "EVALUATION RETURN", "TAGS"
    for path in list_runs():
        try:
            summary = RunFolder.open(path).read_standing()
        except InputError:
            yield str(path), "unreadable", "", ""
            continue
        returns = [
            value for trial in summary.trials if trial.index == summary.best_trial for value in trial.eval_returns
        ]
        yield (
            str(path),
            summary.status,
            f"{sum(returns) / len(returns):.1f}" if returns else "",
            ", ".join(summary.tags),
        )


_LISTS: dict[str, Callable[[], Rows]] = {"algorithms": _algorithms, "specs": _specs, "runs": _runs}


def show(what: str | None) -> None:
    chosen = what and match_name(what, _LISTS)
    if what and not chosen:
        raise InputError(f"cannot list '{what}'. {suggest(what, _LISTS)}")
    print("\n\n".join(as_table(list(_LISTS[name]())) for name in ([chosen] if chosen else _LISTS)))


def as_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )
