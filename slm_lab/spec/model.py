"""The checked spec, and the objects that it describes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec

from slm_lab.algorithm import Algorithm, Setup
from slm_lab.algorithm.base import NetChoice
from slm_lab.algorithm.keys import Actors, InTurn, Offline, Workers
from slm_lab.algorithm.multi_agent import Learners
from slm_lab.algorithm.parts.curiosity import CuriosityKeys
from slm_lab.algorithm.scripted import Scripted
from slm_lab.env import EnvKeys, EnvSource
from slm_lab.env.data import locate
from slm_lab.env.goals import EnvGoalReward
from slm_lab.env.keys import own_copy
from slm_lab.env.rule import Rule
from slm_lab.kernel import Compiler
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.errors import SpecError
from slm_lab.lib.hook import Hook
from slm_lab.lib.seeds import GlobalStreams, derive, torch_stream
from slm_lab.lib.spaces import Spaces, Traits
from slm_lab.memory import Memory
from slm_lab.net.keys import OPTIONAL_KEYS
from slm_lab.process.user_code import Code, describe, load_object
from slm_lab.spec.meta import MetaKeys, checkpoint_period

Kind = TypeVar("Kind")
Which = Literal["train", "eval", "test"]
CPU = torch.device("cpu")


class Part(NamedTuple, Generic[Kind]):
    cls: type[Kind]
    keys: Any


@dataclass(frozen=True, eq=False)
class Spec:
    name: str
    label: str
    algorithm: Part[Algorithm]
    memory: Part[Memory]
    net: NetChoice
    critic_net: NetChoice
    env: EnvKeys
    meta: MetaKeys
    spaces: Spaces
    folder: Path  # where the user's files are
    code: Code  # and what they held when the spec was read
    registered: EnvSpec | None = None
    init_from: str | None = None
    curiosity: CuriosityKeys | None = None
    dataset: str | None = None
    dataset_digest: str | None = None  # so that runs on different data are never taken for seeds of one
    notices: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # paths that the raw set to no effect

    @cached_property
    def source(self) -> EnvSource:
        if self.registered:
            found = EnvSource(self.env, self.folder, self.code, self.registered)
        else:
            found = EnvSource.find(self.env, self.folder, self.code)
        keys = self.algorithm.keys
        rule = Rule(keys.policy, keys.kwargs) if issubclass(self.algorithm.cls, Scripted) else None
        return replace(found, metrics=self.meta.metrics, rule=rule)

    def on(self, which: Which) -> "Spec":
        """The spec whose one environment is that of training, of evaluation or of the test."""
        changes = {"eval": self.meta.eval_env, "test": self.meta.test_env}.get(which)
        meta = self.meta.model_copy(update={"eval_env": None, "test_env": None})
        if changes is None:
            return self if meta == self.meta else replace(self, meta=meta)
        env = EnvKeys.parse(merged(_dump(self.env), changes), f"meta.{which}_env")
        spaces = self.spaces.model_copy(update={"traits": self.spaces.others.get(which, Traits()), "others": {}})
        other = replace(self, env=env, spaces=spaces, registered=self.registered if env.name == self.env.name else None)
        if meta.eval_max_t == self.source.default_eval_max_t and other.source.time_limit != self.source.time_limit:
            meta = meta.model_copy(update={"eval_max_t": other.source.time_limit or max(meta.eval_max_t, 10_000)})
        return replace(other, meta=meta)

    @property
    def held_out(self) -> list[Which]:
        given: dict[Which, Any] = {"eval": self.meta.eval_env, "test": self.meta.test_env}
        return [which for which, changes in given.items() if changes is not None]

    def make_hooks(self) -> list[Hook]:
        hooks = []
        for i, keys in enumerate(self.meta.hooks):
            cls = load_object(keys.name, self.folder, key := f"meta.hooks.{i}")
            if not (isinstance(cls, type) and issubclass(cls, Hook)):
                raise SpecError(key, f"{keys.name} should be a subclass of slm_lab.extend.Hook")
            try:
                hooks.append(cls(**locate(own_copy(keys.kwargs), self.folder)))
            except Exception as error:
                raise SpecError(key, f"{keys.name} could not be made: {describe(error)}") from error
        return hooks

    @property
    def session_frames(self) -> int:
        return session_frames(self.env, self.meta)

    @property
    def checkpoint_period(self) -> int | None:
        return checkpoint_period(self.meta.checkpoint_frequency, self.env.num_envs)

    @property
    def driver(self) -> InTurn | Actors | Workers:
        return self.algorithm.keys.declared_driver()

    @property
    def offline(self) -> bool:
        """Whether its frames are gradient steps on a dataset."""
        return isinstance(self.driver, Offline)

    @property
    def kinds(self) -> list["Spec"]:
        """For each kind of agent, the spec that its nets and its memory are made from."""
        kinds = self.spaces.kinds
        return [replace(self, spaces=spaces) for spaces in kinds] if kinds[1:] else [self]

    @property
    def helpers(self) -> int:
        """Actor or worker processes in each session."""
        return 0 if isinstance(self.driver, InTurn) else self.driver.processes

    @property
    def exclusive(self) -> bool:
        """Whether only one copy of its environment can be open at a time."""
        return self.spaces.traits.copies == "one"

    @property
    def asynchronous(self) -> bool:
        """Whether results depend on how processes are scheduled."""
        return bool(self.helpers or (self.meta.distributed and self.meta.max_session > 1))

    def to_dict(self) -> dict[str, Any]:
        """Every key with its value. Reading this back gives the same spec."""
        cls, unread = self.algorithm.cls, set(OPTIONAL_KEYS - self.algorithm.cls.net_keys)
        agent: dict[str, Any] = {
            "name": self.label,
            "algorithm": _dump(self.algorithm.keys),
            "memory": _dump(self.memory.keys),
        }
        if cls.has_nets:
            agent["net"] = _dump(self.net.keys, unread)
        if self.critic_net.keys != self.net.keys:
            agent["critic_net"] = _dump(self.critic_net.keys, unread)
        if self.init_from:
            agent["init_from"] = self.init_from
        if self.dataset:
            agent |= {"dataset": self.dataset, "dataset_digest": self.dataset_digest}
        if self.curiosity:
            agent["curiosity"] = _dump(self.curiosity)
        return {"name": self.name, "agent": agent, "env": _dump(self.env), "meta": _dump(self.meta)}

    @property
    def may_use_a_gpu(self) -> bool:
        in_shared_memory = bool(self.meta.distributed) or isinstance(self.driver, Workers)
        return bool(self.net.keys.gpu) and self.algorithm.cls.has_nets and not in_shared_memory

    def device(self, trial: int = 0, session: int = 0) -> torch.device:
        """A session's, if its plan is for a GPU."""
        if self.may_use_a_gpu and torch.cuda.is_available():
            return torch.device("cuda", (trial * self.meta.max_session + session) % torch.cuda.device_count())
        return CPU

    def make_algorithm(self, seed: int = 0, compiler: Compiler | None = None, device: torch.device = CPU) -> Algorithm:
        setup = Setup(
            spaces=self.spaces,
            net=self.net,
            critic_net=self.critic_net,
            num_envs=self.env.num_envs * self.spaces.agents,
            normalize_obs=self.env.normalize_obs,
            clip_obs=self.env.clip_obs,
            whole_episodes=self.memory.cls.whole_episodes,
            device=device,
            compiler=compiler or Compiler(),
            generator=torch_stream(seed, "updates", device),
            curiosity=self.curiosity,
        )
        if (kinds := self.kinds)[1:]:
            members = [
                own.make_algorithm(derive(seed, "kind", k), setup.compiler, device) for k, own in enumerate(kinds)
            ]
            return Learners(members, setup)
        with torch.random.fork_rng(devices=[]):  # torch.nn draws first weights from the global generator
            torch.default_generator.manual_seed(derive(seed, "weights"))
            algorithm = self.algorithm.cls(self.algorithm.keys, setup)
        algorithm.info_columns |= self.memory.keys.info_columns()
        return algorithm

    def make_memory(self, algorithm: Algorithm, seed: int = 0) -> Memory:
        needs = algorithm.needs()
        if self.memory.cls.changes_goals:
            with GlobalStreams(0).active():  # its reset may seed the global generators
                needs = replace(needs, judge=EnvGoalReward(self.source, self.spaces))
        return self.memory.cls(self.memory.keys, needs, np.random.default_rng(derive(seed, "memory")))


def session_frames(env: EnvKeys, meta: MetaKeys) -> int:
    """The sessions of a distributed trial share its frames."""
    return ceil_div(env.max_frame, meta.max_session) if meta.distributed else env.max_frame


def merged(block: Any, changes: Any) -> Any:
    """Blocks are merged key by key, and anything else is replaced."""
    if not (isinstance(block, dict) and isinstance(changes, dict)):
        return changes
    return block | {key: merged(block.get(key), value) for key, value in changes.items()}


def _dump(keys: Any, leave_out: set[str] | None = None) -> dict[str, Any]:
    return dict(keys.model_dump(mode="json", exclude=leave_out))
