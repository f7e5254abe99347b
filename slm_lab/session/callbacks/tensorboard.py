"""A session's training and evaluation rows, copied into an event file for TensorBoard."""

import csv
import math
import time
from collections.abc import Iterable
from pathlib import Path

from slm_lab.session.callbacks.base import Callback
from slm_lab.session.scores import Row


class EventFile(Callback):
    """Starts afresh from the session's tables, so rows that a resume dropped from those are gone here too."""

    def on_start(self) -> None:
        folder = self.session.folder
        trial, session = self.session.config[:2]
        home = folder.path / "log" / folder.prefix(trial, session)
        home.mkdir(exist_ok=True)
        for earlier in folder.event_files(trial, session):
            earlier.unlink()
        self.path = home / f"events.out.tfevents.{time.time_ns()}"
        rows = [(mode, row) for mode in ("train", "eval") for row in _read(folder.table(trial, session, mode))]
        self._started = time.time() - max((row["wall_t"] for _, row in rows), default=0)
        self._append(sorted(rows, key=lambda entry: entry[1]["frame"]))

    def on_log(self, row: Row) -> None:
        self._append([("train", row)])

    def on_evaluation(self, row: Row) -> None:
        self._append([("eval", row)])

    def _append(self, rows: Iterable[tuple[str, Row]]) -> None:
        # TensorBoard's own writers keep a thread and a buffer, which a killed session would lose.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with self.path.open("ab") as file:
            records = RecordWriter(file)
            if not file.tell():
                records.write(Event(wall_time=self._started, file_version="brain.Event:2").SerializeToString())
            for mode, row in rows:
                event = Event(wall_time=self._started + row["wall_t"], step=int(row["frame"]))
                for column, value in row.items():
                    if column != "frame" and value is not None and not math.isnan(value):
                        event.summary.value.add(tag=f"{mode}/{column}", simple_value=value)
                records.write(event.SerializeToString())


def _read(table: Path) -> list[Row]:
    with table.open(encoding="utf-8", newline="") as file:
        return [{column: float(cell) for column, cell in row.items() if cell} for row in csv.DictReader(file)]
