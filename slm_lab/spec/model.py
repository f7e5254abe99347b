"""The checked spec: every key typed and present."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from gymnasium.envs.registration import EnvSpec

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.drivers import DriverChoice, Offline, PlayOnly
from slm_lab.algorithm.parts.channels import RewardChannel
from slm_lab.algorithm.setup import NetChoice
from slm_lab.data.keys import Dataset
from slm_lab.env import EnvKeys, EnvSource
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.keys import Part
from slm_lab.lib.privileged import Entry, Privileged
from slm_lab.lib.spaces import Spaces, Traits
from slm_lab.lib.tasks import LOGS, with_changes
from slm_lab.memory import Memory
from slm_lab.net.keys import OPTIONAL_KEYS
from slm_lab.process.user_code import Code
from slm_lab.spec.agent.games import SelfPlayKeys
from slm_lab.spec.meta import MetaKeys

Which = Literal["train", "eval", "test"]


@dataclass(frozen=True, eq=False)
class Spec:
    name: str
    env: EnvKeys
    meta: MetaKeys
    spaces: Spaces
    folder: Path  # where the user's files are
    code: Code  # and what they held when the spec was read
    registered: EnvSpec | None
    label: str
    algorithm: Part[Algorithm]
    memory: Part[Memory]
    net: NetChoice
    critic_net: NetChoice
    init_from: str | None = None
    privileged_obs: tuple[Entry, ...] = ()
    channels: dict[str, Part[RewardChannel]] = field(default_factory=dict)  # by their blocks' names in `agent`
    dataset: Dataset | None = None
    dataset_digest: str | None = None  # so that runs on different data are never taken for seeds of one
    self_play: SelfPlayKeys | None = None
    opponent: str | None = None  # that the learner of a game trains against, in place of itself
    named_anew: frozenset[str] = frozenset()  # opponents that are played as they are now, and not from the run's copy
    auto_reason: str = ""  # why `auto` chose the algorithm, if it did
    notices: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # paths that the file set to no effect
    cores: int = 0  # a session's share of the machine that it runs on, which changes no result and is not stored

    @cached_property
    def source(self) -> EnvSource:
        if self.registered:
            source = EnvSource(self.env, self.folder, self.code, self.registered)
        else:
            source = EnvSource.find(self.env, self.folder, self.code)
        return replace(source, metrics=self.meta.metrics)

    def with_meta(self, **values: Any) -> "Spec":
        """Returns a copy with new values for some keys of `meta`. The values are not validated."""
        return replace(self, meta=self.meta.model_copy(update=values))

    def with_notices(self, *notices: str) -> "Spec":
        """Returns a copy with more notices, which the user sees when the spec is planned."""
        return replace(self, notices=(*self.notices, *notices))

    def on(self, which: Which) -> "Spec":
        """Returns the spec whose one environment is that of training, of evaluation or of the test."""
        changes = self.held_out.get(which)
        meta = self.meta.model_copy(update={"eval_env": None, "test_env": None})
        if changes is None:
            return self if meta == self.meta else replace(self, meta=meta)
        env = EnvKeys.parse(with_changes(_dump(self.env), changes), f"meta.{which}_env")
        spaces = self.spaces.model_copy(update={"traits": self.spaces.others.get(which, Traits()), "others": {}})
        other = replace(self, env=env, spaces=spaces, registered=self.registered if env.name == self.env.name else None)
        if meta.eval_max_t == self.source.default_eval_max_t and other.source.time_limit != self.source.time_limit:
            meta = meta.model_copy(update={"eval_max_t": other.source.time_limit or max(meta.eval_max_t, 10_000)})
        return replace(other, meta=meta)

    @property
    def held_out(self) -> dict[Which, dict[str, Any]]:
        """The changes to `env` for evaluation and for the test, where there are any."""
        blocks: dict[Which, Any] = {"eval": self.meta.eval_env, "test": self.meta.test_env}
        return {which: changes for which, changes in blocks.items() if changes is not None}

    @property
    def groups(self) -> list["Spec"]:
        """A spec for each agent group, from which the group's networks and memory are made."""
        if len(self.spaces.groups) == 1:
            return [self]
        return [replace(self, spaces=spaces) for spaces in self.spaces.groups]

    @property
    def privileged(self) -> Privileged:
        """Where `privileged_obs` lies in a frame. Unlike agents each have their own, in `groups`."""
        return Privileged.of(self.spaces.obs, self.privileged_obs)

    @property
    def session_frames(self) -> int:
        return session_frames(self.env, self.meta)

    @property
    def driver(self) -> DriverChoice:
        return self.algorithm.keys.declared_driver()

    @property
    def has_rule(self) -> bool:
        return isinstance(self.driver, PlayOnly)

    @property
    def offline(self) -> bool:
        """Whether the run learns from a dataset alone, so that its frames are gradient steps."""
        return isinstance(self.driver, Offline)

    @property
    def has_simulator(self) -> bool:
        """Whether policies can be played. If not, their returns are estimated from the dataset."""
        return self.env.name != LOGS

    @property
    def exclusive(self) -> bool:
        """Whether only one instance of its environment can be open at a time."""
        return self.spaces.traits.copies == "one"

    @property
    def asynchronous(self) -> bool:
        """Whether results depend on how processes are scheduled."""
        return bool(self.driver.processes or (self.meta.distributed and self.meta.max_session > 1))

    def to_dict(self) -> dict[str, Any]:
        """Returns every key with its value. Reading this back gives the same spec."""
        unread = set(OPTIONAL_KEYS - self.algorithm.cls.net_keys)
        agent = {"name": self.label, "algorithm": _dump(self.algorithm.keys), "memory": _dump(self.memory.keys)}
        if self.algorithm.cls.has_nets:
            agent["net"] = _dump(self.net.keys, unread)
        if self.critic_net.keys != self.net.keys:
            agent["critic_net"] = _dump(self.critic_net.keys, unread)
        if self.init_from:
            agent["init_from"] = self.init_from
        if self.privileged_obs:
            agent["privileged_obs"] = list(self.privileged_obs)
        if self.dataset:
            agent["dataset"] = self.dataset if isinstance(self.dataset, str) else _dump(self.dataset)
            agent["dataset_digest"] = self.dataset_digest
        if self.spaces.game:
            agent["self_play"] = _dump(self.self_play) if self.self_play else False
            agent["opponent"] = self.opponent
        for name, channel in self.channels.items():
            agent[name] = _dump(channel.keys)
        return {"name": self.name, "agent": agent, "env": _dump(self.env), "meta": _dump(self.meta)}


def session_frames(env: EnvKeys, meta: MetaKeys) -> int:
    """Returns the frames of one session. Those of a distributed trial share `max_frame`."""
    return ceil_div(env.max_frame, meta.max_session) if meta.distributed else env.max_frame


def _dump(keys: Any, leave_out: set[str] | None = None) -> Any:
    return keys.model_dump(mode="json", exclude=leave_out)
