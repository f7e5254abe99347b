"""The environments of one session or one evaluation, stepped side by side."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Actions, Adapter, Inexact, Stepped
from slm_lab.env.adapters.local import local_adapter
from slm_lab.env.adapters.subprocesses import SubprocessAdapter
from slm_lab.env.contract import BrokenContract, naming
from slm_lab.env.games.lineup import Lineup
from slm_lab.env.info import NO_INFO, InfoReader
from slm_lab.env.make import EnvSource
from slm_lab.env.recorder import StepBuffers, StepFaults, StepOptions, StepRecorder
from slm_lab.env.stats import Episode
from slm_lab.lib.spaces import Spaces
from slm_lab.runs.plain import from_bytes, to_bytes


class VecEnv:
    """Steps `count` environments of any kind, and overwrites `buffers` and `info` with each step.

    In training, an environment is reset in the step that ends its episode. `compiler` compiles a `TensorEnv`'s step,
    and `device` is the GPU that it is on.

    With `raw`, environments are stepped one by one, and these are kept as well: `raw_obs`, what each row sees now, as
    its environment gave it; `raw_reward`; and `instances`, the environments themselves, if they are in this process.
    With `raw_info` too, the list of that name has each row's latest info.

    In a game a row is the learner's seat, and `lineup` plays the others. Without one they play at random.
    """

    def __init__(
        self,
        source: EnvSource,
        spaces: Spaces,
        count: int,
        training: bool,
        info: InfoReader = NO_INFO,
        compiler: Callable[[Any], Any] | None = None,
        raw: bool = False,
        render_mode: str | None = None,
        raw_info: bool = False,
        lineup: Lineup | None = None,
        device: Any = None,
    ) -> None:
        if render_mode and not raw:
            raise ValueError("render_mode needs raw=True")
        self.spaces = spaces
        self.count = count
        self.rows = count * spaces.agents
        self.steps_all = bool(spaces.traits.batched) and not raw  # whichever of them are active
        self.switches = source.load()

        options = StepOptions(training, info, raw, render_mode, raw_info=raw_info, lineup=lineup, device=device)
        self.adapter: Adapter
        with self.switches:
            if source.keys.subprocesses or spaces.traits.copies != "many":
                self.adapter = SubprocessAdapter(source, spaces, count, options)
            else:
                buffers = StepBuffers.blank(spaces, count, info.size)
                self.adapter = local_adapter(StepRecorder(source, spaces, buffers, options._replace(compiler=compiler)))

        self._recorder = self.adapter.recorder
        self.buffers = self._recorder.buffers
        self.info = info.split(self.buffers.info)
        self.raw_obs = self._recorder.raw_obs
        self.raw_reward = self._recorder.raw_reward
        self.raw_info = self._recorder.raw_info
        self.instances = self.adapter.instances
        self.tensor = self.adapter.tensor

    def reset(self, seeds: Sequence[int | None]) -> None:
        """Resets as many environments as there are seeds, from the first."""
        seeds = [None if seed is None else seed % 2**31 for seed in seeds]  # RandomState and C simulators take 31 bits
        with self.switches, naming(self.adapter.name):
            self.adapter.reset(seeds)
        self.buffers.next_frame[:] = self.buffers.frame  # what `frames` gives for a row that no step has touched
        self._recorder.restarted = range(self.rows)

    def step(self, actions: Actions, active: Sequence[int] | None = None) -> Stepped:
        """Steps every environment, or at least the `active` ones. Returns the rows that restart, and ended episodes.

        `actions` is an array as `ActionSpace.decode` gives it, or a list with a member of each row's own space.
        """
        try:
            if self.switches.flipped:
                with self.switches:
                    stepped = self.adapter.step(actions, active)
            else:
                stepped = self.adapter.step(actions, active)
        except BrokenContract as error:  # `naming` would cost a microsecond
            raise error.named(self.adapter.name) from None
        self._recorder.restarted = stepped[0]
        return stepped

    def take_other_steps(self) -> int:
        """Returns how many steps the other players of a game have taken since it was last asked."""
        steps = self.adapter.other_steps
        self.adapter.other_steps = 0
        return steps

    def first(self) -> np.ndarray:
        """Returns, for each row, whether its episode has just started."""
        first = np.zeros(self.rows, bool)
        if self._recorder.restarted:
            first[self._recorder.restarted] = True
        return first

    def frames(self) -> np.ndarray:
        """Returns what each row sees now, as a new array [rows, frame_size]."""
        frames = self.buffers.next_frame.copy()
        restarted = self._recorder.restarted
        if restarted:
            frames[restarted] = self.buffers.frame[restarted]
        return frames

    def observations(self, active: Sequence[int] | None = None) -> list[Any]:
        """Returns `raw_obs`, with None for each row that does not act at the next step."""
        observations: list[Any] = [None] * self.rows
        agents = self.spaces.agents
        for env in range(self.count) if active is None else active:
            for row in range(env * agents, (env + 1) * agents):
                if self._recorder.acts[row]:
                    observations[row] = self.raw_obs[row]
        return observations

    def seen_by(self, env: int) -> tuple[Any, Any]:
        """Returns the observation and the info of one row of a batch, as the environment gave them."""
        with self.switches, naming(self.adapter.name):
            return self.adapter.seen_by(env)

    def unfinished(self) -> list[Episode]:
        """Returns each environment's running episode, as far as it has come."""
        return self.adapter.unfinished()

    def look(self) -> StepFaults:
        """Checks the observations buffered since the last call, and warns of faults. Returns all faults so far."""
        return self.adapter.look()

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        """Calls a method of each environment, or of one of its wrappers. Returns the results."""
        with self.switches:
            return self.adapter.call(method, arguments)

    def save(self) -> dict[str, Any]:
        with self.switches:
            snapshot = to_bytes(self.adapter.save())
        return {"snapshot": snapshot, "frames": self.frames(), "mask": self.buffers.mask.copy(), "first": self.first()}

    def restore(self, state: dict[str, Any]) -> Inexact | None:
        """Resumes, after a reset, from what `save` gave. If that cannot be done, returns why: then reset them again."""
        with self.switches:
            inexact = self.adapter.restore(from_bytes(state["snapshot"]))
        self.buffers.frame[:] = self.buffers.next_frame[:] = state["frames"]
        self.buffers.mask[:] = state["mask"]
        self._recorder.restarted = np.flatnonzero(state["first"]).tolist()
        if inexact is None and self.spaces.traits.inexact:
            return Inexact(self.spaces.traits.inexact)
        return inexact

    def close(self) -> None:
        with self.switches:
            self.adapter.close()
