"""`slm-lab compare`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from slm_lab.cli.listing import as_table
from slm_lab.report.comparison.output import compare
from slm_lab.report.comparison.statistics import Row
from slm_lab.report.project import with_interval
from slm_lab.report.words import MISSING, number

_HEADINGS = ("METHOD", "ENVIRONMENT", "SEEDS", "MEAN", "IQM", "95% INTERVAL")


def compare_runs(paths: Sequence[str], out: Path) -> None:
    comparison, page = compare(paths, out=out), out.expanduser()
    for note in comparison.notes:
        print(_printable(note), file=sys.stderr)
    print(as_table([_HEADINGS, *map(_cells, comparison.rows)]))
    if names := comparison.metric_names:
        rows = [
            [method, *(with_interval(found[name]) if name in found else MISSING for name in names), environment]
            for (method, environment), found in comparison.metrics.items()
        ]
        columns = slice(None if len(comparison.environments) > 1 else -1)
        print("\nMeans over seeds, with Student's 95% intervals:")
        print(as_table([[*map(_printable, row[columns])] for row in (["METHOD", *names, "ENVIRONMENT"], *rows)]))
    print(f"\n{_printable(comparison.outcome)}\nPage: {page}\nTable: {page.with_suffix('.csv')}")


def _cells(row: Row) -> list[str]:
    iqm, low, high = row.iqm
    interval = MISSING if low is None else f"{number(low)} to {number(high)}"
    return [
        _printable(row.method),
        _printable(row.environment),
        str(row.seeds),
        number(row.mean),
        number(iqm),
        interval,
    ]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
