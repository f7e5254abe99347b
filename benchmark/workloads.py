"""The speed workloads, each written for this lab and for Stable-Baselines3, whose arguments SBX shares.

Both sides have the same environment, nets, batch sizes and number of gradient steps.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    env: str
    num_envs: int
    warm_up: int  # frames before the clock starts, which cover building and tracing
    frames: int  # timed; a whole number of training rounds
    must: float
    agent: dict
    peer: str  # the class in Stable-Baselines3, sb3-contrib or SBX
    policy: str
    peer_arguments: dict
    env_keys: dict = field(default_factory=dict)
    peers: tuple = ("sb3", "sbx")


def ppo(horizon, minibatch, epochs, **net):
    """Stable-Baselines3's PPO defaults on our side."""
    algorithm = {"name": "PPO", "time_horizon": horizon, "minibatch_size": minibatch, "training_epoch": epochs}
    common = {"init_fn": "orthogonal_", "head_gain": 0.01, "clip_grad_val": 0.5, "gpu": False}
    net = common | {"optim_spec": {"lr": 3e-4, "eps": 1e-5}} | net
    return {"algorithm": algorithm | {"val_loss_coef": 0.5, "entropy_coef_spec": 0.0}, "net": net}


def peer_ppo(horizon, minibatch, epochs, **policy):
    return {"n_steps": horizon, "batch_size": minibatch, "n_epochs": epochs, "policy_kwargs": policy}


TWO_64 = {"net_arch": {"pi": [64, 64], "vf": [64, 64]}}
LSTM = {"type": "RecurrentNet", "cell_type": "LSTM", "fc_hid_layers": [], "head_hid_layers": [64], "seq_len": 32}

WORKLOADS = {
    "ppo-cartpole": Workload(
        "CartPole-v1", 4, 1024, 20_480, 6, ppo(256, 128, 15), "PPO", "MlpPolicy", peer_ppo(256, 128, 15, **TWO_64)
    ),
}
