"""Which Slurm job may train a session.

A job trains only while the session's ticket has its token, and while it holds the session's lock. So replacing or
removing a ticket stops a job on any node, and the next job waits until that one has saved.
"""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from slm_lab.runs.files import write_json
from slm_lab.runs.locks import holding, is_held


class Ticket(NamedTuple):
    token: str  # of one job
    work: str  # a digest of the job's tasks and of its options
    job_name: str
    job_id: str = ""  # until sbatch has answered
    log: str = ""


@dataclass(frozen=True)
class TicketFile:
    """The ticket of one session, with the session's lock beside it."""

    path: Path

    def read(self) -> Ticket | None:
        """Returns the ticket, if there is one. In a copy of a run there is none, since the job is the original's."""
        try:
            fields = json.loads(self.path.read_bytes())
            return Ticket(**fields) if fields.pop("path") == str(self.path) else None
        except (FileNotFoundError, AttributeError, KeyError, TypeError, ValueError):
            return None

    def write(self, ticket: Ticket) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_json(self.path, ticket._asdict() | {"path": str(self.path)})

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def locked(self) -> AbstractContextManager[None]:
        """Holds the right to write the session's files, once any other job has let go of it."""
        return holding(self._lock, across_nodes=True)

    def is_locked(self) -> bool:
        return is_held(self._lock)

    def stop_job(self) -> None:
        """Returns once no job writes the session's files, and none will."""
        self.remove()
        if self.is_locked():
            with self.locked():
                pass

    @property
    def _lock(self) -> Path:
        return self.path.with_suffix(".lock")
