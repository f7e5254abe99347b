"""The speed workloads in TorchRL, from its stock environments, collector, replay buffer and losses, uncompiled.

Each trainer is a generator that yields, after every round, the number of gradient steps that it took.
"""

import gymnasium as gym
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
from torch import nn
from torchrl import envs, modules, objectives
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.objectives.value import GAE

GAMMA = 0.99


def make_env(work):
    def one():
        if work.policy != "CnnPolicy":
            return envs.GymEnv(work.env, categorical_action_encoding=True)
        __import__("ale_py")
        game = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(gym.make(work.env)), 4)
        return envs.GymWrapper(game, categorical_action_encoding=True)

    env = envs.SerialEnv(work.num_envs, one) if work.num_envs > 1 else one()
    if env.observation_spec["observation"].dtype == torch.float64:
        env = envs.TransformedEnv(env, envs.DoubleToFloat())
    if work.policy == "MlpLstmPolicy":
        env = envs.TransformedEnv(env, envs.InitTracker())
    env.set_seed(1)
    return env


def collect(env, policy, frames, on_frame):
    policy.register_forward_hook(lambda *_: on_frame())
    return Collector(env, policy, frames_per_batch=frames)


def descend(losses, optimizer, max_norm=None):
    optimizer.zero_grad()
    sum(loss for name, loss in losses.items() if name.startswith("loss")).backward()
    if max_norm:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_norm)
    optimizer.step()


class Gaussian(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(size))

    def forward(self, loc):
        return loc, self.log_std.exp().expand_as(loc)


class Pixels(nn.Module):
    def forward(self, obs):
        return obs / 255


def actor_and_critic(work, env):
    """The policy, the critic, and the part of the critic that the policy does not share."""
    spec, width = env.action_spec_unbatched, env.observation_spec["observation"].shape[-1]
    continuous = spec.dtype.is_floating_point

    def tower(name, outputs):
        """The modules from the observation to the key `name`."""
        if work.policy == "CnnPolicy":
            return [TensorDictModule(nn.Linear(512, outputs), ["features"], [name])]
        if work.policy == "MlpPolicy":
            return [TensorDictModule(modules.MLP(width, outputs, num_cells=[64, 64]), ["observation"], [name])]
        state = [f"{name}_h", f"{name}_c"]
        after = [("next", key) for key in state]
        lstm = modules.LSTMModule(width, 64, in_keys=["observation", *state], out_keys=[f"{name}_seen", *after])
        env.append_transform(lstm.make_tensordict_primer())
        return [lstm, TensorDictModule(modules.MLP(64, outputs, num_cells=[64]), [f"{name}_seen"], [name])]

    layers = tower("logits", spec.shape[-1] if continuous else spec.n)
    if continuous:
        layers.append(TensorDictModule(Gaussian(spec.shape[-1]), ["logits"], ["loc", "scale"]))
    actor = modules.ProbabilisticActor(
        TensorDictSequential(*layers),
        in_keys=["loc", "scale"] if continuous else ["logits"],
        distribution_class=modules.IndependentNormal if continuous else torch.distributions.Categorical,
        return_log_prob=True,
    )
    critic = TensorDictSequential(*tower("state_value", 1))
    if work.policy != "CnnPolicy":
        return actor, critic, critic
    sizes = {"num_cells": [32, 64, 64], "kernel_sizes": [8, 4, 3], "strides": [4, 2, 1]}
    body = nn.Sequential(
        Pixels(), modules.ConvNet(4, activation_class=nn.ReLU, **sizes), nn.Linear(3136, 512), nn.ReLU()
    )
    both = modules.ActorValueOperator(TensorDictModule(body, ["observation"], ["features"]), actor, critic)
    return both.get_policy_operator(), both.get_value_operator(), both.get_value_head()


def on_policy(work, on_frame):
    env, given = make_env(work), work.peer_arguments
    actor, critic, trained_critic = actor_and_critic(work, env)
    frames, recurrent = given["n_steps"] * work.num_envs, work.policy == "MlpLstmPolicy"
    options = {"entropy_coeff": 0.0, "critic_coeff": 0.5, "loss_critic_type": "l2"}
    if work.peer == "A2C":
        loss = objectives.A2CLoss(actor, trained_critic, functional=False, **options)
        optimizer = torch.optim.RMSprop(loss.parameters(), 7e-4, eps=1e-5)
    else:
        loss = objectives.ClipPPOLoss(actor, trained_critic, functional=False, normalize_advantage=True, **options)
        optimizer = torch.optim.Adam(loss.parameters(), 3e-4, eps=1e-5)
    lam = 1.0 if work.peer == "A2C" else 0.95
    estimate = GAE(gamma=GAMMA, lmbda=lam, value_network=critic, shifted=not recurrent, deactivate_vmap=True)
    epochs, size = given.get("n_epochs", 1), given.get("batch_size", frames)
    for rollout in collect(env, actor, frames, on_frame):
        with modules.set_recurrent_mode(recurrent):
            with torch.no_grad():
                rows = estimate(rollout).exclude("next")
            for _ in range(epochs):
                for minibatch in [rows] if size == frames else rows.reshape(-1)[torch.randperm(frames)].split(size):
                    descend(loss(minibatch), optimizer, 0.5)
        yield epochs * frames // size


def from_replay(collector, loss, optimizer, targets, given, max_norm=None):
    replay = TensorDictReplayBuffer(storage=LazyTensorStorage(given["buffer_size"]), batch_size=given["batch_size"])
    for rollout in collector:
        replay.extend(rollout)
        if started := len(replay) > 100:
            descend(loss(replay.sample()), optimizer, max_norm)
            targets.step()
        yield int(started)


def dqn(work, on_frame):
    env, given = make_env(work), work.peer_arguments
    net = modules.MLP(4, env.action_spec.n, num_cells=[64, 64], activation_class=nn.ReLU)
    greedy = modules.QValueActor(net, in_keys=["observation"], spec=env.action_spec)
    policy = TensorDictSequential(greedy, modules.EGreedyModule(env.action_spec, eps_init=0.05, eps_end=0.05))
    loss = objectives.DQNLoss(greedy, loss_function="smooth_l1", action_space="categorical")
    loss.make_value_estimator(gamma=GAMMA)
    targets = objectives.HardUpdate(loss, value_network_update_interval=1000 // given["train_freq"])
    collector = collect(env, policy, given["train_freq"], on_frame)
    return from_replay(collector, loss, torch.optim.Adam(loss.parameters(), 1e-3), targets, given, max_norm=10)


def sac(work, on_frame):
    env, hidden = make_env(work), {"num_cells": [256, 256], "activation_class": nn.ReLU}
    net = nn.Sequential(modules.MLP(3, 2, **hidden), NormalParamExtractor())
    actor = modules.ProbabilisticActor(
        TensorDictModule(net, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        spec=env.action_spec,
        distribution_class=modules.TanhNormal,
        distribution_kwargs={"low": -2.0, "high": 2.0},
    )
    critic = modules.ValueOperator(modules.MLP(4, 1, **hidden), in_keys=["observation", "action"])
    loss = objectives.SACLoss(actor, critic, loss_function="l2")
    loss.make_value_estimator(gamma=GAMMA)
    optimizer, targets = torch.optim.Adam(loss.parameters(), 3e-4), objectives.SoftUpdate(loss, tau=0.005)
    return from_replay(collect(env, actor, 1, on_frame), loss, optimizer, targets, work.peer_arguments)


TRAINERS = {"PPO": on_policy, "RecurrentPPO": on_policy, "A2C": on_policy, "DQN": dqn, "SAC": sac}
