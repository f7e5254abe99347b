"""Action distributions against torch.distributions."""

import pytest
import torch
from torch import distributions as td
from torch import tensor
from torch.nn.functional import softplus
from torch.testing import assert_close

from slm_lab.kernel import Compiler
from slm_lab.net.distributions import Beta, Categorical, Gumbel, LogNormal, MultiCategorical, Normal

NO_MASK = torch.ones(0, dtype=torch.bool)
# Ours and theirs, each from parameters [2, B, 6].
FAMILIES = {
    "Categorical": (lambda a, b: Categorical(a, NO_MASK), lambda a, b: td.Categorical(logits=a)),
    "MultiCategorical": (
        lambda a, b: MultiCategorical(torch.stack([a, b], -1).flatten(-2), NO_MASK, (2,) * 6),
        lambda a, b: td.Independent(td.Categorical(logits=torch.stack([a, b], -1)), 1),
    ),
    "Normal": (Normal, lambda a, b: td.Independent(td.Normal(a, b.exp()), 1)),
    "Gumbel": (Gumbel, lambda a, b: td.Independent(td.Gumbel(a, b.exp()), 1)),
    "LogNormal": (LogNormal, lambda a, b: td.Independent(td.LogNormal(a, b.exp()), 1)),
    "Beta": (
        Beta,
        lambda a, b: td.TransformedDistribution(
            td.Independent(td.Beta(1 + softplus(a), 1 + softplus(b)), 1), td.AffineTransform(-1, 2)
        ),
    ),
}
each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture
def generator():
    torch.manual_seed(0)
    return torch.Generator().manual_seed(1)


@each_family
@pytest.mark.parametrize("batch", [6, 7])
def test_each_sample_has_one_log_probability_entropy_and_kl_as_in_torch(family, batch, generator):
    first, second = 0.5 * torch.randn(2, 2, batch, 6)
    ours, theirs = FAMILIES[family]
    p = ours(*first)
    q = theirs(*first)
    action, log_prob = p.draw(generator)
    assert log_prob.shape == p.entropy().shape == (batch,)
    assert_close(log_prob, q.log_prob(action))
    assert_close(p.entropy(), q.base_dist.entropy() + 6 * tensor(2.0).log() if family == "Beta" else q.entropy())
    assert_close(p.kl(ours(*second)), td.kl_divergence(q, theirs(*second)))


@each_family
def test_samples_fall_where_those_of_torch_do(family, generator):
    parameters = (0.7 * torch.randn(2, 1, 6)).expand(2, 20_000, 6)
    ours, theirs = FAMILIES[family]
    drawn = ours(*parameters).sample(generator)
    expected = theirs(*parameters).sample()
    for level in expected.sort(0).values[1000::2000]:
        assert_close((drawn <= level).float().mean(0), (expected <= level).float().mean(0), rtol=0, atol=0.02)


@each_family
def test_samples_come_from_the_given_generator_alone(family, generator):
    distribution = FAMILIES[family][0](*torch.randn(2, 50, 6))
    state = torch.get_rng_state()
    assert torch.equal(distribution.sample(generator), distribution.sample(generator.manual_seed(1)))
    assert torch.equal(torch.get_rng_state(), state)


@each_family
def test_the_greedy_action_is_the_mode_or_for_beta_the_mean(family, generator):
    ours, theirs = (make(*torch.linspace(-1, 1, 36).sin().view(2, 3, 6)) for make in FAMILIES[family])
    assert_close(ours.draw(None)[0], 2 * theirs.base_dist.mean - 1 if family == "Beta" else theirs.mode)


@each_family
def test_an_action_of_the_wrong_shape_is_refused(family, generator):
    distribution = FAMILIES[family][0](*torch.randn(2, 6, 6))
    action = distribution.sample(generator)
    for wrong in (action[..., None], action[..., :1], torch.cat([action, action], -1)):
        with pytest.raises(ValueError, match="shape"):
            distribution.log_prob(wrong)


def test_compiled_distributions_equal_eager_ones(generator):
    def everything(first, second):
        pairs = [(ours(*first), ours(*second)) for ours, _ in FAMILIES.values()]
        return tuple(x for p, q in pairs for x in (*p.draw(generator), p.mode(), p.entropy(), p.kl(q)))

    inputs = 0.5 * torch.randn(2, 2, 7, 6)
    results = Compiler(enabled=True, strict=True)(everything)(*inputs)
    generator.manual_seed(1)
    assert_close(results, everything(*inputs), rtol=1e-4, atol=1e-5)


def test_a_mask_leaves_the_distribution_over_the_allowed_actions(generator):
    logits = tensor([[50.0, 0, 1, -1]], requires_grad=True)
    mask = tensor([[False, True, True, False]])
    masked = Categorical(logits, mask)
    expected = td.Categorical(logits=logits[:, 1:3])
    assert_close(masked.log_prob(tensor([2])), expected.log_prob(tensor([1])))
    assert_close(masked.kl(Categorical(0 * logits, mask)), td.kl_divergence(expected, td.Categorical(torch.ones(2))))
    assert_close(masked.entropy(), expected.entropy())
    assert_close(torch.autograd.grad(masked.entropy(), logits), torch.autograd.grad(expected.entropy(), logits))
    assert masked.mode() == 2
    assert Categorical(logits.expand(5000, 4), mask).sample(generator).unique().tolist() == [1, 2]


def test_each_choice_of_a_multi_categorical_has_its_own_part_of_the_mask(generator):
    distribution = MultiCategorical(torch.zeros(500, 5), tensor([False, True, True, False, True]), (2, 3))
    action, log_prob = distribution.draw(generator)
    assert action.unique(dim=0).tolist() == [[1, 0], [1, 2]]
    assert_close(log_prob.exp(), torch.full((500,), 0.5))


def test_a_squashed_draw_has_the_density_and_gradient_of_a_tanh_transform(generator):
    mean, log_std = parameters = (0.3 * torch.randn(2, 7, 6).double()).requires_grad_()
    action, log_prob = Normal(mean, log_std).draw_squashed(generator)
    expected = td.TransformedDistribution(td.Normal(mean, log_std.exp()), td.TanhTransform()).log_prob(action).sum(-1)
    assert_close(log_prob, expected)
    assert_close(*(torch.autograd.grad(x.sum(), parameters, retain_graph=True) for x in (log_prob, expected)))
    assert torch.autograd.grad(action.sum(), parameters)[0].all()
