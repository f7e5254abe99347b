"""docs/from-sb3.md is true of the real Stable-Baselines3."""

import inspect
import random
import re
import runpy
import shlex
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import HERE, call, checked, spec_of, start, with_agent, write_spec
from torch import nn

import slm_lab
from slm_lab.net.heads import LOG_SCALE_RANGE
from slm_lab.spec.text.reader import read_file

sb3 = pytest.importorskip("stable_baselines3")
pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_process")]

PAGE = (HERE.parent / "docs/from-sb3.md").read_text()
RULE = HERE.parent / "docs/examples/sb3_rule.py"
ALGORITHMS = ["PPO", "SAC", "DQN"]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def save_spec(name):
    """Saves the page's spec of this name, and returns its path."""
    (text,) = [block for block in blocks("yaml") if block.startswith(f"{name}:")]
    path = Path(f"{name}.yaml")
    path.write_text(text)
    return path


def with_sb3s_defaults(algorithm):
    """Returns a session of the page's spec, and SB3's model with no arguments, both untrained."""
    (spec,) = read_file(save_spec(f"sb3_{algorithm.lower()}")).values()
    spec["meta"] = {"compile": False, "check_env": False, "eval_frequency": 0}
    model = getattr(sb3, algorithm)("MlpPolicy", spec["env"]["name"], device="cpu")
    return start({"test": spec}), model


def layers(*modules):
    """Returns the dense layers, activations and normalisation layers of the modules, in order."""
    kinds = nn.Linear | nn.Tanh | nn.ReLU | nn.LayerNorm
    return [layer for module in modules for layer in module.modules() if isinstance(layer, kinds)]


def shapes(*modules):
    return [tuple(layer.weight.shape) if isinstance(layer, nn.Linear) else type(layer) for layer in layers(*modules)]


def gains(*modules):
    """Returns the gain of each dense layer's orthogonal weights."""
    weights = [layer.weight.detach() for layer in layers(*modules) if isinstance(layer, nn.Linear)]
    return [float(torch.linalg.matrix_norm(weight, 2)) for weight in weights]


def assert_same_optimizer(net_keys, optimizer):
    ours = net_keys.optim_spec
    (theirs,) = optimizer.param_groups
    assert ours.name == type(optimizer).__name__
    for name in ("lr", "eps", "weight_decay", "amsgrad"):
        assert getattr(ours, name) == theirs[name]
    assert tuple(ours.betas) == theirs["betas"]
    assert net_keys.lr_scheduler_spec is None


def assert_same_inputs(spec, model):
    assert spec.algorithm.keys.gamma == model.gamma
    assert spec.env.num_envs == model.n_envs
    assert spec.env.normalize_obs is False and spec.env.normalize_reward is False
    assert spec.env.clip_obs is None and spec.env.clip_reward is None
    assert spec.algorithm.keys.noise_steps_spec is None and not model.use_sde


def assert_same_replay(spec, model):
    keys = spec.algorithm.keys
    assert spec.memory.keys.name == "Replay"
    assert spec.memory.keys.max_size == model.buffer_size
    assert spec.memory.keys.batch_size == model.batch_size
    assert keys.training_start_step == model.learning_starts
    assert keys.training_frequency == model.train_freq.frequency
    assert keys.training_iter == model.gradient_steps
    assert keys.num_step_returns == model.n_steps


# The specs with SB3's defaults


def test_ppo_has_sb3s_defaults():
    session, model = with_sb3s_defaults("PPO")
    spec = session.spec
    keys = spec.algorithm.keys
    policy = model.policy
    assert_same_inputs(spec, model)
    assert keys.advantage == "gae" and keys.lam == model.gae_lambda
    assert keys.time_horizon == model.n_steps
    assert keys.minibatch_size == model.batch_size
    assert keys.training_epoch == model.n_epochs
    assert keys.clip_eps_spec.bounds == (model.clip_range(1), model.clip_range(0))
    assert keys.entropy_coef_spec.bounds == (model.ent_coef, model.ent_coef)
    assert keys.val_loss_coef == model.vf_coef
    assert keys.target_kl == model.target_kl
    assert not keys.clip_vloss and model.clip_range_vf is None
    assert (keys.normalize_advantages, keys.advantage_scope) == ("standardize", "minibatch")
    assert model.normalize_advantage
    assert spec.net.keys.log_std_init == policy.log_std_init
    for net in (spec.net, spec.critic_net):
        assert net.keys.clip_grad_val == model.max_grad_norm
        assert_same_optimizer(net.keys, policy.optimizer)

    their_actor = (policy.mlp_extractor.policy_net, policy.action_net)
    their_critic = (policy.mlp_extractor.value_net, policy.value_net)
    assert shapes(session.algorithm.actor) == shapes(*their_actor)
    assert shapes(session.algorithm.critic) == shapes(*their_critic)
    assert gains(session.algorithm.actor) == pytest.approx([5 / 3, 5 / 3, 0.01], rel=1e-4)
    assert gains(*their_actor) == pytest.approx([2**0.5, 2**0.5, 0.01], rel=1e-4)
    assert gains(session.algorithm.critic) == pytest.approx([5 / 3] * 3, rel=1e-4)
    assert gains(*their_critic) == pytest.approx([2**0.5, 2**0.5, 1], rel=1e-4)


def test_sac_has_sb3s_defaults():
    session, model = with_sb3s_defaults("SAC")
    spec = session.spec
    algorithm = session.algorithm
    assert_same_inputs(spec, model)
    assert_same_replay(spec, model)
    assert spec.critic_net.keys.update_type == "polyak"
    assert spec.critic_net.keys.polyak_coef == model.tau
    assert spec.critic_net.keys.polyak_frequency == algorithm.keys.policy_delay == model.target_update_interval
    assert algorithm.keys.fixed_alpha is None and model.ent_coef == "auto"
    assert algorithm.alpha.item() == model.log_ent_coef.exp().item()
    assert algorithm.target_entropy(None).item() == model.target_entropy
    assert algorithm.keys.alpha_lr is None  # so the temperature has the actor's optimiser
    assert spec.net.keys.clip_grad_val is None and spec.critic_net.keys.clip_grad_val is None
    assert_same_optimizer(spec.net.keys, model.ent_coef_optimizer)
    assert_same_optimizer(spec.net.keys, model.actor.optimizer)
    assert_same_optimizer(spec.critic_net.keys, model.critic.optimizer)

    *hidden, output = shapes(algorithm.actor)
    assert hidden == shapes(model.actor.latent_pi)
    assert output == torch.cat([model.actor.mu.weight, model.actor.log_std.weight]).shape
    assert list(map(shapes, algorithm.critics.nets)) == list(map(shapes, model.critic.q_networks))
    assert LOG_SCALE_RANGE == (-5, 2)
    assert (sb3.sac.policies.LOG_STD_MIN, sb3.sac.policies.LOG_STD_MAX) == (-20, 2)


def test_dqn_has_sb3s_defaults():
    session, model = with_sb3s_defaults("DQN")
    spec = session.spec
    assert_same_inputs(spec, model)
    assert_same_replay(spec, model)
    assert not spec.algorithm.keys.double
    assert spec.net.keys.update_type == "replace" and model.tau == 1
    assert spec.net.keys.update_frequency == model.target_update_interval
    assert spec.net.keys.clip_grad_val == model.max_grad_norm
    assert_same_optimizer(spec.net.keys, model.policy.optimizer)
    assert shapes(session.algorithm.q) == shapes(model.q_net)
    for progress in (0, 0.03, 0.1, 1):
        session.algorithm.follow_schedules(round(progress * spec.env.max_frame))
        assert session.algorithm.dials.explore_var.item() == pytest.approx(model.exploration_schedule(1 - progress))


@pytest.mark.parametrize(
    ("algorithm", "frames"), [pytest.param("PPO", 4096, marks=pytest.mark.slow), ("SAC", 110), ("DQN", 200)]
)
def test_the_specs_take_as_many_gradient_steps_as_sb3(algorithm, frames):
    session, model = with_sb3s_defaults(algorithm)
    optimizer = model.critic.optimizer if algorithm == "SAC" else model.policy.optimizer
    steps = []
    optimizer.register_step_post_hook(lambda *arguments: steps.append(None))
    model.learn(frames)
    session.advance(frames)
    assert session.algorithm.gradient_steps == len(steps) > 0


# The tables


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_tables_have_every_argument(algorithm):
    first_column = " ".join(re.findall(r"(?m)^\| (.*?) \|", PAGE))
    arguments = inspect.signature(getattr(sb3, algorithm)).parameters
    assert [name for name in arguments if f"`{name}`" not in first_column] == ["_init_setup_model"]


def test_every_key_on_the_page_exists():
    def paths(block, prefix=""):
        for key, value in block.items():
            yield prefix + key
            if isinstance(value, dict):
                yield from paths(value, f"{prefix}{key}.")

    known = {"agent.init_from"}
    for algorithm in ALGORITHMS:
        spec = spec_of(algorithm, meta={"eval_frequency": 100, "stop": {"reach": 1}})
        if algorithm != "DQN":
            with_agent(spec, critic_net={"hid_layers": [3]})
        known.update(paths(checked(spec).to_dict()))
    assert set(re.findall(r"`((?:agent|env|meta)\.[\w.]+)`", PAGE)) - known == set()


# The rule


def returns_in_sb3(model, env_name, seeds, normalizer=None):
    """Returns the return of the model's own greedy actions, in the episode of each seed."""
    env = gymnasium.make(env_name)
    returns = []
    for seed in seeds:
        obs, _ = env.reset(seed=seed)
        total = 0.0
        is_over = False
        while not is_over:
            action, _ = model.predict(normalizer.normalize_obs(obs) if normalizer else obs, deterministic=True)
            obs, reward, terminated, truncated, _ = env.step(action)
            total += reward
            is_over = terminated or truncated
        returns.append(total)
    return returns


def test_the_page_runs_and_compare_shows_the_models_own_score(capsys):
    script, rule = blocks("python")
    assert rule in RULE.read_text()
    shutil.copy(RULE, ".")
    names = {}
    exec(script.replace("20000", "64").replace("seed=1", "seed=1, n_steps=64"), names)
    cartpole = save_spec("cartpole")
    cartpole.write_text(cartpole.read_text().replace("20000", "256"))
    save_spec("sb3_model")
    for line in "".join(blocks("sh")).splitlines():
        status, printed, messages = call(capsys, *shlex.split(line)[1:])
        assert status == 0, messages

    scored = slm_lab.evaluate("data/sb3_model", on="test")
    assert scored["seeds"] == slm_lab.evaluate("data/cartpole", on="test")["seeds"]
    expected = returns_in_sb3(names["model"], "CartPole-v1", scored["seeds"])
    assert scored["returns"] == expected and len(set(expected)) > 1
    table = slm_lab.compare("data/cartpole", "data/sb3_model").table
    assert table.set_index("method")["mean"]["Scripted"] == pytest.approx(np.mean(expected))
    assert re.search(rf"Scripted +CartPole-v1 +1 +{np.mean(expected):.3g}", printed) and "GAP" in printed


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "env_name"), [("SAC", "Pendulum-v1"), ("DQN", "CartPole-v1")])
def test_the_rule_normalises_observations_as_the_model_was_trained(algorithm, env_name, capsys):
    envs = sb3.common.vec_env.VecNormalize(sb3.common.vec_env.DummyVecEnv([lambda: gymnasium.make(env_name)]))
    model = getattr(sb3, algorithm)("MlpPolicy", envs, seed=1, device="cpu").learn(104)
    model.save("model.zip")
    envs.save("vecnormalize.pkl")
    shutil.copy(RULE, ".")
    kwargs = {"algorithm": algorithm, "model_file": "model.zip", "vec_normalize_file": "vecnormalize.pkl"}
    spec = spec_of("Scripted", env_name, frames=200, policy="sb3_rule.py:SB3Model", kwargs=kwargs)
    slm_lab.run(spec, out="run")
    scored = slm_lab.evaluate("run", 3)
    assert scored["returns"] == pytest.approx(returns_in_sb3(model, env_name, scored["seeds"], envs))
    assert scored["returns"] != pytest.approx(returns_in_sb3(model, env_name, scored["seeds"]))

    slm_lab.resume("run", max_frame=300)
    pytest.importorskip("minari")
    assert call(capsys, "record", "run", "--episodes", 1, "--out", "logs")[0] == 0


def test_loading_a_model_does_not_reseed_the_global_generators():
    sb3.PPO("MlpPolicy", "CartPole-v1", seed=1, device="cpu").save("model.zip")
    rule_class = runpy.run_path(RULE)["SB3Model"]
    draws = []
    for _ in range(2):
        rule_class("PPO", "model.zip")
        draws.append([random.random(), np.random.random()])
    assert (np.diff(draws, axis=0) != 0).all()


# An archive in the place of a run


@pytest.mark.parametrize("name", ["model.zip", "model"])
def test_an_archive_is_named_for_what_it_is(name, capsys):
    sb3.PPO("MlpPolicy", "CartPole-v1", device="cpu").save("model.zip")
    words = r"model\.zip is a Stable-Baselines3 model.*docs/from-sb3\.md"
    with pytest.raises(slm_lab.InputError, match=f"agent.init_from: .*{words}"):
        checked(with_agent(spec_of("PPO"), init_from=name))
    with pytest.raises(slm_lab.InputError, match=words):
        slm_lab.load_policy(name)
    commands = [[command, name] for command in ("eval", "export", "resume", "report", "compare")]
    commands.append(["record", name, "--out", "logs"])
    commands.append(["run", write_spec(spec_of("PPO")), "test", f"enjoy@{name}"])
    for arguments in commands:
        status, _, messages = call(capsys, *arguments)
        assert status == 2 and re.search(words, " ".join(messages.split())), (arguments, messages)
    assert "## Scoring an SB3 model" in PAGE


def test_another_archive_is_not_taken_for_a_model():
    torch.save({}, "weights.zip")
    with pytest.raises(slm_lab.InputError, match="is not a run folder"):
        slm_lab.load_policy("weights.zip")
