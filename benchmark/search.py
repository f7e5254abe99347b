"""The shipped search, with and without early stopping: python benchmark/search.py"""

import tempfile
import time

import slm_lab
from slm_lab.report.search.words import search_outcome

if __name__ == "__main__":
    for label, sets in ("with early stopping", []), ("without", ["meta.search_scheduler=null"]):
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            result = slm_lab.run("search.json", "ppo_search", "search", out, sets=["meta.random_seed=1", *sets])
            seconds, summary = time.perf_counter() - start, result.folder.read_summary()
        frames = sum(session.frames for trial in summary.trials for session in trial.sessions)
        unsearched = next(one.mean for one in summary.verdict.candidates if one.trial is None)
        print(f"{label}: {seconds:.0f} s, {frames:,} frames in trials. {search_outcome(summary)}")
        print(f"  The unsearched spec scores {unsearched:.1f}.", flush=True)
