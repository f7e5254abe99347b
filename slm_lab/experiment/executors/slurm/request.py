"""The options of sbatch for a job, from its spec and from what the user has changed when resuming."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from slm_lab.build.device import may_use_a_gpu
from slm_lab.runs.folder import RunFolder, read_json
from slm_lab.spec.legacy import Translation
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, load_raw_spec
from slm_lab.spec.slurm import SlurmKeys, option_name

SbatchOptions = dict[str, Any]  # sbatch's long options, with underscores for hyphens


def request_for(meta: Mapping[str, Any], changes: SbatchOptions, sessions: int, on_gpu: bool) -> SbatchOptions:
    """Returns the options of a job that runs so many sessions of a spec. `meta` is that block as it is stored."""
    asked = _asked(meta, changes)
    resources = meta["search_resources"]
    request: SbatchOptions = {"cpus_per_task": math.ceil(resources["cpu"] * sessions)}
    if on_gpu and resources["gpu"] and not _names_gpus(asked):
        request["gpus_per_node"] = math.ceil(resources["gpu"])
    if "cpus_per_gpu" in asked:  # which excludes cpus_per_task
        request.pop("cpus_per_task")
    if "minutes" in asked:
        request["time"] = asked.pop("minutes")
    return request | asked


def request_of_spec(spec: Spec, changes: SbatchOptions) -> SbatchOptions:
    """Returns the most that a job of this spec asks for. It asks for no GPU if its plan is for the CPU."""
    sessions = spec.meta.max_session if spec.meta.distributed else 1
    return request_for(spec.meta.model_dump(), changes, sessions, may_use_a_gpu(spec))


def as_flags(request: SbatchOptions) -> list[str]:
    flags = {f"--{name.replace('_', '-')}": value for name, value in request.items()}
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


def gpus_of_a_job(meta: Mapping[str, Any], changes: SbatchOptions) -> float:
    return meta["search_resources"]["gpu"] or int(_names_gpus(_asked(meta, changes)))


def split_changes(folder: RunFolder, raw: RawSpec | None, sets: Sequence[str]) -> tuple[SbatchOptions, list[str]]:
    """Returns the options in which a stored run's jobs now differ from its specs, and the `sets` of other keys."""
    slurm_sets = [setting for setting in sets if _is_of_slurm(setting)]
    other_sets = [setting for setting in sets if not _is_of_slurm(setting)]
    changes = read_json(folder.slurm_changes) if folder.slurm_changes.exists() else {}
    asked = _block_of(raw or load_raw_spec({"agent": {}, "meta": {}}, sets=slurm_sets))
    if raw and asked:  # a file repeats the study's own options, which must not override those of a variant
        stored = folder.study_spec if folder.study_spec.exists() else folder.spec()
        present = _block_of(load_raw_spec(stored)) | changes
        asked = {name: value for name, value in asked.items() if present.get(name) != value}
    for name, other in (("minutes", "time"), ("time", "minutes")):
        if asked.get(name):
            asked.setdefault(other, None)
    return SlurmKeys.parse(changes | asked, "meta.slurm").model_dump(exclude_unset=True), other_sets


def _asked(meta: Mapping[str, Any], changes: SbatchOptions) -> SbatchOptions:
    options = (meta["slurm"] or {}) | changes
    return {name: value for name, value in options.items() if value is not None and value is not False}


def _names_gpus(options: SbatchOptions) -> bool:
    return any(name.startswith("gpus") for name in options) or "gpu" in str(options.get("gres", ""))


def _is_of_slurm(setting: str) -> bool:
    path = setting.partition("=")[0].strip().lower()
    return path.split(".")[:2] == ["meta", "slurm"]


def _block_of(raw: RawSpec) -> SbatchOptions:
    block = Translation(raw.body).meta.get("slurm") or {}
    if not isinstance(block, Mapping):
        SlurmKeys.parse(block, "meta.slurm")  # which refuses it
    return {option_name(name): value for name, value in block.items()}
