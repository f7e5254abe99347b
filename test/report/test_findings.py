import numpy as np
import pytest
from report.made_up import RANDOM, Session, learner, make_run, ramp

CONTINUOUS = {"kind": "continuous", "env_shape": [2]}
PLUNGE = ramp(0.6, 0.01, 0.01, 0.01, 0.01)


def found(*sessions, **options):
    return {finding.kind: finding for finding in make_run("run", *sessions, **options).findings()}


def stuck(level=RANDOM, **columns):
    return Session(ramp(level, level), columns, noise=10)


def test_a_healthy_run_has_no_findings():
    columns = {"entropy": ramp(0.69, 0.3, 0.15), "value": ramp(1, 95, 99)}
    assert found(learner(**columns), learner(460, **columns), learner(420, **columns)) == {}


def test_no_better_than_random():
    findings = found(stuck(15), stuck(18))
    assert list(findings) == ["no_better_than_random"]
    assert "random play scores 20.0" in findings["no_better_than_random"].evidence
    assert "env.max_frame" in findings["no_better_than_random"].keys


def test_a_reward_that_was_never_found_is_no_better_than_random():
    assert list(found(Session(ramp(-200, -200)), random=-200)) == ["no_better_than_random"]


@pytest.mark.parametrize(
    ("sessions", "options"),
    [
        ([learner(45)], {}),
        ([stuck(15)], {"random": None}),
        ([stuck(15)], {"agent": {"algorithm": {"name": "Random"}}}),
        ([stuck(15), Session([20], status="running")], {"status": "running"}),
    ],
    ids=["a small gain", "no baseline", "random on purpose", "still running"],
)
def test_what_is_not_called_random(sessions, options):
    assert found(*sessions, **options) == {}


def test_entropy_collapsed():
    finding = found(stuck(9, entropy=PLUNGE), stuck(9, entropy=PLUNGE))["entropy_collapsed"]
    assert "entropy fell from 0.693" in finding.evidence and "1 other session" in finding.evidence
    assert finding.keys[0] == "agent.algorithm.entropy_coef_spec"


def test_entropy_collapsed_in_the_seed_that_was_left_behind():
    findings = found(learner(entropy=PLUNGE), learner(100, entropy=PLUNGE))
    assert findings["entropy_collapsed"].evidence.startswith("In session 1")


def test_entropy_collapsed_with_continuous_actions():
    assert "entropy_collapsed" in found(stuck(9, entropy=ramp(2.8, -5, -6, -6)), action=CONTINUOUS)


@pytest.mark.parametrize(
    ("session", "options"),
    [
        (learner(entropy=PLUNGE), {}),
        (stuck(9, entropy=ramp(0.69, 0.5)), {}),
        (stuck(9, entropy=ramp(0.69, 0.01, 0.01, 0.4)), {}),
        (stuck(9, entropy=ramp(2.8, -1, -1, -1)), {"action": CONTINUOUS}),
    ],
    ids=["solved", "still exploring", "recovered", "negative but wide"],
)
def test_what_is_not_called_an_entropy_collapse(session, options):
    assert "entropy_collapsed" not in found(session, **options)


@pytest.mark.parametrize("values", [np.geomspace(1, 1e6, 30), -np.geomspace(1, 1e6, 30), [1.0] * 29 + [np.inf]])
def test_values_diverging(values):
    agent = {"algorithm": {"name": "DQN", "gamma": 0.99}, "net": {"update_type": "polyak"}}
    finding = found(learner(q_value=values), agent=agent)["values_diverging"]
    assert "q_value went from" in finding.evidence
    assert "agent.net.polyak_coef" in finding.keys


@pytest.mark.parametrize(
    ("session", "options"),
    [
        (learner(1e5, value=ramp(1, 4e4)), {}),
        (learner(value=ramp(1, 2e4)), {"env": {"reward_scale": 100}}),
        (learner(q_value=ramp(1, 1e6, 90, 90)), {}),
    ],
    ids=["large rewards", "scaled rewards", "recovered"],
)
def test_what_is_not_called_divergence(session, options):
    assert found(session, **options) == {}


@pytest.mark.parametrize(("evaluated", "curve"), [(True, "evaluation"), (False, "training")])
def test_late_collapse(evaluated, curve):
    findings = found(Session(ramp(20, 500, 500, 500, 15, 15), noise=10, evaluated=evaluated))
    assert list(findings) == ["late_collapse"]
    assert f"the {curve} return held" in findings["late_collapse"].evidence
    assert "agent.net.lr_scheduler_spec" in findings["late_collapse"].keys


@pytest.mark.parametrize(
    "returns",
    [
        ramp(20, 500, 30, 500, 500),
        ramp(20, 500, 500, 400),
        [*ramp(20, 500, 500), 60],
        [*ramp(20, 100), 500, *ramp(100, 100)],
    ],
    ids=["recovered", "a small slide", "one bad evaluation", "one lucky evaluation"],
)
def test_what_is_not_called_a_collapse(returns):
    assert found(Session(returns, noise=10)) == {}


def test_seeds_disagree():
    findings = found(learner(), learner(480), learner(90))
    assert list(findings) == ["seeds_disagree"]
    assert "Session 0 ended at" in findings["seeds_disagree"].evidence
    assert "session 2 at" in findings["seeds_disagree"].evidence
    assert "meta.max_session" in findings["seeds_disagree"].keys


def test_sessions_of_one_model_are_not_seeds_that_disagree():
    assert found(learner(), learner(90), meta={"distributed": "shared"}) == {}


def test_a_gap_within_the_luck_of_the_episodes_is_no_disagreement():
    assert found(Session(ramp(20, 500), noise=300), Session(ramp(20, 200), noise=300)) == {}
