"""What the reference values leave open about action-value targets."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.nn import functional
from torch.testing import assert_close

from slm_lab.lib.math_util import (
    categorical_projection,
    double_q_target,
    dpp_target,
    pal_target,
    per_weights,
    quantile_huber_loss,
)
from slm_lab.lib.math_util.targets import ILLEGAL

seeds = st.integers(0, 999)


def transitions(seed=0):
    torch.manual_seed(seed)
    q, next_q = torch.randn(2, 6, 3, dtype=torch.float64)
    steps = {"rewards": torch.randn(6).double(), "actions": torch.randint(3, (6,)), "terminated": torch.rand(6) < 0.3}
    return steps | {"q_target": q, "next_q_target": next_q, "gamma": 0.9}


@pytest.mark.parametrize("variant", ["pal", "double_pal"])
def test_pal_ignores_the_values_of_a_terminal_observation(variant):
    q = tensor([[0.0, 5.0]])
    next_q = tensor([[0.0, 3.0]])
    assert pal_target(tensor([1.0]), tensor([0]), q, next_q, tensor([True]), 0.9, 0.5, variant, next_q) == 1


@given(seeds)
def test_greedy_dpp_is_advantage_learning_and_the_limit_of_the_soft_forms(seed):
    steps = transitions(seed)
    greedy = dpp_target(**steps, operator="greedy")
    assert_close(greedy, pal_target(**steps, alpha=1, variant="al"))
    for operator in ("boltzmann", "logsumexp"):
        assert_close(dpp_target(**steps, eta=1e9, operator=operator), greedy)


@pytest.mark.parametrize(("max_gap", "taken_off"), [(None, [0, 1, 8]), (2, [0, 1, 2]), (tensor(0.5), [0, 0.5, 0.5])])
def test_max_gap_caps_what_dpp_takes_off_a_worse_action(max_gap, taken_off):
    q = tensor([9.0, 8, 1]).expand(3, 3)
    next_q = tensor([0.0, 4, 2]).expand(3, 3)
    terminated = torch.zeros(3, dtype=torch.bool)
    targets = dpp_target(torch.ones(3), torch.arange(3), q, next_q, terminated, 0.5, operator="greedy", max_gap=max_gap)
    assert targets.tolist() == [1 + 0.5 * 4 - gap for gap in taken_off]


def test_max_gap_leaves_an_action_above_the_soft_maximum_its_whole_bonus():
    q = tensor([3.0, 1]).log().expand(2, 2)  # the soft maximum is 3/4 of the first
    terminated = torch.ones(2, dtype=torch.bool)
    targets = dpp_target(torch.zeros(2), torch.arange(2), q, q, terminated, 0.5, max_gap=0.1)
    assert targets.tolist() == pytest.approx([q[0, 0].item() / 4, -0.1])


@pytest.mark.parametrize("operator", ["boltzmann", "logsumexp", "greedy"])
def test_an_illegal_action_changes_no_dpp_target(operator):
    steps = transitions()
    padded = {key: functional.pad(steps[key], (0, 1), value=ILLEGAL) for key in ("q_target", "next_q_target")}
    assert_close(dpp_target(**steps | padded, operator=operator), dpp_target(**steps, operator=operator))


def test_each_transition_may_have_its_own_discount_but_it_never_broadcasts():
    steps = torch.zeros(2), torch.ones(2, 3), torch.ones(2, 3), torch.zeros(2)
    assert double_q_target(*steps, tensor([0.5, 0.25])).tolist() == [0.5, 0.25]
    with pytest.raises(ValueError, match="gamma"):
        double_q_target(*steps, tensor([[0.5], [0.25]]))


def test_unknown_choices_are_refused():
    with pytest.raises(ValueError, match="variant"):
        pal_target(**transitions(), alpha=0.9, variant="PAL")
    with pytest.raises(ValueError, match="next_q_online"):
        pal_target(**transitions(), alpha=0.9, variant="double_pal")
    with pytest.raises(ValueError, match="operator"):
        dpp_target(**transitions(), operator="max")
    with pytest.raises(ValueError, match="normalize"):
        per_weights(torch.ones(2), tensor([0]), 1, 1, "all")


def test_an_atom_that_lands_on_the_support_keeps_its_mass():
    projected = categorical_projection(tensor([-1.0, 0, 1]), tensor([0.25, 0.25, 0.5]), tensor([-1.0, 0, 1]))
    assert projected.tolist() == [0.25, 0.25, 0.5]


@given(seeds, st.integers(2, 51))
def test_the_projection_equals_its_definition(seed, size):
    torch.manual_seed(seed)
    support = torch.linspace(-2, 3, size, dtype=torch.float64)
    atoms = 3 * torch.randn(2, 3, 7).double()
    probs = torch.randn_like(atoms).softmax(-1)
    shares = (1 - (atoms.clamp(-2, 3)[..., None] - support).abs() / (support[1] - support[0])).clamp_min(0)
    assert_close(categorical_projection(atoms, probs, support), (probs[..., None] * shares).sum(-2))


@given(seeds, st.floats(0.1, 3))
def test_the_quantile_loss_has_the_gradient_of_its_definition(seed, kappa):
    torch.manual_seed(seed)
    quantiles = torch.randn(3, 4, requires_grad=True)
    targets = torch.randn(3, 5, requires_grad=True)
    taus = torch.rand(3, 4)
    errors = targets[:, None] - quantiles[..., None]
    huber = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=kappa)
    expected = ((taus[..., None] - (errors < 0).float()).abs() * huber / kappa).mean(2).sum()
    quantile_huber_loss(quantiles, targets, taus, kappa).sum().backward()
    assert_close(quantiles.grad, torch.autograd.grad(expected, quantiles)[0])
    assert targets.grad is None
