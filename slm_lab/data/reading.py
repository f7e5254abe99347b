"""A dataset's episodes in the agent's units, each checked against the environment."""

from collections.abc import Container, Iterator, Mapping
from itertools import chain
from typing import Any

import gymnasium as gym
import numpy as np
import pydash

from slm_lab.data.files import MASK, PROBABILITY, explaining_errors, reading_minari
from slm_lab.data.keys import KEY, Dataset, TableKeys
from slm_lab.data.steps import SLACK, Logged, table_steps
from slm_lab.data.table import read_table
from slm_lab.env.masks import mask_name
from slm_lab.env.spaces import NO_BOUND, describe_actions
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.columns import InfoColumn
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import Floats, Leaf, ObsSpace, Spaces, bag_of_words

_AT_ONCE = 16  # episodes for each opening of the file, since HDF5 caches what it has read until that is closed
_NO_MASKS = "the dataset lacks {}, so all actions are treated as allowed in its steps."


class _Fault(Exception):
    """What is wrong with one episode."""


def read_episodes(
    dataset: Dataset,
    spaces: Spaces,
    columns: Mapping[str, InfoColumn],
    observation_space: Any = None,
    only: Container[int] | None = None,
    any_action: bool = False,
) -> Iterator[Logged]:
    """Yields the episodes, or `only` those with these numbers, each checked against the spaces.

    One that just stops counts as cut by a time limit. With `any_action`, a table's continuous actions may lie outside
    the bounds, as those of later logs do where the bounds are the range of earlier ones.
    """
    parts = {leaf: _within(observation_space, leaf) for leaf in spaces.obs.leaves}
    boxes = {leaf: part for leaf, part in parts.items() if isinstance(part, gym.spaces.Box)}
    if isinstance(dataset, TableKeys):
        episodes = _table_episodes(dataset, spaces, columns, only, any_action)
    else:
        episodes = _minari_episodes(dataset, spaces, columns, only, boxes)
    for episode in episodes:
        for leaf, box in boxes.items():
            place = spaces.obs.places[leaf.path]
            values = episode.frames[:-1, place]
            is_stray = abs(values - values.clip(box.low.ravel(), box.high.ravel())) > SLACK * (1 + abs(values))
            if is_stray.any():
                step, position = np.argwhere(is_stray)[0]
                where = f"in episode {episode.number} of the dataset, {_field(leaf)}"
                if isinstance(dataset, TableKeys):
                    table = read_table(dataset)
                    row = table.rows[table.ends[episode.number] - len(values) + step]
                    where = f"in row {row} of {table.name}, column '{dataset.obs[place][position]}'"
                episode.warnings[f"logged {leaf.name}"] = (
                    f"{where} holds {values[step, position]:g}, outside {box}. The value is used unchanged. Check "
                    "that the logs are in the environment's units."
                )
        yield episode


def _table_episodes(
    keys: TableKeys, spaces: Spaces, columns: Mapping[str, InfoColumn], only: Container[int] | None, any_action: bool
) -> Iterator[Logged]:
    logs = table_steps(keys, spaces, columns, any_action)
    probabilities = read_table(keys).probabilities
    for number, (first, last) in enumerate(zip(logs.first_frames, logs.last_frames, strict=True)):
        if only is not None and number not in only:
            continue
        steps = np.arange(first, last + 1)
        frames = np.append(steps, last)
        yield Logged(
            frames=logs.frames[frames],
            masks=logs.masks[frames],
            actions=logs.actions[steps],
            rewards=logs.rewards[steps],
            terminated=logs.terminated[steps],
            info={name: values[steps] for name, values in logs.info.items()},
            warnings=_without_masks(spaces.action),
            probabilities=None if probabilities is None else probabilities[steps],
            is_open=not logs.terminated[last],
            number=number,
        )


def _minari_episodes(
    dataset: str,
    spaces: Spaces,
    columns: Mapping[str, InfoColumn],
    only: Container[int] | None,
    boxes: Mapping[Leaf, gym.spaces.Box],
) -> Iterator[Logged]:
    with reading_minari(dataset) as storage:
        _refuse_jpeg(storage, spaces, dataset)
        count = int(storage.total_episodes)
        numbers = [number for number in range(count) if only is None or number in only]
        declared_steps = int(storage.total_steps)
    groups = (numbers[start : start + _AT_ONCE] for start in range(0, len(numbers), _AT_ONCE))
    stored_episodes = chain.from_iterable(map(storage.get_episodes, groups))
    steps = 0
    for number in numbers:
        place = f"episode {number} of {dataset}"
        with explaining_errors(f"{place} cannot be read, so main_data.hdf5 may be cut short or damaged"):
            stored = next(stored_episodes)
        try:
            episode = _checked(stored, spaces, columns)
            if number == numbers[0]:
                _check_declared(storage, spaces, boxes)
        except _Fault as fault:
            raise SpecError(KEY, f"in {place}, {fault}") from None
        steps += len(episode.rewards)
        if len(episode.rewards) and steps <= declared_steps:
            yield episode._replace(number=number)
    is_whole = len(numbers) == count
    if steps > declared_steps or (is_whole and steps < declared_steps):
        raise SpecError(KEY, f"{dataset} holds {steps:,} steps, but its metadata.json says {declared_steps:,}")
    if is_whole and not steps:
        raise SpecError(KEY, f"{dataset} is empty")


def _without_masks(space: ActionSpace) -> dict[str, str]:
    return {"dataset without masks": _NO_MASKS.format(mask_name(space))} if space.masked else {}


def _refuse_jpeg(storage: Any, spaces: Spaces, dataset: str) -> None:
    """Refuses images that Minari has compressed, since they are not what the environment shows."""
    from minari.dataset.minari_storage import is_image_space

    for leaf in spaces.obs.leaves:
        if storage.jpeg_encoding and is_image_space(_within(storage.observation_space, leaf)):
            cause = f"{dataset} stores {_field(leaf)} as JPEG, which changes their values"
            hint = 'Write it with jpeg_encoding=False: see "JPEG frames" in docs/logged-data.md.'
            raise SpecError(KEY, f"{cause}. {hint}")


def _checked(stored: dict[str, Any], spaces: Spaces, columns: Mapping[str, InfoColumn]) -> Logged:
    steps = len(stored["rewards"])
    scalars = {name: _numbers(stored[name], name, steps, ()) for name in ("rewards", "terminations", "truncations")}
    for name in ("terminations", "truncations"):
        if scalars[name][:-1].any():
            raise _Fault(f"{name} is true at step {scalars[name].argmax()}, but the episode has {steps} steps")
    parts = [_part(stored["observations"], leaf, spaces.obs, steps + 1) for leaf in spaces.obs.leaves]
    masks = _masks(stored, spaces.action, steps + 1)
    info = {name: _info_column(stored["infos"] or {}, name, column, steps) for name, column in columns.items()}
    return Logged(
        frames=np.concatenate(parts, 1, dtype=spaces.obs.dtype, casting="unsafe"),
        masks=np.ones((steps + 1, spaces.action.mask_size), bool) if masks is None else masks,
        actions=_actions(stored["actions"], spaces.action, steps, masks),
        rewards=scalars["rewards"].astype(np.float32),
        terminated=scalars["terminations"] != 0,
        info=info,
        warnings=_without_masks(spaces.action) if masks is None else {},
        probabilities=_probabilities(stored["infos"] or {}, spaces.action, steps),
    )


def _probabilities(infos: dict[str, Any], space: ActionSpace, steps: int) -> np.ndarray | None:
    name = f"infos.{PROBABILITY}"
    if PROBABILITY not in infos or not steps:
        return None
    values = _numbers(infos[PROBABILITY][-steps:], name, steps, (), "float64").astype(float)  # a reset's comes first
    _refuse_first(values <= 0, f"{name} is not above 0")
    if not space.has_numbers:
        _refuse_first(values > 1, f"{name} is above 1")
    return values


def _info_column(infos: dict[str, Any], name: str, wanted: InfoColumn, steps: int) -> np.ndarray:
    column, default, _ = wanted
    values = infos.get(name, pydash.get(infos, name))
    if values is None and default is None:
        raise _Fault(f"infos has no {name}, which this run reads from each step")
    if values is None:
        values = np.full((steps, *column.shape), default)
    values = values[-steps:]  # without the reset's entry, which comes first
    return _numbers(values, f"infos.{name}", steps, column.shape).astype(column.dtype)


def _numbers(values: Any, name: str, rows: int, shape: tuple[int, ...], floats: Floats = "float32") -> np.ndarray:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise _Fault(f"{name} is missing" if values is None else f"{name} is not an array of numbers")
    if values.shape[:1] != (rows,) or not Leaf(shape=shape).takes(values.shape[1:]):
        wanted = (rows, *shape)
        raise _Fault(
            f"{name} has the shape {values.shape}, but the environment's spaces and the number of rewards require "
            f"{wanted}"
        )
    if values.dtype.kind == "f":
        _refuse_first(~(abs(values) <= np.finfo(floats).max), f"{name} is NaN or infinite")
    return values.reshape(rows, *shape)


def _refuse_first(wrong: np.ndarray, fault: str) -> None:
    if wrong.any():
        raise _Fault(f"{fault} at step {np.argwhere(wrong)[0, 0]}")


def _at(nest: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        nest = pydash.get(nest, [key]) if isinstance(nest, dict | tuple) else None
    return nest


def _part(observations: Any, leaf: Leaf, space: ObsSpace, rows: int) -> np.ndarray:
    name = _field(leaf)
    values = _at(observations, leaf.path)
    if leaf.text and isinstance(values, list):
        values = np.array([bag_of_words(text) for text in values])
    values = _numbers(values, name, rows, leaf.shape, space.floats).reshape(rows, -1)
    if leaf.categories:
        places = values[:-1] - np.array(leaf.start)
        _refuse_first((places < 0) | (places >= leaf.categories) | (places % 1 != 0), f"{name} is outside its space")
    dtype = leaf.stored_as or space.dtype
    if dtype != space.floats:
        _refuse_first(values != values.astype(dtype), f"{name} does not fit the environment's {dtype}")
    return values


def _masks(stored: dict[str, Any], space: ActionSpace, rows: int) -> np.ndarray | None:
    field = "observations" if space.mask_from == "obs" else "infos"
    path = space.mask_path if space.mask_from != "method" else (MASK,)
    values = _at(stored[field], path) if space.masked else None
    if values is None:
        return None
    masks = _numbers(values, ".".join([field, *map(str, path)]), rows, (space.mask_size,)) != 0
    masks[-1] |= not space.allows_an_action(masks[-1])
    return masks


def _actions(stored: Any, space: ActionSpace, steps: int, masks: np.ndarray | None) -> np.ndarray:
    for part in space.parts:
        _numbers(_at(stored, part.path), part.name.replace("action", "actions", 1), steps, part.shape)
    if not space.parts:
        stored = _numbers(stored, "actions", steps, space.env_shape)
    rows = space.unnest(stored, (steps,))
    _refuse_first(~space.holds(rows), "the action is not one of the environment's choices")
    if masks is not None:
        _refuse_first(~space.allowed_by(masks[:-1], rows), "the action is forbidden by its mask")
    if space.has_numbers:
        _, radius, low, high = space.scaling
        _refuse_first(
            abs(rows - rows.clip(low, high)) > SLACK * radius, "the action is outside the environment's bounds"
        )
        rows = rows.clip(low, high)
    return space.encode(rows)


def _check_declared(storage: Any, spaces: Spaces, boxes: Mapping[Leaf, gym.spaces.Box]) -> None:
    """Compares the spaces that the dataset declares, since values that fit may still mean something else."""
    theirs = describe_actions(storage.action_space)
    ours = spaces.action
    is_same_kind = theirs.choices == ours.choices and theirs.has_numbers == ours.has_numbers
    if not (is_same_kind and np.allclose(theirs.low, ours.low) and np.allclose(theirs.high, ours.high)):
        raise _Fault(f"the action space is {storage.action_space}, which is not the environment's action space")
    for leaf in spaces.obs.leaves:
        space = _within(storage.observation_space, leaf)
        counts = getattr(space, "nvec", space.n if isinstance(space, gym.spaces.Discrete) else ())
        if tuple(np.ravel(counts)) != leaf.categories or (leaf in boxes and _bounded_otherwise(space, boxes[leaf])):
            raise _Fault(
                f"the space of {_field(leaf)} is {space}, which is not the environment's {boxes.get(leaf, 'space')}"
            )


def _bounded_otherwise(space: Any, box: gym.spaces.Box) -> bool:
    """Returns whether two boxes have different bounds. A side that either leaves open does not count."""
    if not isinstance(space, gym.spaces.Box) or space.low.size != box.low.size:
        return False
    theirs = np.ravel([space.low, space.high]).astype(float)
    ours = np.ravel([box.low, box.high]).astype(float)
    both = np.maximum(abs(theirs), abs(ours)) < NO_BOUND
    return not np.allclose(theirs[both], ours[both], SLACK)


def _within(space: Any, leaf: Leaf) -> Any:
    return pydash.get(space, list(leaf.path)) if leaf.path else space


def _field(leaf: Leaf) -> str:
    return leaf.name.replace("obs", "observations", 1)
