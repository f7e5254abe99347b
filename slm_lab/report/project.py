"""A trial's own figures: its objective and metrics, and the data that each came from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from slm_lab.lib.objective import RETURN, Objective, mean_figures
from slm_lab.lib.stats import Interval, mean_interval
from slm_lab.report.records import TrialRecord
from slm_lab.report.search.words import name_of
from slm_lab.report.words import as_written, counted, number
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Summary

_KINDS = {
    "train_return": ("Training", "the last 100 episodes, while exploring", None),
    "eval_return": ("Last evaluation", "the final weights", "eval"),
    "best_eval_return": ("Best evaluation", "chosen on this data, so it flatters", "eval"),
    "test_return": ("Test", "the best weights; it chose nothing", "test"),
}


class Measured(NamedTuple):
    label: str
    meaning: str
    data: str
    seeds: int
    figures: dict[str, Interval]
    breaks: bool  # whether its means break a constraint

    def in_words(self, goal: Objective) -> str:
        names = [name for name in dict.fromkeys([*goal.names, *self.figures]) if name in self.figures]
        figures = ", ".join(f"{name} {with_interval(self.figures[name])}" for name in names[:6])
        seeds = f"Over {counted(self.seeds, 'seed')}{', with 95% intervals' if self.seeds > 1 else ''}."
        broken = f" This breaks the constraint: {goal.constraints}." if self.breaks else ""
        return f"{self.label}, on {self.data}: {figures}. {seeds}{broken}"


def measured(trial: TrialRecord, goal: Objective) -> dict[str, Measured]:
    """Nothing, for a trial that has only its return on one environment."""
    rows = {}
    for when, (label, meaning, which) in _KINDS.items():
        seeds = [figures for one in trial.scored if one.settled and (figures := one.summary.figures(when))]
        seeds = [mean_figures(seeds)] if seeds and trial.one_model else seeds
        if means := mean_figures(seeds):
            found = {name: mean_interval([seed[name] for seed in seeds if name in seed]) for name in means}
            rows[when] = Measured(label, meaning, data_of(trial, which), len(seeds), found, goal.shortfall(means) > 0)
    plain = goal.usual and trial.setting("meta.eval_env") is None and "test_return" not in rows
    return {} if plain and all(list(row.figures) == [RETURN] for row in rows.values()) else rows


def chosen_trial(run: Summary, folder: RunFolder) -> TrialRecord | None:
    """A run's one trial, or the fresh seeds of a search's winner."""
    if run.mode != "search":
        return TrialRecord(folder, run.trials[0]) if run.trials else None
    checks = [check for check in run.checks if run.verdict and check.checks == run.verdict.winner]
    return TrialRecord(folder, checks[0]) if checks else None


def page_part(run: Summary, folder: RunFolder) -> dict[str, Any]:
    """What project.html shows."""
    rows = measured(trial, run.goal) if (trial := chosen_trial(run, folder)) else {}
    names = dict.fromkeys([*run.goal.names, *(name for row in rows.values() for name in row.figures)])
    return {"rows": list(rows.values()), "names": list(names), "lines": outcome_lines(run, folder)}


def outcome_lines(run: Summary, folder: RunFolder) -> list[str]:
    if (trial := chosen_trial(run, folder)) is None:
        return []
    rows, whose = measured(trial, run.goal), f"For {name_of(run.verdict.winner)}. " if run.verdict else ""
    lines = [whose + rows[when].in_words(run.goal) for when in ("eval_return", "test_return") if when in rows]
    if run.tests_played > 1:
        lines.append(f"The test has been played {run.tests_played} times, so it is less of a surprise than it was.")
    return lines + _stops(trial.summary.sessions) + added_seeds(run, len(trial.sessions))


def added_seeds(run: Summary, seeds: int) -> list[str]:
    if not run.earlier_seeds:
        return []
    counts = ", then ".join(map(str, [*run.earlier_seeds, seeds]))
    return [
        f"Seeds were added after a first look: it had {counts}. "
        "Adding seeds until a difference shows makes a false one likelier than is stated here."
    ]


def data_of(trial: TrialRecord, which: str | None) -> str:
    """An environment in a few words: where it differs from the others, and else its name."""
    blocks = {one: trial.setting(f"meta.{one}_env") for one in ("eval", "test")}
    own, named = blocks.get(which or "") or {}, [block for block in blocks.values() if block]
    kwargs = dict(trial.setting("env.kwargs") or {}) | own.get("kwargs", {})
    values = {key: kwargs[key] for block in named for key in block.get("kwargs", {}) if key in kwargs}
    values |= {key: own.get(key, trial.setting(f"env.{key}")) for block in named for key in block if key != "kwargs"}
    written = ", ".join(f"{key}={as_written(value)[:80]}" for key, value in values.items())
    return written or str(trial.setting("env.name"))


def with_interval(found: Interval) -> str:
    spread = found.low is not None and found.low != found.high
    return number(found.mean) + (f" ({number(found.low)} to {number(found.high)})" if spread else "")


def _stops(sessions: Sequence[Any]) -> list[str]:
    stopped = [one for one in sessions if one.stopped_by]
    each = "; ".join(f"session {one.index} by {one.stopped_by}, at frame {one.frames:,}" for one in stopped[:10])
    return [f"Stopped early: {each}."] if stopped else []
