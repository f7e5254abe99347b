"""The mathematics of reinforcement learning, as pure functions of tensors.

Arrays are time first. Shapes are checked, inputs are never changed, and device and dtype are kept.
Flags may be bool or 0/1 floats. Targets and advantages carry no gradient.
"""

from slm_lab.lib.math_util.returns import calc_gaes, calc_nstep_returns, calc_returns, gae, nstep_returns, vtrace
from slm_lab.lib.math_util.schedules import linear_decay, no_decay, periodic_decay, rate_decay
from slm_lab.lib.math_util.targets import (
    categorical_projection,
    double_q_target,
    dpp_target,
    pal_target,
    per_weights,
    quantile_huber_loss,
    td_target,
)
from slm_lab.lib.math_util.transforms import (
    calc_q_value_logits,
    center_mean,
    normalize,
    squashed_gaussian_log_prob,
    standardize,
    symexp,
    symlog,
    to_one_hot,
    venv_pack,
    venv_unpack,
)

__all__ = [
    "calc_gaes",
    "calc_nstep_returns",
    "calc_q_value_logits",
    "calc_returns",
    "categorical_projection",
    "center_mean",
    "double_q_target",
    "dpp_target",
    "gae",
    "linear_decay",
    "no_decay",
    "normalize",
    "nstep_returns",
    "pal_target",
    "per_weights",
    "periodic_decay",
    "quantile_huber_loss",
    "rate_decay",
    "squashed_gaussian_log_prob",
    "standardize",
    "symexp",
    "symlog",
    "td_target",
    "to_one_hot",
    "venv_pack",
    "venv_unpack",
    "vtrace",
]
