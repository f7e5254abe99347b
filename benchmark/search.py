"""The shipped search with and without early stopping, and the overhead of a trial: python benchmark/search.py [PART]"""

import argparse
import tempfile
import time

import slm_lab
from slm_lab.report.search.words import search_outcome

NOTHING_TO_TRAIN = {
    "agent": {"algorithm": {"name": "PPO", "time_horizon": 8, "training_epoch": 1}},
    "env": {"name": "CartPole-v1", "max_frame": 8},
    "meta": {"random_seed": 1, "compile": True, "eval_episodes": 1, "search_confirm": {"trials": 0}},
    "search": {"agent.algorithm.gamma__uniform": [0.9, 0.999], "agent.net.optim_spec.lr__loguniform": [1e-4, 1e-2]},
}


def timed(spec, name, sets, workers=None):
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        summary = slm_lab.run(spec, name, "search", out, sets=sets, workers=workers).folder.read_summary()
        return time.perf_counter() - start, summary


def solve():
    for label, sets in ("with early stopping", []), ("without", ["meta.search_scheduler=null"]):
        seconds, summary = timed("search.json", "ppo_search", ["meta.random_seed=1", *sets])
        frames = sum(session.frames for trial in summary.trials for session in trial.sessions)
        unsearched = next(one.mean for one in summary.verdict.candidates if one.trial is None)
        print(f"{label}: {seconds:.0f} s, {frames:,} frames in trials. {search_outcome(summary)}")
        print(f"  The unsearched spec scores {unsearched:.1f}.", flush=True)


def overhead():
    """Trials of one tiny update, on one worker. Starting it and writing the report are counted too."""
    timed({"warm": NOTHING_TO_TRAIN}, None, ["meta.max_trial=1"], workers=1)  # fills the cache of builds
    for trials in (20, 200):
        seconds, _ = timed({"overhead": NOTHING_TO_TRAIN}, None, [f"meta.max_trial={trials}"], workers=1)
        print(f"{trials} trials: {seconds / trials:.2f} s each", flush=True)


if __name__ == "__main__":
    parts = {"solve": solve, "overhead": overhead}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        parts[name]()
