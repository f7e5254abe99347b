"""`slm-lab eval` of several runs, or with `--sweep` or `--out`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from slm_lab.cli.common import as_table, no_results, say, shown
from slm_lab.lib.errors import RunError
from slm_lab.lib.games import game_metrics, records_in
from slm_lab.report.sweep.page import check_output, write_sweep
from slm_lab.report.sweep.record import Row, Sweep
from slm_lab.report.words import MISSING, as_written, counted, number, one_line, with_interval
from slm_lab.trained.saved import Saved
from slm_lab.trained.sweep import sweep

_MOST_METRICS = 6


def print_sweep(
    runs: Sequence[Saved],
    options: Sequence[str],
    episodes: int | None,
    sample: bool,
    seed: int | None,
    as_json: bool,
    out: Path | None,
) -> None:
    if out:
        out = out.expanduser()
        check_output(out)
    with no_results():
        result = sweep(runs, options, episodes, sample, seed, _show_progress)
    for note in result.notes:
        say(f"Warning: {note}")
    print(json.dumps([_as_json(result, row) for row in result.rows]) if as_json else _as_text(result))
    if out:
        write_sweep(result, out)
        say(f"Written: {shown(out.resolve())}")
    failed = [row for row in result.rows if row.error]
    if failed:
        raise RunError(
            f"{len(failed):,} of {counted(len(result.rows), 'evaluation')} failed. The first error: {failed[0].error}"
        )


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"Evaluation {done + 1:,} of {total:,}", end="\n" if done + 1 == total else "\r", file=sys.stderr)


def _as_json(result: Sweep, row: Row) -> dict[str, object]:
    setting = dict(zip((axis.key for axis in result.axes), result.values_at(row.setting), strict=True))
    return {"run": row.entrant.name, "setting": setting, "error": row.error} | row.result


def _as_text(result: Sweep) -> str:
    opponents = {name for row in result.rows for name in row.result.get("opponents", ())}
    shown_apart = set(game_metrics(opponents)) - {result.subject.metric, *result.constrained}
    metrics = [name for name in result.metrics if name not in shown_apart]
    objective, *others = metrics[: max(_MOST_METRICS, 1 + len(result.constrained))]
    table = [["run", *result.short_keys, f"{objective} (95% interval)", *others, ""]]
    for row in result.rows:
        cells = [row.entrant.name, *map(as_written, result.values_at(row.setting))]
        cells.append(with_interval(row.objective) if row.objective else MISSING)
        for metric in others:
            interval = row.interval(metric)
            constraint = row.constraint_on(metric)
            cells.append(constraint.written_value if constraint else number(interval.mean if interval else None))
        table.append([*map(one_line, cells), one_line(_remarks(result, row))])
    lines = [
        f"Each row was evaluated on the same {counted(result.episodes, result.episode_word)}. {result.subject.aim}"
    ]
    if result.who_samples:
        lines.append(one_line(result.who_samples))
    if result.axes:
        lines += [one_line(f"{entrant.name}: {result.outcome(entrant)}") for entrant in result.entrants]
    return "\n".join([as_table(table), "", *map(str.strip, lines)])


def _remarks(result: Sweep, row: Row) -> str:
    remarks = ["as trained"] if row.entrant.learns and result.is_as_trained(row) else []
    if row.result:
        records = records_in(row.result["metrics"], row.result["opponents"], row.result["episodes"])
        remarks += [record.against(opponent) for opponent, record in records.items()]
    if row.error:
        remarks.append(f"failed: {row.error[:200]}")
    elif row.constraints:
        remarks.append(f"breaks {', '.join(row.broken)}" if row.broken else "keeps the constraints")
    return "; ".join(remarks)
