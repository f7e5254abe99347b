"""Elo ratings, fitted all at once by maximum likelihood (Bradley and Terry 1952), so the order of games has no say."""

import math
from collections.abc import Hashable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from slm_lab.lib.games import Record
from slm_lab.lib.stats import CONFIDENCE, Interval

RESAMPLES = 500
_POINTS = 400 / math.log(10)  # in one unit of log-odds
Results = Mapping[tuple[Any, Any], Record]  # of the first player of each pair, against the second


class Rating(NamedTuple):
    value: float
    resampled: np.ndarray  # [RESAMPLES], which line up with those of the other players of its fit

    @property
    def interval(self) -> Interval:
        tail = (1 - CONFIDENCE) / 2
        low, high = np.quantile(self.resampled, [tail, 1 - tail]).tolist()
        return Interval(self.value, low, high)


def fit_ratings(results: Results, pinned: Hashable, seed: int = 0) -> dict[Any, Rating]:
    """Rates players who are all linked by games to `pinned`, which has 0.

    A draw is half a win. Each pair gets one virtual draw, so that a player who never loses has a finite rating.
    The resamples are a bootstrap over each pair's games.
    """
    from scipy import sparse  # here, since every report imports this module, and few rate players

    players = list(dict.fromkeys([pinned, *(player for pair in results for player in pair)]))
    numbers = {player: number for number, player in enumerate(players)}
    identity = sparse.eye_array(len(players), format="csr")[:, 1:]  # the pinned player has no unknown
    firsts = [numbers[first] for first, _ in results]
    seconds = [numbers[second] for _, second in results]
    design = identity[firsts] - identity[seconds]

    counts = np.array(list(results.values()), float)  # [pairs, outcomes]
    games = counts.sum(axis=1, keepdims=True).round()
    # Half a win and half a loss are added here too, or every resample of a clean sweep would be one.
    chances = counts + np.array([0.5, 0, 0.5])
    chances /= chances.sum(axis=1, keepdims=True)
    drawn = np.random.default_rng(seed).multinomial(games[:, 0].astype(int), chances, (RESAMPLES, len(counts)))
    points = np.concatenate([counts[None], drawn]) @ [1, 0.5, 0]

    shares = (points.T + 0.5) / (games + 1)  # [pairs, 1 + RESAMPLES]
    best = _most_likely(design, shares[:, :1], games + 1, np.zeros((len(players) - 1, 1)))
    resampled = _most_likely(design, shares[:, 1:], games + 1, best)
    resampled += best - np.median(resampled, axis=1, keepdims=True)  # they have had virtual games twice over
    ratings = _POINTS * np.vstack([np.zeros(1 + RESAMPLES), np.hstack([best, resampled])])
    return {player: Rating(float(row[0]), row[1:]) for player, row in zip(players, ratings, strict=True)}


def find_cycle(results: Results) -> list[Any]:
    """Returns players who each beat the next beyond chance, and end with the first again. There may be none."""
    from scipy import stats

    level = (1 - CONFIDENCE) / max(len(results), 1)
    beaten_by: TopologicalSorter[Any] = TopologicalSorter()
    for (first, second), (wins, _, losses) in results.items():
        if 2 * stats.binom.cdf(round(min(wins, losses)), round(wins + losses), 0.5) < level:  # the sign test
            winner, loser = (first, second) if wins > losses else (second, first)
            beaten_by.add(loser, winner)
    try:
        beaten_by.prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def mean_rating(ratings: Sequence[Rating]) -> Rating:
    value = float(np.mean([rating.value for rating in ratings]))
    return Rating(value, np.mean([rating.resampled for rating in ratings], axis=0))


def _most_likely(design: Any, shares: np.ndarray, games: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Returns the players' log-odds for each column of `shares`. `design` turns them into each pair's gap."""
    from scipy import optimize, special

    expected = special.expit(design @ start)
    unit = (abs(design).T @ (games * expected * (1 - expected))) ** -0.5  # in which the loss is about round
    shape = (len(start), shares.shape[1])

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        gaps = design @ (start + unit * steps.reshape(shape))
        loss = games * (np.logaddexp(0, gaps) - shares * gaps)
        gradient = unit * (design.T @ (games * (special.expit(gaps) - shares)))
        return loss.sum(), gradient.ravel()

    options = {"ftol": 0, "gtol": 1e-7 if shape[1] == 1 else 1e-2}  # a resample may be a 100th of its spread out
    fit = optimize.minimize(loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(start + unit * fit.x.reshape(shape))
