"""A new run's summary, with the command, the git commit and the library versions that it started with."""

import contextlib
import platform
import subprocess
from datetime import datetime
from importlib import metadata
from pathlib import Path

from slm_lab.lib.secrets import hidden_text
from slm_lab.runs.summary import Summary
from slm_lab.spec.model import Spec

_LIBRARIES = ("slm-lab", "torch", "gymnasium", "numpy", "optuna", "ray")
_SIMULATORS = ("ale-py", "mujoco", "box2d", "minatar", "gymnasium-robotics", "minigrid", "mpe2", "pettingzoo", "popgym")


def new_summary(spec: Spec, mode: str, command: str | None, like: Summary | None = None) -> Summary:
    """Returns a new run's summary. The versions and the commit are taken from `like`, if there is one."""
    return Summary(
        name=spec.name,
        mode=mode,
        first_max_frame=spec.env.max_frame,
        repeats_exactly=not spec.asynchronous,
        random_seed=spec.meta.random_seed or 0,
        started=datetime.now().astimezone().isoformat(timespec="milliseconds"),
        command=command and hidden_text(command),
        git_commit=like.git_commit if like else _git_commit(spec.folder),
        versions=like.versions if like else _versions(),
        spec_folder=str(spec.folder),
        goal=spec.meta.objective,
        one_test=True,
        tags=list(spec.meta.tags),
        note=spec.meta.note,
    )


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES + _SIMULATORS:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def _git_commit(near: Path) -> str | None:
    """Returns the commit of the repository that holds the spec, or else of the lab's own checkout."""
    for place in (near, Path(__file__).parent):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ["git", "-C", str(place), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, capture_output=True, text=True, check=True, timeout=5).stdout.strip()
    return None
