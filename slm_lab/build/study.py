"""The checked spec of each cell of a study."""

from dataclasses import replace
from typing import Any, NamedTuple

from slm_lab.build.device import Machine
from slm_lab.build.kept_defaults import KeptDefaults
from slm_lab.build.plan import Plan, make_plan
from slm_lab.build.resolve import resolve, with_traits
from slm_lab.build.scoring import UNLIKE, scored_like, scoring_notice, task_changes
from slm_lab.lib.errors import SpecError
from slm_lab.spec.legacy import Translation
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec
from slm_lab.spec.study import Design, read_design


class Checked(NamedTuple):
    spec: Spec
    plan: Plan


def read_study(raw: RawSpec) -> Design:
    """Returns a spec's design. Where that lists no environments, its one environment is labelled with its name."""
    design = read_design(raw)
    if "" not in design.envs:
        return design
    with design.naming(design.baseline, ""):
        name = resolve(design.raw_for(design.baseline, ""), seed=0).env.name
    return replace(design, envs={name: {}})


def written_meta(design: Design, variant: str, env: str) -> dict[str, Any]:
    """Returns a cell's `meta` block as the study gives it, with no defaults."""
    return Translation(design.raw_for(variant, env).body).meta


class Cells:
    """Resolves and checks the spec of each variant on each environment, so that all are scored like the baseline."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.kept_defaults = KeptDefaults()
        self._baselines: dict[str, Spec] = {}

    def resolve(self, variant: str, env: str, seed: int | None, seeds: int | None = None) -> Spec:
        with self.design.naming(variant, env):
            raw = self.design.raw_for(variant, env).with_values({"meta.max_session": seeds} if seeds else {})
            return self.kept_defaults.resolve(raw, seed)

    def check(
        self,
        variant: str,
        env: str,
        spec: Spec,
        parallel: int | None = None,
        machine: Machine | None = None,
        thorough: bool = False,
    ) -> Checked:
        with self.design.naming(variant, env):
            self._refuse_other_scoring(variant, env, spec)
            baseline = self._baseline(env, spec.meta.random_seed)
            spec = scored_like(spec, baseline)
            paths = task_changes(spec, baseline, "train")
            if paths:
                spec = spec.with_notices(scoring_notice(paths, "the baseline's"))
            spec = with_traits(spec, thorough)
            plan = make_plan(spec, parallel=parallel, machine=machine)
            return Checked(plan.fix_threads(spec), plan)

    def _baseline(self, env: str, seed: int | None) -> Spec:
        if env not in self._baselines:
            self._baselines[env] = self.resolve(self.design.baseline, env, seed)
        return self._baselines[env]

    def _refuse_other_scoring(self, variant: str, env: str, spec: Spec) -> None:
        """Refuses a cell scored unlike the baseline. It compares resolved specs, since a variable can reach any key."""
        meta = spec.meta
        first = self._baseline(next(iter(self.design.envs)), meta.random_seed).meta
        baseline = self._baseline(env, meta.random_seed)
        is_mean = self.design.score == "mean"
        if is_mean and (meta.test_env is not None or meta.stop or not meta.eval_frequency):
            hint = "so it needs meta.eval_frequency and cannot be used with meta.test_env or meta.stop"
            raise SpecError("study.score", f"mean averages the evaluations over all of training, {hint}")
        same_length = spec.env.max_frame == baseline.env.max_frame
        cuts = [written_meta(self.design, name, env).get("eval_max_t") for name in (variant, self.design.baseline)]
        differs = {
            "random_seed": meta.random_seed != first.random_seed,
            "eval_seed": meta.eval_seed != first.eval_seed,
            "objective": meta.objective.aim != first.objective.aim,
            "eval_frequency": is_mean and same_length and meta.eval_frequency != baseline.meta.eval_frequency,
            "eval_max_t": cuts[0] != cuts[1] and meta.eval_max_t != baseline.meta.eval_max_t,
        }
        for key, is_different in differs.items():
            if is_different:
                raise SpecError(f"meta.{key}", UNLIKE)
