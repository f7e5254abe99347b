"""Algorithms: they get tensors, change their own weights and record metrics. None holds an environment or a path."""

from slm_lab.algorithm.base import Algorithm, Round
from slm_lab.algorithm.keys import AlgorithmKeys
from slm_lab.algorithm.offline import bc, iql, td3bc
from slm_lab.algorithm.policy_gradient import a3c, actor_critic, impala, mappo, ppo, reinforce, sil, trpo
from slm_lab.algorithm.random import Random
from slm_lab.algorithm.setup import CPU, Setup
from slm_lab.algorithm.twin_critic import crossq, redq, sac, simba, td3, tqc
from slm_lab.algorithm.value import categorical, dqn, gap_increasing, iqn, pqn, qrdqn, sarsa

ALGORITHMS: dict[str, type[Algorithm]] = {
    "Random": Random,
    "Reinforce": reinforce.Reinforce,
    "ActorCritic": actor_critic.ActorCritic,
    "A3C": a3c.A3C,
    "PPO": ppo.PPO,
    "TRPO": trpo.TRPO,
    "IMPALA": impala.IMPALA,
    "SIL": actor_critic.ActorCritic,
    "PPOSIL": ppo.PPO,
    "MAPPO": ppo.PPO,
    "SARSA": sarsa.SARSA,
    "VanillaDQN": dqn.VanillaDQN,
    "DQN": dqn.DQN,
    "DoubleDQN": dqn.DQN,
    "AL": gap_increasing.AL,
    "PAL": gap_increasing.PAL,
    "DoublePAL": gap_increasing.PAL,
    "DPP": gap_increasing.DPP,
    "CategoricalDQN": categorical.CategoricalDQN,
    "CategoricalDoubleDQN": categorical.CategoricalDQN,
    "IQN": iqn.IQN,
    "Rainbow": categorical.CategoricalDQN,
    "QRDQN": qrdqn.QRDQN,
    "PQN": pqn.PQN,
    "SoftActorCritic": sac.SoftActorCritic,
    "TD3": td3.TD3,
    "CrossQ": crossq.CrossQ,
    "TQC": tqc.TQC,
    "REDQ": sac.SoftActorCritic,
    "DroQ": sac.SoftActorCritic,
    "SimbaV2": simba.SimbaV2,
    "BC": bc.BC,
    "TD3BC": td3bc.TD3BC,
    "IQL": iql.IQL,
}
# A preset is another algorithm's class with keys of its own, whose docstring says what it is.
PRESETS: dict[str, type[AlgorithmKeys]] = {
    "SIL": sil.SILKeys,
    "PPOSIL": sil.PPOSILKeys,
    "MAPPO": mappo.MAPPOKeys,
    "DoubleDQN": dqn.DoubleDQNKeys,
    "DoublePAL": gap_increasing.DoublePALKeys,
    "CategoricalDoubleDQN": categorical.CategoricalDoubleKeys,
    "Rainbow": categorical.RainbowKeys,
    "REDQ": redq.REDQKeys,
    "DroQ": redq.DroQKeys,
}
ALIASES = {"A2C": "ActorCritic", "C51": "CategoricalDQN", "SAC": "SoftActorCritic"}


def keys_of(name: str) -> type[AlgorithmKeys]:
    return PRESETS.get(name, ALGORITHMS[name].Keys)


__all__ = ["ALGORITHMS", "ALIASES", "CPU", "PRESETS", "Algorithm", "AlgorithmKeys", "Round", "Setup", "keys_of"]
