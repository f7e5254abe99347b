"""Hindsight replay."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import HERE, RECURRENT, call, checked, problem, spec_of, start, train, write_spec
from resuming import assert_resumes_exactly, small

import slm_lab
from slm_lab.lib.errors import InputError, RunError

pytestmark = pytest.mark.integration

HER = {"name": "HindsightReplay"}
KITCHEN = {"name": "FrankaKitchen-v1", "kwargs": {"tasks_to_complete": ["microwave", "kettle"]}}
ACHIEVED, DESIRED, EPISODE, STEP = range(4)


def filled(env=None, net=None, frames=600, n=1, **memory):
    """A replay that has gone round, of random walks."""
    env = problem("GoalLine") | {"num_envs": 3} | (env or {})
    memory = HER | {"max_size": 300, "batch_size": 500} | memory
    keys = {"training_start_step": 10**6, "action_policy": "random", "num_step_returns": n, "gamma": 0.5}
    return train(
        spec_of("DQN", env, memory=memory, net=net, frames=frames, training_frequency=30, **keys)
    ).driver.learner.memory


def sampled(memory):
    return memory.sample(0).map(lambda field: field.numpy())


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_a_goal_is_drawn_evenly_from_the_stored_steps_of_its_own_episode(strategy):
    memory = filled(strategy=strategy)
    ring = memory.ring
    numbers = np.arange(ring.oldest, ring.written)
    episodes = ring.read("frame", numbers)[:, EPISODE]
    for number, episode in zip(numbers[::7], episodes[::7], strict=True):
        own = numbers[episodes == episode]
        wanted = {"future": own[own >= number], "final": own[-1:], "episode": own}[strategy]
        drawn, counts = np.unique(memory.goal_steps(np.full(2000, number)), return_counts=True)
        assert drawn.tolist() == wanted.tolist()
        assert counts.min() > 0.7 * 2000 / len(wanted)


def test_rewards_and_endings_are_those_of_the_new_goal_and_a_fall_still_ends():
    env = problem("GoalLine", fee=0.25) | {"reward_scale": 2, "frame_stack": 2}
    batch = sampled(filled(env, info_keys=["fee"], batch_size=4000))
    then, now = batch.next_obs[0].reshape(-1, 2, 4), batch.obs[0].reshape(-1, 2, 4)
    assert (np.concatenate([now, then], 1)[..., DESIRED] == then[:, -1:, DESIRED]).all()
    then = then[:, -1]
    reached, fell = then[:, ACHIEVED] == then[:, DESIRED], then[:, ACHIEVED] == -3
    assert batch.reward[0].tolist() == (2 * (reached - 1 - 0.25 * then[:, STEP])).tolist()
    assert batch.terminated[0].tolist() == (reached | fell).tolist()
    assert reached.mean() > 0.3 and (fell & ~reached).any()


def test_four_in_five_get_a_new_goal_and_with_none_it_is_plain_replay():
    memory = filled(batch_size=5000)
    starts = memory.choose()
    far = memory.ring.read("frame", starts)[:, DESIRED] == 50
    assert (memory.batch_at(starts).obs[0, far, DESIRED] != 50).mean() == pytest.approx(0.8, abs=0.03)
    for net in (None, RECURRENT | {"seq_len": 4, "burn_in": 2}):
        memory = filled(net=net, n=3, num_goals=0)
        starts = memory.choose()
        ours, plain = memory.batch_at(starts), super(type(memory), memory).batch_at(starts)
        real = plain.weight > 0
        assert (ours.weight == plain.weight).all() and (ours.obs == plain.obs).all()
        for name in ("reward", "steps", "next_obs", "terminated", "truncated"):
            assert (getattr(ours, name)[real] == getattr(plain, name)[real]).all(), name


def test_an_n_step_sum_and_a_window_stop_where_the_new_goal_is_reached():
    batch = sampled(filled(n=3))
    steps, reached = batch.steps[0], batch.next_obs[0, :, ACHIEVED] == batch.next_obs[0, :, DESIRED]
    assert (batch.next_obs[0, :, STEP] - batch.obs[0, :, STEP] == steps).all()
    assert batch.reward[0].tolist() == (-(1 - 0.5 ** (steps - reached)) / 0.5).tolist()
    assert batch.terminated[0, reached].all() and {1, 2, 3} == set(steps[reached])
    batch = sampled(filled(net=RECURRENT | {"seq_len": 6}))
    reached = batch.next_obs[..., ACHIEVED] == batch.next_obs[..., DESIRED]
    assert not batch.weight[reached.cumsum(0) > reached].any()
    assert (batch.obs[..., DESIRED] == batch.obs[0, :, DESIRED]).all()


@pytest.mark.parametrize(("memory", "low", "high"), [("HindsightReplay", 0.9, 1), ("Replay", 0, 0.1)])
@pytest.mark.slow
def test_only_hindsight_learns_to_flip_twelve_bits(memory, low, high):
    sets = [f"agent.memory.name={memory}", "env.kwargs.bits=12", "env.max_frame=5000", "meta.random_seed=1"]
    result = slm_lab.run(HERE.parent / "spec/goals.yaml", "dqn_her_bit_flip", sets=[*sets, "meta.eval_episodes=40"])
    assert low <= result.eval_df["info.is_success"].iloc[-1] <= high


@pytest.mark.parametrize(
    ("name", "net", "compiled"), [("DQN", None, True), ("QRDQN", RECURRENT, False), ("SoftActorCritic", None, False)]
)
@pytest.mark.sample(1)
def test_it_resumes_exactly(name, net, compiled):
    assert_resumes_exactly(small(name, problem("GoalLine"), memory=HER, net=net, meta={"compile": compiled}))


def test_new_goals_stay_apart_when_normalised_and_sessions_keep_their_own_random_streams():
    spec = small("DQN", problem("Seeding") | {"normalize_obs": True}, memory=HER)
    one, other = (train(spec, seed) for seed in (1, 2))
    goals = one.algorithm.preprocess(torch.tensor([[0.0, -2, 0, 0], [0, 2, 0, 0]])).vector[:, DESIRED]
    assert -2 < goals[0] < goals[1] - 0.1 < 0
    drawn = [
        set(session.driver.learner.memory.ring.read("frame", np.arange(240))[:, EPISODE]) for session in (one, other)
    ]
    assert drawn[0].isdisjoint(drawn[1])


def test_a_search_for_a_success_that_is_never_told_names_no_winner(capsys):
    spec = spec_of(
        "PPO",
        "PointMaze_UMaze-v3",
        frames=8,
        meta={"objective": {"metric": "is_success"}, "max_trial": 1, "eval_episodes": 1},
    )
    spec["test"]["search"] = {"agent.algorithm.gamma__uniform": [0, 1]}
    checked(spec)
    status, out, messages = call(capsys, "run", write_spec(spec), "test", "search", "--out", "run", "--workers", 1)
    assert (status, Path("run/best_spec.json").exists()) == (1, False)
    assert "none reported is_success" in out and "The keys seen are: success" in messages


def test_fetch_resumes_exactly():
    assert_resumes_exactly(small("TQC", "FetchReach-v4", memory=HER | {"batch_size": 16}))


def test_a_reward_that_changes_in_training_stops_the_run():
    session = start(small("DQN", problem("GoalLine"), memory=HER))
    for env in session.driver.envs.vec.instances:
        env.fee = 3.0
    with pytest.raises(RunError, match="hindsight would train on a different task"):
        session.advance(20)


def test_one_penalty_that_compute_reward_lacks_stops_the_run():
    with pytest.raises(RunError, match=r"earned -2\d, but compute_reward gives -?\d .*info_keys.*Replay"):
        filled(problem("Pit"))


@pytest.mark.parametrize("name", ["OnTheEdge", "Relay"])
def test_a_reward_that_rounding_or_the_last_goal_explains_does_not(name):
    assert filled(problem(name)).ring.written >= 600


@pytest.mark.parametrize("num_envs", [2, 4])
def test_the_pens_new_rewards_are_those_of_single_rows(num_envs):
    env = {"name": "HandManipulatePen-v1", "num_envs": num_envs}
    spec = spec_of("SAC", env, memory=HER | {"batch_size": 200}, frames=200, training_start_step=10**6)
    memory = train(spec).driver.learner.memory
    batch = sampled(memory)
    frames = batch.next_obs[0]
    rewards = batch.reward[0]
    pen = memory.goal_reward.env.unwrapped
    rows = zip(frames[:, memory.places.achieved], frames[:, memory.places.desired], strict=True)
    assert rewards.tolist() == [pen.compute_reward(a.astype(float), d.astype(float), {}) for a, d in rows]
    assert set(rewards) == {-1, 0}


@pytest.mark.parametrize(
    ("name", "env", "told"),
    [
        ("DQN", problem("Line"), "has no compute_reward"),
        ("DQN", "CartPole-v1", "needs a Dict observation with achieved_goal and desired_goal"),
        ("SAC", KITCHEN, "gives different rewards once a goal has been reached"),
        ("DQN", problem("Stubborn"), "earned -1, but compute_reward gives -2"),
        *(
            ("DQN", problem("OwnGoal", method=one), f"{one} of .* ignores its desired_goal")
            for one in ("compute_reward", "compute_terminated")
        ),
        ("DQN", problem("GoalLine", fee=1), "KeyError.*agent.memory.info_keys"),
        ("DQN", problem("GoalLine") | {"normalize_reward": True}, "cannot be combined with hindsight.*Use auto"),
        ("PPO", problem("GoalLine"), "PPO cannot learn from HindsightReplay"),
    ],
)
def test_what_cannot_work_is_refused(name, env, told):
    with pytest.raises(InputError, match=told):
        checked(spec_of(name, env, memory=HER))
