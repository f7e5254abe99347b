"""PettingZoo's environments: telling them from others, and sorting their agents into groups."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from slm_lab.env.contract import BrokenContract, read_part, unpack_reset
from slm_lab.env.games.openspiel import with_openspiel_mended
from slm_lab.env.games.parallel import ByAgent
from slm_lab.env.global_state import describe_state, read_state, state_of
from slm_lab.env.keys import EnvKeys
from slm_lab.env.masks import with_mask
from slm_lab.env.precision import floats_for
from slm_lab.env.spaces import describe_actions, describe_observations
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import AgentGroup, Leaf, MultiAgentSpaces, ObsSpace, Spaces, Traits
from slm_lab.process.file_watch import is_user_defined

_MOST_AGENTS = 1000


def is_multi_agent(env: Any) -> bool:
    return callable(getattr(env, "action_space", None))  # it takes an agent


def takes_turns(env: Any) -> bool:
    return hasattr(env, "agent_iter")


def prepare_multi_agent(env: Any, keys: EnvKeys) -> Any:
    """Returns a PettingZoo environment ready for stepping. A turn-based one that is parallelizable is converted."""
    for key in ("image_downsize", "life_loss_info"):
        if getattr(keys, key):
            raise SpecError(f"env.{key}", "does not apply to an environment of several agents. Use a wrapper.")
    for i, wrapper in enumerate(keys.wrappers):
        if ":" not in wrapper.name:
            cause = "Gymnasium's wrappers are for a single agent. Name a PettingZoo wrapper, as module:Class."
            raise SpecError(f"env.wrappers.{i}", cause)
    if not (takes_turns(env) and getattr(env, "metadata", {}).get("is_parallelizable") and find_spec("pettingzoo")):
        return with_openspiel_mended(env)
    from pettingzoo.utils.conversions import aec_to_parallel

    parallel = aec_to_parallel(env)
    parallel.is_on_trust = is_user_defined(type(getattr(env, "unwrapped", env)))  # the probe then tests its claim
    return parallel


def describe_agents(env: Any, keys: EnvKeys) -> Spaces:
    """Resets a PettingZoo environment, and returns its spaces, with the agents sorted into groups."""
    observations, infos = _first_turn(env) if takes_turns(env) else unpack_reset(env.reset(seed=0))
    agents = list(getattr(env, "possible_agents", ()))
    names = set(map(str, agents))
    if not (0 < len(names) == len(agents) <= _MOST_AGENTS and all(map(str.isprintable, names))):
        raise BrokenContract(
            f"possible_agents must list every agent that can appear, with no repeats and at most {_MOST_AGENTS:,} "
            "agents"
        )
    if not isinstance(observations, Mapping):
        raise BrokenContract("reset() must return a dict of observations, by agent")

    alike: dict[Any, list[Any]] = {}
    for agent in agents:
        family = _family_of(agent, keys.share_nets)
        obs = describe_observations(env.observation_space(agent), keys)
        action = describe_actions(env.action_space(agent))
        alike.setdefault((family, obs.model_dump_json(), action.model_dump_json()), []).append(agent)
    groups = tuple(_describe_group(env, members, keys, observations, infos) for members in alike.values())

    example_state = None if takes_turns(env) else state_of(env)
    state = tuple(describe_state(example_state))
    all_observations = sum((group.obs.leaves * len(group.agents) for group in groups), ())
    multi_agent = MultiAgentSpaces(groups=groups, state=state or all_observations, has_state=bool(state))
    obs, action = _common_spaces(groups)
    spaces = Spaces(obs=obs, action=action, multi_agent=multi_agent, traits=Traits(idles=True))

    parts = read_state(state, example_state)
    for members, group in zip(alike.values(), groups, strict=True):
        examples = [observations[agent] for agent in members if agent in observations]
        parts += [read_part(leaf, example, "reset") for example in examples for leaf in group.obs.leaves]
    return spaces.with_floats(floats_for(parts))


def _family_of(agent: Any, share_nets: str) -> Any:
    """Returns what agents must have in common, apart from their spaces, to share networks."""
    if share_nets == "by_name":
        return re.sub(r"[-_ ]?\d+$", "", str(agent))
    return agent if share_nets == "never" else None


def _first_turn(env: Any) -> tuple[ByAgent, ByAgent]:
    env.reset(seed=0)
    for name in ("last", "observe", "agent_selection", "rewards", "_cumulative_rewards", "terminations", "truncations"):
        if not hasattr(env, name):
            raise BrokenContract(
                f"the environment is turn-based, but has no `{name}` after reset(), which PettingZoo's AECEnv requires"
            )
    obs, _, _, _, info = env.last()
    return {env.agent_selection: obs}, {env.agent_selection: info}


def _describe_group(env: Any, agents: list[Any], keys: EnvKeys, observations: ByAgent, infos: ByAgent) -> AgentGroup:
    present = [agent for agent in agents if agent in observations]
    info: dict[str, Any] = {}
    for agent in reversed(present):
        info.update(infos.get(agent) or {})
    agent = (present or agents)[0]
    space = env.observation_space(agent)
    example = observations.get(agent)
    action = describe_actions(env.action_space(agent))
    action = with_mask(action, SimpleNamespace(observation_space=space), example if present else space.sample(), info)
    if action.choices and not (action.masked or present):  # whether they get masks will show only once they join
        action = action.with_mask("info_if_given", action.mask_path)
    return AgentGroup(agents=tuple(map(str, agents)), obs=describe_observations(space, keys, example), action=action)


def _common_spaces(groups: tuple[AgentGroup, ...]) -> tuple[ObsSpace, ActionSpace]:
    """Returns rows that are wide enough for any group. A padded action has no bounds, so decoding leaves it alone."""
    if len(groups) == 1:
        return groups[0].obs, groups[0].action
    frame = Leaf(shape=(max(group.obs.frame_size for group in groups),))
    dtype: Any = "uint8" if all(group.obs.dtype == "uint8" for group in groups) else "float32"
    width = max(group.action.size for group in groups)
    mask_size = max(group.action.mask_size for group in groups)
    obs = ObsSpace(leaves=(frame,), dtype=dtype, stack=groups[0].obs.stack)
    action = ActionSpace(
        kind="continuous",
        env_shape=(width,),
        env_dtype="float32",
        low=(-np.inf,) * width,
        high=(np.inf,) * width,
        choices=(mask_size,) if mask_size else (),
        masked=mask_size > 0,
    )
    return obs, action
