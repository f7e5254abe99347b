"""How often the findings name the true cause: python benchmark/diagnoses.py SET [--keep DIR]

Each problem is trained with the lab's defaults on several seeds, and once with each fault. The rules were written with
the set `tuning` in view. The set `fresh` has other tasks, other sizes of fault and other seeds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import slm_lab

FAULTY = Path(__file__).with_name("faulty.py").resolve()
SEEDS = 5  # without a fault
LONGER = 4  # times the frames, in the run that shows what more training would gain
EPISODES = 50  # that score a run
ENOUGH = 0.8  # of the gain over random play
SHORT = 10_000
TOO_SHORT = "still_improving"


class Problem(NamedTuple):
    algorithm: str
    env: dict
    frames: int  # that it needs
    short: tuple[int, ...] = ()  # frames that cut it short
    hopeless: dict | None = None  # a task that never gives it a reward
    limit: float | None = None  # with a cost to minimise: a bound on the metric `limited` that a good policy keeps
    teacher: int | None = None  # offline: the problem whose policy plays the dataset

    @property
    def is_opposed(self):
        return self.env.get("kwargs", {}).get("opposed", False)

    @property
    def is_continuous(self):
        is_discrete = self.env.get("kwargs", {}).get("discrete", False)
        return self.env["name"].endswith(("Reach", "Dock", "Track")) and not is_discrete


class Sizes(NamedTuple):
    low_rate: float
    high_rate: float
    obs: float
    reward: float
    bonus: float
    seed: int


def stock(name, *wrappers, **kwargs):
    return {"name": name, "kwargs": kwargs, "wrappers": list(wrappers)}


def own(name, **kwargs):
    return {"name": f"{FAULTY}:{name}", "kwargs": kwargs}


def plant(name):
    return {"name": f"{FAULTY.with_name('plants.py')}:{name}"}


LAKE = stock("FrozenLake-v1", "FlattenObservation", is_slippery=False)
SETS = {
    "tuning": [
        Problem("PPO", stock("CartPole-v1"), 30_000, (3000, 6000, 10_000), stock("MountainCar-v0")),
        Problem("DoubleDQN", own("Catch"), 5000, (400, 1000), own("Catch", pays=False)),
        Problem("PPO", own("Reach", discrete=True), 10_000, (1000, 2000), own("Reach", discrete=True, sparse=1e-6)),
        Problem("SAC", own("Reach"), 4000, (400, 800), own("Reach", sparse=1e-6)),
        Problem("A2C", own("Catch"), 40_000, (3000, 8000), own("Catch", pays=False)),
        Problem("PPO", own("Dock"), 20_000, (2000, 4000), own("Dock", sparse=1e-6)),
        Problem("DoubleDQN", LAKE, 4000, (200, 600)),
        Problem("PPO", own("Heater"), 10_000, (600, 1500), limit=1.5),
        Problem("IQL", own("Reach"), 2000, (20, 60), teacher=3),
        Problem("MAPPO", own("Pair", task="Catch"), 10_000, (1000, 2500)),
        Problem("MAPPO", own("Pair", task="Catch", opposed=True), 6000),
        Problem("DoubleDQN", stock("CartPole-v0"), 10_000, (1000, 2500)),
        Problem("PPO", stock("Acrobot-v1"), 60_000, (3000, 8000)),
        Problem("TD3", own("Dock"), 3000, (300, 800), own("Dock", sparse=1e-6)),
        Problem("DoubleDQN", own("Heater"), 4000, (300, 800), limit=1.5),
        Problem("BC", own("Catch"), 1500, (10, 50), teacher=1),
        Problem("PPO", own("Heater") | {"num_envs": 8}, 70_000, (2000, 6000), limit=1.5),
        Problem("DoubleDQN", own("Pair", task="Catch", opposed=True), 2000),
        Problem("PQN", own("Catch"), 30_000, (1500, 5000)),
    ],
    "fresh": [
        Problem("PPO", own("Sort"), 10_000, (500, 1500), own("Sort", pays=False)),
        Problem("DoubleDQN", own("Sort"), 4000, (300, 800), own("Sort", pays=False)),
        Problem("PPO", own("Track"), 15_000, (1500, 3000), own("Track", sparse=1e-7)),
        Problem("SAC", own("Track"), 3000, (300, 700), own("Track", sparse=1e-7)),
        Problem("PPO", own("Counter"), 10_000, (800, 2000), limit=4),
        Problem("DoubleDQN", own("Counter"), 5000, (400, 1000), limit=4),
        Problem("DoubleDQN", plant("Warehouse"), 8000, (800, 2000)),
        Problem("PPO", plant("Room"), 60_000, (3000, 8000)),
        Problem("TD3BC", own("Track"), 2000, (30, 100), teacher=3),
        Problem("BC", own("Sort"), 1500, (10, 40), teacher=1),
        Problem("MAPPO", own("Pair", task="Sort"), 8000, (400, 1200)),
        Problem("PPO", own("Pair", task="Sort", opposed=True), 5000),
        Problem("A2C", own("Track"), 50_000, (4000, 10_000)),
        Problem("SimbaV2", plant("Motor"), 2000, (300, 600)),
    ],
}
SIZES = {
    "tuning": Sizes(low_rate=1e-6, high_rate=0.3, obs=3000, reward=3000, bonus=5, seed=1),
    "fresh": Sizes(low_rate=4e-7, high_rate=0.5, obs=1500, reward=20_000, bonus=3, seed=5001),
}


def spec_of(problem, seed, dataset):
    agent = {"algorithm": {"name": problem.algorithm}}
    meta = {"random_seed": seed, "compile": True}
    if problem.teacher is not None:
        agent["dataset"] = str(dataset)
    if problem.limit:
        meta["metrics"] = {"cost": "sum", "limited": "mean"}
        meta["objective"] = {"metric": "cost", "goal": "min", "subject_to": {"limited": {"at_most": problem.limit}}}
    return {"agent": agent, "env": problem.env | {"max_frame": problem.frames}, "meta": meta}


def faults(problem, sizes):
    """Yields each fault's kind, which is that of the finding that would name it, and the values that it sets."""
    if problem.is_opposed:  # its runs are too short for a fault to show
        return
    yield "lr_too_low", {"agent.net.optim_spec.lr": sizes.low_rate}
    yield "lr_too_high", {"agent.net.optim_spec.lr": sizes.high_rate}
    for frames in problem.short:
        yield TOO_SHORT, {"env.max_frame": frames}
    if problem.teacher is not None:
        return
    yield from exploration_faults(problem, sizes)
    if problem.algorithm != "MAPPO":
        yield "obs_unscaled", {"env.wrappers": scaled(problem, obs=sizes.obs), "env.normalize_obs": False}
        yield "rewards_unscaled", {"env.wrappers": scaled(problem, reward=sizes.reward), "env.normalize_reward": False}
    if problem.hopeless:
        yield "never_rewarded", {f"env.{key}": value for key, value in problem.hopeless.items()}
    if problem.limit:
        yield "reward_misleads", {"env.kwargs.misled": True, "meta.objective.subject_to": {}}
        yield "constraint_never_kept", {"meta.objective.subject_to.limited.at_most": problem.limit / 100}


def exploration_faults(problem, sizes):
    if problem.algorithm.endswith("QN"):
        yield "exploration_never_ended", {"agent.algorithm.explore_var_spec": 1}
        yield "exploration_too_soon", {"agent.algorithm.explore_var_spec": 0}
    elif problem.algorithm == "SAC":
        yield "exploration_never_ended", {"agent.algorithm.fixed_alpha": 20 * sizes.bonus}
        yield "exploration_too_soon", {"agent.algorithm.fixed_alpha": 1e-9}
    elif problem.algorithm in ("PPO", "MAPPO", "A2C"):
        yield "exploration_never_ended", {"agent.algorithm.entropy_coef_spec": sizes.bonus}
        narrow = {"agent.net.log_std_init": -7} if problem.is_continuous else {"agent.net.head_gain": 300}
        yield "exploration_too_soon", narrow


def scaled(problem, **scales):
    return [*problem.env.get("wrappers", []), {"name": f"{FAULTY}:Scaled", "kwargs": scales}]


def cases(problem, sizes):
    """Returns the kind and the values of each run. The first have no fault, unless their frames prove too few."""
    return [(TOO_SHORT, {})] * SEEDS + list(faults(problem, sizes))


def train_set(which, root):
    for number, problem in enumerate(SETS[which]):
        dataset = root / f"dataset-{problem.teacher}"
        if problem.teacher is not None and not dataset.exists():
            record = ["record", root / f"{problem.teacher}-0", "--sample", "--episodes", "50", "--out", dataset]
            subprocess.run([sys.executable, "-m", "slm_lab", *record], check=True, capture_output=True)
        first_seed = SIZES[which].seed + 100 * number
        for case, (_, values) in enumerate(cases(problem, SIZES[which])):
            train(root / f"{number}-{case}", spec_of(problem, first_seed + case, dataset), values)
        spec = spec_of(problem, first_seed, dataset)
        train(root / f"{number}-longer", spec, {"env.max_frame": LONGER * problem.frames})
        spec["agent"] = {"algorithm": {"name": "Random"}}
        train(root / f"{number}-random", spec, {"env.max_frame": 100, "meta.compile": False})


def train(folder, spec, values):
    if not folder.exists():
        sets = [f"{key}={json.dumps(value)}" for key, value in values.items()]
        with suppress(slm_lab.RunError):  # as a learning rate that is too high may well cause
            slm_lab.run({"run": spec}, mode="dev", out=folder, sets=sets)


def score(folder):
    """Returns the objective of a run's final weights on episodes that all runs play. Higher is better."""
    trial = slm_lab.load(folder).trial()
    if not trial.finished:
        return -float("inf")
    kept = folder / "score.json"
    if not kept.exists():
        kept.write_text(json.dumps(slm_lab.evaluate(folder, EPISODES, seed=0, best=False)))
    played = json.loads(kept.read_text())
    return played["mean"] if trial.objective.is_default else -played["metrics"]["cost"]


def truths(number, problem, sizes, root):
    """Yields each run's folder, its share of the gain, and the truth: a cause, `healthy`, or a `harmless` fault."""
    kinds = [kind for kind, _ in cases(problem, sizes)]
    folders = [root / f"{number}-{case}" for case in range(len(kinds))]
    random = score(root / f"{number}-random")
    usual = median(map(score, folders[:SEEDS]))
    best = max(usual, score(root / f"{number}-longer"))
    for kind, folder in zip(kinds, folders, strict=True):
        scale = sizes.reward if kind == "rewards_unscaled" and not problem.limit else 1
        share = (score(folder) / scale - random) / ((best if kind == TOO_SHORT else usual) - random or 1)
        if kind == TOO_SHORT:
            yield folder, share, "healthy" if share >= ENOUGH else kind
        elif kind == "never_rewarded":
            returns = slm_lab.load(folder).episodes_df.total_reward
            yield folder, share, kind if returns.nunique() == 1 else "harmless"
        else:
            yield folder, share, kind if share < ENOUGH or kind == "constraint_never_kept" else "harmless"


def tally(which, root):
    runs = Counter()
    right = Counter()
    for number, problem in enumerate(SETS[which]):
        for folder, share, truth in truths(number, problem, SIZES[which], root):
            result = slm_lab.load(folder)
            found = [finding.kind.replace("entropy_collapsed", "exploration_too_soon") for finding in result.findings()]
            frames = result.trial().setting("env.max_frame")
            print(f"{folder.name:7}{problem.algorithm:11}{frames:7}{share:7.2f}  {truth:25}{', '.join(found)}")
            if truth != "harmless":
                groups = [truth] if truth == "healthy" else [truth, "broken"]
                groups += [f"{groups[-1]}, at most {SHORT:,} frames"] * (frames <= SHORT)
                runs.update(groups)
                right.update(groups * (not found if truth == "healthy" else found[:1] == [truth]))
    print("\n| Runs | Number | The cause is named first or, if healthy, nothing is found |\n|---|--:|--:|")
    for group in sorted(runs):
        print(f"| {group} | {runs[group]} | {right[group]} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=SETS)
    parser.add_argument("--keep", type=Path, help="a folder for the runs, which are then not trained again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.keep or Path(scratch)
        train_set(arguments.which, root)
        tally(arguments.which, root)
