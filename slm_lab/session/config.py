"""A session's place in its run."""

from typing import Any, NamedTuple

from slm_lab.lib.derive import derive
from slm_lab.runs.checkpoint import Checkpoints
from slm_lab.runs.folder import RunFolder
from slm_lab.spec.model import Spec


class SessionConfig(NamedTuple):
    """Which session of its run this is, and how it runs."""

    trial: int
    session: int
    seed: int
    compiled: bool
    cuda: bool | None = None  # None takes a GPU wherever the spec allows one
    worker: int = 0  # the number of its process among those of its machine, which decides its GPU


def evaluation_seed(spec: Spec, session: int, seed: int) -> int:
    """Returns the seed of the episodes on which a session, whose own seed is `seed`, is evaluated while it trains."""
    if not spec.has_simulator:
        return 0
    return seed if spec.meta.eval_seed is None else derive(spec.meta.eval_seed, "session", session)


def shared_seed(spec: Spec) -> int:
    """Returns the seed of the episodes on which a trial's sessions are ranked."""
    return derive(spec.meta.random_seed or 0, "shared")


def checkpoints_of(spec: Spec, folder: RunFolder, config: SessionConfig) -> Checkpoints:
    identity: dict[str, Any] = spec.to_dict() | {"seed": config.seed}
    del identity["env"]["max_frame"], identity["meta"]["stop"]
    if not spec.meta.distributed:  # seeds may be added
        del identity["meta"]["max_session"]
    identity["agent"].pop("init_from", None)  # whose path may since lead elsewhere
    return Checkpoints(folder, config.trial, config.session, identity)
