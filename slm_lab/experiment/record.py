"""What a run writes about itself: its specs, the user's code, and where it came from."""

import contextlib
import platform
import shutil
import subprocess
import sys
from datetime import datetime
from importlib import metadata
from pathlib import Path

from slm_lab.lib.runs.files import write_json, write_text
from slm_lab.lib.runs.folder import RunFolder
from slm_lab.lib.runs.summary import Summary
from slm_lab.spec.model import Spec
from slm_lab.spec.resolve import restore

_LIBRARIES = ("slm-lab", "torch", "gymnasium", "numpy", "ale-py", "mujoco", "box2d", "minatar", "optuna", "ray")


def start_record(folder: RunFolder, spec: Spec, mode: str, command: str | None) -> Summary:
    write_json(folder.spec(), spec.to_dict())
    _copy_user_code(folder, spec.folder)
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
    spaces = folder.read_spaces(trial)
    return restore(folder.read_spec(trial), spaces, folder.user_code())


def _copy_user_code(folder: RunFolder, source: Path) -> None:
    """Copy the modules that were loaded from the spec's folder: the files that it names, and what they import."""
    installed = [Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve(), Path(__file__).resolve().parents[1]]
    modules = {
        name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if hasattr(module, "__dict__")
    }
    for name, file in modules.items():
        if not (isinstance(file, str) and file.endswith(".py") and file.startswith(str(source))) or name.startswith(
            "__"
        ):
            continue
        path = Path(file)
        if path.is_relative_to(source) and path.is_file() and not any(path.is_relative_to(root) for root in installed):
            copy = folder.code / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def _git_commit(near: Path) -> str | None:
    """The commit of the repository that holds the spec, or else of the lab's own checkout."""
    for place in (near, Path(__file__).parent):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ["git", "-C", str(place), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, capture_output=True, text=True, check=True, timeout=5).stdout.strip()
    return None
