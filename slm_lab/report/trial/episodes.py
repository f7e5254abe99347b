"""A typical and the worst evaluation episode of a trial's best weights, step by step."""

import base64
from typing import NamedTuple

import numpy as np

from slm_lab.report.curves import Curve
from slm_lab.report.figures import COLOURS, Chart, line_trace, plot
from slm_lab.report.records import TrialRecord
from slm_lab.runs.best import best_session
from slm_lab.runs.shown_episodes import CLIP_STEPS, ShownEpisode, ShownEpisodes, read_shown_episodes


class Line(NamedTuple):
    name: str
    colour: str
    episode: ShownEpisode


class EpisodesSection(NamedTuple):
    """What episodes.html shows."""

    session: int
    shown: ShownEpisodes
    lines: list[Line]
    charts: list[Chart]
    clip: str | None  # an MP4 file, in base 64
    clip_steps: int = CLIP_STEPS


def best_episodes(trial: TrialRecord) -> tuple[int, ShownEpisodes] | None:
    """Returns the session whose weights `slm-lab eval` takes, and the episodes of those weights if it has them."""
    if not trial.sessions:
        return None
    session = best_session(trial.folder, trial.summary, trial.objective)
    shown = read_shown_episodes(trial.folder.shown_episodes(trial.index, session.index))
    if shown is None or (session.status == "finished" and shown.frame != session.best_frame):
        return None
    return session.index, shown


def episodes_section(trial: TrialRecord) -> EpisodesSection | None:
    best = best_episodes(trial)
    if best is None:
        return None
    session, shown = best
    lines = [Line("The only episode", COLOURS[0], shown.worst)]
    if shown.typical:
        lines = [Line("Typical", COLOURS[0], shown.typical), Line("Worst", COLOURS[-1], shown.worst)]
    charts = [_chart(name, column, lines) for column, name in enumerate(shown.columns)]
    clip = trial.folder.clip(trial.index, session, shown.frame)
    encoded = base64.b64encode(clip.read_bytes()).decode() if clip.is_file() else None
    return EpisodesSection(session, shown, lines, charts, encoded)


def _chart(name: str, column: int, lines: list[Line]) -> Chart:
    shape = "hv" if name.startswith("action.") else "linear"  # an action is held until the next
    traces = []
    for line in lines:
        values = line.episode.table[:, column]
        rows = np.flatnonzero(np.isfinite(values))
        if len(rows):
            curve = Curve(rows * line.episode.stride, values[rows])
            is_dense = len(rows) > 200  # one line might then hide the other
            trace = line_trace(curve, line.name, color=line.colour, width=0.8 if is_dense else 1.5, shape=shape)
            traces.append(trace | {"opacity": 0.7 if is_dense else 1})
    last = max(max(line.episode.kept_steps for line in lines) - 1, 1)
    figure = plot(traces, "Steps", "", legend=False, x_axis={"range": [-0.02 * last, 1.02 * last]})
    return Chart(name, "", figure, absent="No step reported this value.")
