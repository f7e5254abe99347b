"""How often the findings name the true cause: python benchmark/diagnoses.py SET [--keep DIR]

Each spec is trained as it is, on three seeds, and once with each fault. The rules were written with the first four
sets in view. The held-out set has other tasks or forms of them, other sizes of fault and other seeds.
"""

import argparse
import json
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

from workloads import FRESH_NOISE, PLAIN_DQN_NET, PLAIN_PPO, PLAIN_SAC, RAW

import slm_lab
from slm_lab.report.curves import training_curve

FAULTY = Path(__file__).with_name("faulty.py").resolve()
ORTHOGONAL = {"init_fn": "orthogonal_", "head_gain": 0.01, "clip_grad_val": 0.5}
NORMALISED = {"normalize_obs": True, "normalize_reward": True}
CONTINUOUS_NETS = {"PPO": {"hid_layers_activation": "ReLU", "log_std_init": None}, "A2C": {"log_std_init": None}}
AGENTS = {
    "PPO": (
        {"time_horizon": 64, "training_epoch": 10, "minibatch_size": 128} | PLAIN_PPO,
        ORTHOGONAL,
        1e-3,
        {"num_envs": 8} | NORMALISED,
    ),
    "A2C": ({"lam": 0.95, "training_frequency": 16}, ORTHOGONAL, 2e-3, {"num_envs": 8} | NORMALISED),
    "DQN": (
        {"num_step_returns": 5, "training_frequency": 4, "training_start_step": 64} | FRESH_NOISE,
        PLAIN_DQN_NET,
        2e-3,
        {"num_envs": 4} | RAW,
    ),
    "SAC": (
        {"training_frequency": 4, "training_start_step": 1000} | PLAIN_SAC,
        {"update_type": "polyak", "polyak_coef": 0.02, "layer_norm": False},
        2e-3,
        {"num_envs": 4} | RAW,
    ),
}
REACH, STEPS = {"name": f"{FAULTY}:Reach"}, {"name": f"{FAULTY}:Reach", "kwargs": {"discrete": True}}
CATCH, DOCK = {"name": f"{FAULTY}:Catch"}, {"name": f"{FAULTY}:Dock"}
# The algorithm, the environment, the frames that it needs and those that cut it short, and a task that it never solves.
SETS = {
    "first": [
        ("PPO", {"name": "CartPole-v1"}, 60_000, 12_000, {"name": "MountainCar-v0"}),
        ("A2C", {"name": "CartPole-v1"}, 100_000, 15_000, {"name": "MountainCar-v0"}),
        ("DQN", {"name": "CartPole-v1"}, 60_000, 12_000, {"name": "MountainCar-v0"}),
        ("PPO", {"name": "Pendulum-v1"}, 100_000, 35_000, None),
        ("SAC", {"name": "Pendulum-v1"}, 40_000, 12_000, None),
    ],
    "second": [
        ("PPO", {"name": "Acrobot-v1"}, 60_000, 12_000, None),
        ("DQN", {"name": "Acrobot-v1"}, 60_000, 15_000, None),
        ("A2C", STEPS, 100_000, 15_000, STEPS | {"kwargs": {"discrete": True, "sparse": 1e-5}}),
        ("DQN", STEPS, 40_000, 5000, STEPS | {"kwargs": {"discrete": True, "sparse": 1e-5}}),
        ("PPO", REACH, 60_000, 8000, REACH | {"kwargs": {"sparse": 1e-5}}),
        ("A2C", REACH, 100_000, 15_000, None),
        ("SAC", REACH, 30_000, 5000, REACH | {"kwargs": {"sparse": 1e-5}}),
    ],
    "third": [
        ("PPO", CATCH, 60_000, 5000, CATCH | {"kwargs": {"pays": False}}),
        ("A2C", CATCH, 100_000, 10_000, CATCH | {"kwargs": {"pays": False}}),
        ("DQN", CATCH, 40_000, 4000, CATCH | {"kwargs": {"pays": False}}),
        ("SAC", CATCH, 40_000, 5000, None),
        ("PPO", DOCK, 60_000, 6000, None),
        ("A2C", DOCK, 120_000, 12_000, DOCK | {"kwargs": {"sparse": 1e-6}}),
        ("SAC", DOCK, 30_000, 3000, DOCK | {"kwargs": {"sparse": 1e-6}}),
    ],
    "fourth": [
        ("PPO", STEPS, 50_000, 4000, STEPS | {"kwargs": {"discrete": True, "sparse": 1e-6}}),
        ("SAC", STEPS, 30_000, 3000, None),
        ("A2C", {"name": "Acrobot-v1"}, 80_000, 10_000, None),
        ("SAC", {"name": "CartPole-v1"}, 40_000, 5000, {"name": "MountainCar-v0"}),
        (
            "DQN",
            {"name": "FrozenLake-v1", "kwargs": {"is_slippery": False}, "wrappers": ["FlattenObservation"]},
            30_000,
            2000,
            None,
        ),
    ],
    "held-out": [
        ("A2C", REACH | {"kwargs": {"discrete": True}, "max_t": 30}, 60_000, 5000, None),
        (
            "PPO",
            {"name": "FrozenLake-v1", "kwargs": {"is_slippery": False}, "wrappers": ["FlattenObservation"]},
            30_000,
            1500,
            {"name": "MountainCar-v0"},
        ),
        ("SAC", {"name": "Acrobot-v1"}, 30_000, 4000, None),
        ("DQN", CATCH | {"max_t": 16}, 30_000, 2500, CATCH | {"kwargs": {"pays": False}}),
        ("PPO", {"name": "CartPole-v0"}, 30_000, 3000, None),
    ],
}
SIZES = {
    "first": {"low": 1e-7, "high": 1.0, "obs": 1000, "reward": 10_000, "bonus": 10, "seed": 1},
    "second": {"low": 1e-6, "high": 0.3, "obs": 3000, "reward": 3000, "bonus": 5, "seed": 1001},
    "third": {"low": 3e-7, "high": 0.5, "obs": 5000, "reward": 30_000, "bonus": 3, "seed": 2001},
    "fourth": {"low": 5e-7, "high": 0.7, "obs": 2000, "reward": 20_000, "bonus": 4, "seed": 3001},
    "held-out": {"low": 2e-7, "high": 0.4, "obs": 4000, "reward": 8000, "bonus": 6, "seed": 4001},
}


def is_continuous(env):
    is_discrete = env.get("kwargs", {}).get("discrete", False)
    return env["name"] in (REACH["name"], DOCK["name"], "Pendulum-v1") and not is_discrete


def spec_of(algorithm, env, frames, seed):
    keys, net, lr, more = AGENTS[algorithm]
    net = net | {"optim_spec": {"lr": lr}, "lr_scheduler_spec": {"name": "LinearToZero"}, "gpu": False}
    if is_continuous(env):
        net |= CONTINUOUS_NETS.get(algorithm, {})
    short_sighted = {"gamma": 0.95} if "Pendulum" in env["name"] or ":" in env["name"] else {}
    return {
        "agent": {"algorithm": {"name": algorithm, **keys, **short_sighted}, "net": net},
        "env": env | more | {"max_frame": frames},
        "meta": {"random_seed": seed, "compile": True, "check_env": False},
    }


def faults(algorithm, env, short, size):
    """By the kind of finding that would name it, what each sets."""

    def scaled(key, off):
        wrappers = [*env.get("wrappers", []), {"name": f"{FAULTY}:Scaled", "kwargs": {key: size[key]}}]
        return [f"env.wrappers={json.dumps(wrappers)}", f"env.{off}=false"]

    never = {"DQN": "explore_var_spec=1", "SAC": f"fixed_alpha={20 * size['bonus']}"}
    too_soon = {"DQN": "agent.algorithm.explore_var_spec=0", "SAC": "agent.algorithm.fixed_alpha=1e-9"}
    narrow = "agent.net.log_std_init=-7" if is_continuous(env) else "agent.net.head_gain=300"
    return {
        "lr_too_low": [f"agent.net.optim_spec.lr={size['low']}"],
        "lr_too_high": [f"agent.net.optim_spec.lr={size['high']}"],
        "obs_unscaled": scaled("obs", "normalize_obs"),
        "rewards_unscaled": scaled("reward", "normalize_reward"),
        "exploration_never_ended": ["agent.algorithm." + never.get(algorithm, f"entropy_coef_spec={size['bonus']}")],
        "exploration_too_soon": [too_soon.get(algorithm, narrow)],
        "still_improving": [f"env.max_frame={short}"],
    }


def cases(which):
    size = SIZES[which]
    for number, (algorithm, env, frames, short, hopeless) in enumerate(SETS[which]):
        seed = size["seed"] + 10 * number
        name = f"{number}-{algorithm}-{env['name'].rpartition(':')[2]}"
        for i in range(3):
            yield name, f"healthy{i}", spec_of(algorithm, env, frames, seed + i), []
        for kind, sets in faults(algorithm, env, short, size).items():
            yield name, kind, spec_of(algorithm, env, frames, seed), sets
        if hopeless:
            yield name, "never_rewarded", spec_of(algorithm, hopeless, frames // 4, seed), []


def train(folder, spec, sets):
    if not (folder / "report.html").exists():
        try:
            slm_lab.run({"run": spec}, mode="dev", out=folder, sets=sets)
        except slm_lab.InputError as error:
            print(f"{folder.name} was refused: {error}")
        except slm_lab.RunError:
            pass  # as a learning rate that is too high may well cause


def gain(result, scale=1):
    """Over random play: the lesser of that in the last evaluation, and that in the last tenth of training."""
    (session,) = (trial := result.trial()).sessions
    if result.status != "finished":
        return -float("inf")
    return (min(session.eval_return, training_curve(session, points=10).y[-1]) - trial.random_return) / scale


def tally(which, root):
    runs = {(name, kind): slm_lab.load(root / f"{name}-{kind}") for name, kind, *_ in cases(which)}
    named, broken, harmless, alarms = Counter(), Counter(), Counter(), []
    for (name, kind), result in runs.items():
        found = [finding.kind.replace("entropy_collapsed", "exploration_too_soon") for finding in result.findings()]
        usual = fmean(gain(runs[name, f"healthy{i}"]) for i in range(3))
        share = gain(result, SIZES[which]["reward"] if kind == "rewards_unscaled" else 1) / usual
        if kind.startswith("healthy"):
            alarms.append(bool(found))
        elif (
            result.trial().sessions[0].train_return > result.trial().random_return
            if kind == "never_rewarded"
            else share > 0.8
        ):
            harmless[kind] += 1
        else:
            broken[kind] += 1
            named[kind] += found[:1] == [kind]
        print(f"{name:20}{kind:26}{share:6.2f}  {', '.join(found)}")
    print("\n| Fault | Named first | Runs that it broke | Runs that it did not harm |\n|---|--:|--:|--:|")
    for kind in broken | harmless:
        print(f"| {kind} | {named[kind]} | {broken[kind]} | {harmless[kind]} |")
    print(f"| All | {named.total()} | {broken.total()} | {harmless.total()} |")
    print(f"\n{sum(alarms)} of {len(alarms)} healthy runs have a finding.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=SETS)
    parser.add_argument("--keep", type=Path, help="a folder for the runs, which are then not trained again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        root = arguments.keep or Path(scratch)
        jobs = [pool.submit(train, root / f"{name}-{kind}", *rest) for name, kind, *rest in cases(arguments.which)]
        for job in jobs:
            job.result()
        tally(arguments.which, root)
