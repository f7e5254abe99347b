"""The checked spec, and the objects that it describes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec

from slm_lab.algorithm import Algorithm, Setup
from slm_lab.algorithm.base import NetChoice
from slm_lab.algorithm.keys import Actors, InTurn, Workers
from slm_lab.env import EnvKeys, EnvSource
from slm_lab.kernel import Compiler
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.process.user_code import Code
from slm_lab.lib.seeds import derive, torch_stream
from slm_lab.lib.spaces import Spaces
from slm_lab.memory import Memory
from slm_lab.net.keys import OPTIONAL_KEYS
from slm_lab.spec.meta import CHECKPOINT_FREQUENCY, MetaKeys

Kind = TypeVar("Kind")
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
    notices: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # paths that the draft set to no effect

    @cached_property
    def source(self) -> EnvSource:
        if self.registered:
            return EnvSource(self.env, self.folder, self.code, self.registered)
        return EnvSource.find(self.env, self.folder, self.code)

    @property
    def session_frames(self) -> int:
        return session_frames(self.env, self.meta)

    @property
    def checkpoint_period(self) -> int | None:
        """Each environment adds to a checkpoint's cost, so the default grows with their number."""
        asked = self.meta.checkpoint_frequency
        return max(asked, 1000 * self.env.num_envs) if asked == CHECKPOINT_FREQUENCY else asked

    @property
    def driver(self) -> InTurn | Actors | Workers:
        return self.algorithm.keys.declared_driver()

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
        agent = {"name": self.label, "algorithm": _dump(self.algorithm.keys), "memory": _dump(self.memory.keys)}
        if cls.has_nets:
            agent["net"] = _dump(self.net.keys, unread)
        if self.critic_net.keys != self.net.keys:
            agent["critic_net"] = _dump(self.critic_net.keys, unread)
        return {"name": self.name, "agent": agent, "env": _dump(self.env), "meta": _dump(self.meta)}

    def device(self, trial: int = 0, session: int = 0) -> torch.device:
        in_shared_memory = bool(self.meta.distributed) or isinstance(self.driver, Workers)
        if self.net.keys.gpu and self.algorithm.cls.has_nets and not in_shared_memory and torch.cuda.is_available():
            return torch.device("cuda", (trial * self.meta.max_session + session) % torch.cuda.device_count())
        return CPU

    def make_algorithm(self, seed: int = 0, compiler: Compiler | None = None, device: torch.device = CPU) -> Algorithm:
        setup = Setup(
            spaces=self.spaces,
            net=self.net,
            critic_net=self.critic_net,
            num_envs=self.env.num_envs,
            normalize_obs=self.env.normalize_obs,
            clip_obs=self.env.clip_obs,
            whole_episodes=self.memory.cls.whole_episodes,
            device=device,
            compiler=compiler or Compiler(),
            generator=torch_stream(seed, "updates", device),
        )
        with torch.random.fork_rng(devices=[]):  # torch.nn draws first weights from the global generator
            torch.default_generator.manual_seed(derive(seed, "weights"))
            return self.algorithm.cls(self.algorithm.keys, setup)

    def make_memory(self, algorithm: Algorithm, seed: int = 0) -> Memory:
        return self.memory.cls(self.memory.keys, algorithm.needs(), np.random.default_rng(derive(seed, "memory")))


def session_frames(env: EnvKeys, meta: MetaKeys) -> int:
    """The sessions of a distributed trial share its frames."""
    return ceil_div(env.max_frame, meta.max_session) if meta.distributed else env.max_frame


def _dump(keys: Any, leave_out: set[str] | None = None) -> dict[str, Any]:
    return dict(keys.model_dump(mode="json", exclude=leave_out))
