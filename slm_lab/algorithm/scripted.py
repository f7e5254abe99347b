"""A rule of thumb, run like an algorithm."""

from typing import Any

from pydantic import Field

from slm_lab.algorithm.keys import AlgorithmKeys
from slm_lab.algorithm.random import Random


class ScriptedKeys(AlgorithmKeys, frozen=True):
    policy: str = Field(description="`file.py:function`, which takes the raw observation and returns an action.")
    kwargs: dict[str, Any] = Field({}, description="Its arguments after the observation.")


class Scripted(Random):
    """Calls your function for each action, and learns nothing.

    The call is made beside each environment (`env/rule.py`), and the actions that this class draws are not used.
    """

    Keys = ScriptedKeys
    keys: ScriptedKeys
