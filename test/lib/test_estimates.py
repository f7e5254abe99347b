"""Intervals and verdicts, against SciPy's tests and in simulations whose truth is known."""

import numpy as np
import pytest
import scipy.stats

from slm_lab.lib import estimates
from slm_lab.lib.estimates import Sample, Score, difference, judge
from slm_lab.lib.stats import holm, mean_interval
from slm_lab.runs.samples import as_one_seed

DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "one in five fails": lambda rng, shape: rng.normal(rng.random(shape) < 0.8, 0.1),
    "all or nothing": lambda rng, shape: rng.integers(2, size=shape).astype(float),
}


def seeds(means, first=0, **options):
    """Each seed played episodes of its own."""
    return Sample([Score(seed, float(mean), seed) for seed, mean in enumerate(means, first)], **options)


def on_one_test(table, first=0, **options):
    """A row for each seed, and a column for each of the episodes that all played."""
    rows = enumerate(np.asarray(table, float).tolist(), first)
    return Sample([Score(seed, float(np.mean(row)), "test", row) for seed, row in rows], **options)


def gap(first, second):
    return judge([difference(first, second)])[0]


@pytest.mark.parametrize(("first", "size"), [(0, 8), (100, 8), (100, 13)])
def test_shared_seeds_get_the_paired_test_and_others_welchs(first, size):
    rng = np.random.default_rng(0)
    x, y = rng.normal(1, 1, 8), rng.normal(0, 3, size)
    theirs = scipy.stats.ttest_ind(x, y, equal_var=False) if first else scipy.stats.ttest_rel(x, y)
    ours = gap(seeds(x), seeds(y, first))
    assert (ours.p_value, *ours.interval[1:]) == pytest.approx((theirs.pvalue, *theirs.confidence_interval()))


def test_with_some_seeds_shared_the_gap_is_of_all_of_them_and_its_interval_holds():
    rng = np.random.default_rng(0)
    intervals = []
    for _ in range(600):
        x, y = rng.normal(0, 3, 10) + rng.normal(size=(2, 10))
        intervals.append(gap(seeds(x), seeds(y[:8])).interval)
        assert intervals[-1].mean == pytest.approx(x.mean() - y[:8].mean())
    assert 0.93 < np.mean([low <= 0 <= high for _, low, high in intervals]) < 0.99
    assert np.mean([high - low for _, low, high in intervals]) < 4.5  # unpaired, it is over 6


@pytest.mark.parametrize("known", [1, 3, 5])
def test_episodes_that_lack_the_metric_are_no_evidence(known):
    values = np.random.default_rng(0).normal(size=known)
    row = [*values, *[np.nan] * (10 - known)]
    interval = Sample([Score(0, values.mean(), "test", row)], learns=False).interval
    assert interval == pytest.approx(mean_interval(values))


def test_one_more_test_episode_in_some_runs_does_not_hide_the_luck_of_the_rest():
    rng = np.random.default_rng(0)
    table = rng.normal(0, 30, 11) + rng.normal(size=(6, 1))
    even = on_one_test(table[:, :10]).interval
    ragged = Sample([*on_one_test(table[:3, :10]).scores, *on_one_test(table[3:], first=3).scores]).interval
    assert ragged.high - ragged.low == pytest.approx(even.high - even.low, rel=0.2)


@pytest.mark.parametrize("episodes", [1, 2, 10])
def test_a_steady_gap_on_six_seeds_is_shown_with_any_number_of_episodes(episodes):
    rule = np.random.default_rng(0).normal(0, 1000, episodes)
    assert gap(on_one_test([rule - 20] * 6), on_one_test([rule], first=9, learns=False)).is_shown


def test_a_rules_sessions_pool_their_episodes():
    x, y = np.random.default_rng(0).normal(size=(2, 2, 10))

    def rule(table):
        return Sample([Score(seed, row.mean(), seed, row.tolist()) for seed, row in enumerate(table)], learns=False)

    assert rule(x).interval == pytest.approx(mean_interval(x.ravel()))
    assert gap(rule(x), rule(y)).p_value == pytest.approx(scipy.stats.ttest_rel(x.ravel(), y.ravel()).pvalue)


def test_sessions_of_one_model_keep_their_test_episodes():
    sessions = on_one_test([[1, 5], [3, 7]]).scores
    assert as_one_seed(sessions) == (0, 4, "test", [2, 6])


def test_two_rules_are_compared_episode_by_episode():
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    theirs = scipy.stats.ttest_rel(x, y)
    ours = gap(on_one_test([x], learns=False), on_one_test([y], first=9, learns=False))
    assert (ours.p_value, *ours.interval[1:]) == pytest.approx((theirs.pvalue, *theirs.confidence_interval()))


def test_a_learner_beats_a_rule_however_much_the_episodes_vary():
    rng = np.random.default_rng(0)
    rule = rng.normal(0, 1000, 20)
    found = gap(on_one_test(rule - 20 + rng.normal(0, 1, (5, 1))), on_one_test([rule], first=9, learns=False))
    assert found.is_shown and -22 < found.interval.low < -20 < found.interval.high < -18


def test_one_seed_of_a_learner_gives_no_verdict():
    rule = np.arange(20.0)
    found = gap(on_one_test([rule + 50]), on_one_test([rule], first=9, learns=False))
    assert (found.interval, found.is_shown) == ((50, None, None), False)


@pytest.mark.parametrize("spreads", [(1, 0, 1), (0, 3, 1), (1, 3, 3), (0, 0, 1)])
def test_the_luck_of_episodes_that_all_seeds_share_is_counted(spreads):
    rng = np.random.default_rng(0)
    shapes = [(5, 1), 10, (5, 10)]  # of the luck of seeds, of episodes, and of both
    tables = (sum(map(rng.normal, [0] * 3, spreads, shapes)) for _ in range(600))
    intervals = [on_one_test(table).interval for table in tables]
    assert 0.925 < np.mean([low <= 0 <= high for _, low, high in intervals]) < 0.995


@pytest.mark.parametrize("count", [4, 8])
@pytest.mark.parametrize("scores", DRAWS)
def test_five_equal_variants_seldom_get_a_false_verdict(scores, count):
    rng = np.random.default_rng(count)
    false = []
    for _ in range(1500):
        base, *variants = map(seeds, DRAWS[scores](rng, (5, count)))
        false.append(any(found.is_shown for found in judge([difference(variant, base) for variant in variants])))
    assert np.mean(false) <= 0.05 + 0.011  # two standard errors of so few studies


def test_two_seeds_that_differ_alike_are_no_verdict():
    assert gap(seeds([1, 1]), seeds([0, 0])).interval == (1, None, None)


def test_a_gap_is_shown_exactly_when_its_interval_leaves_out_zero():
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(200):
        base, *variants = map(seeds, rng.normal(np.arange(5)[:, None], 1, (5, rng.integers(2, 9))))
        for found in judge([difference(variant, base) for variant in variants], pending=1):
            _, low, high = found.interval
            assert found.is_shown == (low is not None and not low <= 0 <= high)
            verdicts.append(found.is_shown)
    assert 0.2 < np.mean(verdicts) < 0.8


def test_the_correction_is_holms():
    rng = np.random.default_rng(1)
    base, *variants = map(seeds, rng.normal(np.arange(6)[:, None] / 2, 1, (6, 12)))
    gaps = judge([difference(variant, base) for variant in variants])
    assert [found.adjusted for found in gaps] == pytest.approx(holm([found.p_value for found in gaps]))


def test_the_seeds_that_it_asks_for_are_about_enough():
    rng = np.random.default_rng(0)
    count = estimates.Estimate(0.7, [estimates.Spread(1 / 10, 10, True)]).seeds_to_show(0.05)
    assert (
        0.8 < np.mean([gap(seeds(rng.normal(0.7, 1, count)), seeds([0] * count)).is_shown for _ in range(300)]) < 0.93
    )


def test_an_interval_keeps_within_its_bounds():
    shares = [1, 1, 0.5]
    assert seeds(shares, bounds=estimates.bounds_of(shares, may_be_a_share=True)).interval.high == 1
    assert estimates.bounds_of([5, 30], may_be_a_share=False) == estimates.UNBOUNDED
    assert estimates.bounds_of([0.5] * 10, may_be_a_share=False) == (0, np.inf)
    assert estimates.bounds_of([-3] * 10, may_be_a_share=False) == (-np.inf, 0)


@pytest.mark.parametrize("successes", [0, 7, 30])
def test_a_policys_share_of_successes_has_the_exact_interval(successes):
    sample = on_one_test([[1] * successes + [0] * (30 - successes)], learns=False, bounds=(0, 1), is_success=True)
    assert sample.interval[1:] == pytest.approx(scipy.stats.binomtest(successes, 30).proportion_ci())


@pytest.mark.parametrize(
    ("scores", "sign", "poor"),
    [
        ([500, 490, 20, 495], 1, [20]),
        ([500, 490, 430, 495], 1, []),
        ([100, 200, 300, 400], 1, []),
        ([20, 22, 21, 500], 1, []),
        ([200, 210, 900, 880, 205], -1, [900, 880]),
    ],
)
def test_which_seeds_collapsed(scores, sign, poor):
    assert estimates.collapsed(scores, sign, None) == poor


def test_plain_noise_just_above_random_play_is_seldom_called_a_collapse():
    scores = np.random.default_rng(0).normal(30, 10, (1000, 5))
    assert np.mean([bool(estimates.collapsed(row, 1, 20)) for row in scores]) < 0.05
