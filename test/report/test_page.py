import numpy as np
import pytest
from report.made_up import Session, learner, make_run, ramp
from report.reading import Page

from slm_lab.lib.stats import mean_interval
from slm_lab.report.curves import Curve
from slm_lab.report.figures import Chart, baseline_trace, limit_trace, line_trace, plot
from slm_lab.report.trial.page import KNOWN


def test_a_whole_report():
    result = make_run("my run", learner(kl=0.01, my_own=ramp(1, 2)), learner(450, kl=0.02), learner(400, kl=0.03))
    page = Page(result)
    assert list(page.figures) == ["Training", "Evaluation", "KL divergence", "my_own"]
    assert set(page.figures["Training"]) == {
        "Session 0",
        "Session 1",
        "Session 2",
        "Mean",
        "95% interval",
        "Random policy",
    }
    assert "slm-lab run . /trial_spec.json" in page.text and str(result.path) not in page.source
    for words in ("over 3 seeds", KNOWN["kl"][1], "Updating the networks 45.0 s 75%", "torch 2.13.0", '"gamma": 0.99'):
        assert words in page.text.replace("\N{NO-BREAK SPACE}", " ")
    assert "Findings" not in page.text
    assert page.source.count("* plotly.js v") == 1


def test_the_interval_is_over_seeds():
    sessions = [Session([30, final]) for final in (100, 200, 600)]
    evaluation = Page(make_run("run", *sessions)).figures["Evaluation"]
    mean, low, high = mean_interval([100, 200, 600])
    assert evaluation["Mean"]["y"] == [30, mean]
    assert evaluation["95% interval"]["y"] == pytest.approx([30, high, low, 30], rel=1e-5)


def test_one_seed_gives_no_interval():
    page = Page(make_run("run", learner()))
    assert set(page.figures["Training"]) == set(page.figures["Evaluation"]) == {"Session 0", "Random policy"}
    assert "one seed gives no interval" in page.text and "95%" not in page.text


def test_sessions_that_train_one_model_are_one_seed():
    result = make_run("run", learner(), learner(450), meta={"distributed": "shared"})
    page = Page(result)
    assert "95% interval" not in page.figures["Training"] and "95%" not in page.text
    assert "after 60,000 frames." in page.text
    assert result.metrics()["consistency"] is None


def test_no_finished_episode():
    page = Page(make_run("run", Session([np.nan] * 3, {"loss": [3, 2, 1]})))
    assert list(page.figures) == ["Loss"]
    assert "No training episode has ended" in page.text and "Repeat this run" in page.text


def test_one_row():
    page = Page(make_run("run", Session([30]), Session([50])))
    assert "Mean 40.0 Session 0 30.0 Session 1 50.0 Random policy 20.0 Recorded once, at 1,000 frames." in page.text
    assert "Evaluation" not in page.figures


def test_the_levels_beside_one_row_keep_their_names():
    traces = [line_trace(Curve([100], [0.9]), "Service"), limit_trace(0.95, 100), baseline_trace(-7, 100, is_far=True)]
    points = Chart("Service", "", plot(traces, "Frames", "")).lone_points
    assert points == [("Service", 0.9, 100), ("Limit", 0.95, None), ("Random policy", -7, None)]


def test_one_row_beside_a_curve_is_a_dot():
    evaluation = Page(make_run("run", Session([30]), Session([50, 60]))).figures["Evaluation"]
    assert evaluation["Session 0"]["y"] == [30]
    assert "markers" in evaluation["Session 0"]["mode"]


@pytest.mark.parametrize("sessions", [0, 2])
def test_no_rows(sessions):
    page = Page(make_run("run", *[Session([], status="running")] * sessions, status="running", random=None))
    assert page.figures == {}
    assert "PPO on CartPole-v1 has no evaluation yet" in page.text and "Repeat this run" in page.text


def test_a_short_session_leaves_the_mean_where_it_stops():
    sessions = Session([10] * 10), Session([20] * 10), Session([60] * 3, status="interrupted")
    page = Page(make_run("run", *sessions, status="interrupted"))
    assert page.figures["Evaluation"]["Mean"]["y"] == [30] * 3 + [15] * 7
    assert page.figures["Evaluation"]["Mean"]["customdata"] == [3] * 3 + [2] * 7
    assert "a return of 15.0" in page.text and "leaves out 1 session that did not finish" in page.text


def test_the_mean_stops_when_one_seed_is_left():
    evaluation = Page(make_run("run", Session([10] * 10), Session([20] * 4))).figures["Evaluation"]
    assert (evaluation["Mean"]["x"][-1], evaluation["Session 0"]["x"][-1]) == (4000, 10_000)


def test_a_run_in_progress_is_read_from_its_tables():
    page = Page(make_run("run", Session([30, 80], status="running"), status="running", random=None))
    assert "PPO is at a return of 80.0 on CartPole-v1 after 2,000 frames." in page.text


def test_failed_sessions_show_their_errors():
    broken = Session([30, 40], {"loss": [1, np.inf]}, status="failed", error="the loss is not finite")
    page = Page(make_run("run", broken, learner(), broken, status="failed"))
    assert "Sessions 0, 2 failed the loss is not finite" in page.text
    assert "Mean 1 Session 0 1 Session 2 1 Recorded once, at 1,000 frames." in page.text


def test_a_finding_shows_its_evidence_and_keys():
    result = make_run("run", learner(), learner(90))
    (finding,) = result.findings()
    assert f"{finding.evidence} {finding.advice} Keys to try: meta.max_session" in Page(result).text


def test_ten_million_frames_make_a_small_page():
    columns = {name: np.random.default_rng(0).random(1000) for name in KNOWN}
    session = Session(ramp(20, 500, 500, rows=1000), columns, noise=50)
    result = make_run("run", *[session] * 4, bins=50, step=10_000)
    curve = Page(result).figures["Training"]["Session 0"]
    assert result.report_path.stat().st_size < 7e6
    assert curve["x"][-1] == pytest.approx(1e7, rel=0.01) and curve["y"][-1] == pytest.approx(500, abs=10)


def test_many_seeds_share_one_colour_and_all_count():
    evaluation = make_run("run", *(Session([seed]) for seed in range(33))).figure("eval").data
    lines = [trace for trace in evaluation if trace.name == "First 30 of 33"]
    assert len(lines) == 30 and sum(trace.showlegend for trace in lines) == 1
    assert next(trace.y for trace in evaluation if trace.name == "Mean") == (16,)


def test_the_tables_speak_for_an_extension_that_was_killed():
    result = make_run("run", Session([30, 50]))
    run = result.folder.read_summary()
    run.status = run.trials[0].status = run.trials[0].sessions[0].status = "running"
    result.folder.write_summary(run)
    with result.folder.table(0, 0, "eval").open("a") as table:
        table.write("90,57,88000,6,30,500,0\n")
    page = Page(path=result.write_report(images=False))
    assert result.status == "killed" and "trial killed The run's process has ended" in page.text
    assert f"slm-lab resume {result.path}" in page.text
    assert "was last at a return of 90.0 on CartPole-v1 after 88,000 frames" in page.text


def test_a_queued_seed_is_named_and_not_averaged():
    going = Session([30, 500], status="running")
    page = Page(make_run("run", going, going, Session([], status="waiting"), status="running"))
    assert "500.0 on CartPole-v1 after 2,000 frames" in page.text and "session 2 (queued)" in page.text


def test_the_best_evaluation_says_when_it_was_first_reached():
    page = Page(make_run("run", Session([30, 500, 400, 500] + [500] * 46)))
    assert "50,000 (first reached at 2,000)" in page.text and "the last 100 episodes" in page.text


def test_metrics_that_mean_nothing_below_random_play_are_left_out():
    assert "Consistency" in Page(make_run("good", learner(), learner(480))).text
    text = Page(make_run("bad", Session(ramp(20, 9, 9)), Session(ramp(22, 10, 8)))).text
    assert "Strength" in text and not any(word in text for word in ("Consistency", "Stability", "efficiency"))
