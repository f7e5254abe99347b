"""The base class of hooks, which run the user's code at points of a session."""

from collections.abc import Mapping
from typing import Any, Protocol


class HookSession(Protocol):
    """What a hook can read and do."""

    @property
    def frame(self) -> int: ...

    @property
    def row(self) -> Mapping[str, float]:
        """The newest row of the training or evaluation table. It is empty before the first."""

    def stop(self) -> None:
        """Finish the session at this frame."""

    def call_envs(self, method: str, *args: Any) -> list[Any]:
        """Call a method of each training environment, and return their answers."""


class Hook:
    """Made once for each session, with its `kwargs`. Its attributes are saved in checkpoints."""

    def on_start(self, session: HookSession) -> None:
        """Is called at frame 0, and not again after a resume."""

    def on_log(self, session: HookSession) -> None:
        """Is called after each row of the training table."""

    def on_evaluation(self, session: HookSession) -> None:
        """Is called after each evaluation."""

    def on_end(self, session: HookSession) -> None:
        """Is called once the session has finished and its final weights are saved."""
