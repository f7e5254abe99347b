import json

import numpy as np
import pytest
from report.made_up import Session, make_run


def test_a_worked_session():
    metrics = make_run("run", Session([30, 60, 40, 70])).session_metrics()
    weighted = 10 / 1 + 40 / 2 + 20 / 3 + 50 / 4
    assert metrics["local"]["strengths"] == [10, 40, 20, 50]
    assert metrics["scalar"] == pytest.approx(
        {
            "total_reward_ma": 50,
            "final_return_ma": 50,
            "strength": 30,
            "max_strength": 50,
            "final_strength": 50,
            "sample_efficiency": weighted / 1000 / 120,
            "training_efficiency": weighted / 10 / 120,
            "stability": 1 - 20 / 70,
        }
    )


def test_a_trial_averages_its_sessions_and_compares_the_rows_that_they_share():
    metrics = make_run("run", Session([30, 50]), Session([50, 90, 130])).metrics()
    assert metrics["strength"] == (20 + 70) / 2
    assert metrics["consistency"] == pytest.approx(1 - 2 * (20 + 40) / 2**0.5 / (20 + 50))
    assert metrics["eval_return"] == (50 + 130) / 2


def test_rows_before_the_first_episode_or_the_first_update_do_no_harm():
    session = Session([np.nan, 30, 50], {"opt_step": [0, 0, 10]})
    scalar = make_run("run", session).session_metrics()["scalar"]
    assert (scalar["strength"], scalar["training_efficiency"]) == (20, 30 / 10 / 40)


def test_without_a_baseline_strength_is_the_return():
    assert make_run("run", Session([30, 50]), random=None).metrics()["strength"] == 40


def test_what_the_rows_cannot_define_is_none():
    assert set(make_run("none", Session([])).metrics().values()) == {None}
    one_row = make_run("one", Session([30])).metrics()
    assert (one_row["strength"], one_row["stability"], one_row["consistency"]) == (10, None, None)
    no_gain = make_run("flat", Session([20, 20]), Session([20, 20])).metrics()
    assert (no_gain["strength"], no_gain["sample_efficiency"], no_gain["consistency"]) == (0, None, None)


def test_a_failed_session_is_left_out_of_the_trial():
    assert make_run("run", Session([30, 50]), Session([0], status="failed")).metrics()["strength"] == 20


def test_the_files_have_slm_labs_names():
    result = make_run("run", Session([30, 50]), Session([40, 70]))
    result.write_outputs()

    def read(name):
        return json.loads((result.path / name).read_text())

    assert read("trial_t0_trial_metrics_scalar.json") == result.metrics()
    assert read("info/trial_t0_trial_metrics.json")["local"]["strengths"] == [[10, 30], [20, 50]]
    for mode in ("train", "eval"):
        metrics = result.session_metrics(1, mode)
        assert read(f"info/trial_t0_s1_session_metrics_{mode}.json") == metrics
        assert read(f"info/trial_t0_s1_session_metrics_scalar_{mode}.json") == metrics["scalar"]
