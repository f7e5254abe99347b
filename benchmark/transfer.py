"""Whether the timed settings learn, and carry over to Gymnasium's tasks: python benchmark/transfer.py [WORKLOAD...]

Each trains on its tensor task with three seeds, and its final policy plays 30 greedy episodes of both forms.
"""

import sys
import tempfile
from statistics import fmean

from workloads import TENSOR_WORKLOADS

import slm_lab

FRAMES = {"cartpole-4x256": 200_000, "cartpole-48x64": 1_000_000, "acrobot-6x512": 1_000_000}
FRAMES |= {"pendulum-6x512": 4_000_000, "dqn-cartpole-4": 200_000}

if __name__ == "__main__":
    print("| Workload | Frames | Random play | On the tensor task | On Gymnasium's |\n|---|--:|--:|--:|--:|")
    for name in sys.argv[1:] or FRAMES:
        work = TENSOR_WORKLOADS[name]
        env = {"name": work.env, "num_envs": work.num_envs, "max_frame": FRAMES[name]} | work.env_keys
        meta = {"max_session": 3, "random_seed": 30_000, "eval_frequency": 0}
        meta["test_env"] = {"name": work.env.removeprefix("tensor/")}
        with tempfile.TemporaryDirectory() as out:
            result = slm_lab.run({name: {"agent": work.agent, "env": env, "meta": meta}}, out=out)
            cells = [f"{FRAMES[name]:,}", f"{result.summary['trials'][0]['sessions'][0]['random_return']:,.0f}"]
            for on in ("eval", "test"):
                means = [slm_lab.evaluate(result.path, on=on, session=i, best=False)["mean"] for i in range(3)]
                cells.append(f"{fmean(means):,.0f} ({min(means):,.0f} to {max(means):,.0f})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
