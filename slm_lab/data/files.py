"""Finding, counting, hashing and opening a dataset."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from slm_lab.data.keys import KEY, Dataset, TableKeys
from slm_lab.data.table import read_table
from slm_lab.env.data import find
from slm_lab.lib.errors import InputError, SpecError, needs_extra
from slm_lab.process.failures import describe

MASK = "action_mask"
PROBABILITY = "probability"


def find_dataset(name: Any, folder: Path) -> Dataset:
    """Returns the dataset that `agent.dataset` names, from the spec's folder, from here or from Minari's root.

    Nothing is read, so the dataset need not exist.
    """
    if isinstance(name, dict):
        keys = TableKeys.parse(name, KEY)
        return keys.at(find(keys.table, folder))
    if not (isinstance(name, str) and name and name.isprintable()):
        raise SpecError(KEY, "should be a Minari id, the path of a dataset's folder, or a block that names a table")
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    places = (start / os.path.expanduser(name) for start in (folder, Path(), root))  # noqa: PTH111
    return next((str(place.resolve()) for place in places if _data_in(place)), name)


def count_episodes(dataset: Dataset) -> int:
    if isinstance(dataset, TableKeys):
        return len(read_table(dataset).ends)
    with reading_minari(dataset) as storage:
        return int(storage.total_episodes)


def count_steps(dataset: Dataset) -> int:
    if isinstance(dataset, TableKeys):
        return len(read_table(dataset).rewards)
    with reading_minari(dataset) as storage:
        return max(int(storage.total_steps), 1)


def digest_of(dataset: Dataset) -> str | None:
    """Returns a digest of a dataset's episodes, or None if there is no such dataset."""
    if isinstance(dataset, TableKeys):
        return read_table(dataset).digest if dataset.path.is_file() else None
    data = _data_in(Path(dataset))
    if data is None:
        return None
    files = sorted(path for path in data.rglob("*") if path.is_file() and path.name != "metadata.json")
    return _digest(tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in files))


@cache
def _digest(files: tuple[tuple[Path, int, int], ...]) -> str:
    whole = hashlib.sha256()
    for path, *_ in files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:16]


def need_minari() -> None:
    if not (find_spec("minari") and find_spec("h5py")):
        raise InputError(f"a dataset {needs_extra('minari')}")


def _data_in(place: Path) -> Path | None:
    return next((data for data in (place / "data", place) if os.path.isfile(data / "metadata.json")), None)  # noqa: PTH113


@contextmanager
def reading_minari(dataset: str) -> Iterator[Any]:
    """Yields a dataset's `MinariStorage`, and reports any error in reading it as an error of the spec."""
    with explaining_errors(f"{dataset} cannot be read"):
        yield _open_storage(dataset)


def _open_storage(dataset: str) -> Any:
    need_minari()
    from minari.dataset.minari_storage import MinariStorage

    data = _data_in(Path(dataset))
    if data is None:
        hint = "The lab does not download datasets. For a public dataset, run `minari download` with its id."
        if Path(dataset).suffix:
            hint = "For a table, give a block with the keys table, episode, obs, action and reward."
        raise SpecError(KEY, f"'{dataset}' is not a folder with data/metadata.json, nor a local Minari id. {hint}")
    with explaining_errors(f"{data / 'metadata.json'} cannot be read"):
        missing = {"observation_space", "action_space"} - MinariStorage.read_raw_metadata(data).keys()
    if missing:
        raise SpecError(
            KEY,
            f"{data / 'metadata.json'} has no {min(missing)}. Minari would import the environment that the file names "
            "to find the space, which the lab does not allow. Write the dataset again with its spaces.",
        )
    return MinariStorage.read(data)


@contextmanager
def explaining_errors(what: str) -> Iterator[None]:
    """Turns an unexpected error into a `SpecError` of the dataset's key, whose message begins with `what`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise SpecError(KEY, f"{what}: {describe(error)}") from error
