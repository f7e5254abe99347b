"""Datasets: recording them, learning from them alone, and starting a replay with them."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import RECURRENT, call, checked, problem, score, spec_of, start, train, with_agent, write_spec
from resuming import assert_resumes_exactly, small

import slm_lab
from slm_lab.algorithm.offline.iql import advantage_weights, expectile_loss
from slm_lab.algorithm.offline.td3bc import td3bc_loss
from slm_lab.build import make_plan
from slm_lab.lib.errors import InputError

pytestmark = pytest.mark.integration

minari = pytest.importorskip("minari")
FAST = {"optim_spec": {"lr": 0.003}, "hid_layers": [32, 32]}


@pytest.fixture(autouse=True)
def _own_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))


def logs(env, episodes=6, act=None, spoil=None):
    """The id of a dataset that Minari itself has written."""
    from minari.data_collector import EpisodeBuffer

    env, buffers = checked(spec_of("Random", env)).source.make(), []
    env.action_space.seed(0)
    for number in range(episodes):
        observations, steps = [env.reset(seed=number)[0]], []
        while not (steps and any(steps[-1][2:])):
            obs, *outcome, _ = env.step(action := act() if act else env.action_space.sample())
            observations.append(obs)
            steps.append((action, *outcome))
        fields = dict(
            zip(
                ("actions", "rewards", "terminations", "truncations"),
                map(np.array, zip(*steps, strict=True)),
                strict=True,
            )
        )
        stacked = (
            {key: np.array([one[key] for one in observations]) for key in obs}
            if isinstance(obs, dict)
            else np.array(observations)
        )
        fields["observations"] = stacked
        if spoil and number == 2:
            spoil(fields)
        buffers.append(EpisodeBuffer(**fields))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("own/logs-v0", buffers, **spaces)
    return "own/logs-v0"


def offline(name, env, dataset, **keys):
    return with_agent(spec_of(name, env, **keys), dataset=dataset)


def test_the_losses_have_their_known_values():
    values, distances, weight = (
        torch.tensor([[2.0, -6.0]], requires_grad=True),
        torch.tensor([[1.0, 3.0]]),
        torch.ones(1, 2),
    )
    losses = [td3bc_loss(scale * values, distances, torch.tensor(2.5), weight) for scale in (1, 100)]
    assert losses[0].item() == pytest.approx(2 + 2.5 * 2 / 4)
    assert [torch.autograd.grad(loss, values)[0][0].tolist() for loss in losses] == [pytest.approx([-0.3125] * 2)] * 2
    candidates = torch.linspace(0, 1, 101)
    fits = expectile_loss(torch.tensor([[0.0], [1.0]]) - candidates, torch.tensor(0.7)).mean(0)
    assert candidates[fits.argmin()].item() == pytest.approx(0.7)
    assert advantage_weights(torch.tensor([-1.0, 1, 50]), torch.tensor(2.0)).tolist() == pytest.approx(
        [np.e**-2, np.e**2, 100]
    )
    assert advantage_weights(torch.tensor([-1.0, 50]), torch.tensor(0.0)).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["BC", "IQL"])
def test_cloning_learns_how_often_each_action_was_taken(name):
    actions = iter([0, 0, 0, 0, 0, 0, 1, 1] * 99)
    keys = {"beta": 0} if name == "IQL" else {}
    spec = offline(
        name, problem("Detour"), logs(problem("Detour"), 40, lambda: next(actions)), frames=300, net=FAST, **keys
    )
    actor = train(spec).algorithm.actor
    policy = actor.policy(actor.step(torch.eye(3), torch.zeros(3, 0))[0], torch.zeros(3, 0, dtype=torch.bool))
    assert policy.log_probs.exp()[:, 1].tolist() == pytest.approx([0.25, 1, 0], abs=0.05)


@pytest.mark.parametrize(
    ("name", "continuous", "best"), [("BC", True, 0.2), ("TD3BC", True, 1), ("IQL", True, 1), ("IQL", False, 1)]
)
@pytest.mark.sample(2)
def test_values_find_the_path_that_the_logs_seldom_took(name, continuous, best):
    rng, env = np.random.default_rng(0), problem("Detour", continuous=continuous)
    dataset = logs(
        env, 150, lambda: rng.uniform(-2, 1, 1).astype(np.float32) if continuous else int(rng.random() < 0.33)
    )
    keys = {"IQL": {"expectile": 0.9, "beta": 10}}.get(name, {})
    session = train(offline(name, env, dataset, frames=1000, net=FAST, meta={"compile": True}, **keys))
    assert (score(session), session.algorithm.gradient_steps, session.scores.episodes) == (pytest.approx(best), 1000, 0)


@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_replay_starts_with_every_logged_transition_scaled_as_its_own(num_envs):
    dataset, env = (
        logs("CartPole-v1"),
        {"name": "CartPole-v1", "num_envs": num_envs, "reward_scale": 3, "normalize_obs": True},
    )
    session = start(offline("DQN", env, dataset, training_frequency=10**4, num_step_returns=1))
    session.advance(1)
    memory, wanted = session.driver.learner.memory, set()
    for one in minari.load_dataset(dataset):
        wanted |= set(
            zip(
                map(bytes, one.observations),
                one.actions,
                map(bytes, one.observations[1:]),
                one.terminations,
                strict=False,
            )
        )
    held = memory.batch_at(np.arange(memory.ring.written)).map(lambda field: field[0])
    assert (
        set(zip(map(bytes, held.obs), held.action, map(bytes, held.next_obs), held.terminated, strict=True)) == wanted
    )
    assert (held.reward == 3).all() and session.algorithm.preprocess.normalizer.count == memory.ring.written


@pytest.mark.parametrize(
    ("name", "env", "keys"),
    [
        ("BC", {"name": "CartPole-v1", "frame_stack": 2}, {"net": RECURRENT}),
        ("TD3BC", {"name": "Pendulum-v1"}, {"meta": {"compile": True}}),
        ("IQL", {"name": "CartPole-v1"}, {"memory": {"name": "PrioritizedReplay"}, "num_critics": 3}),
        ("IQL", problem("GoalLine"), {"memory": {"name": "HindsightReplay"}, "net": RECURRENT}),
        ("SoftActorCritic", {"name": "Pendulum-v1"}, {}),
    ],
)
@pytest.mark.sample(1)
def test_it_resumes_exactly(name, env, keys):
    assert_resumes_exactly(with_agent(small(name, env, **keys), dataset=logs(env, 3)))


@pytest.mark.parametrize(
    "env",
    [problem("Workshop", mask="dict"), problem("Told"), {"name": "MiniGrid-Empty-5x5-v0"}, {"name": "Pendulum-v1"}],
    ids=range(4),
)
@pytest.mark.sample(1)
def test_a_recording_opens_in_minari_and_can_be_cloned(env, capsys):
    slm_lab.run(small("PPO", env, frames=48, net={"gpu": False}), out="teacher")
    for out in ("root/mine-v1", "again"):
        assert call(capsys, "record", "teacher", "--episodes", 3, "--out", out, "--sample")[0] == 0
    episodes, again = list(minari.load_dataset("mine-v1")), list(minari.MinariDataset("again/data"))
    assert [str(one.actions) for one in episodes] == [str(one.actions) for one in again]
    assert len(episodes) == 3 and all(one.terminations[-1] != one.truncations[-1] for one in episodes)
    assert call(capsys, "record", "teacher", "--out", "again")[0] == 2
    status, _, messages = call(capsys, "run", write_spec(offline("BC", env, "again", frames=20)), "--out", "clone")
    assert (status, "lacks" in messages) == (0, False)
    assert "after 20 gradient steps on its dataset" in Path("clone/report.html").read_text()
    shutil.rmtree("again")
    policy = slm_lab.load_policy("clone")
    obs, info = (played := policy.make_env()).reset(seed=0)
    assert played.action_space.contains(policy(obs, info.get("action_mask")))


def test_a_recording_holds_what_its_run_reads_from_info(capsys):
    spec = small("DQN", problem("GoalLine", fee=1), memory={"name": "HindsightReplay", "info_keys": ["fee"]}, frames=4)
    slm_lab.run(spec, out="teacher")
    assert call(capsys, "record", "teacher", "--episodes", 2, "--out", "logs")[0] == 0
    ring = train(with_agent(spec, dataset="logs")).driver.learner.memory.ring
    assert ring.extras(np.array([0, 2]))["fee"].tolist() == [1, 2]


@pytest.mark.usefixtures("in_process")
def test_runs_on_rewritten_data_are_neither_pooled_nor_continued(capsys):
    for out, episodes in (("before", 2), ("after", 3)):
        shutil.rmtree("root", ignore_errors=True)
        slm_lab.run(offline("BC", "CartPole-v1", logs("CartPole-v1", episodes), frames=5), out=out)
    assert "dataset_digest" in call(capsys, "compare", "before", "after")[1]
    status, _, messages = call(capsys, "resume", "before", "--set", "meta.max_session=2", "--workers", 1)
    assert status and "has changed since" in messages


def test_observations_in_other_units_are_told_of():
    spec = offline("BC", "Pendulum-v1", logs("Pendulum-v1", 3, spoil=put("observations", (3, 0), 50)))
    assert "in episode 2 of the dataset, observations holds 50, outside" in str(make_plan(checked(spec)).notices)
    rescaled = [{"name": "RescaleObservation", "kwargs": {"min_obs": 0.0, "max_obs": 1.0}}]
    with pytest.raises(InputError, match=r"space of observations is Box.*not the environment's Box\(0.0, 1.0"):
        checked(offline("BC", {"name": "Pendulum-v1", "wrappers": rescaled}, "own/logs-v0"))


def put(field, place, value):
    return lambda fields: fields[field].__setitem__(place, value)


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (put("observations", (3, 1), np.nan), "observations is NaN or infinite at step 3"),
        (put("rewards", 4, np.inf), "rewards is NaN or infinite at step 4"),
        (put("actions", 5, 2.5), "the action is outside the environment's bounds at step 5"),
        (put("terminations", 6, True), "terminations is true at step 6"),
        (
            lambda fields: fields.update(observations=fields["observations"][1:]),
            r"observations has the shape \(200, 3\)",
        ),
    ],
)
def test_a_fault_names_its_episode_and_field(spoil, told):
    with pytest.raises(InputError, match=f"agent.dataset: in episode 2 of .*, {told}"):
        checked(offline("BC", "Pendulum-v1", logs("Pendulum-v1", 3, spoil=spoil)))


def test_other_spaces_a_cut_file_and_named_code_are_refused():
    dataset, data = logs("CartPole-v1"), Path("root/own/logs-v0/data")
    with pytest.raises(InputError, match=r"in episode 0 of .*, observations has the shape"):
        checked(offline("BC", "Acrobot-v1", dataset))
    with pytest.raises(InputError, match=r"max_size: must be at least \d+, to hold the dataset"):
        checked(offline("DQN", "CartPole-v1", dataset, memory={"max_size": 20}))
    with pytest.raises(InputError, match="normalize_reward: true cannot be combined with a dataset"):
        checked(offline("IQL", {"name": "CartPole-v1", "normalize_reward": True}, dataset))
    with pytest.raises(InputError, match="PPO has no replay"):
        checked(offline("PPO", "CartPole-v1", dataset))
    (data / "main_data.hdf5").write_bytes((data / "main_data.hdf5").read_bytes()[:20_000])
    with pytest.raises(InputError, match=r"episode 0 of .* main_data\.hdf5 may be cut short"):
        checked(offline("BC", "CartPole-v1", dataset))
    Path("trap.py").write_text("open('sprung', 'w')")
    metadata = json.loads((data / "metadata.json").read_text())
    metadata["env_spec"] = gym.envs.registration.EnvSpec("Trap-v0", "trap:Trap").to_json()
    del metadata["action_space"]
    (data / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=r"has no action_space\. Minari would import"):
        checked(offline("BC", "CartPole-v1", dataset))
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("dataset", "told"),
    [(None, "is required: BC learns only from logged data"), ("D4RL/door/human-v2", "does not download datasets")],
)
def test_a_missing_dataset_is_refused(dataset, told):
    with pytest.raises(InputError, match=told):
        checked(offline("BC", "CartPole-v1", dataset))
    assert not Path("root").exists()


def test_jpeg_frames_are_refused_and_can_be_written_out_again():
    from minari.data_collector import EpisodeBuffer

    env = problem("Dots")
    with pytest.raises(InputError, match=r"observations as JPEG.*jpeg_encoding=False"):
        checked(offline("BC", env, logs(env)))

    old = minari.load_dataset("own/logs-v0")
    episodes = [EpisodeBuffer(**episode) for episode in old.storage.get_episodes(range(len(old)))]
    spaces = {"observation_space": old.observation_space, "action_space": old.action_space}
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("own/raw-v0", episodes, **spaces, jpeg_encoding=False)
    checked(offline("BC", env, "own/raw-v0"))
