"""The `study` block: variants by environments, and the spec of each cell."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from slm_lab.build import Machine, Plan, make_plan
from slm_lab.lib.errors import SpecError, match_name
from slm_lab.spec.blocks import block_at, only
from slm_lab.spec.jobs import single
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, error_context, fill, variables_in
from slm_lab.spec.resolve import examined, resolve

MOST_CELLS, MOST_RUNS, _LONGEST_NAME = 2000, 100_000, 200
Changes = dict[str, dict[str, Any]]  # by name, values at dotted paths
_COMMON = {
    "meta.random_seed": "variants and environments share their seeds",
    "meta.max_session": "variants and environments share their seeds",
    "meta.objective": "a study scores one objective",
    "study": "a study cannot change itself",
}


class Checked(NamedTuple):
    spec: Spec
    plan: Plan


@dataclass(frozen=True)
class Design:
    raw: RawSpec  # without its study block
    variants: Changes  # the baseline first
    envs: Changes
    score: Literal["final", "mean"] = "final"
    _baselines: dict[str, Spec] = field(default_factory=dict, init=False, compare=False)

    @property
    def cells(self) -> list[tuple[str, str]]:
        """Each variant and environment."""
        return [(variant, env) for env in self.envs for variant in self.variants]

    def written(self, seed: int, seeds: int) -> dict[str, Any]:
        body = self.raw.with_values({"meta.random_seed": seed, "meta.max_session": seeds}).body
        return {self.raw.name: body | {"study": {"variants": self.variants, "envs": self.envs, "score": self.score}}}

    def resolve(self, variant: str, env: str, seed: int | None, seeds: int | None = None) -> Spec:
        """The variant's values go in last, so they win."""
        with (
            error_context(self.raw.origin),
            error_context(f"the variant '{variant}'" + (f" on '{env}'" if env else "")),
        ):
            raw, changes = replace(self.raw, origin=""), (self.envs[env], self.variants[variant])
            for values in changes:
                raw = raw.with_values({path: value for path, value in values.items() if "." in path})
            variables = {name: _text(value) for values in changes for name, value in values.items() if "." not in name}
            raw = replace(raw, body=fill(raw.body, variables))
            return resolve(raw.with_values({"meta.max_session": seeds} if seeds else {}), seed)

    def check(
        self,
        variant: str,
        env: str,
        spec: Spec,
        parallel: int | None = None,
        machine: Machine | None = None,
        thorough: bool = False,
    ) -> Checked:
        with error_context(self.raw.origin), error_context(f"the variant '{variant}' on '{env}'"):
            self._refuse_other_scoring(env, spec)
            spec = examined(spec, thorough)
            return Checked(spec, make_plan(spec, parallel=parallel, machine=machine))

    def _refuse_other_scoring(self, env: str, spec: Spec) -> None:
        """By what a cell has come to, since a variable can reach any key."""
        for place in dict.fromkeys([next(iter(self.envs)), env]):
            if place not in self._baselines:
                self._baselines[place] = self.resolve(next(iter(self.variants)), place, spec.meta.random_seed)
        first, baseline, own = self._baselines[next(iter(self.envs))].meta, self._baselines[env], spec.meta
        if self.score == "mean" and (own.test_env is not None or own.stop or not own.eval_frequency):
            hint = "so it needs meta.eval_frequency, and takes no meta.test_env or meta.stop"
            raise SpecError("study.score", f"mean is of evaluations all through training, {hint}")
        same = {
            "random_seed": own.random_seed == first.random_seed,
            "objective": own.objective == first.objective,
            "test_env": own.test_env == baseline.meta.test_env,
            "metrics": all(own.metrics.get(name) == baseline.meta.metrics.get(name) for name in own.objective.names),
            "eval_frequency": self.score == "final"
            or own.eval_frequency == baseline.meta.eval_frequency
            or spec.env.max_frame != baseline.env.max_frame,
            "eval_max_t": own.eval_max_t == baseline.meta.eval_max_t
            or spec.source.time_limit != baseline.source.time_limit,
        }
        if key := next((key for key, agrees in same.items() if not agrees), None):
            raise SpecError(f"meta.{key}", "differs from the baseline's, so their scores could not be compared")

    def refuse_if_too_large(self, seeds: int) -> None:
        cells = len(self.variants) * len(self.envs)
        if cells > MOST_CELLS or cells * seeds > MOST_RUNS:
            size = f"{cells:,} cells and {cells * seeds:,} runs"
            raise SpecError("study", f"makes {size}, and the limits are {MOST_CELLS:,} and {MOST_RUNS:,}")


def has_study(raw: RawSpec) -> bool:
    return raw.body.get(match_name("study", raw.body) or "") is not None


def read_study(raw: RawSpec) -> Design:
    with error_context(raw.origin):
        raw = single(raw)
        if not has_study(raw):
            example = '{"variants": {"PPO": {}, "short": {"agent.algorithm.training_epoch": 2}}}'
            raise SpecError("study", f"is missing. Give the spec a block such as {example}.")
        body = dict(raw.body)
        block = block_at(body.pop(match_name("study", body) or ""), "study")
        only(block, "study", ("variants", "envs", "score"))
        if (score := match_name(block.get("score", "final"), ("final", "mean"))) is None:
            raise SpecError("study.score", "should be final, or mean for the mean of all of a seed's evaluations")
        variables = variables_in([body, block])
        variants = _changes(block.get("variants"), "study.variants", variables)
        given = block.get("envs")
        envs = {"": {}} if given is None else _changes(_labelled(given), "study.envs", variables)
        for name, values in variants.items():
            _refuse(values, f"study.variants.{name}", {"meta.test_env": "variants are scored on the same data"})
            if given is not None:
                _refuse(values, f"study.variants.{name}", {"env.name": "study.envs chooses the environments"})
        design = Design(replace(raw, body=body), variants, envs, "mean" if score == "mean" else "final")
        design.refuse_if_too_large(1)
    if given is None:
        design = replace(design, envs={design.resolve(next(iter(variants)), "", 0).env.name: {}})
    return design


def cell_name(index: int, variant: str, env: str) -> str:
    """For its folder and files. The index keeps apart names that differ only in what is left out."""
    parts = (re.sub(r"[^A-Za-z0-9.=+-]+", "_", text)[:40].strip("_.") for text in (variant, env))
    return "_".join(filter(None, [str(index), *parts]))


def _labelled(envs: Any) -> Any:
    if not isinstance(envs, list):
        return envs
    for i, name in enumerate(envs):
        if not isinstance(name, str):
            example = '{"long": {"env.name": "CartPole-v1", "env.max_t": 1000}}'
            raise SpecError(f"study.envs.{i}", f"should be a name. To set more, label each one, as in {example}.")
    if len(set(envs)) < len(envs):
        raise SpecError("study.envs", "names an environment twice")
    return {name: {"env.name": name} for name in envs}


def _changes(block: Any, path: str, variables: list[str]) -> Changes:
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
        _refuse(values or {}, f"{path}.{name}", _COMMON)
    return {name: dict(values or {}) for name, values in block.items()}


def _refuse(values: Mapping[str, Any], path: str, reasons: Mapping[str, str]) -> None:
    for key in values:
        for fixed, reason in reasons.items():
            if f"{key.strip().lower()}.".startswith(f"{fixed}."):
                raise SpecError(f"{path}.{key}", f"cannot be set here, since {reason}")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
