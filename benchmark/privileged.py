"""Does it help if the critics see velocities that the policy cannot? Prints the table in docs/benchmarks.md.

python benchmark/privileged.py [--workers N] [CASE...]
"""

import argparse
import tempfile
from pathlib import Path

import slm_lab
from slm_lab.lib.stats import mean_interval

VELOCITIES = {"CartPole-v1": [1, 3], "Pendulum-v1": [2]}
CASES = {  # the algorithm, the task, how the policy remembers, the frames and the seeds
    "ppo-cartpole-stack": ("PPO", "CartPole-v1", "stack", 30_000, 10),
    "ppo-cartpole-gru": ("PPO", "CartPole-v1", "gru", 30_000, 5),
    "ppo-pendulum-stack": ("PPO", "Pendulum-v1", "stack", 100_000, 10),
    "sac-pendulum-stack": ("SAC", "Pendulum-v1", "stack", 10_000, 10),
}


def study_of(case: str) -> dict:
    algorithm, task, memory, frames, seeds = CASES[case]
    variants = {"blind": {"env.hide_obs": VELOCITIES[task]}, "privileged": {"agent.privileged_obs": VELOCITIES[task]}}
    return {
        "agent": {"algorithm": {"name": algorithm}, "net": {"type": "RecurrentNet" if memory == "gru" else "MLPNet"}},
        "env": {"name": task, "max_frame": frames, "frame_stack": 4 if memory == "stack" else 1},
        "meta": {"max_session": seeds, "random_seed": 50_000, "eval_frequency": frames // 10, "eval_episodes": 10},
        "study": {"variants": variants},
    }


def cells_of(scores) -> list[str]:
    """Returns each variant's mean, and the gap paired by seed with its 95% interval."""
    by_seed = scores.unstack("variant")
    gap = "{:+.0f} ({:+.0f} to {:+.0f})".format(*mean_interval((by_seed.privileged - by_seed.blind).to_numpy()))
    return [f"{by_seed.blind.mean():.0f}", f"{by_seed.privileged.mean():.0f}", gap]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--workers", type=int, help="sessions at once; the result does not depend on it")
    options = parser.parse_args()
    print("| Case | Frames | Seeds | Final: blind | Privileged | Gap | Whole run: blind | Privileged | Gap |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for case in options.cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            study = {case: study_of(case)}
            result = slm_lab.run(study, mode="study", out=Path(folder, case), workers=options.workers)
            returns = result.eval_df.sort_values("frame").groupby(["session", "variant"]).total_reward
            cells = [*cells_of(returns.last()), *cells_of(returns.mean())]
        *_, frames, seeds = CASES[case]
        print(f"| `{case}` | {frames:,} | {seeds} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
