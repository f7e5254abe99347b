"""Actor processes, lock-free workers and distributed trials. No test here depends on how processes are scheduled."""

import contextlib
import gc
import os
import time
from pathlib import Path

import pandas as pd
import policy_probes
import pytest
import torch
from helpers import RAW, cli, probe, score, spec_of, start, summary_of, write_spec

from slm_lab.experiment.control import Session
from slm_lab.lib.errors import RunError
from slm_lab.process.shared_memory import open_shared

pytestmark = pytest.mark.integration

ROLES = {"IMPALA": "actor", "A3C": "worker"}
ROUNDS = {"IMPALA": {"training_frequency": 8}, "A3C": {"num_step_returns": 8}}
NOTICE = "does not repeat exactly"
slow = pytest.mark.slow


def watched(name="Watched", **kwargs):
    return {"name": f"{policy_probes.__file__}:{name}", "kwargs": {"folder": str(Path.cwd()), **kwargs}}


def steps_by_process():
    return {int(path.stem): path.stat().st_size for path in Path().glob("*.steps") if int(path.stem) != os.getpid()}


def alive(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(autouse=True)
def _nothing_is_left_behind():
    def held():
        gc.collect()
        return len(list(Path("/dev/fd").iterdir()))

    before = held()
    yield
    assert not any(map(alive, steps_by_process()))
    assert held() <= before


def test_actors_lag_and_wait_when_their_queue_is_full():
    spec = spec_of("IMPALA", watched(), training_frequency=8, queue_size=3, meta={"log_frequency": 48})
    with contextlib.closing(start(spec)) as session:
        for frames in (48, 96):
            session.advance(frames)
            most = frames + 2 * 3 * 8
            wait_until(lambda most=most: sum(steps_by_process().values()) >= most)
            time.sleep(0.2)
            assert sum(steps_by_process().values()) == most
    assert (session.frame, session.algorithm.rounds, session.scores.recent_return) == (96, 12, 5)
    lags = pd.read_csv(session.folder.table(0, 0, "train")).policy_lag
    assert lags[1] >= 1.5  # in any order: each rollout waits behind those before it in its actor's queue
    assert len(steps_by_process()) == 2


@pytest.mark.parametrize("name", ROLES)
@pytest.mark.sample(1)
def test_processes_learn_one_model_between_them(name):
    keys = {"training_frequency": 5} if name == "IMPALA" else {"num_step_returns": 5}
    net = {"hid_layers": [16], "optim_spec": {"lr": 0.01}}
    with contextlib.closing(
        start(spec_of(name, probe("LastActionPays") | {"num_envs": 8}, net=net, **keys))
    ) as session:
        session.advance(8000)
        assert score(session) == 1
        assert session.scores.recent_return > 0.8  # so the processes act with what was learned
    steps = session.algorithm.gradient_steps
    assert (session.frame, session.scores.episodes) == (8000, 8 * steps)
    assert steps == 200 or (name, steps) == ("A3C", 199)  # two workers may each stop inside a segment
    if name == "A3C":  # the session itself takes no step, and two workers may lose a count between them
        assert all(
            150 < optimizer.count <= 200 and optimizer.statistics.any() for optimizer in session.algorithm.optimizers
        )


def test_workers_share_even_a_few_frames_and_close_their_environments(monkeypatch):
    monkeypatch.setattr("slm_lab.session.drivers.children._PATIENCE", 60)
    with contextlib.closing(start(spec_of("A3C", watched()))) as session:
        session.advance(41)
    assert sorted(steps_by_process().values()) == [20, 21]
    assert {int(path.stem) for path in Path().glob("*.closed")} - {os.getpid()} == steps_by_process().keys()


FATES = {
    "raise": r": .*ValueError.*the simulator is gone",
    "connection": r": .*ConnectionResetError.*the simulator is gone",
    "sys.exit": r": .*SystemExit.*no licence",
    "exit": r" \(process \d+\) exited with status 3",
    "kill": r" \(process \d+\) was killed by SIGKILL",
}
QUICK = [("IMPALA", "connection"), ("IMPALA", "kill"), ("A3C", "raise"), ("A3C", "exit")]


@pytest.mark.parametrize(
    ("name", "fault"), [pytest.param(n, f, marks=() if (n, f) in QUICK else slow) for n in ROLES for f in FATES]
)
@pytest.mark.sample(1)
def test_a_death_ends_the_run_with_a_name_and_a_cause(name, fault):
    spec = spec_of(name, watched("Doomed", fault=fault, spared=os.getpid()), frames=10**9, **ROUNDS[name])
    with pytest.raises(RunError, match=f"{ROLES[name]} [01]{FATES[fault]}"):
        Session(spec, "run").run()
    assert summary_of("run")["status"] == "failed"
    assert 40 in steps_by_process().values()


@pytest.mark.parametrize("name", [pytest.param("IMPALA", marks=slow), pytest.param("A3C", marks=slow)])
def test_the_command_says_that_it_does_not_repeat_and_fails_with_a_dead_process(name):
    done = cli("run", write_spec(spec_of(name, frames=200, **ROUNDS[name])))
    assert (done.returncode, NOTICE in done.stderr) == (0, True)
    env = watched("Doomed", fault="exit", always=True)  # one death is retried
    doomed = spec_of(name, env, frames=10**9, meta={"max_session": 1}, **ROUNDS[name])
    done = cli("run", write_spec(doomed))
    assert done.returncode == 1
    assert "exited with status 3" in done.stderr


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("PPO", "shared"),
        pytest.param("SAC", "synced", marks=slow),
        pytest.param("PPO", "synced", marks=slow),
        pytest.param("SAC", "shared", marks=slow),
    ],
)
def test_the_sessions_of_a_distributed_trial_train_one_model(name, mode):
    """With no learning rate, sessions end with the same weights only if they have the same ones."""
    keys = {"time_horizon": 16, "training_epoch": 1} if name == "PPO" else {"training_start_step": 80}
    net = {"hid_layers": [8], "optim_spec": {"lr": 0}}
    meta = {"distributed": mode, "max_session": 2, "eval_episodes": 1}
    env = probe("Constant", continuous=True) | RAW  # running statistics move whatever the learning rate
    spec = spec_of(name, env, net=net, frames=192, meta=meta, **keys)
    done = cli("run", write_spec(spec), "--out", "run", "--workers", 1)
    assert done.returncode == 0, done.stderr
    assert NOTICE in done.stderr
    assert [session["frames"] for session in summary_of("run")["trials"][0]["sessions"]] == [96, 96]
    first, second = (torch.load(f"run/model/test_t0_s{i}_net_model.pt") for i in (0, 1))
    nets = [key for key in first if first[key].numel() > 1]
    assert nets
    assert all(torch.equal(first[key], second[key]) for key in nets)


@pytest.mark.parametrize("mode", ["shared", "synced"])
@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_one_session_learns_from_the_steps_of_another(name, mode):
    keys = {"time_horizon": 16, "training_epoch": 1} if name == "PPO" else {"training_start_step": 8}
    meta = {"distributed": mode, "max_session": 2}
    spec = spec_of(name, "Pendulum-v1", net={"hid_layers": [8]}, meta=meta, **keys)
    first, second, fd = start(spec, 1), start(spec, 2), open_shared()
    first.join(fd), second.join(fd)
    os.close(fd)
    initial = [optimizer.weights.clone() for optimizer in second.algorithm.optimizers]
    first.advance(16)
    pairs = list(zip(first.algorithm.optimizers, second.algorithm.optimizers, strict=True))
    for (one, other), before in zip(pairs, initial, strict=True):
        assert not torch.equal(one.weights, before)
        assert torch.equal(other.weights, one.weights if mode == "shared" else before)
    counts = [one.count.item() for one, _ in pairs]
    second.advance(16)
    for (one, other), count in zip(pairs, counts, strict=True):
        assert one.count == 2 * count
        assert torch.equal(one.master, other.weights)
