"""What a run writes about itself: where it came from, and the files that it needs."""

import contextlib
import os
import platform
import shutil
import subprocess
from datetime import datetime
from importlib import metadata
from pathlib import Path

from slm_lab.build.start import start_files
from slm_lab.env import data
from slm_lab.runs import kept_data
from slm_lab.runs.folder import RunFolder, files_matching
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
        command=command,
        git_commit=like.git_commit if like else _git_commit(spec.folder),
        versions=like.versions if like else _versions(),
        spec_folder=str(spec.folder),
        goal=spec.meta.objective,
        tags=list(spec.meta.tags),
        note=spec.meta.note,
    )


def keep_inputs(folder: RunFolder, spec: Spec) -> dict[str, str]:
    """Copies the data and the starting weights that a trial needs. Returns warnings."""
    warnings = {}
    left_out = kept_data.keep(folder.code, _data_files(spec), folder.study and folder.study / folder.code.name)
    if left_out:
        limit = f"a run keeps at most {kept_data.MOST_BYTES // 10**6} MB in {kept_data.MOST_FILES:,} files"
        names = ", ".join(path.name for path in left_out[:5])
        warnings["data not kept"] = f"{limit}, so {names} must stay where it is, on every machine that the run uses."
    starts = start_files(spec.init_from, spec.meta.max_session) if spec.init_from else []
    for i, path in enumerate(starts):
        copy = folder.start(spec.init_from or "", i)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    if len(set(starts)) < len(starts) and not spec.meta.distributed:
        warnings["shared start"] = (
            f"the {len(starts)} seeds start from {len(set(starts))} set(s) of weights, so their interval leaves out "
            "some or all of the luck of the earlier training."
        )
    return warnings


def _data_files(spec: Spec) -> dict[str, Path]:
    """Returns the files that the check saw read, or that arguments or `meta.files` name, by their places in code/."""
    arguments = [getattr(spec.algorithm.keys, "kwargs", {}), *(hook.kwargs for hook in spec.meta.hooks)]
    names = list(data.named_in(arguments))
    seen: list[str] = []
    for played in (spec, *map(spec.on, spec.held_out)):
        traits = played.spaces.traits
        named = data.named_in([played.env.kwargs, *(wrapper.kwargs for wrapper in played.env.wrappers)])
        names += [name for name in named if name in traits.data or not traits.examined]  # and not one that it writes
        seen += traits.data
    paths = [*map(Path, seen), *(path for pattern in spec.meta.files for path in files_matching(pattern, spec.folder))]
    files = {str(path.relative_to(spec.folder)): path for path in paths if path.is_relative_to(spec.folder)}
    for name in names:
        path = Path(os.path.abspath(data.locate(name, spec.folder)))  # noqa: PTH100
        beside = not Path(name).is_absolute() and ".." not in Path(name).parts and path == spec.folder / name
        files[str(Path(name)) if beside else kept_data.far_copy(name)] = path
    return {place: path for place, path in files.items() if path.is_file() and path not in spec.code}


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
