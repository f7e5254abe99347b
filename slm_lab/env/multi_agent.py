"""PettingZoo's parallel environments: sorting their agents into groups, and running one's episodes."""

import copy
import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from slm_lab.env.contract import BrokenContract, read_part, unpack_reset
from slm_lab.env.global_state import describe_state, read_state, state_of
from slm_lab.env.keys import EnvKeys
from slm_lab.env.masks import with_mask
from slm_lab.env.precision import floats_for
from slm_lab.env.snapshot.attributes import Opaque, Restorer, Saver
from slm_lab.env.spaces import describe_actions, describe_observations
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.errors import SpecError
from slm_lab.lib.notices import warn
from slm_lab.lib.spaces import AgentGroup, Leaf, MultiAgentSpaces, ObsSpace, Spaces, Traits

_MOST_AGENTS = 1000
_MOST_REPLAYED = 10_000  # steps of an episode
_ALL = "__all__"  # the key under which RLlib's environments end an episode for every agent
ByAgent = Mapping[Any, Any]


def is_multi_agent(env: Any) -> bool:
    return callable(getattr(env, "action_space", None))  # it takes an agent


def as_parallel(env: Any, keys: EnvKeys) -> Any:
    """Converts a turn-based environment, if it says that its agents' moves take effect together."""
    for key in ("image_downsize", "life_loss_info"):
        if getattr(keys, key):
            raise SpecError(f"env.{key}", "does not apply to an environment of several agents. Use a wrapper.")
    for i, wrapper in enumerate(keys.wrappers):
        if ":" not in wrapper.name:
            cause = "Gymnasium's are for one agent. Name one of PettingZoo's, as module:Class."
            raise SpecError(f"env.wrappers.{i}", cause)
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


def describe_agents(env: Any, keys: EnvKeys) -> Spaces:
    observations, infos = unpack_reset(env.reset(seed=0))
    agents = list(getattr(env, "possible_agents", ()))
    names = set(map(str, agents))
    if not (0 < len(names) == len(agents) <= _MOST_AGENTS and all(map(str.isprintable, names))):
        wanted = f"name each agent that can appear once, and at most {_MOST_AGENTS:,}"
        raise BrokenContract(f"its possible_agents should {wanted}")
    if not isinstance(observations, Mapping):
        raise BrokenContract("reset() must return a dict of observations, by agent")

    alike: dict[Any, list[Any]] = {}
    for agent in agents:
        family = {"by_name": re.sub(r"[-_ ]?\d+$", "", str(agent)), "never": agent}.get(keys.share_nets)
        obs = describe_observations(env.observation_space(agent), keys)
        action = describe_actions(env.action_space(agent))
        alike.setdefault((family, obs.model_dump_json(), action.model_dump_json()), []).append(agent)
    groups = tuple(_describe_group(env, members, keys, observations, infos) for members in alike.values())

    example_state = state_of(env)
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
    return ObsSpace(leaves=(frame,), dtype=dtype, stack=groups[0].obs.stack), ActionSpace(
        kind="continuous",
        env_shape=(width,),
        env_dtype="float32",
        low=(-np.inf,) * width,
        high=(np.inf,) * width,
        choices=(mask_size,) if mask_size else (),
        masked=mask_size > 0,
    )


class Game:
    """One environment and its running episode. Each episode has a seed, so one that cannot be saved can be replayed."""

    def __init__(self, env: Any, max_t: int | None) -> None:
        self.env = env
        self.max_t = max_t
        self.seed = 0  # the last that `reset` was given
        self.episode = 0  # counted from that seed
        self.length = 0
        self.present: list[Any] = []  # the agents that act next
        self.observations: ByAgent = {}
        self.infos: ByAgent = {}
        self.actions: list[dict[Any, Any]] = []

    def reset(self, seed: int | None) -> None:
        self.episode += 1
        if seed is not None:
            self.seed = seed
            self.episode = 0
        self._begin()

    def step(self, actions: dict[Any, Any]) -> tuple[ByAgent, ByAgent, ByAgent]:
        """Returns the rewards, and whether each agent that acted has terminated, and whether it was truncated.

        An agent that leaves `agents` without a flag has terminated, and an agent with a flag has left. A flag under
        "__all__" holds for each agent that has none of its own.
        """
        if self.length < _MOST_REPLAYED:
            self.actions.append(dict(actions))
        outcome = self.env.step(actions)
        if not (isinstance(outcome, tuple) and len(outcome) == 5 and all(isinstance(x, Mapping) for x in outcome)):
            five = "observations, rewards, terminations, truncations and infos"
            raise BrokenContract(f"step() must return five dicts by agent: {five}")
        self.observations, rewards, terminations, truncations, self.infos = outcome
        self.length += 1
        self._refuse_strangers(reward=rewards, termination=terminations, truncation=truncations)
        if terminations.get(_ALL) or truncations.get(_ALL):
            terminations, truncations = self._ended_for_all(terminations, truncations)
        staying = {agent: None for agent in self.env.agents if not (terminations.get(agent) or truncations.get(agent))}
        if staying and len(staying) < len(self.env.agents):
            hint = "It is given no actions while its flag is set. Remove it from `agents`."
            warn("agent stays", f"an agent that has terminated or been truncated is still in `agents`. {hint}")

        is_cut = self.length == self.max_t
        terminated = {}
        truncated = {}
        for agent in self.present:
            terminated[agent] = bool(terminations.get(agent) or not (agent in staying or truncations.get(agent)))
            truncated[agent] = (is_cut or agent not in staying) and not terminated[agent]
        self.present = [] if is_cut else list(staying)
        return rewards, terminated, truncated

    def save(self) -> dict[str, Any]:
        now = self.seed, self.episode, self.length, self.present, copy.deepcopy(dict(self.observations))
        saved = {"now": Saver([]).save(now), "actions": Saver([]).save(self.actions)}
        with suppress(Opaque, RecursionError):
            saved["attributes"] = Saver([self.env]).save_attributes(self.env)
        if "attributes" not in saved and self.length > len(self.actions):
            raise Opaque(f"its attributes are not plain data, and its episode is over {_MOST_REPLAYED:,} steps long")
        return saved

    def restore(self, saved: dict[str, Any]) -> None:
        self.seed, self.episode, length, present, observations = Restorer(None).restore(saved["now"], None)
        actions = Restorer(None).restore(saved["actions"], None)
        if not ("attributes" in saved and self._restore_attributes(saved["attributes"])):
            self._begin()
            for joint_action in actions:
                if self.present:
                    self.step(joint_action)
            if not data_equivalence(dict(self.observations), observations, exact=True):
                raise Opaque("its attributes are not plain data, and replaying its episode led elsewhere")
        self.length = length
        self.present = present
        self.observations = observations
        self.actions = actions

    def _refuse_strangers(self, **outcomes: ByAgent) -> None:
        """Refuses a reward or a flag under a key that is no agent, since it would be lost."""
        known = {*self.present, *self.env.agents}
        for name, outcome in outcomes.items():
            for key in outcome.keys() - known:
                is_for_all = key == _ALL and name != "reward"
                if np.any(outcome[key]) and not (is_for_all or key in self.env.possible_agents):
                    cause = f"step() gave a {name} for {key!r}, which is not among its possible_agents"
                    raise BrokenContract(f"{cause}. Give it under the name of each agent that it is for.")

    def _ended_for_all(self, terminations: ByAgent, truncations: ByAgent) -> tuple[ByAgent, ByAgent]:
        agents = [*self.present, *self.env.agents]
        unflagged = [agent for agent in agents if not (terminations.get(agent) or truncations.get(agent))]
        if terminations.get(_ALL):
            return {**terminations, **dict.fromkeys(unflagged, True)}, truncations
        return terminations, {**truncations, **dict.fromkeys(unflagged, True)}

    def _begin(self) -> None:
        later_seed = int(np.random.SeedSequence([self.seed, self.episode]).generate_state(1)[0] >> 1)
        self.observations, self.infos = unpack_reset(self.env.reset(seed=later_seed if self.episode else self.seed))
        self.present = list(self.env.agents)
        self.length = 0
        self.actions = []
        if not self.present:
            raise BrokenContract("its `agents` is empty after reset()")

    def _restore_attributes(self, attributes: dict[str, Any]) -> bool:
        """Returns whether the attributes could be put back."""
        inner = getattr(self.env, "unwrapped", self.env)
        with suppress(Opaque):
            Restorer(inspect.getmodule(type(inner))).restore_attributes(attributes, self.env)
            return True
        return False
