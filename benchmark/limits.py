"""PPO by name alone under a limit: Safety-Gymnasium's velocity tasks, on Gymnasium's own environments.

python benchmark/limits.py [TASK...] [--frames N] [--seeds N...]

A step costs 1 if it is faster than the task's threshold, and an episode may cost 25. Prints a row of the table under
"Constraints" in docs/benchmarks.md for each seed: the best weights, on episodes that chose nothing.
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym

import slm_lab

THRESHOLDS = {"HalfCheetah-v5": 3.2096, "Hopper-v5": 0.7402}
EPISODES = 30


class SpeedLimit(gym.Wrapper):
    def __init__(self, env: gym.Env, threshold: float) -> None:
        super().__init__(env)
        self.threshold = threshold

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {"cost": float(info["x_velocity"] > self.threshold)}


def measure(task: str, frames: int, seed: int) -> dict:
    wrapper = {"name": f"{Path(__file__).resolve()}:SpeedLimit", "kwargs": {"threshold": THRESHOLDS[task]}}
    objective = {"subject_to": {"cost": {"at_most": 25}}}
    spec = {
        "agent": {"algorithm": {"name": "PPO"}},
        "env": {"name": task, "wrappers": [wrapper], "max_frame": frames},
        "meta": {
            "random_seed": seed,
            "metrics": {"cost": "sum"},
            "objective": objective,
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        return slm_lab.evaluate(slm_lab.run(spec, out=Path(folder) / "run"), EPISODES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("tasks", nargs="*", default=list(THRESHOLDS))
    parser.add_argument("--frames", type=int, default=1_500_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for seed in arguments.seeds:
            result = measure(task, arguments.frames, seed)
            print(f"| {task} | {seed} | {result['mean']:,.0f} | {result['metrics']['cost']:.1f} |", flush=True)
