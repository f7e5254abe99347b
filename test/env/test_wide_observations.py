"""Observations that float32 would blur or overflow are standardised as the plain ones are."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import call, checked, score, spec_of, train, write_spec
from resuming import assert_resumes_exactly, small

from slm_lab import load_policy
from slm_lab.build.resolve import with_traits
from slm_lab.data.reading import read_episodes
from slm_lab.env.precision import ROUNDED, ValueRange
from slm_lab.lib.errors import SpecError
from slm_lab.lib.notices import collect_warnings
from slm_lab.lib.spaces import Spaces

XS = np.array([-3.0, -2.0, 2.0, 3.0])


def env(name="Sign", keys=None, **kwargs):
    return {"name": f"{Path(__file__).with_name('wide_envs.py')}:{name}", "kwargs": kwargs} | (keys or {})


def quick(algorithm, block, frames=640, **options):
    keys = {"time_horizon": 16}
    if algorithm == "DQN":
        keys = {"training_start_step": 64, "training_frequency": 4, "training_iter": 1}
    net = {"hid_layers": [16], "optim_spec": {"name": "Adam", "lr": 0.01}}
    return spec_of(algorithm, {"num_envs": 4} | block, frames=frames, net=net, **keys, **options)


def inputs_for(session, offset=0.0, scale=1.0):
    rows = torch.from_numpy(offset + scale * XS[:, None])
    return session.algorithm.preprocess(rows).vector


@pytest.mark.parametrize(
    ("kwargs", "dtype"),
    [
        ({}, "float32"),
        ({"offset": 100.1}, "float32"),
        ({"offset": 1e6, "dtype": "float32"}, "float32"),
        ({"offset": 1e9}, "float64"),
        ({"offset": 1e9, "declared": "float32"}, "float64"),
        ({"offset": 1e9, "dtype": "int32"}, "float64"),
        ({"offset": 4e9, "dtype": "uint32"}, "float64"),
        ({"offset": 1e12, "dtype": "int64"}, "float64"),
        ({"scale": 1e40}, "float64"),
        ({"scale": 1e-50}, "float64"),
    ],
)
def test_without_a_check_the_first_observation_decides(kwargs, dtype):
    assert checked(quick("PPO", env(**kwargs))).spaces.obs.dtype == dtype


@pytest.mark.parametrize(
    ("block", "dtype"),
    [
        (env(offset=1.0, scale=1e-9), "float64"),
        (env(scale=1e9 + 0.1), "float32"),
        (env("Signs", offset=1.0, scale=1e-9, where="state"), "float64"),
    ],
)
def test_the_check_overrules_the_first_observation(block, dtype):
    spec = checked(quick("PPO", block, meta={"check_env": True}))
    assert spec.spaces.floats != dtype
    spaces = with_traits(spec).spaces
    assert spaces.traits.examined
    assert spaces.floats == spaces.obs.dtype == dtype
    assert Spaces.model_validate_json(spaces.model_dump_json()).floats == dtype


def test_the_rounding_noise_of_a_constant_is_not_variation():
    values = ValueRange()
    values.add(np.array([[0.1 + 0.2], [0.3]]))
    assert not values.needs_float64(may_be_wide=True)


def test_a_run_warns_of_variation_that_it_loses():
    with collect_warnings() as warnings:
        session = train(quick("PPO", env(offset=1.0, scale=1e-9), frames=64))
        score(session)
    assert any(warning.kind == ROUNDED for warning in warnings)


def test_what_float64_cannot_hold_is_told():
    with pytest.raises(SpecError, match=r"only values up to .* can be standardised"):
        checked(quick("PPO", env(scale=1e200)))
    assert ROUNDED in checked(quick("PPO", env(offset=1.7e18, dtype="int64"))).spaces.traits.warnings


def test_an_evaluation_environment_may_call_for_another_dtype():
    spec = checked(quick("PPO", env(offset=1e9), meta={"eval_env": {"kwargs": {"offset": 0.0}}}))
    assert spec.on("eval").spaces.obs.dtype == "float64"


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1.0), (1e6, 1e-3), (0.0, 1e40), (0.0, 1e-50)])
def test_the_nets_inputs_are_those_of_plain_observations(offset, scale):
    plain = train(quick("PPO", env(), frames=128))
    wide = train(quick("PPO", env(offset=offset, scale=scale), frames=128))
    assert inputs_for(plain).std() > 0.5
    torch.testing.assert_close(inputs_for(wide, offset, scale), inputs_for(plain), atol=1e-5, rtol=0)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_the_sign_is_learned(algorithm, compile):
    assert score(train(quick(algorithm, env(offset=1e9), meta={"compile": compile}))) == 1


@pytest.mark.parametrize("kwargs", [{"scale": 1e-6, "dtype": "float32"}, {"offset": 1.7e9, "scale": 10.0}])
def test_it_is_learned_with_normalize_obs_true_too(kwargs):
    assert score(train(quick("PPO", env(keys={"normalize_obs": True}, **kwargs)))) == 1


@pytest.mark.parametrize(
    "spec",
    [
        quick("PPO", env(offset=1e9, keys={"subprocesses": 1})),
        quick("PPO", env("vector_sign", offset=1e9), frames=1280),
        quick("PPO", env("TensorSign", offset=1e9), meta={"compile": True}),
        quick("DQN", env(offset=1e9, image=True, keys={"frame_stack": 2})),
        quick("DQN", env("GoalSign", offset=1e9), memory={"name": "HindsightReplay"}),
        quick("MAPPO", env("Signs", offset=1e9), meta={"compile": True}),
    ],
    ids=["subprocess", "vector", "tensor", "packed", "hindsight", "agents"],
)
@pytest.mark.sample(3)
def test_the_sign_is_learned_on_every_path(spec):
    session = train(spec)
    assert score(session) == 1
    session.close()


@pytest.mark.parametrize("where", ["obs", "state"])
def test_a_central_critic_standardises_the_whole_state(where):
    def variances(offset):
        session = train(quick("MAPPO", env("Signs", offset=offset, where=where), frames=64))
        return [tensor for name, tensor in session.algorithm.weights().items() if name.endswith("running_var")]

    plain = variances(0.0)
    assert len(plain) == 4
    torch.testing.assert_close(variances(1e9), plain, atol=1e-5, rtol=0)


def test_without_normalize_obs_the_nets_get_float32():
    session = train(quick("PPO", env(offset=1e5, keys={"normalize_obs": False}), frames=64))
    torch.testing.assert_close(inputs_for(session, 1e5), torch.tensor(1e5 + XS[:, None], dtype=torch.float32))


def test_curiosity_sees_the_variation():
    spec = quick("PPO", env(offset=1e9), frames=64)
    spec["test"]["agent"]["curiosity"] = {"name": "RND"}
    (channel,) = train(spec).algorithm.reward_channels
    assert channel.preprocess(torch.from_numpy(1e9 + XS[:, None])).vector.std() > 0.5


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_a_resume_is_exact(algorithm):
    assert_resumes_exactly(small(algorithm, env(offset=1e9)))


def finished_run(capsys, block):
    meta = {"eval_frequency": 640, "eval_episodes": 4, "max_session": 1}
    status, _, messages = call(capsys, "run", write_spec(quick("PPO", block, meta=meta)))
    assert not status, messages
    return next(Path("data").glob("test*"))


@pytest.mark.parametrize("stack", [1, 2])
def test_loaded_and_exported_policies_name_the_sign(capsys, in_process, stack):
    folder = finished_run(capsys, env(offset=1e9, keys={"frame_stack": stack}))
    rows = 1e9 + XS[:, None]
    assert load_policy(folder).batch(rows).tolist() == [0, 0, 1, 1]

    assert not call(capsys, "export", folder, "--out", "policy.pt2")[0]
    exported = torch.export.load("policy.pt2").module()
    for row, sign in zip(torch.from_numpy(rows), [0, 0, 1, 1], strict=True):
        state = torch.zeros(stack, dtype=torch.float64 if stack > 1 else torch.float32)
        for _ in range(2):
            action, state = exported(row, state)
            assert action == sign


def test_a_recorded_dataset_keeps_every_digit(capsys, in_process):
    pytest.importorskip("minari")
    block = env(offset=1e49, scale=1e40)
    folder = finished_run(capsys, block)
    assert not call(capsys, "record", folder, "--episodes", 20, "--out", "logged")[0]
    episodes = read_episodes(str(Path("logged").resolve()), checked(quick("PPO", block)).spaces, {})
    assert {episode.frames[0, 0] for episode in episodes} == set(1e49 + 1e40 * XS)


def test_an_onnx_file_takes_float64(capsys, in_process):
    runtime = pytest.importorskip("onnxruntime")
    folder = finished_run(capsys, env(offset=1e9))
    assert not call(capsys, "export", folder, "--onnx", "--out", "policy.onnx")[0]
    exported = runtime.InferenceSession("policy.onnx")
    actions = [exported.run(None, {"obs": row, "state": np.zeros(1, "float32")})[0] for row in 1e9 + XS[:, None]]
    assert actions == [0, 0, 1, 1]
