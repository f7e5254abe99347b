"""Which parts a session is made of, for its spec and its place in a run."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.keys import Actors, Offline, Workers
from slm_lab.kernel import Compiler, GraphCompiler
from slm_lab.runs.folder import RunFolder
from slm_lab.session.actors import ActorProcesses, LaggedCollector
from slm_lab.session.checkpoint import Checkpoints
from slm_lab.session.collector import Collector
from slm_lab.session.dataset import NoEnvironment
from slm_lab.session.events import SessionObserver
from slm_lab.session.gauges import COLUMNS
from slm_lab.session.hogwild import Hogwild
from slm_lab.session.hooks import Hooks
from slm_lab.session.monitor import TrainingMonitor
from slm_lab.session.tables import Recorder
from slm_lab.session.tensorboard import EventFile
from slm_lab.session.trackers import Tracker
from slm_lab.session.trainer import Driver, Trainer
from slm_lab.spec.model import Spec

if TYPE_CHECKING:
    from slm_lab.session.live import LiveSession


class SessionConfig(NamedTuple):
    """Which session of its run this is, and how it runs."""

    trial: int
    session: int
    seed: int
    compiled: bool
    cuda: bool | None = None  # None takes a GPU wherever the spec allows one


def checkpoints_of(spec: Spec, folder: RunFolder, config: SessionConfig) -> Checkpoints:
    identity: dict[str, Any] = spec.to_dict() | {"seed": config.seed}
    del identity["env"]["max_frame"], identity["meta"]["stop"]
    if not spec.meta.distributed:  # seeds may be added
        del identity["meta"]["max_session"]
    identity["agent"].pop("init_from", None)  # whose path may since lead elsewhere
    return Checkpoints(folder, config.trial, config.session, identity)


def make_compiler(spec: Spec, config: SessionConfig, device: torch.device) -> Compiler:
    if device.type == "cuda" and spec.meta.cuda_graphs:
        return GraphCompiler(device)
    return Compiler(config.compiled, strict=spec.meta.compile is True)


def make_driver(spec: Spec, algorithm: Algorithm, seed: int) -> Driver:
    declared = spec.driver
    if isinstance(declared, Workers):
        return Hogwild(spec, algorithm, seed)
    if isinstance(declared, Offline):
        return Trainer(spec, algorithm, seed, NoEnvironment)
    if isinstance(declared, Actors):
        return Trainer(spec, algorithm, seed, ActorProcesses)
    return Trainer(spec, algorithm, seed, partial(LaggedCollector, lag=declared.lag) if declared.lag else Collector)


def make_observers(session: "LiveSession") -> dict[str, SessionObserver]:
    """In the order in which they hear, and by their names in a checkpoint."""
    place, meta = (session.folder, session.config.trial, session.config.session), session.spec.meta
    columns = [
        *session.algorithm.settings(),
        *session.algorithm.meter.names,
        *(COLUMNS if session.algorithm.has_nets else ()),
    ]
    observers: dict[str, SessionObserver] = {"recorder": Recorder(*place, columns, meta)}
    observers["vigil"] = TrainingMonitor()
    if meta.tensorboard:
        observers["tensorboard"] = EventFile(*place)
    observers |= {keys.name: Tracker(keys) for keys in meta.trackers}
    if meta.hooks:
        observers["hooks"] = Hooks(session, session.spec.make_hooks())
    return observers
