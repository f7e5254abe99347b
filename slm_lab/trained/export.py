"""A policy as one file that runs without this package, in torch or as ONNX."""

import json
import logging
import warnings
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.multi_agent import members_of
from slm_lab.lib.errors import InputError, RunError, needs_extra
from slm_lab.policy.draws import UnknownDraw
from slm_lab.policy.standalone import Standalone
from slm_lab.process.failures import describe
from slm_lab.runs.files import replacing
from slm_lab.spec.model import Spec
from slm_lab.trained.saved import Saved

METADATA = "slm_lab.json"
GREEDY_INSTEAD = "--set meta.eval_sample=false exports the greedy policy."


def export(saved: Saved, onnx: bool, out: Path | None, agent: str | None = None) -> tuple[Path, dict[str, Any]]:
    """Writes the file. Returns its path, and the description of its inputs that it holds."""
    extension = "onnx" if onnx else "pt2"
    if out and out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file, such as {out / f'policy.{extension}'}")
    if out and out.suffix.lower() != f".{extension}":
        choices = ".onnx, as --onnx asks" if onnx else ".pt2 for torch, .onnx for ONNX or .c for C"
        raise InputError(f"--out {out} should end in {choices}")
    spec, algorithm, _, name = saved.load()
    algorithm, suffix = agents_algorithm(spec, algorithm, agent)
    if onnx and not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError(f"ONNX {needs_extra('onnx')}")
    path = out or saved.folder.path / "export" / f"{name}{suffix}.{extension}"
    if path.exists() and not _may_replace(path, onnx):
        raise not_an_export(path)
    try:
        policy = standalone(algorithm, spec.meta.eval_sample)
    except UnknownDraw as error:
        raise InputError(f"this policy cannot be exported: {error}. {GREEDY_INSTEAD}") from error
    inputs = policy.example()
    dtypes = {key: str(tensor.dtype).removeprefix("torch.") for key, tensor in inputs.items()}
    described = [{"name": key, "shape": list(tensor.shape), "dtype": dtypes[key]} for key, tensor in inputs.items()]
    actions = [part.name for part in policy.spaces.action.parts] or ["action"]
    about: dict[str, Any] = {"env": spec.env.name, "weights": name, "inputs": described}
    about["outputs"] = [*actions, "next_state"]
    about["policy"] = spec.meta.eval_policy
    if policy.spaces.action.has_words:
        about["action_words"] = list(policy.spaces.action.values)
    path.parent.mkdir(parents=True, exist_ok=True)
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad(), replacing(path) as file:
        warnings.simplefilter("ignore")
        try:
            program = torch.export.export(policy, tuple(inputs.values()))
            if onnx:
                file.write(_as_onnx(program, list(inputs), about))
            else:
                torch.export.save(program, file, extra_files={METADATA: json.dumps(about)})
        except OSError:
            raise
        except Exception as error:
            raise RunError(f"the policy could not be exported: {describe(error).splitlines()[0]}") from error
    return path, about


def not_an_export(path: Path) -> InputError:
    """Returns the error for a file that an export must not replace."""
    return InputError(f"{path} exists, and slm-lab export did not write it. Move it, or choose another --out.")


def standalone(algorithm: Algorithm, sample: bool) -> Standalone:
    """Returns an algorithm's policy as a module. Whatever `act` reads besides the acting net becomes a constant."""
    for parameter in algorithm.parameters():  # no longer views of the optimiser's one tensor
        parameter.data = parameter.detach().clone()
    algorithm.requires_grad_(False)
    policy = Standalone(algorithm, algorithm.setup.spaces, algorithm.setup.privileged, sample)
    policy.add_module("preprocess", algorithm.preprocess)
    policy.add_module("net", algorithm.nets[0])
    return policy.eval()


def agents_algorithm(spec: Spec, algorithm: Algorithm, agent: str | None) -> tuple[Algorithm, str]:
    """Returns an agent's algorithm, and what tells its file from those of other agent groups."""
    if not algorithm.nets:
        raise InputError(f"{spec.algorithm.keys.name} has no network to export")
    members = members_of(algorithm)
    multi_agent = algorithm.setup.spaces.multi_agent
    if agent is None and len(members) == 1:
        return algorithm, ""
    if multi_agent is None:
        raise InputError("--agent is only for multi-agent runs, and this run has one agent")
    for i, group in enumerate(multi_agent.groups):
        if agent in group.agents:
            return members[i], f"_kind{i}" if len(members) > 1 else ""
    message = f"a file holds one agent's policy. Choose the agent with --agent: {', '.join(multi_agent.agents)}"
    raise InputError(message[:500])


def _may_replace(path: Path, onnx: bool) -> bool:
    """Tells whether an export wrote a file, or the file is empty, as one from `mktemp` is."""
    if not path.is_file():
        return False
    if not path.stat().st_size:
        return True
    return METADATA in (_onnx_metadata(path) if onnx else _archived_names(path))


def _archived_names(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.rpartition("/")[2] for name in archive.namelist()]
    except zipfile.BadZipFile:
        return []


def _onnx_metadata(path: Path) -> list[str]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return [entry.key for entry in onnx.load_model_from_string(path.read_bytes()).metadata_props]
    except DecodeError:
        return []


def _as_onnx(program: torch.export.ExportedProgram, names: list[str], about: dict[str, Any]) -> bytes:
    converted = torch.onnx.export(program, input_names=names, output_names=about["outputs"], verbose=False)
    assert converted is not None
    converted.model.metadata_props[METADATA] = json.dumps(about)
    return bytes(converted.model_proto.SerializeToString())
