"""A project of one's own, on a shop whose figures are worked out by hand.

With demand 1, 4, 2, 5 and an order of 3 a day, it sells 1, 3, 2, 3: a return of 9, a cost of 12 and a service of 9/12.
"""

import json
import runpy
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import HERE, RAW, RECURRENT, call, checked, digests, spec_of, start, summary_of, write_spec

import slm_lab
from slm_lab.algorithm.parts.targets import Target
from slm_lab.algorithm.weights import digest, start_from
from slm_lab.env.stats import Episode
from slm_lab.experiment.control import Session
from slm_lab.extend import Hook
from slm_lab.lib.derive import derive
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.objective import Objective
from slm_lab.runs import kept_data
from slm_lab.session.evaluators import Evaluation

pytestmark = pytest.mark.integration

METRICS = {"cost": "sum", "service": {"path": "service.level", "reduce": "last"}}
CHEAPEST = {"metric": "cost", "goal": "min", "subject_to": {"service": {"at_least": 0.75}}}
HELD_OUT = {"eval_env": {"kwargs": {"demand": "valid.csv"}}, "test_env": {"demand": "test.csv"}}


@pytest.fixture(autouse=True)
def _project(_in_a_scratch_folder):
    shutil.copy(HERE / "shop_probes.py", "shop.py")
    for name, days in {"train": "1 4 2 5", "valid": "2 2 4 8", "test": "1 9"}.items():
        Path(f"{name}.csv").write_text(days)


def shop(algorithm="Scripted", frames=8, level=3, env=None, net=None, **meta):
    keys = {"policy": "shop.py:order", "kwargs": {"level": level}}
    keys = keys if algorithm == "Scripted" else {"time_horizon": 16, "training_epoch": 2}
    env = {"name": "shop.py:Shop", "kwargs": {"demand": "train.csv"}} | (env or {})
    return spec_of(algorithm, env, frames=frames, net=net, meta={"metrics": METRICS, "eval_episodes": 2} | meta, **keys)


def run(spec, out="out", mode="dev"):
    return slm_lab.run(spec, mode=mode, out=out)


def session_of(out="out"):
    return summary_of(out)["trials"][0]["sessions"][0]


def rows(out):
    result = slm_lab.load(out)
    return [table.drop(columns=["fps", "wall_t"]).to_csv() for table in (result.train_df, result.eval_df)]


@pytest.mark.parametrize("env", [{}, {"num_envs": 2, "subprocesses": 1}])
@pytest.mark.sample(1)
def test_every_reduction_in_training_and_evaluation(env):
    metrics = {how: {"path": "sold", "reduce": how} for how in ("sum", "mean", "last", "min", "max")}
    result = run(shop(env=env, metrics=metrics | {"day": "max", "rare": {"default": 7}}))
    expected = {"sum": 9, "mean": 2.25, "last": 3, "min": 1, "max": 3, "day": 4, "rare": 7}
    assert session_of()["eval_metrics"] == session_of()["train_metrics"] == expected
    for table in (result.train_df, result.eval_df):
        assert {name: table[f"info.{name}"].iloc[-1] for name in expected} == expected


def test_a_cut_episode_has_the_metrics_of_its_steps_so_far():
    run(shop(eval_max_t=3, metrics={"cost": "sum"}))
    assert session_of()["eval_metrics"] == {"cost": 9}


def test_success_is_read_unasked_and_its_column_may_come_late():
    spec = shop(frames=24, env={"name": "shop.py:LateSuccess"}, metrics={}, log_frequency=4, eval_episodes=1)
    column = run(spec, "whole").train_df["info.is_success"]
    assert column.fillna(-1).tolist() == [-1, -1, -1, 1, 0, 1]
    spec["test"]["env"]["max_frame"] = 8
    run(spec, "parts")
    assert slm_lab.resume("parts", max_frame=24).train_df["info.is_success"].equals(column)


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        (
            {"cots": "sum"},
            r"meta.metrics.cots: 'cots' has not appeared in the info.*cost, sold, .*service.level.*Did you",
        ),
        ({"label": "last"}, r"info\['label'\] should be one number, not 'open'. The keys seen are: cost, sold"),
    ],
)
def test_a_metric_that_is_missing_or_no_number_is_refused_with_the_keys_seen(metrics, words):
    with pytest.raises(InputError, match=words):
        run(shop(metrics=metrics, check_env=True))


def test_unchecked_a_missing_metric_warns_and_a_missing_objective_fails():
    assert "The keys seen are: cost" in run(shop(metrics={"cots": "sum"})).summary["warnings"]["metric cots"]
    with pytest.raises(RunError, match="'cots' has not appeared in the info"):
        run(shop(metrics={"cots": "sum"}, objective={"metric": "cots"}), "failed")


@pytest.mark.parametrize(
    ("meta", "words"),
    [
        ({"objective": {"metric": "cots"}}, "meta.objective: 'cots' is not in meta.metrics. Did you mean 'cost'"),
        ({"eval_env": {"num_envs": 2}}, "meta.eval_env.num_envs: must be the same as in training"),
        ({"test_env": {"kwargs": {"demand": "gone.csv"}}}, "meta.test_env: .*FileNotFoundError"),
        ({"eval_env": {"wrappers": ["TimeAwareObservation"], "max_t": 5}}, "meta.eval_env"),
        ({"stop": {"patience": 2}}, "meta.stop: reach and patience depend on evaluations"),
        ({"hooks": ["shop.py:Shop"]}, "meta.hooks.0: shop.py:Shop should be a subclass of slm_lab.extend.Hook"),
        ({"files": ["*.parquet"]}, r"meta.files: '\*.parquet' matches no file"),
    ],
)
def test_what_cannot_work_is_refused(meta, words):
    with pytest.raises(InputError, match=words):
        checked(shop(**meta))


def test_what_breaks_a_constraint_ranks_below_all_that_keep_it():
    goal = Objective.parse(CHEAPEST, "")
    figures = [(20, 0.75), (30, 1.0), (9, 0.7), (1, 0.1)]
    ranks = [goal.rank_of({"cost": cost, "service": service}) for cost, service in figures]
    assert ranks == sorted(ranks, reverse=True)
    assert len(set(ranks)) == 4


def test_each_figure_comes_from_its_own_data_even_in_a_moved_run(capsys):
    _, out, said = call(capsys, "run", write_spec(shop(objective=CHEAPEST, note="<b>", **HELD_OUT)), "dev", "--out=out")
    session = session_of()
    assert (session["train_return"], session["eval_return"], session["test_return"]) == (9, 10, 4)
    assert (session["eval_metrics"], session["test_metrics"]) == (
        {"cost": 12, "service": 10 / 16},
        {"cost": 6, "service": 0.4},
    )
    assert out.startswith("Test cost: 6\nThe policy breaks the constraint: service at least 0.75. Its mean is 0.4.")
    assert "on demand=test.csv, which were not used to choose anything" in out
    assert "cost 12" in said
    page = Path("out/report.html").read_text()
    assert all(words in page for words in ("demand=valid.csv", "demand=test.csv", "&lt;b&gt;"))
    Path("elsewhere").mkdir()
    shutil.move("out", "elsewhere/moved")
    for path in Path().glob("*.*"):
        path.unlink()
    Path("other.csv").write_text("7")
    asked = [["--on=train"], [], ["--on=test"], ["--on=test", "-s", "env.kwargs.demand=other.csv"]]
    found = [json.loads(call(capsys, "eval", "elsewhere/moved", "--json", *more)[1]) for more in asked]
    assert [(one["mean"], one["metrics"]["cost"]) for one in found] == [(9, 12), (10, 12), (4, 6), (3, 3)]
    summary = slm_lab.resume("elsewhere/moved", max_frame=16).summary
    assert (summary["tests_played"], session_of("elsewhere/moved")["test_return"]) == (2, 4)


def test_data_past_the_limit_is_left_where_it_is_and_said(monkeypatch, caplog):
    monkeypatch.setattr(kept_data, "MOST_BYTES", 5)
    run(shop(files=["*.csv"]))
    assert "train.csv, valid.csv is not copied. Do not move or change it" in caplog.text
    assert [path.name for path in Path("out/code").glob("*.csv")] == ["test.csv"]
    assert slm_lab.evaluate("out", 1)["mean"] == 9


def test_the_objective_chooses_the_checkpoint():
    session = start(shop("PPO", 64, objective=CHEAPEST, eval_frequency=16, rigorous_eval=True))
    figures = iter([(5, 30, 0.9), (6, 20, 0.75), (99, 1, 0.7), (50, 25, 1.0)])

    def evaluation(policy, seed, heartbeat, tracer):
        score, cost, service = next(figures)
        return Evaluation([Episode(0, score, 4, {"cost": cost, "service": service})])

    session.evaluator.evaluate = evaluation
    chosen = session.advance(32).weights_digest
    summary = session.advance(64)
    assert (summary.best_frame, summary.best_eval_return, summary.eval_return) == (32, 6, 50)
    assert digest(torch.load(session.folder.weights(0, 0, best=True))) == chosen != summary.weights_digest


@pytest.mark.usefixtures("in_process")
@pytest.mark.slow
def test_a_search_finds_the_cheapest_rule_that_keeps_the_constraint_and_the_test_chooses_nothing(capsys):
    """On the validation data a level of 4 serves 12 of 16, and 3 only 10."""
    spec = shop(level=9, objective=CHEAPEST, search_confirm={"trials": 2, "sessions": 2}, **HELD_OUT)
    spec["test"]["search"] = {"agent.algorithm.kwargs.level__grid_search": [6, 1, 4, 3]}
    summary = run(spec, "one", "search").summary
    assert [(one["trial"], one["mean"]) for one in summary["verdict"]["candidates"]] == [(2, 16), (0, 24), (None, 36)]
    assert summary["verdict"]["clear"]
    assert slm_lab.load("one").experiment_df["trial"].tolist() == [2, 0, 3, 1]
    assert {one["test_return"] for trial in summary["trials"] for one in trial["sessions"]} == {None}
    assert [one["test_metrics"] for one in summary["checks"][0]["sessions"]] == [{"cost": 8, "service": 0.5}] * 2
    assert "The objective is the lowest cost, with service at least 0.75" in Path("one/report.html").read_text()
    assert slm_lab.load_policy("one")(np.zeros(1)) == 4
    assert call(capsys, "export", "one")[0] == 2


@pytest.mark.usefixtures("in_process")
def test_changing_the_test_data_changes_no_weight():
    run(shop("PPO", 64, check_env=True, **HELD_OUT), "one")
    Path("test.csv").write_text("5 5 5 5 5 5")
    run(shop("PPO", 64, check_env=True, **HELD_OUT), "two")
    assert (digests("one"), rows("one")) == (digests("two"), rows("two"))
    assert session_of("one")["test_metrics"] != session_of("two")["test_metrics"]


def test_rules_are_compared_by_their_test_figures_on_the_same_episodes(capsys):
    goal = CHEAPEST | {"subject_to": {"service": {"at_least": 0.5}}}
    env = {"kwargs": {"demand": "train.csv", "noise": 1}}
    for level in (2, 4, 9):
        run(shop(level=level, env=env, objective=goal, **HELD_OUT), f"l{level}")
    assert session_of("l9")["test_return"] - session_of("l4")["test_return"] == pytest.approx(5)
    found = slm_lab.compare("l9", "l2", "l4", out="page.html")
    assert found.table[["mean", "info.service"]].to_numpy().tolist() == [[8, 0.5], [18, 1], [4, 0.3]]
    assert "(level=4) leads with a test cost of 8" in found.outcome
    assert "lower is better" in Path("page.html").read_text()
    assert "service" in call(capsys, "compare", "l9", "l4")[1]


@pytest.mark.parametrize(
    ("action", "words"), [(10, "10, which is not a whole number from 0 to 9"), (2.5, "2.5, which")]
)
def test_a_rule_that_leaves_the_action_space_fails(action, words):
    with pytest.raises(RunError, match=f"shop.py:order returned {words}"):
        run(shop(level=action))


@pytest.mark.parametrize(
    ("stop", "frames"), [({"reach": 12}, 4), ({"reach": 11}, 40), ({"patience": 3}, 16), ({"seconds": 1e-9}, 0)]
)
def test_stop_rules(stop, frames):
    summary = run(shop(frames=40, eval_frequency=4, objective=CHEAPEST, stop=stop)).summary
    session = session_of()
    assert (summary["status"], session["stopped_by"]) == ("finished", None if frames == 40 else next(iter(stop)))
    assert session["frames"] == frames or "seconds" in stop
    assert session["eval_return"] == 9


def test_a_stopped_run_goes_on_only_under_another_rule_and_then_as_if_unbroken(capsys):
    meta = {"eval_frequency": 24, "log_frequency": 10, "hooks": ["shop.py:Dearer"]}
    costs = run(shop("PPO", 96, **meta), "whole").train_df["info.cost"]
    assert costs.min() > 36
    run(shop("PPO", 96, stop={"reach": -1}, **meta), "parts")
    assert "change meta.stop" in call(capsys, "resume", "parts")[2]
    assert (session_of("parts")["frames"], session_of("parts")["stopped_by"]) == (24, "reach")
    assert call(capsys, "resume", "parts", "-s", "meta.stop=null")[0] == 0
    assert (digests("parts"), rows("parts")) == (digests("whole"), rows("whole"))
    assert session_of("parts")["stopped_by"] is None


def test_a_hook_changes_the_environment_and_stops_the_session():
    hooks = [{"name": "shop.py:Dearer", "kwargs": {"stop_at": 12}}]
    result = run(shop(frames=40, eval_frequency=4, log_frequency=4, hooks=hooks))
    assert result.train_df["info.cost"].tolist() == [120, 132, 144]
    assert result.eval_df["info.cost"].tolist() == [12, 12, 12]
    assert session_of()["stopped_by"] == "hook"


@pytest.mark.usefixtures("in_process")
def test_each_seed_starts_from_its_own_weights_and_statistics():
    env = {"normalize_obs": True}
    first = run(shop("PPO", 32, env=env, max_session=2), "first", "train")
    spec = shop("PPO", 4, env=env, max_session=3, random_seed=9)
    spec["test"]["agent"]["init_from"] = "first"
    second = run(spec, "second", "train")
    assert digests("second")[0] == [*digests("first")[0], digests("first")[0][0]]
    assert "the 3 seeds start from 2 set(s) of weights" in second.summary["warnings"]["shared start"]
    spec["test"]["agent"]["net"] = {"hid_layers": [7]}
    with pytest.raises(InputError, match=r"agent.net.hid_layers: was \[64, 64\] in the run of agent.init_from"):
        checked(spec)
    shutil.rmtree(first.path)
    assert slm_lab.resume("second", max_frame=8).status == "finished"


def test_target_nets_start_from_the_same_weights():
    torch.save(start(spec_of("DQN"), seed=1).algorithm.weights(), "weights.pt")
    algorithm = start(spec_of("DQN"), seed=2).algorithm
    start_from(algorithm, Path("weights.pt"))
    (target,) = [module for module in algorithm.modules() if isinstance(module, Target)]
    assert all(map(torch.equal, target.net.parameters(), algorithm.nets[0].parameters()))


def test_lookahead_keeps_the_weights_that_it_starts_from():
    spec = spec_of("DQN", {"name": "CartPole-v1"} | RAW, net={"optim_spec": {"name": "Lookahead", "lr": 0}})
    torch.save(weights := start(spec, seed=1).algorithm.weights(), "weights.pt")
    start_from((session := start(spec, seed=2)).algorithm, Path("weights.pt"))
    session.advance(300)
    assert session.algorithm.gradient_steps > 10 and digest(session.algorithm.weights()) == digest(weights)


def test_a_held_out_time_limit_counts_where_training_has_none():
    spec = checked(shop(test_env={"max_t": 3000}))
    assert (spec.meta.eval_max_t, spec.on("test").meta.eval_max_t) == (1000, 3000)


def test_a_test_that_failed_is_played_by_a_resume():
    fault = 'if demand.endswith("test.csv") and Path("down").exists():\n            raise ConnectionError\n        '
    Path("shop.py").write_text(
        Path("shop.py").read_text().replace("self.demand, self.noise", fault + "self.demand, self.noise")
    )
    launchable = Session(shop(**HELD_OUT), "out")
    Path("down").touch()
    assert "test failed" in launchable.launch().summary["warnings"]
    Path("down").unlink()
    assert (slm_lab.resume("out").summary["warnings"], session_of()["test_return"]) == ({}, 4)


@pytest.mark.usefixtures("in_process")
def test_the_best_session_is_chosen_on_episodes_that_all_of_them_play():
    result = run(shop("PPO", 32, env={"kwargs": {"noise": 50}}, max_session=4, random_seed=2), mode="train")
    sessions = result.summary["trials"][0]["sessions"]
    own, shared = (np.array([one[key] for one in sessions]) for key in ("best_eval_return", "shared_return"))
    assert np.ptp(shared) <= 12 < np.ptp(own)  # the most that sales can differ by
    assert own.argmax() != shared.argmax()
    found = slm_lab.evaluate(result, 2, seed=derive(2, "shared"))
    assert (found["weights"], found["mean"]) == (f"test_t0_s{shared.argmax()}_ckpt-best", shared.max())


def test_eval_and_export_say_that_these_weights_break_a_constraint(capsys):
    run(shop("PPO", 16, objective={"subject_to": {"service": {"at_least": 1.5}}}, **HELD_OUT))
    assert "The policy breaks the constraint: service at least 1.5." in call(capsys, "eval", "out")[1]
    assert "in the test, session 0 had service" in call(capsys, "export", "out")[2]


@pytest.mark.usefixtures("in_process")
def test_a_rule_that_plays_the_same_test_episodes_again_is_no_more_evidence():
    spec = shop(env={"kwargs": {"noise": 1}}, max_session=2, search_confirm={"trials": 1, "sessions": 2}, **HELD_OUT)
    spec["test"]["search"] = {"agent.algorithm.kwargs.level__grid_search": [9]}
    searched = run(spec, "searched", "search")
    assert slm_lab.compare(searched, run("searched/best_spec.json", "again", "train")).table.seeds.tolist() == [1]


def test_classes_and_functions_may_stand_in_a_spec_with_several_seeds():
    pay = 4

    class Mine(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Box(0, 2, (1,))

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, pay * action[0], True, False, {}

    class Halt(Hook):
        def on_log(self, session):
            session.stop()

    meta = {"max_session": 2, "hooks": [Halt], "log_frequency": 3, "check_env": True}
    result = slm_lab.run(spec_of("Scripted", {"name": Mine}, meta=meta, policy=lambda obs: 5), out="out")
    assert result.sessions_df[["eval_return", "frames"]].to_numpy().tolist() == [[8, 3], [8, 3]]
    assert slm_lab.evaluate(result, 1)["mean"] == 8


def test_a_class_of_the_script_is_left_alive_and_read_afresh_by_each_run():
    notebook = {"__name__": "__main__", "Shop": runpy.run_path("shop.py")["Shop"]}
    exec("class Mine(Shop):\n    def step(self, order): return super().step(LEVEL)", notebook)
    for level, expected in (1, 4), (3, 9):
        notebook["LEVEL"] = level
        run(spec_of("Random", {"name": notebook["Mine"]}, frames=4), f"level{level}")
        assert session_of(f"level{level}")["eval_return"] == expected
    assert notebook["Mine"].step.__globals__ is notebook
    assert slm_lab.evaluate("level1", 1)["mean"] == 4


def test_runs_with_other_data_code_or_constraints_are_not_passed_off_as_alike():
    run(shop(objective=CHEAPEST), "first")
    run(shop(level=0, objective=CHEAPEST | {"subject_to": {}}), "free")
    Path("shop.py").write_text(Path("shop.py").read_text().replace("return level", "return level + 1"))
    run(shop(objective=CHEAPEST, random_seed=2), "edited")
    Path("train.csv").write_text("1")
    run(shop(objective=CHEAPEST), "other")
    assert any("different constraints" in note for note in slm_lab.compare("first", "free").notes)
    assert slm_lab.compare("first", "edited").table[["seeds", "mean"]].to_numpy().tolist() == [[1, 12], [1, 16]]
    assert slm_lab.compare("edited", "other").environments[1].endswith("with the data of other")


@pytest.mark.parametrize("net", [None, RECURRENT])
def test_a_batch_is_its_rows_played_apart(net):
    run(
        spec_of(
            "PPO",
            {"name": "Pendulum-v1", "frame_stack": 2},
            net=net,
            frames=8,
            meta={"eval_episodes": 1, "eval_max_t": 2},
        )
    )
    policy, steps = slm_lab.load_policy("out"), np.random.default_rng(0).normal(size=(4, 3, 3))
    together = np.stack([policy.batch(step) for step in steps])
    with pytest.raises(ValueError, match="holds the state of 3 episode"):
        policy(steps[0, 0])
    for i in range(3):
        policy.reset()
        np.testing.assert_allclose([policy(obs) for obs in steps[:, i]], together[:, i], atol=1e-6)
