"""A session's rows, copied to Weights & Biases or MLflow. A tracker that fails warns once, and the run goes on."""

import fcntl
import json
import math
import os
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
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.runs.files import write_json
from slm_lab.session.callbacks.base import Callback, SessionView
from slm_lab.session.scores import Row
from slm_lab.spec.meta import CallKeys


class Tracker(Callback, ABC):
    """The tracked run's id is kept in a file and not in checkpoints, so that an early kill does not lose it."""

    def __init__(self, session: SessionView, keys: CallKeys) -> None:
        super().__init__(session)
        self.keys = keys
        self.is_open = self.finished = False
        self.streams = GlobalStreams(secrets.randbits(32))  # the libraries draw from the global generators

    @abstractmethod
    def open(self, link: dict[str, str]) -> dict[str, str]:
        """Opens the tracked run that `link` finds, or a new one if that is empty. Returns its link."""

    @abstractmethod
    def log(self, frame: int, values: dict[str, float]) -> None: ...

    @abstractmethod
    def end(self) -> None: ...

    def on_start(self) -> None:
        path = self.session.folder.log(*self.session.config[:2]).with_suffix(f".{self.keys.name}.json")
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
            warn("tracker", f"{self.keys.name} has failed, and the run goes on without it. {cause}", self.keys.name)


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
        about = {"config": spec.to_dict(), "tags": list(spec.meta.tags), "notes": spec.meta.note}
        fixed = {"id": link["id"], "resume": "allow", "reinit": "create_new", "allow_val_change": True}
        arguments: dict[str, Any] = defaults | about | {"settings": {"console": "off"}} | self.keys.kwargs | fixed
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

        kwargs = self.keys.kwargs
        uri = link.get("uri") or kwargs.get("uri") or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
        if uri.startswith("sqlite:///"):  # a run may be resumed from another folder
            uri = f"sqlite:///{Path(uri.removeprefix('sqlite:///')).resolve()}"
        spec = self.session.spec
        folder = self.session.folder
        name = kwargs.get("experiment", "slm-lab")
        with (folder.path / "log" / ".mlflow").open("a") as lock:  # sessions would race to make the store
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.client = client = MlflowClient(uri)
            existing = client.get_experiment_by_name(name)
            experiment = existing.experiment_id if existing else client.create_experiment(name)
        if link:
            client.update_run(link["id"], status="RUNNING")
        else:  # parameters cannot change, so they are those of the first start
            tags = {"folder": folder.path.name} | {_plain(tag): "true" for tag in spec.meta.tags}
            tags |= {"mlflow.note.content": spec.meta.note} if spec.meta.note else {}
            run = client.create_run(experiment, tags=tags, run_name=folder.prefix(*self.session.config[:2]))
            link = {"id": run.info.run_id} | ({"uri": uri} if uri.startswith("sqlite:") else {})  # and no password
            settings = by_path(spec.to_dict()).items()
            texts = {_plain(path): str(value)[:6000] for path, value in settings if "trackers" not in path}
            params = [Param(key, value) for key, value in texts.items()]
            for start in range(0, len(params), 100):
                client.log_batch(link["id"], params=params[start : start + 100])
        self.run_id = link["id"]
        return link

    def log(self, frame: int, values: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self.client.log_batch(self.run_id, [Metric(_plain(key), value, now, frame) for key, value in values.items()])

    def end(self) -> None:
        self.client.set_terminated(self.run_id, "FINISHED" if self.finished else "KILLED")


def _plain(key: str) -> str:
    return re.sub(r"[^\w./: -]", "_", key)[:250]


TRACKERS: dict[str, type[Tracker]] = {"wandb": _Wandb, "mlflow": _Mlflow}
