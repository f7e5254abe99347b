"""A run folder, opened for reading."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from slm_lab.lib.errors import InputError, suggest
from slm_lab.report.curves import AXES, Axis, evaluation_curve, training_curve
from slm_lab.report.metrics import experiment_table, session_metrics, trial_metrics
from slm_lab.report.outcome import Outcome
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.search.figures import named_figures
from slm_lab.report.search.record import SearchRecord
from slm_lab.report.search.words import search_outcome
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.study.verdicts import judge, study_outcome, verdict_table
from slm_lab.report.trial.figures import column_figure, metric_figure
from slm_lab.report.trial.findings import Finding, find_troubles
from slm_lab.runs.folder import Mode, RunFolder, find_run
from slm_lab.runs.summary import SessionSummary, TrialSummary

if TYPE_CHECKING:
    from plotly import graph_objects


class Result:
    """The tables, metrics and figures of a run. Every use reads the folder afresh, so it follows a run in progress.

    A method that takes `trial` uses the best trial when given none.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = RunFolder.open(path)
        self.path: Path = self.folder.path
        self.report_path: Path = self.folder.report

    def __repr__(self) -> str:
        run = self.folder.read_standing()
        if run.study:
            study = StudyRecord(self.folder, run)
            outcome = study_outcome(study, judge(study))
        elif run.mode == "search":
            outcome = search_outcome(run)
        else:
            outcome = Outcome(run, self.trial()).headline
        return f"<Result of {self.path}, {run.status}: {outcome}>"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def summary(self) -> dict[str, Any]:
        return self.folder.read_summary().model_dump()

    @property
    def status(self) -> str:
        return self.folder.read_standing().status

    @property
    def train_df(self) -> pd.DataFrame:
        """Returns every session's training table: a row each `meta.log_frequency` frames."""
        return self._stacked(lambda session: session.train)

    @property
    def eval_df(self) -> pd.DataFrame:
        """Returns every session's evaluations, a row each."""
        return self._stacked(lambda session: session.eval)

    @property
    def episodes_df(self) -> pd.DataFrame:
        """Returns training episodes in narrow bins of frames: how many ended, and their mean return and length."""
        return self._stacked(lambda session: session.episodes)

    @property
    def sessions_df(self) -> pd.DataFrame:
        """Returns a row for each session, as summary.json has it."""
        rows = [keys | session.summary.model_dump() for keys, session in self._sessions()]
        left_out = ("index", "seconds", "notes", "traceback")
        fields = [name for name in SessionSummary.model_fields if name not in left_out]
        return pd.DataFrame(rows, columns=[*self._key_columns(), *fields])

    @property
    def study_df(self) -> pd.DataFrame:
        """Returns a row for each seed of each cell of a study, as in study.csv."""
        return self.study().table.infer_objects().astype({"score": float})

    @property
    def verdicts_df(self) -> pd.DataFrame:
        """Returns a row for each verdict of a study."""
        return verdict_table(judge(self.study()))

    def cell(self, variant: str, env: str | None = None) -> "Result":
        """Returns the run of one of a study's variants on one of its environments."""
        study = self.folder.read_summary().study
        if not study:
            raise InputError(f"{self.path} is not a study")
        if env is None and len(study.envs) == 1:
            env = next(iter(study.envs))
        _require_choice("variant", variant, study.variants)
        _require_choice("environment", env, study.envs)
        cell = next(cell for cell in study.cells if cell.variant == variant and cell.env == env)
        return Result(self.folder.cell(cell.folder).path)

    @property
    def experiment_df(self) -> pd.DataFrame:
        """Returns a row for each trial of a search: its values, status, score and metrics."""
        trials = self.trials()
        return experiment_table(trials, [trial_metrics(trial) for trial in trials])

    def metrics(self, trial: int | None = None) -> dict[str, Any]:
        """Returns a trial's scalar metrics."""
        return trial_metrics(self.trial(trial))["scalar"]

    def session_metrics(self, session: int = 0, mode: Mode = "train", trial: int | None = None) -> dict[str, Any]:
        """Returns a session's metrics: `scalar` values, and `local` ones for each row."""
        record = self.trial(trial)
        if session not in range(len(record.sessions)):
            raise InputError(f"there is no session {session}: trial {record.index} has {len(record.sessions)}")
        if mode not in ("train", "eval"):
            raise InputError(f"mode must be 'train' or 'eval', not {mode!r}")
        return dict(session_metrics(getattr(record.sessions[session], mode), record.random_return))

    def findings(self, trial: int | None = None) -> list[Finding]:
        """Returns the troubles that the report names."""
        return find_troubles(self.trial(trial))

    def figure(self, name: str = "train", x: Axis = "frame", trial: int | None = None) -> "graph_objects.Figure":
        """Plots the objective in `train` or `eval`, or a column of the training table, with plotly."""
        from plotly import graph_objects

        record = self.trial(trial)
        _require_choice("axis", x, AXES)
        curves = {"train": training_curve, "eval": evaluation_curve}
        if name in curves:
            return graph_objects.Figure(metric_figure(record, curves[name], record.subject.metric, x))
        _require_choice("figure", name, [*curves, *(column for session in record.sessions for column in session.train)])
        return graph_objects.Figure(column_figure(record, name, x))

    def search_figure(self, name: str = "progress") -> "graph_objects.Figure":
        """Plots a search with plotly: `progress`, `curves`, `parallel`, `importance`, `check`, or a searched path.

        `constraint.NAME` is the objective against a constrained metric.
        """
        from plotly import graph_objects

        run = self.folder.read_summary()
        if run.mode != "search":
            raise InputError(f"{self.path} is not a search")
        figures = named_figures(SearchRecord(self.folder, run))
        _require_choice("figure", name, figures)
        return graph_objects.Figure(figures[name]())

    def study(self) -> StudyRecord:
        return StudyRecord(self.folder, self.folder.read_standing())

    def trials(self) -> list[TrialRecord]:
        summary = self.folder.read_standing()
        self.folder.refuse_a_study(summary)
        return [TrialRecord(self.folder, trial) for trial in summary.trials]

    def trial(self, index: int | None = None) -> TrialRecord:
        summary = self.folder.read_standing()
        self.folder.refuse_a_study(summary)
        trials = summary.trials or [TrialSummary(index=0)]  # a run that has only just begun lists none
        if index is None:
            index = summary.best_trial or 0
        if index not in range(len(trials)):
            raise InputError(f"there is no trial {index}: {self.path} has {len(trials)}")
        return TrialRecord(self.folder, trials[index])

    def write_report(self, images: bool = True) -> Path:
        """Writes report.html, and the images under graph/, from the tables as they stand."""
        from slm_lab.report import outputs

        outputs.write_report(self.folder, images)
        return self.report_path

    def write_paper(self) -> Path:
        """Writes a table and figures for a paper, and returns their folder."""
        from slm_lab.report.paper.files import write_paper

        return write_paper(self.folder)

    def write_outputs(self) -> None:
        """Writes everything that is made from the tables. What cannot be written is a warning, never an error."""
        from slm_lab.report import outputs

        outputs.write_all(self.folder)

    def _key_columns(self) -> list[str]:
        return ["variant", "env", "session"] if self.folder.read_summary().study else ["trial", "session"]

    def _sessions(self) -> list[tuple[dict[str, Any], SessionRecord]]:
        """Returns every session, with its values in the key columns."""
        trials: list[tuple[dict[str, Any], TrialRecord]]
        if self.folder.read_summary().study:
            cells = self.study().cells.values()
            trials = [({"variant": cell.variant, "env": cell.env}, cell.trial) for cell in cells if cell.trial]
        else:
            trials = [({"trial": trial.index}, trial) for trial in self.trials()]
        return [(keys | {"session": session.index}, session) for keys, trial in trials for session in trial.sessions]

    def _stacked(self, table_of: Callable[[SessionRecord], pd.DataFrame]) -> pd.DataFrame:
        key_columns = self._key_columns()
        tables = [table_of(session).assign(**keys) for keys, session in self._sessions()]
        # Empty tables would turn the others' whole numbers into floats.
        tables = [table for table in tables if len(table)] or tables or [pd.DataFrame(columns=key_columns)]
        return pd.concat(tables, ignore_index=True).set_index(key_columns).reset_index()


def _require_choice(kind: str, name: str | None, choices: Collection[str]) -> None:
    if name not in choices:
        raise InputError(f"there is no {kind} {name!r}. {suggest(name, choices)}")


def load(run_dir: str | os.PathLike[str]) -> Result:
    """Opens a run folder by its path, by its name under data/, or the `latest` one there."""
    return Result(find_run(os.fspath(run_dir)).path)
