"""REDQ (Chen et al. 2021) and DroQ (Hiraoka et al. 2022): SAC with many critic steps a frame, as presets of it."""

from slm_lab.algorithm.parts.critics import CriticDropout, CriticUpdates, NumCritics
from slm_lab.algorithm.twin_critic.sac import ActorValue, ModernKeys


class REDQKeys(ModernKeys, frozen=True):
    """SAC with ten critics and twenty critic updates per frame. Two random critics give a target (Chen et al. 2021)."""

    num_critics: NumCritics = 10
    critic_updates: CriticUpdates = 20
    actor_value: ActorValue = "mean"


class DroQKeys(REDQKeys, frozen=True):
    """REDQ with two critics, which have dropout and layer normalisation (Hiraoka et al. 2022)."""

    num_critics: NumCritics = 2
    critic_dropout: CriticDropout = 0.01
