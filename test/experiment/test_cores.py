"""How `num_threads: auto` deals out the cores, and that a run comes out the same on any number of them."""

import json
import os
import signal
import subprocess
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import alive, call, checked, command, digests, spec_of, summary_of, wait_until, write_spec

import slm_lab
from slm_lab.build import make_plan
from slm_lab.build.cores import pytorch_threads_for, share_of_cores, threads_of
from slm_lab.experiment.executors.pool import WorkerPool
from slm_lab.experiment.executors.sharing import SharingCores
from slm_lab.experiment.executors.worker import Task
from slm_lab.lib.errors import InputError
from slm_lab.process.machine import available_cpus
from slm_lab.session import LiveSession, SessionConfig
from slm_lab.spec.stored import PackedSpec

ROLLOUT = {"time_horizon": 256, "minibatch_size": 256, "training_epoch": 1}
SLOW_CART_POLE = """
import os
import time

from gymnasium.envs.classic_control import CartPoleEnv


class CartPole(CartPoleEnv):
    def step(self, action):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return super().step(action)
"""


@pytest.fixture
def machine(monkeypatch):
    """Returns a function that gives this process so many cores. It starts with 12."""

    def resize(cores):
        for module in ("build.cores", "build.plan", "cli.explain"):
            monkeypatch.setattr(f"slm_lab.{module}.available_cpus", lambda: cores)

    monkeypatch.delenv("OMP_NUM_THREADS")
    resize(12)
    return resize


@pytest.fixture
def seen(monkeypatch, in_process):
    """The kernels' and PyTorch's threads, each time that a session trains."""
    counts = []
    train = LiveSession._train

    def spy(session, frame):
        counts.append((session.compiler.pool.count, torch.get_num_threads()))
        torch.set_num_threads(1)  # more would spin on the cores of other tests
        train(session, frame)

    monkeypatch.setattr(LiveSession, "_train", spy)
    return counts


@pytest.fixture
def any_batch_is_large(monkeypatch):
    monkeypatch.setattr("slm_lab.build.cores._LARGE_BATCH", 1)


def wide(width, frames=256, **meta):
    meta = {"eval_episodes": 1, "random_baseline": False} | meta
    return spec_of("PPO", net={"hid_layers": [width, width]}, meta=meta, frames=frames, **ROLLOUT)


def stored_meta(folder):
    [path] = Path(folder).rglob("*_t0_spec.json")
    return json.loads(path.read_text())["meta"]


@pytest.mark.parametrize(
    ("sessions", "limit", "share"),
    [(1, None, 12), (5, None, 2), (50, None, 1), (1, "3", 3), (6, "4,2", 2), (1, "0", 12), (1, "many", 12)],
)
def test_sessions_share_the_cores_equally(machine, monkeypatch, sessions, limit, share):
    if limit:
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert share_of_cores(sessions) == share


@pytest.mark.parametrize(
    ("meta", "share", "expected"),
    [
        ({}, 6, (6, 1, 6)),
        ({}, 40, (16, 1, 8)),
        ({}, 0, (1, 1, 1)),  # no share is dealt on a cluster
        ({"search_resources": {"cpu": 4}}, 0, (4, 1, 4)),
        ({"num_threads": 1}, 6, (1, 1, 1)),
        ({"num_threads": 3}, 6, (3, 3, 3)),
        ({"num_threads": 100}, 6, (64, 100, 8)),
    ],
)
def test_a_sessions_cores_go_to_kernels_and_environments_and_only_a_number_to_pytorch(machine, meta, share, expected):
    machine(64)
    spec = checked(spec_of("PPO", {"name": "CartPole-v1", "num_envs": 8}, meta=meta))
    assert threads_of(PackedSpec.of(replace(spec, cores=share)).unpack()) == expected


def test_actors_and_workers_take_their_cores_from_the_sessions(machine):
    impala = replace(checked(spec_of("IMPALA", num_actors=4)), cores=12)
    assert [threads_of(impala).kernels, threads_of(impala, is_child=True).kernels] == [8, 1]
    a3c = replace(checked(spec_of("A3C", num_workers=4)), cores=12)
    assert threads_of(a3c, is_child=True).kernels == 3


@pytest.mark.parametrize(
    ("workers", "tasks", "distributed", "share"),
    [(12, 1, False, 12), (12, 4, False, 3), (2, 4, False, 6), (1, 4, "shared", 3)],
)
def test_the_share_follows_the_sessions_that_run_at_once(machine, workers, tasks, distributed, share):
    packed = PackedSpec.of(checked(spec_of("A2C", meta={"max_session": 4, "distributed": distributed})))
    stage = [Task(packed, None, SessionConfig(0, i, i, False), 100) for i in range(tasks)]
    inner = SimpleNamespace(run=lambda dealt, hear, stopping: [task.spec.cores for task in dealt])
    assert SharingCores(inner, workers).run(stage, None, None) == [share] * tasks


@pytest.mark.parametrize(
    ("meta", "is_local", "count"),
    [
        ({}, True, 12),
        ({"max_session": 5}, True, 2),
        ({}, False, 1),
        ({"search_resources": {"cpu": 4}}, True, 4),
        ({"search_resources": {"cpu": 4}}, False, 4),
    ],
)
def test_pytorchs_count_is_the_sessions_share_or_what_it_asks_for(machine, meta, is_local, count):
    assert pytorch_threads_for(checked(wide(8, **meta)), is_local) == count


@pytest.mark.parametrize(
    ("width", "meta", "needs_count"),
    [(800, {}, True), (64, {}, False), (800, {"compile": True}, False), (800, {"num_threads": 2}, False)],
)
def test_only_large_uncompiled_nets_need_a_fixed_count(width, meta, needs_count):
    assert make_plan(checked(wide(width, **meta))).needs_thread_count == needs_count


@pytest.mark.integration
def test_a_fixed_count_is_stored_and_kept_on_another_machine(machine, seen, any_batch_is_large):
    machine(2)
    spec = wide(8, frames=20, num_threads="auto")
    folder = slm_lab.run(spec).path
    assert (stored_meta(folder)["num_threads"], stored_meta(folder)["search_resources"]["cpu"]) == (2, 2)
    machine(12)
    spec["test"]["env"]["max_frame"] = 300
    slm_lab.run(spec, mode=f"train@{folder}")
    assert summary_of(folder)["trials"][0]["sessions"][0]["frames"] == 300
    assert set(seen) == {(2, 2)}
    with pytest.raises(InputError, match=r"meta\.num_threads: 2 -> 3"):
        slm_lab.run(wide(8, frames=400, num_threads=3), mode=f"train@{folder}")


@pytest.mark.integration
@pytest.mark.parametrize("mode", ["search", "study"])
def test_searches_and_studies_fix_the_count_at_one(machine, seen, any_batch_is_large, mode):
    spec = wide(8, frames=20, search_sampler="grid", search_confirm={"trials": 0})
    blocks = {
        "search": {"agent.algorithm.gamma__choice": [0.9]},
        "study": {"variants": {"plain": {}, "short": {"agent.algorithm.gamma": 0.9}}},
    }
    spec["test"][mode] = blocks[mode]
    folder = slm_lab.run(spec, mode=mode).path
    assert {json.loads(path.read_text())["meta"]["num_threads"] for path in folder.rglob("*_t0_spec.json")} == {1}
    assert set(seen) == {(1, 1)}


@pytest.mark.integration
def test_a_compiled_run_has_the_same_weights_on_any_number_of_cores(machine, seen):
    results = []
    for cores, mode in ((1, "train"), (5, "train"), (3, "dev")):
        machine(cores)
        results.append(slm_lab.run(wide(128, frames=512, compile=True), mode=mode).path)
    assert list(dict.fromkeys(seen)) == [(1, 1), (5, 1), (3, 1)]
    assert digests(results[0]) == digests(results[1]) == digests(results[2])
    assert stored_meta(results[1])["num_threads"] == "auto"


@pytest.mark.parametrize(("count", "policy", "spin"), [(2, None, "1000"), (2, "active", None), ("auto", None, None)])
def test_pytorchs_threads_spin_briefly_unless_the_user_has_chosen(monkeypatch, count, policy, spin):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if policy:
        monkeypatch.setenv("OMP_WAIT_POLICY", policy)
    task = Task(PackedSpec.of(checked(wide(8, num_threads=count))), None, SessionConfig(0, 0, 1, False), 100)
    with closing(WorkerPool(1)) as pool:
        worker = psutil.Process(pool._idle_worker(task).process.pid)
        wait_until(worker.environ)
        variables = worker.environ()
        worker.kill()
    assert variables.get("GOMP_SPINCOUNT") == spin


def test_check_prints_the_plan(machine, capsys, monkeypatch):
    def cores_of(spec):
        _, out, _ = call(capsys, "check", write_spec(spec))
        return " ".join(out.partition("Cores:")[2].partition("Environment steps:")[0].split())

    plan = "12 available, for 3 sessions at a time compiled kernels: 4 threads for large loops PyTorch: 1 thread"
    assert cores_of(wide(8, max_session=3, compile=True)) == plan
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    limit = "12 available, for 1 session at a time; OMP_NUM_THREADS limits each session to 2"
    assert cores_of(wide(8)) == f"{limit} PyTorch: 1 thread"
    assert "PyTorch: 2 threads (saved in the spec" in cores_of(wide(800))


@pytest.mark.parametrize("value", [0, 1025, 1.5, "all"])
def test_other_counts_are_refused(value):
    with pytest.raises(InputError, match=r"meta\.num_threads"):
        checked(wide(8, num_threads=value))


@pytest.mark.integration
@pytest.mark.skipif(available_cpus() < 2, reason="it needs two cores")
def test_threads_end_with_ctrl_c_and_with_kill_and_the_run_resumes_exactly(in_process):
    Path("slow.py").write_text(SLOW_CART_POLE)
    spec = wide(128, frames=6000, compile=True, checkpoint_frequency=300)
    spec["test"]["env"] |= {"name": "slow.py:CartPole", "max_t": 500}
    arguments = ["run", write_spec(spec), "--out", "run"]
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        before = checkpoint_times()
        process = subprocess.Popen(command(*arguments), env=os.environ | {"OMP_NUM_THREADS": "2", "PAUSE": "0.002"})
        try:
            wait_until(lambda before=before: checkpoint_times() - before)
            children = psutil.Process(process.pid).children()
            wait_until(lambda children=children: any(map(has_kernel_threads, children)))
            process.send_signal(number)
            assert process.wait(60) == status
        finally:
            process.kill()
        wait_until(lambda children=children: not alive(children))
        assert summary_of("run")["status"] != "finished"
        arguments = ["resume", "run"]
    assert digests(slm_lab.resume("run").path) == digests(slm_lab.run("spec.json").path)


def checkpoint_times():
    with suppress(FileNotFoundError):  # it is being replaced
        return {path.stat().st_mtime_ns for path in Path().glob("run/model/*checkpoint.pt")}
    return set()


def has_kernel_threads(process):
    with suppress(OSError):  # some other thread has just ended
        return any("slm-lab kernels" in path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/comm"))
    return False
