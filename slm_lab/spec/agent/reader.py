"""The `agent` block: choose the classes, fill in defaults, and refuse combinations that cannot work."""

from functools import partial
from pathlib import Path
from typing import Any

from slm_lab.algorithm import ALGORITHMS, PRESETS, Algorithm, AlgorithmKeys
from slm_lab.algorithm.keys import DefaultsContext
from slm_lab.algorithm.offline.keys import OfflineKeys
from slm_lab.algorithm.parts.curiosity import CuriosityKeys
from slm_lab.algorithm.scripted import Scripted
from slm_lab.data.files import count_steps, digest_of, find_dataset
from slm_lab.lib.errors import SpecError, match_name
from slm_lab.memory import MEMORIES, Memory
from slm_lab.net import NETS
from slm_lab.net.bodies import MOST_NUMBERS
from slm_lab.runs.folder import DATA
from slm_lab.spec.agent.nets import NetReader
from slm_lab.spec.blocks import block_at, only
from slm_lab.spec.model import Part

_BLOCKS = ("name", "algorithm", "memory", "net", "critic_net", "init_from", "curiosity", "dataset", "dataset_digest")
_CHOICES = ALGORITHMS | {"Scripted": Scripted}
_ACTIONS = {"discrete": "Discrete", "multi_discrete": "MultiDiscrete or MultiBinary", "continuous": "continuous (Box)"}
_ACTIONS["mixed"] = "mixed (discrete and continuous)"


class AgentReader(NetReader):
    def read(self, value: Any) -> dict[str, Any]:
        """The agent's fields of a `Spec`."""
        agent = block_at(value, "agent", _BLOCKS)
        only(agent, "agent", _BLOCKS)
        if "algorithm" not in agent:
            raise SpecError("agent.algorithm", 'is required, as in "algorithm": {"name": "PPO"}')
        name, cls = self.choose(agent["algorithm"], "agent.algorithm", "name", _CHOICES, Algorithm)
        self._check_actions(name, cls)
        self._check_observations()
        dataset = self._dataset(agent.get("dataset"))
        keys = PRESETS.get(name, cls.Keys)
        algorithm = block_at(agent["algorithm"], "agent.algorithm", keys.model_fields) | {"name": name}
        memory = block_at(agent.get("memory"), "agent.memory", ["name"])
        net = block_at(agent.get("net") if cls.has_nets else None, "agent.net", ["type"])
        usual_net = "ConvNet" if self.largest.obs.has_images else "MLPNet"
        given = DefaultsContext(
            algorithm,
            self.largest,
            self.env.num_envs,
            self.frames,
            net_type=match_name(net.get("type", usual_net), NETS) or "",
            net=net,
            critic_net=block_at(agent.get("critic_net"), "agent.critic_net"),
            distributed=bool(self.meta.distributed),
            memory=match_name(memory.get("name"), MEMORIES),
        )
        defaults_for = partial(keys.defaults, algorithm=cls) if name in PRESETS else cls.defaults
        chosen_memory = self._memory(name, cls, keys, memory, defaults_for(given).get("memory", {}), dataset)
        defaults = defaults_for(given._replace(batch_size=getattr(chosen_memory.keys, "batch_size", 1)))
        if "type" not in net and usual_net == "ConvNet":  # the default net, as opposed to ConvNet's defaults
            defaults["net"] = {"normalize": True, "batch_norm": False} | defaults.get("net", {})
        actor, critic = self.nets(name, cls, {"type": usual_net} | net, agent.get("critic_net"), defaults)
        parsed = self.parse(keys, algorithm, defaults.get("algorithm", {}), "agent.algorithm")
        return {
            "label": str(agent.get("name") or name),
            "algorithm": Part(cls, parsed),
            "memory": chosen_memory,
            "net": actor,
            "critic_net": critic,
            "init_from": self._start(agent.get("init_from"), name, cls),
            "dataset": dataset,
            "dataset_digest": dataset and (agent.get("dataset_digest") or digest_of(dataset)),
            "curiosity": _curiosity(agent.get("curiosity"), name, cls),
        }

    def _start(self, given: Any, name: str, cls: type[Algorithm]) -> str | None:
        """A path that leads nowhere stays as it is: a resumed run has no more need of it."""
        if given is None:
            return None
        if not isinstance(given, str):
            raise SpecError("agent.init_from", "should be the path of a run folder, or of a weights file in one")
        if not cls.has_nets:
            raise SpecError("agent.init_from", f"{name} has no weights")
        places = (folder / Path(given).expanduser() for folder in (self.folder, Path(), DATA))
        return next((str(place.resolve()) for place in places if place.exists()), given)

    def _dataset(self, given: Any) -> str | None:
        if given is None:
            return None
        if not (isinstance(given, str) and given and given.isprintable()):
            raise SpecError("agent.dataset", "should be a Minari id, or the path of a dataset's folder")
        return find_dataset(given, self.folder)

    def _check_actions(self, name: str, cls: type[Algorithm]) -> None:
        for kind in (one.action.kind for one in self.spaces.kinds if one.action.kind not in cls.actions):
            able = ", ".join(other for other, it in ALGORITHMS.items() if kind in it.actions and it.has_nets)
            cause = f"{name} cannot take the {_ACTIONS[kind]} actions of {self.env.name}. These can: {able}."
            raise SpecError("agent.algorithm.name", cause)

    def _check_observations(self) -> None:
        obs = self.largest.obs
        if (numbers := obs.stack * sum(sum(leaf.categories) or leaf.size for leaf in obs.leaves)) > MOST_NUMBERS:
            cause = f"an observation comes to {numbers:,} numbers, and the limit is {MOST_NUMBERS:,}"
            raise SpecError("env.frame_stack" if numbers <= MOST_NUMBERS * obs.stack else "env.name", cause)

    def _memory(
        self,
        name: str,
        algorithm: type[Algorithm],
        keys: type[AlgorithmKeys],
        block: dict[str, Any],
        defaults: Any,
        dataset: str | None,
    ) -> Part[Memory]:
        forms = (keys.auxiliary_part or algorithm).memory_forms
        fitting = [memory for memory in algorithm.memories if memory in forms or not forms]
        block = {"name": defaults.get("name", algorithm.memories[0])} | block
        chosen, cls = self.choose(block, "agent.memory", "name", MEMORIES, Memory)
        # A user's memory fits wherever the one that it extends does.
        kind = next((base.__name__ for base in cls.__mro__ if base in MEMORIES.values()), None)
        if kind and kind not in fitting:
            raise SpecError("agent.memory.name", f"{name} cannot learn from {chosen}. Use {' or '.join(fitting)}.")
        if forms and chosen not in forms:
            raise SpecError("agent.memory.name", f"{name} keeps its own replay, so use {' or '.join(fitting)}")
        cls = forms.get(chosen, cls)
        defaults = cls.defaults(self.frames * self.spaces.agents) | defaults
        if dataset and "max_size" in defaults and not match_name("max_size", block):
            room = 0 if issubclass(keys, OfflineKeys) else defaults["max_size"]
            defaults["max_size"] = max(count_steps(dataset) + room, 1000)
        return Part(cls, self.parse(cls.Keys, block | {"name": chosen}, defaults, "agent.memory"))


def _curiosity(block: Any, name: str, cls: type[Algorithm]) -> CuriosityKeys | None:
    if block is None:
        return None
    curiosity = CuriosityKeys.parse({"name": block} if isinstance(block, str) else block, "agent.curiosity")
    if not cls.takes_curiosity:
        able = ", ".join(other for other, it in ALGORITHMS.items() if it.takes_curiosity)
        cause = "a bonus goes stale in replay, and added to the reward it would teach the agent to avoid endings"
        raise SpecError("agent.curiosity", f"{name} has no advantage to add to: {cause}. These have: {able}.")
    return curiosity
