"""The `agent` block: choose the classes, fill in defaults, and refuse combinations that cannot work."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from torch import nn

from slm_lab.algorithm import ALGORITHMS, ALIASES, PRESETS, Algorithm, AlgorithmKeys
from slm_lab.algorithm.base import NetChoice
from slm_lab.algorithm.keys import Given
from slm_lab.algorithm.offline.keys import OfflineKeys
from slm_lab.algorithm.parts.curiosity import CuriosityKeys
from slm_lab.algorithm.scripted import Scripted
from slm_lab.env import EnvKeys
from slm_lab.env.logged import count_steps, digest_of, find_dataset
from slm_lab.lib.errors import SpecError, match_name, suggest
from slm_lab.lib.keys import Keys
from slm_lab.lib.process.user_code import load_object, names_a_file
from slm_lab.lib.runs.folder import DATA
from slm_lab.lib.spaces import Spaces
from slm_lab.memory import MEMORIES, Memory
from slm_lab.net import NETS, Body
from slm_lab.net.bodies import MOST_NUMBERS
from slm_lab.net.keys import OPTIONAL_KEYS, NetKeys
from slm_lab.net.plain import body_around
from slm_lab.net.preprocess import Preprocess
from slm_lab.spec.blocks import block_at, only, spelt
from slm_lab.spec.draft import blame, find_file
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Part, session_frames
from slm_lab.spec.reader import read_file
from slm_lab.spec.saveable import saveable
from slm_lab.spec.syntax import refuse_repeats

_CHOICES = ALGORITHMS | {"Scripted": Scripted}
_ACTIONS = {"discrete": "Discrete", "multi_discrete": "MultiDiscrete or MultiBinary", "continuous": "continuous (Box)"}
_ACTIONS["mixed"] = "mixed (discrete and continuous)"


@dataclass
class AgentReader:
    env: EnvKeys
    meta: MetaKeys
    spaces: Spaces
    folder: Path

    @property
    def frames(self) -> int:
        return session_frames(self.env, self.meta)

    @cached_property
    def largest(self) -> Spaces:
        """Of the kinds of agent, which all get the defaults of this one."""
        return max(self.spaces.kinds, key=lambda kind: kind.obs.size)

    def read(self, value: Any) -> dict[str, Any]:
        """The agent's fields of a `Spec`."""
        names = (
            "name",
            "algorithm",
            "memory",
            "net",
            "critic_net",
            "init_from",
            "curiosity",
            "dataset",
            "dataset_digest",
        )
        agent = block_at(value, "agent", names)
        only(agent, "agent", names)
        if "algorithm" not in agent:
            raise SpecError("agent.algorithm", 'is required, as in "algorithm": {"name": "PPO"}')
        name, cls = self._choose(agent["algorithm"], "agent.algorithm", "name", _CHOICES, Algorithm)
        self._check_actions(name, cls)
        self._check_observations()
        dataset = self._dataset(agent.get("dataset"))
        keys = PRESETS.get(name, cls.Keys)
        algorithm = block_at(agent["algorithm"], "agent.algorithm", keys.model_fields) | {"name": name}
        memory = block_at(agent.get("memory"), "agent.memory", ["name"])
        net = block_at(agent.get("net") if cls.has_nets else None, "agent.net", ["type"])
        usual_net = "ConvNet" if self.largest.obs.has_images else "MLPNet"
        given = Given(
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
        actor, critic = self._nets(name, cls, {"type": usual_net} | net, agent.get("critic_net"), defaults)
        parsed = self._parse(keys, algorithm, defaults.get("algorithm", {}), "agent.algorithm")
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

    def _choose(self, value: Any, path: str, key: str, table: Mapping[str, Any], base: type) -> tuple[str, Any]:
        name, path = block_at(value, path, [key]).get(key), f"{path}.{key}"
        if not isinstance(name, str):
            raise SpecError(path, f"needs a name. Choose from: {', '.join(table)}.")
        if ":" in name or names_a_file(name):
            return name, self._load(name, path, base)
        aliases = ALIASES if table is _CHOICES else {}
        if found := match_name(name, [*table, *aliases]):
            return aliases.get(found, found), table[aliases.get(found, found)]
        raise SpecError(path, f"'{name}' is not known. {suggest(name, [*table, *aliases])}")

    def _load(self, name: str, path: str, base: Any) -> Any:
        """A user's class. A net may be any nn.Module."""
        cls = load_object(name, self.folder, path)
        if not _extends(cls, nn.Module if base is Body else base):
            wanted = "torch.nn.Module" if base is Body else f"slm_lab.extend.{base.__name__}"
            raise SpecError(path, f"{name} should be a subclass of {wanted}")
        keys = base.Keys if issubclass(cls, base) else Keys
        if not _extends(getattr(cls, "Keys", keys), keys):
            raise SpecError(path, f"the Keys of {name} should be a subclass of slm_lab.extend.{keys.__name__}")
        if inspect.isabstract(cls):
            raise SpecError(path, f"{name} must define {', '.join(sorted(cls.__abstractmethods__))}")
        return cls if issubclass(cls, base) else body_around(cls)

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
        chosen, cls = self._choose(block, "agent.memory", "name", MEMORIES, Memory)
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
        return Part(cls, self._parse(cls.Keys, block | {"name": chosen}, defaults, "agent.memory"))

    def _nets(
        self, name: str, cls: type[Algorithm], block: dict[str, Any], critic_block: Any, defaults: Any
    ) -> tuple[NetChoice, NetChoice]:
        """The actor's net and the critic's. A key with either's prefix overrides the plain one."""
        roles = {role: {} for role in ("actor_", "critic_")} if cls.has_critic else {}  # type: ignore[var-annotated]
        for key in list(block):
            for prefix in (prefix for prefix in roles if key.lower().startswith(prefix)):
                roles[prefix][key[len(prefix) :]] = block.pop(key)
        if critic_block is not None and not cls.has_critic:
            raise SpecError("agent.critic_net", f"{name} has no critic. Remove this block.")
        actor = self._net(name, cls, block, roles.get("actor_", {}), "actor_", defaults.get("net", {}), "agent.net")
        own = block_at(critic_block, "agent.critic_net", ["type"])
        if getattr(actor.keys, "shared", False) and (own or roles["critic_"]):
            key = "agent.critic_net" if own else f"agent.net.critic_{next(iter(roles['critic_']))}"
            raise SpecError(key, 'a shared net has no separate critic. Set "shared": false, or remove this.')
        if not cls.has_critic or actor.keys.shared:
            return actor, actor
        # A critic_net block that names its type stands alone; any other is a list of differences.
        if (usual := defaults.get("critic_net", {}).get("type")) and "type" not in own:
            block = {key: value for key, value in block.items() if match_name(key, NetKeys.model_fields)} | {
                "type": usual
            }
        critic = own if "type" in own else block | own
        critic_defaults = defaults.get("net", {}) | defaults.get("critic_net", {})
        path = "agent.critic_net" if own else "agent.net"
        return actor, self._net(name, cls, critic, roles["critic_"], "critic_", critic_defaults, path)

    def _net(
        self, name: str, algorithm: type[Algorithm], block: Any, overrides: Any, prefix: str, defaults: Any, path: str
    ) -> NetChoice:
        chosen, cls = self._choose(block | overrides, path, "type", NETS, Body)
        fields = cls.Keys.model_fields
        block, overrides = block_at(block, path, fields), block_at(overrides, path, fields)
        if "arc" in fields:
            block, overrides = self._with_arc(block, f"{path}."), self._with_arc(overrides, f"{path}.{prefix}")
        block = block | overrides | {"type": chosen}
        for key in block.keys() & OPTIONAL_KEYS - algorithm.net_keys:
            readers = ", ".join(other for other, it in ALGORITHMS.items() if key in it.net_keys)
            raise SpecError(f"{path}.{key}", f"{name} does not use this. These do: {readers}.")
        for key in block.keys() - fields.keys():
            if owners := [other for other, it in NETS.items() if key in it.Keys.model_fields]:
                raise SpecError(f"{path}.{key}", f"{chosen} has no such key. It belongs to {' and '.join(owners)}.")
        shape = Preprocess(self.largest.obs, False, None, True).shape
        if cls.defaults(shape).get("dueling") and "dueling" not in algorithm.net_keys:
            raise SpecError(f"{path}.type", f"{chosen} is for action values. Use {chosen.removeprefix('Dueling')}.")
        try:
            return NetChoice(cls, self._parse(cls.Keys, block, cls.defaults(shape) | defaults, path), path)
        except SpecError as error:
            key = error.path.removeprefix(f"{path}.")
            raise SpecError(f"{path}.{prefix}{key}", error.cause) if key.split(".")[0] in overrides else error from None

    def _with_arc(self, block: dict[str, Any], prefix: str) -> dict[str, Any]:
        """The block with the contents of its `arc_file` as `arc`."""
        file = block.pop(match_name("arc_file", block) or "arc_file", None)
        if file is None:
            return block
        if block.get("arc") is not None:
            raise SpecError(f"{prefix}arc_file", "takes the place of arc. Give only one of them.")
        beside = self.folder / str(file)
        with blame(f"{prefix}arc_file"):
            found = beside if beside.is_file() else find_file(str(file))
            with blame(str(file)):
                refuse_repeats(arc := saveable(read_file(found)))
        return block | {"arc": arc}

    def _parse(self, keys: type[Keys], block: dict[str, Any], defaults: Mapping[str, Any], path: str) -> Any:
        """A nested block that does not name its own kind is a change to the default one."""
        merged = {key: value for key, value in defaults.items() if key in keys.model_fields}
        for key, value in block_at(block, path, keys.model_fields).items():
            if isinstance(value, dict) and key.endswith("_spec"):
                usual = merged[key] if isinstance(merged.get(key), dict) else {}
                value = block_at(value, f"{path}.{key}", ["name", *usual])
            is_change = isinstance(value, dict) and isinstance(merged.get(key), dict) and "name" not in value
            merged[key] = merged[key] | value if is_change else value
        for key, value in merged.items():
            kind = spelt(value.get("name")) if isinstance(value, dict) and key.endswith("_spec") else ""
            if kind.endswith("_decay") and kind != "no_decay":
                merged[key] = {"end_step": self.frames} | block_at(value, path, ["end_step"])
            elif kind.startswith("linearto"):
                merged[key] = {"frame": self.frames} | block_at(value, path, ["frame"])
        return keys.parse(merged, path)


def _curiosity(block: Any, name: str, cls: type[Algorithm]) -> CuriosityKeys | None:
    if block is None:
        return None
    curiosity = CuriosityKeys.parse({"name": block} if isinstance(block, str) else block, "agent.curiosity")
    if not cls.takes_curiosity:
        able = ", ".join(other for other, it in ALGORITHMS.items() if it.takes_curiosity)
        cause = "a bonus goes stale in replay, and added to the reward it would teach the agent to avoid endings"
        raise SpecError("agent.curiosity", f"{name} has no advantage to add to: {cause}. These have: {able}.")
    return curiosity


def _extends(value: Any, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)
