"""Drivers advance a session's frame count, by collecting and training. An algorithm's keys declare its driver."""

from functools import partial

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.drivers import Actors, Offline, PlayOnly, Workers
from slm_lab.net.normalizer import start_from_zeros
from slm_lab.policy import Policy
from slm_lab.session.collector import Collector
from slm_lab.session.drivers.actors import ActorProcesses, LaggedCollector
from slm_lab.session.drivers.base import Driver
from slm_lab.session.drivers.hogwild import Hogwild
from slm_lab.session.drivers.rule import IdleDriver, RuleDriver
from slm_lab.session.drivers.trainer import OfflineTrainer, Trainer
from slm_lab.spec.model import Spec


def make_driver(spec: Spec, algorithm: Algorithm, policy: Policy, seed: int) -> Driver:
    start_from_zeros(algorithm)
    match spec.driver:
        case Workers():
            return Hogwild(spec, algorithm, seed)
        case Offline():
            return OfflineTrainer(spec, algorithm, seed)
        case PlayOnly():
            return RuleDriver(spec, policy, seed) if spec.has_simulator else IdleDriver()
        case Actors():
            return Trainer(spec, algorithm, seed, ActorProcesses)
    lag = spec.driver.lag
    return Trainer(spec, algorithm, seed, partial(LaggedCollector, lag=lag) if lag else Collector)
