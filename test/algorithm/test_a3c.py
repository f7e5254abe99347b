import os

import pytest
import torch
from helpers import batches_trained_on, probe, spec_of, start

from slm_lab.build.factories import make_algorithm
from slm_lab.lib.errors import InputError
from slm_lab.process.shared_memory import open_shared
from slm_lab.session.drivers.sharing import train_together

LN2 = 0.6931472


def alone(env, **keys):
    return start(spec_of("A3C", env, num_workers=0, **keys))


@pytest.mark.parametrize(
    ("keep_scale", "normalize", "factor"),
    [(False, False, 1), (True, False, 5 / 2), (False, True, 1 / 2), (True, True, 5 / 4)],
)
@pytest.mark.parametrize(("time_limit", "errors"), [(False, [-0.5, -1]), (True, [1 + 0.5 * 2 - 2, 0])])
def test_the_loss_matches_worked_numbers(time_limit, errors, keep_scale, normalize, factor):
    """A segment of 2 steps out of 5, with rewards of 1, values of 2 and a uniform policy."""
    keys = {"keep_loss_scale_same": keep_scale, "normalize_grad_by_t_max": normalize, "policy_loss_coef": 3}
    net = {"hid_layers": [], "optim_spec": {"lr": 0}}
    session = alone(probe("Probe", length=2, time_limit=time_limit), net=net, gamma=0.5, num_step_returns=5, **keys)
    for optimizer in session.algorithm.optimizers:
        optimizer.weights.zero_()
    session.algorithm.nets[1].head.bias.data.fill_(2)
    session.advance(2)
    total = sum(3 * (error * LN2 - 0.01 * LN2) + 0.5 * error**2 / 2 for error in errors)
    assert session.algorithm.meter.drain()["loss"] == pytest.approx(factor * total)


def test_a_segment_stops_at_t_max_or_at_the_end_of_an_episode():
    batches = batches_trained_on(alone(probe("LastActionPays"), num_step_returns=3), 10)
    real = [batch.obs[batch.weight > 0].argmax(-1).tolist() for batch in batches]
    assert real == [[0, 1, 2], [3, 4], [0, 1, 2], [3, 4]]


@pytest.mark.parametrize("scaling", ["standardize", "percentile"])
@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_padding_changes_no_step_and_no_statistic(scaling, length, compiled):
    def trained(t_max, compiled):
        keys = {"normalize_advantages": scaling, "normalize_v_targets": True, "meta": {"compile": compiled}}
        env = probe("Numbered", lengths=[length, length]) | {"normalize_obs": True}
        session = alone(env, num_step_returns=t_max, net={"optim_spec": {"name": "SGD"}}, **keys)
        session.advance(12)
        return {key: value for key, value in session.algorithm.state_dict().items() if torch.is_tensor(value)}

    torch.testing.assert_close(trained(8, compiled), trained(length, False), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("mode", ["shared", "synced"])
@pytest.mark.parametrize("rule", ["GlobalAdam", "GlobalRMSprop"])
def test_workers_in_turn_take_the_steps_of_one_optimiser(rule, mode):
    """So weights and statistics are shared, and gradients are copied, not added up."""
    session = alone("CartPole-v1", num_step_returns=4, net={"optim_spec": {"name": rule}})
    batches = batches_trained_on(session, 16)
    single, first, second = (make_algorithm(session.spec, seed) for seed in (7, 7, 8))
    fd = open_shared()
    for worker in (first, second):
        train_together(worker, fd, mode)
    os.close(fd)
    for batch, worker in zip(batches, (first, second, first, second), strict=False):
        for optimizer in worker.optimizers:
            optimizer.weights.copy_(optimizer.master)
        worker.train_on(batch)
        single.train_on(batch)
    for own, one, other in zip(single.optimizers, first.optimizers, second.optimizers, strict=True):
        assert own.count == one.count == other.count == 4
        assert torch.equal(one.statistics, own.statistics) and torch.equal(other.statistics, own.statistics)
        assert torch.equal(one.master, own.weights) and torch.equal(other.weights, own.weights)
        assert torch.equal(one.weights, own.weights) == (mode == "shared")  # a synced copy waits for its next step


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"advantage": "monte_carlo"}, "not whole episodes"), ({"policy_lag": 2, "num_workers": 2}, "num_workers to 0")],
)
def test_settings_that_workers_cannot_follow_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        start(spec_of("A3C", **keys))
