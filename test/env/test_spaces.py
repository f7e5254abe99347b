"""Any observation and action space trains as it is, or is refused with a remedy."""

import numpy as np
import pytest
import torch
from helpers import HERE, RAW, checked, probe, score, spec_of, train

from slm_lab.build import make_plan
from slm_lab.build.factories import make_algorithm
from slm_lab.cli.explain import facts
from slm_lab.lib.errors import InputError

QUICK = {
    "PPO": {"time_horizon": 8, "training_epoch": 1},
    "DQN": {"training_frequency": 8, "training_start_step": 0, "memory": {"batch_size": 4}},
    "SAC": {"training_frequency": 8, "training_start_step": 8, "memory": {"batch_size": 4}},
    "TD3": {"training_frequency": 8, "training_start_step": 8, "memory": {"batch_size": 4}},
}


def spaced(**kwargs):
    return {"name": f"{HERE / 'env/env_probes.py'}:Spaced", "kwargs": kwargs}


def assert_trains(name, env, **keys):
    """The probe itself checks each action's space and dtype."""
    session = train(spec_of(name, env, frames=24, meta={"eval_episodes": 1, "eval_max_t": 8}, **QUICK[name], **keys))
    assert session.algorithm.gradient_steps > 0
    assert all(weight.isfinite().all() for weight in session.algorithm.weights().values())
    assert np.isfinite(score(session))
    return session


def seen(env, obs, **keys):
    spec = checked(spec_of("PPO", env, **keys))
    return make_algorithm(spec).preprocess(torch.from_numpy(spec.spaces.obs.encode(obs))[None])


@pytest.mark.parametrize("name", ["PPO", "DQN"])
@pytest.mark.parametrize(("env", "width"), [("Blackjack-v1", 45), ("FrozenLake-v1", 16), ("Taxi-v4", 500)])
def test_toy_text_tasks_train_unwrapped(name, env, width):
    assert assert_trains(name, env).algorithm.preprocess.shape.vector == width


@pytest.mark.parametrize("name", ["PPO", "DQN"])
@pytest.mark.parametrize(
    "sees", ["float64", "scalar", "integers", "start", "multi", "binary", "nested", "hwc", "chw", "hw", "board"]
)
def test_any_observation_trains_with_the_default_net(name, sees):
    assert_trains(name, spaced(sees=sees))


def test_a_nested_observation_trains_with_recurrence_stacking_and_normalising():
    env = spaced(sees="nested") | {"frame_stack": 2, "normalize_obs": True}
    assert_trains("DQN", env, net={"type": "RecurrentNet", "seq_len": 4})


@pytest.mark.parametrize(
    ("name", "does"),
    [
        *(("PPO", does) for does in ("start", "multi", "binary", "float64", "scalar", "integers")),
        *(("PPO", does) for does in ("unbounded", "positive", "largest")),
        *[("DQN", "start"), ("SAC", "start"), ("SAC", "float64"), ("TD3", "integers")],
    ],
)
def test_each_action_is_in_the_space_with_its_dtype(name, does):
    assert_trains(name, spaced(does=does))


@pytest.mark.parametrize(
    ("name", "kwargs", "told"),
    [
        *(
            ("SAC", {"does": does}, "Give it finite bounds, or use PPO")
            for does in ("unbounded", "positive", "largest")
        ),
        ("TD3", {"does": "largest"}, "Give it finite bounds, or use PPO"),
        (
            "DQN",
            {"does": "multi"},
            "does not support the MultiDiscrete or MultiBinary actions .* These algorithms do: .*PPO",
        ),
        ("TD3", {"does": "discrete"}, "These algorithms do: .*DQN"),
        ("PPO", {"does": "text"}, "actions of Text are not supported. Wrap"),
        ("PPO", {"sees": "text"}, "observations of Text are not supported. Wrap"),
    ],
)
def test_what_cannot_work_is_refused_with_a_remedy(name, kwargs, told):
    with pytest.raises(InputError, match=told):
        checked(spec_of(name, spaced(**kwargs)))


@pytest.mark.parametrize(
    ("sees", "shape", "order", "divisor", "shown"),
    [
        ("hwc", (64, 64, 3), (2, 0, 1), 255, "channels last"),
        ("chw", (3, 64, 64), (0, 1, 2), 255, "channels first"),
        ("hw", (64, 64), (2, 0, 1), 255, "one channel"),
        ("board", (10, 10, 4), (2, 0, 1), 1, "channels last"),
    ],
)
def test_an_images_layout_is_found_and_shown_and_only_pixels_are_scaled(sees, shape, order, divisor, shown):
    image = np.random.default_rng(0).integers(0, divisor + 1, shape, np.uint8)
    (given,), _ = seen(spaced(sees=sees), image)
    np.testing.assert_allclose(given[0], np.atleast_3d(image).transpose(order) / divisor, rtol=1e-6)
    spec = checked(spec_of("PPO", spaced(sees=sees)))
    assert shown in facts(spec, make_plan(spec))["Observations"]


def test_the_layout_can_be_overridden():
    board = np.zeros((10, 10, 4), bool)
    assert seen(spaced(sees="board") | {"image_layout": "chw"}, board).images[0].shape == (1, 10, 10, 4)
    assert seen(spaced(sees="board") | {"image_layout": "none"}, board).vector.shape == (1, 400)
    with pytest.raises(InputError, match="image_layout: no part of the observation has 2 dimensions"):
        checked(spec_of("PPO", spaced(sees="board") | {"image_layout": "hw"}))


def test_each_part_of_a_nested_observation_is_read_by_its_kind():
    obs = {"camera": np.full((16, 16, 3), 51, np.uint8), "body": {"speed": [0.5, -0.25], "parts": (3,)}}
    (image,), vector = seen(spaced(sees="nested"), obs)
    np.testing.assert_allclose(image, np.full((1, 3, 16, 16), 0.2), rtol=1e-6)
    assert vector.tolist() == [[0.5, -0.25, 0, 0, 1]]
    assert seen(spaced(sees="bytes") | RAW, [0, 1, 2, 255]).vector.tolist() == [[0, 1, 2, 255]]
    assert seen(spaced(sees="multi"), [[2, -1], [3, 300]]).vector.tolist() == [[0, 1, 1, 0, 0, 0, 0, 0, 1, 1, 0]]


def test_hidden_components_never_reach_the_net():
    assert seen({"name": "CartPole-v1", "hide_obs": [1, 3]}, [1, 2, 3, 4]).vector.tolist() == [[1, 3]]
    stacked = make_algorithm(checked(spec_of("PPO", {"name": "CartPole-v1", "hide_obs": [0], "frame_stack": 2})))
    assert stacked.preprocess(torch.arange(8.0)[None]).vector.tolist() == [[1, 2, 3, 5, 6, 7]]
    for hidden, told in ([4], "from 0 to 3"), ([0, 1, 2, 3], "hides the whole observation"):
        with pytest.raises(InputError, match=told):
            checked(spec_of("PPO", {"name": "CartPole-v1", "hide_obs": hidden}))


def test_a_clip_that_would_flatten_pixels_is_refused():
    with pytest.raises(InputError, match=r"env\.clip_obs: would clip pixel values"):
        checked(spec_of("PPO", probe("Dashboard") | RAW | {"clip_obs": 10}))
