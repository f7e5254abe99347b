"""Whatever uses a run's weights takes the actions that its evaluation took."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import HERE, RECURRENT, call, checked, digests, spec_of, summary_of, with_agent
from same_actions import assert_one_policy

import slm_lab
from slm_lab.experiment.control import Session
from slm_lab.lib.errors import InputError
from slm_lab.trained.saved import Saved

OWN = HERE / "algorithm/own_algorithms.py"
AGENTS = {
    "own act": (f"{OWN}:Balancing", {}, {}),
    "own buffer": (f"{OWN}:Counting", {}, {}),
    "buffer made in training": (f"{OWN}:CountingLate", {}, {}),
    "stacked and recurrent": ("PPO", {"frame_stack": 3, "normalize_obs": True}, RECURRENT),
}


def episode_return(env, act, seed):
    obs, _ = env.reset(seed=seed)
    total = 0.0
    while True:
        obs, reward, terminated, truncated, _ = env.step(act(obs))
        total += reward
        if terminated or truncated:
            return total


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.sample(2)
def test_every_form_of_a_subclasss_policy_takes_the_same_actions(agent, capsys):
    name, env, net = AGENTS[agent]
    env = {"name": "CartPole-v1", "max_t": 60} | env
    assert_one_policy(spec_of(name, env, net=net, frames=128, time_horizon=64), capsys)
    if name != "PPO":  # these balance the pole by what is not in their nets
        assert summary_of("run")["trials"][0]["sessions"][0]["eval_return"] == 60


def test_fine_tuning_starts_from_what_is_kept_outside_the_nets():
    keys = {"time_horizon": 64, "meta": {"eval_episodes": 1}}
    env = {"name": "CartPole-v1", "max_t": 60}
    Session(spec_of(f"{OWN}:Counting", env, frames=128, **keys), "first").run()
    spec = spec_of(f"{OWN}:Counting", env, frames=10, **keys)
    spec["test"]["agent"]["init_from"] = "first"
    Session(spec, "second").run()
    assert summary_of("second")["trials"][0]["sessions"][0]["eval_return"] == 60


def test_the_best_weights_come_with_the_schedules_that_they_were_scored_with():
    keys = {"time_horizon": 64, "entropy_coef_spec": {"name": "linear_decay", "start_val": 1, "end_val": 0}}
    meta = {"eval_episodes": 1, "eval_frequency": 64}
    Session(spec_of(f"{OWN}:Fading", {"name": "CartPole-v1", "max_t": 60}, frames=128, meta=meta, **keys), "run").run()
    (session,) = summary_of("run")["trials"][0]["sessions"]
    assert session["eval_return"] < session["best_eval_return"] == 60
    assert slm_lab.evaluate("run", 1)["mean"] == 60
    policy = slm_lab.load_policy("run")
    assert episode_return(policy.make_env(), policy, 0) == 60


def test_weights_that_lack_such_state_say_so():
    Session(spec_of(f"{OWN}:Counting", frames=64, time_horizon=64, meta={"eval_max_t": 20}), "run").run()
    (path,) = Path("run/model").glob("*best_net_model.pt")
    torch.save({name: value for name, value in torch.load(path).items() if "rounds_seen" not in name}, path)
    assert "does not hold rounds_seen" in slm_lab.evaluate("run", 1)["warnings"]["state not in weights"]


DIAL = """
import gymnasium as gym
import numpy as np


class Dial(gym.Env):
    def __init__(self, high=100, part="x"):
        self.part = part
        self.observation_space = gym.spaces.Dict({part: gym.spaces.Box(-1, 1, (1,))})
        self.action_space = gym.spaces.Box(0, high, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {self.part: self.np_random.uniform(-1, 1, 1)}, {}

    def step(self, action):
        return self.reset()[0], float(action[0]), True, False, {}
"""


def dial(algorithm, init_from=None, env=None, net=None, **kwargs):
    Path("dial.py").write_text(DIAL)
    env = {"name": "dial.py:Dial", "kwargs": kwargs} | (env or {})
    return with_agent(spec_of(algorithm, env, net=net, frames=10), init_from=init_from)


@pytest.mark.parametrize(("algorithm", "high"), [("PPO", 200), ("PPO", 70), ("SAC", 70)])
@pytest.mark.sample(1)
def test_fine_tuning_within_other_bounds_starts_with_the_same_actions(algorithm, high):
    Session(dial(algorithm), "first").run()
    Session(dial(algorithm, "first", high=high), "second").run()
    Session(dial(algorithm, "second", high=high - 1), "third").run()
    returns = slm_lab.evaluate("first")["returns"]
    assert 35 < min(returns) <= max(returns) < 69
    for run in ("second", "third"):
        np.testing.assert_allclose(slm_lab.evaluate(run)["returns"], returns)
        np.testing.assert_allclose(slm_lab.evaluate(run, sets=["env.max_t=5"])["returns"], returns)


@pytest.mark.parametrize(
    ("algorithm", "changes", "words"),
    [
        ("PPO", {"net": {"hid_layers_activation": "ReLU"}}, 'agent.net.hid_layers_activation: was "Tanh"'),
        ("PPO", {"net": {"out_layer_activation": "Tanh"}}, "agent.net.out_layer_activation: was null"),
        ("PPO", {"env": {"normalize_obs": False}}, 'env.normalize_obs: was "auto"'),
        ("PPO", {"env": {"clip_obs": 0.5}}, "env.clip_obs: was 10.0"),
        ("PPO", {"part": "y"}, "the source run's observations were obs.x, but this run's are obs.y"),
        ("SAC", {"high": 200}, r"action bounds were \[0.0\] to \[100.0\].*cannot act outside its old bounds"),
    ],
)
def test_fine_tuning_that_would_start_as_another_policy_is_refused(algorithm, changes, words):
    Session(dial(algorithm), "first").run()
    with pytest.raises(InputError, match=words):
        checked(dial(algorithm, "first", **changes))


@pytest.mark.usefixtures("in_process")
def test_a_run_that_grows_from_one_seed_ranks_its_sessions_on_the_same_episodes():
    spec = spec_of("PPO", frames=64, time_horizon=32, meta={"eval_episodes": 2})
    slm_lab.run(spec, out="grown")
    grown = slm_lab.resume("grown", max_session=3)
    whole = slm_lab.run(spec, out="whole", sets=["meta.max_session=3"])
    shared = [[one["shared_return"] for one in run.summary["trials"][0]["sessions"]] for run in (grown, whole)]
    assert shared[0] == shared[1]
    assert Saved(grown.folder).session_summary.index == np.argmax(shared[1])


@pytest.mark.usefixtures("in_process")
def test_a_longer_run_stretches_the_schedules_that_ended_with_it():
    net = {"lr_scheduler_spec": {"name": "LinearToZero"}, "optim_spec": {"lr": 0.01}}
    fixed = {"name": "linear_decay", "start_val": 0.2, "end_val": 0.1, "end_step": 32}
    spec = spec_of("PPO", frames=64, time_horizon=16, net=net, clip_eps_spec=fixed, meta={"log_frequency": 32})
    slm_lab.run(spec, out="run")
    before = digests("run")
    rows = slm_lab.resume("run", max_frame=128).train_df.set_index("frame")
    assert digests("run") != before
    assert (rows.lr[96], rows.clip_eps[96]) == pytest.approx((0.0025, 0.1))
    rows = slm_lab.run(spec, mode="train@run", sets=["env.max_frame=256"]).train_df.set_index("frame")
    assert rows.lr[192] == pytest.approx(0.0025)

    spec["test"]["agent"]["net"]["lr_scheduler_spec"]["frame"] = 48
    slm_lab.run(spec, out="frozen")
    with pytest.raises(InputError, match="has brought the learning rate to 0"):
        slm_lab.resume("frozen", max_frame=128)


@pytest.mark.parametrize("options", [["--out", "policy.xyz"], ["--out", "policy.pt2", "--onnx"]])
def test_an_export_under_a_misleading_name_is_refused(options, capsys):
    slm_lab.run(spec=spec_of("PPO", frames=10), mode="dev", out="run")
    status, _, said = call(capsys, "export", "run", *options)
    assert (status, "should end in" in said, list(Path().glob("policy*"))) == (2, True, [])
