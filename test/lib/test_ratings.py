from itertools import pairwise

import numpy as np
import pytest

from slm_lab.lib.games import Record, records_in
from slm_lab.lib.ratings import find_cycle, fit_ratings

THREE_QUARTERS = Record(74, 1, 24)  # with the virtual draw, 75 points of 100


def values(results, pinned):
    return {player: rating.value for player, rating in fit_ratings(results, pinned).items()}


def test_three_quarters_of_the_points_is_191_and_leads_add_up():
    results = {("a", "b"): THREE_QUARTERS, ("c", "b"): THREE_QUARTERS.reversed}
    assert values(results, "c") == pytest.approx({"a": 381.70, "b": 190.85, "c": 0}, abs=0.01)


def test_a_draw_is_half_and_a_sweep_is_finite():
    assert values({("a", "b"): Record(50, 49, 0)}, "b")["a"] == pytest.approx(190.85, abs=0.01)
    sweep = fit_ratings({("a", "b"): Record(100, 0, 0)}, "b")["a"].interval
    assert sweep.mean == pytest.approx(400 * np.log10(201)) and 500 < sweep.low < 750


def test_pairs_weigh_by_their_games():
    """At the maximum of the likelihood, each player is expected to get the points that it got."""
    results = {("a", "b"): Record(900, 0, 100), ("b", "c"): Record(3, 2, 5), ("a", "c"): Record(20, 20, 60)}
    ratings = values(results, "c")
    games = {"b": 1001, "c": 101}
    expected = sum(count / (1 + 10 ** ((ratings[other] - ratings["a"]) / 400)) for other, count in games.items())
    assert expected == pytest.approx(900.5 + 30.5)


def test_a_cycle_has_equal_ratings_and_is_found_only_beyond_chance():
    pairs = [("paper", "rock"), ("scissors", "paper"), ("rock", "scissors")]
    cycle = dict.fromkeys(pairs, THREE_QUARTERS)
    assert list(values(cycle, "rock").values()) == pytest.approx([0, 0, 0], abs=1e-3)
    found = find_cycle(cycle)
    assert set(pairwise(found)) == set(pairs)
    assert find_cycle(dict.fromkeys(pairs, Record(55, 0, 45))) == []
    assert find_cycle(cycle | {pairs[0]: THREE_QUARTERS.reversed}) == []


def test_the_interval_is_that_of_the_binomial_and_repeats():
    results = {("a", "b"): Record(750, 0, 250)}
    mean, low, high = fit_ratings(results, "b")["a"].interval
    margin = 1.96 * 400 / np.log(10) / np.sqrt(1000 * 0.75 * 0.25)
    assert (mean - low, high - mean) == pytest.approx((margin, margin), rel=0.15)
    assert fit_ratings(results, "b")["a"].interval == (mean, low, high)


def test_a_record_in_words():
    means = {"wins_vs_random": 0.925, "draws_vs_random": 0.05, "losses_vs_random": 0.025}
    record = records_in(means, ["random", "other"], 80)["random"]
    assert record.against("random") == "37 wins, 2 draws, 1 loss of 40 against random"
