"""What a job tells the run's process, through a file of JSON lines that only the job writes."""

import json
from contextlib import suppress
from typing import Any

from slm_lab.experiment.executors.pool import Event, Lost
from slm_lab.lib.notices import Notice
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary
from slm_lab.session import Progress

Message = Event | SessionSummary | Lost
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Progress, Notice, Lost, SessionSummary)}


class MessageFile:
    """A job's messages. Each use reopens the file, so that a network file system shows what another node wrote."""

    def __init__(self, folder: RunFolder, token: str) -> None:
        self.path = folder.tickets / f"{token}.jsonl"
        self._bytes_read = 0

    def send(self, session: int, message: Message) -> None:
        if isinstance(message, SessionSummary):
            fields = message.model_dump()
        else:
            fields = {} if isinstance(message, str) else message._asdict()
        line = json.dumps([session, type(message).__name__, fields], default=float)
        with self.path.open("a") as file:
            file.write(f"\n{line}\n")  # the first break ends any line that was cut short

    def receive(self) -> list[tuple[int, Message]]:
        """Returns the messages that are new since the last call, each with the index of its session."""
        messages: list[tuple[int, Message]] = []
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._bytes_read += len(line)
                with suppress(ValueError):
                    session, kind, fields = json.loads(line)
                    messages.append((session, _KINDS[kind](**fields) if fields else "started"))
        return messages


def is_an_outcome(message: Message) -> bool:
    """Returns whether a message ends its task. A session that was interrupted has saved, and will resume."""
    return isinstance(message, Lost) or (isinstance(message, SessionSummary) and message.status != "interrupted")
