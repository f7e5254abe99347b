"""Time against the count of agents, and memory against a dataset's size: python benchmark/growth.py

Each time is a median of three, with the two sizes taking turns. Run it on an otherwise idle machine.
"""

import tempfile
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
from gymnasium.spaces import Box
from overheads import command, timed
from workloads import CONSTANT_RATE, PLAIN_PPO, PLAIN_PPO_NET, RAW

import slm_lab
from slm_lab.data.writing import write_dataset

CROWD = Path(__file__).with_name("crowd.py")
CLONING = {
    "algorithm": {"name": "BC"},
    "memory": {"batch_size": 256},
    "net": CONSTANT_RATE | {"hid_layers": [256, 256]},
}


def step_seconds(algorithm, agents):
    agent = {"algorithm": {"name": algorithm, "time_horizon": 128} | PLAIN_PPO, "net": PLAIN_PPO_NET}
    env = {"name": f"{CROWD}:Crowd", "kwargs": {"count": agents}, "num_envs": 4, "max_frame": 4096} | RAW
    meta = {"compile": True, "random_seed": 1, "eval_episodes": 1, "check_env": False}
    with tempfile.TemporaryDirectory() as out:
        result = slm_lab.run({"crowd": {"agent": agent, "env": env, "meta": meta}}, out=out)
        return 1 / result.sessions_df.fps[0]


def megabytes(steps):
    """At the peak of a run, of which the arrays of `steps` of HalfCheetah are 96 bytes each."""
    rng, flags = np.random.default_rng(0), np.arange(1000) == 999
    fields = {"observations": (1001, 17), "actions": (1000, 6), "rewards": (1000,)}
    ends = {"terminations": flags & False, "truncations": flags}
    episodes = (
        {key: rng.random(shape, np.float32) for key, shape in fields.items()} | ends for _ in range(steps // 1000)
    )
    with tempfile.TemporaryDirectory() as folder:
        spaces = SimpleNamespace(observation_space=Box(-np.inf, np.inf, (17,)), action_space=Box(-1, 1, (6,)))
        write_dataset(logs := Path(folder, "logs"), spaces.observation_space, spaces.action_space, episodes, {})
        agent = CLONING | {"dataset": str(logs)}
        env = {"name": "HalfCheetah-v5", "max_frame": 100} | RAW
        spec = {"agent": agent, "env": env, "meta": {"eval_episodes": 1}}
        with command(spec, ["meta.compile=false"]) as (arguments, _):
            return timed(*arguments).megabytes


if __name__ == "__main__":
    for algorithm in ("PPO", "MAPPO"):
        few, many = map(median, zip(*([step_seconds(algorithm, n) for n in (3, 30)] for _ in range(3)), strict=True))
        print(f"| {algorithm} | {1e3 * few:.2f} ms | {1e3 * many:.2f} ms | {many / few:.1f}x |", flush=True)
    for steps in (20_000, 200_000, 2_000_000):
        print(f"| {steps:,} steps | {megabytes(steps):,.0f} MB |", flush=True)
