"""The speed workloads, each written for this lab and for Stable-Baselines3, whose arguments the other peers read.

All have the same environment, nets, batch sizes and number of gradient steps. The constants at the top turn off
defaults of this lab that would change the work. The other benchmarks use them too.
"""

from dataclasses import dataclass, field

RAW = {"normalize_obs": False, "normalize_reward": False}
FRESH_NOISE = {"noise_steps_spec": None}
CONSTANT_RATE = {"lr_scheduler_spec": None}
ONE_STEP = FRESH_NOISE | {"num_step_returns": 1}
PLAIN_SAC = FRESH_NOISE | {"gamma": 0.98, "log_alpha_min": -5}
PLAIN_PPO = FRESH_NOISE | {"gamma": 0.99, "entropy_coef_spec": None}
PLAIN_PPO_NET = CONSTANT_RATE | {"init_fn": None, "head_gain": 1, "clip_grad_val": None, "optim_spec": {"lr": 1e-3}}
PLAIN_DQN_NET = CONSTANT_RATE | {"hid_layers": [64, 64], "update_type": "replace"}


@dataclass(frozen=True)
class Workload:
    env: str
    num_envs: int
    warm_up: int  # frames before the clock starts, which cover building and tracing
    frames: int  # timed; a whole number of training rounds
    agent: dict
    peer: str  # the class in Stable-Baselines3, sb3-contrib or SBX
    policy: str
    peer_arguments: dict
    env_keys: dict = field(default_factory=RAW.copy)
    peers: tuple = ("sb3", "sbx", "torchrl")


def ppo(horizon, minibatch, epochs, **net):
    """Stable-Baselines3's PPO defaults on our side."""
    algorithm = {"name": "PPO", "time_horizon": horizon, "minibatch_size": minibatch, "training_epoch": epochs}
    algorithm |= FRESH_NOISE | {"gamma": 0.99, "val_loss_coef": 0.5, "entropy_coef_spec": 0.0}
    common = CONSTANT_RATE | {"init_fn": "orthogonal_", "head_gain": 0.01, "clip_grad_val": 0.5, "gpu": False}
    net = common | {"optim_spec": {"lr": 3e-4, "eps": 1e-5}} | net
    return {"algorithm": algorithm, "net": net}


def peer_ppo(horizon, minibatch, epochs, **policy):
    return {"n_steps": horizon, "batch_size": minibatch, "n_epochs": epochs, "policy_kwargs": policy}


CHEETAH_NET = {"hid_layers_activation": "ReLU", "log_std_init": 0}
TWO_64 = {"net_arch": {"pi": [64, 64], "vf": [64, 64]}}
LSTM = {"type": "RecurrentNet", "cell_type": "LSTM", "fc_hid_layers": [], "head_hid_layers": [64], "seq_len": 32}

DQN = {
    "algorithm": {"name": "DQN", "training_frequency": 4, "training_start_step": 100} | ONE_STEP,
    "memory": {"batch_size": 64, "max_size": 100_000},
    "net": {"loss_spec": {"name": "SmoothL1Loss"}, "clip_grad_val": 10, "update_frequency": 1000, "gpu": False},
}
DQN["net"] |= PLAIN_DQN_NET
# The peer skips its net when it explores, so both sides hold epsilon at its final value.
DQN["algorithm"]["explore_var_spec"] = 0.05
PEER_DQN = {"train_freq": 4, "batch_size": 64, "buffer_size": 100_000, "target_update_interval": 1000}
PEER_DQN |= {"learning_rate": 1e-3, "exploration_initial_eps": 0.05, "policy_kwargs": {"net_arch": [64, 64]}}

SAC = {
    "algorithm": {"name": "SAC", "training_start_step": 100} | PLAIN_SAC,
    "memory": {"batch_size": 256, "max_size": 100_000},
    "net": {"hid_layers": [256, 256], "optim_spec": {"lr": 3e-4}, "update_type": "polyak", "gpu": False},
}
SAC["net"] |= CONSTANT_RATE | {"layer_norm": False, "polyak_coef": 0.005}
PEER_SAC = {"batch_size": 256, "buffer_size": 100_000, "policy_kwargs": {"net_arch": [256, 256]}}

A2C = {
    "algorithm": {"name": "A2C", "num_step_returns": 5, "val_loss_coef": 0.5, "normalize_advantages": "none"},
    "net": ppo(1, 1, 1, optim_spec={"name": "RMSprop", "lr": 7e-4, "eps": 1e-5})["net"],
}
PEER_A2C = {"n_steps": 5, "policy_kwargs": TWO_64}

PEER_LSTM = peer_ppo(32, 256, 10, lstm_hidden_size=64, net_arch={"pi": [64], "vf": [64]})
ATARI = RAW | {"life_loss_info": True}
NO_SBX = {"peers": ("sb3", "torchrl")}  # it has no A2C or LSTM policy

QRDQN = DQN | {"algorithm": DQN["algorithm"] | {"name": "QRDQN", "num_quantiles": 25}}
QRDQN["net"] = {key: value for key, value in DQN["net"].items() if key != "loss_spec"}
PEER_QRDQN = PEER_DQN | {"max_grad_norm": 10, "exploration_final_eps": 0.05}
PEER_QRDQN["policy_kwargs"] = {"net_arch": [64, 64], "n_quantiles": 25}
TQC = SAC | {"algorithm": SAC["algorithm"] | {"name": "TQC", "gamma": 0.99}}
CONTRIB = {"peers": ("sb3",)}

WORKLOADS = {
    "ppo-cartpole": Workload(
        "CartPole-v1", 4, 1024, 40_960, ppo(256, 128, 15), "PPO", "MlpPolicy", peer_ppo(256, 128, 15, **TWO_64)
    ),
    "ppo-halfcheetah": Workload(
        "HalfCheetah-v5",
        1,
        2048,
        8192,
        ppo(2048, 64, 10, **CHEETAH_NET),
        "PPO",
        "MlpPolicy",
        peer_ppo(2048, 64, 10, **TWO_64),
    ),
    "a2c-cartpole": Workload("CartPole-v1", 8, 400, 40_000, A2C, "A2C", "MlpPolicy", PEER_A2C, **NO_SBX),
    "dqn-cartpole": Workload("CartPole-v1", 1, 1000, 24_000, DQN, "DQN", "MlpPolicy", PEER_DQN),
    "recurrent-ppo-cartpole": Workload(
        "CartPole-v1", 8, 256, 5120, ppo(32, 256, 10, **LSTM), "RecurrentPPO", "MlpLstmPolicy", PEER_LSTM, **NO_SBX
    ),
    "sac-pendulum": Workload("Pendulum-v1", 1, 150, 600, SAC, "SAC", "MlpPolicy", PEER_SAC),
    "qrdqn-cartpole": Workload("CartPole-v1", 1, 1000, 16_000, QRDQN, "QRDQN", "MlpPolicy", PEER_QRDQN, **CONTRIB),
    "tqc-pendulum": Workload("Pendulum-v1", 1, 150, 600, TQC, "TQC", "MlpPolicy", PEER_SAC, **CONTRIB),
    "ppo-pong": Workload(
        "PongNoFrameskip-v4",
        8,
        1024,
        3072,
        ppo(128, 256, 4),
        "PPO",
        "CnnPolicy",
        peer_ppo(128, 256, 4),
        ATARI,
    ),
}


def tensor_ppo(env, num_envs, horizon, minibatch, epochs, rounds, width=64):
    """rejax's Gaussian policy has one deviation for all observations."""
    net = {"hid_layers": [width, width], "hid_layers_activation": "Tanh"}
    net |= {"log_std_init": 0} if env.startswith("Pendulum") else {}
    peer = peer_ppo(horizon, minibatch, epochs, net_arch={"pi": [width, width]})
    frames, agent = num_envs * horizon, ppo(horizon, minibatch, epochs, **net)
    return Workload(f"tensor/{env}", num_envs, 2 * frames, rounds * frames, agent, "PPO", "", peer, **REJAX)


REJAX = {"peers": ("rejax",)}

# rejax's DQN takes a gradient step after each vector step, so one for every 4 frames needs 4 environments.
TENSOR_WORKLOADS = {
    "cartpole-4x256": tensor_ppo("CartPole-v1", 4, 256, 128, 15, 100),
    "cartpole-48x64": tensor_ppo("CartPole-v1", 48, 64, 384, 3, 150),
    "pendulum-6x512": tensor_ppo("Pendulum-v1", 6, 512, 192, 2, 150),
    "acrobot-6x512": tensor_ppo("Acrobot-v1", 6, 512, 192, 2, 150),
    "dqn-cartpole-4": Workload("tensor/CartPole-v1", 4, 1000, 60_000, DQN, "DQN", "", PEER_DQN, **REJAX),
    # rejax copies its whole replay at each step, so a small one shows it at its best.
    "dqn-cartpole-4-small-replay": Workload(
        "tensor/CartPole-v1",
        4,
        1000,
        60_000,
        DQN | {"memory": {"batch_size": 64, "max_size": 2000}},
        "DQN",
        "",
        PEER_DQN | {"buffer_size": 2000},
        **REJAX,
    ),
    # Other counts, horizons and widths, to show that the gains are general.
    "cartpole-1x2048": tensor_ppo("CartPole-v1", 1, 2048, 64, 10, 50),
    "cartpole-1024x32": tensor_ppo("CartPole-v1", 1024, 32, 4096, 4, 10),
    "pendulum-20x100-narrow": tensor_ppo("Pendulum-v1", 20, 100, 250, 4, 200, width=24),
    "acrobot-16x128-wide": tensor_ppo("Acrobot-v1", 16, 128, 256, 4, 25, width=256),
}
