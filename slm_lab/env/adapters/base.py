"""What every adapter offers to a `VecEnv`."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slm_lab.env.contract import close_env, layers_of
from slm_lab.env.recorder import StepFaults, StepRecorder
from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.env.stats import Episode
from slm_lab.lib.errors import RunError

Actions = np.ndarray | list[Any]
Stepped = tuple[list[int], list[Episode]]  # the rows that start afresh, and the episodes that ended


class Inexact(NamedTuple):
    """The reason why environments could not be restored exactly, and a hint for the user."""

    cause: str
    hint: str = ""

    def __str__(self) -> str:
        return ". ".join(filter(None, self))


class Adapter(ABC):
    """Calls the environments of one kind. Its methods mean what those of `VecEnv` mean."""

    tensor: Any = None  # a `TensorAdapter` puts itself here
    other_steps = 0  # the moves of a game's other players, since they were last counted

    def __init__(self, recorder: StepRecorder) -> None:
        self.source = recorder.source
        self.name = self.source.keys.name
        self.recorder = recorder
        self.spaces = recorder.spaces
        self.buffers = recorder.buffers
        self.count = recorder.count
        self.instances: list[Any] = []  # the environments, where they are stepped one by one in this process

    @abstractmethod
    def reset(self, seeds: Sequence[int | None]) -> None: ...

    @abstractmethod
    def step(self, actions: Actions, active: Sequence[int] | None) -> Stepped: ...

    def seen_by(self, env: int) -> tuple[Any, Any]:
        raise NotImplementedError

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        return [self.call_on(env, method, arguments) for env in self.instances]

    def call_on(self, env: Any, method: str, arguments: tuple[Any, ...]) -> Any:
        for layer in (*layers_of(env), getattr(env, "unwrapped", env)):  # PettingZoo's wrappers are not Gymnasium's
            if hasattr(layer, method):
                return getattr(layer, method)(*copy.deepcopy(arguments))
        raise RunError(f"{self.name} has no method {method}")

    def save_envs(self) -> Any:
        """Returns the state of the environments themselves as plain data, or raises `Opaque`."""
        raise NotImplementedError

    def restore_envs(self, state: Any) -> None:
        """Restores the environments from what `save_envs` gave, or raises `Opaque`."""
        raise NotImplementedError

    def look(self) -> StepFaults:
        return self.recorder.look()

    def unfinished(self) -> list[Episode]:
        return [self.recorder.stats.episode(i) for i in range(self.count)]

    def save(self) -> dict[str, Any]:
        try:
            envs = self.save_envs()
        except Opaque as reason:
            return {"unsaved": (reason.cause, reason.hint)}
        lives = self.recorder.lives if self.recorder.loses_lives else 0
        return {"envs": envs, "stats": self.recorder.stats.save(), "lives": lives}

    def restore(self, state: dict[str, Any]) -> Inexact | None:
        if "unsaved" in state:
            return Inexact(*state["unsaved"])
        try:
            self.restore_envs(state["envs"])
        except Opaque as reason:
            return Inexact(reason.cause, reason.hint)
        self.recorder.stats.restore(state["stats"])
        self.recorder.lives[:] = state["lives"]
        return None

    def close(self) -> None:
        for env in self.instances:
            close_env(env)

    def make_instances(self) -> None:
        """Fills `instances`. If one of them cannot be made, closes the others."""
        render_mode = self.recorder.options.render_mode
        arguments = {"render_mode": render_mode} if render_mode else {}
        try:
            for _ in range(self.count):
                self.instances.append(self.source.make(**arguments))
        except BaseException:
            self.close()
            raise
