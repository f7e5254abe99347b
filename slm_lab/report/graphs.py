"""The main graphs as image files, under SLM Lab's names."""

import warnings
from collections.abc import Iterable

from slm_lab.lib.objective import RETURN, column_of
from slm_lab.report.comparison.figures import curves_charts, page_looks
from slm_lab.report.curves import Axis, Curve, column_curve, evaluation_curve, training_curve
from slm_lab.report.figures import Chart, curves_figure
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.search.figures import parameter_figure
from slm_lab.report.search.record import SearchRecord
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.trial.figures import metric_figure
from slm_lab.report.writing import write_output

FEWEST_FRAMES = 10_000  # with fewer frames or fewer rows, no curve is worth the wait for Matplotlib
_FEWEST_ROWS = 3
_MOST_SESSIONS = 8
_MOST_PANELS = 12
Record = SearchRecord | StudyRecord | TrialRecord
Graphs = dict[str, list[Chart]]  # the panels of each file, by its name


def write_graphs(record: Record) -> None:
    for name, charts in graphs_of(record).items():
        from slm_lab.report.drawing import SCREEN, draw

        sheet = SCREEN
        if len(charts) > 1:
            sheet = SCREEN._replace(width=11, panel_height=3.2, columns=2 if len(charts) in (2, 4) else 3)
        with warnings.catch_warnings(action="ignore"):  # Matplotlib warns of letters that its font lacks
            write_output(record.folder.path / "graph" / f"{name}.png", draw(charts, "png", sheet))


def graphs_of(record: Record) -> Graphs:
    """Returns the graphs that are worth drawing. A small run has none."""
    graphs: Graphs = {}
    if isinstance(record, TrialRecord):
        if _worth_drawing([record]):
            graphs = _trial_graphs(record) | _session_graphs(record)
    elif isinstance(record, StudyRecord):
        groups = record.started_groups(list(record.study.envs)[:_MOST_PANELS])
        if _worth_drawing(group.trial for group in groups):
            looks = page_looks(list(record.study.variants))
            graphs = {f"{record.folder.name}_study_graph": curves_charts(groups, record.subject, looks)}
    elif record.best and _worth_drawing([record.best]):
        charts = [
            Chart(parameter.path, "", parameter_figure(record, parameter, legend=True))
            for parameter in record.parameters
        ]
        graphs = {f"{record.folder.name}_experiment_graph": charts} | _trial_graphs(record.best)
    return {name: charts for name, charts in graphs.items() if any(chart.has_data for chart in charts)}


def _worth_drawing(trials: Iterable[TrialRecord]) -> bool:
    return any(
        session.frames >= FEWEST_FRAMES and max(len(session.train), len(session.eval)) >= _FEWEST_ROWS
        for trial in trials
        for session in trial.sessions
    )


def _trial_graphs(trial: TrialRecord) -> Graphs:
    prefix = trial.folder.prefix(trial.index)
    name = f"{prefix}_trial_graph_mean_returns"
    if trial.plays_itself:
        returns = metric_figure(trial, evaluation_curve, RETURN, "frame")
        return {f"{name}_vs_frames": [Chart(f"{prefix}: evaluation", "", returns, si_ticks=True)]}
    returns = metric_figure(trial, training_curve, RETURN, "frame")
    average = metric_figure(trial, _moving_average, RETURN, "frame")
    return {
        f"{name}_vs_frames": [Chart(f"{prefix}: training", "", returns, si_ticks=True)],
        f"{name}_ma_vs_frames": [Chart(f"{prefix}: training, moving average", "", average, si_ticks=True)],
    }


def _moving_average(session: SessionRecord, axis: Axis, metric: str) -> Curve:
    return column_curve(session.train, f"{column_of(metric)}_ma", axis)


def _session_graphs(trial: TrialRecord) -> Graphs:
    graphs = {}
    for session in trial.sessions[:_MOST_SESSIONS]:
        prefix = trial.folder.prefix(trial.index, session.index)
        curves = [("train", "Training", training_curve(session)), ("eval", "Evaluation", evaluation_curve(session))]
        for mode, name, curve in curves:
            if len(curve.x) and not (mode == "train" and trial.plays_itself):
                figure = curves_figure({name: curve}, trial.units, "Return", baseline=trial.random_return)
                chart = Chart(prefix, "", figure, si_ticks=True)
                graphs[f"{prefix}_session_graph_{mode}_mean_returns_vs_frames"] = [chart]
    return graphs
