"""Episodes, read and written through Minari. Nothing is downloaded, and nothing that a file names is imported."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pydash

from slm_lab.env.describe import describe_actions, is_text
from slm_lab.env.masks import mask_name
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.columns import InfoColumn
from slm_lab.lib.errors import InputError, SpecError
from slm_lab.lib.process.user_code import describe
from slm_lab.lib.spaces import Leaf, Spaces
from slm_lab.lib.text import bag_of_words

KEY, MASK = "agent.dataset", "action_mask"
_SLACK = 1e-3  # past a bound, for rounding
_NO_MASKS = "the dataset lacks {}, so on its steps forbidden actions count as allowed."


class Logged(NamedTuple):
    """One episode of T steps, in the agent's units."""

    frames: np.ndarray  # [T + 1, D]
    masks: np.ndarray  # [T + 1, A]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    info: dict[str, np.ndarray]
    warnings: dict[str, str]  # by kind


class _Fault(Exception):
    pass


def find_dataset(given: str, folder: Path) -> str:
    """Its folder, from the spec's or from here, or its id under Minari's root. What leads nowhere stays as it is."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    places = (start / os.path.expanduser(given) for start in (folder, Path(), root))  # noqa: PTH111
    return next((str(place.resolve()) for place in places if _data_in(place)), given)


def count_steps(dataset: str) -> int:
    with _blaming(f"{dataset} cannot be read"):
        return max(int(_open(dataset).total_steps), 1)


def digest_of(dataset: str) -> str | None:
    """Of its episodes' files. None if there is no such dataset."""
    if (data := _data_in(Path(dataset))) is None:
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


def read_episodes(
    dataset: str, spaces: Spaces, columns: Mapping[str, InfoColumn], seen: Any = None
) -> Iterator[Logged]:
    """Each is checked against the environment's spaces, and against the bounds of `seen`, its observation space.

    One that just stops counts as cut by a time limit.
    """
    boxes = {leaf: box for leaf in spaces.obs.leaves if isinstance(box := _within(seen, leaf), gym.spaces.Box)}
    with _blaming(f"{dataset} cannot be read"):
        storage = _open(dataset)
        count, declared, steps = int(storage.total_episodes), int(storage.total_steps), 0
        episodes = iter(storage.get_episodes(range(count)))
    for number in range(count):
        with _blaming(f"episode {number} of {dataset} cannot be read, so main_data.hdf5 may be cut short or damaged"):
            given = next(episodes)
        try:
            episode = _checked(given, spaces, columns)
            if not number:
                _check_declared(storage, spaces, boxes)
        except _Fault as fault:
            raise SpecError(KEY, f"in episode {number} of {dataset}, {fault}") from None
        for leaf, box in boxes.items():
            values, low, high = episode.frames[:-1, spaces.obs.places[leaf.path]], box.low.ravel(), box.high.ravel()
            if (strays := values[abs(values - values.clip(low, high)) > _SLACK * (1 + abs(values))]).size:
                episode.warnings[f"logged {leaf.name}"] = (
                    f"in episode {number} of the dataset, {_field(leaf)} holds {strays[0]:g}, outside "
                    f"{box}. It is read as given: see that the logs are in the environment's units."
                )
        steps += len(episode.rewards)
        if len(episode.rewards):
            yield episode
    if steps != declared or not steps:
        held = f"holds {steps:,} steps, and its metadata.json says {declared:,}" if steps != declared else "is empty"
        raise SpecError(KEY, f"{dataset} {held}")


def write_dataset(folder: Path, env: Any, episodes: Iterable[dict[str, Any]], about: dict[str, Any]) -> None:
    """Each episode has a list for each of Minari's fields. The folder appears only once it is whole."""
    _need_minari()
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    name = re.sub(r"[^-\w]", "_", folder.resolve().name, flags=re.ASCII)
    identity = {
        "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
    }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".recording-") as scratch:
        data = Path(scratch, "data").resolve()  # Minari takes a relative path for two
        storage = MinariStorage.new(data, _storable(env.observation_space), env.action_space, jpeg_encoding=False)
        storage.update_metadata(identity | about)
        storage.update_episodes(EpisodeBuffer(**{key: _stacked(x) for key, x in one.items()}) for one in episodes)
        folder.mkdir(exist_ok=True)
        data.rename(folder / "data")


def conformed(value: Any, space: gym.Space[Any]) -> Any:
    """With the containers and shapes that its space declares, and no other keys. Its numbers are left as they are."""
    if isinstance(space, gym.spaces.Dict):
        return {key: conformed(value[key], part) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(conformed, value, space.spaces))
    return value if is_text(space) else np.reshape(value, space.shape or ())


def _stacked(items: Any) -> Any:
    if not isinstance(items, list) or isinstance(items[0], str):
        return items
    if isinstance(items[0], Mapping):
        return {key: _stacked([item[key] for item in items]) for key in items[0]}
    return (
        tuple(_stacked(list(part)) for part in zip(*items, strict=True)) if type(items[0]) is tuple else np.array(items)
    )


def _storable(space: gym.Space[Any]) -> gym.Space[Any]:
    """Minari cannot describe MiniGrid's mission."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(key, _storable(part)) for key, part in space.items()])
    return gym.spaces.Text(10_000) if is_text(space) and not isinstance(space, gym.spaces.Text) else space


def _need_minari() -> None:
    if not (find_spec("minari") and find_spec("h5py")):
        raise InputError('datasets need the minari extra. Install it with: pip install "slm-lab[minari]"')


def _data_in(place: Path) -> Path | None:
    return next((one for one in (place / "data", place) if os.path.isfile(one / "metadata.json")), None)  # noqa: PTH113


def _open(dataset: str) -> Any:
    _need_minari()
    from minari.dataset.minari_storage import MinariStorage

    if (data := _data_in(Path(dataset))) is None:
        cure = "Nothing is downloaded unasked: for a public one, run `minari download` with its id."
        cure = 'Convert a table first: see "Your own logs" in docs/logged-data.md.' if Path(dataset).suffix else cure
        raise SpecError(KEY, f"'{dataset}' is not a folder with data/metadata.json, nor a local Minari id. {cure}")
    if missing := {"observation_space", "action_space"} - MinariStorage.read_raw_metadata(data).keys():
        cause = "and Minari would import the environment that it names to find out"
        raise SpecError(
            KEY, f"{data / 'metadata.json'} has no {min(missing)}, {cause}. Write it again with its spaces."
        )
    return MinariStorage.read(data)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise SpecError(KEY, f"{what}: {describe(error)}") from error


def _checked(given: dict[str, Any], spaces: Spaces, columns: Mapping[str, InfoColumn]) -> Logged:
    steps, infos = len(given["rewards"]), given["infos"] or {}
    rewards, terminated, truncated = (
        _numbers(given[name], name, steps, ()) for name in ("rewards", "terminations", "truncations")
    )
    for name, flags in (("terminations", terminated), ("truncations", truncated)):
        if flags[:-1].any():
            raise _Fault(f"{name} is true at step {flags.argmax()}, and the episode goes on for {steps}")
    parts = [_part(given["observations"], leaf, spaces.obs.dtype, steps + 1) for leaf in spaces.obs.leaves]
    masks = _masks(given, spaces.action, steps + 1)
    info = {}
    for name, (column, default) in columns.items():
        if (values := infos.get(name, pydash.get(infos, name))) is None and default is None:
            raise _Fault(f"infos has no {name}, which this run reads from each step")
        values = (
            np.full((steps, *column.shape), default) if values is None else values[-steps:]
        )  # a reset's comes first
        info[name] = _numbers(values, f"infos.{name}", steps, column.shape).astype(column.dtype)
    return Logged(
        np.concatenate(parts, 1, dtype=spaces.obs.dtype, casting="unsafe"),
        np.ones((steps + 1, spaces.action.mask_size), bool) if masks is None else masks,
        _actions(given["actions"], spaces.action, steps, masks),
        rewards.astype(np.float32),
        terminated != 0,
        info,
        {"dataset without masks": _NO_MASKS.format(mask_name(spaces.action))}
        if spaces.action.masked and masks is None
        else {},
    )


def _numbers(values: Any, name: str, rows: int, shape: tuple[int, ...]) -> np.ndarray:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise _Fault(f"{name} {'is missing' if values is None else 'is not an array of numbers'}")
    if values.shape[:1] != (rows,) or not Leaf(shape=shape).takes(values.shape[1:]):
        raise _Fault(
            f"{name} has the shape {values.shape}, where the environment and its rewards call for {(rows, *shape)}"
        )
    if values.dtype.kind == "f":
        _refuse_first(~(abs(values) <= np.finfo(np.float32).max), f"{name} is NaN or infinite")
    return values.reshape(rows, *shape)


def _refuse_first(wrong: np.ndarray, fault: str) -> None:
    if wrong.any():
        raise _Fault(f"{fault} at step {np.argwhere(wrong)[0, 0]}")


def _at(nest: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        nest = pydash.get(nest, [key]) if isinstance(nest, dict | tuple) else None
    return nest


def _part(observations: Any, leaf: Leaf, whole: str, rows: int) -> np.ndarray:
    name, values = _field(leaf), _at(observations, leaf.path)
    if leaf.text and isinstance(values, list):
        values = np.array([bag_of_words(text) for text in values])
    values = _numbers(values, name, rows, leaf.shape).reshape(rows, -1)
    if leaf.categories:
        places = values[:-1] - np.array(leaf.start)
        _refuse_first((places < 0) | (places >= leaf.categories) | (places % 1 != 0), f"{name} is outside its space")
    if (stored := leaf.stored_as or whole) != "float32":
        _refuse_first(values != values.astype(stored), f"{name} does not fit the environment's {stored}")
    return values


def _masks(given: dict[str, Any], space: ActionSpace, rows: int) -> np.ndarray | None:
    in_obs = space.mask_from == "obs"
    path = space.mask_path if space.mask_from != "method" else (MASK,)
    if not space.masked or (values := _at(given["observations" if in_obs else "infos"], path)) is None:
        return None
    name = ".".join(["observations" if in_obs else "infos", *map(str, path)])
    masks = _numbers(values, name, rows, (space.mask_size,)) != 0
    masks[-1] |= not space.allows_an_action(masks[-1])
    return masks


def _actions(given: Any, space: ActionSpace, steps: int, masks: np.ndarray | None) -> np.ndarray:
    for part in space.parts:
        _numbers(_at(given, part.path), part.name.replace("action", "actions", 1), steps, part.shape)
    rows = space.unnest(given if space.parts else _numbers(given, "actions", steps, space.env_shape), (steps,))
    _refuse_first(~space.holds(rows), "actions is not one of the environment's choices")
    if masks is not None:
        _refuse_first(~space.allowed_by(masks[:-1], rows), "actions is forbidden by its mask")
    if space.has_numbers:
        _, radius, low, high = space.scaling
        _refuse_first(abs(rows - rows.clip(low, high)) > _SLACK * radius, "actions is outside the environment's bounds")
        rows = rows.clip(low, high)
    return space.encode(rows)


def _check_declared(storage: Any, spaces: Spaces, boxes: Mapping[Leaf, gym.spaces.Box]) -> None:
    """Values that fit may still mean something else."""
    theirs, ours = describe_actions(storage.action_space), spaces.action
    if (theirs.choices, theirs.has_numbers) != (ours.choices, ours.has_numbers) or not (
        np.allclose(theirs.low, ours.low) and np.allclose(theirs.high, ours.high)
    ):
        raise _Fault(f"actions is of {storage.action_space}, which is not the environment's action space")
    for leaf in spaces.obs.leaves:
        space = _within(storage.observation_space, leaf)
        counts = getattr(space, "nvec", space.n if isinstance(space, gym.spaces.Discrete) else ())
        if tuple(np.ravel(counts)) != leaf.categories or (leaf in boxes and _bounded_otherwise(space, boxes[leaf])):
            raise _Fault(f"{_field(leaf)} is of {space}, which is not the environment's {boxes.get(leaf, 'space')}")


def _bounded_otherwise(space: Any, box: gym.spaces.Box) -> bool:
    """A side that either leaves open says nothing."""
    if not isinstance(space, gym.spaces.Box) or space.low.size != box.low.size:
        return False
    theirs, ours = (np.ravel([one.low, one.high]).astype(float) for one in (space, box))
    both = np.maximum(abs(theirs), abs(ours)) < 1e18
    return not np.allclose(theirs[both], ours[both], _SLACK)


def _within(space: Any, leaf: Leaf) -> Any:
    return pydash.get(space, list(leaf.path)) if leaf.path else space


def _field(leaf: Leaf) -> str:
    return leaf.name.replace("obs", "observations", 1)
