"""No illegal action anywhere. The probe raises on one, in warm-up, exploration and evaluation alike."""

import numpy as np
import pytest
import torch
from helpers import HERE, LEARNERS, checked, score, spec_of, start, train

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.experiment.control import Session
from slm_lab.lib.errors import InputError, RunError
from slm_lab.memory import MEMORIES
from slm_lab.net.heads import Output
from slm_lab.trained.policy import LoadedPolicy

pytestmark = pytest.mark.integration

DISCRETE = [name for name in ("Random", *LEARNERS) if "discrete" in ALGORITHMS[name].actions]
NETS = {"MLPNet": {"hid_layers": [8]}, "RecurrentNet": {"fc_hid_layers": [], "rnn_hidden_size": 8, "seq_len": 3}}
SMALL = {"time_horizon": 6, "training_epoch": 1, "training_frequency": 6, "training_iter": 1, "training_start_step": 12}
SMALL |= {"num_actors": 0, "num_workers": 0}


def masked(**kwargs):
    return {"name": f"{HERE / 'env/env_probes.py'}:Masked", "kwargs": kwargs, "num_envs": 2}


def small_spec(name, net="MLPNet", **kwargs):
    cls = ALGORITHMS[name]
    keys = {key: value for key, value in SMALL.items() if key in cls.Keys.model_fields}
    keys |= {"A3C": {"num_step_returns": 6}, "Reinforce": {"training_frequency": 2}}.get(name, {})
    memory = {"batch_size": 4} if "batch_size" in MEMORIES[cls.memories[0]].Keys.model_fields else None
    net = {"type": net} | NETS[net] if cls.has_nets else None
    return spec_of(name, masked(**kwargs), net=net, memory=memory, meta={"eval_episodes": 2}, frames=36, **keys)


def play(policy):
    env, total, over = policy.make_env(), 0, False
    obs, info = env.reset(seed=0)
    policy.reset()
    while not over:
        obs, reward, _, over, info = env.step(policy(obs, action_mask=info["action_mask"]))
        total += reward
    return total


@pytest.mark.parametrize("net", NETS)
@pytest.mark.parametrize("name", DISCRETE)
@pytest.mark.sample(18)
def test_no_illegal_action_in_training_evaluation_or_a_policy(name, net):
    session = train(small_spec(name, net))
    assert session.algorithm.gradient_steps > 0 or name == "Random"
    assert score(session) == play(LoadedPolicy(session.spec, session.algorithm)) == 6


@pytest.mark.parametrize("net", NETS)
@pytest.mark.parametrize("name", [name for name in DISCRETE if name != "Random"])
@pytest.mark.sample(18)
def test_a_forbidden_actions_outputs_have_no_effect_on_targets_or_losses(name, net):
    """Choice 4 is never allowed, so making it look far the best must change nothing that is learned."""
    losses = []
    for lure in (0.0, 50.0):
        spec = small_spec(name, net, never=4)
        spec["test"]["agent"]["net"] |= {"dueling": False} if name == "Rainbow" else {}  # which mixes the outputs
        session = start(spec)
        for head in (module for module in session.algorithm.modules() if isinstance(module, Output)):
            head.layer.bias.data.view(5, -1)[4, -1] += lure
        session.advance(36)
        losses.append(session.algorithm.meter.drain()["loss"])
    assert np.isfinite(losses[0])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4, abs=1e-6)


def test_each_part_of_a_multi_discrete_action_has_its_own_mask():
    session = train(small_spec("PPO", parts=3))
    assert score(session) == play(LoadedPolicy(session.spec, session.algorithm)) == 6


def test_a_loaded_policy_obeys_its_mask():
    Session(small_spec("DQN", "RecurrentNet"), "run").run()
    policy, obs = slm_lab.load_policy("run"), np.zeros(2)
    assert [policy(obs, action_mask=row) for row in torch.eye(5).tolist()] == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="allows no action"):
        policy(obs, action_mask=[0] * 5)
    with pytest.raises(ValueError, match="needs 5 entries"):
        policy(obs, action_mask=[1] * 4)


def test_a_mask_that_allows_nothing_is_a_clear_error_except_at_an_episodes_end():
    with pytest.raises(InputError, match=r"action_mask.* allows no action at the start"):
        checked(small_spec("PPO", empty_at=0))
    with pytest.raises(RunError, match=r"action_mask.* of environment 0 allows no action, at step 3"):
        train(small_spec("PPO", empty_at=3))
    assert score(train(small_spec("DQN", empty_at=6))) == 6
