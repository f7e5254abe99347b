"""The score table, from the shipped specs on seeds that tuning never used: python benchmark/scores.py [SPEC...]

Runs are kept under data/scores/, so this can be stopped and started again. Delete a spec's run after changing the spec.
Results go to benchmark/scores.csv.
"""

import argparse
import csv
from pathlib import Path

import slm_lab
from slm_lab.lib.stats import mean_interval
from slm_lab.spec.raw import shipped_files, specs_in
from slm_lab.spec.text.reader import read_file

TABLE = Path(__file__).with_name("scores.csv")
RUNS = Path(__file__).parents[1] / "data/scores"
SEED = 30_000
# A spec that was retuned after its score was seen needs seeds that have chosen nothing.
OWN_SEEDS = dict.fromkeys(
    [
        "ppo_hopper",
        "ppo_cartpole_no_velocity",
        "rainbow_cartpole",
        "ppo_doorkey",
        "ppo_rnd_mountaincar",
        "qrdqn_acrobot",
    ],
    40_000,
)
# The number of seeds, by the end of a spec's name.
TASKS = {
    "cartpole": 5,
    "acrobot": 5,
    "pendulum": 5,
    "cartpole_no_velocity": 5,
    "pendulum_no_velocity": 5,
    "lunar": 3,
    "halfcheetah": 3,
    "hopper": 3,
    "minatar_breakout": 3,
    "repeat_easy": 3,
    "repeat_medium": 3,
    "fetch_reach": 3,
    "bit_flip": 5,
    "doorkey": 5,
    "mountaincar": 5,
    "spread": 3,
}
BY_SUCCESS = ("fetch_reach", "bit_flip")  # scored by the share of episodes that reach their goal
AT_MOST_ONE = (*BY_SUCCESS, "repeat_easy", "repeat_medium", "doorkey")  # whose scores get three decimals


def scored_specs():
    files = [
        path
        for path in shipped_files()
        if path.stem not in ("atari", "demo", "lag", "mujoco", "offline", "search", "tensor")
    ]
    named = [(name, path) for path in files for name in specs_in(read_file(path), path.stem)]
    return {name: (path, task) for task in TASKS for name, path in named if name.endswith(f"_{task}")}


def score(name, path, task, workers):
    seeds = TASKS[task]
    seed = OWN_SEEDS.get(name, SEED)
    sets = [f"meta.random_seed={seed}", f"meta.max_session={seeds}", "meta.eval_episodes=30", "meta.eval_frequency=0"]
    started = (RUNS / name / "summary.json").exists()
    mode, out = (f"train@{RUNS / name}", None) if started else ("train", RUNS / name)
    result = slm_lab.run(path, name, mode, out, sets=sets, workers=workers)
    sessions = result.sessions_df
    digits = 3 if task in AT_MOST_ONE else 1
    scores = sessions.eval_return
    training = sessions.train_return
    if task in BY_SUCCESS:
        scores, training = (
            table.groupby("session")["info.is_success"].last() for table in (result.eval_df, result.train_df)
        )
    mean, low, high = mean_interval(scores)
    figures = {"mean": mean, "low": low, "high": high, "training_average": training.mean()}
    return {
        "spec": name,
        "frames": sessions.frames.min(),
        **{key: f"{value:.{digits}f}" for key, value in figures.items()},
        "returns": " ".join(f"{value:.{digits}f}" for value in scores),
    }


if __name__ == "__main__":
    specs = scored_specs()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SPEC", help=f"default: all of {', '.join(specs)}")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    if unknown := set(options.names) - set(specs):
        parser.error(f"no such spec: {unknown.pop()}")
    for name in options.names or specs:
        row = score(name, *specs[name], options.workers)
        print(*row.values(), flush=True)
        rows = {old["spec"]: old for old in csv.DictReader(TABLE.read_text().splitlines())} if TABLE.exists() else {}
        with TABLE.open("w", newline="") as file:
            writer = csv.DictWriter(file, row, lineterminator="\n")
            writer.writeheader()
            writer.writerows((rows | {name: row})[one] for one in specs if one in rows or one == name)
