"""A session's own environments, with the frames and episodes that they have given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from slm_lab.build.cores import threads_of
from slm_lab.env import Episode, Inexact, VecEnv
from slm_lab.lib.derive import derive
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.runs.plain import from_bytes, to_bytes
from slm_lab.spec.model import Spec

_FRAMES_BETWEEN_LOOKS = 512


class Finished(NamedTuple):
    """A training episode, with the frame at which it ended and its raw return."""

    frame: int
    score: float
    length: int
    metrics: dict[str, float] = {}


class TrainingEnvs:
    def __init__(self, spec: Spec, seed: int, **options: Any) -> None:
        """The options are those of a `VecEnv`."""
        self.spec = spec
        self.seed = seed
        self.count = spec.env.num_envs
        self.frame = 0
        self.idle_rows = 0  # the rollouts' rows less the frames: a row of weight 0 is no frame
        self.finished: list[Finished] = []
        self.inexact: Inexact | None = None  # why, after `load_state_dict`, its episodes had to start afresh
        self.calls: list[tuple[str, tuple[Any, ...]]] = []
        self._looked_at = 0
        self._options = options
        self.open()

    def open(self) -> None:
        spec = self.spec
        source = replace(spec.source, threads=threads_of(spec).environments)
        self.vec = VecEnv(source, spec.spaces, self.count, training=True, **self._options)
        self.vec.reset([derive(self.seed, "env", i) for i in range(self.count)])

    def close(self) -> None:
        self.vec.close()

    @contextmanager
    def closed(self, restore: Callable[[], object]) -> Iterator[None]:
        """Closes the environments for a while, and then opens new ones for `restore` to bring up to date."""
        self.close()
        try:
            yield
        finally:  # a session that is interrupted meanwhile is saved
            self.open()
            restore()

    def count_step(self, restarted: list[int], finished: list[Episode]) -> int:
        """Counts one step of all the environments. Returns how many rows it brought to an end."""
        self.frame += self.count
        if not restarted:
            return 0
        idle = int(np.count_nonzero(self.vec.buffers.idle))
        if not self.spec.spaces.multi_agent:  # whose frame is a joint step, whoever takes part
            self.frame -= idle
            self.idle_rows += idle
        self.finished += [Finished(self.frame, *episode[1:]) for episode in finished]
        return len(restarted) - idle

    def count_steps(self, steps: int, end_steps: list[int], finished: list[Episode]) -> None:
        """Counts several steps with no idle rows. `end_steps` says at which of them each episode ended."""
        for step, (_, score, length, metrics) in zip(end_steps, finished, strict=True):
            self.finished.append(Finished(self.frame + (step + 1) * self.count, score, length, metrics))
        self.frame += steps * self.count

    def look_now_and_then(self) -> None:
        """Looks over the observations, in a process that writes no rows at which that would be done."""
        if self.frame - self._looked_at >= _FRAMES_BETWEEN_LOOKS:
            self._looked_at = self.frame
            self.vec.look()

    def take_episodes(self) -> list[Finished]:
        finished = self.finished
        self.finished = []
        return finished

    def not_finite(self, name: str, values: np.ndarray, row: int, frame: int) -> RunError:
        """Returns the error for a row whose `values` are NaN or infinite."""
        spaces = self.spec.spaces
        env, agent = divmod(row, spaces.agents)
        if spaces.multi_agent:
            name += f" of {spaces.multi_agent.agents[agent]}"
        value = "NaN" if np.isnan(values).any() else "infinite"
        return RunError(f"the {name} is {value} in instance {env} of {self.spec.env.name}, at frame {frame}")

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        """Calls a method of each environment. A resume calls it again, since a snapshot may not hold its effect."""
        try:
            self.calls.append(from_bytes(to_bytes((method, arguments))))
        except TypeError as error:
            raise RunError(
                f"the arguments of call_envs must be numbers, text, arrays, lists or dicts, since {error}"
            ) from None
        return self.vec.call(method, arguments)

    def state_dict(self) -> dict[str, Any]:
        counts = {"frame": self.frame, "idle_rows": self.idle_rows}
        return counts | {"envs": self.vec.save(), "calls": to_bytes(self.calls)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frame = state["frame"]
        self.idle_rows = state["idle_rows"]
        self.calls = from_bytes(state["calls"])
        with GlobalStreams(self.seed).active():
            for call in self.calls:
                self.vec.call(*call)
        self.inexact = self.vec.restore(state["envs"])
        if self.inexact:
            self.restart(self.inexact)

    def restart(self, reason: Inexact) -> None:
        """Starts new episodes, in place of those that a resume cannot go on with."""
        self.inexact = reason
        self.vec.reset([derive(self.seed, "env", i, self.frame) for i in range(self.count)])
