"""Whatever uses a run's weights takes the actions that its evaluation took."""

import json
from pathlib import Path

import pytest
import torch
from helpers import HERE, RECURRENT, call, spec_of, summary_of

import slm_lab
from slm_lab.experiment.control import Session
from slm_lab.lib.seeds import derive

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
def test_evaluation_eval_load_policy_and_export_agree(agent, capsys):
    name, env, net = AGENTS[agent]
    env = {"name": "CartPole-v1", "max_t": 60} | env
    Session(spec_of(name, env, net=net, frames=128, time_horizon=64, meta={"eval_episodes": 1}), "run").run()
    (session,) = summary_of("run")["trials"][0]["sessions"]
    scored = session["eval_return"]
    if name != "PPO":  # these balance the pole by what is not in their nets
        assert scored == 60

    assert slm_lab.evaluate("run", 1, seed=session["seed"])["mean"] == scored

    seed = derive(derive(session["seed"], "evaluation"), 0) % 2**31
    policy = slm_lab.load_policy("run")
    assert episode_return(policy.make_env(), policy, seed) == scored

    assert call(capsys, "export", "run", "--out", "policy.pt2")[0] == 0
    about = {"slm_lab.json": ""}
    exported = torch.export.load("policy.pt2", extra_files=about).module()
    state = torch.zeros(json.loads(about["slm_lab.json"])["inputs"][1]["shape"])

    def act(obs):
        nonlocal state
        action, state = exported(torch.from_numpy(obs), state)
        return int(action)

    assert episode_return(policy.make_env(), act, seed) == scored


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
