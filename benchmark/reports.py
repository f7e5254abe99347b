"""How long do large reports take to build, and how big are they? Prints the table in docs/benchmarks.md.

python benchmark/reports.py
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import slm_lab
from slm_lab.report import live
from slm_lab.report.index import write_index
from slm_lab.report.result import Result
from slm_lab.report.trial.page import KNOWN

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))
from report.made_up import Session, make_method, make_run, make_search, make_study, ramp


def long_run(path: Path) -> Result:
    columns = {name: np.random.default_rng(0).random(1000) for name in KNOWN}
    return make_run(path, *[Session(ramp(20, 500, 500, rows=1000), columns, noise=50)] * 4, bins=50, step=10_000)


def large_search(path: Path) -> Result:
    return make_search(path, trials=200, sessions=2, rows=100, step=10_000)


def large_study(path: Path) -> Result:
    rng = np.random.default_rng(0)
    return make_study(
        path,
        {(f"variant {v}", f"env {e}"): list(rng.normal(200 + 5 * v, 40, 10)) for e in range(10) for v in range(10)},
    )


def timed(work, *arguments, **options) -> str:
    start = time.perf_counter()
    work(*arguments, **options)
    return f"{time.perf_counter() - start:.1f} s"


def live_share(path: Path) -> str:
    """The processor time of the threads that keep a page live, against that of training."""
    spent, writing = [], live.LivePages._rewrite

    def rewrite(pages):
        wait = writing(pages)
        spent.append(time.thread_time())
        return wait

    live.LivePages._rewrite = rewrite
    result = slm_lab.run("demo.json", out=path, sets=["env.max_frame=1500000"])
    training = sum(sum(session["seconds"].values()) for session in result.summary["trials"][0]["sessions"])
    return f"{len(spent)} writings took {spent[-1]:.2f} s, or {spent[-1] / training:.1%} of training's {training:.0f} s"


def main() -> None:
    print("| Run | Every output, from nothing | report.html again | Size |\n|---|--:|--:|--:|")
    kinds = {
        "10 million frames, 4 seeds": long_run,
        "200 trials, 2 seeds each": large_search,
        "A study of 1,000 runs": large_study,
    }
    for name, make in kinds.items():
        with tempfile.TemporaryDirectory() as scratch:
            result = make(Path(scratch))
            everything, page = timed(result.write_outputs), timed(result.write_report, images=False)
            print(f"| {name} | {everything} | {page} | {result.report_path.stat().st_size / 1e6:.1f} MB |", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(1000):
            make_method(Path(scratch, str(number)), [number])
        seconds = timed(write_index, Path(scratch))
        print(
            f"| An index of 1,000 folders | {seconds} | | {Path(scratch, 'index.html').stat().st_size / 1e6:.1f} MB |"
        )
        print(f"\nThe live page of a longer demo: {live_share(Path(scratch, 'demo'))}.")


if __name__ == "__main__":
    main()
