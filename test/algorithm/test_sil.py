"""Self-imitation, and the cross-entropy memory: the two ways to learn from the best episodes."""

import numpy as np
import pytest
import torch
from helpers import RAW, RECURRENT, batches_trained_on, probe, spec_of, start

LN2 = 0.6931472
ROUNDS = {"SIL": {"training_frequency": 4}, "PPOSIL": {"time_horizon": 4, "training_epoch": 1}}


@pytest.mark.parametrize(
    ("name", "memory"),
    [
        ("SIL", {}),
        ("SIL", {"name": "OnPolicyReplay"}),
        ("SIL", {"sil_replay_name": "PrioritizedReplay", "max_size": 40}),
        ("PPOSIL", {}),
    ],
)
@pytest.mark.parametrize("net", [{"hid_layers": [4]}, RECURRENT | {"seq_len": 4}])
@pytest.mark.parametrize("unit", [None, 4])
def test_replayed_returns_follow_real_episodes(name, memory, net, unit):
    """Episodes of 3 and 5 steps straddle rollouts of 4. Every second one meets a time limit, where the value is 7."""
    net = net | {"optim_spec": {"lr": 0}}
    env = probe("Numbered") | {"num_envs": 6, "normalize_reward": "auto" if unit else False}
    session = start(spec_of(name, env, net=net, memory=memory, gamma=0.5, **ROUNDS[name]))
    if unit:
        session.algorithm.reward_scale.unit.fill_(unit)
        session.algorithm.reward_scale.absorb = lambda returns, largest_reward: largest_reward  # so the unit stays
    head, replayed = session.algorithm.nets[1].head, set()
    head.weight.data.zero_(), head.bias.data.fill_(7)
    imitate = session.algorithm.auxiliary_part.step

    def check(batch):
        real = batch.weight > 0
        for (env, episode, t), found in zip(batch.obs[real].int().tolist(), batch.reward[real].tolist(), strict=True):
            length = 3 + 2 * (env % 2)
            rewards = [(episode * length + step + 1) / (unit or 1) for step in range(t, length)]
            rewards.append(7 * (episode % 2))
            assert found == pytest.approx(sum(0.5**i * reward for i, reward in enumerate(rewards)))
            replayed.add((length, episode % 2, t))
        return imitate(batch)

    session.algorithm.auxiliary_part.step = check
    session.advance(240)
    assert len(replayed) == 2 * (3 + 5)


@pytest.mark.parametrize("name", ROUNDS)
def test_the_loss_matches_worked_numbers_and_steps_a_separate_critic(name):
    net = {"hid_layers": [], "optim_spec": {"name": "SGD", "lr": 1}, "clip_grad_val": None, "lr_scheduler_spec": None}
    env = probe("Probe") | RAW
    session = start(spec_of(name, env, net=net, sil_policy_loss_coef=2, sil_val_loss_coef=3, **ROUNDS[name]))
    (batch,) = batches_trained_on(session, 4)
    algorithm = session.algorithm
    for optimizer in algorithm.optimizers:
        optimizer.weights.zero_()
    algorithm.meter.drain()
    surprises = algorithm.auxiliary_part.step(
        batch._replace(reward=torch.tensor([[1.0], [3], [0], [-9]]), action=0 * batch.action)
    )
    assert surprises.flatten().tolist() == [1, 3, 0, 0]
    assert algorithm.meter.drain()["sil_loss"] == pytest.approx(2 * LN2 * 1 + 3 * 2.5 / 2)
    assert algorithm.nets[0].head.layer.bias.tolist() == pytest.approx([1, -1])
    assert algorithm.nets[1].head.bias.item() == pytest.approx(3)


@pytest.mark.parametrize("name", ROUNDS)
def test_imitation_waits_for_a_whole_episode_and_then_takes_its_steps(name):
    session = start(spec_of(name, probe("Constant"), training_iter=2, training_batch_iter=3, **ROUNDS[name]))
    session.advance(4)
    assert session.algorithm.gradient_steps == 1
    session.advance(8)
    assert session.algorithm.gradient_steps == 1 + 1 + 2 * 3


@pytest.mark.parametrize("name", ["Reinforce", "ActorCritic"])
@pytest.mark.parametrize(
    ("quantile", "kept"), [(1, [0, 1, 2, 3, 4]), (0, [0, 1, 2, 3, 4]), (0.5, [2, 3, 4]), (0.9, [4])]
)
def test_cross_entropy_keeps_the_best_whole_episodes_of_each_round(name, quantile, kept):
    memory = {"name": "OnPolicyCrossEntropy", "cross_entropy": quantile}
    session = start(spec_of(name, probe("Numbered", lengths=[3, 3]), memory=memory, training_frequency=5))
    episodes = [
        batch.obs[:, 0, 1].tolist() for batch in batches_trained_on(session, 30)
    ]  # each pays more than the last
    assert episodes == [(np.repeat(kept, 3) + start).tolist() for start in (0, 5)]


def test_cross_entropy_keeps_every_episode_of_a_tie():
    memory = {"name": "OnPolicyCrossEntropy", "cross_entropy": 0.7}
    (batch,) = batches_trained_on(
        start(spec_of("Reinforce", probe("Constant"), memory=memory, training_frequency=4)), 20
    )
    assert len(batch.reward) == 20
