"""A real Slurm with one node of two cores. These run only beside the private one that `make test-slurm` starts."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import ISOLATED, command, digests, probe, spec_of, summary_of, wait_until, write_spec

import slm_lab

CONFIG = Path(os.environ.get("SLURM_CONF", ""))
IS_PRIVATE = ISOLATED and CONFIG.is_file() and "ClusterName=slm-lab-test" in CONFIG.read_text()
pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not IS_PRIVATE, reason="these run only inside test/with-slurm"),
    pytest.mark.usefixtures("in_process"),
]


def gated(frames=1500, **meta):
    """Returns a spec whose sessions crawl, after 400 frames, while the working folder holds a file named slow."""
    meta = {"checkpoint_frequency": 200, "eval_episodes": 2, "search_confirm": {"trials": 0}} | meta
    return spec_of("A2C", probe("Gated"), net={"hid_layers": [4]}, training_frequency=20, meta=meta, frames=frames)


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()


def jobs(states="all", field="%i"):
    return slurm("squeue", "--noheader", "--array", f"--states={states}", f"--format={field}")


def logs(folder="run"):
    """Returns the log of each job that has started."""
    return sorted(Path(folder).glob("log/slurm/*/*_log.out"))


def is_crawling(sessions):
    return len(list(Path("run/model").glob("*checkpoint-previous.pt"))) >= sessions


@contextmanager
def started(*arguments):
    with Path("said").open("a") as said, subprocess.Popen(command(*arguments, "--slurm"), stderr=said) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_same_as_here(spec, folder="run", mode="train"):
    slm_lab.run(spec, mode=mode, out="here")
    assert digests(folder) == digests("here")


@pytest.fixture(autouse=True)
def _empty_queue():
    yield
    slurm("scancel", "--user=root")
    wait_until(lambda: not jobs("PENDING,RUNNING,COMPLETING"))


def test_a_study_runs_as_one_array_and_text_stays_text(monkeypatch):
    text = 'it\'s "$(touch ran)" `touch ran`; #1 é'
    out = Path("a \"b\" 'c' $(touch ran) #d")
    spec = gated(frames=200, slurm={"comment": text, "partition": "main"})
    spec["test"]["study"] = {"variants": {"first": {}, "short": {"agent.algorithm.gamma": 0.5}}}
    monkeypatch.setenv("SBATCH_PARTITION", "no-such")
    monkeypatch.setenv("SQUEUE_PARTITION", "urgent")
    Path("pickle.py").write_text("raise ImportError('this is not the library')")
    result = slm_lab.run(spec, mode="study", out=out, slurm=True)
    monkeypatch.delenv("SQUEUE_PARTITION")
    Path("pickle.py").unlink()
    ours = [line.split("|") for line in jobs(field="%F|%K|%k") if line.endswith(text)]
    assert sorted(index for _, index, _ in ours) == ["0", "1"]
    assert len({array for array, _, _ in ours}) == 1
    assert not list(Path().rglob("ran"))
    here = slm_lab.run(spec, mode="study", out="here")
    for name in ("first", "short"):
        assert digests(result.cell(name).path) == digests(here.cell(name).path)


def test_a_search_with_rungs_has_the_same_weights():
    spec = gated(frames=200, search_scheduler={"grace_period": 100, "reduction_factor": 2})
    spec["test"]["search"] = {"agent.algorithm.gamma__grid_search": [0.5, 0.9]}
    slm_lab.run(spec, mode="search", out="run", slurm=True)
    assert sorted(trial["status"] for trial in summary_of("run")["trials"]) == ["finished", "pruned"]
    assert_same_as_here(spec, mode="search")


@pytest.mark.parametrize(("partition", "job_count"), [("main", 1), ("spare", 2)], ids=["requeued", "ended"])
def test_a_preempted_session_goes_on(partition, job_count):
    spec = gated(slurm={"partition": partition})
    Path("slow").touch()
    with started("run", write_spec(spec), "--out", "run") as run:
        wait_until(lambda: is_crawling(1))
        slurm("sbatch", "--partition=urgent", "--cpus-per-task=2", "--wait", "--wrap=rm slow")
        assert run.wait(200) == 0
    assert len(logs()) == job_count
    assert "PREEMPTION" in "".join(log.read_text() for log in logs())
    assert_same_as_here(spec)


def test_a_session_that_runs_out_of_time_goes_on():
    spec = gated(frames=8000, checkpoint_frequency=None, slurm={"minutes": 1})
    Path("slow").touch()
    with started("run", write_spec(spec), "--out", "run") as run:
        wait_until(lambda: "ran out of time" in Path("said").read_text(), 200)
        assert Path("run/model/test_t0_s0_checkpoint.pt").exists()
        assert "TIME LIMIT" not in logs()[0].read_text()  # since the warning was enough
        Path("slow").unlink()
        assert run.wait(200) == 0
    assert_same_as_here(spec)


def test_ctrl_c_cancels_our_jobs_and_no_other():
    spec = gated(frames=8000, max_session=2)
    [other] = slurm("sbatch", "--parsable", "--job-name=run", "--wrap=sleep 600")
    Path("slow").touch()
    with started("run", write_spec(spec), "--out", "run") as run:
        wait_until(lambda: is_crawling(1))
        assert len(jobs("PENDING")) == 1
        run.send_signal(signal.SIGINT)
        assert run.wait(100) == 130
    wait_until(lambda: jobs("PENDING,RUNNING,COMPLETING") == [other], 20)
    assert "slm-lab resume run --slurm" in Path("said").read_text()
    first, second = summary_of("run")["trials"][0]["sessions"]
    assert (first["status"], second["status"]) == ("interrupted", "interrupted")
    assert first["frames"] >= 400
    Path("slow").unlink()
    slm_lab.resume("run")
    assert_same_as_here(spec)


def test_resume_picks_up_the_jobs_of_a_killed_run():
    spec = gated(frames=4000, max_session=2, slurm={"cpus_per_task": 2})
    Path("slow").touch()
    with started("run", write_spec(spec), "--out", "run"):
        wait_until(lambda: is_crawling(1) and Path("run/report.html").exists())
    before = jobs()
    with pytest.raises(slm_lab.InputError, match="still has jobs on Slurm"):
        slm_lab.resume("run")
    with started("resume", "run") as run:
        wait_until(lambda: "Picked up 2" in Path("said").read_text())
        Path("slow").unlink()
        assert run.wait(200) == 0
    assert set(jobs()) <= set(before)
    assert "/4,000 frames" in Path("said").read_text().partition("Picked up")[2]
    assert_same_as_here(spec)


def test_a_job_that_is_cancelled_stops_the_run():
    Path("slow").touch()
    with started("run", write_spec(gated(frames=8000)), "--out", "run") as run:
        wait_until(lambda: is_crawling(1))
        slurm("scancel", *jobs("RUNNING"))
        assert run.wait(100) == 130
    assert len(logs()) == 1


def test_a_distributed_trial_is_one_job():
    result = slm_lab.run(gated(frames=400, max_session=2, distributed="shared"), out="run", slurm=True)
    assert result.status == "finished"
    assert len(logs()) == 1


def test_a_job_that_cannot_start_says_why(monkeypatch):
    Path("broken").mkdir()
    Path("broken/numpy.py").write_text("raise OSError('this node lacks a library')")
    monkeypatch.setenv("PYTHONPATH", str(Path("broken").resolve()))
    with pytest.raises(slm_lab.RunError, match=r"could not start.*ends: OSError: this node lacks a library"):
        slm_lab.run(gated(), out="run", slurm=True)


def test_a_job_that_would_wait_for_ever_is_cancelled():
    with pytest.raises(slm_lab.RunError, match=r"can never start \(Partition.*--time=61"):
        slm_lab.run(gated(slurm={"minutes": 61}), out="run", slurm=True)
    assert not jobs("PENDING")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"partition": "no-such"}, "invalid partition"),
        ({"partiton": "main"}, "unrecognized option"),
        ({"cpus_per_task": 64}, "not available|More processors"),
    ],
)
def test_an_impossible_request_leaves_no_folder(options, cause):
    with pytest.raises(slm_lab.InputError, match=f"meta.slurm: Slurm refuses.*({cause})"):
        slm_lab.run(gated(slurm=options), out="run", slurm=True)
    assert not Path("run").exists()
