"""Draws from given uniform numbers have the distributions that they stand for."""

import pytest
import torch
from scipy import stats

from slm_lab.policy.draws import GivenDraws

COUNT = 20_000


def gamma(concentration):
    return lambda generator: torch._standard_gamma(torch.full((COUNT,), concentration), generator)


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda generator: torch.rand(COUNT, generator=generator), stats.uniform),
        (lambda generator: torch.randn(2, COUNT // 2, generator=generator), stats.norm),
        *((gamma(concentration), stats.gamma(concentration)) for concentration in (0.5, 1.0, 30.0)),
    ],
)
def test_a_draw_has_its_distribution(draw, distribution):
    with GivenDraws(None) as counting:
        draw(counting.generator)
    with GivenDraws(torch.rand(counting.taken, generator=torch.Generator().manual_seed(0))) as draws:
        numbers = draw(draws.generator)
    assert stats.kstest(numbers.ravel(), distribution.cdf).pvalue > 0.01
