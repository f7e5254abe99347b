"""The metrics of a game against a named opponent. Reports use these too, so this imports nothing heavy."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

RANDOM = "random"  # the opponent that takes any allowed action
VERSUS = "vs_"  # and an opponent's name: the return against it
OUTCOMES = ("wins", "draws", "losses")


class Record(NamedTuple):
    """Counts of games. With several rivals, a game is split among the outcomes."""

    wins: float = 0
    draws: float = 0
    losses: float = 0

    @property
    def games(self) -> int:
        return round(sum(self))

    @property
    def score(self) -> float:
        """The share of the points, with a draw as half."""
        return (self.wins + self.draws / 2) / sum(self)

    @property
    def reversed(self) -> "Record":
        """The other side's record."""
        return Record(self.losses, self.draws, self.wins)

    @property
    def brief(self) -> str:
        return "-".join(map(_written, self))

    def against(self, opponent: str) -> str:
        return f"{self} of {self.games:,} against {opponent}"

    def __str__(self) -> str:
        nouns = zip(map(_written, self), ("win", "draw", "loss"), OUTCOMES, strict=True)
        return ", ".join(f"{count} {one if count == '1' else several}" for count, one, several in nouns)


def outcome_metric(outcome: str, opponent: str) -> str:
    return f"{outcome}_{VERSUS}{opponent}"


def metrics_against(opponent: str) -> list[str]:
    return [VERSUS + opponent, *(outcome_metric(outcome, opponent) for outcome in OUTCOMES)]


def result_against(opponent: str, own_return: float, rival_returns: list[float]) -> dict[str, float]:
    """Returns one game's metrics. An outcome is the share of the rivals that had a lower, equal or higher return."""
    wins = sum(own_return > rival for rival in rival_returns)
    losses = sum(own_return < rival for rival in rival_returns)
    draws = len(rival_returns) - wins - losses
    shares = [count / len(rival_returns) for count in (wins, draws, losses)]
    return dict(zip(metrics_against(opponent), [own_return, *shares], strict=True))


def game_metrics(opponents: Iterable[str]) -> list[str]:
    return [name for opponent in opponents for name in metrics_against(opponent)]


def records_in(means: Mapping[str, float], opponents: Collection[str], games: float) -> dict[str, Record]:
    """Returns the record against each opponent, from the mean metrics of `games` that were shared among them."""
    records = {}
    for opponent in opponents:
        names = [outcome_metric(outcome, opponent) for outcome in OUTCOMES]
        if all(name in means for name in names):
            records[opponent] = Record(*(round(means[name] * games / len(opponents), 3) for name in names))
    return records


def pooled(records: Iterable[Record]) -> Record:
    return Record(*map(sum, zip(*records, strict=True)))


def anchor_among(opponents: Collection[str]) -> str:
    """Returns the name of the opponent whose rating is pinned at 0."""
    return RANDOM if RANDOM in opponents else next(iter(opponents))


def _written(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")
