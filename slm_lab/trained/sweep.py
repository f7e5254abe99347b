"""Measuring several runs' policies on the same episodes, at each setting of their environment."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import pydash

from slm_lab.env.metrics import MetricKeys
from slm_lab.lib.errors import InputError, LabError
from slm_lab.lib.keys.differences import differences
from slm_lab.lib.notices import collect_warnings, printable
from slm_lab.lib.objective import Objective
from slm_lab.lib.secrets import hidden
from slm_lab.lib.tasks import task_of
from slm_lab.report.comparison.task_code import task_code
from slm_lab.report.games.opponents import identities
from slm_lab.report.records import TrialRecord
from slm_lab.report.subject import Subject
from slm_lab.report.sweep.record import Axis, Entrant, Row, Setting, Sweep
from slm_lab.report.words import counted, or_list
from slm_lab.runs.best import choose_session
from slm_lab.runs.kept_data import digests
from slm_lab.runs.summary import TrialSummary
from slm_lab.session.evaluators import EnvEvaluator
from slm_lab.spec.raw import put
from slm_lab.trained.changes import is_set, listed, paths_in
from slm_lab.trained.play import episode_count, episodes_seed, evaluate_loaded
from slm_lab.trained.saved import Saved
from slm_lab.trained.swept_keys import UNKNOWN, Swept, full_kwargs, read_sweeps, refuse_unread, value_in

MOST_ROWS = 1000


def sweep(
    saved_runs: Sequence[Saved],
    options: Sequence[str],
    episodes: int | None,
    sample: bool,
    seed: int | None,
    on_row: Callable[[int, int], None] = lambda done, total: None,
) -> Sweep:
    """Evaluates each run at each setting of the `--sweep` options. All get the episodes of the first run."""
    sweeps = read_sweeps(options, saved_runs[0].sets)
    total = len(saved_runs) * prod(len(swept.texts) for swept in sweeps)
    if total > MOST_ROWS:
        raise InputError(f"the runs and settings make {total:,} evaluations, and the limit is {MOST_ROWS:,}")
    runs = [_Run(saved, name, sweeps) for saved, name in zip(saved_runs, _names(saved_runs), strict=True)]
    _check_one_task(runs, sweeps)
    entrants = [run.entrant(objective) for run, objective in zip(runs, _objectives(runs), strict=True)]
    metrics = _all_metrics(runs)
    episodes = episode_count(runs[0].saved, runs[0].spec, episodes)
    seed = episodes_seed(runs[0].saved, runs[0].spec, seed)

    rows: list[Row] = []
    for run, entrant in zip(runs, entrants, strict=True):
        meta = {"metrics": metrics, "objective": entrant.subject.objective} | _one_cut(runs)
        for setting in product(*(range(len(swept.texts)) for swept in sweeps)):
            on_row(len(rows), total)
            rows.append(run.measure(entrant, setting, meta, episodes, sample, seed))
    axes = [Axis(swept.key, [_shown(swept, value) for value in swept.values]) for swept in sweeps]
    result = Sweep(axes, entrants, rows, episodes, seed, runs[0].task)
    result.notes = _warnings(result) + _idle_keys(result)
    return result


class _Run:
    """One run, before any swept key is set. Its user's code is read here, while that is the code in use."""

    def __init__(self, saved: Saved, name: str, sweeps: list[Swept]) -> None:
        self.saved = saved
        self.name = name
        self.sweeps = sweeps
        trained = replace(saved, sets=(), on="train").load().spec
        self.trained_on = {swept.key: value_in(trained, swept) for swept in sweeps}
        self.spec, _, _, self.weights = saved.load(to_play=True)
        for swept in sweeps:
            refuse_unread(swept, self.spec)
        self.env = self.spec.env.model_dump(mode="json") | {"kwargs": full_kwargs(self.spec)}
        self.env["max_t"] = self.spec.source.time_limit
        for swept in sweeps:
            put({"env": self.env}, swept.path, swept.values[0])

    @property
    def task(self) -> str:
        stage = {"train": "training", "eval": "evaluation", "test": "the test"}[self.saved.on]
        changes = f", but with {', '.join(map(hidden, self.saved.sets))}" if self.saved.sets else ""
        return f"{self.spec.env.name} as in {stage}{changes}"

    def entrant(self, objective: Objective) -> Entrant:
        known = [swept for swept in self.sweeps if self.trained_on[swept.key] is not UNKNOWN]
        trained_on = {swept.key: _shown(swept, self.trained_on[swept.key]) for swept in known}
        subject = Subject(objective, self.spec.spaces.agents)
        return Entrant(self.name, self.weights, subject, self.spec.algorithm.cls.has_nets, trained_on)

    def measure(
        self, entrant: Entrant, setting: Setting, meta: dict[str, Any], episodes: int, sample: bool, seed: int
    ) -> Row:
        """Returns the row of one setting, which holds the error if the environment fails there."""
        sets = [f"{swept.path}={swept.texts[place]}" for swept, place in zip(self.sweeps, setting, strict=True)]
        try:
            with collect_warnings() as warnings:
                loaded = replace(self.saved, sets=[*self.saved.sets, *sets]).load_to_play(sample)
                limit = max(meta.get("eval_max_t", 0), loaded.spec.meta.eval_max_t)  # which follows a swept max_t
                spec = replace(loaded.spec, meta=loaded.spec.meta.model_copy(update=meta | {"eval_max_t": limit}))
                result = evaluate_loaded(loaded, EnvEvaluator(spec, episodes), seed)
        except LabError as error:
            self._refuse_a_wrong_key(error)
            return Row(entrant, setting, error=printable(str(error)))
        result |= {"on": self.saved.on, "warnings": {warning.key: warning.text for warning in warnings}}
        return Row.measured(entrant, setting, result, {"meta": spec.meta.model_dump(include={"metrics", "opponents"})})

    def _refuse_a_wrong_key(self, error: LabError) -> None:
        """Refuses an argument that a wrapper lacks, or that a constructor has passed on to one that lacks it."""
        for swept in self.sweeps:
            if f"unexpected keyword argument '{swept.path.rpartition('.')[2]}'" in str(error):
                raise InputError(f"--sweep {swept.key}: {error}") from error


def _shown(swept: Swept, value: Any) -> Any:
    name = swept.path.rpartition(".")[2]
    return hidden({name: value})[name]


def _names(runs: Sequence[Saved]) -> list[str]:
    """Returns the shortest endings of the folders' paths that tell all of them apart."""
    paths = [saved.folder.path for saved in runs]
    for path in pydash.duplicates(paths):
        raise InputError(f"{path} is named twice")
    size = 1
    while len({path.parts[-size:] for path in paths}) < len(paths):
        size += 1
    return [printable("/".join(path.parts[-size:])) for path in paths]


def _check_one_task(runs: Sequence[_Run], sweeps: list[Swept]) -> None:
    """Refuses runs whose environments differ in what is not swept, in their code or in their data."""
    agent_side = {name for run in runs for name in run.spec.env.agent_side}
    sets = [*runs[0].saved.sets, *(f"{swept.path}={text}" for swept in sweeps for text in swept.texts)]
    first, *others = runs
    for run in others:
        tasks = [{"env": task_of(each.env, agent_side)} for each in (first, run)]
        lines = list(differences(*hidden(tasks)).values())
        if lines:
            cause = (
                f"{first.name} and {run.name} would be evaluated on different tasks, so their scores could not be "
                "compared"
            )
            raise InputError(f"{cause}. Give them the same values with --set:{listed(lines)}")
        if _opponents_of(run) != _opponents_of(first):
            cause = f"{first.name} and {run.name} have different opponents, so their returns could not be compared"
            hint = "Give them the same with --set meta.opponents=..., or play a tournament with slm-lab compare."
            raise InputError(f"{cause}. {hint}")
        if not is_set("env.name", sets) and _code_of(run, agent_side) != _code_of(first, agent_side):
            cause = f"{first.name} and {run.name} saved different code for {run.spec.env.name}"
            raise InputError(
                f"{cause}. Copy one version to a new file, and use it for all runs: --set env.name=FILE.py:NAME"
            )
        data = [digests(each.saved.folder.code) for each in (first, run)]
        changed = sorted(name for name in data[0].keys() & data[1].keys() if data[0][name] != data[1][name])
        if changed and not paths_in(sets):
            cause = f"{first.name} and {run.name} saved different versions of {changed[0]}"
            raise InputError(f"{cause}. Use one file for all runs: --set env.kwargs.NAME=FILE")


def _trial_of(run: _Run) -> TrialRecord:
    trial, _ = choose_session(run.saved.folder, run.saved.trial, run.saved.session)
    return TrialRecord(run.saved.folder, TrialSummary(index=trial))


def _code_of(run: _Run, agent_side: set[str]) -> frozenset[str]:
    return task_code(_trial_of(run), agent_side)


def _opponents_of(run: _Run) -> dict[str, str]:
    return identities(_trial_of(run), run.spec.meta.opponents)


def _objectives(runs: Sequence[_Run]) -> list[Objective]:
    """Returns the objective by which each run is judged. One without constraints gets another's objective."""
    stated = [run for run in runs if not run.spec.meta.objective.is_default]
    objectives = [run.spec.meta.objective for run in stated]
    for run, objective in zip(stated, objectives, strict=True):
        if (objective.metric, objective.goal) != (objectives[0].metric, objectives[0].goal):
            aims = f"{stated[0].name} aims for {objectives[0]}, and {run.name} for {objective}"
            raise InputError(f"{aims}, so one table cannot rank them. Evaluate them one at a time.")
    leading = max(objectives, key=lambda objective: bool(objective.subject_to), default=Objective())
    return [run.spec.meta.objective if run.spec.meta.objective.subject_to else leading for run in runs]


def _all_metrics(runs: Sequence[_Run]) -> dict[str, MetricKeys]:
    """Returns the metrics of all the runs, which are measured for each."""
    metrics: dict[str, MetricKeys] = {}
    for run in runs:
        for name, keys in run.spec.meta.metrics.items():
            keys = keys.model_copy(update={"path": keys.path or name})
            if metrics.setdefault(name, keys) != keys:
                raise InputError(f"meta.metrics.{name} is defined differently in {run.name} than in an earlier run")
    return metrics


def _one_cut(runs: Sequence[_Run]) -> dict[str, Any]:
    """Returns the latest of the runs' cuts of episodes, where those differ: their default follows a run's length."""
    cuts = {(run.spec.meta.eval_max_t, run.spec.meta.eval_to_end) for run in runs}
    if len(cuts) == 1:
        return {}
    return {"eval_max_t": max(limit for limit, _ in cuts), "eval_to_end": any(to_end for _, to_end in cuts)}


def _warnings(result: Sweep) -> list[str]:
    """Returns the first warning of each kind, with the rows that had one."""
    rows: dict[str, list[Row]] = {}
    for row in result.rows:
        for kind in row.result.get("warnings", ()):
            rows.setdefault(kind, []).append(row)
    warnings = []
    for kind, (first, *others) in rows.items():
        where = " at ".join(filter(None, [first.entrant.name, result.words_for(first.setting)]))
        more = f", and in {counted(len(others), 'more row')}" if others else ""
        warnings.append(f"for {where}{more}: {first.result['warnings'][kind]}")
    if len({tuple(row.result["seeds"]) for row in result.rows if row.result}) > 1:
        warnings.append("these environments take their seeds in different ways, so the rows have different episodes.")
    return warnings


def _idle_keys(result: Sweep) -> list[str]:
    """Returns a warning for the keys at all of whose values every episode came out the same."""
    idle = []
    for key, axis in enumerate(result.axes):
        firsts = [result.row(row.entrant, (*row.setting[:key], 0, *row.setting[key + 1 :])) for row in result.rows]
        is_alike = all(
            row.samples and row.samples == first.samples for row, first in zip(result.rows, firsts, strict=True)
        )
        if len(axis.values) > 1 and is_alike:
            idle.append(axis.key)
    return [f"no value of {or_list(idle)} changed any episode. Check that the environment reads it."] if idle else []
