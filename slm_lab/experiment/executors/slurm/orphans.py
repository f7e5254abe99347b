"""The jobs that a run's process leaves behind when it is killed."""

import shutil
from collections.abc import Iterable, Mapping

from slm_lab.experiment.executors.slurm import commands
from slm_lab.experiment.executors.slurm.commands import Listing, SlurmError
from slm_lab.lib.errors import InputError
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.tickets import Ticket


def live_jobs(tickets: Iterable[Ticket | None], queue: Mapping[str, Listing]) -> dict[str, Listing]:
    """Returns the tickets' jobs that are waiting or running. Slurm uses an id again in time, so names must match."""
    jobs = {}
    for ticket in filter(None, tickets):
        listing = queue.get(ticket.job_id)
        if listing and listing.name == ticket.job_name and not listing.has_ended:
            jobs[ticket.job_id] = listing
    return jobs


def take_back_from_slurm(folder: RunFolder) -> None:
    """Makes sure that no job will write a run that resumes without --slurm, or refuses."""
    files = folder.ticket_files()
    tickets = [file.read() for file in files]
    if any(tickets) and shutil.which("squeue"):
        try:
            jobs = live_jobs(tickets, commands.queue())
        except SlurmError as error:
            raise InputError(f"this run may still have jobs on Slurm, and squeue failed: {error}") from error
        if jobs:
            ids = " ".join(jobs if len(jobs) <= 20 else dict.fromkeys(job.partition("_")[0] for job in jobs))
            hint = f"Resume with --slurm to pick them up, or end them first with: scancel {ids}"
            raise InputError(f"this run still has jobs on Slurm. {hint}")
    if any(file.is_locked() for file in files):
        raise InputError(f"a Slurm job is still writing {folder.path}. Resume with --slurm, or once it has ended.")
    for file in files:
        file.stop_job()
