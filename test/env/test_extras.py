"""Real Atari, MinAtar, MuJoCo and Box2D, and ids that are retired or need an extra."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from helpers import checked, spec_of, start

from slm_lab.env import VecEnv, registry
from slm_lab.env.adapters.ale import AleAdapter
from slm_lab.lib.errors import InputError

pytestmark = pytest.mark.integration

TINY = {"conv_hid_layers": [[4, 8, 4, 0, 1]], "fc_hid_layers": [8]}
PPO = {"time_horizon": 8, "training_epoch": 1}
DQN = {"training_frequency": 8, "training_start_step": 0, "memory": {"batch_size": 4, "max_size": 100}}


@pytest.mark.parametrize(
    ("name", "env", "keys"),
    [
        ("PPO", {"name": "ALE/Pong-v5", "num_envs": 2}, PPO),
        ("DQN", {"name": "PongNoFrameskip-v4"}, DQN | {"net": TINY}),
        ("PPO", {"name": "minatar/breakout-v1"}, PPO),
        ("PPO", {"name": "Hopper-v5"}, PPO),
        ("PPO", {"name": "LunarLander-v3", "continuous": True}, PPO),
    ],
)
def test_real_environments_train(name, env, keys):
    with closing(start(spec_of(name, env, meta={"eval_episodes": 1, "eval_max_t": 4}, **keys))) as session:
        session.summary.random_return = 0
        before = session.summarise().weights_digest
        assert session.advance(16).weights_digest != before
        assert np.isfinite(session.finish().eval_return)
        if "Pong" in env["name"]:
            assert session.algorithm.preprocess.shape.images == [(4, 84, 84)]


def test_making_a_mujoco_model_prints_nothing_and_leaves_no_log(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    checked(spec_of("PPO", "HalfCheetah-v5"))
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def played(game, native, steps, **keys):
    """What the first of two emulators shows while the player stands still, up to the end of its game."""
    env = {"name": f"{game}NoFrameskip-v4", "num_envs": 2, "native_vector": native, "noop_max": 0} | keys
    spec = checked(spec_of("Random", env))
    with closing(VecEnv(spec.source, spec.spaces, 2, training=True)) as envs:
        assert isinstance(envs.adapter, AleAdapter) == native
        envs.reset([1, 2])
        frames, rewards, ends = [envs.buffers.frame[0].copy()], [], []
        for _ in range(steps):
            finished = envs.step(np.zeros(2, np.int64))[1]
            frames.append(envs.buffers.next_frame[0].copy())
            rewards.append(float(envs.buffers.reward[0]))
            ends.append((bool(envs.buffers.terminated[0]), bool(envs.buffers.truncated[0])))
            if finished:
                return np.array(frames, float), rewards, ends, finished[0], envs.buffers.frame[0].astype(float)
    raise AssertionError("the game did not end")


def test_the_native_vector_and_the_single_form_play_the_same_pong():
    games = [played("Pong", native, 200, max_num_frames_per_episode=600) for native in (True, False)]
    scoreboard = slice(0, 9 * 84)
    for frames, rewards, ends, episode, restart in games:
        assert episode.score == sum(rewards) == -3
        assert episode.length == len(rewards) and ends[-1] == (False, True)
        # The final observation shows the last score, and the one after the reset shows a new game.
        assert (frames[-1, scoreboard] == frames[-2, scoreboard]).all()
        assert (frames[-1, scoreboard] != restart[scoreboard]).any()
        assert np.abs(restart - frames[0]).mean() < 0.1
    (native, *_), (single, *_) = games
    assert abs(len(native) - len(single)) <= 1
    gaps = {lag: np.abs(native[20:140] - single[20 + lag : 140 + lag]).mean() for lag in (-1, 0, 1, 5)}
    assert min(gaps[-1], gaps[0], gaps[1]) < 0.1 < gaps[5]  # grey levels; the two may start a step apart


@pytest.mark.parametrize("native", [True, False])
def test_scores_are_the_games_own_and_a_lost_life_is_terminal(native):
    _, rewards, ends, episode, _ = played("Asterix", native, 900, life_loss_info=True)
    assert episode.score == sum(rewards) and max(rewards) == 50
    assert ends.count((True, False)) == 3


@pytest.mark.parametrize(
    ("name", "missing", "extra"),
    [
        ("ALE/Pong-v5", {"ale_py", "cv2"}, "atari"),
        ("ALE/Pong-v5", {"cv2"}, "atari"),
        ("NewGameNoFrameskip-v4", {"ale_py"}, "atari"),
        ("NewGame-v0", {"ale_py"}, "atari"),
        ("MinAtar/Breakout-v1", {"minatar"}, "minatar"),
        ("MinAtar/NewGame-v1", {"minatar"}, "minatar"),
        ("Hopper-v5", {"mujoco"}, "mujoco"),
        ("RoboschoolAnt-v1", {"mujoco"}, "mujoco"),
        ("LunarLander-v2", {"Box2D"}, "box2d"),
    ],
)
def test_a_missing_extra_gets_its_install_command(name, missing, extra, monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda module: module not in missing)
    with pytest.raises(InputError, match=rf'pip install "slm-lab\[{extra}\]"'):
        checked(spec_of("PPO", name))


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("Pendulum-v0", "Pendulum-v1", "successor"),
        ("LunarLander-v2", "LunarLander-v3", "successor"),
        ("LunarLanderContinuous-v2", "LunarLanderContinuous-v3", "successor"),
        ("bipedalwalker-v2", "BipedalWalker-v3", "successor"),
        ("RoboschoolWalker2d-v1", "Walker2d-v5", "not comparable"),
        ("RoboschoolInvertedDoublePendulum-v1", "InvertedDoublePendulum-v5", "not comparable"),
        ("HalfCheetahBulletEnv-v0", "HalfCheetah-v5", "not comparable"),
        ("Hopper-v2", "Hopper-v5", "changed"),
        ("PongDeterministic-v4", "PongNoFrameskip-v4", "same 4 emulator frames"),
        *((name, name, None) for name in ("CartPole-v0", "MountainCar-v0", "VideoPinball-v0", "PongNoFrameskip-v4")),
    ],
)
def test_a_retired_id_maps_to_its_successor_with_a_notice(old, new, told):
    found, notice = registry.look_up(old)
    assert found.id == new
    assert notice is None if told is None else told in notice and old in notice


@pytest.mark.parametrize(
    "name",
    [
        *("RoboschoolAtlasForwardWalk-v1", "RoboschoolHumanoidFlagrun-v1", "RoboschoolInvertedPendulumSwingup-v1"),
        *("UnityReacher-v0", "gridworld", "3dball", "2DBall", "tennis", "vizdoom-v0", "playground/CheetahRun"),
    ],
)
def test_an_id_with_no_successor_is_refused_with_the_reason(name):
    with pytest.raises(InputError, match=r"is retired and has no successor: \w+"):
        registry.look_up(name)


def test_a_users_own_id_is_never_taken_for_a_retired_one(monkeypatch):
    own = gym.envs.registration.EnvSpec("MazeDeterministic-v0", "probes:Constant")
    monkeypatch.setitem(gym.registry, own.id, own)
    assert registry.look_up(own.id) == (own, None)
