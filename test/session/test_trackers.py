"""The real libraries, offline, in a network namespace that has only loopback."""

import json
import sqlite3
import subprocess
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import HERE, command, digests, spec_of, summary_of, write_spec

import slm_lab

pytestmark = pytest.mark.integration

ENV = {"name": f"{HERE / 'env/awkward_envs.py'}:DrawsFromGlobals"}
MLFLOW = {"name": "mlflow", "kwargs": {"uri": "sqlite:///runs.db"}}


def spec(frames, trackers):
    meta = {"log_frequency": 20, "eval_episodes": 1, "trackers": trackers, "tags": ["first try"]}
    net = {"lr_scheduler_spec": {"frame": 80}}  # both schedules would otherwise follow the budget
    noise = {"end_step": 80}
    return write_spec(spec_of("PPO", ENV, net=net, frames=frames, meta=meta, time_horizon=16, noise_steps_spec=noise))


def offline(*arguments, **options):
    if not (find_spec("wandb") and find_spec("mlflow")):
        pytest.skip("needs the wandb and mlflow extras")
    if subprocess.run([HERE / "loopback-only", "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    done = subprocess.run([HERE / "loopback-only", *command(*arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.slow
def test_a_resumed_run_continues_its_tracked_runs_and_keeps_its_weights():
    offline("run", spec(40, [{"name": "wandb", "kwargs": {"mode": "offline"}}, MLFLOW]), "--out", "out")
    offline("resume", ".", "--set", "env.max_frame=80", cwd="out")
    assert summary_of("out")["warnings"] == {}
    slm_lab.run(spec(80, []), mode="dev", out="plain")
    assert digests("out") == digests("plain")

    with closing(sqlite3.connect("runs.db")) as store:
        assert store.execute("select status from runs").fetchall() == [("FINISHED",)]
        logged = store.execute("select step, value from metrics where key = 'train/total_reward' order by step")
        assert logged.fetchall() == list(
            slm_lab.load("out").train_df[["frame", "total_reward"]].itertuples(index=False)
        )
        assert store.execute("select value from params where key = 'agent.algorithm.name'").fetchall() == [("PPO",)]
        assert store.execute("select value from tags where key = 'first try'").fetchall() == [("true",)]
    wandb_id = json.loads(Path("out/log/test_t0_s0.wandb.json").read_text())["id"]
    parts = list(Path("out/log/wandb").glob(f"offline-run-*-{wandb_id}/*.wandb"))
    assert [b"train/total_reward" in part.read_bytes() for part in parts] == [True, True]


def test_a_tracker_gets_no_key_from_the_spec():
    body = spec(20, [MLFLOW])
    Path("hook.py").write_text("from slm_lab.extend import Hook\nclass Posts(Hook):\n  def __init__(self, token): pass")
    hook = 'meta.hooks=[{"name": "hook.py:Posts", "kwargs": {"token": "open-sesame"}}]'
    offline("run", body, "-s", hook, "--out", "out")
    stored = Path("runs.db").read_bytes() + Path("out/report.html").read_bytes()
    assert b"hook.py:Posts" in Path("runs.db").read_bytes()
    assert b"sesame" not in stored


def test_a_tracker_that_fails_warns_once_and_the_run_finishes():
    Path("runs.db").write_text("not a database" * 100)
    said = offline("run", spec(60, [MLFLOW]), "--out", "out")
    assert said.count("mlflow has failed") == 1
    assert (summary_of("out")["status"], list(summary_of("out")["warnings"])) == ("finished", ["tracker mlflow"])


WANDB = {"name": "wandb", "kwargs": {"mode": "offline"}}


def study(trackers, **meta):
    meta = {"log_frequency": 20, "eval_episodes": 1, "trackers": trackers} | meta
    spec = spec_of("Random", frames=40, meta=meta)
    spec["test"]["study"] = {"variants": {"a": {}, "b": {}}}
    return write_spec(spec)


def test_every_cell_of_a_study_is_tracked_whatever_its_tags():
    spec = study([MLFLOW, WANDB], tags=["", "x" * 300, "/a/../b", ".", "v1/"])
    assert "has failed" not in offline("run", spec, "study", "--out", "out", "--workers", 2)
    with closing(sqlite3.connect("runs.db")) as store:
        assert store.execute("select status from runs").fetchall() == [("FINISHED",)] * 2
        assert store.execute("select count(*) from tags where value = 'true'").fetchall() == [(8,)]


@pytest.mark.slow
def test_what_trackers_write_on_a_ray_node_comes_home():
    spec = study([WANDB], tensorboard=bool(find_spec("tensorboard")), checkpoint_frequency=20)
    offline("run", spec, "study", "--out", "out", "--ray", "local", "--workers", 1)
    cells = sorted(Path("out/cells").iterdir())
    for cell, other in zip(cells, reversed(cells), strict=True):
        (kept,) = [path.read_bytes() for path in cell.glob("log/wandb/offline-run-*/*.wandb")]
        assert (b"eval/total_reward" in kept, other.name.encode() in kept) == (True, False)
        assert len(list(cell.glob("log/*/events.out.*"))) == bool(find_spec("tensorboard"))
