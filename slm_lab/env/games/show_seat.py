"""A wrapper for games in which an observation does not tell a player which side it is."""

from typing import Any

import numpy as np
from gymnasium import spaces

from slm_lab.env.contract import BrokenContract


class ShowSeat:
    """Makes each observation of a PettingZoo environment a dict of the player's `seat` and its `observation`.

    Where the players' observations are unlike, each is flattened and padded with zeros. Where their numbers of actions
    are, all get the largest, and an `action_mask` forbids the extra ones.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        agents = env.possible_agents
        seen = [env.observation_space(agent) for agent in agents]
        actions = [env.action_space(agent) for agent in agents]
        self._pads_observations = any(space != seen[0] for space in seen)
        self._pads_actions = any(space != actions[0] for space in actions)
        if self._pads_actions and not all(isinstance(space, spaces.Discrete) and not space.start for space in actions):
            raise BrokenContract(
                "the players' action spaces differ, and only Discrete spaces that start at 0 can be padded"
            )

        self._action_space = max(actions, key=lambda space: space.n) if self._pads_actions else actions[0]
        self._width = max(map(spaces.flatdim, seen)) if self._pads_observations else 0
        padded = spaces.Box(-np.inf, np.inf, (self._width,), np.float64)
        parts = {"seat": spaces.Discrete(len(agents)), "observation": padded if self._pads_observations else seen[0]}
        has_mask = any(isinstance(space, spaces.Dict) and "action_mask" in space.spaces for space in seen)
        self._gives_mask = self._pads_actions or (has_mask and self._pads_observations)
        if self._gives_mask:
            parts["action_mask"] = spaces.MultiBinary(int(self._action_space.n))
        self._observation_space = spaces.Dict(parts)

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # which is not yet there while a copy is made
            raise AttributeError(name)
        return getattr(self.env, name)

    def observation_space(self, agent: Any) -> spaces.Dict:
        return self._observation_space

    def action_space(self, agent: Any) -> Any:
        return self._action_space

    def observe(self, agent: Any) -> dict[str, Any]:
        return self._shown(agent, self.env.observe(agent), self.env.infos.get(agent))

    def last(self) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, info = self.env.last()
        return self._shown(self.env.agent_selection, obs, info), reward, terminated, truncated, self._without_mask(info)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        return self._for_all(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._for_all(self.env.step(action))

    def _for_all(self, outcome: Any) -> Any:
        """Changes what a parallel environment returns. A turn-based one returns nothing."""
        if hasattr(self.env, "agent_iter"):
            return None
        observations, *rest, infos = outcome
        agents = [agent for agent in observations if agent in self.env.possible_agents]
        shown = {agent: self._shown(agent, observations[agent], infos.get(agent)) for agent in agents}
        return shown, *rest, {agent: self._without_mask(info) for agent, info in infos.items()}

    def _shown(self, agent: Any, obs: Any, info: Any) -> dict[str, Any]:
        shown = {"seat": self.env.possible_agents.index(agent), "observation": obs}
        if self._pads_observations:
            flat: Any = spaces.flatten(self.env.observation_space(agent), obs)
            shown["observation"] = np.pad(flat.astype(float), (0, self._width - len(flat)))
        if self._gives_mask:
            holder = obs if isinstance(obs, dict) and "action_mask" in obs else info or {}
            mask = holder.get("action_mask", np.ones(self.env.action_space(agent).n))
            shown["action_mask"] = np.pad(np.asarray(mask, np.int8), (0, self._action_space.n - len(mask)))
        return shown

    def _without_mask(self, info: Any) -> Any:
        if not (self._gives_mask and isinstance(info, dict)):
            return info
        return {key: value for key, value in info.items() if key != "action_mask"}
