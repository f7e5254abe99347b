"""One seed of one spec: its loop, the drivers that collect and learn for it, its evaluations and its callbacks."""

from slm_lab.session.config import SessionConfig, checkpoints_of
from slm_lab.session.loop import LiveSession
from slm_lab.session.progress import Interrupted, Progress

__all__ = ["Interrupted", "LiveSession", "Progress", "SessionConfig", "checkpoints_of"]
