"""The callbacks for a session's episodes, rows and evaluations: tables, the monitor, trackers and users' hooks."""

from slm_lab.build.factories import make_hooks
from slm_lab.session.callbacks.base import Callback, SessionView
from slm_lab.session.callbacks.hooks import Hooks
from slm_lab.session.callbacks.monitor import TrainingMonitor
from slm_lab.session.callbacks.tables import Recorder
from slm_lab.session.callbacks.tensorboard import EventFile
from slm_lab.session.callbacks.trackers import TRACKERS


def make_callbacks(session: SessionView) -> dict[str, Callback]:
    """Returns a session's callbacks in the order in which they are called, by their names in a checkpoint."""
    meta = session.spec.meta
    callbacks: dict[str, Callback] = {"recorder": Recorder(session), "monitor": TrainingMonitor(session)}
    if meta.tensorboard:
        callbacks["tensorboard"] = EventFile(session)
    for keys in meta.trackers:
        callbacks[keys.name] = TRACKERS[keys.name](session, keys)
    if meta.hooks:
        callbacks["hooks"] = Hooks(session, make_hooks(session.spec))
    return callbacks
