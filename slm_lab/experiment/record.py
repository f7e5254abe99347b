"""What a run writes about itself: its specs, the user's code, and where it came from."""

import contextlib
import platform
import subprocess
from datetime import datetime
from importlib import metadata
from pathlib import Path

from slm_lab.lib.process.user_code import Code
from slm_lab.lib.runs.files import write_json, write_text
from slm_lab.lib.runs.folder import RunFolder
from slm_lab.lib.runs.summary import Summary
from slm_lab.spec.model import Spec
from slm_lab.spec.resolve import restore

_LIBRARIES = ("slm-lab", "torch", "gymnasium", "numpy", "ale-py", "mujoco", "box2d", "minatar", "optuna", "ray")


def start_record(folder: RunFolder, spec: Spec, mode: str, command: str | None) -> Summary:
    write_json(folder.spec(), spec.to_dict())
    folder.write_code(spec.code, spec.folder)
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return Summary(
        name=spec.name,
        mode=mode,
        first_max_frame=spec.env.max_frame,
        repeats_exactly=not spec.asynchronous,
        random_seed=spec.meta.random_seed or 0,
        started=datetime.now().astimezone().isoformat(timespec="milliseconds"),
        command=command,
        git_commit=_git_commit(spec.folder),
        versions=versions,
        spec_folder=str(spec.folder),
    )


def save_trial_spec(folder: RunFolder, trial: int, spec: Spec) -> None:
    write_json(folder.spec(trial), spec.to_dict())
    write_text(folder.spaces(trial), spec.spaces.model_dump_json())


def load_trial_spec(folder: RunFolder, trial: int) -> Spec:
    return restore(folder.read_spec(trial), folder.read_spaces(trial), folder.user_code(), Code(folder.read_code()))


def _git_commit(near: Path) -> str | None:
    """The commit of the repository that holds the spec, or else of the lab's own checkout."""
    for place in (near, Path(__file__).parent):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ["git", "-C", str(place), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, capture_output=True, text=True, check=True, timeout=5).stdout.strip()
    return None
