"""Knowing such an environment when one is made, and sorting its agents into kinds."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from slm_lab.env.contract import BrokenContract, unpack_reset
from slm_lab.env.describe import describe_actions, describe_observations
from slm_lab.env.keys import EnvKeys
from slm_lab.env.masks import with_mask
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import AgentGroup, Leaf, MultiAgentSpaces, ObsSpace, Spaces, Traits

MOST_AGENTS = 1000


def is_team(env: Any) -> bool:
    return callable(getattr(env, "action_space", None))  # a method of the agent


def in_parallel(env: Any, keys: EnvKeys) -> Any:
    """A turn-based environment is converted only if it says that its agents' moves take effect together."""
    for key in (key for key in ("image_downsize", "life_loss_info") if getattr(keys, key)):
        raise SpecError(f"env.{key}", "does not apply to an environment of several agents. Use a wrapper.")
    for i in (i for i, wrapper in enumerate(keys.wrappers) if ":" not in wrapper.name):
        raise SpecError(
            f"env.wrappers.{i}", "Gymnasium's are for one agent. Name one of PettingZoo's, as module:Class."
        )
    if not hasattr(env, "agent_iter"):
        return env
    if not (getattr(env, "metadata", {}).get("is_parallelizable") and find_spec("pettingzoo")):
        raise SpecError(
            "env.name",
            f"{keys.name} is turn-based (PettingZoo's AEC), and the lab trains agents that act at once. If each moves "
            'once in a cycle, and the world only at its end, set metadata["is_parallelizable"] = True.',
        )
    from pettingzoo.utils.conversions import aec_to_parallel

    return aec_to_parallel(env)


def describe_team(env: Any, keys: EnvKeys) -> Spaces:
    observations, infos = unpack_reset(env.reset(seed=0))
    agents = list(getattr(env, "possible_agents", ()))
    if not 0 < len(set(map(str, agents))) == len(agents) <= MOST_AGENTS or not all(
        str(a).isprintable() for a in agents
    ):
        raise BrokenContract(
            f"its possible_agents should name each agent that can appear once, and at most {MOST_AGENTS:,}"
        )
    if not isinstance(observations, Mapping):
        raise BrokenContract("reset() must return a dict of observations, by agent")
    alike: dict[Any, list[Any]] = {}
    for agent in agents:
        family = {"by_name": re.sub(r"[-_ ]?\d+$", "", str(agent)), "never": agent}.get(keys.share_nets)
        seen, done = (
            describe_observations(env.observation_space(agent), keys),
            describe_actions(env.action_space(agent)),
        )
        alike.setdefault((family, seen.model_dump_json(), done.model_dump_json()), []).append(agent)
    kinds = tuple(_kind(env, members, keys, observations, infos) for members in alike.values())
    own = _state(env)
    joined = tuple(leaf for kind in kinds for _ in kind.agents for leaf in kind.obs.leaves)
    team = MultiAgentSpaces(kinds=kinds, state=own or joined, has_state=bool(own))
    obs, action = (kinds[0].obs, kinds[0].action) if len(kinds) == 1 else _wide_enough(kinds)
    return Spaces(obs=obs, action=action, team=team, traits=Traits(idles=True))


def _kind(env: Any, agents: list[Any], keys: EnvKeys, observations: Any, infos: Any) -> AgentGroup:
    present = [agent for agent in agents if agent in observations]
    agent = (present or agents)[0]
    space, example = env.observation_space(agent), observations.get(agent)
    holder, action = SimpleNamespace(observation_space=space), describe_actions(env.action_space(agent))
    info = {key: value for one in reversed(present) for key, value in (infos.get(one) or {}).items()}
    action = with_mask(action, holder, example if present else space.sample(), info)
    if action.choices and not (action.masked or present):  # whether they get masks will show only once they join
        action = action.model_copy(update={"masked": True, "mask_from": "info_if_given"})
    return AgentGroup(agents=tuple(map(str, agents)), obs=describe_observations(space, keys, example), action=action)


def _state(env: Any) -> tuple[Leaf, ...]:
    try:
        state = np.asarray(env.state())
    except (AttributeError, NotImplementedError):
        return ()
    return (Leaf(shape=(state.size,)),) if state.dtype.kind in "biuf" and state.size else ()


def _wide_enough(kinds: tuple[AgentGroup, ...]) -> tuple[ObsSpace, ActionSpace]:
    """The action has no bounds, so decoding leaves it as it is."""
    frame, width = max(kind.obs.frame_size for kind in kinds), max(kind.action.size for kind in kinds)
    dtype: Any = "uint8" if all(kind.obs.dtype == "uint8" for kind in kinds) else "float32"
    mask_size = max(kind.action.mask_size for kind in kinds)
    return ObsSpace(leaves=(Leaf(shape=(frame,)),), dtype=dtype, stack=kinds[0].obs.stack), ActionSpace(
        kind="continuous",
        env_shape=(width,),
        env_dtype="float32",
        low=(-np.inf,) * width,
        high=(np.inf,) * width,
        choices=(mask_size,) if mask_size else (),
        masked=mask_size > 0,
    )
