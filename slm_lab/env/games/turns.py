"""The episodes of a turn-based environment (PettingZoo's AEC), as steps in which one agent acts."""

from typing import Any

from slm_lab.env.contract import BrokenContract, one_number
from slm_lab.env.games.parallel import ByAgent, Game


class TurnGame(Game):
    """A turn-based environment. At its turn, an agent receives all its rewards since its last move.

    An agent whose episode has ended gets one more turn, in which it receives its last reward and does not move.
    """

    def step(self, actions: dict[Any, Any]) -> tuple[ByAgent, ByAgent, ByAgent]:
        self._remember(actions)
        [(mover, action)] = actions.items()
        agents = list(self.env.agents)
        owed = dict(self.env._cumulative_rewards)
        earlier_rewards = dict(self.env.rewards)
        self.env.step(action)
        self.length += 1
        if owed[mover]:
            self._refuse_paying_twice(mover, owed[mover])
        if self.env.rewards != earlier_rewards:
            self._refuse_not_paying(owed | {mover: 0}, earlier_rewards)
        return self._go_to_next_move(agents)

    def unpaid(self) -> ByAgent:
        waiting = [agent for agent in self.env.agents if agent not in self.present]
        return {agent: self.env._cumulative_rewards[agent] for agent in waiting}

    def _reset_env(self) -> None:
        self.env.reset(seed=self.episode_seed)
        if not self.env.agents:
            raise BrokenContract("`agents` is empty after reset()")
        self.opening_rewards, _, _ = self._go_to_next_move(list(self.env.agents))

    def _go_to_next_move(self, agents: list[Any]) -> tuple[ByAgent, ByAgent, ByAgent]:
        """Gives those that have ended their last turns. `agents` are those that were playing before."""
        env = self.env
        observations: dict[Any, Any] = {}
        infos: dict[Any, Any] = {}
        rewards: dict[Any, float] = {}
        terminated: dict[Any, bool] = {}
        truncated: dict[Any, bool] = {}
        self.observations = observations
        self.infos = infos
        self.present = []
        while env.agents and not self.present:
            agent = env.agent_selection
            if agent in rewards:
                raise BrokenContract(
                    f"{agent!r} has terminated or been truncated, but step(None) does not remove it from `agents`. At "
                    "the start of step(), return self._was_dead_step(action) for such an agent."
                )
            observations[agent], reward, has_terminated, is_truncated, infos[agent] = env.last()
            rewards[agent] = one_number(reward, f"the reward of {agent!r}")
            terminated[agent] = bool(has_terminated)
            truncated[agent] = bool(is_truncated and not has_terminated)
            if has_terminated or is_truncated:
                env.step(None)
            else:
                self.present = [agent]

        remaining = env.agents
        for agent in agents:
            if agent not in remaining and agent not in rewards:
                rewards[agent] = self._reward_of_removed(agent)
                truncated[agent] = bool(env.truncations.get(agent) and not env.terminations.get(agent))
                terminated[agent] = not truncated[agent]
        return rewards, terminated, truncated

    def _reward_of_removed(self, agent: Any) -> float:
        if agent not in self.env._cumulative_rewards:
            raise BrokenContract(
                f"{agent!r} left `agents` before it could receive its last reward. Set its flag in `terminations`, "
                "and let _was_dead_step remove the agent."
            )
        return one_number(self.env._cumulative_rewards[agent], f"the reward of {agent!r}")

    def _refuse_paying_twice(self, mover: Any, paid: float) -> None:
        earned = self.env.rewards.get(mover)
        if earned is not None and self.env._cumulative_rewards.get(mover) == paid + earned:
            raise BrokenContract(
                f"last() would give {mover!r} its reward of {paid:g} again at its next turn. Begin each move with "
                "self._cumulative_rewards[agent] = 0."
            )

    def _refuse_not_paying(self, owed: ByAgent, earlier_rewards: ByAgent) -> None:
        """Refuses a new reward that has not been added to what an agent was `owed` before the move."""
        for agent, earned in self.env.rewards.items():
            before = owed.get(agent, 0)
            is_new = earned != earlier_rewards.get(agent) and before + earned != before
            if is_new and self.env._cumulative_rewards.get(agent) == before:
                raise BrokenContract(
                    f"last() would never give {agent!r} its reward of {earned}. In step(), first set the acting "
                    "agent's _cumulative_rewards to 0, and call _accumulate_rewards() at the end."
                )
