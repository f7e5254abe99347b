"""A trial's objective and metrics, and the data that each came from."""

from typing import Any, NamedTuple

from slm_lab.lib.objective import RETURN, Objective, mean_metrics
from slm_lab.lib.stats import Interval
from slm_lab.lib.tasks import DROP, with_changes
from slm_lab.report.records import TrialRecord, metric_intervals
from slm_lab.report.words import as_written, counted, name_of, with_interval
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Summary

# By the field of a session's summary: a label, what it means, and the key of `meta` that sets its environment.
_STAGES = {
    "train_return": ("Training", "the last 100 episodes, while exploring", None),
    "eval_return": ("Last evaluation", "the final weights", "eval_env"),
    "best_eval_return": ("Best evaluation", "chosen on this data, so it flatters", "eval_env"),
    "test_return": ("Test", "the best weights; it chose nothing", "test_env"),
}


class Measurement(NamedTuple):
    label: str
    meaning: str
    data: str
    seeds: int
    metrics: dict[str, Interval]
    breaks: bool  # whether its means break a constraint

    def in_words(self, objective: Objective) -> str:
        names = [name for name in dict.fromkeys([*objective.names, *self.metrics]) if name in self.metrics]
        values = ", ".join(f"{name} {with_interval(self.metrics[name])}" for name in names[:6])
        seeds = f"Over {counted(self.seeds, 'seed')}{', with 95% intervals' if self.seeds > 1 else ''}."
        broken = f" This breaks the constraint: {objective.constraints}." if self.breaks else ""
        return f"{self.label}, on {self.data}: {values}. {seeds}{broken}"


def measurements(trial: TrialRecord, objective: Objective) -> dict[str, Measurement]:
    """Returns the metrics of each stage, or nothing for a trial that has only its return on one environment."""
    rows = {}
    for stage, (label, meaning, env_key) in _STAGES.items():
        seeds = [session.summary.figures(stage) for session in trial.scored if session.settled]
        seeds = [metrics for metrics in seeds if metrics]
        if not seeds:
            continue
        if trial.one_model:
            seeds = [mean_metrics(seeds)]
        breaks = objective.shortfall(mean_metrics(seeds)) > 0
        data = describe_env(trial, env_key)
        rows[stage] = Measurement(label, meaning, data, len(seeds), metric_intervals(seeds), breaks)
    one_env = trial.setting("meta.eval_env") is None and "test_return" not in rows
    only_return = all(list(row.metrics) == [RETURN] for row in rows.values())
    return {} if objective.is_default and one_env and only_return else rows


def chosen_trial(run: Summary, folder: RunFolder) -> TrialRecord | None:
    """Returns a run's one trial, or the fresh seeds of a search's winner."""
    trials = run.trials
    if run.mode == "search":
        trials = [check for check in run.checks if run.verdict and check.checks == run.verdict.winner]
    return TrialRecord(folder, trials[0]) if trials else None


def project_values(run: Summary, folder: RunFolder) -> dict[str, Any]:
    """Returns what project.html shows."""
    trial = chosen_trial(run, folder)
    rows = measurements(trial, run.goal) if trial else {}
    names = dict.fromkeys([*run.goal.names, *(name for row in rows.values() for name in row.metrics)])
    return {"rows": list(rows.values()), "names": list(names), "lines": outcome_lines(run, folder)}


def outcome_lines(run: Summary, folder: RunFolder) -> list[str]:
    trial = chosen_trial(run, folder)
    if trial is None:
        return []
    rows = measurements(trial, run.goal)
    whose = f"For {name_of(run.verdict.winner)}. " if run.verdict else ""
    lines = [whose + rows[stage].in_words(run.goal) for stage in ("eval_return", "test_return") if stage in rows]
    if run.tests_played > 1:
        lines.append(f"The test has been played {run.tests_played} times, so it is less of a surprise than it was.")
    stops = [
        f"session {session.index} by {session.stopped_by}, at frame {session.frames:,}"
        for session in trial.summary.sessions
        if session.stopped_by
    ]
    if stops:
        lines.append(f"Stopped early: {'; '.join(stops[:10])}.")
    return lines + added_seeds(run, len(trial.sessions))


def added_seeds(run: Summary, seeds: int) -> list[str]:
    if not run.earlier_seeds:
        return []
    counts = ", then ".join(map(str, [*run.earlier_seeds, seeds]))
    return [
        f"Seeds were added after a first look: it had {counts}. "
        "Adding seeds until a difference shows makes a false one likelier than is stated here."
    ]


def describe_env(trial: TrialRecord, env_key: str | None) -> str:
    """Returns the settings that tell `eval_env`, `test_env` or training's environment apart, or else its name."""
    overrides = {key: trial.setting(f"meta.{key}") or {} for key in ("eval_env", "test_env")}
    env = with_changes(trial.setting("env") or {}, overrides[env_key] if env_key else {})
    varied_kwargs = [key for block in overrides.values() for key in (*block.get("kwargs", {}), *block.get(DROP, ()))]
    varied_keys = [key for block in overrides.values() for key in block if key not in ("kwargs", DROP)]
    values = {key: env["kwargs"][key] for key in varied_kwargs if key in env["kwargs"]}
    values |= {key: env.get(key) for key in varied_keys}
    written = ", ".join(f"{key}={as_written(value)[:80]}" for key, value in values.items())
    return written or str(trial.setting("env.name"))
