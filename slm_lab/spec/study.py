"""The `study` block: variants by environments."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

from slm_lab.lib.errors import SpecError, match_name
from slm_lab.spec.blocks import block_at, refuse_unknown_keys
from slm_lab.spec.jobs import single
from slm_lab.spec.raw import RawSpec, error_context, fill, variables_in

MOST_CELLS = 2000
MOST_RUNS = 100_000
_LONGEST_NAME = 200
Changes = dict[str, dict[str, Any]]  # by name, values at dotted paths
_COMMON = {
    "meta.random_seed": "variants and environments share their seeds",
    "meta.eval_seed": "variants and environments share their seeds",
    "meta.max_session": "variants and environments share their seeds",
    **{f"meta.objective.{key}": "a study scores one objective" for key in ("metric", "goal", "subject_to")},
    "study": "a study cannot change itself",
}


@dataclass(frozen=True)
class Design:
    """The variants and environments of a study, and the spec that they change."""

    raw: RawSpec  # without its study block
    variants: Changes  # the baseline first
    envs: Changes
    score: Literal["final", "mean"] = "final"

    @property
    def baseline(self) -> str:
        return next(iter(self.variants))

    @property
    def cells(self) -> list[tuple[str, str]]:
        """Every pair of a variant and an environment."""
        return [(variant, env) for env in self.envs for variant in self.variants]

    def written(self, seed: int, seeds: int) -> dict[str, Any]:
        """Returns the study as the contents of a spec file, with its seed and its number of seeds fixed."""
        body = self.raw.with_values({"meta.random_seed": seed, "meta.max_session": seeds}).body
        return {self.raw.name: body | {"study": {"variants": self.variants, "envs": self.envs, "score": self.score}}}

    def raw_for(self, variant: str, env: str) -> RawSpec:
        """Returns a cell's raw spec. The variant's values go in last, so they win."""
        raw = replace(self.raw, origin="")
        variables = {}
        for values in (self.envs[env], self.variants[variant]):
            raw = raw.with_values({path: value for path, value in values.items() if "." in path})
            variables.update({name: _text(value) for name, value in values.items() if "." not in name})
        return replace(raw, body=fill(raw.body, variables))

    @contextmanager
    def naming(self, variant: str, env: str) -> Iterator[None]:
        """Names the file and a cell in any input error."""
        cell = f"the variant '{variant}' on '{env}'" if env else f"the variant '{variant}'"
        with error_context(self.raw.origin), error_context(cell):
            yield

    def refuse_if_too_large(self, seeds: int) -> None:
        cells = len(self.variants) * len(self.envs)
        if cells > MOST_CELLS or cells * seeds > MOST_RUNS:
            size = f"{cells:,} cells (variants times environments) and {cells * seeds:,} sessions"
            raise SpecError("study", f"has {size}, and the limits are {MOST_CELLS:,} and {MOST_RUNS:,}")


def has_study(raw: RawSpec) -> bool:
    return raw.body.get("study") is not None


def read_design(raw: RawSpec) -> Design:
    """Reads the `study` block. Where it lists no environments, the design has one whose label is empty."""
    with error_context(raw.origin):
        raw = single(raw)
        if not has_study(raw):
            example = '{"variants": {"PPO": {}, "short": {"agent.algorithm.training_epoch": 2}}}'
            raise SpecError("study", f"is missing. Give the spec a block such as {example}.")
        body = dict(raw.body)
        block = block_at(body.pop("study"), "study")
        refuse_unknown_keys(block, "study", ("variants", "envs", "score"))
        score = match_name(block.get("score", "final"), ("final", "mean"))
        if score is None:
            raise SpecError("study.score", "should be final, or mean for the mean of all of a seed's evaluations")
        variables = variables_in([body, block])
        variants = _read_changes(block.get("variants"), "study.variants", variables)
        fixed = {"meta.test_env": "variants are scored on the same data"}
        envs: Changes = {"": {}}
        if block.get("envs") is not None:
            envs = _read_changes(_labelled(block["envs"]), "study.envs", variables)
            fixed["env.name"] = "study.envs chooses the environments"
        for name, values in variants.items():
            _refuse_fixed_keys(values, f"study.variants.{name}", fixed)
        design = Design(replace(raw, body=body), variants, envs, "mean" if score == "mean" else "final")
        design.refuse_if_too_large(1)
        return design


def cell_name(index: int, variant: str, env: str) -> str:
    """Returns the name of a cell's folder. The index keeps apart names that differ only in what is left out."""
    parts = (re.sub(r"[^A-Za-z0-9.=+-]+", "_", text)[:40].strip("_.") for text in (variant, env))
    return "_".join(filter(None, [str(index), *parts]))


def _labelled(envs: Any) -> Any:
    """Turns a list of environment names into a block that labels each with its name."""
    if not isinstance(envs, list):
        return envs
    for i, name in enumerate(envs):
        if not isinstance(name, str):
            example = '{"long": {"env.name": "CartPole-v1", "env.max_t": 1000}}'
            raise SpecError(
                f"study.envs.{i}",
                f"should be a name. To set other keys too, give each environment a label, as in {example}.",
            )
    if len(set(envs)) < len(envs):
        raise SpecError("study.envs", "names an environment twice")
    return {name: {"env.name": name} for name in envs}


def _read_changes(block: Any, path: str, variables: list[str]) -> Changes:
    if not (isinstance(block, Mapping) and block):
        raise SpecError(path, 'should map names to the values that each sets, as in {"mine": {"env.num_envs": 4}}')
    for name, values in block.items():
        if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
            raise SpecError(path, f"{name[:40]!r} should be a line of 1 to {_LONGEST_NAME} printable characters")
        if not isinstance(values, Mapping | None):
            raise SpecError(f"{path}.{name}", "should map dotted paths to values, or be {} to change nothing")
        for key in values or {}:
            if "." not in key and key not in variables:
                raise SpecError(f"{path}.{name}.{key}", "give a whole path, such as agent.algorithm.gamma")
        _refuse_fixed_keys(values or {}, f"{path}.{name}", _COMMON)
    return {name: dict(values or {}) for name, values in block.items()}


def _refuse_fixed_keys(values: Mapping[str, Any], path: str, reasons: Mapping[str, str]) -> None:
    for key in values:
        for fixed, reason in reasons.items():
            path_set = key.strip().lower()
            holds_the_aim = path_set == "meta.objective" and fixed.startswith(path_set)
            if holds_the_aim or f"{path_set}.".startswith(f"{fixed}."):
                raise SpecError(f"{path}.{key}", f"cannot be set here, since {reason}")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
