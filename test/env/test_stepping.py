"""Subprocesses, wrappers, stacked frames, time limits and lives."""

from contextlib import closing

import numpy as np
import psutil
import pytest
from helpers import HERE, batches_trained_on, checked, probe, spec_of, start

import slm_lab
from slm_lab.experiment.control import Session
from slm_lab.lib.errors import InputError, RunError

PROBES = HERE / "env/env_probes.py"


def test_subprocesses_join_no_episodes_and_give_the_same_weights():
    digests, before = [], set(psutil.Process().children())
    for subprocesses in (0, 2):
        env = probe("Numbered") | {"num_envs": 3, "subprocesses": subprocesses}
        spec = spec_of("PPO", env, time_horizon=10, training_epoch=1, meta={"eval_episodes": 1})  # two long episodes
        with closing(start(spec)) as session:
            session.summary.random_return = 0  # spares the baseline's own processes
            batches = batches_trained_on(session, 60)
            digests.append(session.summarise().weights_digest)
        assert len(batches) == 2
        for batch in batches:
            assert (batch.next_obs - batch.obs).reshape(-1, 3).unique(dim=0).tolist() == [[0, 0, 1]]
            assert batch.terminated.any() and batch.truncated.any()
        assert batches[-1].reward[-1].sum() == session.frame == 60  # each pays its count of real steps
    assert digests[0] == digests[1]
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("fault", "told"),
    [("exit", r"environment process 0 .*\b3\b"), ("raise", r"KeyError: .*environment's own.*probes\.py, line")],
)
def test_a_crashing_subprocess_is_named(fault, told):
    env = probe("Faulty", fault=fault, at=4) | {"subprocesses": 1}
    with closing(start(spec_of("PPO", env, meta={"eval_episodes": 1}))) as session, pytest.raises(RunError, match=told):
        session.driver.step(16)


def test_wrappers_apply_in_order_with_their_arguments():
    wrappers = [
        {"name": f"{PROBES}:Shifted", "kwargs": {"by": "2"}},
        {"name": f"{PROBES}:Shifted", "kwargs": {"Times": 10}},
        {"name": "reshapeobservation", "kwargs": {"shape": [1, 1]}},
        "FlattenObservation",
        {"name": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.25}},
    ]
    (batch,) = batches_trained_on(start(spec_of("PPO", probe("Constant") | {"wrappers": wrappers}, time_horizon=4)), 4)
    assert (batch.obs.unique().tolist(), batch.reward.unique().tolist()) == ([30], [0.25])


@pytest.mark.parametrize(
    ("wrapper", "told"),
    [
        ("FlatenObservation", r"env\.wrappers\.0: .*Did you mean 'FlattenObservation'"),
        ({"name": "ClipReward", "kwargs": {"most": 1}}, r"env\.wrappers\.0: could not be applied: .*most"),
        ({"name": "ClipReward", "max_reward": 1}, r"env\.wrappers\.0\.max_reward: unknown key"),
    ],
)
def test_a_bad_wrapper_is_named(wrapper, told):
    with pytest.raises(InputError, match=told):
        checked(spec_of("PPO", {"name": "CartPole-v1", "wrappers": [wrapper]}))


@pytest.mark.parametrize(("name", "keys"), [("PPO", {"time_horizon": 10}), ("DQN", {"training_frequency": 10})])
def test_stacks_hold_one_episodes_latest_frames_fresh_or_replayed(name, keys):
    env = probe("Numbered") | {"num_envs": 2, "frame_stack": 3}
    batches = batches_trained_on(start(spec_of(name, env, **keys)), 100)
    for field in ("obs", "next_obs"):
        stacks = np.concatenate([getattr(batch, field).reshape(-1, 3, 3) for batch in batches])
        assert (stacks[:, :, :2] == stacks[:, :1, :2]).all()
        assert (stacks[:, :, 2] == np.maximum(stacks[:, -1:, 2] - [2, 1, 0], 0)).all()
        assert stacks[:, -1, 2].max() >= 2


def test_a_loaded_policy_stacks_frames_as_training_did():
    env = probe("Numbered", continuous=True) | {"frame_stack": 3, "normalize_obs": True, "hide_obs": [0]}
    spec = spec_of("PPO", env, time_horizon=16, frames=16, meta={"eval_episodes": 1})
    Session(spec, "run").run()
    policy = slm_lab.load_policy("run")
    a, b, c, d = ([0, 1, t] for t in range(4))

    def last_action(*observations):
        policy.reset()
        return [policy(obs) for obs in observations][-1].item()

    assert last_action(a) == last_action(a, a, a) == last_action([99, 1, 0])
    assert last_action(a, b, c, d) == last_action(d, b, c, d) != last_action(a, a, c, d)


def test_max_t_cuts_an_episode_as_a_time_limit():
    session = start(spec_of("PPO", probe("Probe", length=-1) | {"max_t": 3}, time_horizon=6))
    (batch,) = batches_trained_on(session, 6)
    assert batch.truncated.ravel().tolist() == [False, False, True] * 2
    assert not batch.terminated.any()
    assert session.spec.meta.eval_max_t == 3


def test_lost_lives_and_clipping_shape_training_but_the_report_gives_the_games_score():
    env = {"name": f"{PROBES}:ThreeLives", "life_loss_info": True, "clip_reward": 1, "num_envs": 2}
    spec = spec_of("PPO", env, time_horizon=6, frames=24)
    (batch,) = batches_trained_on(start(spec), 12)
    assert batch.reward[:, 0].tolist() == [1, 0] * 3
    assert batch.terminated[:, 0].tolist() == [False, True] * 3
    assert batch.obs[:, 0, 0].tolist() == [0, 1, 2, 3, 4, 5]  # a lost life does not restart the game
    result = Session(spec, "run").launch()
    assert result.train_df.total_reward.tolist() == [30]
    assert result.summary["trials"][0]["sessions"][0]["eval_return"] == 30


def test_life_loss_needs_lives():
    with pytest.raises(InputError, match=r"env\.life_loss_info: CartPole-v1 does not report"):
        checked(spec_of("PPO", {"name": "CartPole-v1", "life_loss_info": True}))


def test_arguments_are_read_as_the_constructor_declares_them():
    kwargs = {"Count": "1e3", "rate": "2", "label": "007", "size": 1e2}
    read = checked(spec_of("PPO", {"name": f"{PROBES}:Typed", "kwargs": kwargs, "flag": "False"})).env.kwargs
    assert repr(read) == repr({"count": 1000, "rate": 2, "label": "007", "size": 100, "flag": False})


def test_the_old_gym_interface_is_explained():
    with pytest.raises(InputError, match=r"reset\(\) must return \(observation, info\)"):
        checked(spec_of("PPO", f"{PROBES}:OldGym"))
