"""Version 4's two ways to ask for several runs: `spec_params`, and job files."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from slm_lab.lib.errors import InputError, SpecError
from slm_lab.spec.raw import RawSpec, error_context, fill, find_file, load_raw_spec, variables_in
from slm_lab.spec.text.reader import read_file
from slm_lab.spec.text.syntax import is_repeat, refuse_repeats

MAX_RUNS = 1_000


def expand(raw: RawSpec) -> list[RawSpec]:
    """Returns one spec for each combination of `spec_params`, leaving out the variables that `--set` has filled."""
    if "spec_params" not in raw.body:
        return [raw]
    body = dict(raw.body)
    lists = body.pop("spec_params")
    with error_context(raw.origin):
        if not isinstance(lists, dict) or not all(isinstance(values, list) and values for values in lists.values()):
            raise SpecError("spec_params", 'should give each variable a list of values, as in {"env": ["CartPole-v1"]}')
        unfilled = set(variables_in(body))
        names = [name for name in lists if name in unfilled]
        if prod(len(lists[name]) for name in names) > MAX_RUNS:
            raise SpecError("spec_params", f"expands to more than {MAX_RUNS:,} runs. Use a search.")
    specs = []
    for values in product(*(map(str, lists[name]) for name in names)):
        variables = dict(zip(names, values, strict=True))
        specs.append(replace(raw, name="_".join([raw.name, *values]), body=fill(body, variables)))
    return specs


def read_job(file: str, sets: Sequence[str]) -> list[tuple[RawSpec, str]] | None:
    """Returns the specs and modes of `{spec_file: {spec_name: mode}}`, or None if the file is not of that form."""
    path = find_file(file)
    with error_context(file):
        contents = read_file(path)
        if not (isinstance(contents, dict) and contents and all(map(_is_job_entry, contents, contents.values()))):
            return None
        refuse_repeats(contents)
        jobs = []
        for spec_file, modes in contents.items():
            for name, mode in modes.items():
                jobs.append((load_raw_spec(_find_spec_file(path, spec_file), str(name), sets), mode))
        return jobs


def _is_job_entry(file: Any, modes: Any) -> bool:
    has_modes = isinstance(modes, dict) and bool(modes) and all(isinstance(mode, str) for mode in modes.values())
    return "." in str(file) and (has_modes or is_repeat(modes))


def _find_spec_file(job: Path, name: str) -> Path:
    """Finds a spec file beside the job file, then from the folder above it, then wherever any spec is looked for."""
    for folder in (job.parent, job.parent / "..", job.parent / "../slm_lab/spec"):
        if (folder / name).is_file():
            return folder / name
    return find_file(name)


def single(raw: RawSpec) -> RawSpec:
    """Returns the spec with its `spec_params` filled in, and refuses a spec that stands for several runs."""
    specs = expand(raw)
    if len(specs) > 1:
        raise InputError(f"{raw.name} expands to {len(specs)} runs. Choose one by setting its spec_params variables.")
    return specs[0]
