"""Advantage estimators and critic targets: choices open to every actor-critic."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor, nn

from slm_lab.algorithm.parts.meter import TrainingState
from slm_lab.lib.batch import Batch, weighted_mean
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Fraction, Keys, Repeats
from slm_lab.lib.keys.dials import Dials
from slm_lab.lib.math_util import gae, nstep_returns, vtrace

Scaling = Literal["standardize", "percentile", "none"]
Advantage = Annotated[
    Literal["gae", "n_step", "monte_carlo", "vtrace"],
    Field(
        description="The advantage estimator. If you do not name one, a number in `lam` chooses `gae` (`vtrace` in "
        "IMPALA), a number in `num_step_returns` chooses `n_step`, and `lam: null` alone chooses `monte_carlo`."
    ),
]
Lambda = Annotated[
    Fraction | None,
    Field(description="The lambda of GAE and V-trace. Default: 0.95 for GAE in PPO and TRPO, and otherwise 1."),
]


class EstimatorKeys(Keys, frozen=True):
    advantage: Advantage = "gae"
    lam: Lambda = 0.95
    num_step_returns: Repeats | None = Field(
        None, description="The number of rewards in an n-step return, for the `n_step` advantage."
    )
    critic_target: Literal["td_lambda", "discounted_return", "one_step"] = Field(
        "td_lambda",
        description="The critic's regression target. `td_lambda` is the return of the advantage estimator: "
        "TD(lambda), n-step, Monte Carlo or V-trace.",
    )
    rho_bar: NonNegativeFloat = Field(
        1.0,
        description="V-trace's upper limit on the importance ratios in TD errors. It decides which policy's value the "
        "critic learns.",
    )
    c_bar: NonNegativeFloat = Field(
        1.0,
        description="V-trace's upper limit on the importance ratios in traces. A lower limit gives less variance and "
        "slower learning.",
    )
    pg_rho_bar: NonNegativeFloat = Field(
        1.0, description="V-trace's upper limit on the importance ratios in the policy gradient."
    )

    @model_validator(mode="after")
    def _estimator_has_its_keys(self) -> Self:
        if self.advantage in ("gae", "vtrace") and self.lam is None:
            raise SpecError("lam", f"the {self.advantage} advantage needs a number here")
        if self.advantage == "n_step" and self.num_step_returns is None:
            raise SpecError("num_step_returns", "the n_step advantage needs a number here")
        for key in ("rho_bar", "c_bar", "pg_rho_bar"):
            if self.advantage != "vtrace" and getattr(self, key) != 1:
                raise SpecError(key, 'only V-trace uses this key. Add "advantage": "vtrace", or remove the key.')
        return self

    @classmethod
    def estimator_defaults(cls, block: Mapping[str, Any]) -> dict[str, Any]:
        """Chooses the estimator from the keys that a spec sets, as SLM Lab does, and leaves the others' keys null."""
        name = cls.default_of("advantage")
        if "advantage" in block:
            name = str(block["advantage"]).lower()
        elif block.get("lam") is not None:
            name = "vtrace" if name == "vtrace" else "gae"
        elif block.get("num_step_returns") is not None:
            name = "n_step"
        elif "lam" in block and name == "gae":
            name = "monte_carlo"
        lam = {"gae": cls.default_of("lam"), "vtrace": 1.0}.get(name)
        return {"advantage": name, "lam": lam, "num_step_returns": 32 if name == "n_step" else None}


class Estimates(NamedTuple):
    advantages: Tensor  # [T, B]
    targets: Tensor  # [T, B], for the critic
    values: Tensor  # [T, B], that they were made from


@torch.no_grad()
def estimate(
    keys: EstimatorKeys, dials: Dials, batch: Batch[Tensor], values: Tensor, next_values: Tensor, log_ratios: Tensor
) -> Estimates:
    """Returns advantages and targets. `log_ratios` compares the present policy with the one that acted, for V-trace."""
    values = values.detach()
    steps = (batch.reward, values, next_values, batch.terminated, batch.truncated)

    def returns(n: int, terminated: Tensor = batch.terminated) -> Tensor:
        return nstep_returns(batch.reward, next_values, terminated, batch.truncated, dials.gamma, n)

    if keys.advantage == "vtrace":
        caps = (dials.rho_bar, dials.c_bar, dials.pg_rho_bar)
        targets, advantages = vtrace(log_ratios, *steps, dials.gamma, dials.lam, *caps)
    elif keys.advantage == "gae":
        advantages = gae(*steps, dials.gamma, dials.lam)
        targets = advantages + values
    elif keys.advantage == "n_step":
        targets = returns(keys.num_step_returns or 1)
        advantages = targets - values
    else:  # Monte Carlo bootstraps only where a rollout stops in the middle of an episode
        targets = returns(len(values), batch.terminated | batch.truncated)
        advantages = targets - values
    if keys.critic_target != "td_lambda":
        targets = returns(1 if keys.critic_target == "one_step" else len(values))
    return Estimates(advantages, targets, values)


def weighted_variance(values: Tensor, weight: Tensor) -> Tensor:
    return weighted_mean((values - weighted_mean(values, weight)).square(), weight)


def explained_variance(values: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """Returns 1 for a perfect critic, 0 for one no better than the targets' mean, and at least -1."""
    return (1 - weighted_variance(targets - values, weight) / (weighted_variance(targets, weight) + 1e-8)).clamp_min(-1)


class AdvantageScaler(TrainingState):
    """Normalises advantages as `normalize_advantages` says. Rows of weight 0 do not count."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling
        self.spread = nn.Buffer(torch.zeros(()))

    @torch.no_grad()
    def forward(self, advantages: Tensor, weight: Tensor) -> Tensor:
        if self.scaling == "none":
            return advantages
        if self.scaling == "percentile":
            return self._by_percentiles(advantages, weight)
        shifted = advantages - advantages.flatten()[0]  # so that constant advantages give exactly zero
        centred = shifted - weighted_mean(shifted, weight)
        count = weight.sum()
        deviation = ((centred * centred * weight).sum() / (count - 1).clamp_min(1)).sqrt()
        return torch.where(count > 1, centred / (deviation + 1e-8), advantages)  # one sample, centred, teaches nothing

    def _by_percentiles(self, advantages: Tensor, weight: Tensor) -> Tensor:
        """Divides by a running range of the advantages (Hafner et al. 2023)."""
        ordered = torch.where(weight > 0, advantages, torch.inf).flatten().sort().values  # padding comes last
        ranks = torch.arange(len(ordered), device=ordered.device)
        last = (weight > 0).sum() - 1
        low, high = (torch.where(ranks == (share * last).round(), ordered, 0).sum() for share in (0.05, 0.95))
        self.spread.lerp_(high - low, 0.01)
        return advantages / self.spread.clamp_min(1)


class TargetScale(TrainingState):
    """Standardises by all the critic's targets so far, where their deviation is above 1."""

    def __init__(self) -> None:
        super().__init__()
        self.count = nn.Buffer(torch.zeros(()))
        self.mean = nn.Buffer(torch.zeros(()))
        self.variance = nn.Buffer(torch.zeros(()))

    def absorb(self, targets: Tensor, weight: Tensor) -> None:
        frames = weight.sum()
        share = frames / self.count.add_(frames)
        shift = weighted_mean(targets, weight) - self.mean
        self.variance.lerp_(weighted_variance(targets, weight), share).add_(shift * shift * share * (1 - share))
        self.mean.add_(shift * share)

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values - self.mean) / self.variance.sqrt().clamp_min(1)  # centred, or large targets all meet the cap
        return scaled + (scaled.clamp(-10, 10) - scaled).detach()  # a prediction past the cap can still come back
