"""Weight files: plain tensors by name, read without unrestricted pickle."""

import hashlib
import pickle
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from slm_lab.algorithm.base import OWN_STATE, Algorithm
from slm_lab.algorithm.parts.targets import reset_targets
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import warn
from slm_lab.runs.files import replacing


def copy_of(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in weights.items()}


def digest(weights: Mapping[str, Tensor]) -> str:
    hashed = hashlib.sha256()
    for name in sorted(weights):
        hashed.update(name.encode() + weights[name].detach().cpu().numpy().tobytes())
    return hashed.hexdigest()


def save_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    with replacing(path) as file:
        torch.save(dict(weights), file)


def load_weights(algorithm: Algorithm, path: Path) -> None:
    """Loads a weights file. Refuses one that is damaged or does not fit, and warns of state that only one side has."""
    if not path.is_file():
        raise InputError(f"{path} does not exist: the session has saved no weights yet")
    if _fails_its_checksums(path):
        raise InputError(f"{path} is damaged: its checksums do not match")
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
        algorithm.load_weights(weights)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    except (AttributeError, EOFError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged, or holds more than plain tensors") from error
    lacking = _state_names(name for name in algorithm.weights() if name not in weights)
    unplaced = _state_names(sorted(weights.keys() - algorithm.weights().keys()))
    if unplaced:
        warn(
            "state not loaded",
            f"{path} holds {', '.join(unplaced)}, which could not be loaded because a newly built algorithm has no "
            "such tensors.",
        )
    if lacking:
        warn(
            "state not in weights",
            f"{path} does not hold {', '.join(lacking)}, so the policy uses the initial, untrained values.",
        )


def _state_names(names: Iterable[str]) -> list[str]:
    """Returns the names of an algorithm's own state, without the reward's scale, which no policy reads."""
    paths = [name.partition(OWN_STATE)[2] for name in names]
    return [path for path in paths if not path.startswith("reward_scale.")]


def start_from(algorithm: Algorithm, path: Path) -> None:
    """Takes on another run's weights and observation statistics. Optimisers and schedules start afresh."""
    load_weights(algorithm, path)
    reset_targets(algorithm)
    for optimizer in algorithm.optimizers:
        optimizer.start_afresh()


def _fails_its_checksums(path: Path) -> bool:
    """Checks what torch.load does not. A file that is no archive at all is left for torch.load to judge."""
    if not zipfile.is_zipfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is not None
    except (EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
        return True
