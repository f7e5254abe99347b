"""Run folders sorted into methods and environments."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from slm_lab.lib.alerts import LAST_CUT
from slm_lab.lib.errors import InputError
from slm_lab.lib.keys.differences import by_path
from slm_lab.lib.objective import Objective
from slm_lab.report.comparison.groups import Group, seeds_of
from slm_lab.report.comparison.versions import Versions
from slm_lab.report.project import added_seeds, chosen_trial
from slm_lab.report.records import TrialRecord
from slm_lab.report.search.words import name_of
from slm_lab.report.words import counted, setting, short_names
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.kept_data import read_list
from slm_lab.runs.summary import TrialSummary

_TASK = ("env.name", "env.kwargs", "env.max_t")  # these say what a return means
_RULE = "agent.algorithm.policy"


def read_groups(folders: Sequence[RunFolder]) -> tuple[list[Group], list[str]]:
    """The groups, each with its method named, and notes on whatever was left out."""
    groups: dict[str, Group] = {}
    notes: list[str] = []
    versions = Versions()
    studied: dict[str, list[tuple[Group, str]]] = {}
    runs = [
        (trial, seeds, study, variant, label)
        for given in folders
        for folder, study, variant, label in _runs_in(given, notes)
        if (trial := _trial_of(folder, notes)) and (seeds := seeds_of(trial, notes))
    ]
    limits: dict[str, set[int]] = {}
    for trial, *_ in runs:
        limits.setdefault(_environment(trial), set()).add(trial.setting("meta.eval_max_t"))
    for trial, seeds, study, variant, label in runs:
        folder, place = trial.folder, _environment(trial)
        if len(limits[place]) > 1 and any(kind.startswith(LAST_CUT) for kind in folder.read_summary().warnings):
            place += f" cut at {trial.setting('meta.eval_max_t'):,} steps"
        new = Group(place + label, _settings(trial))
        notes += _tell_apart(new, folder, versions)
        group = groups.setdefault(json.dumps([new.environment, new.settings, variant], sort_keys=True), new)
        if trial.tested and new.algorithm in ("Scripted", "Random"):  # it learns nothing, so its seed is its episodes'
            root = folder.read_summary().random_seed
            seeds = {hash((root, seed.sessions[0].index)): seed for seed in seeds.values()}
        if repeated := seeds.keys() & group.seeds.keys():
            notes.append(f"{folder.path.name} repeats {counted(len(repeated), 'seed')} of the same spec, counted once.")
        if any(seeds[key].figures(trial.tested) != group.seeds[key].figures(trial.tested) for key in repeated):
            notes.append(f"Warning: {folder.path.name} has other scores on those seeds. The earlier run's are used.")
        if variant and group is new:
            studied.setdefault(study, []).append((group, variant))
        group.trials.append(trial)
        group.seeds = seeds | group.seeds
    if not groups:
        raise InputError(" ".join(["there is nothing to compare.", *notes]))
    cells = {id(group) for members in studied.values() for group, _ in members}
    others = [group for group in groups.values() if id(group) not in cells]
    for algorithm in {group.algorithm for group in others}:
        _name_methods([group for group in others if group.algorithm == algorithm])
    for study, members in studied.items():
        taken = {(group.method, group.environment) for group in groups.values()}
        clash = any((variant, group.environment) in taken for group, variant in members)
        for group, variant in members:
            group.method = f"{variant} ({study})" if clash else variant
    return list(groups.values()), notes


def _runs_in(folder: RunFolder, notes: list[str]) -> Iterator[tuple[RunFolder, str, str, str]]:
    """A run, or a study's cells: each with its study, its variant, and its label where that alone tells it apart."""
    study = (run := folder.read_summary()).study
    if run.earlier_seeds:
        seeds = study.seeds if study else len(run.trials[0].sessions)
        notes += [f"{folder.path.name}: {note}" for note in added_seeds(run, seeds)]
    if not study:
        yield folder, "", "", ""
        return
    cells = [(cell, own) for cell in study.cells if (own := folder.cell(cell.folder)).summary.exists()]
    if missing := len(study.cells) - len(cells):
        notes.append(f"{folder.path.name} lacks {counted(missing, 'cell')}.")
    places = [_environment(TrialRecord(own, TrialSummary(index=0))) for _, own in cells]
    labels: dict[str, set[str]] = {}
    for (cell, _), place in zip(cells, places, strict=True):
        labels.setdefault(place, set()).add(cell.env)
    for (cell, own), place in zip(cells, places, strict=True):
        yield own, folder.path.name, cell.variant, f" [{cell.env}]" if len(labels[place]) > 1 else ""


def differing(specs: Sequence[dict[str, Any]]) -> list[str]:
    """The paths on which flat specs do not all agree."""
    paths = dict.fromkeys(path for spec in specs for path in spec)
    return [path for path in paths if any(spec.get(path) != specs[0].get(path) for spec in specs)]


def _tell_apart(group: Group, folder: RunFolder, versions: Versions) -> list[str]:
    """Other data makes another environment, and another text another rule. Other code may be a mere comment."""
    name, notes = folder.path.name, []
    version, files = versions.of(f"data {group.environment}", folder, list(read_list(folder.code)))
    if version:
        group.environment += f" with the data of {version}"
        notes.append(f"{name} had other data in {', '.join(files[:5])}, so it counts as another environment.")
    code = [str(path.relative_to(folder.code)) for path in folder.code.rglob("*.py")]
    if files := versions.of(f"code {group.environment}", folder, code)[1]:
        notes.append(f"Warning: {name} had other code in {', '.join(files[:5])} than the first run on its environment.")
    if rule := group.settings.get(_RULE):
        version, _ = versions.of(f"rule {rule}", folder, [str(rule).rpartition(":")[0]])
        group.settings[_RULE] = f"{rule} of {version}" if version else rule
    return notes


def _trial_of(folder: RunFolder, notes: list[str]) -> TrialRecord | None:
    run, name = folder.read_summary(), folder.path.name
    notes += [f"Warning from {name}: {text}" for text in run.warnings.values()]
    if not (trial := chosen_trial(run, folder)):
        cause = "its best trial has not been checked on fresh seeds" if run.trials else "it has not begun"
        notes.append(f"{name} is left out: {cause}.")
    elif run.verdict:
        notes.append(f"{name} is a search, and counts by the fresh seeds of {name_of(run.verdict.winner)}.")
    return trial


def _environment(trial: TrialRecord) -> str:
    options = dict(trial.setting("env.kwargs") or {})
    if limit := trial.setting("env.max_t"):
        options["max_t"] = limit
    for which in ("eval", "test"):
        if (changes := trial.setting(f"meta.{which}_env")) is not None:
            changed = by_path(changes) if changes else {"episodes": "own"}
            options |= {f"{which} {path.removeprefix('kwargs.')}": value for path, value in changed.items()}
    written = ", ".join(f"{key}={_exact(value)}" for key, value in sorted(options.items()))
    return str(trial.setting("env.name", "Unknown")) + (f" ({written})" if options else "")


def _settings(trial: TrialRecord) -> dict[str, Any]:
    settings = {
        path: value
        for path, value in by_path(trial.spec).items()
        if path.startswith(("agent.", "env.")) and path != "agent.name" and not path.startswith(_TASK)
    }
    settings = {path: value for path, value in settings.items() if (path, value) != ("agent.algorithm.kwargs", {})}
    shared = ("meta.distributed", "meta.max_session") if trial.one_model else ()
    own = {key: trial.setting(f"meta.{key}") for key in ("hooks", "stop", "objective")}
    if Objective.model_validate(own["objective"] or {}).usual:
        del own["objective"]
    settings |= by_path({"meta": {key: value for key, value in own.items() if value}}) if any(own.values()) else {}
    return settings | {path: trial.setting(path) for path in shared}


def _name_methods(groups: list[Group]) -> None:
    """Split one algorithm's groups by the keys that differ within an environment.

    Keys that differ only between environments split nothing, since defaults and tuning follow the environment.
    """
    paths = list(
        dict.fromkeys(
            path
            for environment in dict.fromkeys(group.environment for group in groups)
            for path in differing([group.settings for group in groups if group.environment == environment])
        )
    )
    if _RULE not in paths and _RULE in differing([group.settings for group in groups]):
        paths.append(_RULE)
    variants: dict[str, list[Group]] = {}
    for group in groups:
        variants.setdefault(json.dumps([group.settings.get(path) for path in paths]), []).append(group)
    algorithm, firsts, short = groups[0].algorithm, [members[0] for members in variants.values()], short_names(paths)
    by_value = [", ".join(f"{short[path]}={setting(one.settings.get(path))}" for path in paths) for one in firsts]
    by_name = [str(one.trials[0].setting("name")) for one in firsts]
    by_folder = [one.trials[0].folder.path.name for one in firsts]
    by_number = [f"variant {number}" for number in range(1, len(firsts) + 1)]
    namings = [by_value, by_name, by_folder, by_number] if len(paths) <= 2 else [by_name, by_folder, by_number]
    names = next(naming for naming in namings if len(set(naming)) == len(firsts))
    for name, members in zip(names, variants.values(), strict=True):
        for group in members:
            group.method = f"{algorithm} ({name})" if name else algorithm


def _exact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
