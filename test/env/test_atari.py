"""ALE's less usual games and arguments, and what follows a lost life."""

from contextlib import closing

import numpy as np
import pytest
from helpers import checked, spec_of, start

from slm_lab.build import cores, make_plan
from slm_lab.env import VecEnv
from slm_lab.lib.errors import InputError

pytestmark = pytest.mark.integration


def atari(game, num_envs=1, **keys):
    return checked(spec_of("Random", {"name": f"ALE/{game}-v5", "num_envs": num_envs} | keys))


@pytest.mark.parametrize(
    ("keys", "ends"),
    [
        ({"life_loss_info": True}, True),
        ({"life_loss_info": True, "kwargs": {"continuous": True}}, True),
        ({"life_loss_info": False}, False),
    ],
)
def test_breakout_is_evaluated_to_its_end_although_the_player_never_fires(keys, ends):
    spec = atari("Breakout", repeat_action_probability=0, **keys)
    still = spec.spaces.action.decode(np.full((1, 3), -1.0) if "kwargs" in keys else np.zeros(1, np.int64))
    with closing(VecEnv(spec.source, spec.spaces, 1, training=False)) as envs:
        envs.reset([1])
        assert any(envs.step(still)[1] for _ in range(300)) == ends


@pytest.mark.parametrize(
    ("game", "kwargs"), [("Backgammon", {}), ("VideoCheckers", {}), ("Pong", {"continuous": True})]
)
def test_games_without_an_action_for_standing_still_start_after_a_random_wait(game, kwargs):
    spec = atari(game, kwargs=kwargs)
    with closing(spec.source.make()) as env:
        starts = [env.reset(seed=seed)[1]["episode_frame_number"] for seed in (1, 2, 1)]
        assert starts[0] == starts[2] != starts[1]
        assert env.step(env.action_space.sample())[0].shape == (84, 84)
    assert spec.spaces.action.kind == ("continuous" if kwargs else "discrete")


def test_colour_is_kept_when_asked_for_and_is_never_dropped_in_silence():
    (notice,) = make_plan(atari("Pong", obs_type="rgb")).notices
    assert '"grayscale_obs": false' in notice.text
    spec = atari("Pong", num_envs=2, kwargs={"obs_type": "rgb", "grayscale_obs": False})
    assert make_plan(spec).notices == ()
    with closing(VecEnv(spec.source, spec.spaces, 2, training=True)) as envs:
        envs.reset([1, 2])
        picture = envs.buffers.frame[0].reshape(84, 84, 3)
    assert (picture[..., 0] != picture[..., 2]).any()


@pytest.mark.parametrize(
    ("kwargs", "told"),
    [
        ({"frameskip": [2, 5]}, r"frameskip: should be a whole number from 1 to 1,000, not \[2, 5\]"),
        ({"frameskip": 1001}, "frameskip: should be a whole number from 1 to 1,000"),
        ({"noop_max": 10_001}, "noop_max: should be a whole number from 0 to 10,000"),
        ({"sound_obs": True}, "sound_obs: the standard preprocessing keeps only the image"),
    ],
)
def test_what_the_preprocessing_cannot_do_is_refused_by_its_key(kwargs, told):
    with pytest.raises(InputError, match=rf"env\.kwargs\.{told}"):
        atari("Pong", kwargs=kwargs)


@pytest.mark.parametrize(("cpu", "threads"), [(None, 1), (0.5, 1), (3, 3), (64, 4)])
def test_the_native_vector_keeps_to_the_sessions_share_of_cores(cpu, threads, monkeypatch):
    vector_env, asked = pytest.importorskip("ale_py.vector_env"), []
    real = vector_env.AtariVectorEnv
    monkeypatch.setattr(vector_env, "AtariVectorEnv", lambda **keys: asked.append(keys["num_threads"]) or real(**keys))
    monkeypatch.setattr(cores, "available_cpus", lambda: 8)
    meta = {"search_resources": {"cpu": cpu}} if cpu else {}
    start(spec_of("Random", {"name": "ALE/Pong-v5", "num_envs": 4}, meta=meta)).close()
    assert asked == [threads]
