"""What each column of the training table means, in the order that a report shows them."""

from typing import NamedTuple

import numpy as np

from slm_lab.report.records import TrialRecord


class Diagnostic(NamedTuple):
    title: str
    reading: str


# Columns that count or score, which other parts of the report show.
_BOOKKEEPING = ("total_reward", "total_reward_ma", "fps", "frame", "wall_t", "t", "epi", "opt_step")

KNOWN = {
    "loss": Diagnostic(
        "Loss", "What the optimiser minimises. Its data and targets move, so it need not fall; it should not explode."
    ),
    "policy_loss": Diagnostic("Policy loss", "The actor's objective. Its level says little: look for sudden jumps."),
    "value_loss": Diagnostic(
        "Value loss", "The critic's error. It may rise while returns grow, and should settle once they do."
    ),
    "sil_loss": Diagnostic(
        "Self-imitation loss", "Above zero while past episodes did better than the critic expects. At zero it is idle."
    ),
    "value": Diagnostic(
        "Value estimate", "The discounted return that the critic expects. It should follow the return, then level off."
    ),
    "q_value": Diagnostic(
        "Q value", "The discounted return expected of an action. Climbing while the return does not is overestimation."
    ),
    "td_error": Diagnostic(
        "TD error", "How far estimates are from their targets. It should stay small beside the values themselves."
    ),
    "explained_variance": Diagnostic(
        "Explained variance", "1 is a critic that predicts its targets exactly; 0 is no better than a constant."
    ),
    "entropy": Diagnostic(
        "Entropy", "How undecided the policy is. It should fall gradually: an early plunge ends exploration."
    ),
    "kl": Diagnostic(
        "KL divergence", "How far a round moves the policy. Up to about 0.02 is usual; spikes mean too large a step."
    ),
    "clip_fraction": Diagnostic(
        "Clip fraction", "The share of samples that PPO clipped. Above about 0.3, lower the learning rate or epochs."
    ),
    "rho_clip_fraction": Diagnostic(
        "Clipped importance weights", "The share that V-trace cut. It grows as the data drifts from the present policy."
    ),
    "policy_lag": Diagnostic(
        "Policy lag", "How far the acting policy is behind the learning one. The more lag, the staler the data."
    ),
    "step_size": Diagnostic(
        "Step size", "How much of its proposed step the line search took. Often small means the KL limit is too wide."
    ),
    "step_accepted": Diagnostic(
        "Steps accepted", "The share of line searches that found a step. Near 0, the policy has stopped changing."
    ),
    "bonus": Diagnostic(
        "Curiosity bonus",
        "The predictor's error, before scaling. It falls with familiarity, and rises at anything new.",
    ),
    "bonus_value_loss": Diagnostic("Bonus value loss", "The error of the critic of bonuses. It should not explode."),
    "cloning_error": Diagnostic(
        "Distance from the data",
        "The squared gap between the policy's actions and the logged ones, which span [-1, 1].",
    ),
    "advantage_weight": Diagnostic(
        "Advantage weight",
        "The mean weight on imitating an action. At 1 throughout it is cloning; far above, lower beta.",
    ),
    "grad_norm": Diagnostic(
        "Gradient norm", "Its size before clipping. Spikes often come just before a fall in return."
    ),
    "weight_change": Diagnostic(
        "Weight change",
        "How far the acting net is from its first weights, against their size. Near 0, it is untrained.",
    ),
    "obs_size": Diagnostic("Observation size", "Of the net's largest input, after any scaling. About 1 is best."),
    "reward_size": Diagnostic("Reward size", "Of the rewards that it learns from, after any scaling. About 1 is best."),
    "alpha": Diagnostic(
        "Temperature", "The weight of entropy against reward. If learned, it rises while entropy is under its target."
    ),
    "lr": Diagnostic("Learning rate", "As scheduled. Little is learned once it nears zero."),
    "explore_var": Diagnostic(
        "Exploration", "Epsilon or temperature, as scheduled. While it is high, training returns trail evaluation."
    ),
    "entropy_coef": Diagnostic(
        "Entropy bonus", "Its weight, as scheduled. More keeps the policy undecided for longer."
    ),
    "clip_eps": Diagnostic("Clip range", "As scheduled: how far PPO lets an action's probability move in a round."),
}


def describe(column: str) -> Diagnostic:
    if column.startswith("info."):
        return Diagnostic(column, "From the environment's info, as a mean over recent training episodes.")
    return KNOWN.get(column, Diagnostic(column, "Recorded by the algorithm, and averaged between rows."))


def diagnostic_columns(trial: TrialRecord) -> list[str]:
    """The columns that hold a number in some session: the known ones first, then an algorithm's own."""
    filled = [
        column
        for session in trial.sessions
        for column, has_number in np.isfinite(session.train.astype(float)).any().items()
        if has_number and column not in _BOOKKEEPING
    ]
    return list(dict.fromkeys([*(column for column in KNOWN if column in filled), *filled]))
