"""TEMPORARY"""

from collections import namedtuple
from typing import Any

from slm_lab.env import multi_agent

Step = namedtuple("Step", "rewards terminated truncated")


class Game(multi_agent.Game):
    def step(self, actions: Any) -> Any:
        return Step(*super().step(actions))
