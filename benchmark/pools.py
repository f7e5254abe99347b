"""PPO on EnvPool, beside the same spec on the usual stepping: python benchmark/pools.py

Both have 16 environments and two cores, and alternate. The median of three counts. Beside EnvPool's two threads stand
ALE's two threads for Pong, and the better of one process and two for HalfCheetah.
"""

import tempfile
import time
from statistics import median

from workloads import CHEETAH_NET, RAW, ppo

from slm_lab.build.resolve import resolve
from slm_lab.process.machine import keep_freed_memory
from slm_lab.runs.folder import RunFolder
from slm_lab.session import LiveSession, SessionConfig
from slm_lab.spec.raw import load_raw_spec

ROUND = 16 * 128
CHEETAH, PONG = ppo(128, 256, 10, **CHEETAH_NET), ppo(128, 256, 4)
# The agent, the timed rounds, and the environment blocks, with EnvPool's first.
WORK = {
    "HalfCheetah": (
        CHEETAH,
        10,
        [{"name": "envpool/HalfCheetah-v5"}, {"name": "HalfCheetah-v5"}, {"name": "HalfCheetah-v5", "subprocesses": 2}],
    ),
    "Pong": (PONG, 1, [{"name": "envpool/Pong-v5"}, {"name": "PongNoFrameskip-v4"}]),
}


def started(agent, env, out):
    meta = {"eval_frequency": 0, "search_resources": {"cpu": 2}}
    env = env | RAW | {"num_envs": 16, "max_frame": 10**6}
    spec = resolve(load_raw_spec({"pool": {"agent": agent, "env": env, "meta": meta}}))
    session = LiveSession(
        spec, RunFolder.create("pool", tempfile.mkdtemp(dir=out)), SessionConfig(0, 0, 1, True, False)
    )
    session.advance(ROUND)
    return session


def rates(session, frames):
    """Frames a second in all, and while collecting."""
    start, updating = time.perf_counter(), session.driver.update_seconds
    session.advance(session.frame + frames)
    seconds = time.perf_counter() - start
    return frames / seconds, frames / (seconds - session.driver.update_seconds + updating)


if __name__ == "__main__":
    keep_freed_memory()
    print("| Task | EnvPool | The usual stepping | Gain | In collection alone |\n|---|--:|--:|--:|--:|")
    for name, (agent, rounds, envs) in WORK.items():
        with tempfile.TemporaryDirectory() as out:
            sessions = [started(agent, env, out) for env in envs]
            turns = [[rates(session, rounds * ROUND) for session in sessions] for _ in range(3)]
            for session in sessions:
                session.close()
        pool, *others = ([median(turn[i][kind] for turn in turns) for kind in (0, 1)] for i in range(len(envs)))
        usual = max(others)
        gains = " | ".join(f"{ours / theirs:.2f}x" for ours, theirs in zip(pool, usual, strict=True))
        print(f"| {name} | {pool[0]:,.0f} | {usual[0]:,.0f} | {gains} |", flush=True)
