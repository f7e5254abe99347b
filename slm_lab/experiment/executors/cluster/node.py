"""A worker on a Ray node. No file system is shared, so a session's files travel with its tasks and its results."""

import os
import pickle
import queue
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from slm_lab.experiment.executors.cluster.connect import REAL_HOME
from slm_lab.experiment.executors.pool import Event, Lost, WorkerPool, is_unfinished
from slm_lab.experiment.executors.worker import Key, Task
from slm_lab.runs.files import replacing
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.kept_data import not_kept
from slm_lab.runs.summary import SessionSummary
from slm_lab.session.callbacks.trackers import offline_files

Files = dict[str, bytes]  # by path within the run folder


class TaskResult(NamedTuple):
    outcomes: dict[Key, SessionSummary | Lost]
    changed: Files
    present: set[str]  # the paths of all the sessions' files


def read_files(root: Path, paths: Iterable[Path]) -> Files:
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def write_files(root: Path, files: Files) -> None:
    """Writes checkpoints last, and the newest at the very end, since each needs the other files to be there."""
    for name in sorted(files, key=lambda name: (name.endswith("checkpoint.pt"), name.endswith("previous.pt"))):
        path = (root / name).resolve()
        if not path.is_relative_to(root.resolve()):
            raise ValueError(f"{name} lies outside the run folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=True) as file:
            file.write(files[name])


class Node:
    """Runs as a Ray actor with two threads: one does the work, and the other answers `poll`."""

    def __init__(self, has_gpu: bool) -> None:
        if not has_gpu:  # some versions of Ray show every GPU to an actor that has reserved none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if os.environ.get(REAL_HOME):  # so that sessions find the user's own cache of builds
            os.environ["HOME"] = os.environ[REAL_HOME]
        self.scratch = Path(tempfile.mkdtemp(prefix="slm-lab-", dir=os.environ.get("RAY_TMPDIR")))
        self.folder = RunFolder.create("", self.scratch / "files")
        (self.scratch / "names").mkdir()
        self.pool = WorkerPool(1)
        self.stopping = False
        self.events: queue.SimpleQueue[tuple[Key, Event]] = queue.SimpleQueue()

    def poll(self, stopping: bool) -> list[tuple[Key, Event]]:
        self.stopping = stopping
        return [self.events.get() for _ in range(self.events.qsize())]

    def work(self, pickled_tasks: bytes, files: Files) -> TaskResult:
        """Does one session's task, or those of one distributed trial. `files` are what this node may not have."""
        write_files(self.folder.path, files)
        tasks = [self._moved_here(task) for task in pickle.loads(pickled_tasks)]
        root = tasks[0].folder.path
        before = _file_versions(tasks)
        results = self.pool.run(tasks, lambda task, event: self.events.put((task.key, event)), lambda: self.stopping)
        outcomes = {task.key: outcome for task, outcome in results}
        after = _file_versions(tasks)
        losses = [outcome for outcome in outcomes.values() if isinstance(outcome, Lost)]
        if losses and tasks[0].distributed:  # their model is gone, so all are done again
            outcomes = {task.key: losses[0] for task in tasks}
            after = before
        changed = read_files(root, [path for path in after if after[path] != before.get(path)])
        for task in tasks:
            changed |= read_files(root, offline_files(task.folder, *task.place))
            if task.key in outcomes and not is_unfinished(outcomes[task.key]):
                for path in task.folder.session_files(*task.place):
                    path.unlink()
        return TaskResult(outcomes, changed, {path.relative_to(root).as_posix() for path in after})

    def close(self) -> None:
        self.pool.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _moved_here(self, task: Task) -> Task:
        link = self.scratch / "names" / task.folder.path.name  # trackers group sessions by their folder's name
        if not link.exists():
            link.symlink_to(self.folder.path)
        folder = RunFolder(link, task.folder.name)
        code = self.folder.code
        if task.spec.folder.is_dir() and not_kept(code):  # what the run has no copy of may lie there
            return replace(task, folder=folder)
        return replace(task, folder=folder, spec=task.spec._replace(folder=code))


def _file_versions(tasks: Iterable[Task]) -> dict[Path, tuple[int, ...]]:
    stats = {path: path.stat() for task in tasks for path in task.folder.session_files(*task.place)}
    return {path: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}
