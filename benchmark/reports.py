"""How long do large reports take to build, and how big are they? Prints the table in docs/reports.md.

python benchmark/reports.py
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from slm_lab.report import browser
from slm_lab.report.result import Result
from slm_lab.report.trial.diagnostics import KNOWN

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))
from report.made_up import Session, make_run, make_search, ramp


def long_run(path: Path) -> Result:
    columns = {name: np.random.default_rng(0).random(1000) for name in KNOWN}
    return make_run(path, *[Session(ramp(20, 500, 500, rows=1000), columns, noise=50)] * 4, bins=50, step=10_000)


def large_search(path: Path) -> Result:
    return make_search(path, trials=200, sessions=2, rows=100, step=10_000)


def timed(work, **options) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    work(**options)
    return f"{time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s)"


def main() -> None:
    print(f"Wall time, and in brackets this process's CPU time. Browser: {browser.find_browser()}\n")
    print("| Run | report.html | Size | Every output, with images |\n|---|---|---|---|")
    for name, make in {"10 million frames, 4 seeds": long_run, "200 trials, 2 seeds each": large_search}.items():
        with tempfile.TemporaryDirectory() as scratch:
            result = make(Path(scratch))
            page, everything = timed(result.write_report, images=False), timed(result.write_outputs)
            print(f"| {name} | {page} | {result.report_path.stat().st_size / 1e6:.1f} MB | {everything} |")


if __name__ == "__main__":
    main()
