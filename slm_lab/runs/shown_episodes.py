"""A typical and the worst episode of a session's best evaluation, as its run's page shows them."""

import base64
import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

CLIP_STEPS = 300  # at most, in the clip that `slm-lab report` adds


def _decoded(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    return np.frombuffer(base64.b64decode(value["float32"]), "<f4").reshape(value["shape"])


def _encoded(table: np.ndarray) -> dict[str, Any]:
    """Writing each number out would take as long as a small evaluation."""
    with np.errstate(over="ignore"):
        return {"shape": table.shape, "float32": base64.b64encode(table.astype("<f4").tobytes()).decode()}


class ShownEpisode(BaseModel):
    number: int  # in its evaluation
    seed: int  # of its reset
    length: int
    kept_steps: int  # from its start
    stride: int  # the steps of which each row is the mean
    figures: dict[str, float]  # its return, and what the objective names
    table: Annotated[np.ndarray, PlainValidator(_decoded), PlainSerializer(_encoded)]  # [rows, columns]


class ShownEpisodes(BaseModel):
    frame: int  # of the evaluation
    seed: int  # that `slm-lab eval --seed` takes to play it again
    count: int  # of its episodes
    columns: list[str]
    left_out: int  # columns for which there was no room
    agent: str  # whose steps these are, if there are several
    may_render: bool
    worst: ShownEpisode
    typical: ShownEpisode | None  # an evaluation of one episode has none

    def text(self) -> str:
        return json.dumps(self.model_dump())


def read_shown_episodes(path: Path) -> ShownEpisodes | None:
    """Returns the episodes in a file, or None if it is missing, as in older runs, or damaged."""
    try:
        shown = ShownEpisodes.model_validate(json.loads(path.read_bytes()))
    except (OSError, KeyError, TypeError, ValueError):
        return None
    tables = [episode.table for episode in (shown.worst, shown.typical) if episode]
    return shown if all(table.shape[1:] == (len(shown.columns),) for table in tables) else None
