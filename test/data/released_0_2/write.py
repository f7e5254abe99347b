"""Writes runs/, expected/ and specs/logs from specs/: python write.py [NAME...]

Run it with commit d8d8615 first on PYTHONPATH, and no other: what a later commit writes proves nothing.
"""

import base64
import contextlib
import io
import json
import os
import pickle
import pickletools
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import torch

import slm_lab
from slm_lab.cli import main

HERE = Path(__file__).resolve().parent
EARLIER = runpy.run_path(str(HERE.parent / "released/write.py"))
record = EARLIER["record"]
as_json = EARLIER["as_json"]
plain = EARLIER["plain"]

# Each process imports this as it starts. It sends the worker a real SIGTERM, always at the same frame.
STOPPER = """
import signal, time
from slm_lab.experiment.session import LiveSession

def heartbeat(self, activity="evaluate", usual=LiveSession._heartbeat):
    if activity == "train" and {condition}:
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.2)
    usual(self, activity)

LiveSession._heartbeat = heartbeat
"""
# The study's first cell has finished, its second is interrupted, and its third has not begun.
STUDY_STOP = "'clip' in self.spec.name and self.frame >= 120"
# Earlier checkpoints and replay segments are kept by the runs of 0.1.
LEFT_OUT = shutil.ignore_patterns("report.html", "plotly.min.js", "graph", ".lock", "__pycache__", "*-previous.pt")


def lab(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as ended:
            assert not ended.code, arguments
    return out.getvalue()


def record_logs():
    env = {"name": "tasks.py:Line", "kwargs": {"action": "continuous"}, "max_frame": 20}
    spec = {"agent": {"algorithm": {"name": "Random"}}, "env": env, "meta": {"random_seed": 1}}
    slm_lab.run(spec, mode="dev", out="teacher")
    shutil.rmtree("logs", ignore_errors=True)
    lab("record", "teacher", "--episodes", 6, "--sample", "--out", "logs")
    shutil.copytree("logs", HERE / "specs/logs", dirs_exist_ok=True)


def train_until_stopped(name):
    stopper = Path("../stopper").resolve()
    stopper.mkdir(exist_ok=True)
    condition = STUDY_STOP if name == "study" else "self.frame >= 250"
    (stopper / "sitecustomize.py").write_text(STOPPER.format(condition=condition))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(stopper), os.environ["PYTHONPATH"]])}
    mode = "study" if name == "study" else "train"
    arguments = ["-m", "slm_lab", "run", f"{name}.yaml", name, mode, "--out", name, "--workers", "1"]
    if name == "script":
        arguments = ["script.py"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
    assert Path(name).exists() and slm_lab.Result(name).status == "interrupted", done.stderr


def with_neutral_paths(text):
    text = text.replace(str(Path.cwd()), "/project")
    text = text.replace(sysconfig.get_path("purelib"), "/site-packages")
    return text.replace(str(Path(slm_lab.__file__).parents[1]), "/site-packages")


def pickle_with_neutral_paths(data):
    """Returns the pickle with the paths in its strings replaced, and without its frames, which are optional."""
    operations = list(pickletools.genops(data))
    ends = [start for _, _, start in operations[1:]] + [len(data)]
    parts = []
    for (operation, argument, start), end in zip(operations, ends, strict=True):
        if isinstance(argument, str) and with_neutral_paths(argument) != argument:
            text = with_neutral_paths(argument).encode()
            parts.append(pickle.BINUNICODE + len(text).to_bytes(4, "little") + text)
        elif operation.name != "FRAME":
            parts.append(data[start:end])
    return b"".join(parts)


def keep(name):
    """Copies a run to runs/, as if its project had been in /project and its packages in /site-packages."""
    kept = HERE / "runs" / name
    shutil.rmtree(kept, ignore_errors=True)
    shutil.copytree(name, kept, ignore=LEFT_OUT)
    for path in kept.rglob("*.json"):
        path.write_text(with_neutral_paths(path.read_text()))
    for path in kept.rglob("python_objects.py"):
        encoded = re.search(r'b64decode\("(.*?)"', path.read_text())[1]
        neutral = pickle_with_neutral_paths(base64.b64decode(encoded))
        path.write_text(path.read_text().replace(encoded, base64.b64encode(neutral).decode()))
    if name == "offline":
        path = kept / "model/offline_t0_s0_checkpoint.pt"
        checkpoint = torch.load(path)
        checkpoint["identity"]["agent"]["dataset"] = "/project/logs"
        torch.save(checkpoint, path)
    for path in list(kept.rglob("*")):
        if path.is_dir() and not any(path.iterdir()):
            (path / ".gitkeep").touch()


def behaviour(folder):
    """Returns some observations, and what the best and the last weights do with them and in an evaluation."""
    env = slm_lab.load_policy(folder).make_env()
    observations = [env.reset(seed=seed)[0] for seed in range(8)]
    rng = np.random.default_rng(0)

    def scattered(obs):
        if isinstance(obs, dict):
            return {key: scattered(part) for key, part in obs.items()}
        return rng.normal(0, 1.5, obs.shape).astype("f").round(2)

    observations = [scattered(obs) for obs in observations]
    expected = {"observations": [plain(obs) for obs in observations]}
    for weights, flags in ("best", []), ("last", ["--last"]):
        policy = slm_lab.load_policy(folder, best=not flags)
        played = json.loads(lab("eval", folder, "--json", "--episodes", 3, *flags))
        expected[weights] = {"actions": [plain(policy(obs)) for obs in observations]}
        expected[weights] |= {key: played[key] for key in ("weights", "returns", "lengths", "metrics")}
    return expected


def study_record(folder):
    result = slm_lab.Result(folder)
    cells = {cell.name: record(cell) for cell in sorted(Path(folder, "cells").iterdir())}
    scores = result.study_df[["variant", "seed", "score"]]
    scores = scores.astype(object).where(scores.notna(), None).to_dict("list")
    return {"status": result.status, "scores": scores, "cells": cells}


def write(name):
    if name == "offline":
        record_logs()
    train_until_stopped(name)
    keep(name)
    describe = study_record if name == "study" else record
    trained = sorted(Path("study/cells").iterdir())[1] if name == "study" else name
    expected = behaviour(trained) | {"saved": describe(name)}
    interrupted = shutil.copytree(name, f"../{name}")
    lab("resume", name, "--workers", 1)
    expected["resumed"] = describe(name)
    shutil.rmtree(name)
    shutil.move(interrupted, name)
    more_frames = [] if name == "study" else ["--set", "env.max_frame=480"]
    lab("resume", name, "--workers", 1, "--set", "meta.max_session=2", *more_frames)
    expected["extended"] = describe(name)
    (HERE / "expected").mkdir(exist_ok=True)
    (HERE / "expected" / f"{name}.json").write_text(as_json(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(HERE / "specs", Path(scratch, "project")))
        for name in sys.argv[1:] or ["script", *sorted(path.stem for path in Path().glob("*.yaml"))]:
            write(name)
