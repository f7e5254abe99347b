"""The loop that plays whole episodes, with environments that misbehave."""

import json
import resource
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import call, command, spec_of, start, wait_until

import slm_lab
from slm_lab.lib.errors import RunError

TASKS = """
import gymnasium as gym
import numpy as np


class Doubling(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, sees=0.0):
        self.sees = sees

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        action *= 2
        self.steps += 1
        return np.full(1, self.sees, np.float32), float(action[0]), self.steps == 3, False, {}


def act(obs):
    return [0.25]
"""


@pytest.fixture(autouse=True)
def tasks():
    Path("tasks.py").write_text(TASKS)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(("algorithm", "keys"), [("Random", {}), ("Scripted", {"policy": "tasks.py:act"})])
def test_a_recording_holds_the_actions_as_they_were_chosen(algorithm, keys, capsys):
    minari = pytest.importorskip("minari")
    slm_lab.run(spec_of(algorithm, "tasks.py:Doubling", frames=6, **keys), out="run")
    assert call(capsys, "record", "run", "--episodes", 1, "--out", "logs")[0] == 0
    (episode,) = minari.MinariDataset("logs/data")
    np.testing.assert_allclose(2 * episode.actions[:, 0], episode.rewards)


def test_a_rule_is_not_scored_on_observations_that_are_nan():
    session = start(spec_of("Scripted", "tasks.py:Doubling", policy="tasks.py:act"))
    session.evaluator.spec.env.kwargs["sees"] = float("nan")
    with pytest.raises(RunError, match=r"the observation is NaN in evaluation episode 0 .* after 1 steps"):
        session.evaluator.evaluate(session.policy, 0)


@pytest.mark.parametrize("options", [["--on", "test", "--seed", 3], ["--on", "eval", "--sample"]])
def test_record_plays_the_episodes_that_eval_does_and_keeps_their_metrics(options, capsys):
    minari = pytest.importorskip("minari")
    meta = {"metrics": {"speed": {"path": "x_velocity"}}, "test_env": {"max_t": 7}, "eval_episodes": 1}
    pytest.importorskip("mujoco")
    slm_lab.run(spec_of("PPO", {"name": "Swimmer-v5", "max_t": 5}, frames=5, meta=meta), mode="dev", out="run")
    measured = json.loads(call(capsys, "eval", "run", "--episodes", 12, "--json", *options)[1])
    assert call(capsys, "record", "run", "--episodes", 12, "--out", "logs", *options)[0] == 0
    episodes = list(minari.MinariDataset("logs/data"))
    assert [episode.rewards.sum() for episode in episodes] == pytest.approx(measured["returns"])
    assert np.mean([episode.infos["speed"].sum() for episode in episodes]) == pytest.approx(
        measured["metrics"]["speed"]
    )


@pytest.mark.parametrize("event", ["a limit on files", "SIGTERM"])
@pytest.mark.sample(1)
def test_a_recording_that_cannot_finish_says_so_once_and_leaves_nothing(event):
    pytest.importorskip("minari")
    slm_lab.run(spec_of("Random", frames=5), mode="dev", out="run")
    Path("logs").mkdir()
    limit = None if event == "SIGTERM" else partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200_000, 200_000))
    words = command("record", "run", "--episodes", 10**6, "--out", "logs/new")
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, preexec_fn=limit) as recording:
        if event == "SIGTERM":
            wait_until(lambda: list(Path("logs").rglob("*.hdf5")))
            recording.terminate()
        said = recording.communicate(timeout=200)[1]
    assert (recording.returncode, len(said.splitlines()), list(Path("logs").iterdir())) == (1, 1, []), said
