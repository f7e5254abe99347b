"""Writing episodes as a dataset."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from slm_lab.data.files import need_minari
from slm_lab.env.spaces import is_text
from slm_lab.lib.errors import RunError
from slm_lab.lib.spaces import text_of
from slm_lab.process.child import Child


def write_dataset(
    folder: Path,
    observation_space: gym.Space[Any],
    action_space: gym.Space[Any],
    episodes: Iterable[dict[str, Any]],
    about: dict[str, Any],
) -> None:
    """Writes episodes, each with a list for each of Minari's fields. The folder appears only once it is whole."""
    need_minari()
    name = re.sub(r"[^-\w]", "_", folder.resolve().name, flags=re.ASCII)
    if not re.search(r"-v\d+$", name):
        name += "-v0"
    about = {"dataset_id": name} | about
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".recording-") as scratch:
        data = Path(scratch, "data").resolve()  # Minari takes a relative path for two
        with closing(Child("the writer", _write, data, _storable(observation_space), action_space, about)) as writer:
            stacked = ({name: _stacked(items) for name, items in episode.items()} for episode in episodes)
            for message in chain(stacked, [None]):  # None ends the dataset
                writer.send(message)
                try:
                    writer.receive()
                except RunError as error:
                    raise RunError(f"{folder} could not be written: {_cause(error)}") from None
        folder.mkdir(exist_ok=True)
        data.rename(folder / "data")


def _write(parent: Connection, data: Path, observation_space: Any, action_space: Any, about: dict[str, Any]) -> None:
    """Writes each episode that arrives, until None. It has a process to itself, since HDF5 crashes on a full disk."""
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    def episodes() -> Iterator[EpisodeBuffer]:
        for episode in iter(parent.recv, None):
            yield EpisodeBuffer(**episode)
            parent.send("written")

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    storage = MinariStorage.new(data, observation_space, action_space, jpeg_encoding=False)
    storage.update_metadata({"minari_version": minari.__version__} | about)
    storage.update_episodes(episodes())
    parent.send("whole")


def _cause(error: RunError) -> str:
    return f"the disk may be full, or files limited in size ({str(error)[:200]})" if error.from_machine else str(error)


def conformed(value: Any, space: gym.Space[Any]) -> Any:
    """Returns a value with the containers, keys and shapes that its space declares, and its numbers unchanged."""
    if isinstance(space, gym.spaces.Dict):
        return {key: conformed(value[key], part) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(conformed, value, space.spaces))
    return text_of(value) if is_text(space) else np.reshape(value, space.shape or ())


def _stacked(items: Any) -> Any:
    if not isinstance(items, list) or isinstance(items[0], str):
        return items
    if isinstance(items[0], Mapping):
        return {key: _stacked([item[key] for item in items]) for key in items[0]}
    if type(items[0]) is tuple:
        return tuple(_stacked(list(part)) for part in zip(*items, strict=True))
    return np.array(items)


def _storable(space: gym.Space[Any]) -> gym.Space[Any]:
    """Returns the space with plain text in place of MiniGrid's mission, which Minari cannot describe."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(key, _storable(part)) for key, part in space.items()])
    return gym.spaces.Text(10_000) if is_text(space) and not isinstance(space, gym.spaces.Text) else space
