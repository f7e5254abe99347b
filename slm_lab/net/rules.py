"""The update rules of torch.optim, on one flat tensor and without Python state, so that they can be traced."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_serializer, model_validator
from torch import Tensor

from slm_lab.lib.errors import SpecError, match_name
from slm_lab.lib.keys import Count, Fraction, Keys
from slm_lab.lib.keys.dials import Dials

Beta = Annotated[float, Field(ge=0, lt=1)]
RuleName = Literal["Adam", "AdamW", "RAdam", "NAdam", "Adamax", "RMSprop", "SGD", "Adagrad", "Adadelta"]

_ADAM = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
_COUPLED = {"decoupled_weight_decay": False}
# Each rule's arguments, with torch.optim's defaults.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "Adam": _ADAM | _COUPLED | {"amsgrad": False},
    "AdamW": _ADAM | {"amsgrad": False, "weight_decay": 0.01},
    "RAdam": _ADAM | _COUPLED,
    "NAdam": _ADAM | _COUPLED | {"lr": 2e-3, "momentum_decay": 4e-3},
    "Adamax": _ADAM | {"lr": 2e-3},
    "RMSprop": {"lr": 1e-2, "alpha": 0.99, "eps": 1e-8, "weight_decay": 0.0, "momentum": 0.0, "centered": False},
    "SGD": {"lr": 1e-3, "momentum": 0.0, "dampening": 0.0, "weight_decay": 0.0, "nesterov": False},
    "Adagrad": {"lr": 1e-2, "lr_decay": 0.0, "eps": 1e-10, "weight_decay": 0.0, "initial_accumulator_value": 0.0},
    "Adadelta": {"lr": 1.0, "rho": 0.9, "eps": 1e-6, "weight_decay": 0.0},
}
ARGUMENTS = {name: defaults | {"maximize": False} for name, defaults in ARGUMENTS.items()}


class OptimKeys(Keys, frozen=True):
    """Each optimiser takes the arguments of its torch.optim class that affect the update, with the same defaults."""

    name: RuleName | Literal["GlobalAdam", "GlobalRMSprop", "Lookahead"] = Field(
        "Adam",
        description="The optimiser. GlobalAdam and GlobalRMSprop are the same as Adam and RMSprop, because processes "
        "that share weights always share the optimiser's state too.",
    )
    lr: NonNegativeFloat = Field(
        1e-3, description="The learning rate. Default: 0.0006 for PPO, and lower for most algorithms on large images."
    )
    betas: tuple[Beta, Beta] = Field(
        (0.9, 0.999), description="The decay rates of the moment estimates in Adam and its variants."
    )
    eps: PositiveFloat = Field(
        1e-8, description="A small number that is added to the denominator for numerical stability."
    )
    weight_decay: NonNegativeFloat = Field(
        0.0, description="The coefficient of an L2 penalty, or of decoupled weight decay in AdamW."
    )
    decoupled_weight_decay: bool = Field(
        False, description="In Adam, RAdam and NAdam, apply weight decay as AdamW does."
    )
    maximize: bool = Field(False, description="Maximise the loss instead of minimising it.")
    amsgrad: bool = Field(False, description="Use the AMSGrad variant of Adam or AdamW.")
    momentum_decay: NonNegativeFloat = Field(4e-3, description="The momentum decay of NAdam.")
    alpha: Fraction = Field(
        0.99,
        description="The decay rate of RMSprop, or the step size of Lookahead's slow weights. Default: 0.5 for "
        "Lookahead.",
    )
    momentum: NonNegativeFloat = Field(0.0, description="The momentum of SGD and RMSprop.")
    centered: bool = Field(False, description="Use the centred variant of RMSprop.")
    dampening: Fraction = Field(0.0, description="The dampening of SGD's momentum.")
    nesterov: bool = Field(False, description="Use Nesterov momentum in SGD.")
    lr_decay: NonNegativeFloat = Field(0.0, description="The learning rate decay of Adagrad.")
    initial_accumulator_value: NonNegativeFloat = Field(
        0.0, description="The initial sum of squared gradients in Adagrad."
    )
    rho: Fraction = Field(0.9, description="The decay rate of Adadelta.")
    optimizer: RuleName = Field("RAdam", description="The inner optimiser of Lookahead (Zhang et al. 2019).")
    k: Count = Field(5, description="The number of inner steps for each update of Lookahead's slow weights.")

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_rule(cls, block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        block = {match_name(key, cls.model_fields) or key: value for key, value in block.items()}
        name = block.get("name", "Adam")
        defaults = _arguments(name, block.get("optimizer", "RAdam"))
        for key in block:
            if defaults and key in cls.model_fields and key not in ("name", *defaults):
                raise SpecError(key, f"{name} has no such argument. It takes {', '.join(defaults)}.")
        return defaults | block

    @model_validator(mode="after")
    def _nesterov_can_work(self) -> Self:
        if self.nesterov and (self.dampening or not self.momentum):
            raise SpecError("nesterov", "needs a momentum above 0 and no dampening")
        return self

    @model_serializer(mode="wrap")
    def _only_its_arguments(self, dump: Any) -> dict[str, Any]:
        kept = {"name", *_arguments(self.name, self.optimizer)}
        return {key: value for key, value in dump(self).items() if key in kept}

    @property
    def rule(self) -> str:
        return self.optimizer if self.name == "Lookahead" else self.name.removeprefix("Global")

    @property
    def state_rows(self) -> int:
        return 3 if self.amsgrad or self.rule in ("NAdam", "RMSprop") else 2


def _arguments(name: Any, inner_name: Any) -> dict[str, Any]:
    """Returns the named optimiser's arguments and their defaults, or nothing if the name is not known."""
    if match_name(name, ["Lookahead"]):
        return _arguments(inner_name, None) | {"optimizer": "RAdam", "k": 5, "alpha": 0.5}
    rule = match_name(str(name).lower().removeprefix("global"), ARGUMENTS)
    return ARGUMENTS[rule] if rule else {}


@dataclass
class Rules:
    """One method for each rule. It updates its rows of `state` in place, and returns the step to multiply by -lr."""

    keys: OptimKeys
    dials: Dials
    grad: Tensor
    count: Tensor  # of steps, including this one
    state: Tensor

    def step(self) -> Tensor:
        return getattr(self, self.keys.rule.lower())()

    def adam(self) -> Tensor:
        mean, square = self._update_moments()
        if self.keys.amsgrad:
            square = self.state[2].copy_(torch.maximum(self.state[2], square))
        return mean / self._deviation(square) / self._debias(self.dials.rate1)

    adamw = adam  # the optimiser applies the weight decay

    def radam(self) -> Tensor:
        mean, square = self._update_moments()
        debias = self._debias(self.dials.rate2)
        longest = 2 / self.dials.rate2.double() - 1  # in float32, `length` would cancel to noise
        decayed = (self.count * torch.log1p(-self.dials.rate2.double())).exp()
        length = longest - 2 * self.count * decayed / (1 - decayed)
        variance = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        adaptive = (variance.clamp_min(0).float() * debias).sqrt() / (square.sqrt() + self.dials.eps)
        return mean / self._debias(self.dials.rate1) * torch.where(length > 5, adaptive, 1.0)

    def nadam(self) -> Tensor:
        mean, square = self._update_moments()
        counts = (self.count, self.count + 1)
        mu, next_mu = (self.dials.beta1 * (1 - 0.5 * 0.96 ** (count * self.dials.momentum_decay)) for count in counts)
        product = self.state[2, 0].add_(mu.log()).exp()
        blend = self.grad * ((1 - mu) / (1 - product)) + mean * (next_mu / (1 - product * next_mu))
        return blend / self._deviation(square)

    def adamax(self) -> Tensor:
        largest = self.state[1].copy_(torch.maximum(self.state[1] * self.dials.beta2, self.grad.abs() + self.dials.eps))
        return self.state[0].lerp_(self.grad, self.dials.rate1) / largest / self._debias(self.dials.rate1)

    def rmsprop(self) -> Tensor:
        rate = 0.01 if self.keys.name == "Lookahead" else 1 - self.dials.alpha  # Lookahead takes `alpha` for itself
        square = self.state[0].lerp_(self.grad * self.grad, rate)
        if self.keys.centered:
            square = square - self.state[1].lerp_(self.grad, rate) ** 2
        step = self.grad / (square.sqrt() + self.dials.eps)
        return self.state[2].mul_(self.dials.momentum).add_(step) if self.keys.momentum else step

    def sgd(self) -> Tensor:
        if not self.keys.momentum:
            return self.grad
        velocity = self.state[0].mul_(self.dials.momentum)
        velocity.add_(self.grad * (1 - self.dials.dampening * (self.count > 1)))
        return self.grad + self.dials.momentum * velocity if self.keys.nesterov else velocity

    def adagrad(self) -> Tensor:
        total = self.state[0].add_(self.grad * self.grad)
        return self.grad / (total.sqrt() + self.dials.eps) / (1 + (self.count - 1) * self.dials.lr_decay)

    def adadelta(self) -> Tensor:
        step_square = self.state[1] + self.dials.eps
        grad_square = self.state[0].lerp_(self.grad * self.grad, 1 - self.dials.rho) + self.dials.eps
        step = self.grad * (step_square / grad_square).sqrt()
        self.state[1].lerp_(step * step, 1 - self.dials.rho)
        return step

    def _update_moments(self) -> tuple[Tensor, Tensor]:
        mean = self.state[0].lerp_(self.grad, self.dials.rate1)
        square = self.state[1].lerp_(self.grad * self.grad, self.dials.rate2)
        return mean, square

    def _deviation(self, square: Tensor) -> Tensor:
        return (square / self._debias(self.dials.rate2)).sqrt() + self.dials.eps

    def _debias(self, rate: Tensor) -> Tensor:
        """Returns 1 - beta^count from rate = 1 - beta, since float32 keeps few digits of a beta near 1."""
        return -torch.expm1(self.count * torch.log1p(-rate))
