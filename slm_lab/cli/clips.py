"""The clip that `slm-lab report` adds to a page. A child process makes it, since renderers may crash or hang."""

import os
from contextlib import closing, suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path

from slm_lab.lib.errors import LabError
from slm_lab.lib.notices import listening
from slm_lab.process.child import Child, receive_any
from slm_lab.report.result import Result
from slm_lab.report.trial.episodes import best_episodes
from slm_lab.runs.folder import RunFolder

_TIMEOUT = 90  # seconds


def add_clip(result: Result) -> None:
    """Records a video of the best checkpoint, if there is none yet. A failure is ignored silently."""
    with suppress(LabError, OSError), listening(lambda notice: None):
        if not find_spec("imageio_ffmpeg") or result.status == "running":
            return
        trial = result.trial()
        best = best_episodes(trial)
        if best is None:
            return
        session, shown = best
        path = result.folder.clip(trial.index, session, shown.frame)
        is_single_instance = result.folder.read_spaces(trial.index).traits.copies == "one"  # as a real machine is
        if shown.may_render and not (is_single_instance or path.exists()):
            seed = (shown.typical or shown.worst).seed
            with closing(Child("the clip", _film, result.folder, trial.index, session, seed, path)) as child:
                receive_any([child], _TIMEOUT)


def _film(parent: Connection, folder: RunFolder, trial: int, session: int, seed: int, path: Path) -> None:
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    from slm_lab.trained.enjoy import write_clip
    from slm_lab.trained.saved import Saved

    write_clip(Saved(folder, trial, session), seed, path)
    parent.send(None)
