"""Every algorithm takes the same steps compiled as it does uncompiled."""

import pytest
import torch
from helpers import LEARNERS, spec_of, start

from slm_lab.algorithm import ALGORITHMS

pytestmark = pytest.mark.integration

CELLS = ("minGRU", "LRU", "Transformer")
NETS = {
    "mlp": {"hid_layers": [24, 8]},
    "gru": {"type": "RecurrentNet", "fc_hid_layers": [8], "rnn_hidden_size": 8, "seq_len": 3},
    "lstm": {"type": "RecurrentNet", "cell_type": "LSTM", "fc_hid_layers": [], "rnn_hidden_size": 8, "seq_len": 3},
    **{
        cell: {"type": "RecurrentNet", "cell_type": cell, "fc_hid_layers": [], "rnn_hidden_size": 8, "seq_len": 3}
        for cell in CELLS
    },
    "batch norm": {"hid_layers": [8], "batch_norm": True},
}
SMALL = {
    "time_horizon": 8,
    "training_frequency": 8,
    "training_epoch": 2,
    "minibatch_size": 12,
    "training_start_step": 16,
    "num_workers": 0,
    "num_actors": 0,
    "cg_iterations": 2,
    "cg_damping": 1,
    "critic_updates": 2,
}


def trained_weights(name, env, net, compiled):
    cls = ALGORITHMS[name]
    keys = {key: value for key, value in SMALL.items() if key in cls.Keys.model_fields}
    net = NETS[net] | {"optim_spec": {"name": "SGD", "lr": 0.004}, "clip_grad_val": 5}
    net |= {"hid_layers": [8, 8]} if name == "SimbaV2" and "hid_layers" in net else {}
    memory = {"name": "OnPolicyBatchReplay"} if name == "Reinforce" else None
    env = {"name": env, "num_envs": 2, "max_t": 7, "normalize_obs": True}
    session = start(spec_of(name, env, net=net, memory=memory, meta={"compile": compiled}, **keys))
    before = {key: weight.clone() for key, weight in session.algorithm.trained.state_dict().items()}
    session.advance(64)
    assert (session.stopwatch.seconds["build"] > 0) == compiled
    return {key: weight - before[key] for key, weight in session.algorithm.trained.state_dict().items()}


def cases():
    for name in LEARNERS:
        envs = [
            env
            for kind, env in (("discrete", "CartPole-v1"), ("continuous", "Pendulum-v1"))
            if kind in ALGORITHMS[name].actions
        ]
        yield name, envs[0], "mlp"
        yield name, envs[-1], "lstm" if len(name) % 2 else "gru"
    yield "PPO", "CartPole-v1", "batch norm"
    yield from zip(("TRPO", "DQN", "SoftActorCritic"), ("CartPole-v1",) * 3, CELLS, strict=True)


@pytest.mark.parametrize(("name", "env", "net"), list(cases()))
@pytest.mark.sample(8)
def test_compiled_and_eager_agree(name, env, net):
    eager, compiled = (trained_weights(name, env, net, compiled) for compiled in (False, True))
    assert max(change.abs().max() for change in eager.values()) > 1e-4
    torch.testing.assert_close(compiled, eager, rtol=1e-2, atol=2e-6)


@pytest.mark.parametrize("max_t", [2, 40])
@pytest.mark.parametrize("net", ["mlp", "gru"])
def test_a_rollouts_estimates_are_the_same_with_few_time_limits_and_with_many(net, max_t):
    def estimates(compiled):
        env = {"name": "Pendulum-v1", "num_envs": 8, "max_t": max_t, "normalize_obs": False}
        session = start(spec_of("PPO", env, net=NETS[net], meta={"compile": compiled}, time_horizon=90))
        rollout = session.driver.source.collect(session.driver.learner.memory.request(0), 1000)
        return session.algorithm.prepare(rollout.tensors(torch.device("cpu")))

    torch.testing.assert_close(estimates(True), estimates(False), rtol=1e-4, atol=1e-3)
