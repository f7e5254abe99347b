"""Each learner by its name alone, beside Stable-Baselines3's defaults: python benchmark/defaults.py [LEARNER...]

It trains what defaults.csv lacks, adds each run to that file, and prints the scores. suite.py has the tasks.
"""

import argparse
import csv
import logging
import tempfile
from pathlib import Path

import pandas as pd
import torch
from suite import HELD_OUT, TASKS, TUNING

import slm_lab
from slm_lab.build.resolve import resolve
from slm_lab.spec.raw import load_raw_spec

RESULTS = Path(__file__).with_name("defaults.csv")
COLUMNS = ["learner", "task", "frames", "seed", "return"]
LEARNERS = ["PPO", "DoubleDQN", "SAC", "auto", "sb3:PPO", "sb3:DQN", "sb3:SAC"]
FIRST_SEED = 101  # tuning used seeds below 100


def takes(learner, task):
    return not learner.endswith("SAC" if task.discrete else "DQN")


def same_run(learner, task):
    """Returns the learner whose runs are this one's: DoubleDQN where `auto` chooses it."""
    if learner == "auto" and resolve(load_raw_spec(spec_for(learner, task, task.few_frames, 0))).label == "DoubleDQN":
        return "DoubleDQN"
    return learner


def budget(learner, task):
    return task.frames if learner.endswith("PPO") else task.few_frames


def spec_for(learner, task, frames, seed):
    body = {"env": {"name": task.name_in_spec, "max_frame": frames}, "meta": {"random_seed": seed, "eval_frequency": 0}}
    if learner != "auto":
        body["agent"] = {"algorithm": {"name": learner}}
    return {"suite": body}


def train_ours(learner, task, frames, seed):
    with tempfile.TemporaryDirectory() as out:
        slm_lab.run(spec_for(learner, task, frames, seed), out=out, workers=1)
        return slm_lab.load_policy(out, best=False)


def train_sb3(learner, task, frames, seed):
    import stable_baselines3

    model = getattr(stable_baselines3, learner.removeprefix("sb3:"))("MlpPolicy", task.make(), seed=seed, device="cpu")
    model.learn(frames)
    return lambda obs, _: model.predict(obs, deterministic=True)[0][()]


def measure(learner, name, seed):
    task = TASKS[name]
    frames = budget(learner, task)
    train = train_sb3 if learner.startswith("sb3:") else train_ours
    policy = train(learner, task, frames, seed)
    row = [learner, name, frames, seed, f"{task.play(policy):.6g}"]
    print(*row, flush=True)
    with RESULTS.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(row)


def print_scores(names):
    runs = pd.read_csv(RESULTS)
    runs = runs[runs.task.isin(names)]
    runs["score"] = [TASKS[run["task"]].score(run["return"], run["frames"]) for run in runs.to_dict("records")]
    table = runs.pivot_table("score", "task", "learner").reindex(index=names, columns=LEARNERS)
    table["auto"] = [table.loc[name, same_run("auto", TASKS[name])] for name in names]
    table.loc["Mean"] = table.mean()
    print(table.to_string(float_format="{:.2f}".format, na_rep=""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", metavar="LEARNER", help=f"default: {', '.join(LEARNERS)}")
    parser.add_argument("--half", choices=["held-out", "tuning"], default="held-out")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="in place of a half")
    parser.add_argument("--seeds", type=int, default=3, help="0 only prints")
    options = parser.parse_args()
    logging.getLogger("slm_lab").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    if not RESULTS.exists():
        RESULTS.write_text(",".join(COLUMNS) + "\n")
    names = options.tasks or list(HELD_OUT if options.half == "held-out" else TUNING)
    for seed in range(FIRST_SEED, FIRST_SEED + options.seeds):
        for learner in options.learners or LEARNERS:
            for name in names:
                done = set(pd.read_csv(RESULTS)[["learner", "task", "seed"]].itertuples(index=False, name=None))
                trained = same_run(learner, TASKS[name])
                if takes(trained, TASKS[name]) and (trained, name, seed) not in done:
                    measure(trained, name, seed)
    print_scores(names)
