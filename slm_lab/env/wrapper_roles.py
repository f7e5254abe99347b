"""What a wrapper changes, as far as its class declares it."""

from pathlib import Path
from typing import Literal

import gymnasium as gym
from gymnasium.vector import VectorActionWrapper, VectorObservationWrapper, VectorRewardWrapper

from slm_lab.env.games.show_seat import ShowSeat
from slm_lab.process.user_code import load_object, names_a_file

Role = Literal["agent", "task", "unknown"]
_SEEING_OR_ACTING = (gym.ObservationWrapper, gym.ActionWrapper, VectorObservationWrapper, VectorActionWrapper)
_PASSIVE = ("orderenforcing", "passiveenvchecker", "recordepisodestatistics")


def role_of(name: str, folder: Path, path: str = "env.wrappers") -> Role:
    """Returns whether a wrapper changes only how the agent sees or acts, only rewards or time limits, or maybe both."""
    module, _, class_name = name.rpartition(":")
    if not names_a_file(name) and module.partition(".")[0] in ("", "gymnasium"):
        return _role_in_gymnasium(class_name.strip().lower())
    wrapper = load_object(name, folder, path)
    if not isinstance(wrapper, type):
        return "unknown"
    if wrapper is ShowSeat:
        return "agent"
    changes_rewards = issubclass(wrapper, (gym.RewardWrapper, VectorRewardWrapper))
    if not issubclass(wrapper, _SEEING_OR_ACTING):
        return "task" if changes_rewards else "unknown"
    inherits_step = wrapper.step.__module__.startswith("gymnasium.")
    return "agent" if inherits_step and not changes_rewards else "unknown"


def _role_in_gymnasium(name: str) -> Role:
    """Goes by the name, since some of Gymnasium's observation wrappers are plain `Wrapper`s."""
    if name.endswith("reward") or name == "timelimit":
        return "task"
    if name == "maxandskipobservation":  # time limits then count longer steps
        return "unknown"
    return "agent" if name.endswith(("observation", "action")) or name in _PASSIVE else "unknown"
