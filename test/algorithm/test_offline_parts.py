"""The offline algorithms' steps, on batches with known answers."""

import math

import pytest
import torch
from helpers import RAW, probe, spec_of, with_agent

from slm_lab.build.factories import make_algorithm
from slm_lab.build.resolve import resolve
from slm_lab.lib.batch import blank_batch
from slm_lab.spec.raw import load_raw_spec


def frozen_iql(env=None, **keys):
    """Returns an IQL whose nets are one layer of zeros, and do not learn. Its dataset is never opened."""
    net = {"hid_layers": [], "optim_spec": {"lr": 0}}
    spec = spec_of("IQL", probe("Probe") | (env or {}), net=net, memory={"max_size": 100}, **keys)
    algorithm = make_algorithm(resolve(load_raw_spec(with_agent(spec, dataset="own/logs-v0"), None)))
    for optimizer in algorithm.optimizers:
        optimizer.weights.zero_()
    return algorithm


def step_on(algorithm, advantages, row_weights):
    """Takes a step on rows that have these advantages over a state's value of 2, and returns the metrics."""
    algorithm.value.head.bias.data.fill_(2)
    algorithm.critics.slow_value = lambda batch: 2 + torch.tensor([advantages])
    batch = blank_batch(algorithm.setup.spaces, 0, 1, len(advantages)).tensors(torch.device("cpu"))
    algorithm.update(batch._replace(weight=torch.tensor([row_weights])))
    return algorithm.meter.drain()


@pytest.mark.parametrize(
    ("standardize", "advantages", "exponents"),
    [
        (False, [1.0, -7.0], [0.5, -3.5]),
        (True, [1.0, -7.0], [0.1, -0.7]),  # their root mean square is 5, and their mean is not taken off
        (True, [1e6, -7e6], [0.1, -0.7]),
        (True, [2**-20, -7 * 2**-20], [0.1, -0.7]),
        (True, [0.0, 0.0], [0, 0]),
    ],
)
def test_iql_measures_advantages_by_their_size_in_the_batch(standardize, advantages, exponents):
    metrics = step_on(frozen_iql(beta=0.5, standardize_advantages=standardize), advantages, [1.0, 1.0])
    mean_weight = sum(map(math.exp, exponents)) / 2
    assert metrics["advantage_weight"] == pytest.approx(mean_weight)
    assert metrics["policy_loss"] == pytest.approx(mean_weight * math.log(2))


def test_padding_does_not_count_toward_the_size_of_iqls_advantages():
    metrics = step_on(frozen_iql(beta=0.5), [1.0, -7.0, 1000.0], [1.0, 1.0, 0.0])
    assert metrics["advantage_weight"] == pytest.approx((math.exp(0.1) + math.exp(-0.7)) / 2)


@pytest.mark.parametrize(("env", "expected"), [({}, True), (RAW, False), ({"reward_scale": 3}, False)])
def test_iql_standardises_advantages_by_default_only_where_rewards_are_scaled(env, expected):
    assert frozen_iql(env).keys.standardize_advantages is expected
