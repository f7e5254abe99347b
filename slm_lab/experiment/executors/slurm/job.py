"""One job as the run's process sees it: what it has said, and why it ended."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from slm_lab.experiment.executors.pool import EventHandler, Lost
from slm_lab.experiment.executors.slurm.commands import Listing
from slm_lab.experiment.executors.slurm.messages import MessageFile, is_an_outcome
from slm_lab.experiment.executors.worker import Task
from slm_lab.lib.notices import printable
from slm_lab.runs.summary import SessionSummary
from slm_lab.runs.tickets import Ticket
from slm_lab.session import Progress

_FATES = {
    "BOOT_FAIL": "lost its node",
    "NODE_FAIL": "lost its node",
    "DEADLINE": "missed its deadline",
    "OUT_OF_MEMORY": "ran out of memory. Raise meta.slurm.mem",
}
_LASTING_REASONS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|NeverSatisfied|Invalid(Account|QOS)|Max\w+PerJob"
)
_SLURMS_OWN_LINES = ("srun:", "submitit INFO", "submitit WARNING")


class Job:
    def __init__(self, tasks: Sequence[Task], ticket: Ticket) -> None:
        self.tasks = {task.config.session: task for task in tasks}
        self.ticket = ticket
        self.folder = tasks[0].folder
        self.messages = MessageFile(self.folder, ticket.token)
        self.has_started = False
        self.outcomes: dict[int, SessionSummary | Lost] = {}
        self.saved: dict[int, SessionSummary] = {}  # the sessions that have stopped early, as of their checkpoints
        self.frames = dict.fromkeys(self.tasks, 0)

    @property
    def id(self) -> str:
        return self.ticket.job_id

    @property
    def unanswered(self) -> list[Task]:
        return [task for session, task in self.tasks.items() if session not in self.outcomes]

    @property
    def has_saved(self) -> bool:
        return all(task.config.session in self.saved for task in self.unanswered)

    def write_tickets(self) -> None:
        for task in self.tasks.values():
            self.folder.ticket(*task.place).write(self.ticket)

    def remove_files(self) -> None:
        for task in self.tasks.values():
            self.folder.ticket(*task.place).remove()
        self.messages.path.unlink(missing_ok=True)

    def listen(self, on_event: EventHandler) -> None:
        """Takes in the job's new messages. Of a session's reports of progress, only the last is passed on."""
        latest = {}
        for session, message in self.messages.receive():
            if isinstance(message, Progress):
                latest[session] = message
                self.frames[session] = message.frame
            elif not isinstance(message, SessionSummary | Lost):
                if message == "started":
                    self.has_started = True
                    self.saved.pop(session, None)
                on_event(self.tasks[session], message)
            elif is_an_outcome(message):
                self.outcomes[session] = message
                self._see_new_files()
            elif isinstance(message, SessionSummary):
                self.saved[session] = message
                self.frames[session] = message.frames
        for session, progress in latest.items():
            on_event(self.tasks[session], progress)

    def listing_in(self, queue: Mapping[str, Listing]) -> Listing | None:
        """Returns the job's line. The waiting jobs of an array that is cancelled have only the array's."""
        array = queue.get(self.id.partition("_")[0])
        return queue.get(self.id) or (array if array and array.has_ended else None)

    def cause_of_death(self, listing: Listing | None) -> str:
        """Returns why the job ended without an outcome, with what its log says."""
        name = f"Slurm job {self.id}"
        if listing and listing.state in _FATES:
            return f"{name} {_FATES[listing.state]}"
        fate = "died" if self.has_started else "could not start"
        if listing and listing.reason != "None":
            fate += f" ({listing.reason})"
        log = Path(self.ticket.log)
        if not log.is_file():
            return f"{name} {fate}, and wrote no log. Is {self.folder.path} on a file system that the nodes share?"
        return f"{name} {fate}. {log} ends: {_last_line(log)}"

    def _see_new_files(self) -> None:
        """Opens the session's folders, which has a network file system forget what it had cached of them."""
        for part in ("info", "model"):
            with suppress(OSError):
                os.close(os.open(self.folder.path / part, os.O_RDONLY))


def can_never_start(listing: Listing) -> bool:
    """Returns whether a job waits for something that only other options would give it."""
    return listing.state == "PENDING" and bool(_LASTING_REASONS.search(listing.reason))


def is_held_after_a_failure(listing: Listing) -> bool:
    return listing.state == "PENDING" and "requeued held" in listing.reason.replace("_", " ")


def _last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 10_000, 0))
        lines = [line.strip() for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    telling = [line for line in lines if not line.startswith(_SLURMS_OWN_LINES)]
    return printable((telling or lines or ["nothing"])[-1])[:300]
