"""Distributions over actions. Each gives one log-probability and one entropy for each sample."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, Self

import torch
from torch import Generator, Tensor
from torch.nn import functional

from slm_lab.lib.math_util.shapes import require_shape
from slm_lab.lib.math_util.targets import ILLEGAL, pick
from slm_lab.lib.math_util.transforms import gaussian_log_prob, squashed_gaussian_log_prob


def uniform_like(like: Tensor, generator: Generator) -> Tensor:
    return torch.rand(like.shape, generator=generator, device=like.device)


def normal_like(like: Tensor, generator: Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, device=like.device)


def gumbel_like(like: Tensor, generator: Generator) -> Tensor:
    return -(-uniform_like(like, generator).clamp_min(1e-20).log()).log()


def allowed(scores: Tensor, mask: Tensor) -> Tensor:
    """Rules out the actions that a mask forbids. An empty mask allows all."""
    return torch.where(mask, scores, ILLEGAL) if mask.shape[-1] else scores


class Distribution(Protocol):
    def sample(self, generator: Generator) -> Tensor: ...

    def mode(self) -> Tensor: ...

    def log_prob(self, action: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor: ...

    def kl(self, other: Self) -> Tensor:
        """Returns KL(self || other)."""

    def probabilities(self) -> Tensor:
        """Returns the chance of each choice, with those of several discrete elements side by side."""
        raise TypeError(f"{type(self).__name__} has no discrete choices")

    def draw(self, generator: Generator | None) -> tuple[Tensor, Tensor]:
        """Returns a sample, or without a generator the mode, and its log-probability."""
        action = self.mode() if generator is None else self.sample(generator)
        return action, self.log_prob(action)


class Categorical(Distribution):
    def __init__(self, logits: Tensor, mask: Tensor) -> None:
        self.log_probs = allowed(logits, mask).log_softmax(-1)

    def sample(self, generator: Generator) -> Tensor:
        return self.with_noise(self.noise(generator))

    def noise(self, generator: Generator) -> Tensor:
        return gumbel_like(self.log_probs, generator)

    def with_noise(self, noise: Tensor) -> Tensor:
        return (self.log_probs + noise).argmax(-1)

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return pick(self.log_probs, action)

    def probabilities(self) -> Tensor:
        return self.log_probs.exp()

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)


class MultiCategorical(Distribution):
    """Independent choices, with their logits side by side."""

    def __init__(self, logits: Tensor, mask: Tensor, choices: tuple[int, ...]) -> None:
        self.parts = [Categorical(part, mask[..., :0]) for part in allowed(logits, mask).split(list(choices), -1)]

    def sample(self, generator: Generator) -> Tensor:
        return torch.stack([part.sample(generator) for part in self.parts], -1)

    def mode(self) -> Tensor:
        return torch.stack([part.mode() for part in self.parts], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        require_shape("action", action, (*action.shape[:-1], len(self.parts)))
        return torch.stack([part.log_prob(action[..., i]) for i, part in enumerate(self.parts)]).sum(0)

    def probabilities(self) -> Tensor:
        return torch.cat([part.probabilities() for part in self.parts], -1)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def kl(self, other: Self) -> Tensor:
        return torch.stack([part.kl(theirs) for part, theirs in zip(self.parts, other.parts, strict=True)]).sum(0)


@dataclass(eq=False)
class Mixed(Distribution):
    """Choices and numbers that are independent of each other. An action holds them side by side, as floats."""

    choices: MultiCategorical
    numbers: Distribution

    def sample(self, generator: Generator) -> Tensor:
        return torch.cat([self.choices.sample(generator).float(), self.numbers.sample(generator)], -1)

    def mode(self) -> Tensor:
        return torch.cat([self.choices.mode().float(), self.numbers.mode()], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        count = len(self.choices.parts)
        return self.choices.log_prob(action[..., :count].long()) + self.numbers.log_prob(action[..., count:])

    def probabilities(self) -> Tensor:
        return self.choices.probabilities()

    def entropy(self) -> Tensor:
        return self.choices.entropy() + self.numbers.entropy()

    def kl(self, other: Self) -> Tensor:
        return self.choices.kl(other.choices) + self.numbers.kl(other.numbers)


@dataclass(eq=False)
class Normal(Distribution):
    mean: Tensor
    log_std: Tensor

    def sample(self, generator: Generator) -> Tensor:
        return self.with_noise(self.noise(generator))

    def noise(self, generator: Generator) -> Tensor:
        return normal_like(self.mean, generator)

    def with_noise(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        return gaussian_log_prob(self.mean, self.log_std, action)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * torch.exp(-other.log_std)
        return (0.5 * ((2 * log_ratio).expm1() + shift * shift) - log_ratio).sum(-1)

    def draw_squashed(self, generator: Generator) -> tuple[Tensor, Tensor]:
        """Returns tanh of a draw, through which gradients flow, and its log-probability."""
        pre_tanh = self.sample(generator)
        return pre_tanh.tanh(), squashed_gaussian_log_prob(self.mean, self.log_std, pre_tanh)


class _FromTorch(Distribution):
    """Independent dimensions of a torch.distributions family."""

    inner: Any

    def mode(self) -> Tensor:
        return self.inner.mode

    def log_prob(self, action: Tensor) -> Tensor:
        require_shape("action", action, self.inner.batch_shape)
        return self.inner.log_prob(action).sum(-1)

    def entropy(self) -> Tensor:
        return self.inner.entropy().sum(-1)

    def kl(self, other: Self) -> Tensor:
        return torch.distributions.kl_divergence(self.inner, other.inner).sum(-1)


class Beta(_FromTorch):
    """On [-1, 1], with both concentrations above 1 so that there is one peak (Chou et al. 2017)."""

    def __init__(self, first: Tensor, second: Tensor) -> None:
        self.inner = torch.distributions.Beta(1 + functional.softplus(first), 1 + functional.softplus(second), False)

    def sample(self, generator: Generator) -> Tensor:
        a = torch._standard_gamma(self.inner.concentration1, generator)
        b = torch._standard_gamma(self.inner.concentration0, generator)
        return ((a - b) / (a + b)).clamp(-1 + 1e-6, 1 - 1e-6)

    def mode(self) -> Tensor:
        return 2 * self.inner.mean - 1  # the peak itself is unstable while the distribution is nearly flat

    def log_prob(self, action: Tensor) -> Tensor:
        return super().log_prob((action + 1) / 2) - math.log(2) * action.shape[-1]

    def entropy(self) -> Tensor:
        return (self.inner.entropy() + math.log(2)).sum(-1)


class Gumbel(_FromTorch):
    def __init__(self, location: Tensor, log_scale: Tensor) -> None:
        self.inner = torch.distributions.Gumbel(location, log_scale.exp(), False)

    def sample(self, generator: Generator) -> Tensor:
        return self.inner.loc + self.inner.scale * gumbel_like(self.inner.loc, generator)


class LogNormal(_FromTorch):
    def __init__(self, location: Tensor, log_scale: Tensor) -> None:
        self.inner = torch.distributions.LogNormal(location, log_scale.exp(), False)

    def sample(self, generator: Generator) -> Tensor:
        return (self.inner.loc + self.inner.scale * normal_like(self.inner.loc, generator)).exp()
