"""Fixes for shimmy's OpenSpiel wrapper, which gets some rewards and episode ends wrong."""

import sys
from functools import cache
from types import SimpleNamespace
from typing import Any


@cache
def _mended(cls: Any) -> type:
    """Returns a subclass of shimmy's class, or of a user's subclass of it, without its faults."""

    class OpenSpiel(cls):
        is_mended = True

        def _update_termination_truncation(self) -> None:
            """Never truncates. Shimmy counts dealt cards toward the longest game, and so cuts poker short."""
            super()._update_termination_truncation()
            self.truncations = dict.fromkeys(self.agents, False)

        def reset(self, *args: Any, **kwargs: Any) -> None:
            self._paid = [0.0] * len(self.possible_agents)
            super().reset(*args, **kwargs)

        def _update_rewards(self) -> None:
            """Pays what the returns have gained. Shimmy pays a simultaneous round again for each move of the next."""
            returns = self.game_state.returns()
            self.rewards = {agent: returns[seat] - self._paid[seat] for seat, agent in enumerate(self.agents)}
            self._paid = returns

        def _end_routine(self) -> bool:
            """Clears the rewards once a player has left, or those that remain would be paid again."""
            has_left = bool(super()._end_routine())
            if has_left:
                self.rewards = dict.fromkeys(self.agents, 0.0)
            return has_left

        def _update_observation_spaces(self) -> None:
            """Makes the spaces once. Making them for each move would take most of its time."""
            if not self.observation_spaces:
                super()._update_observation_spaces()

        def _update_action_spaces(self) -> None:
            if not self.action_spaces:
                super()._update_action_spaces()

    return OpenSpiel


def with_openspiel_mended(env: Any) -> Any:
    """Mends an environment in place if it is one of OpenSpiel's, however it is wrapped, and returns it."""
    module = sys.modules.get("shimmy.openspiel_compatibility")
    inner = getattr(env, "unwrapped", env)
    if module is None or not isinstance(inner, module.OpenSpielCompatibilityV0) or hasattr(inner, "is_mended"):
        return env
    is_as_shipped = type(env) is module.OpenSpielCompatibilityV0  # or the user's code relies on its observations
    inner.__class__ = _mended(inner.__class__)
    inner.config = inner._env.get_parameters()  # a reset loads the game again, by its bare name and this
    if is_as_shipped:
        _show_information_state(inner)
    return env


def _show_information_state(env: Any) -> None:
    """Where information is hidden, shows a player all that it has seen and done. An observation forgets the betting."""
    kind = env.game_type
    if kind.information.name == "IMPERFECT_INFORMATION" and kind.provides_information_state_tensor:
        attributes = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
        env.game_type = SimpleNamespace(**attributes | {"provides_observation_tensor": False})
        env.observation_spaces = {}
        env._update_observation_spaces()
