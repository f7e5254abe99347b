"""How far a policy's actions are from the logged ones, as charts."""

from collections import Counter

from slm_lab.report.figures import COLOURS, MUTED, Chart, Figure, label, plot
from slm_lab.report.logged import estimate_of
from slm_lab.report.records import TrialRecord
from slm_lab.runs.summary import LoggedAction


def action_charts(trial: TrialRecord) -> list[Chart]:
    """Returns a chart for each number of the action, of the first session's final weights."""
    estimate = estimate_of(trial.scored)
    if estimate is None:
        return []
    charts = []
    for action in estimate.actions:
        steps = f"{len(action.logged)} of the held-out steps"
        if action.is_choice and action.logged:
            figure = _choices_figure(action, trial.action_space.get("values") or [])
            charts.append(Chart(action.name, f"How often each action is chosen, in {steps}.", figure))
        elif action.logged:
            caption = f"Each dot is one of {steps}. On the dashed line, the policy's action equals the logged action."
            charts.append(Chart(action.name, caption, _numbers_figure(action)))
    return charts


def _numbers_figure(action: LoggedAction) -> Figure:
    ends = [min(action.logged), max(action.logged)]
    line = {"x": ends, "y": ends, "mode": "lines", "line": {"color": MUTED, "width": 1, "dash": "dash"}}
    marker = {"color": COLOURS[0], "size": 5, "opacity": 0.6}
    points = {"x": action.logged, "y": action.chosen, "mode": "markers", "marker": marker, "name": ""}
    return plot([line | {"hoverinfo": "skip"}, points], "Logged action", "The policy's action", legend=False)


def _choices_figure(action: LoggedAction, values: list[object]) -> Figure:
    choices = sorted({*action.logged, *action.chosen})
    names = [label(str(values[int(choice)]) if values else f"{choice:g}") for choice in choices]
    traces = []
    for name, made, colour in (("Logged", action.logged, MUTED), ("Policy", action.chosen, COLOURS[0])):
        counts = Counter(made)
        shares = [counts[choice] / len(made) for choice in choices]
        marker = {"color": colour, "size": 9}
        traces.append({"x": names, "y": shares, "mode": "markers", "name": name, "marker": marker})
    return plot(traces, "Choice", "Share of steps", x_axis={"type": "category"}, y_axis={"rangemode": "tozero"})
