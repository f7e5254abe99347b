"""The plan of cores: how many each session gets, and how it uses them for kernels, PyTorch and environments.

Only PyTorch's count of threads can change a result. So that count is never taken from the machine as a run goes: it
is `meta.num_threads`, or 1 where that is `auto`.
"""

import os
from contextlib import suppress
from typing import NamedTuple

from slm_lab.algorithm import Algorithm, Round
from slm_lab.algorithm.drivers import Actors
from slm_lab.build.device import frame_operations
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.process.machine import available_cpus
from slm_lab.spec.model import Spec

_MOST_THREADS = 16  # that `auto` gives to one session's arithmetic
_LARGE_BATCH = 5e8  # operations in the nets' forward pass, from which uncompiled nets are given PyTorch's threads


class Threads(NamedTuple):
    """The threads of one process. They work in turn, so they can be on the same cores."""

    kernels: int
    pytorch: int
    environments: int  # ALE's or EnvPool's


def share_of_cores(sessions: int) -> int:
    """Returns the cores of each session if `sessions` of them run here at once, up to `$OMP_NUM_THREADS`."""
    share = available_cpus() // sessions
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit):
        share = min(share, int(limit))
    return max(share, 1)


def threads_of(spec: Spec, is_child: bool = False) -> Threads:
    """Returns the threads of a session's process, or of each of the actors or workers that are its children."""
    meta = spec.meta
    children = spec.driver.processes
    is_auto = meta.num_threads == "auto"
    cores = min(max(meta.search_resources.cpu, spec.cores if is_auto else 0), available_cpus())
    stepping = max(int(cores / max(children, 1)), 1)
    if not is_auto:
        kernels = min(meta.pytorch_threads, available_cpus())
    elif isinstance(spec.driver, Actors):  # each actor has a core, and the learner has the rest
        kernels = 1 if is_child else min(max(int(cores) - children, 1), _MOST_THREADS)
    else:
        kernels = min(stepping, _MOST_THREADS)
    return Threads(kernels, meta.pytorch_threads, min(stepping, spec.env.num_envs))


def has_large_batches(algorithm: Algorithm, work: Round) -> bool:
    """Returns whether a gradient step has enough arithmetic for PyTorch's own threads."""
    with suppress(Exception), GlobalStreams(0).active():  # a user's net may refuse the lone frame that is counted
        return (work.batch_frames or 0) * sum(frame_operations(algorithm)) >= _LARGE_BATCH
    return False


def pytorch_threads_for(spec: Spec, is_local: bool) -> int:
    """Returns PyTorch's thread count for a run of one trial. It ignores `--workers`, which must not change a result."""
    asked = spec.meta.search_resources.cpu
    if asked != 1 or not is_local:
        return min(max(int(asked), 1), _MOST_THREADS)
    return min(share_of_cores(1 if spec.exclusive else spec.meta.max_session), _MOST_THREADS)


def with_fixed_threads(spec: Spec, count: int) -> Spec:
    """Returns the spec with `meta.num_threads` set to `count`, and with a request for as many cores."""
    resources = spec.meta.search_resources
    if count > max(resources.cpu, 1):
        resources = resources.model_copy(update={"cpu": float(count)})
    return spec.with_meta(num_threads=count, search_resources=resources)
