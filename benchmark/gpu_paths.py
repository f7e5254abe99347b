"""One case of `gpu.py paths`, run in one way: python benchmark/gpu_paths.py CASE WAY

It prints its frames a second and the digest of its weights. Every way resumes from a checkpoint near the end.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
from gymnasium.spaces import Box, Discrete
from workloads import DQN, RAW, SAC, ppo

from slm_lab.build import make_plan
from slm_lab.build.resolve import resolve
from slm_lab.extend import TensorEnv
from slm_lab.lib.notices import listening
from slm_lab.runs.folder import RunFolder
from slm_lab.session import LiveSession, SessionConfig
from slm_lab.spec.raw import load_raw_spec


class Exact(TensorEnv):
    """A walk in whole numbers that draws nothing, so that it gives the same bits on any device."""

    observation_space = Box(-64, 64, (2,))
    action_space = Discrete(3)
    max_t = 20

    def reset(self, count, generator):
        place = torch.arange(count, device=generator.device) % 7 - 3
        return torch.stack([place, 0 * place], 1)

    def step(self, state, action, generator):
        place = state[:, 0] + action - 1
        return torch.stack([place, state[:, 1] + 1], 1), 2 - place.abs(), place.abs() > 4

    def action_mask(self, state):
        return torch.arange(3, device=state.device) != state[:, 1:] % 5


class Case(NamedTuple):
    agent: dict
    env: dict
    warm_up: int  # frames, which cover the captures
    frames: int  # timed
    twins: dict  # for each way, the one whose weights it must equal, if any


ROLLOUT = 4096 * 32
PRIORITIES = {"name": "PrioritizedReplay", "batch_size": 32, "max_size": 1000}
CASES = {
    "ppo-exact": Case(
        ppo(32, 2048, 2),
        {"name": f"{Path(__file__).resolve()}:Exact", "num_envs": 256},
        5 * 256 * 32,
        10 * 256 * 32,
        {"plain": None, "env": "plain", "env+graphs": "plain"},
    ),
    # A GPU draws other starts than the host, so here only the two ways with `env` can be equal.
    "ppo-cartpole-4096": Case(
        ppo(32, ROLLOUT // 8, 4),
        {"name": "tensor/CartPole-v1", "num_envs": 4096},
        5 * ROLLOUT,
        15 * ROLLOUT,
        {"plain": None, "graphs": "plain", "env": None, "env+graphs": "env"},
    ),
    "sac-pendulum": Case(
        SAC,
        {"name": "Pendulum-v1"},
        120,
        300,
        {"plain": None, "graphs": "plain", "replay": "plain", "replay+graphs": "plain"},
    ),
    "dqn-pong": Case(
        {"algorithm": DQN["algorithm"] | {"num_step_returns": 3}, "memory": PRIORITIES},
        {"name": "PongNoFrameskip-v4", "num_envs": 4},
        200,
        1200,
        {"plain": None, "replay": "plain", "replay+graphs": "plain"},
    ),
}


def measure(case, way):
    parts = way.split("+")
    meta = {"random_seed": 1, "eval_frequency": 0, "log_frequency": 10**9, "check_env": False}
    meta |= {"cuda_graphs": "graphs" in parts, "on_gpu": [part for part in parts if part in ("env", "replay")]}
    body = {"agent": case.agent, "env": RAW | case.env | {"max_frame": 10**7}, "meta": meta}
    spec = resolve(load_raw_spec({"paths": body}, sets=["agent.net.gpu=true"]))
    assert make_plan(spec).cuda, "there is no GPU"
    end = case.warm_up + case.frames
    notices = []
    with tempfile.TemporaryDirectory() as out, listening(notices.append):
        session = LiveSession(spec, RunFolder.create("paths", out), SessionConfig(0, 0, 1, False, True))
        session.advance(case.warm_up)  # whose summary waits for the GPU
        start = time.perf_counter()
        session.advance(end)
        seconds = time.perf_counter() - start
        session.save()
        session.close()
        session = LiveSession(spec, session.folder, session.config)
        digest = session.advance(end + case.warm_up).weights_digest
        session.close()
    uncaptured = [notice.text for notice in notices if "without a CUDA graph" in notice.text]
    return {"fps": case.frames / seconds, "digest": digest, "uncaptured": uncaptured}


if __name__ == "__main__":
    torch.backends.cudnn.deterministic = True  # or no two runs of a convolution need be equal
    print(json.dumps(measure(CASES[sys.argv[1]], sys.argv[2])))
