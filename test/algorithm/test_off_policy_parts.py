"""An off-policy actor-critic can be built, and SAC and TD3 varied, from public names alone."""

import ast

import pytest
import torch
from helpers import HERE, RECURRENT, probe, score, spec_of, start, train

DDPG = HERE.parent / "docs/examples/ddpg.py"
OWN = HERE / "algorithm/own_algorithms.py"
SMALL = {"net": {"hid_layers": [32], "optim_spec": {"lr": 0.01}}, "memory": {"batch_size": 32}}


def test_the_example_is_short_and_imports_only_public_names():
    text = DDPG.read_text()
    modules = {node.module for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)}
    assert {module for module in modules if module.startswith("slm_lab")} == {"slm_lab.extend"}
    assert len(text.splitlines()) < 150


@pytest.mark.parametrize("compiled", [False, True])
def test_the_example_finds_the_best_action(compiled):
    bandit = probe("Bandit", low=[-1], high=[3])
    spec = spec_of(f"{DDPG}:DDPG", bandit, frames=800, training_start_step=200, meta={"compile": compiled}, **SMALL)
    untrained = score(start(spec))
    assert untrained < -0.05
    assert score(train(spec)) > untrained / 10


def test_the_example_takes_a_recurrent_net():
    session = train(spec_of(f"{DDPG}:DDPG", "Pendulum-v1", net=RECURRENT, frames=60, training_start_step=50))
    assert session.algorithm.gradient_steps == 10


@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_a_variant_has_its_own_backup(name):
    def weights(algorithm, gamma):
        env = {"name": "Pendulum-v1", "normalize_reward": False}  # the unit of rewards would follow gamma
        spec = spec_of(algorithm, env, frames=40, training_start_step=32, gamma=gamma, **SMALL)
        return train(spec).algorithm.weights()

    myopic = weights(f"{OWN}:Myopic{name}", 0.9)
    torch.testing.assert_close(myopic, weights(name, 0.0))
    with pytest.raises(AssertionError):
        torch.testing.assert_close(myopic, weights(name, 0.9))


@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_a_variant_has_its_own_actor_loss(name):
    """The loss that it adds outweighs the values, and is least where every action is 0.5, a torque of 1."""
    session = train(spec_of(f"{OWN}:Pulled{name}", "Pendulum-v1", frames=400, training_start_step=32, **SMALL))
    batch = session.driver.learner.memory.sample(400)
    actions = session.algorithm.act(batch.obs[0], batch.mask[0], batch.state[0], None).action
    assert actions.median().item() == pytest.approx(0.5, abs=0.05)
