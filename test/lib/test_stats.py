import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from slm_lab.lib import stats


@pytest.mark.parametrize("name", ["iqm", "probability_of_improvement"])
def test_matches_the_reference(name):
    cases = json.loads((Path(__file__).parents[1] / "data" / "reference" / f"{name}.json").read_text())["cases"]
    found = [getattr(stats, name)(**case["inputs"]) for case in cases]
    assert found == pytest.approx([value for case in cases for value in case["expected"].values()], abs=1e-9)


def test_a_flat_list_is_one_task():
    assert stats.iqm([0, 1, 3, 100]) == 2
    assert stats.probability_of_improvement([1, 3], [1, 2]) == 2.5 / 4


@pytest.mark.parametrize(("degrees", "t"), [(1, 12.7062), (2, 4.3027), (4, 2.7764), (9, 2.2622), (1000, 1.9623)])
def test_critical_values_are_students(degrees, t):
    assert stats.t_critical(degrees) == pytest.approx(t, abs=1e-4)


def test_a_worked_interval():
    margin = 4.302653 / 3**0.5
    assert stats.mean_interval([1, 2, 3]) == pytest.approx((2, 2 - margin, 2 + margin))


def test_one_seed_gives_no_interval():
    assert stats.mean_interval([4.0]) == (4.0, None, None)


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_interval_covers_what_it_claims(seeds):
    intervals = [stats.mean_interval(scores) for scores in np.random.default_rng(0).normal(size=(3000, seeds))]
    assert np.mean([low <= 0 <= high for _, low, high in intervals]) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: stats.iqm([]), "not empty"),
        (lambda: stats.mean_interval([1, np.nan]), "NaN"),
        (lambda: stats.mean_interval([[1, 2], [3, 4]]), "one score for each seed"),
        (lambda: stats.probability_of_improvement([[1, 2]], [[1]]), "2 tasks"),
    ],
)
def test_scores_that_cannot_be_used_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("runs", [1, 3, 5, 8])
def test_bootstrapped_statistics_are_the_plain_ones(runs):
    x, y = np.random.default_rng(runs).integers(6, size=(2, runs, 3))
    assert stats.iqm_interval(x.T).mean == pytest.approx(stats.iqm(x))
    assert stats.improvement_interval(x.T, y.T).mean == pytest.approx(stats.probability_of_improvement(x, y))
    assert stats.performance_profile(x.T, [2])[0].mean == pytest.approx(np.mean(x > 2))
    assert (stats.iqm_interval(x.T).low is None) == (runs == 1)


def test_the_bootstrap_agrees_with_resampling_in_a_loop():
    rng = np.random.default_rng(0)
    tasks = rng.normal([[0], [1]], size=(2, 10))
    slow = [stats.iqm(np.concatenate([rng.choice(task, 10) for task in tasks])) for _ in range(2000)]
    assert stats.iqm_interval(tasks)[1:] == pytest.approx(np.quantile(slow, [0.025, 0.975]), abs=0.05)


def test_seeds_are_resampled_within_tasks_that_weigh_the_same():
    assert stats.iqm_interval([[0] * 2, [1] * 10]) == pytest.approx((0.5, 0.5, 0.5))


def test_the_permutation_test_counts_dealings():
    assert stats.improvement_p_value([[4, 5, 6]], [[1, 2, 3]]) == pytest.approx(2 / 20, abs=0.01)
    assert stats.improvement_p_value([[1, 1]], [[1, 1, 1]]) == 1


def test_imports_stay_light():
    script = """
import sys, slm_lab.lib.stats
assert not {"torch", "pandas", "scipy"} & set(sys.modules)
import slm_lab.report.result
assert not {"torch", "plotly", "jinja2"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_equal_scores_have_no_spread_from_rounding():
    assert stats.mean_interval([0.99] * 3) == (0.99, 0.99, 0.99)


def test_the_fewest_seeds_that_could_pass():
    assert [stats.fewest_seeds(0.05 / tests) for tests in (1, 6, 20)] == [4, 5, 6]
