"""The keys that SLM Lab's specs set keep their meaning, and those that they leave out get this lab's defaults."""

import copy
import json
from pathlib import Path

import pytest
import torch
from helpers import checked, start, write_spec
from torch import nn

from slm_lab.build import make_plan
from slm_lab.build.factories import make_algorithm
from slm_lab.build.resolve import resolve
from slm_lab.lib.errors import InputError
from slm_lab.spec.jobs import expand, read_job
from slm_lab.spec.raw import load_raw_spec, put

DECAY = {"name": "linear_decay", "start_val": 0.5, "end_val": 0.1, "start_step": 100, "end_step": 500}
MLP = {"type": "MLPNet", "hid_layers": [6], "hid_layers_activation": "relu"}
SPLIT = {"shared": False, "use_same_optim": False}
BATCH, EPISODES = {"name": "OnPolicyBatchReplay"}, {"name": "OnPolicyReplay"}
REPLAY = {"name": "Replay", "batch_size": 12, "max_size": 1e3, "use_cer": False}
A2C = {"lam": 0.9, "training_frequency": 7}
PPO = {"lam": 0.9, "time_horizon": 10, "minibatch_size": 5, "training_epoch": 3, "clip_eps_spec": DECAY}
Q = {"action_policy": "epsilon_greedy", "explore_var_spec": DECAY, "training_frequency": 6}
DQN = Q | {"training_iter": 2, "training_batch_iter": 3}
SIL = {"sil_policy_loss_coef": 0.3, "sil_val_loss_coef": 0.2, "training_iter": 2, "training_batch_iter": 3}
SIL_REPLAY = REPLAY | BATCH | {"sil_replay_name": "Replay"}
AGENTS = {
    "Reinforce": ({"training_frequency": 3}, EPISODES, MLP),
    "SARSA": (Q, BATCH, MLP),
    **dict.fromkeys(["VanillaDQN", "DQN", "DoubleDQN"], (DQN, REPLAY, MLP)),
    "ActorCritic": (A2C, BATCH, MLP | SPLIT),
    "PPO": (PPO | {"entropy_coef_spec": DECAY}, BATCH, MLP | SPLIT),
    "SIL": (A2C | SIL, SIL_REPLAY, MLP | SPLIT),
    "PPOSIL": (PPO | SIL, SIL_REPLAY, MLP | SPLIT),
    **dict.fromkeys(["SoftActorCritic", "CrossQ"], ({"training_frequency": 1}, REPLAY, MLP)),
    "Random": ({}, EPISODES, {}),
}
PROBES = Path(__file__).parents[1] / "env/env_probes.py"
WIDE = {"env.name": f"{PROBES}:Spaced", "env.does": "vector"}
IMAGES = {"env.name": f"{PROBES}:Spaced", "env.sees": "hw"}
CONV = {"conv_hid_layers": [[4, 8, 4, 0, 1], [4, 4, 2, 0, 1]], "fc_hid_layers": [6], "hid_layers_activation": "relu"}
RNN = {"type": "RecurrentNet", "fc_hid_layers": [6], "rnn_hidden_size": 5, "seq_len": 4}


def arc(*layers):
    graph = {"input": "x", "modules": {"body": ["x"]}, "output": "body"}
    return {"modules": {"body": {"Sequential": list(layers)}}, "graph": graph}


def dense(width):
    return arc({"LazyLinear": {"out_features": width}}, {"Tanh": None})


def written(version, name, changes=None):
    """A spec with the keys that SLM Lab requires. Paths in `changes` leave out `agent.`"""
    algorithm, memory, net = copy.deepcopy(AGENTS[name])
    algorithm |= {"name": name} | ({} if name == "Random" else {"gamma": 0.9})
    body = {
        "agent": {"name": "label", "algorithm": algorithm, "memory": memory, "net": net},
        "env": {"name": "CartPole-v0", "max_t": None, "max_frame": 1e4},
        "meta": {"distributed": False, "max_session": 1, "max_trial": 1},
    }
    for path, value in (changes or {}).items():
        put(body, path if path.startswith(("env", "meta")) else f"agent.{path}", value)
    if version == 4:
        body |= {"agent": [body["agent"]], "env": [body["env"]], "body": {"product": "outer", "num": 1}}
    return {"old": body}


def read(version, name, changes=None):
    """The resolved spec, which must also resolve to itself without a notice."""
    spec = checked(written(version, name, changes))
    again = checked(json.loads(json.dumps(spec.to_dict())))
    assert (again.to_dict(), again.notices) == (spec.to_dict(), ())
    return spec


def at(spec, path):
    value = spec.to_dict()
    for key in (path if path.startswith(("env", "meta")) else f"agent.{path}").split("."):
        value = value[key]
    return value


def cases(*rows):
    return [pytest.param(v, *row, id=f"v{v}-{row[0]}-{i}") for i, (versions, *row) in enumerate(rows) for v in versions]


BOTH, V4, V5 = (4, 5), (4,), (5,)
MEANINGS = cases(
    (BOTH, "Reinforce", {}, {"algorithm.center_return": False, "algorithm.policy_loss_coef": 1}),
    (BOTH, "Reinforce", {}, {"algorithm.entropy_coef_spec": None, "net.optim_spec.name": "Adam", "env.num_envs": 1}),
    (BOTH, "Reinforce", {}, {"net.clip_grad_val": 0.5, "net.init_fn": "orthogonal_"}),
    (BOTH, "Reinforce", {}, {"net.lr_scheduler_spec.name": "LinearToMin"}),
    (BOTH, "Reinforce", {"net.lr_scheduler_spec": {}}, {"net.lr_scheduler_spec": None}),
    (V4, "Reinforce", {}, {"algorithm.normalize_advantages": "none", "net.gpu": False}),
    (V5, "Reinforce", {}, {"algorithm.normalize_advantages": "standardize", "net.gpu": "auto"}),
    (BOTH, "Reinforce", {"memory.name": "OnPolicyCrossEntropy"}, {"memory.cross_entropy": 1}),
    (BOTH, "ActorCritic", {}, {"algorithm.advantage": "gae", "algorithm.normalize_advantages": "standardize"}),
    (BOTH, "ActorCritic", {}, {"algorithm.val_loss_coef": 1, "algorithm.normalize_v_targets": False}),
    (BOTH, "ActorCritic", {"algorithm.lam": None}, {"algorithm.advantage": "monte_carlo"}),
    (V4, "ActorCritic", {"algorithm.lam": None}, {"algorithm.normalize_advantages": "none"}),
    (V5, "ActorCritic", {"algorithm.lam": None}, {"algorithm.normalize_advantages": "standardize"}),
    (V4, "PPO", {}, {"algorithm.advantage_scope": "batch"}),
    (V5, "PPO", {}, {"algorithm.advantage_scope": "minibatch", "algorithm.clip_vloss": False}),
    (V4, "PPO", WIDE, {"algorithm.action_pdtype": "MultivariateNormal"}),
    (V5, "PPO", WIDE, {"algorithm.action_pdtype": "default", "net.log_std_init": -0.6}),
    (V4, "PPO", {"env.name": "Pendulum-v0"}, {"algorithm.action_pdtype": "default", "env.name": "Pendulum-v1"}),
    (V5, "PPO", WIDE | {"algorithm.action_pdtype": "NormalTanh"}, {"algorithm.action_pdtype": "Normal"}),
    (BOTH, "DQN", {}, {"algorithm.training_start_step": 200, "algorithm.double": False, "memory.max_size": 1000}),
    (BOTH, "DQN", {}, {"net.update_type": "polyak", "net.loss_spec.name": "MSELoss"}),
    (BOTH, "DQN", {"net.update_type": "replace"}, {"net.update_type": "replace", "net.update_frequency": 1}),
    (BOTH, "DoubleDQN", {}, {"algorithm.double": True}),
    (V4, "DQN", {}, {"algorithm.action_policy": "epsilon_softmax"}),
    (V4, "SARSA", {"algorithm.action_pdtype": "Argmax"}, {"algorithm.action_policy": "epsilon_greedy"}),
    (V5, "DQN", {}, {"algorithm.action_policy": "epsilon_greedy"}),
    (V4, "DQN", {"memory.use_cer": "True"}, {"memory.use_cer": "newest"}),
    (V5, "DQN", {"memory.use_cer": True}, {"memory.use_cer": True}),
    (V4, "DQN", {"net.update_type": "polyak", "net.update_frequency": 30}, {"net.polyak_frequency": 30}),
    (V5, "DQN", {"net.update_type": "polyak", "net.update_frequency": 30}, {"net.polyak_frequency": 1}),
    (BOTH, "DQN", {"net.update_type": "polyak", "net.polyak_coef": 0}, {"net.polyak_coef": 0}),
    (BOTH, "DQN", {"net.type": "DuelingMLPNet"}, {"net.dueling": True}),
    (BOTH, "DQN", IMAGES | {"net": CONV | {"type": "ConvNet"}}, {"net.batch_norm": True, "net.normalize": False}),
    (BOTH, "DQN", IMAGES | {"net": CONV | {"type": "DuelingConvNet"}}, {"net.batch_norm": False}),
    (BOTH, "DQN", {"net": RNN}, {"net.cell_type": "GRU", "net.rnn_num_layers": 1, "net.seq_len": 4}),
    (BOTH, "DQN", {"net.hid_layers_activation": "leaky_relu"}, {"net.hid_layers_activation": "LeakyReLU"}),
    (BOTH, "DQN", {"net.init_fn": "Xavier_Uniform"}, {"net.init_fn": "xavier_uniform_"}),
    (V4, "SoftActorCritic", {"algorithm.action_pdtype": "GumbelSoftmax"}, {"algorithm.training_start_step": 12}),
    (V5, "SoftActorCritic", {}, {"algorithm.training_start_step": 1000, "algorithm.policy_delay": 1}),
    (V5, "SoftActorCritic", {}, {"algorithm.log_alpha_min": -20, "algorithm.log_alpha_max": 2}),
    (V5, "CrossQ", {"critic_net": MLP | {"hid_layers": [9]}}, {"net.hid_layers": [6], "critic_net.hid_layers": [9]}),
    (V4, "PPO", {"net.optim_spec": {"name": "Lookahead"}}, {"net.optim_spec.optimizer": "RAdam"}),
    (V4, "PPO", {"net.optim_spec": {"name": "Lookahead"}}, {"net.optim_spec.k": 5, "net.optim_spec.alpha": 0.5}),
    (BOTH, "PPO", {"net.optim_spec": {"name": "GlobalRMSprop"}}, {"net.optim_spec.lr": 0.01}),
    (
        BOTH,
        "PPO",
        {"net.critic_optim_spec": {"lr": 0.5}},
        {"critic_net.optim_spec.lr": 0.5, "net.optim_spec.lr": 1.2e-3},
    ),
    (V4, "PPO", {"env.max_t": 9}, {"env.max_t": 10}),
    (V4, "PPO", {"env.max_t": 9, "env.num_envs": 2}, {"env.max_t": None}),
    (V5, "PPO", {"env.max_t": 9}, {"env.max_t": 9}),
    (V4, "PPO", {"env.num_envs": None, "env.frame_op": None, "env.frame_op_len": None}, {"env.frame_stack": 1}),
    (V4, "PPO", {"env.frame_op": "concat", "env.frame_op_len": 3}, {"env.frame_stack": 3}),
    (V4, "DQN", {"env.frame_op": "stack", "env.frame_op_len": 4, "net": RNN}, {"env.frame_stack": 1}),
    (V4, "DQN", {"env.frame_op": "concat", "env.frame_op_len": 4, "net": RNN}, {"env.frame_stack": 1}),
    (V4, "PPO", {"env.reward_scale": "sign"}, {"env.reward_scale": "sign", "env.clip_reward": None}),
    (V4, "PPO", {"env.normalize_state": "yes"}, {"env.normalize_obs": "pooled", "env.clip_obs": None}),
    (V5, "PPO", {}, {"env.normalize_obs": "auto", "env.clip_obs": 10, "env.clip_reward": None}),
    (V5, "PPO", {"env.normalize_obs": False}, {"env.normalize_obs": False, "env.clip_obs": None}),
    (V5, "PPO", {"env.normalize_obs": True, "env.normalize_reward": True}, {"env.clip_obs": 10, "env.clip_reward": 10}),
    (V5, "PPO", {"env.sutton_barto_reward": True}, {"env.kwargs": {"sutton_barto_reward": True}}),
    (V4, "PPO", {"meta.rigorous_eval": "8", "meta.eval_frequency": 10}, {"meta.eval_episodes": 8}),
    (V4, "PPO", {"meta.rigorous_eval": 8, "meta.eval_frequency": 10}, {"meta.eval_frequency": 10}),
    (V4, "PPO", {"meta.num_cpus": 0.5, "meta.num_gpus": 0}, {"meta.search_resources": {"cpu": 0.5, "gpu": 0}}),
    (BOTH, "PPO", {}, {"meta.log_frequency": "auto", "meta.eval_frequency": 10_000}),
    (BOTH, "DQN", {"net.update_frequency": 30}, {"net.update_type": "replace", "net.update_frequency": 30}),
    (BOTH, "DQN", {"net.update_frequency": 30, "net.polyak_coef": 0}, {"net.update_type": "replace"}),
    (BOTH, "SoftActorCritic", {"net.polyak_coef": 0}, {"net.update_type": "replace"}),
    (V4, "PPO", {"env.normalize_state": False}, {"env.normalize_obs": False, "env.clip_obs": None}),
    (BOTH, "DQN", {"net.polyak_coef": 0.5}, {"net.update_type": "polyak", "net.polyak_coef": 0.5}),
)


@pytest.mark.parametrize(("version", "name", "changes", "expected"), MEANINGS)
def test_keys_and_defaults_keep_their_meaning(version, name, changes, expected):
    spec = read(version, name, changes)
    assert {path: at(spec, path) for path in expected} == expected


@pytest.mark.parametrize(
    ("version", "name", "changes"),
    cases(
        (BOTH, "Reinforce", {"net.clip_grad_val": None, "net.init_fn": None, "net.lr_scheduler_spec": None}),
        (BOTH, "PPO", {"algorithm.entropy_coef_spec": None, "env.normalize_reward": False}),
        (BOTH, "DQN", {"algorithm.training_start_step": 12, "algorithm.num_step_returns": 1}),
        (V5, "PPO", {"env.name": "Pendulum-v1", "net.log_std_init": None}),
        (V5, "SoftActorCritic", {"algorithm.log_alpha_min": -5, "net.layer_norm": False}),
    ),
)
def test_slm_labs_defaults_are_obeyed_where_a_spec_writes_them_out(version, name, changes):
    spec = read(version, name, changes)
    assert {path: at(spec, path) for path in changes} == changes


@pytest.mark.parametrize(
    ("version", "name", "changes", "frames", "steps"),
    cases(
        (BOTH, "Reinforce", {}, None, 1),
        (BOTH, "SARSA", {}, 6 * 4, 1),
        (BOTH, "ActorCritic", {}, 7 * 4, 1),
        (BOTH, "ActorCritic", {"algorithm.lam": None, "algorithm.num_step_returns": 5}, 5 * 4, 1),
        (BOTH, "PPO", {}, 10 * 4, 3 * 8),  # neither the horizon nor the minibatch is rounded to a multiple of 4
        (BOTH, "SIL", {}, 7 * 4, 1 + 2 * 3),
        (BOTH, "PPOSIL", {}, 10 * 4, 3 * 8 + 2 * 3),
        (BOTH, "VanillaDQN", {}, 6, 2 * 3),
        (BOTH, "DQN", {"algorithm.training_frequency": 1}, 4, 2 * 3),
        (BOTH, "SoftActorCritic", {}, 4, 4),
    ),
)
def test_a_round_keeps_its_units_with_four_environments(version, name, changes, frames, steps):
    plan = make_plan(read(version, name, changes | {"env.num_envs": 4}))
    assert (plan.layout.round_frames, plan.work.steps) == (frames, steps)


@pytest.mark.parametrize(
    ("version", "name", "changes", "path"),
    cases(
        (V4, "PPO", {"meta.search": "RandomSearch"}, "meta.search"),
        (V4, "PPO", {"meta.train_mode": True}, "meta.train_mode"),
        (V4, "PPO", {"env.unity": {}}, "env.unity"),
        (V4, "PPO", {"algorithm.normalize_state": True}, "algorithm.normalize_state"),
        (BOTH, "PPO", {"algorithm.training_frequency": 3}, "algorithm.training_frequency"),
        (BOTH, "PPO", {"algorithm.sil_val_loss_coef": 3, "memory": SIL_REPLAY}, "algorithm.sil_val_loss_coef"),
        (BOTH, "PPO", {"algorithm.action_policy": "default", "algorithm.explore_var_spec": DECAY}, "explore_var_spec"),
        (V4, "DQN", {"algorithm.action_policy": "default"}, "algorithm.explore_var_spec"),
        (V5, "PPO", {"algorithm.clip_val_loss": True}, "algorithm.clip_val_loss"),
        (V5, "PPO", {"net.actor_init_std": 0.01, "net.critic_init_std": 1}, "net.critic_init_std"),
        (BOTH, "PPO", {"net.shared": True, "net.critic_optim_spec": {"lr": 1}}, "net.critic_optim_spec"),
        (BOTH, "PPO", {"net.use_same_optim": True, "net.critic_optim_spec": {"lr": 1}}, "net.critic_optim_spec"),
        (BOTH, "ActorCritic", {"algorithm.lam": None, "algorithm.num_step_returns": 5}, "training_frequency"),
        (BOTH, "Random", {"algorithm.training_frequency": 1}, "algorithm.training_frequency"),
        (BOTH, "Random", {"memory": REPLAY}, "agent.memory"),
        (BOTH, "DQN", {"net.shared": True, "net.use_same_optim": True}, "net.shared"),
        (V4, "DQN", {"net.batch_norm": True}, "net.batch_norm"),
        (V4, "DQN", {"net.polyak_coef": 0.5, "net.update_frequency": 30}, "net.polyak_coef"),
        (V5, "DQN", {"net": {"type": "TorchArcNet", "arc": dense(4), "batch_norm": True}}, "net.batch_norm"),
        (BOTH, "DQN", {"net.normalize": True}, "net.normalize"),
        (BOTH, "DQN", {"net": RNN | {"normalize": True}}, "net.normalize"),
        (V5, "DQN", {"net.update_type": "polyak", "net.update_frequency": 30}, "net.update_frequency"),
        (BOTH, "Reinforce", {"net.loss_spec": {"name": "MSELoss"}}, "net.loss_spec"),
        (BOTH, "Reinforce", {"memory.batch_size": 8}, "memory.batch_size"),
    ),
)
def test_keys_that_slm_lab_ignored_load_with_one_warning(version, name, changes, path):
    (warning,) = read(version, name, changes).notices
    assert warning.startswith("Ignored, as in SLM Lab") and path in warning
    assert ("body" in warning) == (version == 4)


@pytest.mark.parametrize(
    ("version", "name", "changes", "told"),
    cases(
        (BOTH, "PPO", {"algorithm.clip_eps": 0.1}, "clip_eps: unknown key. Did you mean 'clip_eps_spec'"),
        (BOTH, "PPO", {"net.lr_decay_frequency": 1}, "lr_decay_frequency: unknown key"),
        (BOTH, "PPO", {"net.use_same_optim": "maybe"}, "use_same_optim: should be true or false"),
        (V4, "PPO", {"env.normalize_state": "maybe"}, "normalize_state: should be true or false"),
        (V4, "PPO", {"env.frame_op": "join", "env.frame_op_len": 2}, "frame_op: should be concat, stack or null"),
        (V4, "PPO", {"env.frame_op": "stack"}, "frame_op_len: is required"),
        (V5, "PPO", {"env.continous": True}, r"env\.continous: unknown key"),
        (BOTH, "VanillaDQN", {"net.update_type": "polyak"}, "VanillaDQN does not use this"),
        (BOTH, "DQN", {"algorithm.name": "HydraDQN"}, "no longer has HydraDQN"),
        (BOTH, "DQN", {"net": RNN | {"bidirectional": True}}, "cannot be bidirectional"),
        (V5, "DQN", {"net": {"type": "TorchArcNet", "arc": arc({"LazyLiner": None})}}, "Did you mean 'LazyLinear'"),
        (V5, "DQN", {"net": {"type": "TorchArcNet", "arc": arc({"Linear": {"width": 2}})}}, "arc: layer 0, Linear"),
        (V5, "DQN", {"net": {"type": "TorchArcNet", "arc": {"modules": {"a": {}, "b": {}}}}}, "one Sequential"),
        (V5, "DQN", {"net": {"type": "TorchArcNet", "arc_file": "absent.yaml"}}, "arc_file: absent.yaml: no such"),
        (V5, "DQN", {"net": {"type": "TorchArcNet", "arc_file": "a", "arc": dense(4)}}, "Give only one"),
    ),
)
def test_anything_else_is_an_error(version, name, changes, told):
    with pytest.raises(InputError, match=told):
        checked(written(version, name, changes))


@pytest.mark.parametrize("version", BOTH)
def test_use_same_optim_gives_the_critic_the_actors_settings(version):
    net = {
        "use_same_optim": "yes",
        "actor_optim_spec": {"lr": 0.2},
        "actor_clip_grad_val": 3,
        "critic_clip_grad_val": 1,
    }
    spec = read(version, "PPO", {"net": MLP | SPLIT | net})
    assert (spec.critic_net.keys.optim_spec.lr, spec.critic_net.keys.clip_grad_val) == (0.2, 3)
    assert len(make_algorithm(spec).optimizers) == 2


@pytest.mark.parametrize(
    ("version", "schedule", "share"),
    [
        (4, {"name": "StepLR", "step_size": 20, "gamma": 0.5}, 0.5**4),  # 80 frames
        (5, {"name": "StepLR", "step_size": 2, "gamma": 0.5}, 0.5),  # 3 rounds before the fourth
        (4, {"name": "MultiStepLR", "milestones": [2, 50, 90], "gamma": 0.5}, 0.25),
        (4, {"name": "LinearToZero", "frame": 1e2}, 0.2),
        (5, {"name": "LinearToZero", "frame": 1e2}, 0.2),
        (4, {"name": "LinearToZero", "frame": 40}, 0),
        (5, {"name": "LinearToMin", "frame": 40, "min_factor": 0.3}, 0.3),
    ],
)
def test_learning_rates_follow_each_versions_clock(version, schedule, share):
    changes = {"net.lr_scheduler_spec": schedule, "env.num_envs": 2, "meta.compile": False, "meta.random_seed": 1}
    changes |= {"net.optim_spec": {"lr": 1e-3}, "algorithm.training_epoch": 1, "meta.eval_episodes": 1}
    session = start(written(version, "PPO", changes))
    while session.frame < 80:
        session.driver.step(80)
    assert session.algorithm.settings()["lr"] == pytest.approx(1e-3 * share)


@pytest.mark.parametrize(
    ("changes", "values"),
    [
        ({}, [0.5, 0.3, 0.1]),
        ({"end_val": 0}, [0.5, 0.25, 0]),
        ({"end_val": 0.9}, [0.5, 0.7, 0.9]),
        ({"end_step": 100}, [0.5, 0.1, 0.1]),
        ({"name": "rate_decay"}, [0.5, 0.5 * 0.9**10, 0.1]),
        ({"name": "periodic_decay"}, [0.5, 0.1 + 0.1 * (1 + 0.1542514), 0.1]),  # cos 30
        ({"name": "no_decay"}, [0.1] * 3),
        ({"name": "no_decay", "end_val": 0}, [0.5] * 3),
    ],
)
def test_schedules_count_frames_and_have_none_of_slm_labs_faults(changes, values):
    schedule = read(5, "PPO", {"algorithm.entropy_coef_spec": DECAY | changes}).algorithm.keys.entropy_coef_spec
    assert [schedule(frame) for frame in (0, 300, 9000)] == pytest.approx(values)


def test_distributed_sessions_share_the_frames():
    assert read(4, "ActorCritic", {"meta.distributed": "synced", "meta.max_session": 4}).session_frames == 2500


@pytest.mark.parametrize(
    ("version", "env", "expected"),
    [
        (4, {"name": "PongNoFrameskip-v4", "image_downsize": [64, 48]}, (1, None, True, (48, 64))),
        (5, {"name": "ALE/Pong-v5", "repeat_action_probability": 0}, (4, 1, False, (84, 84))),
    ],
)
def test_atari_is_preprocessed_as_each_version_did(version, env, expected):
    spec = resolve(load_raw_spec(written(version, "Random", {"env": env | {"num_envs": 2}})))
    keys = spec.env
    assert (keys.frame_stack, keys.clip_reward, keys.life_loss_info, spec.spaces.obs.leaves[0].shape) == expected


def test_an_arc_is_built_layer_by_layer():
    layers = [{"LazyConv2d": {"out_channels": 2, "kernel_size": "8", "stride": 8}}, {"SiLU": None}, {"Flatten": None}]
    layers += [{"LazyLinear": {"out_features": 1e1}}, {"LazyBatchRenorm1d": {"warmup_steps": 50}}]
    layers += [{"layernorm": {"normalized_shape": 10}}]
    net = {"type": "TorchArcNet", "arc": arc(*layers), "normalize": True, "init_fn": "orthogonal_"}
    body = make_algorithm(read(5, "DQN", IMAGES | {"net": net})).q.body
    kinds = [type(layer).__name__ for layer in (*body.encoder.towers[0], *body.trunk)]
    assert kinds == ["Conv2d", "SiLU", "Flatten", "Linear", "BatchRenorm", "LayerNorm"]
    weight = body.trunk[0].weight.detach()
    assert weight.shape == (10, 2 * 8 * 8)
    torch.testing.assert_close(weight @ weight.T, 2 * torch.eye(10), atol=1e-5, rtol=0)


def test_arc_files_lie_beside_the_spec_and_prefixes_override_them():
    Path("specs").mkdir()
    write_spec(dense(3), "specs/body.yaml")
    net = {"type": "TorchArcNet", "arc_file": "body.yaml", "critic_arc": dense(7)}
    spec = checked(write_spec(written(5, "PPO", {"net": net | SPLIT}), "specs/spec.json"))
    assert [net.body.width for net in make_algorithm(spec).nets] == [3, 7]
    assert all(isinstance(net.body.trunk[1], nn.Tanh) for net in make_algorithm(spec).nets)
    assert checked(spec.to_dict()).to_dict() == spec.to_dict()


ANCHORED = """
_net: &net
  type: MLPNet
  hid_layers: [6]
  optim_spec: {name: RMSprop, lr: 3e-4, alpha: 0.5}
first:
  agent:
    algorithm: {name: PPO}
    net:
      <<: *net
      optim_spec: {name: Adam}
  env: {name: ${env}, max_frame: "${max_frame}"}
second:
  agent: {algorithm: {name: PPO}, net: *net}
  env: {name: "CartPole-v${version}", max_frame: 10e6}
"""


def test_yaml_anchors_merge_shallowly_and_variables_fill_the_chosen_spec():
    Path("specs.yaml").write_text(ANCHORED)
    first = resolve(load_raw_spec("specs.yaml", "first", ["env=CartPole-v1", "max_frame=2.5e3"]))
    assert (first.name, first.env.max_frame, first.net.keys.hid_layers) == ("first_cartpole", 2500, (6,))
    assert (first.net.keys.optim_spec.name, first.net.keys.optim_spec.lr) == ("Adam", 1e-3)
    second = resolve(load_raw_spec("specs.yaml", "second", ["version=0"]))
    assert (second.env.name, second.env.max_frame, second.net.keys.optim_spec.lr) == ("CartPole-v0", 10**7, 3e-4)
    assert load_raw_spec("specs.yaml", "first", ["env=ALE/Pong-v5"]).name == "first_pong"
    with pytest.raises(InputError, match=r"\$\{max_frame\} has no value. Give it one with --set"):
        resolve(load_raw_spec("specs.yaml", "first", ["env=CartPole-v1"]))
    with pytest.raises(InputError, match=r"holds 2 specs, so name one: first, second$"):
        load_raw_spec("specs.yaml")


def test_a_bare_variable_in_json_is_filled():
    Path("spec.json").write_text(json.dumps(written(5, "PPO")).replace("10000.0", "${max_frame}"))
    assert checked("spec.json", ["max_frame=1e3"]).env.max_frame == 1000


def test_set_reaches_into_version_4s_lists_with_or_without_an_index():
    spec = checked(written(4, "PPO"), ["agent.0.algorithm.gamma=0.5", "env.max_frame=99", "agent.net.hid_layers.0=2"])
    assert (spec.algorithm.keys.gamma, spec.env.max_frame, spec.net.keys.hid_layers) == (0.5, 99, (2,))


def test_spec_params_give_one_run_for_each_combination():
    spec = written(4, "PPO", {"env.name": "${env}", "algorithm.gamma": "${gamma}"})
    spec["old"]["spec_params"] = {"env": ["CartPole-v0", "Acrobot-v1"], "gamma": [0.5, 1]}
    runs = [resolve(raw) for raw in expand(load_raw_spec(spec))]
    assert [(run.name, run.env.name, run.algorithm.keys.gamma) for run in runs] == [
        (f"old_{env}_{gamma}", env, gamma) for env in ("CartPole-v0", "Acrobot-v1") for gamma in (0.5, 1)
    ]
    assert len(expand(load_raw_spec(spec, sets=["env=MountainCar-v0"]))) == 2
    with pytest.raises(InputError, match="expands to 4 runs"):
        checked(spec)
    spec["old"]["spec_params"] = {"env": ["a"] * 10**4, "gamma": [1] * 10**4}
    with pytest.raises(InputError, match="more than 1,000 runs"):
        expand(load_raw_spec(spec))


def test_a_job_file_lists_runs_in_order_from_slm_labs_own_layout():
    for folder in ("job", "slm_lab/spec/mine"):
        Path(folder).mkdir(parents=True)
    write_spec(written(4, "PPO") | {"other": written(4, "DQN")["old"]}, "slm_lab/spec/mine/a.json")
    write_spec({"mine/a.json": {"other": "search", "old": "train"}}, "job/experiments.json")
    job = read_job("job/experiments.json", [])
    assert [(resolve(raw).algorithm.keys.name, mode) for raw, mode in job] == [("DQN", "search"), ("PPO", "train")]
    assert read_job("mine/a.json", []) is None
    assert load_raw_spec("slm_lab/spec/mine/a.json", "old").body == load_raw_spec("mine/a.json", "old").body


def test_a_spec_saved_by_slm_lab_loads():
    bookkeeping = {"meta.experiment": 0, "meta.trial": -1, "meta.git_sha": "abc", "meta.prepath": "data/x"}
    spec = checked(write_spec(written(4, "PPO", bookkeeping)["old"] | {"name": "saved"}))
    assert (spec.name, spec.label) == ("saved", "label")
