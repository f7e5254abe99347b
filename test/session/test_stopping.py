"""Signals, deaths and bad numbers, through the command line."""

import json
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import torch
from helpers import RAW, alive, cli, command, digests, mishap, probe, spec_of, start, summary_of, wait_until, write_spec

from slm_lab.experiment.control import Session
from slm_lab.lib.errors import RunError
from slm_lab.session import LiveSession

pytestmark = pytest.mark.integration

META = {"max_session": 2, "checkpoint_frequency": 300, "log_frequency": 100, "eval_episodes": 1}
KEYS = {"net": {"hid_layers": [8]}, "time_horizon": 64, "training_epoch": 1, "frames": 1500}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert (
        cli(
            "run",
            write_spec(spec_of("PPO", probe("Gated"), meta=META, **KEYS), out / "s.json"),
            "--out",
            out / "run",
            cwd=out,
        ).returncode
        == 0
    )
    return digests(out / "run")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.sample(1)
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_weights(number, unbroken):
    Path("slow").touch()
    arguments = command(
        "run", write_spec(spec_of("PPO", probe("Gated"), meta=META, **KEYS)), "--out", "my run", "--workers", 2
    )
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_until(lambda: len(list(Path("my run/model").glob("*checkpoint.pt"))) == 2)
            if number == signal.SIGTERM:
                second = cli("resume", "my run")
                assert (second.returncode, "another process is writing" in second.stderr) == (2, True)
            children = psutil.Process(run.pid).children(recursive=True)
            run.send_signal(number)
            _, err = run.communicate(timeout=120)
        finally:
            run.kill()
    assert len(children) == 2
    wait_until(lambda: not alive(children), 10)
    if number != signal.SIGKILL:
        assert (run.returncode, summary_of("my run")["status"]) == (130, "interrupted")
        assert "slm-lab resume 'my run'" in err
    Path("slow").unlink()
    resumed = cli("resume", "my run")
    assert resumed.returncode == 0, resumed.stderr
    assert "starts again" not in resumed.stderr
    assert digests("my run") == unbroken


@pytest.mark.parametrize(("fault", "field"), [("obs", "observation"), ("reward", "reward")])
def test_a_nan_is_named_and_the_last_checkpoint_survives(fault, field):
    session = start(spec_of("PPO", probe("Faulty", fault=fault), meta=META, **KEYS))
    with pytest.raises(RunError, match=rf"the {field} is NaN in instance 0 of .*probes.py:Faulty, at frame 500$"):
        session.advance(1500)
    survivor = LiveSession(session.spec, session.folder, session.config)
    assert survivor.frame == 300
    assert all(weight.isfinite().all() for weight in survivor.algorithm.weights().values())


def test_a_loss_that_is_not_a_number_stops_the_session():
    spec = spec_of("A2C", net={"optim_spec": {"name": "SGD", "lr": 1e30}, "hid_layers_activation": "relu"})
    with pytest.raises(RunError, match=r"training diverged: \w+ is NaN or infinite at frame \d+"):
        Session(spec).run()
    (summary,) = Path().rglob("summary.json")
    assert json.loads(summary.read_text())["trials"][0]["sessions"][0]["diverged"]


@pytest.mark.parametrize(("fault", "told"), [("obs", "is NaN"), ("exit", "worker 2 (process")])
@pytest.mark.sample(1)
def test_the_other_sessions_finish_when_one_fails(fault, told):
    spec = write_spec(spec_of("PPO", mishap("OneBadSeed", fault=fault), meta=META, **KEYS))
    done = cli("run", spec, "--out", "run", "--workers", 1)
    first, second = json.loads(Path("run/summary.json").read_text())["trials"][0]["sessions"]
    assert (done.returncode, first["status"], second["status"], second["frames"]) == (1, "failed", "finished", 1500)
    assert told in first["error"]
    assert f"test_t0_s0 failed: {first['error']}" in done.stderr


def test_one_death_is_retried_and_changes_nothing():
    spec = write_spec(spec_of("PPO", probe("FaultyOnce", fault="exit"), meta=META | {"max_session": 1}, **KEYS))
    broken, whole = (cli("run", spec, "--out", out) for out in ("broken", "whole"))
    assert (broken.returncode, whole.returncode) == (0, 0)
    assert ["test_t0_s0 resumes from its last checkpoint" in done.stderr for done in (broken, whole)] == [True, False]
    assert digests("broken") == digests("whole")


@pytest.mark.slow
def test_a_dead_session_of_a_distributed_trial_joins_the_same_model_again():
    """With no learning rate, sessions end with the same weights only if they have the same ones."""
    meta = META | {"distributed": "shared", "checkpoint_frequency": 10**6}
    keys = KEYS | {"net": {"hid_layers": [8], "optim_spec": {"lr": 0}}}
    env = probe("FaultyOnce", fault="exit") | RAW  # running statistics move whatever the learning rate
    done = cli("run", write_spec(spec_of("PPO", env, meta=meta, **keys)), "--out", "run")
    assert (done.returncode, "resumes from its last checkpoint" in done.stderr) == (0, True), done.stderr
    first, second = (torch.load(f"run/model/test_t0_s{i}_net_model.pt") for i in (0, 1))
    nets = [key for key in first if first[key].numel() > 1]
    assert nets
    assert all(torch.equal(first[key], second[key]) for key in nets)


@pytest.mark.parametrize(("mode", "subprocesses"), [("train", 0), ("dev", 0), ("train", 1)])
@pytest.mark.sample(1)
def test_a_process_that_an_environment_forks_obeys_sigterm(mode, subprocesses):
    env = mishap("Forking") | {"subprocesses": subprocesses}
    done = cli("run", write_spec(spec_of("PPO", env, meta=META | {"max_session": 1}, **KEYS | {"frames": 64})), mode)
    assert done.returncode == 0, done.stderr
    codes = Path("exit codes").read_text().split()
    assert len(codes) > 1
    assert set(codes) == {str(-signal.SIGTERM)}
