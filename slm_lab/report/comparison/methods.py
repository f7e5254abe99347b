"""Run folders sorted into methods and environments."""

import json
import os
import zlib
from collections.abc import Collection, Sequence
from typing import Any

import pydash

from slm_lab.lib.errors import InputError
from slm_lab.lib.keys.differences import by_path
from slm_lab.lib.notices import LAST_CUT
from slm_lab.lib.objective import Objective
from slm_lab.lib.tasks import task_of, with_changes
from slm_lab.report.comparison.comparison import Comparison
from slm_lab.report.comparison.groups import SeedGroup, scored_seeds
from slm_lab.report.comparison.task_code import task_code
from slm_lab.report.games.opponents import identities
from slm_lab.report.outcome import added_seeds, chosen_trial
from slm_lab.report.records import TrialRecord
from slm_lab.report.words import and_list, counted, setting, short_names, trial_name
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.kept_data import digests
from slm_lab.runs.pins import digest_of

_TASK = ("env.name", "env.kwargs", "env.wrappers", "env.max_t", "env.agent_side")
_RULE = "agent.algorithm.policy"


def read_comparison(folders: Sequence[RunFolder]) -> Comparison:
    reader = _Reader()
    for folder in folders:
        reader.read(folder)
    groups = reader.merged_groups()
    if not groups:
        raise InputError(" ".join(["there is nothing to compare.", *reader.notes]))
    _name_methods(groups)
    objective = _common_objective(groups, reader.notes)
    for group in groups:
        group.metric = objective.metric
    return Comparison(groups, objective, reader.notes)


def differing(specs: Sequence[dict[str, Any]]) -> list[str]:
    """Returns the paths on which flat specs do not all agree."""
    paths = dict.fromkeys(path for spec in specs for path in spec)
    return [path for path in paths if any(spec.get(path) != specs[0].get(path) for spec in specs)]


class _Reader:
    """Reads runs into groups, with notes on whatever is left out or may mislead."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._runs: list[tuple[SeedGroup, str]] = []  # each with the label that its study gives its environment
        # For each set of files, the first run that had each version, with the digests of that version.
        self._versions: dict[str, list[tuple[str, dict[str, str]]]] = {}
        # For each environment, the first run that had each version of its code.
        self._task_code: dict[str, dict[frozenset[str], str]] = {}

    def read(self, folder: RunFolder) -> None:
        """Reads a run, or each cell of a study."""
        run = folder.read_summary()
        if run.earlier_seeds:
            seeds = run.study.seeds if run.study else len(run.trials[0].sessions)
            self.notes += [f"{folder.path.name}: {note}" for note in added_seeds(run, seeds)]
        if not run.study:
            self._read_run(folder)
            return
        cells = [cell for cell in run.study.cells if folder.cell(cell.folder).summary.exists()]
        if len(cells) < len(run.study.cells):
            missing = counted(len(run.study.cells) - len(cells), "variant-environment pair")
            self.notes.append(f"{folder.path.name} has no results for {missing}.")
        trials = [TrialRecord(folder.cell(cell.folder)) for cell in cells]
        environments = {cell.folder: _task(trial, trial.agent_side) for cell, trial in zip(cells, trials, strict=True)}
        for cell in cells:
            labels = {other.env for other in cells if environments[other.folder] == environments[cell.folder]}
            label = f" [{cell.env}]" if len(labels) > 1 else ""
            self._read_run(folder.cell(cell.folder), folder.path.name, cell.variant, label)

    def merged_groups(self) -> list[SeedGroup]:
        """Returns a group for each spec on each environment, which holds the seeds of all its runs."""
        agent_side = {name for run, _ in self._runs for name in run.trial.agent_side}
        limits: dict[str, set[int]] = {}
        names = _environment_names([run.trial for run, _ in self._runs], agent_side)
        for (run, _), name in zip(self._runs, names, strict=True):
            run.environment = name
            self._separate_edited_tasks(run, agent_side)
            run.settings = _settings(run.trial, agent_side)
            limits.setdefault(run.environment, set()).add(_cut(run.trial))
        groups: dict[str, SeedGroup] = {}
        for run, label in self._runs:
            summary = run.trial.folder.read_summary()
            if len(limits[run.environment]) > 1 and any(kind.startswith(LAST_CUT) for kind in summary.warnings):
                run.environment += f" cut at {_cut(run.trial):,} steps"
            run.environment += label
            self._separate_versions(run)
            run.game = run.environment
        self._separate_opponents()
        for run, _ in self._runs:
            group = groups.setdefault(json.dumps([run.environment, run.settings, run.method], sort_keys=True), run)
            if group is not run:
                self._merge(run, group)
        return list(groups.values())

    def _read_run(self, folder: RunFolder, study: str = "", variant: str = "", label: str = "") -> None:
        run = folder.read_summary()
        name = folder.path.name
        self.notes += [f"Warning from {name}: {text}" for text in run.warnings.values()]
        trial = chosen_trial(run, folder)
        if trial is None:
            cause = "its best trial has not been checked on fresh seeds" if run.trials else "it has not begun"
            self.notes.append(f"{name} is left out: {cause}.")
            return
        if run.verdict:
            self.notes.append(
                f"{name} is a search. Its score is that of {trial_name(run.verdict.winner)}, retrained on fresh seeds."
            )
        seeds = scored_seeds(trial, self.notes)
        if seeds:
            group = SeedGroup(variant, "", [trial], seeds, study=study)
            self._runs.append((group, label))

    def _merge(self, run: SeedGroup, group: SeedGroup) -> None:
        name = run.trial.folder.path.name
        repeated = run.seeds.keys() & group.seeds.keys()
        if repeated:
            self.notes.append(f"{name} repeats {counted(len(repeated), 'seed')} of the same spec, counted once.")
        if any(run.seeds[key].metrics(run.stage) != group.seeds[key].metrics(run.stage) for key in repeated):
            self.notes.append(
                f"Warning: {name} has different scores on the repeated seeds. The earlier run's scores are used."
            )
        group.trials.append(run.trial)
        group.seeds = run.seeds | group.seeds

    def _separate_edited_tasks(self, run: SeedGroup, agent_side: Collection[str]) -> None:
        name = run.trial.folder.path.name
        versions = self._task_code.setdefault(run.environment, {})
        code = task_code(run.trial, agent_side)
        versions.setdefault(code, name)
        if code != next(iter(versions)):
            run.environment += f" with the code of {versions[code]}"
            self.notes.append(f"{name} used different environment code, so it counts as another environment.")

    def _separate_opponents(self) -> None:
        """Makes each set of opponents of a game another environment."""
        for game, runs in pydash.group_by([run for run, _ in self._runs], lambda run: run.game).items():
            alike = pydash.group_by(runs, lambda run: json.dumps(identities(run.trial), sort_keys=True))
            if len(alike) == 1:
                continue
            self.notes.append(f"The runs of {game} had different opponents, and each set counts as an environment.")
            names = [and_list(list(members[0].trial.opponents)) or "itself" for members in alike.values()]
            for number, (name, members) in enumerate(zip(names, alike.values(), strict=True), 1):
                version = f" (set {number})" if names.count(name) > 1 else ""
                for run in members:
                    run.environment += f" against {name}{version}"

    def _separate_versions(self, run: SeedGroup) -> None:
        """Counts changed data as another environment and a changed rule as another method. Other edits only warn."""
        folder = run.trial.folder
        name = folder.path.name
        version, files = self._version(f"data {run.environment}", name, digests(folder.code))
        if version:
            run.environment += f" with the data of {version}"
            self.notes.append(f"{name} used different data in {files}, so it counts as another environment.")
        code = {str(path.relative_to(folder.code)): digest_of(path) for path in folder.code.rglob("*.py")}
        _, files = self._version(f"code {run.environment}", name, code)
        if files:
            self.notes.append(f"Warning: {name} had different code in {files} than the first run on its environment.")
        rule = run.settings.get(_RULE)
        if rule:
            file = os.path.normpath(str(rule).rpartition(":")[0])
            version, _ = self._version(f"rule {rule}", name, {file: code[file]} if file in code else {})
            run.settings[_RULE] = f"{rule} of {version}" if version else rule

    def _version(self, subject: str, name: str, files: dict[str, str]) -> tuple[str, str]:
        """Returns the name of the first run that had this run's version of the files, and some files that changed.

        `files` has a digest of each. Both are empty for the first version of a subject. A file that either run lacks
        is not compared.
        """
        versions = self._versions.setdefault(subject, [])
        changed = [[file for file in files if theirs.get(file, files[file]) != files[file]] for _, theirs in versions]
        if all(changed):
            versions.append((name, files))
            changed.append([])
        index = changed.index([])
        return (versions[index][0], ", ".join(changed[0][:5])) if index else ("", "")


def _cut(trial: TrialRecord) -> int:
    """Returns the length at which the trial's evaluations cut an episode."""
    settled = [session.eval_limit for session in trial.summary.sessions if session.eval_limit]
    return min(settled, default=trial.setting("meta.eval_max_t"))


def _common_objective(groups: list[SeedGroup], notes: list[str]) -> Objective:
    """Returns the metric and direction that every run has, or else the return. Constraints stay with each method."""
    metric = groups[0].trial.objective.metric
    aims = [
        (group.trial.objective.metric, group.trial.objective.goal, group.trial.setting(["meta", "metrics", metric]))
        for group in groups
    ]
    lacking = [
        group for group in groups if not any(metric in seed.metrics(group.stage) for seed in group.seeds.values())
    ]
    if any(aim != aims[0] for aim in aims):
        notes.append("The runs have different objectives, so they are compared by their return.")
    elif lacking:
        notes.append(f"No episode of {lacking[0].method} reported {metric}, so the runs are compared by their return.")
    else:
        return Objective(metric=metric, goal=groups[0].trial.objective.goal)
    return Objective()


def _task(trial: TrialRecord, agent_side: Collection[str]) -> tuple[str, list[str]]:
    """Returns the name of the task that a trial is scored on, and the settings that change what a score means."""
    written = sorted(
        f"{path.removeprefix('kwargs.')}={json.dumps(value, ensure_ascii=False, sort_keys=True)}"
        for path, value in _options(trial.scored_env, agent_side).items()
    )
    if trial.tested:
        written.append("test episodes")
    return str(trial.scored_env.get("name", "Unknown")), written


def _environment_names(trials: Sequence[TrialRecord], agent_side: Collection[str]) -> list[str]:
    """Returns a name for each trial's task, with only the settings that tell it from the others of that name."""
    tasks = [_task(trial, agent_side) for trial in trials]
    common: dict[str, set[str]] = {}
    for name, settings in tasks:
        common[name] = common.get(name, set(settings)) & set(settings)
    names = []
    for name, settings in tasks:
        telling = [_shortened(setting) for setting in settings if setting not in common[name]]
        names.append(f"{name} ({', '.join(telling)})" if telling else name)
    return names


def _shortened(text: str) -> str:
    """Returns a text that fits a heading, and still differs from any other."""
    if len(text) <= 60:
        return text
    return f"{text[:48]}… {zlib.crc32(text.encode(errors='backslashreplace')):08x}"


def _options(env: dict[str, Any], agent_side: Collection[str]) -> dict[str, Any]:
    """Returns the arguments, the wrappers and the time limit that a task has, by their paths in `env`."""
    task = task_of(env, agent_side)
    options = {f"kwargs.{name}": value for name, value in task["kwargs"].items()}
    if task["wrappers"]:
        options["wrappers"] = [wrapper if wrapper.get("kwargs") else wrapper["name"] for wrapper in task["wrappers"]]
    if task["max_t"]:
        options["max_t"] = task["max_t"]
    return options


def _settings(trial: TrialRecord, agent_side: Collection[str]) -> dict[str, Any]:
    """Returns the values that shape learning and acting, by dotted path."""
    settings = {}
    for path, value in by_path(trial.spec).items():
        ignored = path == "agent.name" or path.startswith(_TASK) or (path, value) == ("agent.algorithm.kwargs", {})
        if path.startswith(("agent.", "env.")) and not ignored:
            settings[path] = value
    settings |= _env_settings(trial, agent_side)
    meta_paths = ["meta.hooks", "meta.stop"]
    if not trial.objective.is_default:
        meta_paths.append("meta.objective")
    for path in filter(trial.setting, meta_paths):
        settings |= by_path(trial.setting(path), path)
    if not trial.learns:
        settings.pop("meta.objective.enforce", None)
    settings["meta.eval_sample"] = trial.learns and trial.samples  # it is how the agent acts, and no part of the task
    if trial.one_model:
        settings |= {path: trial.setting(path) for path in ("meta.distributed", "meta.max_session")}
    return settings


def _env_settings(trial: TrialRecord, agent_side: Collection[str]) -> dict[str, Any]:
    """Returns the agent's own arguments and wrappers, and where training and evaluation are not on the scored task."""
    training = trial.setting("env") or {}
    stages = {"env": training}
    if trial.tested:  # its evaluations then choose the weights
        stages["meta.eval_env"] = with_changes(training, trial.setting("meta.eval_env"))
    scored = _options(trial.scored_env, agent_side) | {"name": trial.scored_env.get("name")}
    settings: dict[str, Any] = {}
    for stage, env in stages.items():
        options = _options(env, ()) | {"name": env.get("name")}
        changed = [key for key in options | scored if options.get(key) != scored.get(key)]
        settings |= {f"{stage}.{key}": options.get(key, "default") for key in changed}
        scored = options  # so that a setting which both stages have is named once
    return settings


def _name_methods(groups: list[SeedGroup]) -> None:
    """Names runs after their algorithm. A study's cells keep their variant's name, unless that is taken."""
    by_study = pydash.group_by(groups, lambda group: group.study)
    runs = by_study.pop("", [])
    for algorithm, members in pydash.group_by(runs, lambda run: run.trial.algorithm or "Unknown").items():
        _name_variants(algorithm, members)
    taken = {(run.method, run.environment) for run in runs}
    for study, cells in by_study.items():
        if any((cell.method, cell.environment) in taken for cell in cells):
            for cell in cells:
                cell.method += f" ({study})"
        taken |= {(cell.method, cell.environment) for cell in cells}


def _name_variants(algorithm: str, groups: list[SeedGroup]) -> None:
    """Splits one algorithm's groups by the keys that differ within an environment.

    Keys that differ only between environments split nothing, since defaults and tuning follow the environment.
    """
    paths: list[str] = []
    for members in pydash.group_by(groups, lambda group: group.environment).values():
        paths += [path for path in differing([group.settings for group in members]) if path not in paths]
    if _RULE not in paths and _RULE in differing([group.settings for group in groups]):
        paths.append(_RULE)
    variants = pydash.group_by(groups, lambda group: json.dumps([group.settings.get(path) for path in paths]))
    firsts = [members[0] for members in variants.values()]
    short = short_names(paths)
    set_values = [{path: group.settings.get(path) for path in paths} for group in firsts]
    if algorithm == "Scripted":  # one rule's argument means nothing to another
        set_values = [{path: value for path, value in values.items() if value is not None} for values in set_values]
    by_value = [", ".join(f"{short[path]}={setting(values[path])}" for path in values) for values in set_values]
    by_name = [str(group.trial.setting("name")) for group in firsts]
    by_folder = [group.trial.folder.path.name for group in firsts]
    by_number = [f"variant {number}" for number in range(1, len(firsts) + 1)]
    namings = [by_value, by_name, by_folder, by_number] if len(paths) <= 2 else [by_name, by_folder, by_number]
    names = next(naming for naming in namings if len(set(naming)) == len(firsts))
    for name, members in zip(names, variants.values(), strict=True):
        for group in members:
            group.method = f"{algorithm} ({name})" if name else algorithm
