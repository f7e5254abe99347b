"""One seed of one spec: its loop, the drivers that collect and learn for it, its tables and its checkpoints."""

from slm_lab.experiment.session.assembly import SessionConfig, checkpoints_of
from slm_lab.experiment.session.live import Interrupted, LiveSession

__all__ = ["Interrupted", "LiveSession", "SessionConfig", "checkpoints_of"]
