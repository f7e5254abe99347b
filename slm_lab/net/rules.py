"""The update rules of torch.optim, on one flat tensor and without Python state, so that they can be traced."""

from collections.abc import Callable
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
_OWN: dict[str, dict[str, Any]] = {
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
# Each rule's arguments, with torch.optim's defaults.
ARGUMENTS = {name: own | {"maximize": False} for name, own in _OWN.items()}
# Older runs lack these, and a comparison takes runs for one method only if their saved specs agree.
_SAVED_IF_SET = ("maximize", "decoupled_weight_decay", "initial_accumulator_value")


class OptimKeys(Keys, frozen=True):
    """Each optimiser takes those of its arguments in torch.optim that change the update, with the same defaults."""

    name: RuleName | Literal["GlobalAdam", "GlobalRMSprop", "Lookahead"] = Field(
        "Adam", description="The Global forms are the same rules: statistics are shared whenever weights are."
    )
    lr: NonNegativeFloat = Field(1e-3, description="The learning rate.")
    betas: tuple[Beta, Beta] = Field((0.9, 0.999), description="The Adam family's decay rates.")
    eps: PositiveFloat = Field(1e-8, description="Added to the denominator.")
    weight_decay: NonNegativeFloat = Field(0.0, description="An L2 penalty; in AdamW, decoupled decay.")
    decoupled_weight_decay: bool = Field(False, description="Adam, RAdam and NAdam: decay as AdamW does.")
    maximize: bool = Field(False, description="Climb the loss, instead of descending it.")
    amsgrad: bool = Field(False, description="Adam and AdamW.")
    momentum_decay: NonNegativeFloat = Field(4e-3, description="NAdam.")
    alpha: Fraction = Field(0.99, description="RMSprop's decay rate, or Lookahead's slow step (default 0.5).")
    momentum: NonNegativeFloat = Field(0.0, description="SGD and RMSprop.")
    centered: bool = Field(False, description="RMSprop.")
    dampening: Fraction = Field(0.0, description="SGD.")
    nesterov: bool = Field(False, description="SGD.")
    lr_decay: NonNegativeFloat = Field(0.0, description="Adagrad.")
    initial_accumulator_value: NonNegativeFloat = Field(0.0, description="Adagrad.")
    rho: Fraction = Field(0.9, description="Adadelta.")
    optimizer: RuleName = Field("RAdam", description="The rule inside Lookahead (Zhang et al. 2019).")
    k: Count = Field(5, description="Lookahead's fast steps for each slow one.")

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_rule(cls, block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        given = {match_name(key, cls.model_fields) or key: value for key, value in block.items()}
        arguments = _arguments(given.get("name", "Adam"), given.get("optimizer", "RAdam"))
        for key in given.keys() & cls.model_fields.keys() - {"name", *arguments} if arguments else ():
            raise SpecError(key, f"{given.get('name', 'Adam')} has no such argument. It takes {', '.join(arguments)}.")
        return arguments | given

    @model_validator(mode="after")
    def _nesterov_can_work(self) -> Self:
        if self.nesterov and (self.dampening or not self.momentum):
            raise SpecError("nesterov", "needs a momentum above 0 and no dampening")
        return self

    @model_serializer(mode="wrap")
    def _only_its_arguments(self, dump: Any) -> dict[str, Any]:
        kept = {"name", *_arguments(self.name, self.optimizer)}
        return {key: value for key, value in dump(self).items() if key in kept and (value or key not in _SAVED_IF_SET)}

    @property
    def rule(self) -> str:
        return self.optimizer if self.name == "Lookahead" else self.name.removeprefix("Global")


def _arguments(name: Any, inner: Any) -> dict[str, Any]:
    if match_name(name, ["Lookahead"]):
        return _arguments(inner, None) | {"optimizer": "RAdam", "k": 5, "alpha": 0.5}
    return dict(ARGUMENTS.get(match_name(str(name).lower().removeprefix("global"), ARGUMENTS) or "", {}))


def _debias(rate: Tensor, count: Tensor) -> Tensor:
    """1 - beta^count, from rate = 1 - beta, since float32 keeps few digits of a beta near 1."""
    return -torch.expm1(count * torch.log1p(-rate))


def _adam(keys: OptimKeys, d: Dials, grad: Tensor, count: Tensor, state: Tensor) -> Tensor:
    mean, square = state[0].lerp_(grad, d.rate1), state[1].lerp_(grad * grad, d.rate2)
    if keys.amsgrad:
        square = state[2].copy_(torch.maximum(state[2], square))
    return mean / ((square / _debias(d.rate2, count)).sqrt() + d.eps) / _debias(d.rate1, count)


def _radam(keys: OptimKeys, d: Dials, grad: Tensor, count: Tensor, state: Tensor) -> Tensor:
    mean, square = state[0].lerp_(grad, d.rate1), state[1].lerp_(grad * grad, d.rate2)
    debias, longest = _debias(d.rate2, count), 2 / d.rate2.double() - 1
    kept = (count * torch.log1p(-d.rate2.double())).exp()  # in float32 the next line would cancel to noise
    length = longest - 2 * count * kept / (1 - kept)
    variance = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
    adaptive = (variance.clamp_min(0).float() * debias).sqrt() / (square.sqrt() + d.eps)
    return mean / _debias(d.rate1, count) * torch.where(length > 5, adaptive, 1.0)


def _nadam(keys: OptimKeys, d: Dials, grad: Tensor, count: Tensor, state: Tensor) -> Tensor:
    mean, square = state[0].lerp_(grad, d.rate1), state[1].lerp_(grad * grad, d.rate2)
    now, then = (d.beta1 * (1 - 0.5 * 0.96 ** (step * d.momentum_decay)) for step in (count, count + 1))
    product = state[2, 0].add_(now.log()).exp()
    blend = grad * ((1 - now) / (1 - product)) + mean * (then / (1 - product * then))
    return blend / ((square / _debias(d.rate2, count)).sqrt() + d.eps)


def _adamax(keys: OptimKeys, d: Dials, grad: Tensor, count: Tensor, state: Tensor) -> Tensor:
    largest = state[1].copy_(torch.maximum(state[1] * d.beta2, grad.abs() + d.eps))
    return state[0].lerp_(grad, d.rate1) / largest / _debias(d.rate1, count)


def _rmsprop(keys: OptimKeys, d: Dials, grad: Tensor, count: Tensor, state: Tensor) -> Tensor:
    rate = 0.01 if keys.name == "Lookahead" else 1 - d.alpha
    square = state[0].lerp_(grad * grad, rate)
    if keys.centered:
        square = square - state[1].lerp_(grad, rate) ** 2
    step = grad / (square.sqrt() + d.eps)
    return state[2].mul_(d.momentum).add_(step) if keys.momentum else step


def _sgd(keys: OptimKeys, d: Dials, grad: Tensor, count: Tensor, state: Tensor) -> Tensor:
    if not keys.momentum:
        return grad
    velocity = state[0].mul_(d.momentum).add_(grad * (1 - d.dampening * (count > 1)))
    return grad + d.momentum * velocity if keys.nesterov else velocity


def _adagrad(keys: OptimKeys, d: Dials, grad: Tensor, count: Tensor, state: Tensor) -> Tensor:
    return grad / (state[0].add_(grad * grad).sqrt() + d.eps) / (1 + (count - 1) * d.lr_decay)


def _adadelta(keys: OptimKeys, d: Dials, grad: Tensor, count: Tensor, state: Tensor) -> Tensor:
    step = grad * ((state[1] + d.eps) / (state[0].lerp_(grad * grad, 1 - d.rho) + d.eps)).sqrt()
    state[1].lerp_(step * step, 1 - d.rho)
    return step


# A rule updates its rows of `state` in place and returns the step, which is then multiplied by -lr.
Rule = Callable[[OptimKeys, Dials, Tensor, Tensor, Tensor], Tensor]
RULES: dict[str, Rule] = {
    "Adam": _adam,
    "AdamW": _adam,
    "RAdam": _radam,
    "NAdam": _nadam,
    "Adamax": _adamax,
    "RMSprop": _rmsprop,
    "SGD": _sgd,
    "Adagrad": _adagrad,
    "Adadelta": _adadelta,
}


def state_rows(keys: OptimKeys) -> int:
    return 3 if keys.amsgrad or keys.rule in ("NAdam", "RMSprop") else 2
