"""What a sweep measured, and what follows from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from slm_lab.lib.estimates import Gap, Sample, difference, judge
from slm_lab.lib.objective import RETURN
from slm_lab.lib.stats import Interval
from slm_lab.report.records import metric_heading
from slm_lab.report.subject import Constraint, Subject
from slm_lab.report.words import and_list, as_written, at_most, number, short_names
from slm_lab.runs.samples import policy_sample

Setting = tuple[int, ...]  # for each swept key, the place of its value


class Axis(NamedTuple):
    """A swept key."""

    key: str
    values: list[Any]

    @property
    def numbers(self) -> list[float] | None:
        return self.values if all(type(value) in (int, float) for value in self.values) else None


class Entrant(NamedTuple):
    """One run's policy, as a sweep evaluates it."""

    name: str
    weights: str
    subject: Subject
    learns: bool
    trained_on: dict[str, Any]  # the swept keys' values in its run, where those are known


@dataclass(eq=False)
class Row:
    """One policy at one setting."""

    entrant: Entrant
    setting: Setting
    samples: dict[str, Sample] = field(default_factory=dict)  # of the return and each metric
    result: dict[str, Any] = field(default_factory=dict)  # as `slm-lab eval --json` has them
    error: str | None = None

    @classmethod
    def measured(cls, entrant: Entrant, setting: Setting, result: dict[str, Any], spec: Mapping[str, Any]) -> "Row":
        values = {RETURN: result["returns"], **result["episode_metrics"]}
        return cls(entrant, setting, {name: policy_sample(values[name], spec, name) for name in values}, result)

    def interval(self, metric: str) -> Interval | None:
        return self.samples[metric].interval if metric in self.samples else None

    @property
    def objective(self) -> Interval | None:
        return self.interval(self.entrant.subject.metric)

    @property
    def constraints(self) -> list[Constraint]:
        means = {name: sample.interval.mean for name, sample in self.samples.items()}
        return [] if self.error else self.entrant.subject.constraints(means)

    def constraint_on(self, metric: str) -> Constraint | None:
        return next((constraint for constraint in self.constraints if constraint.metric == metric), None)

    @property
    def broken(self) -> list[str]:
        return [constraint.metric for constraint in self.constraints if not constraint.is_kept]


@dataclass(eq=False)
class Sweep:
    """Every policy has a row for every setting. All have one objective, though their constraints may differ."""

    axes: list[Axis]
    entrants: list[Entrant]
    rows: list[Row]
    episodes: int
    seed: int
    task: str  # the environment in words, apart from the swept keys
    notes: list[str] = field(default_factory=list)  # warnings

    @property
    def subject(self) -> Subject:
        return max((entrant.subject for entrant in self.entrants), key=lambda each: bool(each.objective.subject_to))

    @cached_property
    def constrained(self) -> list[str]:
        return list(dict.fromkeys(name for entrant in self.entrants for name in entrant.subject.objective.subject_to))

    @cached_property
    def metrics(self) -> list[str]:
        """Returns the objective's metric, those with constraints, and then the others."""
        measured = [name for row in self.rows for name in row.samples]
        return list(dict.fromkeys([self.subject.metric, *self.constrained, *measured]))

    @property
    def episode_word(self) -> str:
        """Returns "greedy episode" or "sampled episode" if all the policies act alike, and otherwise "episode"."""
        policies = {row.result["policy"] for row in self.rows if row.result}
        return f"{policies.pop()} episode" if len(policies) == 1 else "episode"

    @property
    def who_samples(self) -> str:
        """Returns a sentence that names the policies that sample their actions, if others are greedy."""
        policies = {row.entrant.name: row.result["policy"] for row in self.rows if row.result}
        names = [name for name, policy in policies.items() if policy == "sampled"]
        if len(names) in (0, len(policies)):
            return ""
        return f"Actions are sampled for {and_list(names)}, and greedy for the rest."

    @cached_property
    def short_keys(self) -> list[str]:
        return list(short_names([axis.key for axis in self.axes]).values())

    @cached_property
    def _by_place(self) -> dict[tuple[str, Setting], Row]:
        return {(row.entrant.name, row.setting): row for row in self.rows}

    def row(self, entrant: Entrant, setting: Setting) -> Row:
        return self._by_place[entrant.name, setting]

    def rows_of(self, entrant: Entrant) -> list[Row]:
        return [row for row in self.rows if row.entrant is entrant]

    def values_at(self, setting: Setting) -> list[Any]:
        return [axis.values[place] for axis, place in zip(self.axes, setting, strict=True)]

    def words_for(self, setting: Setting) -> str:
        values = zip(self.short_keys, self.values_at(setting), strict=True)
        return " and ".join(f"{key} {as_written(value)}" for key, value in values)

    def trained_place(self, entrant: Entrant, axis: Axis) -> int | None:
        """Returns the place among a key's values of the one that a policy was trained on."""
        is_there = axis.key in entrant.trained_on and entrant.trained_on[axis.key] in axis.values
        return axis.values.index(entrant.trained_on[axis.key]) if is_there else None

    def is_as_trained(self, row: Row) -> bool:
        """Tells whether every swept key has the value that the row's policy was trained on."""
        return bool(self.axes) and row.setting == tuple(self.trained_place(row.entrant, axis) for axis in self.axes)

    @cached_property
    def changes(self) -> dict[Row, Gap]:
        """Returns each row's gap in the objective to its policy's training setting, paired by episode."""
        metric = self.subject.metric
        homes = {row.entrant.name: row for row in self.rows if self.is_as_trained(row) and row.objective}
        rows = [row for row in self.rows if row.objective and homes.get(row.entrant.name, row) is not row]
        estimates = [difference(row.samples[metric], homes[row.entrant.name].samples[metric]) for row in rows]
        return dict(zip(rows, judge(estimates), strict=True))

    def verdict(self, row: Row) -> str:
        gap = self.changes[row]
        if not gap.is_shown:
            return "not shown"
        if self.subject.sign * gap.mean < 0:
            return "worse"
        return "breaks a constraint" if row.broken else "better"

    def outcome(self, entrant: Entrant) -> str:
        """Returns where a policy's objective is worst, where it breaks a constraint, and where it failed."""
        rows = self.rows_of(entrant)
        means = {row: row.objective.mean for row in rows if row.objective}
        sentences = []
        if means:
            ranked = sorted(means, key=lambda row: self.subject.sign * means[row])
            home = next(filter(self.is_as_trained, means), None)
            start = home or ranked[-1]
            worst = ranked[0]
            why = ("as trained" if entrant.learns else "as in its run") if home else "where it is best"
            sentences.append(
                f"Its {self.subject.name} is {number(means[start])} at {self.words_for(start.setting)}, {why}."
            )
            if means[worst] != means[start]:
                sentences.append(f"It is worst at {self.words_for(worst.setting)}, with {number(means[worst])}.")
            elif len(means) > 1:
                sentences.append("It is no worse at any other setting.")
        played = [row for row in rows if not row.error]
        constraints = entrant.subject.objective.subject_to if played else {}
        for metric, bounds in constraints.items():
            broken = [row for row in played if metric in row.broken]
            where = f"is broken at {self._places(broken)}" if broken else "is kept wherever it was measured"
            sentences.append(f"The constraint {metric} {bounds} {where}.")
        if len(played) < len(rows):
            sentences.append(f"It could not be evaluated at {self._places([row for row in rows if row.error])}.")
        return " ".join(sentences)

    def _places(self, rows: Sequence[Row]) -> str:
        if len(rows) > 1 and len(rows) * len(self.entrants) == len(self.rows):
            return "every setting"
        if len(self.axes) == 1:
            values = [as_written(self.values_at(row.setting)[0]) for row in rows]
            return f"{self.short_keys[0]} {and_list(at_most(8, values))}"
        return "; ".join(at_most(3, [self.words_for(row.setting) for row in rows]))

    @property
    def table(self) -> pd.DataFrame:
        """Returns a row for each run and setting. `mean`, `low` and `high` are the objective's."""
        records = []
        for row in self.rows:
            values = zip(self.axes, self.values_at(row.setting), strict=True)
            record: dict[str, Any] = {"run": row.entrant.name} | {axis.key: as_written(value) for axis, value in values}
            record |= dict(zip(("mean", "low", "high"), row.objective or (None,) * 3, strict=True))
            record |= {"objective": self.subject.metric, "episodes": self.episodes}
            for metric in self.metrics:
                interval = row.interval(metric)
                record[metric_heading(metric)] = interval.mean if interval else None
            record["constraints_kept"] = not row.broken if row.constraints else None
            records.append(record | {"as_trained": self.is_as_trained(row) if self.axes else None, "error": row.error})
        return pd.DataFrame(records)
