"""The choices that come before an agent's keys: its algorithm, and whether its rewards are scaled."""

from collections.abc import Collection
from functools import partial
from typing import Any

from slm_lab.build.constraints import can_train
from slm_lab.env import EnvSource
from slm_lab.env.goals import has_goal_reward
from slm_lab.lib.errors import SpecError
from slm_lab.spec.agent.auto import Choice, Problem, choose_algorithm, is_auto
from slm_lab.spec.agent.reader import AgentReader
from slm_lab.spec.agent.source_run import SourceRun


def read_agent(
    block: dict[str, Any], reader: AgentReader, source: EnvSource, env_keys: Collection[str], start: SourceRun | None
) -> dict[str, Any]:
    """Returns the agent's fields of a `Spec`, and `env` as it is for that agent. `env_keys` are those that are set."""
    choice = _auto_choice(block, reader, source, start) if is_auto(block["algorithm"]) else None
    if choice:
        memory = {"name": choice.memory} if choice.memory else {}
        block = block | {"algorithm": block["algorithm"] | {"name": choice.name}, "memory": memory | block["memory"]}
    reader.choose_class(block["algorithm"])
    # A source's critics have learned in its units, so those stay.
    if "normalize_reward" not in env_keys and not start and _sets_reward_units(reader, block["algorithm"]):
        reader.env = reader.env.model_copy(update={"normalize_reward": False})
    try:
        agent = reader.read(block, start)
    except SpecError as error:
        if not choice:
            raise
        hint = f"`auto` chose {choice.name}. To use another algorithm, set agent.algorithm.name."
        raise SpecError(error.path, f"{error.cause} ({hint})") from error
    return agent | {"env": reader.env, "auto_reason": choice.reason if choice else ""}


def _auto_choice(block: dict[str, Any], reader: AgentReader, source: EnvSource, start: SourceRun | None) -> Choice:
    if start:
        return Choice(start.name, "the run of agent.init_from used it", start.memory)
    scales_rewards = reader.env.normalize_reward == "auto"
    has_goals = partial(has_goal_reward, source, reader.spaces)
    has_limits = can_train(reader.meta)
    return choose_algorithm(block, Problem(reader.spaces, reader.frames, scales_rewards, has_goals, has_limits))


def _sets_reward_units(reader: AgentReader, algorithm: dict[str, Any]) -> bool:
    """Returns whether the spec sets an amount of reward, which a running unit would give another meaning."""
    if reader.keys.needs_scaled_rewards:
        return False
    has_chosen_scale = reader.env.reward_scale not in (None, -1)  # -1 only turns a cost into a reward
    return has_chosen_scale or reader.keys.in_reward_units(algorithm)
