"""A short run, from the command to its exit: python benchmark/startup.py [--against COMMIT] [--spec FILE]

The default spec is three lines: PPO on CartPole for 50,000 frames. Each side first runs once, to cache its builds and
its bytecode. Each figure is then a median of three, with the sides taking turns. Run it on an otherwise idle machine.
If the earlier commit needs packages that are no longer installed, put them on PYTHONPATH.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

CHECKOUT = Path(__file__).resolve().parents[1]
HELLO = {"hello": {"agent": {"algorithm": {"name": "PPO"}}, "env": {"name": "CartPole-v1", "max_frame": 50000}}}


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(checkout, spec):
    """Returns the seconds that each part of one command takes."""
    path = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-m", "slm_lab", "run", spec, "--out", "run", "-s", "meta.random_seed=1"]
    with tempfile.TemporaryDirectory() as folder:
        used = processor_seconds()
        start = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            lines = [(time.perf_counter() - start, line) for line in process.stderr]
        whole = time.perf_counter() - start
        assert process.returncode == 0, "".join(line for _, line in lines)
        sessions = json.loads(Path(folder, "run/summary.json").read_text())["trials"][0]["sessions"]
    working = max(sum(session["seconds"].values()) for session in sessions)
    progress = [seconds for seconds, line in lines if " frames" in line]
    return {
        "The whole command": whole,
        "  the longest session's work": working,
        "  all else": whole - working,
        "To the first line of progress": progress[0],
        "After the last line of progress": whole - progress[-1],
        "Processor time, with the workers'": processor_seconds() - used,
    }


def unpack(commit, folder):
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", commit], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def compare(checkouts, spec):
    for checkout in checkouts.values():
        measure(checkout, spec)
    turns = [{name: measure(checkout, spec) for name, checkout in checkouts.items()} for _ in range(3)]
    print(f"{'Seconds':34}", *(f"{name:>10}" for name in checkouts))
    for part in turns[0]["now"]:
        figures = [median(turn[name][part] for turn in turns) for name in checkouts]
        ratios = [f"{figures[0] / earlier:8.2f}x" for earlier in figures[1:]]
        print(f"{part:34}", *(f"{figure:10.2f}" for figure in figures), *ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="An earlier commit, which takes turns with this checkout.")
    parser.add_argument("--spec", type=Path, metavar="FILE", help="Another spec, such as spec/demo.json.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        hello = Path(scratch, "hello.json")
        hello.write_text(json.dumps(HELLO))
        checkouts = {"now": CHECKOUT}
        if arguments.against:
            unpack(arguments.against, scratch)
            checkouts[arguments.against] = scratch
        compare(checkouts, (arguments.spec or hello).resolve())
