"""Estimates from logs, against simulators that the estimator never sees.

python benchmark/estimates.py [TASK...] [--seed N]

Each task's noisy rules write a table. Other rules, and learners by their names alone, are run on that table with no
environment, and then played. Prints each policy's figures, and a row of the table under "Estimates from logs" in
docs/benchmarks.md.
"""

import argparse
import inspect
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import estimate_tasks
import gymnasium as gym
import numpy as np
import pandas as pd
from estimate_tasks import TASKS, Task
from scipy import stats

import slm_lab
from slm_lab.report.logged import gap_to_logs
from slm_lab.runs.samples import policy_sample
from slm_lab.runs.summary import LogEstimate

LOGGED_EPISODES = 300
PLAYED_EPISODES = 1000
GRADIENT_STEPS = 5000


class Row(NamedTuple):
    true: float
    mean: float
    is_covered: bool
    is_called_better: bool


def steps_of(env: gym.Env, act, seed: int):
    obs, _ = env.reset(seed=seed)
    while True:
        action = act(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        yield obs, action, reward, terminated
        if terminated or truncated:
            return
        obs = next_obs


def noisy(task: Task, space: gym.Space, rng: np.random.Generator, settings, obs):
    action = task.rule(obs, *settings)
    if isinstance(space, gym.spaces.Discrete):
        return int(rng.integers(space.n)) if rng.random() < task.noise else action
    return np.clip(action + rng.normal(0, task.noise, 1), space.low, space.high)


def write_logs(task: Task, env: gym.Env, path: Path, seed: int) -> tuple[dict, float]:
    """Returns the block that names the table, and the mean return of all its episodes."""
    rng = np.random.default_rng(seed)
    rows = []
    for episode in range(LOGGED_EPISODES):
        act = partial(noisy, task, env.action_space, rng, task.logged(rng))
        for obs, action, reward, ended in steps_of(env, act, int(rng.integers(2**31))):
            rows.append([episode, *obs, np.ravel(action)[0], reward, ended])
    obs_names = [f"x{i}" for i in range(env.observation_space.shape[0])]
    table = pd.DataFrame(rows, columns=["episode", *obs_names, "action", "reward", "ended"])
    table.to_csv(path, index=False)
    block = {"table": str(path), "episode": "episode", "obs": obs_names, "action": "action", "reward": "reward"}
    block |= {"terminated": "ended", "discrete": isinstance(env.action_space, gym.spaces.Discrete)}
    return block, table.reward.sum() / LOGGED_EPISODES


def algorithms(task: Task, is_discrete: bool) -> list[dict]:
    rule = f"{estimate_tasks.__file__}:{task.rule.__name__}"
    names = list(inspect.signature(task.rule).parameters)[1:]
    rules = [
        {"name": "Scripted", "policy": rule, "kwargs": dict(zip(names, each, strict=True))} for each in task.judged
    ]
    return rules + [{"name": name} for name in ("BC", "IQL", *([] if is_discrete else ["TD3BC"]))]


def measure(name: str, folder: Path, seed: int) -> str:
    task = TASKS[name]
    env = task.make()
    dataset, logged = write_logs(task, env, folder / "logs.csv", seed)
    policies = algorithms(task, dataset["discrete"])
    rows = []
    for number, algorithm in enumerate(policies):
        spec = {"agent": {"algorithm": algorithm, "dataset": dataset}, "env": {"max_frame": GRADIENT_STEPS}}
        run = slm_lab.run(spec | {"meta": {"random_seed": seed}}, mode="dev", out=folder / str(number))
        figures = slm_lab.evaluate(run)
        policy = partial(task.rule, **algorithm["kwargs"]) if "kwargs" in algorithm else slm_lab.load_policy(run)
        true = np.mean([sum(step[2] for step in steps_of(env, policy, i)) for i in range(PLAYED_EPISODES)])
        said = figures["refusal"] or np.round([figures["mean"], *figures["interval"]], 1)
        print(f"{name}, logs {logged:.1f}: {algorithm.get('kwargs', algorithm['name'])} {true:.1f}, {said}", flush=True)
        if not figures["refusal"]:
            gap = gap_to_logs(policy_sample(figures["returns"], {}, "return"), LogEstimate.model_validate(figures))
            low, high = figures["interval"]
            rows.append(Row(true, figures["mean"], low <= true <= high, gap.is_shown and gap.mean > 0))

    true, means, covered, called_better = map(np.array, zip(*rows, strict=True))
    cells = [
        f"{len(rows)} of {len(policies)}",
        f"{stats.spearmanr(true, means).statistic:.2f}",
        f"{np.median(abs(means - true)) / np.ptp(true):.0%} and {abs(means - true).max() / np.ptp(true):.0%}",
        f"{covered.sum()} of {len(rows)}",
        f"{(called_better & (true < logged)).sum()} of {(true < logged).sum()}",
    ]
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.tasks:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(name, Path(folder), arguments.seed), flush=True)
