"""Runs of one game that have played each other: the table of pairs, the ratings, and what follows from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from statistics import fmean, variance
from typing import NamedTuple

import pandas as pd

from slm_lab.lib.estimates import LEVEL, Estimate, Gap, Spread, judge
from slm_lab.lib.games import Record, anchor_among, pooled
from slm_lab.lib.ratings import RESAMPLES, Rating, find_cycle, fit_ratings, mean_rating
from slm_lab.lib.stats import Interval
from slm_lab.report.games.section import STAKES
from slm_lab.report.words import and_list, at_most, counted, number, or_list

_MOST_RIVALS = 4  # that a sentence names


@dataclass(frozen=True, eq=False)
class Player:
    """One seed of a method, or a fixed opponent."""

    name: str
    method: str | None = None  # a fixed opponent has none
    learns: bool = False
    samples: bool = False


class Match(NamedTuple):
    """The games of two players, from the side of the first."""

    record: Record
    mean_return: float


class Standing(NamedTuple):
    """A row of the ratings."""

    name: str
    kind: str  # "method", "seed" or "opponent"
    rating: Interval
    remark: str = ""

    @property
    def ends(self) -> str:
        _, low, high = self.rating
        return "" if low is None or high is None or low == high else f"{low:z,.0f} to {high:z,.0f}"

    @property
    def points(self) -> str:
        return f"{self.rating.mean:z,.0f}"


@dataclass(eq=False)
class Tournament:
    """`matches` has each pair of seeds in both orders, and each seed against each fixed opponent."""

    game: str
    matches: dict[tuple[Player, Player], Match]
    method_note: str  # which weights played, and how many games
    has_stakes: bool = False

    def __repr__(self) -> str:
        return f"<Tournament: {self.outcome}>"

    @cached_property
    def opponents(self) -> list[Player]:
        return list(dict.fromkeys(other for _, other in self.matches if other.method is None))

    @cached_property
    def methods(self) -> dict[str, list[Player]]:
        """Returns each method's seeds. The best rated come first."""
        seeds: dict[str, list[Player]] = {}
        for player in dict.fromkeys(player for player, _ in self.matches):
            seeds.setdefault(str(player.method), []).append(player)
        return dict(sorted(seeds.items(), key=lambda item: -self._mean_rating(item[1]).value))

    @property
    def players(self) -> list[Player]:
        return [player for seeds in self.methods.values() for player in seeds]

    @cached_property
    def standings(self) -> list[Standing]:
        """Returns each method followed by its seeds, and then the fixed opponents."""
        rows = []
        for method, seeds in self.methods.items():
            remark = counted(len(seeds), "seed") if seeds[0].learns else "rule-based"
            rows.append(Standing(method, "method", self._method_interval(seeds), remark))
            rows += [Standing(seed.name, "seed", self._ratings[seed].interval) for seed in seeds if seed.learns]
        for opponent in self.opponents:
            remark = "a fixed opponent, rated 0 by definition" if opponent is self._anchor else "a fixed opponent"
            rows.append(Standing(opponent.name, "opponent", self._ratings[opponent].interval, remark))
        return rows

    @property
    def ratings(self) -> pd.DataFrame:
        """Returns a row for each method, each of its seeds and each fixed opponent."""
        rows = [(row.name, row.kind, *row.rating) for row in self.standings]
        return pd.DataFrame(rows, columns=["name", "kind", "rating", "low", "high"], dtype=object)

    @property
    def pairs(self) -> pd.DataFrame:
        """Returns a row for each player against each other one. A score counts a draw as half a win."""
        rows = [
            (player.name, other.name, record.games, *record, record.score, mean_return)
            for (player, other), (record, mean_return) in self.matches.items()
        ]
        return pd.DataFrame(rows, columns=["player", "against", "games", *Record._fields, "score", "return"])

    @cached_property
    def cycle(self) -> list[str]:
        """Returns the names of players who each beat the next, ending with the first again. There may be none."""
        return [player.name for player in find_cycle(self._results)]

    @property
    def outcome(self) -> str:
        """Returns who leads, how it did against each other method, and whether the pairs form a cycle."""
        leader, *rest = self.methods
        if len(self.players) == 1:
            sentences = [f"{leader} is rated by its games against the fixed opponents alone."]
        elif not rest:
            sentences = [f"These players are all seeds of {leader}."]
        elif self.has_stakes:
            leader, *rest = sorted(self.methods, key=lambda method: -self._return_against_others(method))
            mean = number(self._return_against_others(leader))
            sentences = [
                f"{leader} has the highest mean return against the other methods, {mean}. This lead is not tested."
            ]
        else:
            sentences = [self._verdict(leader, rest)]
        for other in rest[:_MOST_RIVALS]:
            record, mean_return = self._between(leader, other)
            paid = f", and a mean return of {number(mean_return)}" if self.has_stakes else ""
            sentences.append(f"It has {record.against(other)}{paid}.")
        if self.cycle:
            beats = ", which beats ".join(self.cycle[1:])
            sentences.append(f"The results form a cycle, which ratings cannot show: {self.cycle[0]} beats {beats}.")
        return " ".join(sentences)

    @property
    def notes(self) -> list[str]:
        notes = [self.method_note]
        if self.has_stakes:
            notes.append(STAKES)
        greedy = [method for method, seeds in self.methods.items() if seeds[0].learns and not seeds[0].samples]
        if greedy:
            names = and_list(at_most(_MOST_RIVALS, greedy))
            notes.append(
                f"These methods act greedily: {names}. If the game is deterministic, two greedy players repeat the "
                "same game."
            )
        return notes

    @cached_property
    def _results(self) -> dict[tuple[Player, Player], Record]:
        """Returns each pair's record once."""
        results: dict[tuple[Player, Player], Record] = {}
        for (player, other), match in self.matches.items():
            if (other, player) not in results:
                results[player, other] = match.record
        return results

    @cached_property
    def _anchor(self) -> Player:
        by_name = {opponent.name: opponent for opponent in self.opponents}
        return by_name[anchor_among(by_name)]

    @cached_property
    def _ratings(self) -> dict[Player, Rating]:
        return fit_ratings(self._results, self._anchor)

    def _mean_rating(self, seeds: Sequence[Player]) -> Rating:
        return mean_rating([self._ratings[seed] for seed in seeds])

    def _seed_spreads(self, seeds: Sequence[Player]) -> list[Spread]:
        if not seeds[0].learns:
            return []
        values = [self._ratings[seed].value for seed in seeds]
        return [Spread(variance(values) / len(values) if len(values) > 1 else 0.0, len(values), of_seeds=True)]

    def _method_interval(self, seeds: Sequence[Player]) -> Interval:
        """Returns an interval over both seeds and games. A trained method with one seed has no interval."""
        rating = self._mean_rating(seeds)
        if not seeds[0].learns:
            return rating.interval
        if len(seeds) < 2:
            return Interval(rating.value, None, None)
        of_games = Spread(float(rating.resampled.var()), RESAMPLES, of_seeds=False)
        spreads = [*self._seed_spreads(seeds), of_games]
        margin = math.hypot(*(Estimate(rating.value, [spread]).margin(LEVEL) for spread in spreads))
        return Interval(rating.value, rating.value - margin, rating.value + margin)

    def _gaps(self) -> dict[tuple[str, str], Gap]:
        """Returns the gaps between the methods' ratings, judged together."""
        estimates = {}
        for method, other in combinations(self.methods, 2):
            first = self._mean_rating(self.methods[method])
            second = self._mean_rating(self.methods[other])
            spreads = [*self._seed_spreads(self.methods[method]), *self._seed_spreads(self.methods[other])]
            spreads.append(Spread(float((first.resampled - second.resampled).var()), RESAMPLES, of_seeds=False))
            estimates[method, other] = Estimate(first.value - second.value, spreads)
        return dict(zip(estimates, judge(list(estimates.values())), strict=True))

    def _verdict(self, leader: str, rest: list[str]) -> str:
        gaps = self._gaps()
        top = self.standings[0]
        lead = f"{leader} has the highest rating, {top.points}" + (f" (95% interval {top.ends})" if top.ends else "")
        tied = [other for other in rest if not gaps[leader, other].is_shown]
        if not tied:
            return f"{lead}, and is significantly better than {'every other method' if len(rest) > 1 else rest[0]}."
        names = or_list(at_most(_MOST_RIVALS, tied))
        if all(gaps[leader, other].interval.low is None for other in tied):
            return f"{lead}, but there are too few seeds to compare it with {names}."
        return f"{lead}, but is not significantly better than {names}."

    def _between(self, method: str, other: str) -> Match:
        matches = [self.matches[pair] for pair in product(self.methods[method], self.methods[other])]
        return Match(pooled(match.record for match in matches), fmean(match.mean_return for match in matches))

    def _return_against_others(self, method: str) -> float:
        return fmean(self._between(method, other).mean_return for other in self.methods if other != method)
