"""The algorithm `auto`: the learner that benchmark/defaults.py favours for a budget and a kind of problem."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from slm_lab.algorithm import ALGORITHMS, keys_of
from slm_lab.lib.errors import SpecError, match_name
from slm_lab.lib.goals import ACHIEVED, DESIRED
from slm_lab.lib.privileged import Privileged
from slm_lab.lib.spaces import Spaces
from slm_lab.memory import MEMORIES
from slm_lab.net.keys import OPTIONAL_KEYS, TARGET_KEYS
from slm_lab.spec.agent.privileged import read_privileged
from slm_lab.spec.blocks import block_at, spelt

FEW_FRAMES = 200_000  # up to which replay's gain in score is worth its cost in time
# SimbaV2 has layers of its own, so a spec that describes a net gets another learner.
_SIMBA_NET_KEYS = TARGET_KEYS | {"optim_spec", "lr_scheduler_spec", "clip_grad_val", "gpu"}


class Problem(NamedTuple):
    spaces: Spaces
    frames: int
    scales_rewards: bool
    has_goal_reward: Callable[[], bool]  # which plays the environment
    has_limits: bool = False  # that training should work toward


class Choice(NamedTuple):
    name: str
    reason: str
    memory: str | None = None


def is_auto(algorithm: dict[str, Any]) -> bool:
    return spelt(algorithm.get("name", "auto")) == "auto"


def choose_algorithm(agent: dict[str, Any], problem: Problem) -> Choice:
    """Returns the best learner for the problem, of those that take every key that the agent's block sets."""
    choices = [choice for choice in _candidates(agent, problem) if _suits(choice.name, problem)]
    if not choices:
        raise SpecError("agent.algorithm.name", "no built-in algorithm can learn this action space from a dataset")
    best = choices[0]
    able = [choice for choice in choices if ALGORITHMS[choice.name].constraint]
    if problem.has_limits and able and able[0] != best:
        choices = able
        best = able[0]._replace(reason=f"it can train under constraints, and {best.name} cannot")
    obstacle = _unsupported_key(best.name, agent)
    if obstacle is None:
        return best
    for choice in choices[1:]:
        if _unsupported_key(choice.name, agent) is None:
            return choice._replace(reason=f"{best.name} would suit the problem better, but does not support {obstacle}")
    return best  # whose own check then names the key


def _candidates(agent: dict[str, Any], problem: Problem) -> Iterator[Choice]:
    """Yields the algorithms for a problem, best first. Some may not support its actions."""
    spaces = problem.spaces
    frames = problem.frames
    if agent.get("dataset") is not None:
        yield Choice("IQL", "there is a dataset, and IQL can improve on the logged policy using only logged actions")
        yield Choice("BC", "there is a dataset, and only behaviour cloning supports this action space")
        return
    if spaces.multi_agent:
        yield Choice("MAPPO", "there are several agents, and MAPPO's critic sees all of them")
        yield Choice("PPO", "there are several agents")
        return
    if spaces.game:
        yield Choice("PPO", "this is a game, and PPO can learn a stochastic policy")
        yield from [Choice("DoubleDQN", ""), Choice("SoftActorCritic", "")]
        return
    parts = {leaf.path[:1] for leaf in spaces.obs.leaves}
    may_relabel = spelt(agent["memory"].get("name", "HindsightReplay")) == "hindsightreplay"
    privileged = Privileged.of(spaces.obs, read_privileged(agent.get("privileged_obs"), spaces))
    sees_goals = {(ACHIEVED,), (DESIRED,)} <= parts and not privileged.reaches(spaces.obs, DESIRED)
    if sees_goals and may_relabel and problem.has_goal_reward():
        for name in ("DoubleDQN", "SoftActorCritic"):
            yield Choice(
                name, "the task has goals, so hindsight replay can learn from failed episodes", "HindsightReplay"
            )
    few = f"the run has only {frames:,} frames, and replay learns more from each frame"
    replaying = [Choice("DoubleDQN", few), Choice("SimbaV2", few), Choice("SoftActorCritic", few)]
    if not any(_suits(choice.name, problem) for choice in replaying):
        yield Choice("PPO", "the off-policy algorithms do not support this action space")
    elif frames <= FEW_FRAMES:
        yield from [*replaying, Choice("PPO", "")]
    else:
        yield from [
            Choice(
                "PPO", f"above {FEW_FRAMES:,} frames it learns as well as the off-policy algorithms, in far less time"
            ),
            *replaying,
        ]


def _suits(name: str, problem: Problem) -> bool:
    """Returns whether an algorithm supports the problem's actions and its scaling of rewards."""
    keys = keys_of(name)
    if keys.needs_scaled_rewards and not problem.scales_rewards:
        return False
    squashes = "num_critics" in keys.model_fields
    actions = [group.action for group in problem.spaces.groups]
    return all(action.kind in ALGORITHMS[name].actions and (action.bounded or not squashes) for action in actions)


def _unsupported_key(name: str, agent: dict[str, Any]) -> str | None:
    """Returns the path of a key that the agent's block sets and the algorithm does not support, if there is one."""
    cls = ALGORITHMS[name]
    for key in block_at(agent.get("algorithm"), "agent.algorithm"):
        if key not in keys_of(name).model_fields:
            return f"agent.algorithm.{key}"
    for key in block_at(agent.get("net"), "agent.net"):
        if key in OPTIONAL_KEYS - cls.net_keys or (name == "SimbaV2" and key not in _SIMBA_NET_KEYS):
            return f"agent.net.{key}"
    memory = block_at(agent.get("memory"), "agent.memory")
    if match_name(memory.get("name"), MEMORIES) not in (None, *cls.memories):
        return "agent.memory.name"
    for key in memory.keys() - MEMORIES[cls.memories[0]].Keys.model_fields.keys():
        if "name" not in memory and key in MEMORIES["Replay"].Keys.model_fields:
            return f"agent.memory.{key}"
    if agent.get("curiosity") is not None and not cls.takes_channels:
        return "agent.curiosity"
    if agent.get("privileged_obs") and not cls.has_critic:
        return "agent.privileged_obs"
    if agent.get("critic_net") is not None and (name == "SimbaV2" or not cls.has_critic):
        return "agent.critic_net"
    return None
