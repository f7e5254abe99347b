"""Environments stepped in child processes, for those too slow to take in turn, or that cannot share a process."""

import os
import random
import signal
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from slm_lab.env.contract import BrokenContract
from slm_lab.env.info import InfoReader
from slm_lab.env.make import EnvSource
from slm_lab.env.seeding import seed_globals
from slm_lab.env.stepping.group import Episode, Group, Seen, StepBuffers
from slm_lab.env.stepping.local import local_group
from slm_lab.lib.alerts import Alert, alerts_to, warn
from slm_lab.lib.errors import RunError
from slm_lab.lib.spaces import Spaces
from slm_lab.process.child import Child, ChildDied
from slm_lab.process.shared_memory import map_parts, open_shared
from slm_lab.process.signals import handling
from slm_lab.process.user_code import carry_traceback, describe


class SubprocessGroup:
    """Each child steps its share of the environments in turn, and writes the results to shared memory."""

    def __init__(self, source: EnvSource, spaces: Spaces, count: int, training: bool, info: InfoReader) -> None:
        processes = min(source.keys.subprocesses, count)
        if spaces.traits.copies != "many":  # a batched environment is one copy, however many it steps
            processes = 1 if spaces.traits.batched and not source.rule else count
        shares = np.array_split(np.arange(count), processes)
        self.shares = [range(share[0], share[-1] + 1) for share in shares]
        self.agents = spaces.agents
        fd = open_shared()
        try:
            self.buffers = _shared_slots(fd, spaces, count, info)
            self.children = [
                Child(f"environment process {i}", _serve, source, spaces, count, share, training, info, fd, fds=[fd])
                for i, share in enumerate(self.shares)
            ]
        finally:
            os.close(fd)

    def reset(self, seeds: Sequence[int | None]) -> None:
        self._call("reset", [(seeds[share.start : share.stop],) for share in self.shares])

    def step(self, actions: np.ndarray, active: Sequence[int] | None = None) -> tuple[list[int], list[Episode]]:
        own = [None if active is None else [i - share.start for i in active if i in share] for share in self.shares]
        calls = [(actions[_rows(share, self.agents)], chosen) for share, chosen in zip(self.shares, own, strict=True)]
        restarted, finished = [], []
        for share, (fresh, episodes) in zip(self.shares, self._call("step", calls), strict=True):
            restarted += [share.start * self.agents + i for i in fresh]
            finished += [episode._replace(env=share[episode.env]) for episode in episodes]
        return restarted, finished

    def look(self) -> Seen:
        """What the first child has seen; all of them warn."""
        return Seen(*self._call("look", [()] * len(self.children))[0])

    def unfinished(self) -> list[dict[str, float]]:
        return [one for share in self._call("unfinished", [()] * len(self.children)) for one in share]

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        return [one for share in self._call("call", [(method, arguments)] * len(self.children)) for one in share]

    def close(self) -> None:
        for child in self.children:
            child.close(patience=2)

    def save(self) -> Any:
        return self._call("save", [()] * len(self.children))

    def restore(self, state: Any) -> str | None:
        return next(filter(None, self._call("restore", [(part,) for part in state])), None)

    def _call(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        for child, own in zip(self.children, arguments, strict=True):
            child.send((method, own))
        try:
            replies = [child.receive() for child in self.children]
        except ChildDied as death:
            raise RunError(str(death)) from None
        for answer, alerts in replies:
            for alert in alerts:
                warn(*alert)
            if isinstance(answer, RunError):
                raise answer
        return [answer for answer, _ in replies]


class _Share:
    """Has its process's global generators to itself, and keeps them for environments that draw from them."""

    def __init__(self, group: Group) -> None:
        self.group = group

    def __getattr__(self, name: str) -> Any:
        return getattr(self.group, name)

    def reset(self, seeds: Sequence[int | None]) -> None:
        if seeds and seeds[0] is not None:
            seed_globals(seeds[0])
        self.group.reset(seeds)

    def save(self) -> Any:
        of_torch = [torch.get_rng_state().numpy()] if (torch := sys.modules.get("torch")) else []
        return self.group.save(), random.getstate(), np.random.get_state(legacy=False), *of_torch

    def restore(self, state: Any) -> str | None:
        reason = self.group.restore(state[0])
        random.setstate(state[1])
        np.random.set_state(state[2])
        if state[3:] and (torch := sys.modules.get("torch")):
            torch.set_rng_state(torch.from_numpy(state[3]))
        return reason


def _rows(share: range, agents: int) -> slice:
    return slice(share.start * agents, share.stop * agents)


def _shared_slots(fd: int, spaces: Spaces, count: int, info: InfoReader) -> StepBuffers:
    blank = StepBuffers.blank(spaces, count, info.size)
    parts = map_parts(fd, [field.nbytes for field in blank])
    return StepBuffers(*(np.ndarray(like.shape, like.dtype, part) for like, part in zip(blank, parts, strict=True)))


@handling(signal.SIGTERM)  # sent to a whole job, it is the session's to answer
def _serve(
    connection: Connection,
    source: EnvSource,
    spaces: Spaces,
    count: int,
    share: range,
    training: bool,
    info: InfoReader,
    fd: int,
) -> None:
    slots = StepBuffers(*(field[_rows(share, spaces.agents)] for field in _shared_slots(fd, spaces, count, info)))
    group = None
    try:
        while True:
            method, arguments = connection.recv()
            alerts: list[Alert] = []
            try:
                with alerts_to(alerts.append):
                    if group is None:  # the first call is a reset, whose seed also serves a constructor that draws
                        source.load().turn_on()
                        seed_globals(arguments[0][0])
                        group = _Share(local_group(source, spaces, slots, training, info, first=share.start))
                    answer = getattr(group, method)(*arguments)
            except Exception as error:
                answer = (
                    error
                    if isinstance(error, BrokenContract)
                    else RunError(str(error) if isinstance(error, RunError) else describe(error))
                )
                carry_traceback(answer, error)
            connection.send((answer, alerts))
    finally:
        if group:
            group.close()
