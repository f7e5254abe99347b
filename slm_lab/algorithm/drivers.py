"""The ways in which a session can share out collecting and learning. An algorithm's keys declare one of them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DriverChoice:
    """The base of the choices below. `session/drivers` makes a driver for each."""

    processes: int = 0  # that the session starts
    lag: int = 0  # rounds by which the acting weights are behind, in one process


class InTurn(DriverChoice):
    """One process collects and learns in turn."""


class Offline(DriverChoice):
    """The algorithm learns from `agent.dataset` alone, and a frame is a gradient step."""


class PlayOnly(DriverChoice):
    """A policy plays, and nothing is stored or learned."""


@dataclass(frozen=True, kw_only=True)
class Actors(DriverChoice):
    """Other processes collect, and this one learns."""

    queue_size: int


class Workers(DriverChoice):
    """Other processes collect and learn, on shared weights."""
