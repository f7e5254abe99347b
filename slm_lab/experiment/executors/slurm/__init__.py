"""Running sessions as Slurm jobs, on a file system that the nodes share.

A job does one task, or those of one distributed trial, and writes into the run folder itself (node.py). All that this
process knows of a job is in files, so after a kill another process can pick the job up.
"""

import hashlib
import json
import re
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from slm_lab.experiment.executors.pool import EventHandler, Lost, Outcome, groups_of
from slm_lab.experiment.executors.slurm import commands
from slm_lab.experiment.executors.slurm.commands import Listing, SlurmError
from slm_lab.experiment.executors.slurm.job import Job, can_never_start, is_held_after_a_failure
from slm_lab.experiment.executors.slurm.node import job_call, job_variables
from slm_lab.experiment.executors.slurm.orphans import live_jobs
from slm_lab.experiment.executors.slurm.request import SbatchOptions, as_flags, request_for, request_of_spec
from slm_lab.experiment.executors.worker import Key, Task
from slm_lab.lib.errors import RunError
from slm_lab.lib.notices import notify
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary
from slm_lab.runs.tickets import Ticket
from slm_lab.spec.model import Spec

_MOST_JOBS = 1000  # at once, by default. It is also the largest array that Slurm takes by default.
_RETRIES = 3  # of a task whose job dies
_TICK = 0.2  # seconds between looks at the jobs' messages
_QUEUE_WAITS = (2.0, 30.0)  # seconds between calls of squeue: after a change, and at most
_REFUSAL_WAIT = 60.0
Queue = dict[str, Listing]


class Slurm:
    """Asks Slurm about the options when it is made, so that an impossible request leaves no run folder behind."""

    def __init__(self, specs: Sequence[Spec], changes: SbatchOptions, most_jobs: int | None) -> None:
        requests = []
        for spec in specs:
            request = request_of_spec(spec, changes)
            if request not in requests:
                commands.check_request(request)
                requests.append(request)
        self.changes = changes
        self.most_jobs = most_jobs or _MOST_JOBS
        self.tag = secrets.token_hex(4)  # ends the name of every job that this process sends
        self._key = secrets.token_hex(32)
        self._waiting: list[Task] = []
        self._jobs: list[Job] = []
        self._folders: set[RunFolder] = set()
        self._withdrawn: list[Ticket] = []  # whose jobs are no longer wanted
        self._answered: set[str] = set()  # the ids of jobs that have done their work, and end by themselves
        self._saved: dict[Key, SessionSummary] = {}  # of sessions that are between two jobs
        self._furthest: Counter[Key] = Counter()  # the frame that each session's earlier jobs got to
        self._failed_starts: Counter[Key] = Counter()
        self._has_any_started = False
        self._array_size = _MOST_JOBS
        self._next_submission = 0.0
        self._last_look = 0.0  # at the queue
        self._queue_wait = _QUEUE_WAITS[0]

    def run(self, tasks: Sequence[Task], on_event: EventHandler, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        self._folders.update(task.folder for task in tasks)
        self._array_size = _MOST_JOBS
        self._pick_up(tasks, on_event, stopping)
        while (self._jobs or self._waiting) and not stopping():
            self._submit(stopping)
            yield from self._attend(on_event, stopping)
        if stopping():
            self._withdraw_tickets()
            self._look_soon()
            self._last_look = 0.0
            while self._jobs:
                yield from self._attend(on_event, stopping)
            yield from ((task, self._saved[task.key]) for task in self._waiting if task.key in self._saved)

    def again(self, task: Task) -> None:
        self._waiting.insert(0, task)

    def close(self) -> None:
        """Cancels whatever jobs this run still has."""
        if not self._folders:
            return
        self._withdraw_tickets()
        try:
            queue = commands.queue()
            sent = [job for job, listing in queue.items() if listing.name.endswith(self.tag) and not listing.has_ended]
            commands.cancel({*sent, *live_jobs(self._withdrawn, queue)} - self._answered)
        except SlurmError as error:
            if self._withdrawn:
                notify(f"Slurm could not cancel this run's jobs. They will end by themselves. {error}")
        for logs in {self._logs(folder) for folder in self._folders}:
            for path in logs.glob("*.pkl"):
                path.unlink(missing_ok=True)
        self._folders.clear()

    # Sending

    def _pick_up(self, tasks: Sequence[Task], on_event: EventHandler, stopping: Callable[[], bool]) -> None:
        """Follows the jobs that an earlier process sent for these tasks, and queues the tasks that have none."""
        tickets = {task.key: task.folder.ticket(*task.place).read() for task in tasks}
        queue = self._queue_if_due() if any(tickets.values()) else {}
        while queue is None and not stopping():
            time.sleep(_TICK)
            queue = self._queue_if_due()
        live = live_jobs(tickets.values(), queue or {})
        for group in groups_of(tasks):
            ticket = tickets[group[0].key]
            if ticket and ticket.work == self._digest(group) and all(tickets[task.key] == ticket for task in group):
                job = Job(group, ticket)
                job.listen(on_event)
                if job.id in live or job.outcomes:
                    self._jobs.append(job)
                    live.pop(job.id, None)
                    continue
            if ticket:
                Job(group, ticket).remove_files()
            self._waiting += group
        if self._jobs:
            notify(f"Picked up {len(self._jobs):,} of this run's Slurm jobs")
        with suppress(SlurmError):  # without their tickets they stop anyway
            commands.cancel(live)

    def _submit(self, stopping: Callable[[], bool]) -> None:
        """Sends waiting tasks as one array, of those that ask for the same as the first."""
        room = min(self.most_jobs - len(self._jobs), self._array_size)
        if room <= 0 or not self._waiting or time.monotonic() < self._next_submission:
            return
        groups = _grouped(self._waiting)
        request = self._request(groups[0])
        groups = [group for group in groups[:room] if self._request(group) == request]
        try:
            self._jobs += self._send_array(groups, request)
        except SlurmError as error:
            if error.is_too_many_jobs and len(groups) > 1:
                self._array_size = len(groups) // 2
            elif error.is_too_many_jobs or self._jobs:
                notify(f"Slurm accepts no more jobs for now, so the remaining sessions wait: {error}")
                self._next_submission = time.monotonic() + _REFUSAL_WAIT
            elif not stopping():  # Ctrl-C ends sbatch too
                raise RunError(f"Slurm refused a job: {error}") from error
            return
        sent = {task.key for group in groups for task in group}
        self._waiting = [task for task in self._waiting if task.key not in sent]
        self._look_soon()

    def _send_array(self, groups: list[list[Task]], request: SbatchOptions) -> list[Job]:
        folder = groups[0][0].folder
        label = request.get("job_name") or (folder.study or folder.path).name
        name = re.sub(r"[^A-Za-z0-9_.+-]+", "_", str(label))[:60] + f"-{self.tag}"
        logs = self._logs(folder)
        jobs = [Job(group, Ticket(secrets.token_hex(8), self._digest(group), name)) for group in groups]
        for job in jobs:
            job.write_tickets()
            job.messages.path.touch()
        calls = [job_call(_with_cores(job.unanswered, request), job.ticket.token, self._key) for job in jobs]
        try:
            sent = commands.submit(logs, request | {"job_name": name}, job_variables(self._key), calls)
        except SlurmError:
            for job in jobs:
                job.remove_files()
            raise
        for job, (job_id, log) in zip(jobs, sent, strict=True):
            job.ticket = job.ticket._replace(job_id=job_id, log=str(log))
            job.write_tickets()
        notify(f"Sessions run on Slurm, in jobs named {name}. Their logs are in {logs}")
        return jobs

    def _request(self, group: Sequence[Task]) -> SbatchOptions:
        first = group[0]
        return request_for(first.spec.saved["meta"], self.changes, len(group), bool(first.config.cuda))

    def _digest(self, group: Sequence[Task]) -> str:
        work = [[task.spec.saved, task.config, task.frame, task.last] for task in group]
        return hashlib.sha256(json.dumps([work, self._request(group)], sort_keys=True).encode()).hexdigest()[:32]

    def _logs(self, folder: RunFolder) -> Path:
        return folder.slurm_logs / self.tag

    # Following

    def _attend(self, on_event: EventHandler, stopping: Callable[[], bool]) -> Iterator[Outcome]:
        """Takes in what the jobs have said, and yields the outcomes of those that are over."""
        time.sleep(_TICK * max(len(self._jobs) / 100, 1))
        queue = self._queue_if_due()  # first, so that a job which has ended has said all that it will
        if queue is not None and stopping():
            self._cancel_idle_jobs(queue)
        for job in list(self._jobs):
            had_saved = job.has_saved
            job.listen(on_event)
            self._has_any_started |= job.has_started
            listing = job.listing_in(queue or {})
            if not job.unanswered or (job.has_saved and stopping()):
                yield from self._end(job, listing, stopping())
            elif job.has_saved and not had_saved:
                self._look_soon()
            elif queue is None:
                continue
            elif listing is None or listing.has_ended or is_held_after_a_failure(listing):
                yield from self._end(job, listing, stopping())
            elif listing.state == "PENDING" and not stopping():
                _tell_why_it_waits(job, listing, self._request(job.unanswered))

    def _end(self, job: Job, listing: Listing | None, is_stopping: bool) -> Iterator[Outcome]:
        """Yields a job's outcomes, and queues its other tasks for a new job."""
        if job.unanswered:
            self._withdrawn.append(job.ticket)
            if listing and not listing.has_ended and not is_stopping:  # `close` cancels all in one call
                with suppress(SlurmError):
                    commands.cancel([job.id])
        else:
            self._answered.add(job.id)
        for session, task in job.tasks.items():
            if session in job.saved:
                self._saved[task.key] = job.saved[session]
            outcome = job.outcomes.get(session)
            if outcome is None and not is_stopping:
                outcome = self._without_an_answer(job, task, listing)
            if outcome is None:
                self.again(task)
            else:
                self._saved.pop(task.key, None)
                yield task, outcome
        self._jobs.remove(job)
        job.remove_files()  # last, so that an outcome outlasts a kill until it has been recorded
        self._next_submission = 0.0

    def _without_an_answer(self, job: Job, task: Task, listing: Listing | None) -> SessionSummary | Lost | None:
        """Returns the outcome of a task whose job ended early, or None if it is retried without counting as lost."""
        state = listing.state if listing else ""
        frame = job.frames[task.config.session]
        has_advanced = frame > self._furthest[task.key]
        self._furthest[task.key] = max(frame, self._furthest[task.key])
        if state == "CANCELLED":
            notify(f"Slurm job {job.id} was cancelled, so the run stops")
            known = {"status": "interrupted", "frames": frame, "env_steps": task.env_steps}
            return self._saved.get(task.key) or task.blank_summary().model_copy(update=known)
        if job.outcomes:  # another session of its distributed trial was lost, or had finished
            return None
        was_stopped = state == "TIMEOUT" or job.has_saved or (state == "COMPLETED" and job.has_started)
        if state == "PREEMPTED" or (was_stopped and has_advanced):
            cause = "was preempted" if state == "PREEMPTED" else "ran out of time"
            notify(f"{task.name} resumes from its last checkpoint: Slurm job {job.id} {cause}")
            return None
        if was_stopped:
            cause = f"Slurm job {job.id} ran out of time before the session got any further. Raise meta.slurm.minutes"
            return Lost(cause, frame, _RETRIES)
        if not job.has_started:
            self._failed_starts[task.key] += 1
            if self._failed_starts[task.key] > 1 and not self._has_any_started:  # so it is not one node's fault
                raise RunError(job.cause_of_death(listing))
        return Lost(job.cause_of_death(listing), frame, _RETRIES)

    def _queue_if_due(self) -> Queue | None:
        """Returns the user's jobs, unless it is too soon to ask again or Slurm does not answer."""
        if time.monotonic() < self._last_look + self._queue_wait:
            return None
        self._last_look = time.monotonic()
        self._queue_wait = min(self._queue_wait * 1.5, _QUEUE_WAITS[1])
        try:
            return commands.queue()
        except SlurmError as error:
            notify(f"squeue failed and will be tried again. The jobs keep running. {error}")
            return None

    def _look_soon(self) -> None:
        self._queue_wait = _QUEUE_WAITS[0]

    # Stopping

    def _withdraw_tickets(self) -> None:
        """Has every job of the run save and end, wherever it is."""
        for folder in self._folders:
            for file in folder.ticket_files():
                ticket = file.read()
                if ticket:
                    self._withdrawn.append(ticket)
                file.remove()

    def _cancel_idle_jobs(self, queue: Queue) -> None:
        """Cancels the jobs that have nothing to save."""
        idle = []
        for job in self._jobs:
            listing = queue.get(job.id)
            if listing and not listing.has_ended and not (listing.state == "RUNNING" and job.has_started):
                idle.append(job.id)
        with suppress(SlurmError):
            commands.cancel(idle)


def _grouped(tasks: Sequence[Task]) -> list[list[Task]]:
    """Returns what each job is to do. The sessions of a distributed trial may have come back in any order."""
    trials = defaultdict(list)
    for task in tasks:
        trials[task.key[0]].append(task)
    return groups_of([task for trial in trials.values() for task in sorted(trial, key=lambda task: task.key)])


def _with_cores(group: Sequence[Task], request: SbatchOptions) -> list[Task]:
    """Returns a job's tasks, each with its share of the cores that the job asks for."""
    share = request.get("cpus_per_task", 0) // len(group)
    return [replace(task, spec=task.spec._replace(cores=share)) for task in group]


def _tell_why_it_waits(job: Job, listing: Listing, request: SbatchOptions) -> None:
    has_one_partition = "," not in request.get("partition", "")  # or the reason may hold for only one of them
    if has_one_partition and can_never_start(listing):
        cause = f"Slurm job {job.id} can never start ({listing.reason}) with {' '.join(as_flags(request))}"
        raise RunError(f"{cause}. Resume with options that the cluster allows, as --set meta.slurm.KEY=VALUE.")
    if listing.reason != "None":
        notify(f"Jobs are waiting in Slurm's queue: {listing.reason}")
