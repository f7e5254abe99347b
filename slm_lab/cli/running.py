"""`slm-lab run` and `slm-lab resume`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pydash

from slm_lab.cli.common import Invocation, command_on, no_results, quick_imports, say
from slm_lab.lib.errors import InputError, match_name
from slm_lab.process.machine import available_cpus
from slm_lab.process.spares import forking_spares
from slm_lab.runs.folder import find_run, safe_name
from slm_lab.spec.jobs import expand, read_job
from slm_lab.spec.raw import RawSpec, load_raw_spec

if TYPE_CHECKING:
    from slm_lab.experiment.launch import Launchable, Options

_MODE_WORDS = ("train", "dev", "search", "study")


def run_spec(
    file: str,
    name: str | None,
    mode: str | None,
    sets: list[str],
    out: Path | None,
    invocation: Invocation,
    **choices: Any,
) -> str:
    """Checks every run that the arguments describe, then runs them in turn, and returns the worst status."""
    word, _, path = (mode or name or "").partition("@")
    if path and match_name(word, ("enjoy", "eval")):
        from slm_lab.cli.playing import play_at

        play_at(path, file, name if mode else None, sets, watch=match_name(word, ["enjoy"]) is not None)
        return "finished"
    job = read_job(file, sets) if name is None else None
    requests = []
    for raw, raw_mode in job or [_spec_and_mode(file, name, mode, sets)]:
        requests += [(expanded, raw_mode) for expanded in expand(raw)]
    with quick_imports():
        from slm_lab.experiment.control import Options, prepare

    options = Options(command=invocation.command, **choices)
    with _spare_workers(invocation, options, _most_sessions(*requests[0])):
        runs = []
        for number, (raw, raw_mode) in enumerate(requests):
            folder = out / f"{number}_{safe_name(raw.name)}" if out and len(requests) > 1 else out
            with no_results():
                runs.append(prepare(raw, raw_mode, replace(options, out=folder)))
        return _launch_all(runs)


def resume_run(
    folder: str, sets: Sequence[str], invocation: Invocation, workers: int | None, ray: str | None, slurm: bool
) -> str:
    """Resumes a run, and returns its final status."""
    with quick_imports():
        from slm_lab.experiment.control import Options, Resumption, prepare_resumption

    options = Options(None, workers, ray, slurm)
    with _spare_workers(invocation, options, available_cpus()):
        with no_results():
            run = prepare_resumption(Resumption(find_run(folder), sets=sets), options)
        return _launch_all([run])


def _spare_workers(invocation: Invocation, options: "Options", sessions: int) -> AbstractContextManager[None]:
    """Forks workers. That must come before the check of a spec, which runs the user's code and looks for GPUs."""
    if options.on_a_cluster or not invocation.may_fork:
        return forking_spares(0)
    return forking_spares(min(sessions, options.workers or sessions, available_cpus()))


def _most_sessions(raw: RawSpec, mode: str) -> int:
    """Guesses how many sessions will want a worker at once, from a spec that has not been checked."""
    if match_name(mode, ["dev"]):
        return 0
    sessions = pydash.get(raw.body, "meta.max_session", 1)
    return sessions if match_name(mode, ["train"]) and isinstance(sessions, int) else available_cpus()


def _spec_and_mode(file: str, name: str | None, mode: str | None, sets: Sequence[str]) -> tuple[RawSpec, str]:
    """Reads the arguments. With NAME left out the second is the mode, unless a spec has that very name."""
    try:
        return load_raw_spec(file, name, sets), mode or "train"
    except InputError:
        if mode or not (name and match_name(name.partition("@")[0], _MODE_WORDS)):
            raise
    return load_raw_spec(file, None, sets), name


def _launch_all(runs: Sequence["Launchable"]) -> str:
    from slm_lab.cli.progress import terminal_observer

    worst = "finished"
    for run in runs:
        with no_results(), terminal_observer() as observer:
            result = run.launch(observer)
        from slm_lab.cli.reporting import print_result  # only now, since it loads pandas

        print_result(result)
        if result.status == "interrupted":
            options = []
            if run.options.ray:
                options += ["--ray", run.options.ray]
            if run.options.slurm:
                options.append("--slurm")
            say(f"Resume it with: {command_on('resume', result.path, *options)}")
            return "interrupted"
        if result.status == "failed":
            worst = "failed"
    return worst
