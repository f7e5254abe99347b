"""The loop that plays whole episodes, with environments that misbehave."""

from pathlib import Path

import numpy as np
import pytest
from helpers import call, spec_of, start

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
