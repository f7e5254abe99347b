"""The part of a trial's page that shows how it does against its opponents, and how that went over training."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slm_lab.lib.games import OUTCOMES, Record, anchor_among, outcome_metric, records_in
from slm_lab.lib.ratings import Rating, fit_ratings
from slm_lab.report import figures
from slm_lab.report.curves import Axis, Curve, evaluation_curve, mean_curve
from slm_lab.report.figures import COLOURS, MUTED, Chart, Figure, Trace
from slm_lab.report.games.results import Results, has_stakes
from slm_lab.report.outcome import Outcome
from slm_lab.report.records import TrialRecord, row_metrics
from slm_lab.report.words import counted

STAKES = "In this game some wins pay more than others, but a rating only counts wins. Compare the returns."
_OUTCOME_COLOURS = (COLOURS[2], MUTED, COLOURS[-1])
_MOST_CHARTS = 12
_MOST_SESSIONS = 30  # that are rated
_MOST_POINTS = 40  # of a session
_MOST_PAIRS = 600  # of an evaluation and an opponent, which bounds the time that the fit takes
_MOST_BANDS = 3


class GameSection(NamedTuple):
    """What games.html shows."""

    results: list[Results]
    caption: str
    charts: list[Chart]


def game_section(outcome: Outcome) -> GameSection | None:
    trial = outcome.trial
    if not trial.opponents:
        return None
    charts = []
    if trial.learns and any(len(session.eval) > 1 for session in trial.sessions):
        charts = [_outcomes_chart(trial, opponent) for opponent in list(trial.opponents)[:_MOST_CHARTS]]
        charts.append(_rating_chart(trial))
    return GameSection(outcome.results, _caption(outcome), charts)


def _caption(outcome: Outcome) -> str:
    trial = outcome.trial
    sources = (
        f"the games and the {len(outcome.seeds)} seeds" if len(outcome.seeds) > 1 and trial.learns else "the games"
    )
    caption = f"The games behind the {outcome.quantity}, split evenly among the seats."
    caption += f" Under each number is its 95% interval, over {sources}."
    if len(set(trial.game.get("teams", ()))) > 2:
        caption += " With several rivals, a game counts as a partial win: the share of rivals with a lower return."
    return caption


def _outcomes_chart(trial: TrialRecord, opponent: str) -> Chart:
    games = counted(trial.eval_episodes // len(trial.opponents), "game")
    mean = ", averaged over the seeds" if len(trial.sessions) > 1 else ""
    caption = f"Wins, draws and losses in each evaluation of {games}{mean}."
    draw = partial(_outcomes_figure, trial, opponent)
    return Chart.switched(f"Against {opponent}", caption, draw)


def _outcomes_figure(trial: TrialRecord, opponent: str, axis: Axis) -> Figure:
    traces = []
    for outcome, colour in zip(OUTCOMES, _OUTCOME_COLOURS, strict=True):
        metric = outcome_metric(outcome, opponent)
        curve = mean_curve(evaluation_curve(session, axis, metric=metric) for session in trial.sessions)
        if len(curve.x):
            traces.append(figures.line_trace(curve, outcome.capitalize(), color=colour, width=2))
    y_axis = {"tickformat": ".0%", "range": [-0.03, 1.03]}
    return figures.plot(traces, trial.axis_title(axis), "Games", x_axis={"rangemode": "tozero"}, y_axis=y_axis)


def _rating_chart(trial: TrialRecord) -> Chart:
    anchor = anchor_among(trial.opponents)
    caption = (
        f"Elo points above {anchor}, fitted to all these evaluations at once. "
        "A lead of 191 Elo means an expected score of 75%."
    )
    caption += " If the policy always beats an opponent, its rating is only a lower bound."
    if has_stakes(trial):
        caption += f" {STAKES}"
    draw = partial(_rating_figure, trial, rate_evaluations(trial))
    return Chart.switched("Rating", caption, draw)


def rate_evaluations(trial: TrialRecord) -> dict[Any, Rating]:
    """Rates the opponents by name, and evenly spaced evaluations by their session and row."""
    sessions = trial.sessions[:_MOST_SESSIONS]
    points = int(np.clip(_MOST_PAIRS // (max(len(sessions), 1) * len(trial.opponents)), 2, _MOST_POINTS))
    results: dict[tuple[tuple[int, int], str], Record] = {}
    for session in sessions:
        count = len(session.eval)
        for row in np.linspace(0, count - 1, min(points, count)).round().astype(int).tolist():
            metrics = row_metrics(session.eval.iloc[row].to_dict())
            records = records_in(metrics, trial.opponents, trial.eval_episodes)
            results |= {((session.index, row), opponent): record for opponent, record in records.items()}
    return fit_ratings(results, anchor_among(trial.opponents)) if results else {}


def _rating_figure(trial: TrialRecord, ratings: dict[Any, Rating], axis: Axis) -> Figure:
    curves = {}
    bands: list[Trace] = []
    for session in trial.sessions:
        rows = [row for row in range(len(session.eval)) if (session.index, row) in ratings]
        if rows:
            x = session.eval[axis].to_numpy(float)[rows]
            values, lows, highs = np.array([ratings[session.index, row].interval for row in rows]).T
            curves[f"Session {session.index}"] = Curve(x, values)
            bands.append(figures.shading(x, lows, highs) | {"legendgroup": "interval", "showlegend": not bands})
    figure = figures.curves_figure(curves, trial.axis_title(axis), "Rating")
    if curves:
        end = max(curve.x[-1] for curve in curves.values())
        levels = []
        for opponent in list(trial.opponents)[:_MOST_CHARTS]:
            level = figures.baseline_trace(ratings[opponent].value, end, name=opponent)
            place = {"mode": "lines+text", "textposition": "top right", "showlegend": False}
            levels.append(level | place | {"text": [level["name"], ""]})
        ends = [end for rating in ratings.values() for end in rating.interval]
        figure["layout"]["yaxis"]["range"] = figures.padded_range([], *ends)
        figure["data"] = [*(bands if len(bands) <= _MOST_BANDS else ()), *figure["data"], *levels]
    return figure
