"""`slm-lab compare`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from slm_lab.cli.listing import as_table
from slm_lab.report.comparison.output import PAGES, compare
from slm_lab.report.comparison.statistics import Row
from slm_lab.report.words import MISSING, number, one_line, with_interval
from slm_lab.report.writing import may_replace

_HEADINGS = ("METHOD", "ENVIRONMENT", "SEEDS", "MEAN", "IQM", "95% INTERVAL")


def compare_runs(paths: Sequence[str], out: Path) -> None:
    comparison, page = compare(paths, out=out), out.expanduser()
    for note in comparison.notes:
        print(one_line(note), file=sys.stderr)
    print(as_table([_HEADINGS, *map(_cells, comparison.rows)]))
    if names := comparison.metric_names:
        rows = [
            [method, *(with_interval(found[name]) if name in found else MISSING for name in names), environment]
            for (method, environment), found in comparison.metrics.items()
        ]
        columns = slice(None if len(comparison.environments) > 1 else -1)
        print("\nMeans over seeds, with Student's 95% intervals:")
        print(as_table([[*map(one_line, row[columns])] for row in (["METHOD", *names, "ENVIRONMENT"], *rows)]))
    outcomes = [f"{name}: {outcome}" for name, outcome in comparison.outcomes.items() if outcome != comparison.outcome]
    print("", *map(one_line, [*outcomes, comparison.outcome]), sep="\n")
    if page.suffix.lower() not in PAGES:
        print(f"Written: {page}")
    else:
        print(f"Page: {page}" + (f"\nTable: {table}" if may_replace(table := page.with_suffix(".csv")) else ""))


def _cells(row: Row) -> list[str]:
    iqm, low, high = row.iqm
    interval = MISSING if low is None else "none: the seeds tie" if low == high else f"{number(low)} to {number(high)}"
    return [
        one_line(row.method),
        one_line(row.environment),
        str(row.seeds),
        number(row.mean),
        number(iqm),
        interval,
    ]
