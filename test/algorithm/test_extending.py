"""What a subclass does to an algorithm has the effect that its author expects."""

import pytest
import torch
from helpers import HERE, checked, probe, spec_of, start, train

from slm_lab.algorithm import ALGORITHMS, Algorithm
from slm_lab.algorithm.parts.targets import reset_targets
from slm_lab.algorithm.value.base import ValueLearner
from slm_lab.build import make_plan
from slm_lab.build.factories import make_algorithm
from slm_lab.extend import OffPolicyActorCritic
from slm_lab.kernel import program
from slm_lab.kernel.build import build

OWN = f"{HERE}/algorithm/own_algorithms.py"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_only_a_family_stands_between_an_algorithm_and_the_base(name):
    family_bases = (Algorithm, OffPolicyActorCritic, ValueLearner)
    assert len([cls for cls in ALGORITHMS[name].__mro__ if issubclass(cls, Algorithm) and cls not in family_bases]) <= 2


@pytest.mark.parametrize("shared", [False, True])
def test_a_third_net_leaves_the_critic_as_it_was(shared):
    plain, third = (
        train(spec_of(name, net={"shared": shared}, frames=64, time_horizon=32)).algorithm
        for name in ("PPO", f"{OWN}:ThirdNet")
    )
    assert third.third is third.nets[-1] is not third.critic
    torch.testing.assert_close({name: third.weights()[name] for name in plain.weights()}, plain.weights())


@pytest.mark.parametrize(
    ("held", "told"), [("attribute", True), ("list", True), ("parameter", True), ("frozen", False), ("trained", False)]
)
def test_weights_that_nothing_trains_are_named(held, told):
    notices = make_plan(checked(spec_of(f"{OWN}:Forgotten", held=held))).notices
    assert ["self.aux" in notice.text and "add_optimizer" in notice.text for notice in notices] == (
        [True] if told else []
    )


def test_weights_made_on_first_use_are_named_too(caplog):
    train(spec_of(f"{OWN}:Forgotten", held="late", frames=32, time_horizon=16))
    assert caplog.text.count("self.aux has weights that nothing trains") == 1


@pytest.mark.parametrize("compiled", [False, True])
def test_a_step_sees_next_observations_and_dials_whose_defaults_are_whole(compiled):
    spec = spec_of(f"{OWN}:Probing", probe("Numbered"), meta={"compile": compiled}, frames=32, time_horizon=32)
    recorded = train(spec).algorithm.meter.drain()
    assert (recorded["off"], recorded["weight"], recorded["ramp"]) == (0, 1, 2)


def test_the_name_of_a_key_chooses_no_driver():
    spec = checked(spec_of(f"{OWN}:Probing"))
    assert (spec.driver.processes, spec.asynchronous) == (0, False)


@pytest.mark.parametrize(("name", "env"), [("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1"), ("TD3", "Pendulum-v1")])
def test_a_schedule_in_rounds_waits_for_the_warm_up(name, env):
    net = {"optim_spec": {"lr": 0.5e-3}, "lr_scheduler_spec": {"name": "StepLR", "step_size": 1, "gamma": 0.5}}
    session = start(spec_of(name, env, net=net, training_frequency=10, training_iter=2, training_start_step=100))
    rates = []
    for frame in (100, 110, 120):
        session.advance(frame)
        rates.append(session.algorithm.settings()["lr"])
    assert rates == pytest.approx([0.5e-3, 0.5e-3, 0.25e-3])


def test_a_tensor_that_checkpoints_leave_out_is_named():
    (notice,) = make_plan(checked(spec_of(f"{OWN}:Unsaved"))).notices
    assert "self.scale is a plain tensor" in notice.text


def test_a_variant_of_ppo_has_its_own_objective():
    def weights(name, eps):
        return train(spec_of(name, frames=64, time_horizon=32, clip_eps_spec=eps)).algorithm.optimizers[0].weights

    torch.testing.assert_close(weights(f"{OWN}:Unclipped", 0.001), weights("PPO", 1000))
    assert not torch.allclose(weights(f"{OWN}:Unclipped", 0.001), weights("PPO", 0.001))


def test_an_empty_subclass_runs_the_same_compiled_programs_as_its_parent(monkeypatch):
    def sources_built(name):
        built = []
        with monkeypatch.context() as patch:
            patch.setattr(program, "build", lambda source: built.append(list(source)) or build(source))
            session = start(spec_of(name, meta={"compile": "auto"}, frames=1_000_000, time_horizon=32))
            session.advance(64)
        return built

    parents = sources_built("PPO")
    assert len(parents) >= 4
    assert sources_built(f"{OWN}:Empty") == parents


def test_frozen_weights_reach_other_processes_and_target_nets():
    spec = checked(spec_of("DQN", net={"type": f"{OWN}:RandomFeatures"}))
    one, other = make_algorithm(spec, 1), make_algorithm(spec, 2)
    for own, theirs in zip(other.acting_tensors(), one.acting_tensors(), strict=True):
        own.copy_(theirs)
    reset_targets(other)
    torch.testing.assert_close(other.weights(), one.weights())
    torch.testing.assert_close(other.target.state_dict(), one.q.state_dict())
