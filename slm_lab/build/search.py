"""A checked search: its dimensions, its trials and its budget."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from slm_lab.algorithm import ALGORITHMS
from slm_lab.build.kept_defaults import KeptDefaults
from slm_lab.build.plan import make_plan
from slm_lab.build.resolve import resolve, with_traits
from slm_lab.build.scoring import scored_like, scoring_notice, task_changes
from slm_lab.lib.errors import InputError, SpecError
from slm_lab.lib.keys.differences import overlaps
from slm_lab.lib.secrets import written_out
from slm_lab.process.user_code import code_for
from slm_lab.runs.samples import plays_itself
from slm_lab.spec.jobs import single
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, error_context
from slm_lab.spec.search_space import Dimension, read_dimensions
from slm_lab.spec.stored import paths_set_by

MOST_TRIALS = 10_000
_INDEPENDENT_TRIALS = 64  # run at once when no result affects another trial
# Before version 3 each trial had its own episodes. In version 1 it had its own task, and TPE had no constraints.
VERSION = 3
# SLM Lab's own specs search these, although nothing reads them.
_UNREAD = (
    *(f"agent.net.{key}" for key in ("lr", "lr_decay_frequency", "lr_anneal_timestep", "training_iter")),
    *(f"agent.algorithm.{key}" for key in ("clip_eps", "entropy_coef")),
)
_STEERING = ("meta.search_", "meta.max_trial", "meta.random_seed", "meta.test_env", "search")
_AIM = ("meta.objective.metric", "meta.objective.goal", "meta.objective.subject_to")
_SCORING = ("meta.eval_env", "meta.eval_max_t", "meta.eval_seed", "meta.eval_episodes")


@dataclass(frozen=True)
class Search:
    raw: RawSpec  # as written, since defaults may depend on the values that a trial gets
    base: Spec  # with nothing searched
    grid: list[Dimension]  # every combination of these is tried
    sampled: list[Dimension]
    trials: int
    notices: tuple[str, ...]
    kept_defaults: KeptDefaults = field(default_factory=KeptDefaults)
    version: int = VERSION

    @property
    def grid_size(self) -> int:
        return prod(dimension.steps or 1 for dimension in self.grid)

    @property
    def rungs(self) -> list[int]:
        """The frames at which trials are compared, and the worse ones stopped."""
        scheduler = self.base.meta.search_scheduler
        frames: list[int] = []
        while scheduler and len(frames) < 30:
            rung = round(scheduler.grace_period * scheduler.reduction_factor ** len(frames))
            if rung >= self.base.session_frames:
                break
            frames.append(rung)
        return frames

    @property
    def learns(self) -> bool:
        """Whether later trials' values follow from earlier trials' scores."""
        return bool(self.sampled) and self.base.meta.search_sampler == "tpe"

    @property
    def generation_size(self) -> int:
        """How many trials train together."""
        return self.base.meta.search_generation if self.learns or self.rungs else _INDEPENDENT_TRIALS

    @property
    def checked(self) -> int:
        """How many specs are retrained on fresh seeds, the unsearched one included."""
        best = min(self.base.meta.search_confirm.trials, self.trials)
        return best + bool(best)

    def raw_for(self, params: dict[str, Any]) -> RawSpec:
        blocks_first = sorted(params, key=lambda path: path.count("."))
        return replace(self.raw, origin="").with_values({path: params[path] for path in blocks_first})

    def spec_for(self, params: dict[str, Any], **meta: Any) -> Spec:
        raw = self.raw_for(params).with_values({f"meta.{key}": value for key, value in meta.items()})
        spec = self.kept_defaults.resolve(raw, self.base.meta.random_seed)
        return with_traits(spec if self.version == 1 else scored_like(spec, self.base))


def has_search(raw: RawSpec) -> bool:
    return bool(raw.body.get("search"))


def default_space(raw: RawSpec, base: Spec) -> dict[str, list[Any]]:
    """Returns the algorithm's own search block, without the keys that the spec sets."""
    written = paths_set_by(raw, base.spaces)
    space = base.algorithm.keys.search_space()
    return {key: values for key, values in space.items() if not overlaps(key.rpartition("__")[0], written)}


def read_search(raw: RawSpec, seed: int | None = None) -> Search:
    """Returns the checked search. Each dimension's extreme values are tried now, so that no trial fails on one."""
    with error_context(raw.origin):
        raw = single(raw)
        base = resolve(raw, seed)
        if not has_search(raw):
            raw = replace(raw, body=raw.body | {"search": default_space(raw, base)})
        dimensions = read_dimensions(raw.body["search"])
        _arrange(raw, base, dimensions)  # refuses a huge grid before any of its values is tried
        if base.auto_reason:
            raw, base = _with_one_algorithm(raw, base, dimensions)
        idle = [dimension for dimension in dimensions if not _is_read(dimension, raw, base)]
        if len(idle) == len(dimensions):
            raise SpecError(idle[0].key, "this key has no effect, so every trial would be the same")
        notices = []
        if idle:
            notices.append(
                f"These keys are not searched, because they have no effect: {', '.join(unread.path for unread in idle)}"
            )
        if base.meta.test_env is not None and not base.meta.search_confirm.trials:
            notices.append("meta.test_env is not used, because meta.search_confirm.trials is 0.")
        code = code_for(raw.folder)  # by now with the files that only some trials name
        searched = [dimension for dimension in dimensions if dimension not in idle]
        return replace(_arrange(replace(raw, code=code), replace(base, code=code), searched), notices=tuple(notices))


def read_new_search(raw: RawSpec) -> Search:
    """Returns a search that is yet to begin. Refuses one whose trials could not all be scored on one task."""
    search = read_search(raw)
    with error_context(raw.origin):
        paths = [dimension.path for dimension in search.grid + search.sampled if _changes_task(dimension, search)]
        objective = search.base.meta.search_objective
        if plays_itself(search.base.to_dict()) and "eval" not in objective:
            cause = f"{objective} is measured in training, where the self-play opponents improve along with the agent"
            raise SpecError("meta.search_objective", f"{cause}. Use late_eval_return.")
    notices = [scoring_notice(paths, "the unsearched spec's")] if paths else []
    return replace(search, notices=(*search.notices, *notices))


def _changes_task(dimension: Dimension, search: Search) -> bool:
    """Returns whether a dimension changes the task that is trained on. Refuses one that changes the scoring."""
    base = search.base
    if any(written_out([{dimension.path: value} for value in dimension.arguments])):
        raise SpecError(dimension.key, 'searched values are shown in reports. Write each secret as "secret:NAME".')
    if overlaps(dimension.path, _SCORING):
        raise SpecError(dimension.key, "this key decides how trials are scored, so it cannot be searched")
    if not overlaps(dimension.path, ["env", "meta.metrics"]):
        return False
    changes_task = False
    for value in dimension.trial_values():
        spec = resolve(search.raw_for({dimension.path: value}), base.meta.random_seed)
        try:
            scored_like(spec, base)
        except SpecError as error:
            raise SpecError(dimension.key, f"with the value {value!r}, {error}") from error
        changes_task |= bool(task_changes(spec, base, "train"))
    if changes_task and "eval" not in base.meta.search_objective:
        cause = f"{base.meta.search_objective} is measured in training, and {dimension.path} changes the training task"
        raise SpecError("meta.search_objective", f"{cause}. Use late_eval_return.")
    return changes_task


def _with_one_algorithm(raw: RawSpec, base: Spec, dimensions: list[Dimension]) -> tuple[RawSpec, Spec]:
    """Fixes the algorithm that `auto` chooses, so that a searched key gets no credit for a change of algorithm."""
    values = {dimension.path: dimension.trial_values()[-1] for dimension in dimensions}
    if overlaps("agent.algorithm.name", [path.lower() for path in values]):
        return raw, base
    spec = resolve(replace(raw, origin="").with_values(values))
    hindsight = {"agent.memory.name": spec.memory.keys.name} if spec.memory.cls.changes_goals else {}
    raw = raw.with_values({"agent.algorithm.name": spec.algorithm.keys.name} | hindsight)
    return raw, replace(resolve(raw, base.meta.random_seed), auto_reason=spec.auto_reason)


def _arrange(raw: RawSpec, base: Spec, dimensions: list[Dimension]) -> Search:
    """Divides the dimensions into a grid and sampled ones, and counts the trials."""
    whole_grid = base.meta.search_sampler == "grid"
    for dimension in dimensions:
        if whole_grid and dimension.steps is None:
            raise SpecError(
                dimension.key,
                "the grid sampler needs a list of values or a step. Use the choice space, or set meta.search_sampler "
                "to tpe.",
            )
    grid = [dimension for dimension in dimensions if whole_grid or dimension.space == "grid_search"]
    search = Search(raw, base, grid, [dimension for dimension in dimensions if dimension not in grid], 0, ())
    # As in version 4, each point of a grid is tried max_trial times, but the grid sampler tries it once.
    repeats = 1 if whole_grid else base.meta.max_trial or (10 if search.sampled else 1)
    trials = search.grid_size * repeats
    if trials > MOST_TRIALS:
        raise SpecError(
            "search",
            f"makes {trials:,} trials, and the limit is {MOST_TRIALS:,}. Use the choice space to sample the grid "
            "instead.",
        )
    return replace(search, trials=trials)


def _is_read(dimension: Dimension, raw: RawSpec, base: Spec) -> bool:
    """Returns whether a dimension has any effect. Refuses it if one of its extreme values gives an invalid spec."""
    path = dimension.path.lower()
    if path in _UNREAD and base.algorithm.keys.name in ALGORITHMS:
        return False
    if path.startswith(_STEERING) or overlaps(path, _AIM):
        raise SpecError(dimension.key, "this key controls the search, so it cannot be searched")
    outcomes = []
    values = dimension.trial_values()
    for value in values:
        try:
            spec = resolve(replace(raw, origin="").with_values({dimension.path: value}), base.meta.random_seed)
            if any(f"{path}.".startswith(f"{ignored}.") for ignored in spec.ignored):
                return False
            make_plan(spec)
        except InputError as error:
            raise SpecError(dimension.key, f"with the value {value!r}, {error}") from error
        outcomes.append(spec.to_dict())
    if len(set(map(repr, values))) > 1 and all(outcome == outcomes[0] for outcome in outcomes):
        raise SpecError(dimension.key, "changes nothing, because another key overrides it")
    return True
