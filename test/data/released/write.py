"""Write runs/ and expected/ from specs/. To be run at commit 35e785e only: what a later one writes proves nothing."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import slm_lab

HERE = Path(__file__).resolve().parent
STOPS = {"finished": None, "search": (3, 50), "actors": (0, 275)}  # the trial and frame; otherwise (0, 250)
LONGER = 400  # frames, to which the finished run is taken
# Each process imports this as it starts. It sends the worker a real SIGTERM, always at the same frame.
STOPPER = """
import signal, time
from slm_lab.experiment.session import LiveSession

def heartbeat(self, activity="evaluate", usual=LiveSession._heartbeat):
    if activity == "train" and (self.seat.trial, self.frame) >= {stop}:
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.2)
    usual(self, activity)

LiveSession._heartbeat = heartbeat
"""


def lab(*arguments, status=0, **options):
    done = subprocess.run([sys.executable, "-m", "slm_lab", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done.stdout


def record(folder):
    result = slm_lab.Result(folder)
    tables = {name: getattr(result, f"{name}_df") for name in ("train", "eval", "episodes")}
    tables = {name: table.drop(columns=["fps", "wall_t"], errors="ignore") for name, table in tables.items()}
    summary = result.summary
    trials = [
        {key: trial[key] for key in ("status", "params", "score", "rungs")}
        | {"sessions": [{key: s[key] for key in ("seed", "frames", "eval_return", "notes")} for s in trial["sessions"]]}
        for trial in summary["trials"] + summary["checks"]
    ]
    columns = {name: table.astype(object).where(table.notna(), None).to_dict("list") for name, table in tables.items()}
    return {"status": result.status, "best_trial": summary["best_trial"], "trials": trials, "tables": columns}


def plain(obs):
    return {key: plain(part) for key, part in obs.items()} if isinstance(obs, dict) else np.asarray(obs).tolist()


def behaviour(folder):
    env, rng = slm_lab.load_policy(folder).make_env(), np.random.default_rng(0)
    seen = [env.reset(seed=seed)[0] for seed in range(12)]
    seen = [obs if isinstance(obs, dict) else rng.normal(0, 1.5, obs.shape).astype("f").round(2) for obs in seen]
    found = {"observations": [plain(obs) for obs in seen]}
    for weights, flags in ("best", []), ("last", ["--last"]):
        policy = slm_lab.load_policy(folder, best=not flags)
        played = json.loads(lab("eval", folder, "--json", "--episodes", "3", *flags))
        found[weights] = {"actions": [plain(policy(obs)) for obs in seen]}
        found[weights] |= {key: played[key] for key in ("weights", "returns", "lengths")}
    return found


def as_json(value, indent=""):
    """A line for each key."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value)
    lines = [f'{indent} "{key}": {as_json(item, indent + " ")}' for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def write(name):
    stop, environment = STOPS.get(name, (0, 250)), dict(os.environ)
    if stop:
        Path("stopper").mkdir(exist_ok=True)
        Path("stopper/sitecustomize.py").write_text(STOPPER.format(stop=stop))
        environment["PYTHONPATH"] = os.pathsep.join([str(Path("stopper").resolve()), str(HERE.parents[2])])
    mode = "search" if name == "search" else "train"
    lab("run", f"{name}.yaml", name, mode, "--out", name, "--workers", "1", status=130 if stop else 0, env=environment)
    summary = Path(name, "summary.json")
    summary.write_text(summary.read_text().replace(str(Path.cwd()), "/project"))
    shutil.rmtree(kept := HERE / "runs" / name, ignore_errors=True)
    shutil.copytree(name, kept, ignore=shutil.ignore_patterns("report.html", "graph", ".lock", "__pycache__"))
    expected = behaviour(name) | {"saved": record(name)}
    lab("resume", name, "--workers", "1", *([] if stop else ["--set", f"env.max_frame={LONGER}"]))
    expected["resumed"] = record(name)
    if name == "actors":  # it does not repeat
        expected["resumed"] = None
    (HERE / "expected").mkdir(exist_ok=True)
    (HERE / "expected" / f"{name}.json").write_text(as_json(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(HERE / "specs", Path(scratch, "project")))
        for name in sys.argv[1:] or sorted(path.stem for path in Path().glob("*.yaml")):
            write(name)
