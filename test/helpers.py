"""Short ways to write a spec, train it in this process, and run the command line."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from slm_lab.algorithm import ALGORITHMS
from slm_lab.build import make_plan
from slm_lab.build.factories import make_algorithm
from slm_lab.build.resolve import resolve
from slm_lab.cli import main
from slm_lab.runs.folder import RunFolder
from slm_lab.session import LiveSession, SessionConfig
from slm_lab.spec.raw import load_raw_spec

HERE = Path(__file__).parent
ISOLATED = [name for name, stats in psutil.net_if_stats().items() if stats.isup] == ["lo"]
OFFLINE = ["BC", "TD3BC", "IQL"]
# Those that learn by playing an environment of one agent. The others have tests of their own.
LEARNERS = [name for name, cls in ALGORITHMS.items() if cls.has_nets and name not in (*OFFLINE, "MAPPO")]
RAW = {"normalize_obs": False, "normalize_reward": False}  # in `env`, for known answers in the task's own units
RECURRENT = {"type": "RecurrentNet", "fc_hid_layers": [], "rnn_hidden_size": 16, "seq_len": 12}


def probe(name, **kwargs):
    return {"name": f"{HERE / 'probes.py'}:{name}", "kwargs": kwargs}


def batched(name, **kwargs):
    return {"name": f"{HERE / 'batched_probes.py'}:{name}", "kwargs": kwargs}


def problem(name, **kwargs):
    return {"name": f"{HERE / 'problem_probes.py'}:{name}", "kwargs": kwargs}


def game(name, **kwargs):
    return {"name": in_games(name), "kwargs": kwargs}


def in_games(name):
    return f"{HERE / 'game_probes.py'}:{name}"


def with_agent(spec, **blocks):
    spec["test"]["agent"] |= blocks
    return spec


def mishap(name, **kwargs):
    return {"name": f"{HERE / 'mishaps.py'}:{name}", "kwargs": kwargs}


def spec_of(algorithm, env="CartPole-v1", *, net=None, memory=None, meta=None, frames=2000, **keys):
    """`keys` go in the algorithm block. The environment is not played first: many a probe counts its steps.

    There are no early rows, which would drain the meter that many a test reads.
    """
    usual = {"random_seed": 1, "compile": False, "eval_frequency": 0, "log_frequency": 10_000, "check_env": False}
    blocks = {"algorithm": {"name": algorithm, **keys}, "net": net, "memory": memory}
    return {
        "test": {
            "agent": {name: block for name, block in blocks.items() if block},
            "env": {"max_frame": frames} | ({"name": env} if isinstance(env, str) else env),
            "meta": usual | (meta or {}),
        }
    }


def checked(spec, sets=(), name=None):
    resolved = resolve(load_raw_spec(spec, name, sets=sets))
    make_plan(resolved)
    return resolved


def start(spec, seed=1):
    resolved = checked(spec)
    folder = RunFolder.create(resolved.name, tempfile.mkdtemp(dir="."))
    plan = make_plan(resolved)
    return LiveSession(resolved, folder, SessionConfig(0, 0, seed, plan.compiled, plan.cuda))


def train(spec, seed=1):
    session = start(spec, seed)
    session.advance(session.spec.env.max_frame)
    return session


def score(session):
    return np.mean(
        [episode.score for episode in session.evaluator.evaluate(session.policy, session.config.seed).episodes]
    )


def key_notices(spec):
    algorithm = make_algorithm(spec)
    return algorithm.keys.notices(algorithm.setup)


def batches_trained_on(session, frames):
    """Advance the session, and return a copy of each batch that its memory served."""
    memory, served = session.driver.learner.memory, []
    sample = memory.sample

    def spy(*args, **kwargs):
        batch = sample(*args, **kwargs)
        served.append(batch.map(torch.clone))
        return batch

    memory.sample = spy
    session.advance(frames)
    return served


def write_spec(spec, path="spec.json"):
    Path(path).write_text(json.dumps(spec))
    return str(path)


def command(*arguments):
    return [sys.executable, "-m", "slm_lab", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, **options)


def call(capsys, *arguments):
    """The command line, in this process: its exit status, output and messages."""
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    return ended.value.code, *capsys.readouterr()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]


def summary_of(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def digests(folder):
    return [[session["weights_digest"] for session in trial["sessions"]] for trial in summary_of(folder)["trials"]]
