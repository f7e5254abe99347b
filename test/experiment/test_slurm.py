"""`--slurm`, against stand-ins for Slurm's commands. test_real_slurm.py has the real ones."""

import fcntl
import json
import shutil
import signal
import threading
from pathlib import Path

import pytest
from helpers import HERE, call, checked, digests, probe, spec_of, summary_of, wait_until, write_spec
from pretend_slurm import PretendSlurm

import slm_lab
from slm_lab import InputError, RunError
from slm_lab.build.cores import threads_of
from slm_lab.experiment.control import Options, Trial
from slm_lab.experiment.executors.pool import Lost
from slm_lab.experiment.executors.slurm.messages import MessageFile
from slm_lab.experiment.executors.slurm.request import request_for
from slm_lab.experiment.run import Run
from slm_lab.experiment.scheduler import Observer
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.pins import Pin, Pins
from slm_lab.runs.tickets import Ticket
from slm_lab.session import Progress, loop

pytest.importorskip("submitit")
pytestmark = pytest.mark.usefixtures("in_process")
GAMMAS = {"agent.algorithm.gamma__grid_search": [0.5, 0.9]}
VARIANTS = {"variants": {"first": {}, "short": {"agent.algorithm.gamma": 0.5}}}


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("slm_lab.report.result.Result.write_outputs", lambda result: None)  # drawing takes seconds
    return PretendSlurm(tmp_path_factory.mktemp("cluster"), monkeypatch)


def small(env=None, blocks=None, frames=120, **meta):
    meta = {"eval_episodes": 1, "random_baseline": False, "search_confirm": {"trials": 0}} | meta
    net = {"hid_layers": [4]}
    spec = spec_of("A2C", env or probe("Offset"), net=net, training_frequency=20, meta=meta, frames=frames)
    spec["test"] |= blocks or {}
    return spec


def all_digests(folder):
    return [digests(path.parent) for path in sorted(Path(folder).rglob("summary.json"))]


def assert_same_as_here(spec, mode="train"):
    slm_lab.run(spec, mode=mode, out="here")
    assert all_digests("run") == all_digests("here")


def signal_each_job_after(cluster, frames, number=signal.SIGURG):
    first_frames = {}

    def on_progress(progress):
        if progress.frame >= first_frames.setdefault(len(cluster.ran), progress.frame) + frames:
            signal.raise_signal(number)

    cluster.on_progress = on_progress


# Sending


@pytest.mark.parametrize(
    ("mode", "spec", "jobs"),
    [
        ("train", small(max_session=2), ["101_0", "101_1"]),
        ("study", small(blocks={"study": VARIANTS}), ["101_0", "101_1"]),
        (
            "search",
            small(blocks={"search": GAMMAS}, search_scheduler={"grace_period": 60, "reduction_factor": 2}),
            ["101_0", "101_1", "102", "103"],
        ),
    ],
    ids=["train", "study", "search"],
)
def test_sessions_go_out_as_arrays_and_have_the_weights_of_a_local_run(cluster, mode, spec, jobs):
    slm_lab.run(spec, mode=mode, out="run", slurm=True)
    assert cluster.jobs("COMPLETED") == cluster.jobs() == jobs
    assert [path for kind in ("*.pkl", "*.ticket", "sessions/*.jsonl") for path in Path("run").rglob(kind)] == []
    assert_same_as_here(spec, mode)


def test_progress_is_heard_and_the_run_shows_as_running(cluster):
    seen = []

    class Watcher(Observer):
        def progressed(self, key, progress):
            session = RunFolder.open("run").read_standing().trials[0].sessions[0]
            seen.append((progress.frame, session.status))

    Trial(small(), options=Options("run", slurm=True)).launch(Watcher())
    assert seen == [(120, "running")]


def test_variants_that_ask_for_other_things_are_other_arrays(cluster):
    study = {"variants": {"first": {}, "large": {"meta.slurm.mem": "9G", "meta.search_resources.cpu": 2.5}}}
    options = {"minutes": 4, "account": 7, "--mail-type": "END", "exclusive": True, "hold": False}
    slm_lab.run(small(blocks={"study": study}, slurm=options), mode="study", out="run", slurm=True)
    first, large = ({line.removeprefix("#SBATCH --") for line in text.splitlines()} for text in cluster.scripts())
    assert {"time=4", "signal=URG@60", "account=7", "mail-type=END", "exclusive", "cpus-per-task=1"} <= first
    assert {"mem=9G", "cpus-per-task=3"} <= large - first
    assert not [line for line in first if line.startswith(("hold", "wckey", "partition"))]


@pytest.mark.parametrize(("workers", "limit"), [(2, 1000), (None, 2)], ids=["by --workers", "by the cluster"])
def test_jobs_at_once_are_limited(cluster, workers, limit):
    (cluster.home / "limit").write_text(str(limit))
    waiting = []
    cluster.step = lambda: (waiting.append(len(cluster.jobs("PENDING"))), cluster.run_next())
    slm_lab.run(small(max_session=4), out="run", slurm=True, workers=workers)
    assert max(waiting) == 2
    assert len(cluster.ran) == 4


@pytest.mark.parametrize(
    ("gpu", "options", "on_gpu", "expected"),
    [(0.5, {}, True, {"gpus_per_node": 1}), (1, {}, False, {}), (1, {"gres": "gpu:a:1"}, True, {"gres": "gpu:a:1"})],
)
def test_a_gpu_is_asked_for_once_and_only_if_it_is_used(gpu, options, on_gpu, expected):
    meta = {"search_resources": {"cpu": 1, "gpu": gpu}, "slurm": options}
    assert request_for(meta, {}, 3, on_gpu) == {"cpus_per_task": 3} | expected


def test_a_session_gets_the_cores_that_its_job_asks_for(cluster, monkeypatch):
    threads = []
    monkeypatch.setattr("slm_lab.build.cores.available_cpus", lambda: 64)
    monkeypatch.setattr(loop, "threads_of", lambda spec: threads.append(threads_of(spec).kernels) or threads_of(spec))
    slm_lab.run(small(slurm={"cpus_per_task": 3}), out="run", slurm=True)
    assert threads == [3]


def test_the_login_nodes_memory_does_not_limit_a_job(cluster, monkeypatch):
    monkeypatch.setattr("slm_lab.build.footprint.total_memory", lambda: 100)
    Trial(small(), options=Options(slurm=True))
    with pytest.raises(InputError, match="of memory"):
        Trial(small())


def test_the_users_variables_override_nothing_and_hide_no_job(cluster, monkeypatch):
    theirs = {"SBATCH_PARTITION": "a", "SBATCH_ACCOUNT": "b", "SLURM_JOB_ID": "7", "SLURM_MEM_PER_CPU": "1"}
    for name, value in (theirs | {"SQUEUE_PARTITION": "a", "SLURM_CONF": "c"}).items():
        monkeypatch.setenv(name, value)
    cluster.step = lambda: cluster.now > 1100 and cluster.run_next()
    slm_lab.run(small(slurm={"partition": "mine"}), out="run", slurm=True)
    assert cluster.jobs() == ["101"]
    passed = {name for name in cluster.variables("101") if name.startswith(("SBATCH_", "SLURM_"))}
    assert passed == {"SBATCH_ACCOUNT", "SLURM_CONF"}


def test_no_secret_is_in_a_jobs_files(cluster, monkeypatch):
    monkeypatch.setenv("PLANT_KEY", "from-a-variable")
    shutil.copy(HERE / "probes.py", "plant_base.py")
    Path("plant.py").write_text(
        "from plant_base import Offset\nfrom slm_lab.lib.notices import notify\nAPI_KEY = 'written-in-the-code-1'\n"
        "class Plant(Offset):\n    password = api_key = None\n"
        "    def begin(self):\n        notify(f'sent {self.api_key}')\n"
    )
    env = {"name": "plant.py:Plant", "kwargs": {"password": "written-in-the-spec", "api_key": "secret:PLANT_KEY"}}
    with cluster.killing_the_run(after=cluster.run_next):
        slm_lab.run(small(env), out="run", slurm=True)
    files = [path for path in Path("run/log/slurm").rglob("*") if path.is_file()]
    assert {".pkl", ".sh", ".jsonl", ".ticket"} <= {path.suffix for path in files}
    contents = b"".join(path.read_bytes() for path in files)
    assert b"sent hidden-" in contents
    key = cluster.variables("101")["SLM_LAB_JOB_KEY"]
    for secret in ("from-a-variable", "written-in-the-code", "written-in-the-spec", key):
        assert secret.encode() not in contents


# Refusals


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"comment": "a\ntouch ran"}, "comment: should be one line"),
        ({"comment": "a\\b"}, "no backslash"),
        ({"comment": "x" * 4001}, "4,000"),
        ({"comment": "password=hunter22"}, "cannot hold a secret"),
        ({"comment": "secret:KEY"}, "cannot hold a secret"),
        ({"mem\ntouch ran": 1}, "is not a long option"),
        ({"array": "0-9"}, "array: cannot be set"),
        ({"out": "log"}, "out: cannot be set"),
        ({"export": "ALL,KEY=1"}, "export: cannot be set"),
        ({"mem": ["1G"]}, "mem: should be text"),
        ({"minutes": 0}, "minutes: should be greater than 0"),
        ({"minutes": True}, "minutes: needs a value"),
        ({"minutes": 5, "time": "1:00:00"}, "Give one of them"),
        ({"mail-type": "END", "mail_type": "ALL"}, "given twice"),
        ({"cpus_per_task": "many"}, "whole number"),
        ("main", "should be a block"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_options_that_cannot_work_are_refused(options, cause):
    with pytest.raises(InputError, match=f"meta.slurm.*{cause}"):
        checked(small(slurm=options))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"mode": "dev"}, "takes no --slurm"), ({"ray": "local"}, "not both"), ({"out": "top 1%j"}, "a path with a %")],
)
def test_a_command_that_cannot_work_is_refused(cluster, arguments, cause):
    with pytest.raises(InputError, match=cause):
        slm_lab.run(small(), slurm=True, **arguments)
    assert list(Path().iterdir()) == []


def test_what_slurm_refuses_or_lacks_leaves_no_folder(cluster, monkeypatch):
    (cluster.home / "impossible").write_text("sbatch: error: invalid partition")
    with pytest.raises(InputError, match=r"refuses a job with .*--partition=nope.*invalid partition"):
        slm_lab.run(small(slurm={"partition": "nope"}), slurm=True)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="sbatch, which is not on the PATH"):
        slm_lab.run(small(), slurm=True)
    assert list(Path().iterdir()) == []


def test_check_explains_a_job(capsys):
    _, output, _ = call(capsys, "check", write_spec(small()), "-s", "meta.slurm.minutes=90", "-s", "meta.slurm.mem=8G")
    assert "each job asks for --cpus-per-task=1 --time=90 --mem=8G" in output


# Jobs that end early


@pytest.mark.parametrize(
    ("number", "state"),
    [(signal.SIGURG, "COMPLETED"), (signal.SIGTERM, "TIMEOUT"), (signal.SIGTERM, "PREEMPTED")],
    ids=["warned", "out of time", "preempted"],
)
def test_a_session_goes_on_through_any_number_of_jobs(cluster, number, state):
    signal_each_job_after(cluster, 1, number)
    cluster.step = lambda: cluster.run_next(state)
    slm_lab.run(small(frames=200), out="run", slurm=True)
    assert len(cluster.ran) > 4  # which is as many as a session that is lost gets
    assert_same_as_here(small(frames=200))


def test_a_job_that_slurm_requeues_is_not_sent_again(cluster):
    signal_each_job_after(cluster, 20, signal.SIGTERM)
    cluster.step = lambda: cluster.run_next(ends_as="PENDING")
    slm_lab.run(small(), out="run", slurm=True)
    assert len(cluster.ran) > 1
    assert cluster.jobs() == ["101"]
    assert_same_as_here(small())


def test_a_session_that_gets_no_further_fails(cluster):
    cluster.step = lambda: [cluster.set(job, "TIMEOUT") for job in cluster.jobs("PENDING")]
    with pytest.raises(RunError, match=r"before the session got any further\. Raise meta.slurm.minutes"):
        slm_lab.run(small(), out="run", slurm=True)
    assert len(cluster.jobs()) == 4


@pytest.mark.parametrize(
    ("state", "reason", "log", "cause"),
    [
        ("FAILED", "NonZeroExitCode", "No module named x\nsrun: error: task 0", "ends: No module named x"),
        ("FAILED", "JobLaunchFailure", None, "wrote no log. Is .*run on a file system that the nodes share"),
        ("OUT_OF_MEMORY", "OutOfMemory", "", "Raise meta.slurm.mem"),
        ("PENDING", "launch failed requeued held", None, r"could not start \(launch failed"),
        ("PENDING", "QOSMaxWallDurationPerJobLimit", None, r"can never start \(QOSMaxWall"),
    ],
)
def test_a_job_that_cannot_start_says_why(cluster, state, reason, log, cause):
    def fail():
        for job in cluster.jobs("PENDING"):
            cluster.set(job, state, reason)
            if log is not None:
                cluster.log_of(job).write_text(log)

    cluster.step = fail
    with pytest.raises(RunError, match=cause):
        slm_lab.run(small(max_session=2), out="run", slurm=True)
    assert summary_of("run")["status"] == "failed"
    assert cluster.jobs("PENDING") == []


def test_a_job_that_vanishes_is_sent_again(cluster, caplog):
    def forget():
        (cluster.home / "queue").write_text("")
        cluster.step = cluster.run_next

    cluster.step = forget
    slm_lab.run(small(), out="run", slurm=True)
    assert cluster.ran == ["102"]
    assert "Slurm job 101 could not start" in caplog.text


def test_jobs_are_kept_while_squeue_fails(cluster, caplog):
    (cluster.home / "down").touch()
    cluster.step = lambda: cluster.now > 1200 and cluster.run_next()
    slm_lab.run(small(), out="run", slurm=True)
    assert cluster.jobs() == ["101"]
    assert "Unable to contact" in caplog.text


def test_a_distributed_trial_that_loses_a_session_goes_on_as_one_job(cluster, monkeypatch):
    jobs = []

    class LosesOne:
        def __init__(self, size): ...

        def close(self): ...

        def run(self, tasks, hear, stopping):
            jobs.append([task.config.session for task in tasks])
            for task in tasks:
                if len(jobs) == 1 and task.config.session == 0:
                    yield task, Lost("its worker died", 0)
                else:
                    yield task, task.blank_summary().model_copy(update={"status": statuses[stopping()]})

    statuses = {True: "interrupted", False: "finished"}
    monkeypatch.setattr("pretend_slurm._Watched", LosesOne)
    slm_lab.run(small(max_session=3, distributed="shared"), out="run", slurm=True)
    assert jobs == [[0, 1, 2], [0, 1, 2]]
    assert "--cpus-per-task=3" in cluster.scripts()[1]


# Stopping and resuming


def test_ctrl_c_cancels_our_jobs_and_no_other(cluster, capsys):
    def interrupt():
        cluster.step = lambda: None
        cluster.add_a_strangers("7", "run")
        signal_each_job_after(cluster, 20)
        cluster.run_next(ends_as="RUNNING")
        signal.raise_signal(signal.SIGINT)

    cluster.step = interrupt
    status, _, messages = call(capsys, "run", write_spec(small(max_session=2)), "--out", "run", "--slurm")
    assert status == 130
    assert "slm-lab resume run --slurm" in messages
    assert cluster.jobs("PENDING", "RUNNING") == ["7"]
    first, second = summary_of("run")["trials"][0]["sessions"]
    assert (first["status"], second["status"]) == ("interrupted", "interrupted")
    assert 0 < first["frames"] < 120


def test_a_job_that_someone_cancels_stops_the_run(cluster):
    cluster.step = lambda: cluster.set("101_0", "CANCELLED")
    with pytest.raises(KeyboardInterrupt, match="slurm=True"):
        slm_lab.run(small(max_session=2), out="run", slurm=True)
    assert cluster.jobs("CANCELLED") == cluster.jobs() == ["101_0", "101_1"]


@pytest.mark.parametrize(
    ("mode", "spec"),
    [
        ("train", small(max_session=2)),
        ("study", small(blocks={"study": VARIANTS})),
        ("search", small(blocks={"search": GAMMAS})),
    ],
    ids=["train", "study", "search"],
)
def test_resume_picks_up_the_jobs_of_a_killed_run(cluster, mode, spec):
    with cluster.killing_the_run():
        slm_lab.run(spec, mode=mode, out="run", slurm=True)
    cluster.run_next()
    being_written = Path("run/model/.checkpoint.pt.1.partial")
    being_written.touch()
    with pytest.raises(InputError, match=r"Resume with --slurm.*scancel 101_1$"):
        slm_lab.resume("run")
    slm_lab.resume("run", slurm=True)
    assert cluster.ran == cluster.jobs() == ["101_0", "101_1"]
    assert being_written.exists()
    assert_same_as_here(spec, mode)


def test_a_job_for_other_work_is_replaced_and_trains_nothing(cluster):
    with cluster.killing_the_run():
        slm_lab.run(small(), out="run", slurm=True)

    def start_the_old_job_anyway():
        assert cluster.jobs("CANCELLED") == ["101"]
        cluster.run("101")
        assert list(Path("run/model").iterdir()) == []
        cluster.run("102")

    cluster.step = start_the_old_job_anyway
    slm_lab.resume("run", slurm=True, max_frame=160)
    assert summary_of("run")["trials"][0]["sessions"][0]["frames"] == 160


def test_an_id_that_slurm_has_given_to_another_job_is_left_alone(cluster):
    with cluster.killing_the_run():
        slm_lab.run(small(), out="run", slurm=True)
    (cluster.home / "queue").write_text("")
    cluster.add_a_strangers("101", "run")
    slm_lab.resume("run", slurm=True)
    assert cluster.ran == ["102"]
    assert cluster.jobs("RUNNING") == ["101"]


def test_a_copy_of_a_run_leaves_the_originals_jobs_alone(cluster):
    with cluster.killing_the_run():
        slm_lab.run(small(), out="run", slurm=True)
    shutil.copytree("run", "copy", symlinks=True)
    cluster.step = lambda: cluster.run("102")
    slm_lab.resume("copy", slurm=True)
    assert cluster.jobs("PENDING") == ["101"]


@pytest.mark.parametrize(
    ("mode", "blocks"), [("train", {}), ("search", {"search": GAMMAS}), ("study", {"study": VARIANTS})]
)
def test_a_resume_may_change_the_options_and_they_are_kept(cluster, mode, blocks):
    with cluster.killing_the_run():
        slm_lab.run(small(blocks=blocks, slurm={"mem": "1G", "qos": "low"}), mode=mode, out="run", slurm=True)
    with cluster.killing_the_run():
        slm_lab.run(small(blocks=blocks, slurm={"mem": "2G", "qos": "low"}), mode=f"{mode}@run", slurm=True)
    slm_lab.resume("run", slurm=True, sets=["meta.slurm.minutes=9", "meta.slurm.qos=null"])
    _, second, third = cluster.scripts()
    assert "--mem=2G" in second
    assert "--mem=2G" in third
    assert "--time=9" in third
    assert "--qos" not in third


# Files that nodes share


@pytest.fixture
def flock_binds_nobody(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)


def test_a_run_has_one_writer_where_flock_binds_only_its_own_node(cluster, flock_binds_nobody):
    def resume_elsewhere():
        cluster.step = cluster.run_next
        with pytest.raises(InputError, match="another process is writing"):
            slm_lab.resume("run", slurm=True)

    cluster.step = resume_elsewhere
    slm_lab.run(small(), out="run", slurm=True)


def test_a_session_that_a_job_writes_is_neither_resumed_here_nor_wiped(flock_binds_nobody):
    folder = slm_lab.run(small(), out="run").folder
    ticket = folder.ticket(0, 0)
    ticket.write(Ticket("token", "work", "name"))
    run = Run(folder, folder.read_summary())
    wiping = threading.Thread(target=run.start_over, args=[run.summary.trials[0]])
    with ticket.locked():
        with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="a Slurm job is still writing"):
            patch.setenv("PATH", "")
            slm_lab.resume("run", max_frame=160)
        wiping.start()
        wait_until(lambda: ticket.read() is None, 10)
        wiping.join(0.2)
        assert folder.checkpoint(0, 0).exists()
    wiping.join()
    assert not folder.checkpoint(0, 0).exists()


def test_an_extension_that_fails_stops_its_jobs_before_the_result_comes_back(cluster, monkeypatch):
    folder = slm_lab.run(small(), out="run").folder
    tickets = []
    monkeypatch.setattr(
        "slm_lab.experiment.extension._note_failure", lambda *_: tickets.append(folder.ticket(0, 0).read())
    )
    cluster.step = lambda: cluster.set("101", "PENDING", "PartitionTimeLimit")
    with pytest.raises(RunError, match="can never start"):
        slm_lab.resume("run", max_frame=160, slurm=True)
    assert tickets == [None]


def test_pins_are_added_under_a_lock(monkeypatch):
    log = Path("reads.jsonl")
    sizes_when_locked = []
    monkeypatch.setattr(fcntl, "flock", lambda file, kind: sizes_when_locked.append(Path(file.name).stat().st_size))
    Pins([log]).add([Pin("a.csv")])
    assert sizes_when_locked == [0]
    assert json.loads(log.read_text())["key"] == "a.csv"


def test_a_message_that_was_cut_short_hides_no_other():
    folder = RunFolder(Path(), "test")
    folder.tickets.mkdir(parents=True)
    messages = MessageFile(folder, "token")
    messages.path.write_text('[0, "Progress", {"fra')
    assert messages.receive() == []
    messages.send(1, Progress(7))
    assert messages.receive() == [(1, Progress(7))]
    assert messages.receive() == []
