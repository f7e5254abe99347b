"""A session's rows, copied to Weights & Biases or MLflow. A tracker that fails warns once, and the run goes on."""

import json
import math
import os
import posixpath
import re
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from slm_lab.lib.keys.differences import by_path
from slm_lab.lib.notices import warn
from slm_lab.lib.secrets import hidden, revealed
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.runs.files import write_json
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.locks import holding
from slm_lab.session.callbacks.base import Callback, SessionView
from slm_lab.session.scores import Row
from slm_lab.spec.meta import CallKeys


class Tracker(Callback, ABC):
    """Sends a session's rows to a tracking service.

    The tracked run's id is kept in a file and not in checkpoints, so that an early kill does not lose it.
    """

    def __init__(self, session: SessionView, keys: CallKeys) -> None:
        super().__init__(session)
        self.keys = keys
        self.is_open = False
        self.finished = False
        self.streams = GlobalStreams(secrets.randbits(32))  # the libraries draw from the global generators

    @abstractmethod
    def open(self, link: dict[str, str]) -> dict[str, str]:
        """Opens the tracked run that `link` finds, or a new one if that is empty. Returns its link."""

    @abstractmethod
    def log(self, frame: int, values: dict[str, float]) -> None: ...

    @abstractmethod
    def end(self) -> None: ...

    def on_start(self) -> None:
        path = _link_file(self.session.folder, *self.session.config[:2], self.keys.name)
        with self._trying():
            write_json(path, self.open(json.loads(path.read_bytes()) if path.exists() else {}))
            self.is_open = True

    def on_log(self, row: Row) -> None:
        self._send("train", row)

    def on_evaluation(self, row: Row) -> None:
        self._send("eval", row)

    def on_end(self) -> None:
        self.finished = True

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            with self._trying():
                self.end()

    def _send(self, mode: str, row: Row) -> None:
        if self.is_open:
            values = {f"{mode}/{key}": value for key, value in row.items() if key != "frame" and math.isfinite(value)}
            with self._trying():
                self.log(int(row["frame"]), values)

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            with self.streams.active():
                yield
        except (Exception, SystemExit) as error:
            self.is_open = False
            cause = f"{type(error).__name__}: {error}"[:300]
            warn("tracker", f"{self.keys.name} has failed, and the run continues without it. {cause}", self.keys.name)


class _Wandb(Tracker):
    def open(self, link: dict[str, str]) -> dict[str, str]:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        import wandb

        spec = self.session.spec
        folder = self.session.folder
        link = link or {"id": secrets.token_hex(8)}
        defaults = {"project": "slm-lab", "group": folder.path.name, "name": folder.prefix(*self.session.config[:2])}
        defaults |= {"dir": str(folder.path / "log")}
        tags = [tag[:64] for tag in spec.meta.tags if tag]  # it refuses any others
        about = {"config": hidden(spec.to_dict()), "tags": tags, "notes": spec.meta.note}
        fixed = {"id": link["id"], "resume": "allow", "reinit": "create_new", "allow_val_change": True}
        arguments: dict[str, Any] = (
            defaults | about | {"settings": {"console": "off"}} | revealed(self.keys.kwargs) | fixed
        )
        self.run = wandb.init(**arguments)
        self.run.define_metric("*", step_metric="frame")  # its own step cannot go back, as a resumed run does
        return link

    def log(self, frame: int, values: dict[str, float]) -> None:
        self.run.log({"frame": frame} | values)

    def end(self) -> None:
        self.run.finish(exit_code=0 if self.finished else 1)


class _Mlflow(Tracker):
    def open(self, link: dict[str, str]) -> dict[str, str]:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # or a server that is down costs minutes
        from mlflow import MlflowClient
        from mlflow.entities import Param

        kwargs = revealed(self.keys.kwargs)
        uri = link.get("uri") or kwargs.get("uri") or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
        spec = self.session.spec
        folder = self.session.folder
        lock = (folder.study or folder.path) / "log" / ".mlflow"
        if uri.startswith("sqlite:///"):
            store = Path(uri.removeprefix("sqlite:///")).resolve()  # a run may be resumed from another folder
            store.parent.mkdir(parents=True, exist_ok=True)
            uri = f"sqlite:///{store}"
            lock = store.with_name(f".{store.name}.lock")
        name = kwargs.get("experiment", "slm-lab")
        with holding(lock):  # sessions would race to make the store
            self.client = client = MlflowClient(uri)
            experiment = self._experiment(name)
        if link:
            client.update_run(link["id"], status="RUNNING")
        else:  # parameters cannot change, so they are those of the first start
            tags = {_plain(tag): "true" for tag in spec.meta.tags if tag} | {"folder": folder.path.name}
            tags |= {"mlflow.note.content": spec.meta.note} if spec.meta.note else {}
            run = client.create_run(experiment, tags=tags, run_name=folder.prefix(*self.session.config[:2]))
            link = {"id": run.info.run_id} | ({"uri": uri} if uri.startswith("sqlite:") else {})  # and no password
            settings = by_path(hidden(spec.to_dict())).items()
            texts = {_plain(path): str(value)[:6000] for path, value in settings if "trackers" not in path}
            params = [Param(key, value) for key, value in texts.items()]
            for start in range(0, len(params), 100):
                client.log_batch(link["id"], params=params[start : start + 100])
        self.run_id = link["id"]
        return link

    def _experiment(self, name: str) -> str:
        """Returns the id of an experiment, which is made if it is new."""
        from mlflow.exceptions import MlflowException

        existing = self.client.get_experiment_by_name(name)
        if existing is None:
            try:
                return str(self.client.create_experiment(name))
            except MlflowException:  # a session on another machine may have just made it
                existing = self.client.get_experiment_by_name(name)
                if existing is None:
                    raise
        return str(existing.experiment_id)

    def log(self, frame: int, values: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self.client.log_batch(self.run_id, [Metric(_plain(key), value, now, frame) for key, value in values.items()])

    def end(self) -> None:
        self.client.set_terminated(self.run_id, "FINISHED" if self.finished else "KILLED")


def offline_files(folder: RunFolder, trial: int, session: int) -> list[Path]:
    """Returns the files in which W&B has kept a session, for `wandb sync`."""
    link = _link_file(folder, trial, session, "wandb")
    if not link.exists():
        return []
    paths = folder.path.glob(f"log/wandb/offline-run-*-{json.loads(link.read_bytes())['id']}/**/*")
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def _link_file(folder: RunFolder, trial: int, session: int, tracker: str) -> Path:
    return folder.log(trial, session).with_suffix(f".{tracker}.json")


def _plain(key: str) -> str:
    """Returns a name that MLflow takes. It refuses one that would be another file's, if it were a path."""
    name = re.sub(r"[^\w./: -]", "_", key)[:250]
    if name != posixpath.normpath(name) or name.startswith(("/", ".")):
        return re.sub(r"^\.|/", "_", name)
    return name


TRACKERS: dict[str, type[Tracker]] = {"wandb": _Wandb, "mlflow": _Mlflow}
