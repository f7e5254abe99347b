"""The `agent` block: chooses the classes, fills in defaults, and refuses combinations that cannot work."""

from typing import Any

from slm_lab.algorithm import ALGORITHMS, PRESETS, Algorithm, AlgorithmKeys
from slm_lab.algorithm.keys import Defaults, DefaultsContext
from slm_lab.algorithm.offline.keys import OfflineKeys
from slm_lab.algorithm.parts.channels import RewardChannel
from slm_lab.algorithm.parts.curiosity import Curiosity, CuriosityKeys
from slm_lab.algorithm.random import Scripted
from slm_lab.data.files import count_steps, digest_of, find_dataset
from slm_lab.data.keys import Dataset, TableKeys
from slm_lab.data.table import read_table
from slm_lab.lib.errors import SpecError, match_name
from slm_lab.lib.keys import Part
from slm_lab.lib.notices import notify
from slm_lab.lib.privileged import Entry, Privileged
from slm_lab.memory import MEMORIES, Memory
from slm_lab.net import NETS
from slm_lab.net.bodies import MOST_NUMBERS
from slm_lab.spec.agent.blocks import BlockReader
from slm_lab.spec.agent.games import read_opponent, read_self_play
from slm_lab.spec.agent.nets import NetReader
from slm_lab.spec.agent.privileged import read_privileged
from slm_lab.spec.agent.source_run import SourceRun, find_start
from slm_lab.spec.blocks import block_at, refuse_unknown_keys

_BLOCKS = (
    "name",
    "algorithm",
    "memory",
    "net",
    "critic_net",
    "init_from",
    "privileged_obs",
    "curiosity",
    "dataset",
    "dataset_digest",
    "self_play",
    "opponent",
)
_DEFAULT_CONV = {"normalize": True, "batch_norm": False}  # of the default net, as opposed to ConvNet's defaults
_CHOICES = ALGORITHMS | {"Scripted": Scripted}
_ACTIONS = {
    "discrete": "Discrete",
    "multi_discrete": "MultiDiscrete or MultiBinary",
    "continuous": "continuous (Box)",
    "mixed": "mixed (discrete and continuous)",
}


class AgentReader(BlockReader):
    """Reads the `agent` block for one environment, and fills in the defaults that depend on its spaces."""

    # These describe the algorithm, once `choose_class` has chosen it.
    name: str
    cls: type[Algorithm]
    keys: type[AlgorithmKeys]

    def choose_class(self, block: Any) -> None:
        self.name, self.cls = self.choose(block, "agent.algorithm", "name", _CHOICES, Algorithm)
        self.keys = PRESETS.get(self.name, self.cls.Keys)

    def read(self, value: Any, source_run: SourceRun | None = None) -> dict[str, Any]:
        """Returns the agent's fields of a `Spec`."""
        agent = block_at(value, "agent", _BLOCKS)
        refuse_unknown_keys(agent, "agent", _BLOCKS)
        self.choose_class(agent.get("algorithm"))
        self._check_actions()
        self._check_observations()
        dataset = self._dataset(agent.get("dataset"))
        privileged_obs = self._privileged_obs(agent.get("privileged_obs"), source_run)
        privileged = Privileged.of(self.largest.obs, privileged_obs)

        algorithm = block_at(agent["algorithm"], "agent.algorithm", self.keys.model_fields) | {"name": self.name}
        memory_block = block_at(agent.get("memory"), "agent.memory", ["name"])
        net = block_at(agent.get("net") if self.cls.has_nets else None, "agent.net", ["type"])
        images = {index for index, leaf in enumerate(self.largest.obs.leaves) if leaf.layout}
        default_net = "ConvNet" if images - privileged.leaves else "MLPNet"
        inherited: Defaults = {"algorithm": {}, "net": {}, "critic_net": {}}
        if source_run and self.cls.has_nets:
            net = {"type": source_run.net["type"]} | net
            source_run = source_run.for_spec(net["type"], self.env.normalize_reward)
            inherited = {name: getattr(source_run, name) for name in inherited}
        context = DefaultsContext(
            algorithm=inherited["algorithm"] | algorithm,
            net=inherited["net"] | block_at(net, "agent.net"),
            critic_net=inherited["critic_net"] | block_at(agent.get("critic_net"), "agent.critic_net"),
            spaces=self.largest,
            num_envs=self.env.num_envs,
            max_frame=self.frames,
            distributed=bool(self.meta.distributed),
            net_type=match_name(net.get("type", default_net), NETS) or "",
            memory=match_name(memory_block.get("name"), MEMORIES),
            memories=self.cls.memories,
            scales_rewards=self.env.normalize_reward == "auto",
            overrides=overrides_of(self.cls),
        )
        memory = self._memory(memory_block, self.keys.defaults(context).get("memory", {}), dataset)
        defaults = self.keys.defaults(context._replace(batch_size=getattr(memory.keys, "batch_size", 1)))
        if "type" not in net:
            self._add_convolution_defaults(defaults, default_net)
        if privileged_obs:
            defaults["net"] = defaults.get("net", {}) | {"shared": False}
        defaults |= {name: defaults.get(name, {}) | block for name, block in inherited.items()}
        nets = NetReader(self, self.name, self.cls, privileged)
        actor, critic = nets.read({"type": default_net} | net, agent.get("critic_net"), defaults)
        keys = self.parse(self.keys, algorithm, defaults.get("algorithm", {}), "agent.algorithm")
        return {
            "label": str(agent.get("name") or self.name),
            "algorithm": Part(self.cls, keys),
            "memory": memory,
            "net": actor,
            "critic_net": critic,
            "init_from": self._init_from(agent.get("init_from")),
            "privileged_obs": privileged_obs,
            "dataset": dataset,
            "dataset_digest": dataset and (agent.get("dataset_digest") or digest_of(dataset)),
            "channels": self._channels(agent),
            "self_play": read_self_play(agent.get("self_play"), self.frames),
            "opponent": self._opponent(agent.get("opponent")),
        }

    def _add_convolution_defaults(self, defaults: Defaults, default_net: str) -> None:
        """Adds the defaults of the networks that see images, for a spec that names no type of network."""
        if default_net == "ConvNet":
            defaults["net"] = _DEFAULT_CONV | defaults.get("net", {})
        elif all(group.obs.has_images for group in self.spaces.groups):  # every image is privileged
            defaults["critic_net"] = {"type": "ConvNet"} | _DEFAULT_CONV | defaults.get("critic_net", {})

    def _check_actions(self) -> None:
        for group in self.spaces.groups:
            kind = group.action.kind
            if kind not in self.cls.actions:
                able = ", ".join(name for name, cls in ALGORITHMS.items() if kind in cls.actions and cls.has_nets)
                cause = (
                    f"{self.name} does not support the {_ACTIONS[kind]} actions of {self.env.name}. These algorithms "
                    f"do: {able}."
                )
                raise SpecError("agent.algorithm.name", cause)

    def _check_observations(self) -> None:
        obs = self.largest.obs
        numbers = obs.coded_size
        if numbers > MOST_NUMBERS:
            cause = f"an observation has {numbers:,} numbers, and the limit is {MOST_NUMBERS:,}"
            raise SpecError("env.frame_stack" if numbers <= MOST_NUMBERS * obs.stack else "env.name", cause)

    def _memory(self, block: dict[str, Any], defaults: dict[str, Any], dataset: Dataset | None) -> Part[Memory]:
        """Returns the memory's class and keys. The default size of a replay leaves room for the dataset."""
        forms = self.keys.auxiliary_part.memory_forms if self.keys.auxiliary_part else {}
        fitting = [memory for memory in self.cls.memories if memory in forms or not forms]
        hint = " or ".join(fitting)
        block = {"name": defaults.get("name", self.cls.memories[0])} | block
        name, cls = self.choose(block, "agent.memory", "name", MEMORIES, Memory)
        # A user's memory fits wherever the one that it extends does.
        built_in = next((base.__name__ for base in cls.__mro__ if base in MEMORIES.values()), None)
        if built_in and built_in not in fitting:
            raise SpecError("agent.memory.name", f"{self.name} cannot learn from {name}. Use {hint}.")
        if forms and name not in forms:
            raise SpecError(
                "agent.memory.name",
                f"{self.name} adds its own replay buffer to the memory, so the memory must be {hint}",
            )
        cls = forms.get(name, cls)
        defaults = cls.Keys.defaults(self.frames * self.spaces.agents) | defaults
        if dataset and "max_size" in defaults and not match_name("max_size", block):
            room = 0 if issubclass(self.keys, OfflineKeys) else defaults["max_size"]
            defaults["max_size"] = max(count_steps(dataset) + room, 1000)
        return Part(cls, self.parse(cls.Keys, block | {"name": name}, defaults, "agent.memory"))

    def _init_from(self, path: Any) -> str | None:
        if path is None:
            return None
        if not isinstance(path, str):
            raise SpecError("agent.init_from", "should be the path of a run folder, or of a weights file in one")
        if not self.cls.has_nets:
            raise SpecError("agent.init_from", f"{self.name} has no weights")
        return find_start(path, self.folder)

    def _opponent(self, value: Any) -> str | None:
        return None if value is None else read_opponent(value, "agent.opponent", self.folder)

    def _privileged_obs(self, value: Any, source_run: SourceRun | None) -> tuple[Entry, ...]:
        if value is None and source_run:
            value = source_run.privileged_obs
        entries = read_privileged(value, self.spaces)
        if entries and not self.cls.has_critic:
            able = ", ".join(name for name, cls in ALGORITHMS.items() if cls.has_critic)
            hint = (
                "To hide observations from every network, use env.hide_obs." if self.cls.has_nets else "Set it to []."
            )
            cause = f"{self.name} has no separate critic. {hint} These algorithms have one: {able}."
            raise SpecError("agent.privileged_obs", cause)
        return entries

    def _dataset(self, value: Any) -> Dataset | None:
        dataset = None if value is None else find_dataset(value, self.folder)
        if not isinstance(dataset, TableKeys) or dataset.terminated is not None:
            return dataset
        table = read_table(dataset)
        if table.ends_matter:
            notify(
                f"The episodes of {table.name} have their outcome in the last row, so that row is treated as terminal. "
                "If the task continues after the last row, set agent.dataset.terminated to false."
            )
        return dataset.model_copy(update={"terminated": table.ends_matter})

    def _channels(self, agent: dict[str, Any]) -> dict[str, Part[RewardChannel]]:
        """Returns the reward channels that the agent's blocks ask for, by the names of those blocks."""
        block = agent.get("curiosity")
        if block is None:
            return {}
        keys = CuriosityKeys.parse({"name": block} if isinstance(block, str) else block, "agent.curiosity")
        if not self.cls.takes_channels:
            able = ", ".join(name for name, cls in ALGORITHMS.items() if cls.takes_channels)
            cause = (
                "In a replay buffer the bonus becomes outdated, and as part of the reward it would teach the agent "
                "to avoid ending episodes"
            )
            raise SpecError(
                "agent.curiosity",
                f"{self.name} has no advantage estimate to add the bonus to. {cause}. These algorithms support "
                f"curiosity: {able}.",
            )
        return {"curiosity": Part(Curiosity, keys)}


def overrides_of(cls: type[Algorithm]) -> frozenset[str]:
    """Returns the names that a user's class defines, beyond the built-in class that it extends."""
    built_in = {base for known in ALGORITHMS.values() for base in known.__mro__}
    return frozenset(name for base in cls.__mro__ if base not in built_in for name in vars(base))
