"""Kill a run over and over, resume it each time, and compare it with one never stopped: python benchmark/kills.py

Every other kill waits for a save to be under way. Kills go to the parent, or to its worker and then to it.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

AGENTS = {
    "ppo-lstm": {"algorithm": {"name": "PPO"}, "net": {"type": "RecurrentNet", "cell_type": "LSTM"}},
    "dqn-prioritised": {
        "algorithm": {"name": "DQN", "num_step_returns": 3},
        "memory": {"name": "PrioritizedReplay", "max_size": 5000},
    },
}
LAB = [sys.executable, "-m", "slm_lab"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def outcome(folder):
    (session,) = json.loads((folder / "summary.json").read_text())["trials"][0]["sessions"]
    rows = pd.read_csv(next(folder.glob("info/*df_train.csv"))).drop(columns=["fps", "wall_t"])
    return session["status"], session["weights_digest"], rows.to_csv()


def kill_once(command, folder, during_a_save, rng):
    """Returns whether a save was cut short, or None if the run finished first."""
    model, launched = folder / "model", time.time()
    with subprocess.Popen(command, **QUIET) as run:

        def wait_for(condition):
            while run.poll() is None and not condition():
                time.sleep(0.0002)

        def saved_since_launch():
            try:
                return any(path.stat().st_mtime > launched for path in model.glob("*checkpoint.pt"))
            except FileNotFoundError:
                return False

        wait_for(saved_since_launch)
        time.sleep(rng.uniform(0, 0.05))
        wait_for(lambda: not during_a_save or any(model.glob(".*.partial")))
        if run.poll() is not None:
            return None
        parent = psutil.Process(run.pid)
        workers = parent.children()
        if workers and (during_a_save or rng.random() < 0.5):
            workers[0].kill()
        parent.kill()  # or it would retry the session, and run to its end
    psutil.wait_procs(workers, timeout=0.2)
    return any(model.glob(".*.partial"))


def stress(name, kills, scratch, rng):
    meta = {"random_seed": 1, "compile": True, "checkpoint_frequency": 200, "log_frequency": 500, "eval_episodes": 2}
    spec = scratch / f"{name}.json"
    env = {"name": "CartPole-v1", "num_envs": 2, "max_frame": 1200 * kills, "normalize_obs": True}
    spec.write_text(json.dumps({name: {"agent": AGENTS[name], "env": env, "meta": meta}}))
    straight, broken = scratch / f"{name}-straight", scratch / f"{name}-broken"
    subprocess.run([*LAB, "run", spec, "--out", straight], check=True, **QUIET)
    made = []
    while len(made) < kills:
        command = [*LAB, "resume", broken] if made else [*LAB, "run", spec, "--out", broken]
        if (cut_short := kill_once(command, broken, len(made) % 2 == 1, rng)) is None:
            break
        made.append(cut_short)
    subprocess.run([*LAB, "resume", broken], check=True, **QUIET)
    same = outcome(broken) == outcome(straight)
    print(f"{name}: {len(made)} kills, {sum(made)} during a save; weights and rows {'identical' if same else 'DIFFER'}")
    return same and len(made) == kills


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rng = random.Random(options.seed)
        passed = [stress(name, options.kills // len(AGENTS), Path(scratch), rng) for name in AGENTS]
    sys.exit(not all(passed))
