"""Version 4's two ways to ask for several runs: `spec_params`, and job files."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from slm_lab.lib.errors import InputError, SpecError, match_name
from slm_lab.spec.raw import RawSpec, error_context, fill, find_file, load_raw_spec, variables_in
from slm_lab.spec.text.reader import read_file
from slm_lab.spec.text.syntax import is_repeat, refuse_repeats

MAX_RUNS = 1_000


def expand(raw: RawSpec) -> list[RawSpec]:
    """One raw for each combination of `spec_params`, leaving out the variables that `--set` has filled."""
    key = match_name("spec_params", raw.body)
    if key is None:
        return [raw]
    body = {name: value for name, value in raw.body.items() if name != key}
    lists = raw.body[key]
    if not isinstance(lists, dict) or not all(isinstance(values, list) and values for values in lists.values()):
        with error_context(raw.origin):
            raise SpecError("spec_params", 'should give each variable a list of values, as in {"env": ["CartPole-v1"]}')
    unfilled = set(variables_in(body))
    names = [name for name in lists if name in unfilled]
    if prod(len(lists[name]) for name in names) > MAX_RUNS:
        with error_context(raw.origin):
            raise SpecError("spec_params", f"stands for more than {MAX_RUNS:,} runs. Use a search.")
    combinations = product(*(map(str, lists[name]) for name in names))
    return [
        replace(raw, name="_".join([raw.name, *values]), body=fill(body, dict(zip(names, values, strict=True))))
        for values in combinations
    ]


def read_job(file: str, sets: Sequence[str]) -> list[tuple[RawSpec, str]] | None:
    """The raw_specs and modes of `{spec_file: {spec_name: mode}}`, or None if the file is not of that form."""
    path = find_file(file)
    with error_context(file):
        contents = read_file(path)
        if not (isinstance(contents, dict) and contents and all(map(_is_list_of_modes, contents.items()))):
            return None
        refuse_repeats(contents)
        return [
            (load_raw_spec(_beside(path, spec_file), str(name), sets), mode)
            for spec_file, modes in contents.items()
            for name, mode in modes.items()
        ]


def _is_list_of_modes(entry: tuple[Any, Any]) -> bool:
    file, modes = entry
    listed = isinstance(modes, dict) and bool(modes) and all(isinstance(mode, str) for mode in modes.values())
    return "." in str(file) and (listed or is_repeat(modes))


def _beside(job: Path, name: str) -> Path:
    """A job's spec file: beside the job, as from the folder above it, or wherever any spec file is looked for."""
    for folder in (job.parent, job.parent / "..", job.parent / "../slm_lab/spec"):
        if (folder / name).is_file():
            return folder / name
    return find_file(name)


def single(raw: RawSpec) -> RawSpec:
    first, *others = expand(raw)
    if others:
        raise InputError(
            f"{raw.name} stands for {1 + len(others)} runs. Choose one by setting its spec_params variables."
        )
    return first
