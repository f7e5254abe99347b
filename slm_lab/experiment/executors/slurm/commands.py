"""Slurm's own commands. States come from squeue, since submitit's need sacct, which not every cluster has."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from slm_lab.experiment.executors.slurm.request import SbatchOptions, as_flags
from slm_lab.lib.errors import InputError, RunError, SpecError, needs_extra

_PATIENCE = 120  # seconds for a command
_WARNING = 120  # seconds before the time limit at which a job is told to save
_FIXED = {"export": "ALL", "nodes": 1, "ntasks": 1}
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_TOO_MANY_JOBS = re.compile(r"MaxSubmit|GrpSubmit|job array specification")
# sbatch lets SBATCH_NAME override a script's option NAME. These variables have other names than their options.
_VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "cpus_per_task": "CPUS_PER_GPU"}
_NEVER_INHERITED = ("ARRAY_INX", "CLUSTERS", "ERROR", "EXPORT", "JOB_NAME", "OPEN_MODE", "OUTPUT", "SIGNAL", "WAIT")
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_ACCOUNT")


class SlurmError(RunError):
    """One of Slurm's commands failed."""

    @property
    def is_too_many_jobs(self) -> bool:
        return bool(_TOO_MANY_JOBS.search(str(self)))


class Listing(NamedTuple):
    """What squeue says of a job."""

    state: str
    reason: str
    name: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


def check_usable(folder: Path) -> None:
    """Refuses if jobs cannot be sent from this machine, or cannot keep their logs under `folder`."""
    if not find_spec("submitit"):
        raise InputError(f"--slurm {needs_extra('slurm')}")
    for command in ("sbatch", "squeue", "scancel", "srun"):
        if not shutil.which(command):
            raise InputError(f"--slurm needs Slurm's {command}, which is not on the PATH. Run this on a login node.")
    path = str(folder.expanduser().resolve())
    if "%" in path or "\\" in path or not path.isprintable():
        cause = "Slurm cannot write logs under a path with a %, a backslash or a control character"
        raise InputError(f"{cause}: {path}. Choose another run folder.")


def check_request(request: SbatchOptions) -> None:
    """Refuses options with which Slurm would never run a job. It submits nothing."""
    try:
        with _environment_for(request, {}):
            _call("sbatch", "--test-only", *as_flags(request | _FIXED), "--wrap=true")
    except SlurmError as error:
        if not error.is_too_many_jobs:
            flags = " ".join(as_flags(request))
            raise SpecError("meta.slurm", f"Slurm refuses a job with {flags}. {error}") from error


def submit(
    folder: Path, request: SbatchOptions, variables: dict[str, str], calls: Sequence[Callable[[], Any]]
) -> list[tuple[str, Path]]:
    """Sends the calls as one job array, and returns the id and the log of each job."""
    import submitit

    cpus = request.get("cpus_per_task")
    executor = submitit.SlurmExecutor(folder, max_pickle_size_gb=float("inf"))
    executor.update_parameters(
        time=None,
        wckey=None,
        stderr_to_stdout=True,
        array_parallelism=len(calls),
        srun_args=[f"--cpus-per-task={cpus}"] if cpus else [],  # which srun does not always inherit
        additional_parameters=request | _FIXED | {"signal": _warning_for(request)},
    )
    try:
        with _environment_for(request, variables):
            jobs = executor.submit_array(calls)
    except RuntimeError as error:
        raise SlurmError(_one_line(str(error))) from error
    return [(job.job_id, job.paths.stdout) for job in jobs]


def queue() -> dict[str, Listing]:
    """Returns this user's jobs by their ids, with those that ended in the last few minutes."""
    options = ["--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j"]
    rows = [line.strip().split("|", 3) for line in _call("squeue", *options).splitlines()]
    return {row[0]: Listing(*row[1:]) for row in rows if len(row) == 4}


def cancel(job_ids: Collection[str]) -> None:
    if job_ids:
        _call("scancel", "--quiet", *job_ids)


def _warning_for(request: SbatchOptions) -> str:
    """Returns sbatch's --signal. It reaches every process of the job, and SIGURG ends no simulator and no compiler."""
    minutes = request.get("time")
    seconds = min(_WARNING, minutes * 60 // 4) if isinstance(minutes, int) and minutes else _WARNING
    return f"URG@{seconds}"


def _call(*command: str) -> str:
    """Returns a command's output. The user's default filters are left out, since they could hide a job."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        process = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE,
            start_new_session=True,  # so that Ctrl-C does not end it
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"{command[0]} did not answer ({type(error).__name__})") from error
    if process.returncode:
        raise SlurmError(_one_line(process.stderr) or f"{command[0]} exited with status {process.returncode}")
    return process.stdout


def _one_line(text: str) -> str:
    return "; ".join(line.strip() for line in text.splitlines() if line.strip())


@contextmanager
def _environment_for(request: SbatchOptions, variables: dict[str, str]) -> Iterator[None]:
    """Adds `variables`, and hides those that would override the request. submitit takes no environment of its own."""
    overriding = [*_NEVER_INHERITED, *map(str.upper, request), *map(_VARIABLES.get, request)]
    hidden = [f"SBATCH_{name}" for name in overriding]
    if "SLURM_JOB_ID" in os.environ:  # this process is itself in a job, whose sizes srun would take for the new job's
        inherited = [name for name in os.environ if name.startswith(("SLURM_", "SRUN_"))]
        hidden += [name for name in inherited if not name.startswith(_OF_THE_CLUSTER)]
    before = {name: os.environ.pop(name) for name in [*hidden, *variables] if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
