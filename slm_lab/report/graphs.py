"""The main graphs as image files, under SLM Lab's names."""

import warnings
from collections.abc import Iterable

from slm_lab.report.comparison.figures import curves_charts, page_looks
from slm_lab.report.curves import Curve, column_curve, training_curve
from slm_lab.report.figures import Figure, curves_figure
from slm_lab.report.records import TrialRecord
from slm_lab.report.search.figures import parameter_figure
from slm_lab.report.search.record import SearchRecord
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.trial.figures import moving_average_figure, training_figure
from slm_lab.report.writing import write_output

_FEWEST_FRAMES, _FEWEST_ROWS = 10_000, 3  # below either, no curve is worth the wait for Matplotlib
_MOST_SESSIONS, _MOST_PANELS = 8, 12
Graphs = dict[str, dict[str, Figure]]  # by file name, the panels by title


def write_graphs(record: SearchRecord | StudyRecord | TrialRecord) -> None:
    for name, panels in graphs_of(record).items():
        from slm_lab.report.drawing import SCREEN, draw

        sheet = (
            SCREEN
            if len(panels) == 1
            else SCREEN._replace(width=11, panel_height=3.2, columns=2 if len(panels) in (2, 4) else 3)
        )
        with warnings.catch_warnings(action="ignore"):  # of letters that its font lacks
            write_output(record.folder.path / "graph" / f"{name}.png", draw(panels, "png", sheet))


def graphs_of(record: SearchRecord | StudyRecord | TrialRecord) -> Graphs:
    """A small run has none."""
    graphs: Graphs = {}
    if isinstance(record, TrialRecord):
        graphs = _trial_graphs(record) | _session_graphs(record) if _worth_drawing([record]) else {}
    elif isinstance(record, StudyRecord):
        groups = record.begun(list(record.study.envs)[:_MOST_PANELS])
        if _worth_drawing(group.trials[0] for group in groups):
            charts = curves_charts(groups, record.objective, page_looks(list(record.study.variants)))
            graphs = {f"{record.folder.name}_study_graph": {chart.title: chart.figure for chart in charts}}
    elif record.best and _worth_drawing([record.best]):
        panels = {one.path: parameter_figure(record, one) for one in record.parameters}
        panels = {path: one | {"layout": one["layout"] | {"showlegend": True}} for path, one in panels.items()}
        graphs = {f"{record.folder.name}_experiment_graph": panels} | _trial_graphs(record.best)
    return {name: panels for name, panels in graphs.items() if any(panel["data"] for panel in panels.values())}


def _worth_drawing(trials: Iterable[TrialRecord]) -> bool:
    return any(
        session.frames >= _FEWEST_FRAMES and max(len(session.train), len(session.eval)) >= _FEWEST_ROWS
        for trial in trials
        for session in trial.sessions
    )


def _trial_graphs(trial: TrialRecord) -> Graphs:
    prefix = trial.folder.prefix(trial.index)
    returns, average = training_figure(trial, "frame"), moving_average_figure(trial, "frame")
    return {
        f"{prefix}_trial_graph_mean_returns_vs_frames": {f"{prefix}: training": returns},
        f"{prefix}_trial_graph_mean_returns_ma_vs_frames": {f"{prefix}: training, moving average": average},
    }


def _session_graphs(trial: TrialRecord) -> Graphs:
    graphs = {}
    for session in trial.sessions[:_MOST_SESSIONS]:
        prefix = trial.folder.prefix(trial.index, session.index)
        curves: dict[tuple[str, str], Curve] = {
            ("train", "Training"): training_curve(session),
            ("eval", "Evaluation"): column_curve(session.eval, "total_reward"),
        }
        for (mode, name), curve in curves.items():
            if len(curve.x):
                figure = curves_figure(
                    {name: curve}, "frame", y_title="Return", baseline=trial.random_return, units=trial.units
                )
                graphs[f"{prefix}_session_graph_{mode}_mean_returns_vs_frames"] = {prefix: figure}
    return graphs
