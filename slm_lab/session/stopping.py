"""Whether a session should finish before its last frame."""

from typing import Any, Literal

from slm_lab.lib.objective import Metrics
from slm_lab.spec.meta import MetaKeys, StopKeys

Reason = Literal["reach", "patience", "seconds", "hook"]


class Stopping:
    """Decides when a session stops early. It keeps facts, so that a resume under other rules can decide afresh."""

    def __init__(self, meta: MetaKeys) -> None:
        self.rules = meta.stop or StopKeys()
        self.objective = meta.objective
        self.latest: dict[str, float] = {}
        self.since_best = 0  # evaluations
        self.halted_under: dict[str, Any] | None = None  # the rules when a hook asked to stop

    def evaluated(self, figures: Metrics, improved: bool) -> None:
        self.latest = dict(figures)
        self.since_best = 0 if improved else self.since_best + 1

    def halt(self) -> None:
        self.halted_under = self.rules.model_dump()

    def reason(self, seconds: float) -> Reason | None:
        rules = self.rules
        if self.halted_under == rules.model_dump():
            return "hook"
        if rules.reach is not None and self.objective.rank_of(self.latest) >= self.objective.rank(rules.reach):
            return "reach"
        if rules.patience and self.since_best >= rules.patience:
            return "patience"
        return "seconds" if self.out_of_time(seconds) else None

    def out_of_time(self, seconds: float) -> bool:
        return self.rules.seconds is not None and seconds >= self.rules.seconds

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self.latest, "since_best": self.since_best, "halted_under": self.halted_under}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
