"""Applying `--set` to a saved policy. Each setting is either applied or refused, and none is ignored."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from slm_lab.build.environment import space_differences
from slm_lab.build.no_simulator import as_in_simulator
from slm_lab.build.resolve import resolve, with_traits
from slm_lab.env.data import find, named_in
from slm_lab.env.keys import SHAPING
from slm_lab.lib.errors import InputError
from slm_lab.lib.keys.differences import differences
from slm_lab.runs.folder import RunFolder
from slm_lab.spec.agent.source_run import find_start
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, load_raw_spec, parse_value
from slm_lab.spec.stored import paths_set_by

_FREE_META = ("eval_max_t", "eval_to_end", "eval_episodes", "eval_sample", "live_files", "env_copies", "check_env")
_OF_A_GAME = ("opponents",)
_GOAL = "meta.objective.goal"
_NAMES = ("obs_names", "action_names")
_FREE = (*(f"env.{key}" for key in SHAPING), *(f"meta.{key}" for key in _FREE_META + _OF_A_GAME + _NAMES))


def with_sets(saved: Spec, sets: Sequence[str]) -> Spec:
    """Returns the spec with `--set` applied. The environment may change, as long as its spaces stay as they are."""
    if not sets:
        return saved
    body = saved.to_dict()
    if saved.meta.eval_max_t == saved.source.default_eval_max_t:  # and so it follows a new time limit
        del body["meta"]["eval_max_t"]
    if is_set("meta.eval_max_t", sets):
        body["meta"]["eval_to_end"] = False
    raw = load_raw_spec(body, sets=[_from_here(setting, saved) for setting in sets])
    asked = resolve(replace(raw, folder=saved.folder, code=saved.code))
    gets_a_simulator = asked.has_simulator and not saved.has_simulator
    free = (*_FREE, _GOAL) if gets_a_simulator else _FREE
    fixed = [line for path, line in differences(saved.to_dict(), asked.to_dict()).items() if not path.startswith(free)]
    if fixed:
        raise InputError(
            f"for a trained policy, only these keys can change: {', '.join(free)}. These cannot:{listed(fixed)}"
        )
    if gets_a_simulator and saved.meta.objective.goal == "min" and not is_set(_GOAL, sets):
        raise InputError(
            f"this run minimised a cost in its logs, and the lab needs to know what {asked.env.name} returns as its "
            f"reward. Add --set {_GOAL}=max if it returns minus the cost, or --set {_GOAL}=min if it returns the cost."
        )
    asked = with_traits(asked)
    trained = saved.spaces
    played = asked.spaces
    if gets_a_simulator:
        trained, played = as_in_simulator(trained, played)
    changed = space_differences(trained, played)
    if changed:
        raise InputError(
            f"these weights were trained for different spaces than those of {asked.env.name}:{listed(changed)}"
        )
    spaces = played.with_floats(saved.spaces.floats).with_scaling_of(saved.spaces)
    return replace(asked, spaces=spaces, named_anew=_opponents_in(sets, saved.folder))


def _opponents_in(sets: Sequence[str], folder: Path) -> frozenset[str]:
    opponents: list[Any] = []
    for setting in sets:
        key, _, text = setting.partition("=")
        if key.strip().lower().startswith("meta.opponents"):
            value = parse_value(text.strip())
            opponents += value.values() if isinstance(value, dict) else [value]
    return frozenset(find_start(str(opponent), folder) for opponent in opponents)


def is_set(key: str, sets: Sequence[str]) -> bool:
    """Tells whether one of the `--set` options begins with a key."""
    return any(setting.lower().startswith(key) for setting in sets)


def paths_in(sets: Sequence[str]) -> list[Path]:
    """Returns the files and folders that settings name. The user asks for those as they are now."""
    names = named_in([parse_value(setting.partition("=")[2].strip()) for setting in sets])
    return [Path(name).resolve() for name in names if os.path.exists(name)]  # noqa: PTH110


def _from_here(setting: str, saved: Spec) -> str:
    """Returns a setting whose path, if it has one, is from the current folder and not from the spec's."""
    key, _, value = setting.partition("=")
    folder = saved.folder
    file, _, name = value.strip().rpartition(":")
    if file.endswith(".py") and Path(file).is_file():
        return f"{key}={_python_file(Path(file), saved)}:{name}"
    value = value.strip()
    here = [Path(name).resolve() for name in named_in(value) if os.path.exists(name)]  # noqa: PTH110
    if here and Path(find(value, folder)).resolve() != here[0]:
        return f"{key}={json.dumps(str(here[0]))}"
    if not here and any(find(name, folder) != name for name in named_in(value)):
        raise InputError(f"--set {setting}: there is no such file. Paths in --set are relative to the current folder.")
    return setting


def _python_file(file: Path, saved: Spec) -> Path:
    """Returns a file's whole path, unless the run would use its own, older copy in that file's place."""
    path = file.resolve()
    if saved.code.get(path, path.read_bytes()) != path.read_bytes():
        cause = "has changed since the run began, and the run uses its saved copy"
        raise InputError(f"--set: {file} {cause}. To use the new code, copy it to another name.")
    return path


def refuse_another_spec(folder: RunFolder, played: Spec, raw: RawSpec) -> None:
    """Refuses a spec that is named beside a run and is not that run's. Its length and its speed do not matter."""
    asked = resolve(replace(raw, code=played.code))
    whole_agent = asked.name != played.name
    written = paths_set_by(raw, asked.spaces)
    theirs = _essence(asked.to_dict(), whole_agent)
    changed = differences(_essence(played.to_dict(), whole_agent), theirs, among=written)
    if changed and differences(_essence(folder.read_spec(), whole_agent), theirs, among=written):  # a search's own
        hint = "Change the environment with --set, or use: slm-lab eval DIR"
        lines = listed(list(changed.values()))
        raise InputError(f"{raw.name} is not the spec that {folder.path} was run with. {hint}{lines}")


def _essence(spec: dict[str, Any], whole_agent: bool) -> dict[str, Any]:
    agent = spec["agent"] if whole_agent else {"algorithm": {"name": spec["agent"]["algorithm"]["name"]}}
    return {"agent": agent, "env": {key: spec["env"][key] for key in SHAPING}}


def listed(lines: Sequence[str]) -> str:
    """Returns the first few lines, indented and shortened, for the end of an error message."""
    return "".join(f"\n  {line[:200]}" for line in lines[:10])
