"""What checking and watching an environment cost, as shares of the demo's training time: python benchmark/checks.py

The demo's CartPole is a stock environment, which `run` neither plays nor watches. So it is also given as a user's class
would be. Each figure is a median of three, with the two taking turns. Building kernels is not counted.
"""

import tempfile
import time
from statistics import median

import slm_lab
from slm_lab.build.resolve import resolve, with_traits
from slm_lab.env.check import running
from slm_lab.spec.raw import load_raw_spec

AS_A_USERS = ["env.name=gymnasium.envs.classic_control.cartpole:CartPoleEnv", "env.max_t=500"]
KINDS = {"The demo": [], "As a user's class": AS_A_USERS}


def measure(sets):
    """Seconds of the check before the run, of collection, and of the whole session."""
    spec = resolve(load_raw_spec("demo.json", sets=sets))
    running._cache.clear()
    start = time.perf_counter()
    with_traits(spec)
    check = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as out:
        result = slm_lab.run("demo.json", out=out, sets=[*sets, "meta.max_session=1", "meta.random_seed=1"])
        seconds = result.summary["trials"][0]["sessions"][0]["seconds"]
    return check, seconds["collect"], sum(seconds.values()) - seconds["build"]


if __name__ == "__main__":
    rounds = [[measure(sets) for sets in KINDS.values()] for _ in range(3)]
    figures = [[median(column) for column in zip(*rows, strict=True)] for rows in zip(*rounds, strict=True)]
    _, plain, training = figures[0]
    print(f"The demo trains for {training:.2f} s")
    for kind, (check, collect, _) in zip(KINDS, figures, strict=True):
        watch = collect - plain
        print(f"{kind}: check {check:.3f} s ({check / training:.1%}), watch {watch:.3f} s ({watch / training:.1%})")
