import json

import numpy as np
import pandas as pd
import pytest
from helpers import spec_of
from report.made_up import RANDOM, Session, learner, make_run, ramp

import slm_lab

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
    assert "that of a random policy is 20.0" in findings["no_better_than_random"].evidence
    assert "env.max_frame" in findings["no_better_than_random"].keys


def test_a_reward_that_was_never_found_is_no_better_than_random():
    assert list(found(Session(ramp(-200, -200)), random=-200)) == ["never_rewarded", "no_better_than_random"]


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
    assert list(found(Session(ramp(20, 500), noise=300), Session(ramp(20, 200), noise=300))) == ["still_improving"]


def spec(algorithm=None, net=None, lr=0.001):
    agent = {
        "algorithm": {"name": "PPO", "entropy_coef_spec": None} | (algorithm or {}),
        "net": {"optim_spec": {"lr": lr}} | (net or {}),
    }
    return {"agent": agent, "env": {"name": "CartPole-v1", "max_frame": 30_000}}


def epsilon(start, end=None, step=None):
    return spec(
        {"action_policy": "epsilon_greedy", "explore_var_spec": {"start_val": start, "end_val": end, "end_step": step}}
    )


@pytest.mark.parametrize(
    ("kind", "session", "options", "words"),
    [
        ("lr_too_low", stuck(weight_change=1e-4, kl=1e-8), spec(lr=1e-8), ["0.01% of their size", "lr=0.001"]),
        ("lr_too_high", stuck(9, weight_change=40, kl=9), spec(lr=1), ["40.0 times", "KL of 9", "lr=0.001"]),
        (
            "lr_too_high",
            Session([9], status="failed", error="NaN", diverged=True),
            spec(lr=1),
            ["NaN or infinite values"],
        ),
        ("never_rewarded", Session(ramp(0, 0)), spec() | {"random": 0}, ["all 150 training episodes"]),
        ("obs_unscaled", stuck(obs_size=900), spec(), ["900", "env.normalize_obs=auto"]),
        ("rewards_unscaled", stuck(reward_size=1e4), spec(), ["10,000", "env.reward_scale=1e-04"]),
        ("rewards_unscaled", stuck(reward_size=1e-5), spec(), ["env.reward_scale=1e+05"]),
        ("exploration_too_soon", stuck(9), epsilon(1, 0.01, 100), ["by frame 100", '"end_step":6000']),
        ("exploration_too_soon", stuck(9, entropy=0.001, weight_change=0.01), spec(), ["head_gain=0.01"]),
        ("exploration_never_ended", stuck(explore_var=0.9), epsilon(0.9), ["ended at 0.9"]),
        (
            "exploration_never_ended",
            stuck(entropy=0.69, entropy_coef=1),
            spec({"entropy_coef_spec": {"start_val": 1}}),
            ["spec=0.01"],
        ),
        ("still_improving", Session(ramp(20, 300), noise=10), spec(), ["env.max_frame=90000"]),
    ],
)
def test_the_cause_is_named_first_with_evidence_and_a_value(kind, session, options, words):
    first, *_ = found(session, **options).values()
    assert first.kind == kind and all(word in first.evidence + first.advice for word in words)


@pytest.mark.parametrize(
    ("session", "options"),
    [
        (learner(weight_change=0.6), spec(lr=1e-5)),
        (learner(weight_change=30), spec()),
        (learner(obs_size=50, reward_size=50), spec()),
        (learner(), epsilon(1, 0.01, 100)),
        (learner(entropy=0.001, weight_change=0.5), spec()),
        (learner(entropy=ramp(0.69, 0.3), entropy_coef=0.1), spec()),
        (Session(ramp(500, 500)), spec()),
    ],
    ids=[
        "slow but moving",
        "far at a usual rate",
        "largish",
        "brief",
        "solved at once",
        "a large bonus",
        "always best",
    ],
)
def test_a_run_that_learned_is_given_no_cause(session, options):
    assert found(session, **options) == {}


def scaled(algorithm=None, **blocks):
    """Returns the options of a run whose rewards are scaled, as they are by default."""
    options = spec(algorithm)
    options["agent"] |= blocks
    options["env"] |= {"normalize_obs": "auto", "normalize_reward": "auto"}
    return options


def in_units(unit, **columns):
    """Returns a session that learns, with its returns multiplied by `unit`."""
    return Session(unit * ramp(RANDOM, 500, 500), columns, noise=10 * unit)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("last_value", "kinds"), [(99, []), (1e6, ["values_diverging"])])
def test_values_are_judged_alike_in_any_units(unit, last_value, kinds):
    session = in_units(unit, q_value=unit * ramp(1, last_value), alpha=0.2 * unit, entropy=0.5, reward_size=0.01)
    assert list(found(session, random=RANDOM * unit, **scaled())) == kinds


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({}, scaled(memory={"name": "HindsightReplay"})),
        ({}, scaled({"v_max": 5.0})),
        ({"alpha": 0.01, "entropy": 0.6}, scaled()),
    ],
    ids=["relabelled goals", "a support", "an entropy bonus"],
)
def test_values_that_small_returns_do_not_explain_may_be_sound(columns, options):
    session = in_units(1e-5, q_value=ramp(0.01, 0.9), **columns)
    assert found(session, random=RANDOM * 1e-5, **options) == {}


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("fixed_alpha", "kinds"), [(0.01, []), (5, ["exploration_never_ended"])])
def test_a_fixed_temperature_is_judged_alike_in_any_units(unit, fixed_alpha, kinds):
    session = in_units(unit, alpha=fixed_alpha * unit, entropy=0.68, reward_size=0.1)
    assert list(found(session, random=RANDOM * unit, **scaled({"fixed_alpha": fixed_alpha}))) == kinds


@pytest.mark.parametrize(("last_rate", "kinds"), [(1e-6, []), (2e-5, ["lr_too_low"])])
def test_a_rate_that_decays_is_expected_to_move_the_weights_less(last_rate, kinds):
    session = learner(weight_change=ramp(0, 0.1), lr=ramp(2e-5, last_rate))
    assert list(found(session, **spec(lr=2e-5))) == kinds


@pytest.mark.parametrize(("lr", "kind"), [(1e-8, "lr_too_low"), (1.0, "lr_too_high")])
def test_real_runs_record_what_tells_the_rates_apart(lr, kind):
    result = slm_lab.run(spec_of("A2C", net={"optim_spec": {"lr": lr}}, training_frequency=16, frames=1500), mode="dev")
    assert result.findings()[0].kind == kind


def test_a_return_that_is_meant_to_be_low_is_no_trouble():
    assert found(Session(ramp(20, -80, -80), noise=10), meta={"objective": {"goal": "min"}}) == {}


@pytest.mark.parametrize(("scale", "end", "kinds"), [(1, 500, ["reward_misleads"]), (-1, -500, [])])
def test_training_lowers_a_return_only_if_its_rewards_are_turned(scale, end, kinds):
    options = {"env": {"reward_scale": scale}, "meta": {"objective": {"goal": "min"}}}
    session = learner(end, entropy=PLUNGE if scale < 0 else 0.5)
    assert list(found(session, **options))[:1] == kinds


def test_a_task_with_no_reward_is_named_before_its_unscaled_clock():
    findings = found(Session(ramp(0, 0), {"obs_size": 500}), random=0, **spec())
    assert list(findings)[:2] == ["never_rewarded", "obs_unscaled"]


def test_a_reward_that_random_play_finds_was_lost_to_the_scale():
    findings = found(Session(ramp(0, 0), {"obs_size": 500}), random=0.3, **spec())
    assert list(findings) == ["obs_unscaled", "no_better_than_random"]


def with_episodes(result, returns, episodes):
    """Replaces a run's episodes table by bins with these mean returns, and returns the kinds of its findings."""
    frames = np.linspace(0, result.trial().sessions[0].frames, len(returns) + 1)[1:]
    table = pd.DataFrame({"frame": frames, "episodes": episodes, "total_reward": returns, "length": 1})
    table.to_csv(result.folder.episodes(0, 0), index=False)
    return [finding.kind for finding in result.findings()]


@pytest.mark.parametrize(
    ("step", "returns", "episodes"),
    [(5, [18], 12), (1000, [18], 12), (20, [0] * 20, 3), (1000, 18 + ramp(-1, 1), 500)],
    ids=["a tiny run", "one bin", "too soon to tell", "bins of many episodes"],
)
def test_what_is_not_called_a_return_that_never_varied(step, returns, episodes):
    result = make_run("run", Session(ramp(0, 0)), step=step)
    assert "never_rewarded" not in with_episodes(result, returns, episodes)


def test_a_dip_in_training_is_no_collapse_if_the_final_weights_play_well():
    training = ramp(20, 300, 300, 300, 40, 40)
    assert with_episodes(make_run("good", Session([400]), step=10_000), training, 1) == []
    assert with_episodes(make_run("poor", Session([40]), step=10_000), training, 1) == ["late_collapse"]


@pytest.mark.parametrize(("episodes", "kinds"), [(100, ["no_better_than_random"]), (1, [])])
def test_one_episode_of_random_play_may_have_been_lucky(episodes, kinds):
    assert list(found(stuck(20), random_count=episodes)) == kinds


def test_a_run_stores_how_many_episodes_random_play_had():
    env = {"name": "CartPole-v1", "max_t": 5}
    result = slm_lab.run(spec_of("Random", env, frames=300, meta={"random_baseline": True}), mode="dev")
    assert result.trial().sessions[0].summary.random_count == 6  # of 5 steps each, in a tenth of the frames


def test_training_that_catches_up_with_a_perfect_evaluation_is_not_still_improving():
    training = ramp(20, 60, 150, 300)
    assert with_episodes(make_run("perfect", Session([400]), step=10_000), training, 1) == []
    assert with_episodes(make_run("good", Session([400], noise=30), step=10_000), training, 1) == ["still_improving"]


def test_improvement_shows_without_random_play():
    assert list(found(Session(ramp(20, 300), noise=10), random=None)) == ["still_improving"]


def two_agents(team, left, right, **options):
    session = Session(team, {"reward_size": 0.3}, metrics={"return_left": left, "return_right": right})
    return list(found(session, random=team[0], **options))


@pytest.mark.parametrize("objective", [{}, {"metric": "return_left"}])
@pytest.mark.parametrize(
    ("team", "lead"),
    [(ramp(0, 0), ramp(0, 0)), (ramp(0, 0), ramp(0, 1, 1, 1, 0, 0)), (ramp(0.5, 0.5), ramp(0, 0.4, 0))],
    ids=["always a draw", "one side learns first", "a constant sum"],
)
def test_the_returns_of_opponents_say_nothing_of_learning(team, lead, objective):
    random = {"return_left": team[0], "return_right": team[0]}
    assert two_agents(team, team + lead, team - lead, random_metrics=random, meta={"objective": objective}) == []


def test_a_team_that_gains_together_is_judged():
    returns = ramp(20, 500, 500, 500, 15, 15)
    assert two_agents(returns, returns, returns) == ["late_collapse"]


def test_an_offline_run_without_a_simulator_is_not_judged_by_its_evaluations():
    assert found(Session(ramp(0, 0), {"reward_size": 0}), random=0, offline=True) == {}


def test_an_offline_run_is_described_in_gradient_steps():
    finding = found(Session(ramp(20, 500, 500, 500, 15, 15), noise=10), offline=True)["late_collapse"]
    assert "around gradient step" in finding.evidence


def with_costs(*costs, returns=None, service=None, **options):
    """Returns the findings of a run that minimises a cost, which is 900 for random play. A return says little."""
    objective = {"metric": "cost", "goal": "min"}
    random = {"cost": 900}
    if service is not None:
        objective["subject_to"] = {"service": {"at_least": 0.95}}
        random["service"] = 0.5
    more = {} if service is None else {"service": service}
    returns = ramp(20, 20) if returns is None else returns
    sessions = [Session(returns, noise=10, metrics={"cost": cost, **more}) for cost in costs]
    return found(*sessions, meta={"objective": objective, "eval_episodes": 10}, random_metrics=random, **options)


@pytest.mark.parametrize(
    ("costs", "kind", "words"),
    [
        ([ramp(910, 910)], "no_better_than_random", "best final cost is 910.0, and that of a random policy is 900.0"),
        ([ramp(900, 200, 200, 200, 950, 950)], "late_collapse", "cost held 200.0 around frame 7,000, then rose to 950"),
        ([ramp(900, 200)], "still_improving", "the cost in the last three quarters of training was 646.6, 465.5 and"),
        ([ramp(900, 800, 800), ramp(900, 200, 200)], "seeds_disagree", "Session 1 ended at 200.0 and session 0 at 800"),
    ],
)
def test_a_cost_is_the_subject_of_findings(costs, kind, words):
    findings = with_costs(*costs)
    assert list(findings) == [kind]
    assert words in findings[kind].evidence


@pytest.mark.parametrize("returns", [ramp(20, 20), ramp(20, 300), ramp(20, 500, 500, 500, 15, 15)])
def test_a_cost_that_fell_and_stayed_low_is_no_trouble_whatever_the_return(returns):
    assert with_costs(ramp(900, 200, 200), returns=returns) == {}


@pytest.mark.parametrize(
    ("cost", "words"),
    [
        (ramp(900, 1500), "cost went from a random policy's 900.0 to 1,500, while the return improved from 20.0"),
        (ramp(900, 200, 200, 600, 600), "then rose to 600.0"),
    ],
)
def test_a_reward_that_does_not_serve_the_objective(cost, words):
    first, *_ = with_costs(cost, returns=ramp(20, 500)).values()
    assert first.kind == "reward_misleads"
    assert words in first.evidence
    assert "the lowest cost" in first.advice


@pytest.mark.parametrize("cost", [ramp(900, 1500, 1500), ramp(900, 200, 200, 200, 950, 950)])
def test_a_cost_that_rose_to_keep_a_constraint_is_no_trouble(cost):
    assert with_costs(cost, returns=ramp(20, 500, 500), service=ramp(0.5, 0.6, 0.6, 0.6, 0.99, 0.99)) == {}


def test_no_evaluation_kept_a_constraint():
    (finding,) = with_costs(ramp(900, 200, 200), service=ramp(0.5, 0.9499, 0.9499, 0.9)).values()
    assert finding.evidence == "In 30 evaluations, service was never at least 0.95. The nearest was 0.9499."


@pytest.mark.parametrize(("best", "status"), [(0.96, "finished"), (0.9, "running")])
def test_a_constraint_that_was_once_kept_or_may_yet_be_is_no_finding(best, status):
    assert with_costs(ramp(900, 200, 200), service=ramp(0.5, best, best, 0.9), status=status) == {}


def test_a_short_run_that_hardly_moved_its_weights_had_barely_begun():
    def titles(path, moved):
        return [one.title for one in make_run(path, stuck(weight_change=ramp(0, moved))).findings()]

    assert titles("little", 0.05)[0] == "Training had barely begun" not in titles("far", 0.5)


@pytest.mark.parametrize(
    ("error", "diverged"),
    [
        ("worker 1: training diverged: grad_norm is NaN or infinite at frame 64.", True),
        ("ValueError: the loss must be a single number, but it has the shape [8].", False),
    ],
)
def test_a_divergence_is_read_from_the_error_only_in_an_older_folder(error, diverged):
    result = make_run("run", Session([9], status="failed", error=error), **spec(lr=1))
    assert "lr_too_high" not in [finding.kind for finding in result.findings()]
    stored = json.loads(result.folder.summary.read_text())
    del stored["trials"][0]["sessions"][0]["diverged"]
    result.folder.summary.write_text(json.dumps(stored))
    assert ("lr_too_high" in [finding.kind for finding in result.findings()]) == diverged
