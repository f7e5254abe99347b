"""Environments stepped in child processes, for those too slow to take in turn, or that cannot share a process."""

import os
import random
import signal
import sys
from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Actions, Adapter, Inexact, Stepped
from slm_lab.env.adapters.local import local_adapter
from slm_lab.env.make import EnvSource
from slm_lab.env.recorder import StepBuffers, StepFaults, StepOptions, StepRecorder
from slm_lab.env.seeding import seed_globals
from slm_lab.env.stats import Episode
from slm_lab.lib.spaces import Spaces
from slm_lab.process.child import Child, close_all, errors_to_parent, receive_all
from slm_lab.process.shared_memory import map_parts, open_shared
from slm_lab.process.signals import handling


class SubprocessAdapter(Adapter):
    """Each child has an adapter for its share of the environments, which writes their steps to shared memory."""

    def __init__(self, source: EnvSource, spaces: Spaces, count: int, options: StepOptions) -> None:
        processes = min(source.keys.subprocesses, count)
        if spaces.traits.copies != "many":  # a batched environment is one instance, however many it steps
            processes = 1 if spaces.traits.batched and not options.raw else count
        if spaces.traits.seeding == "joint" and not (options.training or options.raw):
            processes = 1  # or its seed would give other episodes
        self.shares = [range(envs[0], envs[-1] + 1) for envs in np.array_split(np.arange(count), processes)]
        fd = open_shared()
        try:
            buffers = _shared_buffers(fd, spaces, count, options)
            self.children = [
                Child(f"environment process {i}", _serve, source, spaces, count, share, options, fd, fds=[fd])
                for i, share in enumerate(self.shares)
            ]
        finally:
            os.close(fd)
        super().__init__(StepRecorder(source, spaces, buffers, options))

    def reset(self, seeds: Sequence[int | None]) -> None:
        self._ask("reset", [(seeds[share.start : share.stop],) for share in self.shares])

    def step(self, actions: Actions, active: Sequence[int] | None) -> Stepped:
        requests = []
        for share in self.shares:
            active_in_share = None if active is None else [i - share.start for i in active if i in share]
            requests.append((actions[_rows(share, self.spaces)], active_in_share))
        restarted = []
        finished = []
        for share, (rows, episodes) in zip(self.shares, self._ask("step", requests), strict=True):
            restarted += [share.start * self.spaces.agents + row for row in rows]
            finished += [episode._replace(env=share[episode.env]) for episode in episodes]
        return restarted, finished

    def seen_by(self, env: int) -> tuple[Any, Any]:
        [seen] = self._ask_all("seen_by", env)  # a rule's batch is in one child
        return seen

    def look(self) -> StepFaults:
        """Returns what the first child has found. All of them warn."""
        return self._ask_all("look")[0]

    def unfinished(self) -> list[Episode]:
        episodes = chain(*self._ask_all("unfinished"))
        return [episode._replace(env=i) for i, episode in enumerate(episodes)]

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        return list(chain(*self._ask_all("call", method, arguments)))

    def save(self) -> dict[str, Any]:
        return {"children": self._ask_all("save")}

    def restore(self, state: dict[str, Any]) -> Inexact | None:
        reasons = self._ask("restore", [(saved,) for saved in state["children"]])
        return next(filter(None, reasons), None)

    def close(self) -> None:
        close_all(self.children, patience=2)

    def _ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._ask(method, [arguments] * len(self.children))

    def _ask(self, method: str, requests: list[tuple[Any, ...]]) -> list[Any]:
        """Calls a method of each child's adapter, with that child's arguments. Returns the results."""
        for child, arguments in zip(self.children, requests, strict=True):
            child.send((method, arguments))
        replies = receive_all(self.children)
        recorder = self.recorder
        if recorder.options.raw:
            for share, (_, raw) in zip(self.shares, replies, strict=True):
                rows = _rows(share, self.spaces)
                recorder.raw_obs[rows], recorder.raw_reward[rows], recorder.raw_info[rows], recorder.acts[rows] = raw
        return [result for result, _ in replies]


@handling(signal.SIGTERM)  # sent to a whole job, it is the session's to answer
def _serve(
    connection: Connection, source: EnvSource, spaces: Spaces, count: int, share: range, options: StepOptions, fd: int
) -> None:
    buffers = StepBuffers._make(array[_rows(share, spaces)] for array in _shared_buffers(fd, spaces, count, options))
    recorder = StepRecorder(source, spaces, buffers, options, first_env=share.start)
    raw = (recorder.raw_obs, recorder.raw_reward, recorder.raw_info, recorder.acts) if options.raw else None

    method, arguments = connection.recv()  # a reset, whose first seed also serves a constructor that draws
    source.load().turn_on()
    seed_globals(arguments[0][0])
    with closing(local_adapter(recorder)) as adapter:
        while True:
            with errors_to_parent(connection):
                connection.send((_answer(adapter, method, arguments), raw))
            method, arguments = connection.recv()


def _answer(adapter: Adapter, method: str, arguments: tuple[Any, ...]) -> Any:
    """Calls the adapter. A child has the global generators to itself, and keeps them for environments that draw."""
    if method == "reset" and arguments[0] and arguments[0][0] is not None:
        seed_globals(arguments[0][0])
    result = getattr(adapter, method)(*arguments)
    torch = sys.modules.get("torch")
    if method == "save":
        result["python"] = random.getstate()
        result["numpy"] = np.random.get_state(legacy=False)
        result["torch"] = torch.get_rng_state().numpy() if torch else None
    elif method == "restore":
        state = arguments[0]
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        if torch and state["torch"] is not None:
            torch.set_rng_state(torch.from_numpy(state["torch"]))
    return result


def _rows(share: range, spaces: Spaces) -> slice:
    return slice(share.start * spaces.agents, share.stop * spaces.agents)


def _shared_buffers(fd: int, spaces: Spaces, count: int, options: StepOptions) -> StepBuffers:
    blank = StepBuffers.blank(spaces, count, options.info.size)
    memory = map_parts(fd, [array.nbytes for array in blank])
    return StepBuffers._make(np.ndarray(like.shape, like.dtype, part) for like, part in zip(blank, memory, strict=True))
