"""One seed of one spec: its loop, the drivers that collect and learn for it, its evaluations and its callbacks."""

from slm_lab.session.config import SessionConfig, checkpoints_of
from slm_lab.session.loop import Interrupted, LiveSession

__all__ = ["Interrupted", "LiveSession", "SessionConfig", "checkpoints_of"]
