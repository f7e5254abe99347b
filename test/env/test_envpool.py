"""Against the real library."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import batches_trained_on, checked, spec_of, start, train
from resuming import reopened

import slm_lab
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import collect_warnings

pytestmark = pytest.mark.integration

POOL = {"name": "envpool/CartPole-v1", "num_envs": 4, "kwargs": {"max_episode_steps": 15}}


def rollout(seed=1):
    return batches_trained_on(start(spec_of("PPO", POOL, time_horizon=100, training_epoch=1), seed), 400)[0]


def test_every_row_is_a_step_of_cartpole_with_its_true_final_observation():
    batch, twin = rollout().map(lambda field: field.flatten(0, 1).numpy()), gym.make("CartPole-v1")
    assert batch.weight.all() and (batch.reward == 1).all() and batch.terminated.any() and batch.truncated.any()
    for obs, action, next_obs, terminated, truncated in zip(
        batch.obs, batch.action, batch.next_obs, batch.terminated, batch.truncated, strict=True
    ):
        twin.reset()
        twin.unwrapped.state = obs.astype(float)
        expected, _, fell, *_ = twin.step(action)
        np.testing.assert_allclose(next_obs, expected, atol=1e-5)
        assert truncated or terminated == fell
    assert abs(batch.obs[batch.first]).max() <= 0.05


def test_a_seed_repeats_and_no_two_environments_share_a_stream():
    first, again, other = (rollout(seed).obs for seed in (1, 1, 2))
    assert (first == again).all()
    assert len({*first[0, :, 0].tolist(), *other[0, :, 0].tolist()}) == 8


def test_a_resume_goes_on_with_new_episodes_and_says_so():
    session = start(spec_of("PPO", POOL, time_horizon=10, training_epoch=1))
    session.advance(60)
    session.save()
    assert "EnvPool cannot save" in reopened(session).advance(200).notes[0]


def test_atari_is_stacked_by_the_lab_and_scored_by_whole_games():
    env = {"name": "envpool/Breakout-v5", "num_envs": 2, "life_loss_info": True}
    session = start(spec_of("Random", env))
    assert (session.spec.spaces.obs.stack, session.spec.spaces.obs.frame_size) == (4, 84 * 84)
    lives = sum(int(batch.terminated.sum()) for batch in batches_trained_on(session, 1280))
    assert 0 < 5 * session.scores.episodes <= lives < 5 * (session.scores.episodes + 2)


@pytest.mark.slow
def test_a_whole_run_with_a_metric_from_mujoco():
    env = {"name": "envpool/halfcheetah-v5", "num_envs": 2, "kwargs": {"max_episode_steps": 20}}
    meta = {"metrics": {"reward_run": "sum", "reward_ctrl": "sum"}, "check_env": True}
    result = slm_lab.run(spec_of("PPO", env, meta=meta, frames=80, time_horizon=20))
    measured = slm_lab.evaluate(result.path, 3)
    assert measured["mean"] == pytest.approx(sum(measured["metrics"].values()), abs=1e-4)
    assert measured["lengths"] == [20] * 3 and not result.summary["warnings"]


@pytest.mark.parametrize(
    ("env", "told"),
    [
        ({"name": "envpool/CartPol-v1"}, "Did you mean"),
        (POOL | {"kwargs": {"batch_size": 2}}, "asynchronous"),
        (POOL | {"kwargs": {"max_episode_step": 2}}, "max_episode_steps"),
        ({"name": "envpool/Pong-v5", "kwargs": {"episodic_life": True}}, "life_loss_info"),
    ],
)
def test_what_cannot_work_is_refused(env, told):
    checked(spec_of("PPO", POOL))
    with pytest.raises(InputError, match=told):
        checked(spec_of("PPO", env))


@pytest.mark.parametrize(
    ("task", "choices"),
    [("Jumanji/Cleaner-v0", (4, 4, 4)), ("Tetris-v0", (40,)), ("Play2048-v1", (4,))],
)
def test_integer_actions_are_discrete_and_masked(task, choices):
    action = checked(spec_of("PPO", f"envpool/{task}")).spaces.action
    assert (action.choices, action.masked) == (choices, True)


def test_a_mask_over_combinations_is_obeyed():
    """In Minesweeper, a legal step uncovers the square that it names."""
    session = start(spec_of("Random", {"name": "envpool/Jumanji/Minesweeper-v0", "num_envs": 2}))
    batch = batches_trained_on(session, 128)[0]
    board = session.spec.spaces.obs.places["board",]
    changed = batch.next_obs[..., board] != batch.obs[..., board]
    assert changed.gather(-1, batch.action[..., None]).all()


def test_minigrid_is_read_as_its_gymnasium_form_is():
    pool, single = (start(spec_of("Random", f"{prefix}MiniGrid-Empty-5x5-v0")) for prefix in ("envpool/", ""))
    assert pool.spec.spaces.obs == single.spec.spaces.obs
    np.testing.assert_array_equal(pool.driver.envs.vec.frames(), single.driver.envs.vec.frames())


def test_a_start_without_a_legal_move_is_an_episode_of_one_step():
    session = start(spec_of("Random", {"name": "envpool/Maze-v0", "num_envs": 64}))
    assert batches_trained_on(session, 64 * 64)[0].terminated[0].any()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("task", ["LunarLander-v3", "AcrobotSwingup-v1"])
def test_the_least_positive_float_is_no_lower_bound(task):
    with collect_warnings() as warnings:
        train(spec_of("Random", f"envpool/{task}", frames=50)).driver.envs.vec.look()
    assert not warnings
