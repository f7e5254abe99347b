"""`slm-lab compare`."""

from collections.abc import Sequence
from pathlib import Path

from slm_lab.cli.common import as_table, say
from slm_lab.cli.reporting import contrast_table
from slm_lab.report.comparison.comparison import Comparison
from slm_lab.report.comparison.output import PAGES, compare
from slm_lab.report.words import MISSING, one_line, with_interval
from slm_lab.report.writing import may_replace

_MOST_CONTRASTS = 30


def compare_runs(paths: Sequence[str], out: Path) -> None:
    comparison = compare(paths, out=out)
    for note in comparison.notes:
        say(one_line(note))
    print(f"The {comparison.quantity}, where {comparison.subject.direction}. Each is a mean, with its 95% interval.")
    print(_means_table(comparison))
    if comparison.contrasts:
        print("", contrast_table(comparison.contrasts[:_MOST_CONTRASTS], against=True), sep="\n")
    outcomes = [f"{name}: {outcome}" for name, outcome in comparison.outcomes.items() if outcome != comparison.outcome]
    print("", *map(one_line, [*outcomes, comparison.outcome]), sep="\n")
    page = out.expanduser()
    is_page = page.suffix.lower() in PAGES
    print(f"{'Page' if is_page else 'Written'}: {page}")
    if is_page and may_replace(page.with_suffix(".csv")):
        print(f"Table: {page.with_suffix('.csv')}")


def _means_table(comparison: Comparison) -> str:
    rows = [["METHOD", "ENVIRONMENT", "SEEDS", comparison.subject.name, *comparison.metric_names]]
    for row in comparison.rows:
        intervals = row.group.intervals if row.group else {}
        texts = {name: with_interval(interval) for name, interval in intervals.items()}
        for each in row.group.constraints if row.group else ():
            texts[each.metric] = f"{each.with_interval} {'kept' if each.is_kept else 'BROKEN'}"
        cells = [texts.get(name, MISSING) for name in comparison.metric_names]
        environment = row.environment if row.group else "all (normalised: 1 is best)"
        rows.append([row.method, environment, str(len(row.scores)), with_interval(row.interval), *cells])
    return as_table([list(map(one_line, row)) for row in rows])
