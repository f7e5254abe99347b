"""`slm-lab compare`."""

from collections.abc import Sequence
from pathlib import Path

from slm_lab.cli.common import as_table, say
from slm_lab.report.comparison.output import PAGES, compare
from slm_lab.report.comparison.statistics import Row
from slm_lab.report.words import MISSING, number, one_line, with_interval
from slm_lab.report.writing import may_replace

_HEADINGS = ("METHOD", "ENVIRONMENT", "SEEDS", "MEAN", "IQM", "95% INTERVAL")


def compare_runs(paths: Sequence[str], out: Path) -> None:
    comparison = compare(paths, out=out)
    for note in comparison.notes:
        say(one_line(note))
    print(as_table([_HEADINGS, *map(_cells, comparison.rows)]))
    if comparison.metric_names:
        rows = [["METHOD", *comparison.metric_names, "ENVIRONMENT"]]
        for (method, environment), means in comparison.metrics.items():
            cells = [with_interval(means[name]) if name in means else MISSING for name in comparison.metric_names]
            rows.append([method, *cells, environment])
        end = None if len(comparison.environments) > 1 else -1
        print("\nMeans over seeds, with Student's 95% intervals:")
        print(as_table([list(map(one_line, row[:end])) for row in rows]))
    outcomes = [f"{name}: {outcome}" for name, outcome in comparison.outcomes.items() if outcome != comparison.outcome]
    print("", *map(one_line, [*outcomes, comparison.outcome]), sep="\n")
    page = out.expanduser()
    is_page = page.suffix.lower() in PAGES
    print(f"{'Page' if is_page else 'Written'}: {page}")
    if is_page and may_replace(page.with_suffix(".csv")):
        print(f"Table: {page.with_suffix('.csv')}")


def _cells(row: Row) -> list[str]:
    iqm, low, high = row.iqm
    interval = MISSING
    if low is not None:
        interval = "none: the seeds tie" if low == high else f"{number(low)} to {number(high)}"
    return [one_line(row.method), one_line(row.environment), str(row.seeds), number(row.mean), number(iqm), interval]
