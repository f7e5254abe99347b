"""A change to each rollout, on its way from the source to the memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from slm_lab.lib.batch import Batch
from slm_lab.lib.columns import Column


class Transform:
    """Sees every transition once, in the order collected. Reported returns are counted before it."""

    columns: Mapping[str, Column] = {}  # the extras that it adds

    def __call__(self, rollout: Batch[np.ndarray]) -> Batch[np.ndarray]:
        """Returns the rollout to remember. It may be the same one, changed in place."""
        raise NotImplementedError

    def after_round(self) -> None:
        """Is called after each round of training."""

    def state_dict(self) -> dict[str, Any]:
        """Returns what a checkpoint must hold, as arrays, tensors, numbers, strings, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
