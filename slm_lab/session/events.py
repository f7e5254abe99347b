"""What happens in a session, as its observers hear of it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from slm_lab.session.source import Finished

if TYPE_CHECKING:
    from slm_lab.session.live import LiveSession

Row = Mapping[str, float]


class SessionObserver:
    """Hears each event in the session's own process. Its state is saved in checkpoints, and loaded before the start."""

    def on_start(self, session: "LiveSession") -> None:
        """The session is about to work, from frame 0 or from a checkpoint."""

    def on_episodes(self, session: "LiveSession", episodes: Sequence[Finished]) -> None:
        """Training episodes have ended."""

    def on_log(self, session: "LiveSession", row: Row) -> None:
        """A row of the training table."""

    def on_evaluation(self, session: "LiveSession", row: Row) -> None:
        """A row of the evaluation table."""

    def on_end(self, session: "LiveSession") -> None:
        """The session has finished, and its final weights are saved."""

    def on_failure(self, session: "LiveSession", row: Row) -> None:
        """The session has failed. `row` is the training row that it had under way."""

    def close(self) -> None:
        """The session is leaving this process, however it has ended."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
