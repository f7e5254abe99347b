"""One seed of one spec: its loop, the drivers that collect and learn for it, its tables and its checkpoints."""

from slm_lab.session.assembly import SessionConfig, checkpoints_of
from slm_lab.session.live import Interrupted, LiveSession

__all__ = ["Interrupted", "LiveSession", "SessionConfig", "checkpoints_of"]
