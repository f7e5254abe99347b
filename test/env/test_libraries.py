"""What libraries' wrappers and vectors give is read rightly, or refused with the fix."""

from contextlib import closing

import numpy as np
import pytest
from helpers import HERE, checked, score, spec_of, start, train
from resuming import reopened

import slm_lab
from slm_lab.build.resolve import with_traits
from slm_lab.env.check import probe as probing
from slm_lab.env.vec_env import VecEnv
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.notices import collect_warnings

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def _refused_once(monkeypatch):
    """A refusal of an environment that has been opened before would be tried again, in a process of its own."""
    monkeypatch.setattr(probing, "_opened", set())


def own(name, **kwargs):
    return {"name": f"{HERE / 'env' / 'library_envs.py'}:{name}", "kwargs": kwargs}


def episodes_of(env, steps, count=3, metrics=None):
    """Returns the episodes that end within some steps of the action 0."""
    spec = checked(spec_of("Random", env, meta={"metrics": metrics or {}}))
    with closing(VecEnv(spec.source, spec.spaces, count, training=True)) as envs:
        envs.reset(range(count))
        return [episode for _ in range(steps) for episode in envs.step(np.zeros(count, int))[1]]


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ({"name": "CartPole-v1", "wrappers": ["NormalizeObservation", "FlattenObservation"]}, "NormalizeObservation"),
        ({"name": "tensor/CartPole-v1", "wrappers": ["NormalizeReward"]}, "NormalizeReward"),
        (own("vector_costs", costs=[1]) | {"wrappers": ["NormalizeObservation"]}, "NormalizeObservation"),
        (own("normalized"), "NormalizeObservation"),
        (own("normalized_vector", where="outside"), "NormalizeReward"),
        (own("normalized_vector", where="sync"), "NormalizeObservation"),
        (own("normalized_vector", where="async"), "NormalizeObservation"),
        (own("Costs") | {"wrappers": [own("OwnScaler")]}, "OwnScaler"),
        (own("Holder"), "NormalizeReward"),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused(env, name):
    with pytest.raises(InputError, match=f"{name} rescales .*env.normalize_obs and env.normalize_reward"):
        checked(spec_of("PPO", env))


@pytest.mark.parametrize("env", [own("normalized", frozen=True), own("Trader")])
def test_statistics_that_are_frozen_or_part_of_the_task_are_taken(env):
    assert {episode.score for episode in episodes_of(env, 3)} == {3}


def test_a_stored_run_with_such_a_wrapper_still_opens(monkeypatch):
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr(probing, "refuse_normalizers", lambda env: None)
        run = slm_lab.run(spec_of("PPO", own("normalized"), frames=16, time_horizon=8))
    assert slm_lab.evaluate(run.path, 2)["mean"] == 3
    assert slm_lab.load_policy(run.path)(np.float32([0])) in (0, 1)


FORMS = ["Costs", "vector_costs", "TensorCosts"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("reduce", "costs", "told"),
    [
        ("sum", [5, "inf", 1], "inf at step 2"),
        ("mean", [5, 1, "-inf"], "-inf at step 3"),
        ("max", ["-inf", "inf", 1], "inf at step 2"),
        ("min", ["inf", "inf", "inf"], "inf at the end"),
        ("last", [5, 1, "inf"], "inf at the end"),
    ],
)
def test_a_metric_that_is_infinite_for_an_episode_fails(form, reduce, costs, told):
    with pytest.raises(RunError, match=f"the metric cost is {told} of an episode"):
        episodes_of(own(form, costs=costs), 3, metrics={"cost": reduce})


@pytest.mark.parametrize("form", FORMS)
def test_an_infinite_step_that_does_not_decide_the_metric_is_taken(form):
    metrics = {reduce: {"path": "cost", "reduce": reduce} for reduce in ("min", "last")}
    episode, *_ = episodes_of(own(form, costs=["inf", 2, "inf", 4, "nan"]), 5, metrics=metrics)
    assert (episode.metrics["min"], episode.metrics["last"]) == (2, 4)


def test_a_compiled_rollout_names_the_step_of_an_infinite_metric():
    env = own("TensorCosts", costs=[1, 1, "inf", 1, 1]) | {"num_envs": 2}
    with pytest.raises(RunError, match="inf at step 3 of"):
        train(spec_of("Random", env, meta={"compile": True, "metrics": {"cost": "sum"}}))


@pytest.mark.parametrize(
    "settings",
    [
        *({"first": first} for first in ("int", "bool", "float16", "none", "tensor")),
        {"mode": "SameStep"},
        {"how": "async"},
        *({"mode": mode, "as_list": True} for mode in ("NextStep", "SameStep", "Disabled")),
    ],
    ids=str,
)
def test_a_vectors_info_is_read_as_each_environment_gave_it(settings):
    metrics = {"cost": "sum", "deep": {"path": "deep.cost"}}
    episodes = [episode for episode in episodes_of(own("mixed_types", **settings), 5, metrics=metrics) if episode.env]
    assert [episode.metrics for episode in episodes] == [{"cost": 0.7, "deep": 0.7, "is_success": 1}] * 4


def test_numpy_flags_can_be_a_metric():
    episode, *_ = episodes_of(own("mixed_types"), 2, metrics={"is_success": "mean"})
    assert episode.metrics == {"is_success": 0.5}


@pytest.mark.parametrize("settings", [{}, {"reward_clipping": False, "episodic_life": True}])
def test_ales_vector_is_refused_unless_it_gives_game_scores(settings):
    pytest.importorskip("ale_py")
    with pytest.raises(InputError, match=r"ALE/Pong-v5.*reward_clipping=False"):
        checked(spec_of("Random", own("atari", **settings)))


def test_ales_vector_without_clipping_gives_game_scores_and_passes_a_checkpoint():
    pytest.importorskip("ale_py")
    session = train(spec_of("Random", own("atari", reward_clipping=False), frames=320))
    [game_score] = session.scores.recent
    assert game_score >= 5 and game_score % 5 == 0
    session.save()
    assert "ALE's vector environment cannot be saved" in reopened(session).summary.notes[0]


def test_a_vector_of_minigrids_is_read_as_one_is():
    pytest.importorskip("minigrid")
    frames = []
    for env in (own("minigrid"), "MiniGrid-Empty-5x5-v0"):
        frames.append(start(spec_of("Random", env)).driver.envs.vec.frames())
    np.testing.assert_array_equal(*frames)


@pytest.mark.parametrize(
    "env",
    [
        *(own("several_rewards", kind=kind) for kind in ("list", "array", "dict")),
        own("vector_costs", costs=[1]) | {"wrappers": [own("RewardColumns")]},
    ],
)
def test_several_rewards_are_refused_with_the_fixes(env):
    with pytest.raises((InputError, RunError), match=r"combine them in a wrapper.*PettingZoo"):
        episodes_of(env, 1)


def weighted(**kwargs):
    return own("several_rewards", kind="array") | {"wrappers": [own("Weighted", **kwargs)]}


@pytest.mark.parametrize(
    "env", [weighted(weights=[2, 3]), weighted(undeclared={"!!array float32": [2, 3]}), own("Priced", prices=[2, 3])]
)
def test_a_list_becomes_an_array_where_one_is_declared(env):
    assert {episode.score for episode in episodes_of(env, 3)} == {15}


@pytest.mark.parametrize("env", [weighted(undeclared=[2, 3]), own("Priced", undeclared=[2, 3])])
def test_a_constructor_that_fails_on_a_list_names_the_array_tag(env):
    with pytest.raises(InputError, match=r"If undeclared should be a NumPy array.*!!array float32"):
        checked(spec_of("Random", env))


def test_a_mask_is_obeyed_on_a_box_of_integers():
    with collect_warnings() as warnings:
        session = train(spec_of("PPO", own("IntegerBox"), frames=30, time_horizon=15))
    assert set(session.scores.recent) == {3} and score(session) == 3 and not warnings


def test_maniskill_is_refused_before_a_run_if_its_back_end_follows_num_envs():
    with pytest.raises(InputError, match='sim_backend="physx_cuda"'):
        with_traits(checked(spec_of("Random", own("SkillVector") | {"num_envs": 4}, meta={"check_env": True})))


@pytest.mark.parametrize(
    ("env", "count", "lengths"),
    [
        (own("SkillVector", sim_backend="physx_cuda"), 1, [2, 2]),
        (own("SkillVector", sim_backend="physx_cuda"), 2, [2, 3, 2]),
        (own("skill_on_cpu"), 2, [3, 3]),
    ],
)
def test_maniskill_runs_on_one_back_end(env, count, lengths):
    assert [episode.length for episode in episodes_of(env, 4, count)] == lengths
