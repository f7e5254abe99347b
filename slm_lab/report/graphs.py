"""The main graphs as image files, under SLM Lab's names."""

from slm_lab.lib.runs.files import replacing
from slm_lab.report import browser
from slm_lab.report.curves import Curve, column_curve, training_curve
from slm_lab.report.figures import INK, Figure, curves_figure, label
from slm_lab.report.records import TrialRecord
from slm_lab.report.search.figures import experiment_figure
from slm_lab.report.search.record import SearchRecord
from slm_lab.report.trial.figures import moving_average_figure, training_figure

_FEWEST_FRAMES, _FEWEST_ROWS = 10_000, 3  # below either, no curve is worth the start of a browser
_MOST_SESSIONS = 8  # that get graphs of their own


def write_graphs(record: SearchRecord | TrialRecord) -> None:
    if (path := browser.find_browser()) and (figures := graphs_of(record)):
        (home := record.folder.path / "graph").mkdir(exist_ok=True)
        for name, image in zip(figures, browser.draw(list(figures.values()), path), strict=True):
            with replacing(home / f"{name}.png") as file:
                file.write(image)


def graphs_of(record: SearchRecord | TrialRecord) -> dict[str, Figure]:
    """Figures by file name. A small run has none."""
    if isinstance(record, TrialRecord):
        graphs = _trial_graphs(record) | _session_graphs(record) if _worth_drawing(record) else {}
    elif record.best and _worth_drawing(record.best):
        experiment = _titled(experiment_figure(record), f"{record.run.name}: score against each parameter")
        graphs = {f"{record.folder.name}_experiment_graph": experiment} | _trial_graphs(record.best)
    else:
        graphs = {}
    return {name: figure for name, figure in graphs.items() if figure["data"]}


def _worth_drawing(trial: TrialRecord) -> bool:
    return any(
        session.frames >= _FEWEST_FRAMES and max(len(session.train), len(session.eval)) >= _FEWEST_ROWS
        for session in trial.sessions
    )


def _trial_graphs(trial: TrialRecord) -> dict[str, Figure]:
    prefix = trial.folder.prefix(trial.index)
    returns, average = training_figure(trial, "frame"), moving_average_figure(trial, "frame")
    return {
        f"{prefix}_trial_graph_mean_returns_vs_frames": _titled(returns, f"{prefix}: training"),
        f"{prefix}_trial_graph_mean_returns_ma_vs_frames": _titled(average, f"{prefix}: training, moving average"),
    }


def _session_graphs(trial: TrialRecord) -> dict[str, Figure]:
    graphs = {}
    for session in trial.sessions[:_MOST_SESSIONS]:
        prefix = trial.folder.prefix(trial.index, session.index)
        curves: dict[tuple[str, str], Curve] = {
            ("train", "Training"): training_curve(session),
            ("eval", "Evaluation"): column_curve(session.eval, "total_reward"),
        }
        for (mode, name), curve in curves.items():
            if len(curve.x):
                figure = curves_figure({name: curve}, "frame", y_title="Return", baseline=trial.random_return)
                graphs[f"{prefix}_session_graph_{mode}_mean_returns_vs_frames"] = _titled(figure, prefix)
    return graphs


def _titled(figure: Figure, title: str) -> Figure:
    heading = {"text": label(title, width=200), "x": 0.02, "font": {"size": 15, "color": INK}}
    return figure | {"layout": figure["layout"] | {"title": heading, "margin": {"l": 60, "r": 24, "t": 52, "b": 48}}}
