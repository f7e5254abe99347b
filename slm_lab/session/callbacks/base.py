"""The contract of a callback."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from slm_lab.algorithm import Algorithm
from slm_lab.kernel import Compiler
from slm_lab.policy import Policy
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary
from slm_lab.session.config import SessionConfig
from slm_lab.session.drivers.base import Driver
from slm_lab.session.evaluators import Evaluation
from slm_lab.session.scores import Row, Scores
from slm_lab.session.stopping import Stopping
from slm_lab.session.training_envs import Finished
from slm_lab.spec.model import Spec


class SessionView(Protocol):
    """A session, as its callbacks and its `CheckpointSelector` see it."""

    spec: Spec
    folder: RunFolder
    config: SessionConfig
    compiler: Compiler
    device: torch.device
    algorithm: Algorithm
    policy: Policy
    driver: Driver
    scores: Scores
    stopping: Stopping
    summary: SessionSummary
    evaluation: Evaluation  # the latest


class Callback:
    """Hears each event in the session's own process. Its state is saved in checkpoints, and loaded before the start."""

    def __init__(self, session: SessionView) -> None:
        self.session = session

    def on_start(self) -> None:
        """The session is about to work, from frame 0 or from a checkpoint."""

    def on_episodes(self, episodes: Sequence[Finished]) -> None:
        """Training episodes have ended."""

    def on_log(self, row: Row) -> None:
        """The training table has a new row."""

    def on_evaluation(self, row: Row) -> None:
        """The evaluation table has a new row."""

    def on_end(self) -> None:
        """The session has finished, and its final weights are saved."""

    def on_failure(self, row: Row) -> None:
        """The session has failed. `row` is the training row that it had under way."""

    def close(self) -> None:
        """The session is leaving this process, however it has ended."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
