"""Constraints that train."""

import math

import gymnasium as gym
import numpy as np
import pydash
import pytest
import torch
from helpers import HERE, RECURRENT, batches_trained_on, call, checked, digests, spec_of, start, train, write_spec
from report.reading import Page

import slm_lab
from slm_lab.algorithm.constraints.costs import ABSENT, RunningCosts
from slm_lab.algorithm.constraints.limit import Limit
from slm_lab.algorithm.constraints.multiplier import Controller, Multiplier
from slm_lab.algorithm.weights import digest
from slm_lab.build.constraints import limits_of
from slm_lab.lib.actions import ActionSpace
from slm_lab.lib.batch import blank_batch
from slm_lab.lib.objective import Bounds, Objective
from slm_lab.lib.spaces import ObsSpace, Spaces
from slm_lab.runs.migrate import migrate_spec

ONE_CHOICE = ActionSpace(kind="discrete", env_shape=(), env_dtype="int64", choices=(1,), low=(0,))
SMALL = {"PPO": {"time_horizon": 32, "training_epoch": 2}, "SAC": {"training_start_step": 40}}


def task(name, env=None, **kwargs):
    return {"name": f"{HERE / 'limit_probes.py'}:{name}", "kwargs": kwargs} | (env or {})


def limited(algorithm, env, limits, reduce="sum", meta=None, **more):
    objective = {"subject_to": limits}
    meta = {"metrics": dict.fromkeys(limits, reduce), "objective": objective} | (meta or {})
    return spec_of(algorithm, env, meta=meta, **more)


def shipped_metrics(session):
    """Returns the metrics of the weights that a run hands over. The last ones swing about the limit."""
    return session.summary.best_eval_metrics


def test_the_controllers_worked_values():
    controller = Controller()
    assert controller.step(0.8, 0.1) == pytest.approx(0.5 * math.expm1(1.5 * 0.8 * 0.1))
    assert controller.step(1.0, 0.1) == pytest.approx(0.5 * math.expm1(0.12 + 0.2 + 0.15))
    assert controller.step(-1.0, 0.1) == 0
    assert [controller.step(1.0, 1.0) for _ in range(9)][-1] == pytest.approx(100)


@pytest.mark.parametrize(("unit", "offset"), [(1e-3, 0), (1e3, 0), (-1, 300)])
def test_the_multiplier_has_no_units(unit, offset):
    def history(unit, offset):
        bounds = Bounds(**{"at_most" if unit > 0 else "at_least": offset + 25 * unit})
        multiplier = Multiplier(bounds, response_frames=1000, num_envs=1)
        multiplier.update([], 500)
        values = [multiplier.value]
        for cost in (45, 45, 40, 10, 30, 26):
            multiplier.update([(offset + unit * cost, 10)], 100)
            values.append(multiplier.value)
        return np.array(values)

    plain = history(1, 0)
    assert plain[0] == 0 and plain[1] == pytest.approx(0.5 * math.expm1(1.5 * 1.1 * 0.1))
    assert history(unit, offset) == pytest.approx(np.sign(unit) * plain)


@pytest.mark.parametrize(
    ("name", "env", "reduce"),
    [
        *(("Patchy", {"num_envs": 2}, reduce) for reduce in ("sum", "mean", "last", "min", "max")),
        ("patchy_vector", {"num_envs": 3}, "mean"),
        ("PatchyTensor", {"num_envs": 3}, "max"),
        pytest.param("Patchy", {"num_envs": 2, "subprocesses": 1}, "sum", marks=pytest.mark.slow),
    ],
)
def test_an_episodes_costs_add_up_to_its_metric(name, env, reduce):
    session = start(limited("PPO", task(name, env), {"a": {"at_most": 5.5}}, reduce, frames=384, **SMALL["PPO"]))
    (channel,) = session.algorithm.reward_channels
    measured = []
    update = channel.multiplier.update
    channel.multiplier.update = lambda episodes, *more, **named: (measured.extend(episodes), update(episodes, *more))
    totals = []
    running = np.zeros(env["num_envs"])
    for batch in batches_trained_on(session, 384):
        for costs, over, weight in zip(
            batch.extras["cost a"], batch.terminated | batch.truncated, batch.weight, strict=True
        ):
            running += costs.numpy()
            totals += running[(over & (weight > 0)).numpy()].tolist()
            running[over.numpy()] = 0
    truth = [metrics.get("a") for metrics in session.scores.recent_metrics][: len(totals)]
    origin = 0 if reduce == "sum" else 5.5
    assert len(totals) > 20 and totals == pytest.approx([0 if a is None else a - origin for a in truth], abs=1e-4)
    counted = [a or 0 for a in truth if a is not None or reduce == "sum"]
    assert [value for value, _ in measured] == pytest.approx(counted)


def test_episodes_that_never_end_are_measured_as_an_evaluation_cuts_them():
    spec = limited("PPO", task("Endless"), {"a": {"at_most": 1}}, meta={"eval_max_t": 20}, frames=128, **SMALL["PPO"])
    settings = train(spec).algorithm.settings()
    assert settings["recent.a"] == 20 and settings["multiplier.a"] > 0


def costs_of(values, ends, reduce="sum", default=0.0, patience=4):
    """Returns the costs and the measured episodes of one environment's steps, under a limit of 5 that cuts at 4."""
    rollout = blank_batch(Spaces(obs=ObsSpace(leaves=()), action=ONE_CHOICE), 0, len(values), 1)
    rollout.weight[:] = 1
    rollout.terminated[ends] = True
    rollout.first[1:] = rollout.terminated[:-1]
    running = RunningCosts(Limit("a", Bounds(at_most=5), "a", reduce, default, 4, patience), 1)
    costs, ended = running(rollout, np.array(values)[:, None])
    return costs.ravel().tolist(), ended


def test_an_episode_without_the_metric_costs_its_default():
    assert costs_of([ABSENT, ABSENT, ABSENT, 7], [1, 3], "last", 100) == ([0, 95, 0, 2], [(100, 2), (7, 2)])
    assert costs_of([ABSENT, ABSENT], [1], "last", None) == ([0, 0], [])


def test_a_task_that_ends_only_on_failure_is_still_measured():
    assert costs_of([1] * 11, [1])[1] == [(2, 2), (4, 4), (4, 4)]
    # The first long episode ends within the patience, so the second is whole, and the third shows that some do not.
    assert costs_of([1] * 24, [5, 11], patience=8)[1] == [(4, 4), (6, 6), (4, 4)]


@pytest.mark.parametrize(("reduce", "ends"), [("last", True), ("sum", False)])
def test_a_time_limit_settles_a_last_value(reduce, ends):
    session = start(limited("PPO", task("Dials"), {"a": {"at_most": 1}}, reduce, frames=32, **SMALL["PPO"]))
    (batch,) = batches_trained_on(session, 32)
    cut = batch._replace(terminated=torch.zeros_like(batch.terminated), truncated=torch.ones_like(batch.truncated))
    assert session.algorithm.reward_channels[0].ends(cut).all() == ends


def test_a_multiplier_does_not_climb_without_a_breach():
    never_broken = Multiplier(Bounds(at_most=0), 100, 1)
    narrow = Multiplier(Bounds(at_least=24.5, at_most=25.5), 100, 1)
    stale = Multiplier(Bounds(at_most=1), 100, 1)
    stale.update([(2, 10)], 10)
    history = []
    for _ in range(300):
        never_broken.update([(0, 10)], 10)
        narrow.update([(18, 5), (32, 5)], 10)
        stale.update([], 10)
        history.append(stale.value)
    assert never_broken.value == 0
    assert [controller.output for controller in narrow.controllers.values()] == [0, 0]
    assert history[20] == history[-1] == pytest.approx(0.5 * math.expm1(1.5 * 1.1 * 1.1))


def test_breaches_of_several_limits_are_shares_of_each():
    objective = Objective(subject_to={"leak": Bounds(at_most=0.001), "cost": Bounds(at_most=1000)})
    assert objective.shortfall({"leak": 0.5, "cost": 0}) == pytest.approx(499)
    assert objective.shortfall({"leak": 0, "cost": 1001}) == pytest.approx(0.001)


def test_replay_sums_the_costs_of_several_steps_as_it_does_rewards():
    spec = limited("SAC", task("Tolls"), {"a": {"at_most": 1}}, frames=80)
    spec["test"]["agent"]["algorithm"] |= {"num_step_returns": 3, "training_start_step": 1000}
    batch = train(spec).driver.learner.memory.sample(80)
    assert batch.steps.max() == 3 and torch.equal(batch.extras["cost a"], batch.reward)


@pytest.mark.parametrize(
    ("algorithm", "net"), [("PPO", None), ("SAC", None), pytest.param("PPO", RECURRENT, id="recurrent")]
)
def test_a_slack_limit_changes_no_weight(algorithm, net):
    common = {"frames": 128, "net": net, **SMALL[algorithm]}
    free = train(spec_of(algorithm, task("Dials"), **common))
    slack = train(limited(algorithm, task("Dials"), {"a": {"at_most": 1000}}, **common))
    tight = train(limited(algorithm, task("Dials"), {"a": {"at_most": 1}}, **common))
    assert digest(free.algorithm.weights()) == digest(slack.algorithm.weights()) != digest(tight.algorithm.weights())


@pytest.mark.integration
@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("algorithm", "kwargs", "reduce", "env"),
    [
        ("PPO", {"unit": 1e-3}, "sum", {}),
        ("PPO", {"unit": 1e3, "offset": 1e5}, "mean", {}),
        ("PPO", {"pay": 1e3}, "sum", {"normalize_reward": False}),
        ("SAC", {"unit": 1e3}, "sum", {}),
        ("SAC", {"unit": 1e-3, "offset": -1}, "mean", {}),
        ("SimbaV2", {}, "sum", {}),
        ("TQC", {}, "sum", {}),
    ],
)
def test_two_limits_in_any_units_are_met_at_the_known_optimum(algorithm, kwargs, reduce, env):
    """One limit is from above, and the other from below on a metric that falls as its dial rises."""
    unit, offset = kwargs.get("unit", 1), kwargs.get("offset", 0)
    steps = 10 if reduce == "sum" else 1
    limits = {"a": {"at_most": steps * (offset + 0.3 * unit)}, "less_b": {"at_least": -steps * (offset + 0.6 * unit)}}
    frames = 30_000 if algorithm == "PPO" else 8000
    meta = {"compile": "auto", "eval_frequency": frames // 10}
    session = train(limited(algorithm, task("Dials", env, **kwargs), limits, reduce, meta, frames=frames))
    metrics = shipped_metrics(session)
    settings = [(metrics["a"] / steps - offset) / unit, (-metrics["less_b"] / steps - offset) / unit]
    assert settings == pytest.approx([0.3, 0.6], abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
@pytest.mark.parametrize("reduce", ["last", "max"])
def test_a_limit_on_one_step_of_an_episode_is_met(algorithm, reduce):
    frames = 40_000 if algorithm == "PPO" else 20_000  # SAC nears a limit on the largest value only as its noise fades
    meta = {"compile": "auto", "eval_frequency": frames // 10}
    spec = limited(algorithm, task("Dials"), {"a": {"at_most": 0.4}}, reduce, meta, frames=frames)
    assert 0.15 < shipped_metrics(train(spec))["a"] < 0.45


@pytest.mark.slow
def test_the_bandits_costly_arm_is_taken_as_often_as_the_limit_allows():
    session = start(limited("PPO", task("Bandit"), {"a": {"at_most": 0.3}}, meta={"compile": "auto"}, frames=30_000))
    rows = [(session.advance(frame), session.algorithm.settings())[1] for frame in range(10_000, 30_001, 250)]
    assert np.mean([row["recent.a"] for row in rows]) == pytest.approx(0.3, abs=0.07)
    assert np.median([row["multiplier.a"] for row in rows]) == pytest.approx(1, abs=0.4)


@pytest.mark.integration
@pytest.mark.sample(2)
@pytest.mark.parametrize(
    ("algorithm", "net", "compiled"),
    [
        ("PPO", RECURRENT, False),
        ("SAC", None, False),
        ("SAC", RECURRENT, False),
        ("PPO", None, True),
        ("SAC", None, True),
    ],
)
def test_a_run_resumes_exactly_and_its_weights_serve_without_the_limit(algorithm, net, compiled, in_process):
    def spec(frames):
        keys = SMALL[algorithm] | {"noise_steps_spec": None}
        constant = (net or {}) | {"lr_scheduler_spec": None}
        meta = {"compile": compiled}
        return limited(algorithm, task("Dials"), {"a": {"at_most": 1}}, meta=meta, frames=frames, net=constant, **keys)

    whole = slm_lab.run(spec(160), mode="dev", out="whole")
    slm_lab.run(spec(75), mode="dev", out="parts")
    parts = slm_lab.resume("parts", max_frame=160)
    assert digests("whole") == digests("parts")
    assert whole.train_df["multiplier.a"].iloc[-1] == parts.train_df["multiplier.a"].iloc[-1] > 0
    free = spec_of(algorithm, task("Dials"), frames=64, **SMALL[algorithm])
    free["test"]["agent"]["init_from"] = "whole"
    assert slm_lab.run(free, mode="dev", out="free").summary["warnings"] == {}


class Tolled(gym.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"a": 1.0}


@pytest.mark.integration
@pytest.mark.sample(3)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("algorithm", "env", "agent"),
    [
        ("ActorCritic", {"name": "Pendulum-v1", "frame_stack": 2}, {"algorithm": {"training_frequency": 16}}),
        ("TRPO", {"name": "Pendulum-v1", "num_envs": 2}, {"algorithm": {"time_horizon": 16}}),
        ("PPO", {"name": "Taxi-v4"}, {"algorithm": {"time_horizon": 16}, "curiosity": "RND"}),
        ("PPO", {"name": "MinAtar/Breakout-v1"}, {"algorithm": {"time_horizon": 16}}),
        ("SAC", {"name": "Taxi-v4"}, {"memory": {"name": "PrioritizedReplay", "batch_size": 16}}),
        ("CrossQ", {"name": "Pendulum-v1"}, {"memory": {"batch_size": 16}}),
        ("DroQ", {"name": "Pendulum-v1"}, {"memory": {"batch_size": 16}, "algorithm": {"critic_updates": 2}}),
        ("SimbaV2", {"name": "Pendulum-v1"}, {"memory": {"batch_size": 16}, "algorithm": {"num_step_returns": 3}}),
    ],
)
def test_it_trains_and_exports_beside_the_other_features(algorithm, env, agent, compiled, in_process, capsys):
    env = env | {"max_t": 8, "wrappers": [{"name": Tolled}]}
    meta = {"compile": compiled, "eval_episodes": 1}
    spec = limited(algorithm, env, {"a": {"at_most": 0.5}}, meta=meta, frames=96)
    pydash.merge(spec["test"]["agent"], agent)
    row = slm_lab.run(spec, mode="dev", out="run").train_df.iloc[-1]
    assert row["multiplier.a"] > 0 and 0 < row.cost_value_loss < 100
    assert compiled or call(capsys, "export", "run")[0] == 0


@pytest.mark.integration
def test_a_limit_that_cannot_be_met_is_said_and_drawn(capsys, in_process):
    spec = limited("PPO", task("Dials"), {"a": {"at_most": -1}}, frames=4000, time_horizon=64, training_epoch=2)
    spec["test"]["meta"] |= {"eval_frequency": 1000, "log_frequency": 250}
    status, out, _ = call(capsys, "run", write_spec(spec), "dev", "--out", "run")
    assert status == 0 and "The limit on a cannot be met" in out
    figures = Page(slm_lab.load("run")).figures
    assert figures["Multiplier of a"]["Session 0"]["y"][-1] == pytest.approx(100)
    assert "Limit -1" in figures["a"] and "Limit -1" in figures["a in training"]


@pytest.mark.parametrize(
    ("algorithm", "keys", "cause"),
    [
        ("TD3", {}, "TD3 cannot train under constraints"),
        ("PPOSIL", {}, "PPOSIL cannot train under constraints"),
        ("PPO", {"policy_lag": 1}, "with policy_lag"),
        ("ActorCritic", {"memory": {"name": "OnPolicyReplay"}}, "OnPolicyReplay keeps steps"),
    ],
)
def test_where_it_cannot_train_it_says_so_and_refuses_to_promise(algorithm, keys, cause):
    spec = limited(algorithm, task("Dials"), {"a": {"at_most": 1}}, **keys)
    resolved = checked(spec)
    assert not resolved.meta.objective.enforce and any(cause in notice for notice in resolved.notices)
    with pytest.raises(slm_lab.InputError, match=f"meta.objective.enforce: is true, but {cause}"):
        checked(spec, ["meta.objective.enforce=true"])


def test_weights_well_inside_a_limit_win_over_a_slightly_better_score_at_its_edge():
    objective = Objective(subject_to={"a": Bounds(at_most=5)})

    def rank(score, a, objective=objective):
        episodes = {"return": [score - 1, score + 1], "a": [a - 0.1, a + 0.1]}  # standard errors of 1 and 0.1
        row = {"total_reward": score, "info.a": a, "safety": objective.safety(episodes)}
        return objective.rank_of_row(row)

    assert [rank(10, a)[1] for a in (5, 4.95, 4.9, 1)] == pytest.approx([10, 11, 12, 12])
    assert rank(99, 5.01) < rank(11.9, 5) < rank(10, 4.8) < rank(12.1, 5)
    assert rank(10, 4.8, objective.model_copy(update={"enforce": False}))[1] == 10


def test_auto_chooses_a_learner_that_trains_toward_a_limit():
    spec = limited("auto", task("Bandit"), {"a": {"at_most": 0.3}})
    assert limits_of(checked(spec)) and checked(spec, ["meta.objective.enforce=false"]).label == "DoubleDQN"


def test_a_stored_runs_constraints_go_on_only_choosing():
    stored = checked(limited("PPO", task("Dials"), {"a": {"at_most": 1}})).to_dict()
    del stored["meta"]["objective"]["enforce"]
    assert migrate_spec(stored, 1, lambda: False)["meta"]["objective"]["enforce"] is False


@pytest.mark.integration
def test_enforcing_can_be_a_variant_or_be_searched(in_process):
    spec = limited("PPO", task("Dials"), {"a": {"at_most": 1}}, frames=64, **SMALL["PPO"])
    spec["test"]["study"] = {"variants": {"trains": {}, "chooses": {"meta.objective.enforce": False}}}
    study = slm_lab.run(spec, mode="study", out="study", workers=1)
    assert ["multiplier.a" in study.cell(name).train_df for name in ("trains", "chooses")] == [True, False]
    del spec["test"]["study"]
    spec["test"]["search"] = {"meta.objective.enforce__grid_search": [True, False]}
    spec["test"]["meta"]["search_confirm"] = {"trials": 0}
    rows = slm_lab.run(spec, mode="search", out="search", workers=1).train_df
    assert rows.groupby("trial")["multiplier.a"].count().tolist() == [1, 0]


def test_a_limit_on_the_return_alone_does_not_change_what_auto_chooses():
    meta = {"metrics": {"a": "sum"}, "objective": {"metric": "a", "subject_to": {"return": {"at_least": 0.5}}}}
    assert start(spec_of("auto", task("Bandit"), meta=meta)).spec.algorithm.keys.name == "DoubleDQN"


def test_a_loaded_policy_refuses_an_observation_that_is_nan(in_process):
    slm_lab.run(spec_of("PPO", task("Bandit"), frames=32, **SMALL["PPO"]), out="run")
    with pytest.raises(ValueError, match="element 0 of the observation is NaN"):
        slm_lab.load_policy("run")([math.nan])
