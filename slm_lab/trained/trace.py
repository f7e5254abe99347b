"""Writing the steps of evaluation episodes as a table. They wait on the disk, so any number of them fits."""

import csv
import heapq
import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from slm_lab.env import VecEnv
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import notify
from slm_lab.report.writing import as_text, refuse_to_replace
from slm_lab.runs.files import replacing
from slm_lab.session.episodes import Played
from slm_lab.session.evaluators import Wave
from slm_lab.session.traces import Columns, Step, rank_of
from slm_lab.spec.model import Spec

_HEADINGS = re.compile(rb'episode,seed,step,(agent,)?"?(obs|action)\.[^\n]*,reward\b')
_MOST_NUMBERS = 200_000  # in memory at a time


class _Waiting(NamedTuple):
    """An episode whose steps are in a file. The best sorts first."""

    badness: tuple[float, ...]
    number: int
    seed: int
    length: int
    file: Path


class Trace:
    """Follows an evaluation, and writes its episodes in order, or at the end its `worst` few, the worst first."""

    def __init__(self, spec: Spec, worst: int | None, out: TextIO, scratch: Path) -> None:
        self.spec = spec
        self.worst = worst
        self.scratch = scratch
        self.columns = Columns(spec)
        self._has_raw_rewards = not (spec.spaces.traits.batched or spec.spaces.multi_agent)  # which are not rounded
        self.options: dict[str, Any] = {"info": self.columns.reader} | ({"raw": True} if self._has_raw_rewards else {})
        self._steps: list[Step] = []
        self._playing: list[int] = []  # the environments that took part in the first of those steps
        self._count = 0  # of the episodes so far
        self._kept: list[_Waiting] = []
        self._csv = csv.writer(out)
        agent = ["agent"] if spec.spaces.multi_agent else []
        self._csv.writerow(["episode", "seed", "step", *agent, *self.columns.names])

    def watch(self, envs: VecEnv, played: Played) -> None:
        if played.actions is None:  # a wave may be begun twice
            self._steps = []
            for env in played.active:
                self._file_of(env).write_bytes(b"")
            return
        if not self._steps:
            self._playing = played.active
        step = self.columns.step(envs, played)
        self._steps.append(step._replace(reward=np.array(envs.raw_reward)) if self._has_raw_rewards else step)
        if len(self._steps) * envs.rows * len(self.columns.names) > _MOST_NUMBERS:
            self._put_aside()

    def end_wave(self, wave: Wave) -> None:
        self._put_aside()
        for episode, seed in zip(wave.episodes, wave.episode_seeds, strict=True):
            shortfall, value = rank_of(episode, self.spec)
            file = self._file_of(episode.env).replace(self.scratch / f"episode {self._count}")
            waiting = _Waiting((-shortfall, -value, -self._count), self._count, seed, episode.length, file)
            self._count += 1
            if self.worst is None:
                self._write(waiting)
            elif len(self._kept) < self.worst:
                heapq.heappush(self._kept, waiting)
            else:
                heapq.heappushpop(self._kept, waiting).file.unlink()

    def finish(self) -> None:
        for waiting in sorted(self._kept, reverse=True):
            self._write(waiting)

    def _file_of(self, env: int) -> Path:
        return self.scratch / f"environment {env}"

    def _put_aside(self) -> None:
        if not self._steps:
            return
        for env in self._playing:
            with self._file_of(env).open("ab") as file:
                self.columns.table(self._steps, env).tofile(file)
        self._steps = []

    def _write(self, waiting: _Waiting) -> None:
        shape = (len(self.columns.agents), len(self.columns.names))
        width = shape[0] * shape[1]
        at_a_time = ceil_div(_MOST_NUMBERS, width)
        with waiting.file.open("rb") as file:
            for start in range(0, waiting.length, at_a_time):
                table = np.fromfile(file, float, min(at_a_time, waiting.length - start) * width).reshape(-1, *shape)
                steps, agents = np.isfinite(table).any(-1).nonzero()  # an agent that is away has no row
                keys = [repeat(waiting.number), repeat(waiting.seed), (start + steps).tolist()]
                if self.spec.spaces.multi_agent:
                    keys.append([as_text(self.columns.agents[agent].agent) for agent in agents])
                cells = map(_texts, table[steps, agents].T, self._dtypes())
                self._csv.writerows(zip(*keys, *cells, strict=False))
        waiting.file.unlink()

    def _dtypes(self) -> list[str]:
        """Returns the precision that each column's numbers had, so that no digits are made up."""
        spaces = self.spec.spaces
        is_single = all(group.action.env_dtype == "float32" for group in spaces.groups)
        dtypes: list[str] = [spaces.floats] * len(self.columns.obs_names)
        dtypes += ["float32" if is_single else "float64"] * len(self.columns.action_names)
        dtypes += ["float64" if self._has_raw_rewards else "float32"]
        return dtypes + ["float64"] * (len(self.columns.names) - len(dtypes))


def _texts(values: np.ndarray, dtype: str) -> list[str]:
    return ["" if text == "nan" else text.removesuffix(".0") for text in values.astype(dtype).astype(str).tolist()]


@contextmanager
def tracing(spec: Spec, path: Path, worst: int | None) -> Iterator[Trace]:
    """Yields a trace for an evaluation to feed. The file is there only once it is whole."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"--trace should name a file that ends in .csv, not {path}")
    refuse_to_replace(path, headings=_HEADINGS)
    leaves = [leaf for group in spec.spaces.groups for leaf in group.obs.leaves]
    left_out = dict.fromkeys(leaf.name for leaf in leaves if leaf.layout or leaf.text)
    if left_out:
        notify(
            f"The trace leaves out {', '.join(left_out)}: images and text have no columns. `slm-lab record` saves them."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, tempfile.TemporaryDirectory(prefix=".trace-", dir=path.parent) as scratch:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        trace = Trace(spec, worst, text, Path(scratch))
        yield trace
        trace.finish()
        text.detach()
