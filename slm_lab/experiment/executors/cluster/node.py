"""A worker on a Ray node. No file system is shared, so a session's files travel with its tasks and its results."""

import os
import pickle
import queue
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from slm_lab.experiment.executors.cluster.connect import REAL_HOME
from slm_lab.experiment.executors.pool import Lost, Pool, goes_on
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.observer import Key, Observer, Progress
from slm_lab.runs.files import replacing
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.kept_data import is_whole
from slm_lab.runs.summary import SessionSummary

Files = dict[str, bytes]  # by path within the run folder


class Shipment(NamedTuple):
    outcomes: list[tuple[Key, SessionSummary | Lost]]
    changed: Files
    present: set[str]


def read_files(root: Path, paths: Iterable[Path]) -> Files:
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def write_files(root: Path, files: Files) -> None:
    """Checkpoints go last, the newest at the very end, since each needs the other files to be there."""
    for name in sorted(files, key=lambda name: (name.endswith("checkpoint.pt"), name.endswith("previous.pt"))):
        if not (path := (root / name).resolve()).is_relative_to(root.resolve()):
            raise ValueError(f"{name} lies outside the run folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=True) as file:
            file.write(files[name])


class Node(Observer):
    """Runs as a Ray actor with two threads: one does the work, and the other answers `poll`."""

    def __init__(self, has_gpu: bool) -> None:
        super().__init__()
        if not has_gpu:  # some versions of Ray show every GPU to an actor that has reserved none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if home := os.environ.get(REAL_HOME):  # so that sessions find the user's own cache of builds
            os.environ["HOME"] = home
        self.folder = RunFolder.create("", tempfile.mkdtemp(prefix="slm-lab-", dir=os.environ.get("RAY_TMPDIR")))
        self.pool, self.stop = Pool(1), False
        self.messages: queue.SimpleQueue[tuple[Key | None, Any]] = queue.SimpleQueue()

    def say(self, text: str) -> None:
        self.messages.put((None, text))

    def heard(self, key: Key, text: str) -> None:
        self.messages.put((key, text))

    def progressed(self, key: Key, progress: Progress) -> None:
        self.messages.put((key, progress))

    def poll(self, stop: bool) -> list[tuple[Key | None, Any]]:
        self.stop = stop
        return [self.messages.get() for _ in range(self.messages.qsize())]

    def work(self, pickled_tasks: bytes, files: Files) -> Shipment:
        """Do one session's task, or those of one distributed trial. `files` are what this node may not have."""
        root = self.folder.path
        write_files(root, files)
        tasks: list[Task] = pickle.loads(pickled_tasks)
        folder = RunFolder(root, tasks[0].folder.name)
        home = tasks[0].spec.folder  # data that was too large to keep may lie there
        home = home if home.is_dir() and not is_whole(folder.code) else folder.code
        tasks = [replace(task, folder=folder, spec=task.spec._replace(folder=home)) for task in tasks]

        def versions() -> dict[Path, tuple[int, ...]]:
            paths = (path for task in tasks for path in folder.session_files(*task.place))
            return {path: ((found := path.stat()).st_ino, found.st_size, found.st_mtime_ns) for path in paths}

        before = versions()
        outcomes = [(task.key, outcome) for task, outcome in self.pool.run(tasks, self, lambda: self.stop)]
        after = versions()
        if tasks[0].distributed and (lost := next((one for _, one in outcomes if isinstance(one, Lost)), None)):
            outcomes, after = [(task.key, lost) for task in tasks], before  # their model is gone, so all are redone
        changed = read_files(root, (path for path in after if after[path] != before.get(path)))
        places = {task.key: task.place for task in tasks}
        for key, outcome in outcomes:
            for path in folder.session_files(*places[key]) if not goes_on(outcome) else ():
                path.unlink()
        return Shipment(outcomes, changed, {path.relative_to(root).as_posix() for path in after})

    def close(self) -> None:
        self.pool.close()
        shutil.rmtree(self.folder.path, ignore_errors=True)
