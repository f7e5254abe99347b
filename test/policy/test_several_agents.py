"""PettingZoo's parallel environments."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import RECURRENT, batches_trained_on, call, checked, problem, score, spec_of, start, train, write_spec
from resuming import assert_resumes_exactly, record, small

import slm_lab
from slm_lab.env.games.parallel import Game
from slm_lab.lib.errors import InputError, RunError

pytestmark = pytest.mark.integration

FAST = {"optim_spec": {"lr": 0.01}, "hid_layers": [16]}
SPREAD = "mpe2.simple_spread_v4:parallel_env"


@pytest.mark.parametrize("compiled", [False, True])
def test_each_agent_has_rows_for_the_steps_it_took_and_a_frame_is_a_joint_step(compiled):
    env = problem("Shifts") | {"num_envs": 2}
    session = start(spec_of("PPO", env, time_horizon=10, meta={"compile": compiled, "metrics": {"hours": "sum"}}))
    (batch,) = batches_trained_on(session, 20)
    assert (session.frame, session.scores.episodes, session.scores.last_length) == (20, 4, 5)
    real = batch.weight > 0
    assert real[:, :4].t().int().tolist() == [row * 2 for row in ([1, 1, 0, 0, 0], [0, 0, 0, 1, 1], [1] * 5, [0] * 5)]
    assert (batch.terminated & real)[:5, :4].nonzero().tolist() == [[1, 0]]
    assert (batch.truncated & real)[:5, :4].nonzero().tolist() == [[4, 1], [4, 2]]
    assert (batch.first & real)[:5, :4].nonzero().tolist() == [[0, 0], [0, 2], [3, 1]]
    steps = (torch.arange(10) % 5)[:, None].expand(10, 8)
    assert (5 * batch.obs[..., 1]).round()[real].tolist() == steps[real].tolist()
    assert (5 * batch.next_obs[..., 1]).round()[real].tolist() == (steps + 1)[real].tolist()
    assert batch.next_mask[..., 1][real].tolist() == (steps != 4)[real].tolist()
    wages = torch.tensor([1.0, 10, 100, 0] * 2)
    assert torch.equal(batch.reward, wages * (batch.action == batch.obs[..., 0]) * real)
    earned, metrics = batch.reward[:5, :3].sum(0).tolist(), session.scores.recent_metrics[0]
    assert metrics == dict(zip(("return_early", "return_late", "return_whole"), earned, strict=True)) | {"hours": 3}
    assert session.scores.recent[0] == pytest.approx(np.mean(earned))


@pytest.mark.parametrize(("name", "odd"), [("PPO", False), ("MAPPO", True), ("DQN", False), ("SAC", True)])
@pytest.mark.sample(2)
def test_every_agent_learns_its_part(name, odd):
    keys = (
        {"time_horizon": 20}
        if "PPO" in name
        else {"training_start_step": 200, "training_frequency": 8, "training_iter": 4}
    )
    env = problem("Shifts", odd=odd) | {"num_envs": 4, "reward_scale": "sign"}
    assert score(train(spec_of(name, env, frames=1200, gamma=0, net=FAST, **keys))) == pytest.approx((2 + 20 + 500) / 3)


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.sample(1)
def test_only_a_central_critic_expects_what_no_agent_sees(clip):
    explained, env = {}, problem("Blind") | {"num_envs": 8, "reward_scale": 100}
    for name in ("PPO", "MAPPO"):
        session = train(spec_of(name, env, frames=1024, time_horizon=16, net=FAST, clip_vloss=clip))
        session.algorithm.meter.drain()
        session.advance(1280)
        explained[name] = session.algorithm.meter.drain()["explained_variance"]
    assert explained["PPO"] < 0.05 and explained["MAPPO"] > 0.95


def test_one_agent_whose_state_is_its_observation_gives_ppo():
    ppo, mappo = (
        train(spec_of(name, problem("Alone"), frames=256, time_horizon=64, **keys)).algorithm.trained.state_dict()
        for name, keys in (("PPO", {}), ("MAPPO", {"standardize_values": False}))
    )
    assert ppo.keys() == mappo.keys() and all(torch.equal(ppo[name], mappo[name]) for name in ppo)


@pytest.mark.parametrize(("sharing", "best"), [("by_spaces", 0), ("by_name", 0), ("never", 1)])
@pytest.mark.sample(1)
def test_like_agents_act_apart_only_with_nets_of_their_own(sharing, best):
    env = problem("Apart") | {"num_envs": 8, "share_nets": sharing}
    assert score(train(spec_of("PPO", env, frames=1024, time_horizon=8, net=FAST))) == best


@pytest.mark.parametrize(
    ("name", "env", "keys"),
    [
        ("PPO", problem("Shifts", odd=True) | {"frame_stack": 2}, {"net": RECURRENT, "meta": {"compile": True}}),
        (
            "MAPPO",
            problem("Shifts", opaque=True) | {"normalize_obs": True, "normalize_reward": True},
            {"meta": {"compile": True}},
        ),
        ("MAPPO", problem("Blind", length=9), {"net": RECURRENT}),
        ("Reinforce", problem("Shifts", odd=True), {}),
        ("IMPALA", problem("Shifts", odd=True), {}),
        ("Rainbow", problem("Shifts") | {"share_nets": "never"}, {}),
        ("PQN", problem("Shifts") | {"max_t": 4}, {}),
        ("SoftActorCritic", problem("Shifts", odd=True), {"net": RECURRENT}),
        ("MAPPO", {"name": SPREAD}, {}),
        ("PPO", {"name": "mpe2.simple_speaker_listener_v4:env"}, {}),
    ],
)
@pytest.mark.sample(1)
def test_it_resumes_exactly(name, env, keys):
    assert_resumes_exactly(small(name, env, **keys))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.sample(1)
def test_agents_that_never_come_change_no_step_and_no_figure(compiled):
    found = []
    for absent in (0, 30):
        env = problem("Blind", absent=absent) | {"normalize_obs": True, "normalize_reward": False}
        session = start(spec_of("PPO", env, time_horizon=64, net={"head_gain": 1e-3}, meta={"compile": compiled}))
        session.advance(64)
        centre = session.algorithm.preprocess.normalizer.mean.tolist()
        row = session._training_row()
        found.append((centre, row["opt_step"], round(row["entropy"], 1), row["reward_size"] > 6))
    assert found == [([1, 1], 20, 1.1, True)] * 2


def test_each_episode_has_a_seed_of_its_own():
    def seeds(first):
        given = []
        game = Game(SimpleNamespace(agents=["a"], reset=lambda seed: (given.append(seed), {})), None)
        game.reset(first)
        for _ in range(9):
            game.reset(None)
        return given

    assert len({*seeds(1), *seeds(seeds(1)[3])}) == 19  # meeting in one episode, they part again


def test_subprocesses_change_nothing():
    env = problem("Shifts", odd=True) | {"num_envs": 3}
    here, apart = (record(start(small("MAPPO", env | {"subprocesses": count}))) for count in (0, 2))
    assert here == apart


@pytest.mark.slow
def test_an_agents_return_can_be_the_objective_of_a_search_whose_policy_takes_dicts(capsys):
    meta = {"check_env": True, "objective": {"metric": "return_late"}, "max_trial": 2, "search_confirm": {"trials": 0}}
    spec = small("PPO", problem("Shifts", odd=True), frames=100, meta=meta)
    spec["test"]["search"] = {"agent.algorithm.gamma__uniform": [0, 0.5]}
    status, _, messages = call(capsys, "run", write_spec(spec), "test", "search", "--out", "run", "--workers", 1)
    assert (status, "Warning" in messages) == (0, False), messages
    policy = slm_lab.load_policy("run")
    (obs, infos), total = (env := policy.make_env()).reset(seed=0), 0
    while env.agents:
        actions = policy(
            {a: obs[a] for a in env.agents}, {a: infos[a]["action_mask"] for a in env.agents if a != "late"}
        )
        obs, rewards, _, _, infos = env.step(actions)
        total += len(rewards)
    assert total == 9 and set(slm_lab.evaluate("run", 2)["metrics"]) == {"return_early", "return_late", "return_whole"}
    assert "Choose the agent with --agent" in call(capsys, "export", "run")[2]
    assert call(capsys, "export", "run", "--agent", "late", "--out", "late.pt2")[0] == 0
    action = torch.export.load("late.pt2").module()(torch.tensor(obs["late"]["cue"]), torch.ones(4), torch.zeros(1))[0]
    assert action.tolist() == pytest.approx(policy({"late": obs["late"]})["late"].tolist(), abs=1e-5)


def test_a_rule_plays_each_agent():
    Path("rule.py").write_text("def act(obs):\n    return obs[0]")
    assert score(train(spec_of("Scripted", problem("Shifts"), frames=5, policy="rule.py:act"))) == pytest.approx(174)


@pytest.mark.parametrize(
    ("fault", "told"), [("nan", "observation of late is NaN"), ("stranger", "not in `possible_agents`")]
)
def test_a_fault_names_the_agent(fault, told):
    with pytest.raises(RunError, match=told):
        train(spec_of("PPO", problem("Shifts", fault=fault)))


@pytest.mark.parametrize(
    ("name", "env", "keys", "told"),
    [
        ("PPO", problem("Turns"), {}, "is turn-based"),
        ("PPO", problem("Blind"), {"net": {"batch_norm": True}}, "rows of absent agents"),
        ("MAPPO", "CartPole-v1", {}, "MAPPO is for a PettingZoo environment"),
        ("MAPPO", problem("Blind"), {"net": {"critic_type": "RecurrentNet"}}, "cannot be recurrent"),
        ("DQN", problem("Shifts", odd=True), {}, "does not support the continuous"),
        ("A3C", problem("Blind"), {}, "workers or actors cannot be combined with several agents"),
        ("DQN", problem("Blind"), {"memory": {"name": "HindsightReplay"}}, "goals of one agent"),
        ("PPO", problem("Blind"), {"meta": {"objective": {"metric": "return_agent_7"}}}, "Did you mean"),
        ("PPO", {"name": "CartPole-v1", "share_nets": "never"}, {}, "applies only to several agents"),
    ],
)
def test_what_cannot_work_is_refused(name, env, keys, told):
    with pytest.raises(InputError, match=told):
        checked(spec_of(name, env, **keys))


def test_mappo_does_not_scale_its_targets_twice():
    with pytest.raises(InputError, match="normalize_v_targets: standardize_values already scales the targets"):
        checked(spec_of("MAPPO", problem("Shifts"), normalize_v_targets=True))


def test_trpo_counts_the_steps_that_it_took_while_agents_were_away():
    algorithm = train(spec_of("TRPO", problem("Shifts"), time_horizon=20, minibatch_size=8, frames=20)).algorithm
    assert algorithm.gradient_steps == 1 + algorithm.optimizer_of("critic").count
