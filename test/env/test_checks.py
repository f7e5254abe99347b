"""What playing an environment finds out before a run, and what is watched during one."""

import json
import runpy
import shutil
import sys
import threading
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from helpers import HERE, batches_trained_on, call, digests, spec_of, write_spec

import slm_lab
from slm_lab.build.factories import make_algorithm
from slm_lab.build.resolve import resolve, with_traits
from slm_lab.lib.errors import InputError
from slm_lab.policy.standalone import Standalone
from slm_lab.runs.folder import RunFolder
from slm_lab.session import LiveSession, SessionConfig
from slm_lab.spec.raw import load_raw_spec

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def _users_file(_in_a_scratch_folder):
    shutil.copy(HERE / "env/awkward_envs.py", "mine.py")


def spec_for(name, frames=64, algorithm="PPO", env=None, meta=None, **keys):
    keys = {} if algorithm == "Random" else keys or {"time_horizon": 32, "training_epoch": 1}
    meta = {"check_env": True} | (meta or {})
    return spec_of(algorithm, {"name": f"mine.py:{name}"} | (env or {}), frames=frames, meta=meta, **keys)


def traits_of(name, thorough=False):
    return with_traits(resolve(load_raw_spec(spec_for(name, frames=100_000))), thorough).spaces.traits


def trained(spec, mode="dev", out="out"):
    return slm_lab.run(spec, mode=mode, out=out).summary


def returns(summary):
    return [session["eval_return"] for trial in summary["trials"] for session in trial["sessions"]]


@pytest.mark.parametrize(
    ("name", "kinds", "traits"),
    [
        ("Plain", [], {"repeats": True, "remembers": False, "copies": "many", "inexact": None}),
        ("DrawsFromGlobals", [], {"repeats": True, "copies": "many", "inexact": None}),
        ("OwnGenerator", ["ignores its seed"], {"repeats": False, "inexact": None}),
        ("SeedsGlobalsWithNone", ["ignores its seed"], {"repeats": False}),
        ("DrawsItsTask", ["copies differ"], {"repeats": True, "copies": "many"}),
        ("KeepsItsBalance", ["earlier episodes"], {"remembers": True, "inexact": None}),
        ("EvaluatedAtItsLastLevel", [], {"remembers": False, "inexact": None}),
        ("ClosesTheEngine", [], {"copies": "one_per_process"}),
        ("PaysLateFromASharedLedger", [], {"copies": "one_per_process"}),
        ("ListsLegalActions", ["unused mask"], {}),
        ("Swapped", ["swapped"], {}),
        ("NoneIsMinusOne", ["range of obs"], {}),
        ("NestedBytes", ["dtype of obs.deep.1"], {}),
        pytest.param("WaitsForItsLicence", [], {"copies": "one"}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.sample(2)
def test_each_trait_is_found_and_no_other(name, kinds, traits):
    found = traits_of(name)
    assert found.examined
    assert list(found.warnings) == kinds
    assert {key: getattr(found, key) for key in traits} == traits


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Blackjack-v1", "FrozenLake-v1", "Pendulum-v1", "MinAtar/Breakout-v1", "BipedalWalker-v3"]
)
@pytest.mark.sample(2)
def test_a_stock_environment_raises_no_alarm_even_behind_a_wrapper(name):
    pytest.importorskip({"MinA": "minatar", "Bipe": "Box2D"}.get(name[:4], "gymnasium"))
    spec = resolve(
        load_raw_spec(spec_of("Random", {"name": name, "wrappers": ["OrderEnforcing"]}, meta={"check_env": True}))
    )
    found = with_traits(spec).spaces.traits
    assert (found.examined, found.warnings, found.copies, found.inexact) == (True, {}, "many", None)


def test_an_error_in_the_check_stays_text():
    Path("mine.py").write_text(Path("mine.py").read_text().replace("1 / (3 - self.t)", r"getattr(self, '\udcff\x1b')"))
    saved = with_traits(resolve(load_raw_spec(spec_for("FailsAtRandom")))).spaces.model_dump_json()
    assert json.loads(saved)["traits"]["warnings"]["unchecked"].isprintable()


def test_what_only_this_process_can_make_still_trains_in_it(monkeypatch):
    flat = runpy.run_path("mine.py")["Flat"]
    monkeypatch.setattr(sys.modules["__main__"], "Flat", flat, raising=False)
    live = EnvSpec("Live-v0", lambda lock: flat(), kwargs={"lock": None})
    live.entry_point.held = threading.Lock()
    monkeypatch.setitem(gym.registry, "Live-v0", live)
    for i, name in enumerate(["__main__:Flat", "Live-v0"]):
        summary = trained(spec_of("Random", name, frames=10, meta={"check_env": True}), out=f"out{i}")
        assert (returns(summary), summary["warnings"]) == ([10], {})


def test_the_check_changes_no_weight():
    trained(spec_for("DrawsFromGlobals"), out="checked")
    trained(spec_for("DrawsFromGlobals", meta={"check_env": False}), out="unchecked")
    assert digests("checked") == digests("unchecked")


@pytest.mark.parametrize(("days", "length"), [(5, 8), (3, 8), (5, 390), (5, 2500)])
@pytest.mark.sample(2)
def test_days_in_turn_are_all_evaluated_whatever_their_number_and_length(days, length):
    env, meta = {"kwargs": {"days": days, "length": length}}, {"eval_episodes": days, "eval_max_t": length}
    assert returns(trained(spec_for("DaysInTurn", 1, "Random", env, meta))) == [(days - 1) / 2]


def test_copies_that_cannot_be_compared_are_evaluated_one_at_a_time():
    assert returns(trained(spec_for("SharedAndNoisy"))) == [10]


@pytest.mark.parametrize(
    ("name", "words"),
    [("AddsItsMask", "0 for forbidden actions, but this mask contains -inf"), ("OldReset", "seed=None, options")],
)
def test_the_cure_is_named(name, words):
    with pytest.raises(InputError, match=words):
        traits_of(name)


def test_a_table_a_frozen_model_and_a_tensor_do_not_stop_an_exact_resume():
    whole = spec_for("HoldsATableAndAModel", 96, meta={"check_env": False})
    whole = resolve(load_raw_spec(whole)).to_dict()  # written out, since the default schedules follow the budget
    trained(whole, out="whole")
    trained(whole | {"env": whole["env"] | {"max_frame": 35}}, out="parts")
    assert slm_lab.resume("parts", max_frame=96).summary["trials"][0]["sessions"][0]["notes"] == []
    assert digests("parts") == digests("whole")


def test_a_run_that_cannot_repeat_says_so():
    summary = trained(spec_for("OwnGenerator"))
    assert not summary["repeats_exactly"]
    assert "ignores its seed" in summary["warnings"]["ignores its seed"]


def test_the_order_of_a_set_is_the_same_in_every_worker(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    one, two = (trained(spec_for("WalksASet", algorithm="Random"), "train", out) for out in ("one", "two"))
    assert returns(one) == returns(two)


def test_a_snapshot_that_was_seen_to_fail_is_not_trusted():
    trained(spec_for("ClockInTheModule", frames=35))
    (note,) = slm_lab.resume("out", max_frame=70).summary["trials"][0]["sessions"][0]["notes"]
    assert "a restored instance behaved differently from the original" in note
    assert set(slm_lab.Result("out").episodes_df["total_reward"]) == {55}


@pytest.mark.parametrize("name", ["StartsOnce", pytest.param("TalksThroughAFile", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_simulator_that_allows_few_copies_is_trained_and_evaluated(name):
    summary = trained(spec_for(name, meta={"eval_frequency": 25, "eval_episodes": 2}))
    assert returns(summary) == [10]
    assert summary["trials"][0]["sessions"][0]["random_return"] == 10


def test_making_way_for_evaluation_changes_no_weight():
    for copies in ("many", "one"):
        meta = {"env_copies": copies, "check_env": False, "eval_frequency": 25, "eval_episodes": 1}
        trained(spec_for("Plain", meta=meta), out=copies)
    assert digests("one") == digests("many")


def test_a_part_that_does_not_fit_its_dtype_reaches_the_agent_whole():
    spec = with_traits(
        resolve(
            load_raw_spec(spec_for("NestedBytes", 200, algorithm="DQN", training_start_step=32, training_frequency=1))
        )
    )
    session = LiveSession(spec, RunFolder.create("x", "out"), SessionConfig(0, 0, 1, False))
    assert batches_trained_on(session, 200)[0].obs.min() == -0.5


def test_pixels_that_are_read_as_floats_are_exported_so():
    spec = with_traits(resolve(load_raw_spec(spec_for("DimPixels", env={"image_layout": "none"}))))
    assert Standalone(make_algorithm(spec), spec.spaces).example()["obs"].is_floating_point()


def test_strays_in_a_nested_part_are_refused_by_its_name():
    with pytest.raises(InputError, match=r"obs\.cell was 3, which is not in its space, MultiDiscrete\(\[3 3\]\)"):
        traits_of("NestedStrays")


def test_an_error_under_random_play_fails_check_and_only_warns_a_run():
    cause = r"ZeroDivisionError: division by zero \(mine\.py, line \d+\)"
    with pytest.raises(InputError, match=cause):
        traits_of("FailsAtRandom", thorough=True)
    found = traits_of("FailsAtRandom")
    assert (found.examined, found.copies, list(found.warnings)) == (False, "many", ["unchecked"])


@pytest.mark.parametrize(
    ("algorithm", "env", "keys"),
    [
        ("PPO", {}, {"time_horizon": 512, "training_epoch": 1}),
        ("PPO", {"subprocesses": 1}, {"time_horizon": 512, "training_epoch": 1}),
        ("IMPALA", {}, {"num_actors": 1}),
    ],
)
@pytest.mark.sample(1)
def test_a_value_that_leaves_its_range_late_is_told_from_any_process(algorithm, env, keys):
    summary = trained(spec_for("LeavesItsRangeLate", 1300, algorithm, env, **keys))
    assert "had the value 7 at [0], where its space allows -1 to 1" in summary["warnings"]["range of obs"]


def test_a_curriculum_that_shows_late_is_found_when_training_ends():
    summary = trained(spec_for("GetsHarderLate", 2100, time_horizon=512, training_epoch=1))
    assert returns(summary) == [10]
    assert (
        "now behaves differently from the new instances that evaluation uses" in summary["warnings"]["earlier episodes"]
    )


def test_evaluation_far_below_training_is_told():
    summary = trained(spec_for("NeedsVariety", 300, env={"kwargs": {"length": 14}}))
    assert list(summary["warnings"]) == ["evaluation far from training"]
    assert returns(summary) == [0]


@pytest.mark.slow
def test_warnings_that_more_training_cures_go_away():
    meta = {"eval_episodes": 1, "eval_max_t": 1000}
    first = trained(spec_for("Flat", 1000, "Reinforce", {"kwargs": {"length": 1100}}, meta, training_frequency=1))
    assert list(first["warnings"]) == ["no update", "evaluation cut"]
    assert list(slm_lab.resume("out", max_frame=1200).summary["warnings"]) == ["evaluation cut"]


@pytest.mark.parametrize("text", [None, "half typed("])
@pytest.mark.slow
def test_a_search_keeps_the_code_that_it_started_with(text):
    meta = {"max_trial": 2, "search_generation": 1, "search_confirm": {"trials": 1, "sessions": 2}}
    spec = spec_for("EditsItsFile", env={"kwargs": {"text": text}}, meta=meta)
    spec["test"]["search"] = {"agent.algorithm.gamma__uniform": [0.9, 0.99]}
    summary = trained(spec, "search")
    assert "pay=5.0" not in Path("mine.py").read_text()
    assert returns(summary) == [50, 50]
    assert [one["scores"] for one in summary["verdict"]["candidates"]] == [[50, 50], [50, 50]]
    assert slm_lab.load_policy("out").make_env().pay == 5


def test_code_from_outside_the_specs_folder_is_kept_too(capsys):
    Path("project/specs").mkdir(parents=True)
    Path("mine.py").rename("project/mine.py")
    trained(write_spec(spec_of("Random", "../mine.py:Flat", frames=10), "project/specs/spec.json"))
    shutil.rmtree("project")
    assert json.loads(call(capsys, "eval", "out", "--json")[1])["mean"] == 10


def test_eval_at_obeys_a_change_to_the_environment_and_refuses_any_other(capsys):
    spec = write_spec(spec_for("Flat"))
    trained(spec)

    def played(file, *sets):
        return call(capsys, "run", file, "test", "eval@out", *(f"--set={one}" for one in sets))

    assert "Mean return 10.00" in played(spec)[1]
    assert "Mean return 30.00" in played(spec, "env.kwargs.pay=3")[1]
    assert (
        "Mean return 4.00 (95% interval 4.00 to 4.00) over 3 " in played(spec, "env.max_t=4", "meta.eval_episodes=3")[1]
    )
    for arguments, words in [
        ((spec, "agent.algorithm.gamma=0.5"), "agent.algorithm.gamma: 0.99 -> 0.5"),
        ((spec, "env.name=CartPole-v1"), "trained for different spaces"),
        ((write_spec(spec_for("Plain"), "other.json"),), 'env.name: "mine.py:Flat" -> "mine.py:Plain"'),
    ]:
        status, out, said = played(*arguments)
        assert (status, out) == (2, "")
        assert words in said
