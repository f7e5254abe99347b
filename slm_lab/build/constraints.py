"""Which of the objective's constraints affect training, and why the others only select checkpoints."""

from slm_lab.algorithm.constraints.limit import Limit
from slm_lab.build.budget import longest_episode
from slm_lab.build.pairings import FEATURES
from slm_lab.env.metrics import MetricKeys
from slm_lab.lib.errors import SpecError
from slm_lab.lib.objective import SUCCESS
from slm_lab.memory.on_policy import OnPolicySegmentReplay
from slm_lab.spec.agent.reader import overrides_of
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Spec

# The `pairings.FEATURES` with which constraints cannot affect training, each with the reason.
OBSTACLES = {
    "several agents": "a metric cannot be attributed to a single agent",
    "a dataset": "the logged steps have no costs",
    "workers or actors": "each process would have a separate Lagrange multiplier",
    "a distributed trial": "each session would have a separate Lagrange multiplier",
    "policy_lag": "the cost advantage is not corrected for data from older weights",
    "V-trace": "the cost advantage is not corrected for data from older weights",
}
_WHERE_COSTS_ENTER = {"estimate", "update_actor", "update_critics"}


def limits_of(spec: Spec) -> list[Limit]:
    """Returns the constraints that training works toward."""
    meta = spec.meta
    if not (meta.objective.enforce and spec.algorithm.cls.constraint):
        return []
    metrics = {SUCCESS: MetricKeys(reduce="last", default=0.0), **meta.metrics}
    limits = []
    for name, bounds in meta.objective.subject_to.items():
        if name in metrics:
            keys = metrics[name]
            default = 0.0 if keys.default is None and keys.reduce == "sum" else keys.default
            path = keys.path or name
            limits.append(Limit(name, bounds, path, keys.reduce, default, meta.eval_max_t, longest_episode(spec)))
    return limits


def can_train(meta: MetaKeys) -> bool:
    """Tells whether any constraint is one that a learner could train toward."""
    return meta.objective.enforce and any(name in (SUCCESS, *meta.metrics) for name in meta.objective.subject_to)


def with_enforcement(spec: Spec) -> Spec:
    """Turns `enforce` off if the spec cannot train under constraints, or refuses the spec if it set `enforce`."""
    objective = spec.meta.objective
    if not (objective.subject_to and objective.enforce and spec.algorithm.cls.has_nets):
        return spec
    obstacle = _obstacle(spec)
    if obstacle is None:
        trained = [limit.metric for limit in limits_of(spec)]
        others = [name for name in objective.subject_to if name not in trained]
        notices = [
            f"The constraint on {name} only selects checkpoints and does not affect training, because {name} is not in "
            "meta.metrics."
            for name in others
        ]
        return spec.with_notices(*notices)
    if "enforce" in objective.model_fields_set:
        raise SpecError(
            "meta.objective.enforce",
            f"is true, but {obstacle}. Set it to false to use the constraints only for selecting checkpoints.",
        )
    spec = spec.with_meta(objective=objective.model_copy(update={"enforce": False}))
    notice = f"The constraints only select checkpoints and do not affect training: {obstacle}."
    return spec.with_notices(notice)


def _obstacle(spec: Spec) -> str | None:
    """Returns why the spec cannot train under its constraints, or None if it can."""
    cls = spec.algorithm.cls
    keys = spec.algorithm.keys
    if not can_train(spec.meta):
        return "no constraint is on a metric in meta.metrics"
    if cls.constraint is None or keys.auxiliary_part:
        return f"{keys.name} cannot train under constraints (PPO and SAC can)"
    for feature, reason in OBSTACLES.items():
        if FEATURES[feature][1](spec):
            return f"with {feature}, {reason}"
    replaced = sorted(overrides_of(cls) & _WHERE_COSTS_ENTER)
    if replaced:
        return f"{keys.name} overrides {replaced[0]}, the method that adds the costs"
    if spec.memory.cls.whole_episodes:
        return f"{spec.memory.keys.name} keeps steps for later updates, when their cost advantages are out of date"
    if issubclass(spec.memory.cls, OnPolicySegmentReplay):
        return f"the rollouts of {spec.memory.keys.name} vary in length (those of OnPolicyBatchReplay do not)"
    if spec.memory.cls.changes_goals and keys.replayed_rewards() > 1:
        return "hindsight replay does not support n-step costs"
    if spec.env.life_loss_info:
        return "with env.life_loss_info, training episodes end earlier than the episodes that are evaluated"
    return None
