"""Exploration noise that is held over several steps."""

from contextlib import closing

import numpy as np
import pytest
import torch
from helpers import batches_trained_on, checked, probe, score, spec_of, start, train
from resuming import assert_resumes_exactly, record, small

from slm_lab.build.factories import make_algorithm
from slm_lab.lib.errors import SpecError


def test_a_draw_lasts_n_steps_or_more_with_chance_one_in_n():
    algorithm = make_algorithm(checked(spec_of("TD3", {"name": "Pendulum-v1", "num_envs": 200}, noise_steps_spec=8)))
    generator = torch.Generator().manual_seed(1)
    algorithm.collect_with(generator)
    held = torch.stack([algorithm.noise.hold(torch.full((200, 1), float(step)), generator) for step in range(208)])
    runs = [np.unique(column[column < 200], return_counts=True)[1] for column in held[..., 0].t().numpy()]
    lengths = np.concatenate(runs)
    assert [np.mean(lengths >= n) for n in (2, 4, 8, 9)] == pytest.approx([1 / 2, 1 / 4, 1 / 8, 0], abs=0.01)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("time_limit", "is_held"), [(True, True), (False, False)])
def test_ppo_holds_its_noise_unless_episodes_soon_terminate(continuous, time_limit, is_held):
    env = probe("Probe", continuous=continuous, length=50, time_limit=time_limit)
    spec = spec_of("PPO", env, time_horizon=1000, training_epoch=1, policy_loss_coef=0, noise_steps_spec=64)
    with closing(start(spec)) as session:
        first, second = (batch.action.flatten().float().numpy() for batch in batches_trained_on(session, 2000))
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.1
    assert (np.corrcoef(second[1:], second[:-1])[0, 1] > 0.5) == is_held


@pytest.mark.parametrize("name", ["PPO", "DQN", "SoftActorCritic"])
def test_it_resumes_exactly_and_no_other_draw_disturbs_it(name):
    spec = small(name, "MountainCar-v0", noise_steps_spec=16)
    spec["test"]["agent"]["algorithm"].pop("policy_lag", None)
    assert_resumes_exactly(spec)
    disturbed = start(spec)
    disturbed.advance(60)
    disturbed.algorithm.act(torch.zeros(2, 2), torch.zeros(2, 0), torch.zeros(2, 0), torch.Generator())
    assert record(disturbed) == record(start(spec))


@pytest.mark.parametrize("keys", [{"policy_lag": 1}, {"advantage": "vtrace"}, {"action_pdtype": "Beta"}])
def test_ppo_refuses_it_where_it_cannot_work(keys):
    assert checked(spec_of("PPO", "Pendulum-v1", **keys)).algorithm.keys.noise_steps_spec is None
    with pytest.raises(SpecError, match="noise_steps_spec"):
        checked(spec_of("PPO", "Pendulum-v1", noise_steps_spec=8, **keys))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "frames"), [("PPO", 100_000), ("SAC", 20_000)])
def test_it_finds_the_goal_of_the_continuous_mountain_car(name, frames):
    with closing(train(spec_of(name, "MountainCarContinuous-v0", frames=frames, meta={"compile": "auto"}))) as session:
        assert score(session) > 90
