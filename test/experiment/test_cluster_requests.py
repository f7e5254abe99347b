"""What the lab asks of Ray and does on a node. No Ray instance is started."""

import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import cloudpickle
import pytest
import torch
from helpers import checked, probe, spec_of

import slm_lab
from slm_lab.experiment.executors import cluster as executor
from slm_lab.experiment.executors.cluster import Cluster, driver
from slm_lab.experiment.executors.cluster.connect import ClusterRequest
from slm_lab.experiment.executors.cluster.node import Node, TaskResult
from slm_lab.experiment.executors.pool import Lost
from slm_lab.experiment.executors.worker import Task
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import Notice
from slm_lab.runs.folder import RunFolder
from slm_lab.session import SessionConfig
from slm_lab.spec.stored import PackedSpec

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def _with_gpus_in_sight(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.mark.parametrize(
    ("algorithm", "meta", "cpu", "gpu"),
    [("PPO", {}, 1, 0.5), ("PPO", {"distributed": "shared", "max_session": 2}, 2, 0), ("A3C", {}, 1, 0)],
)
def test_gpus_are_reserved_only_for_what_can_train_on_them(algorithm, meta, cpu, gpu):
    spec = checked(spec_of(algorithm, meta=meta | {"search_resources": {"cpu": 1, "gpu": 0.5}}))
    with mock.patch.object(executor, "Child") as child, closing(Cluster("auto", spec, 1)):
        request = child.call_args.args[2]
    assert (request.cpu, request.gpu) == (cpu, gpu)


@pytest.mark.parametrize(("gpu", "told"), [(0, True), (1, False)])
def test_a_run_that_leaves_a_gpu_unused_is_told_how_to_ask_for_it(gpu, told, monkeypatch, caplog):
    spec = checked(spec_of("PPO", meta={"search_resources": {"gpu": gpu}}))
    monkeypatch.setattr(executor, "session_device", lambda *_: torch.device("cuda", 0))
    with mock.patch.object(executor, "Child"), closing(Cluster("auto", spec, 1)) as cluster:
        list(cluster.run([], print, lambda: False))
    assert ("meta.search_resources.gpu" in caplog.text) == told


@pytest.mark.parametrize(("has_gpu", "seen"), [(False, ""), (True, "0,1")])
def test_a_node_sees_gpus_only_if_it_has_reserved_some(has_gpu, seen):
    with closing(Node(has_gpu)):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == seen


def driven(monkeypatch, answers):
    """Returns what the driver sends for one task, if Ray gives these answers to its polls and then to the task."""
    import ray

    monkeypatch.setattr(driver, "capacity", lambda ray, request: 1)
    connection = mock.Mock(**{"poll.return_value": False})
    fake_ray = mock.Mock(exceptions=ray.exceptions, wait=lambda calls, **_: (calls, []))
    fake_ray.get.side_effect = answers
    spec = checked(spec_of("A2C"))
    subject = driver._Driver(fake_ray, connection, ClusterRequest("auto", 1, 0, 1, ""))
    subject.take([Task(PackedSpec.of(spec), RunFolder.create("test", "run"), SessionConfig(0, 0, 1, False), 100)])
    subject.run()
    return [call.args[0] for call in connection.send.call_args_list]


def test_a_worker_that_ray_kills_for_memory_loses_its_task_and_not_the_run(monkeypatch):
    from ray.exceptions import OutOfMemoryError

    sent = driven(monkeypatch, [[], [], OutOfMemoryError("the node is low on memory")])
    lost = Lost("it lost its Ray worker (the node is low on memory)", frames=0, retries=3)
    assert sent == [("outcomes", {(0, 0): lost})]


def test_a_warning_at_the_very_end_of_a_task_arrives_before_its_outcome(monkeypatch):
    outcomes = {(0, 0): Lost("its disk is full", 0)}
    warning = Notice("text", "kind")
    sent = driven(monkeypatch, [[], [], TaskResult(outcomes, {}, set()), [], [((0, 0), warning)]])
    assert sent == [("event", (0, 0), warning), ("outcomes", outcomes)]


def test_a_distributed_trial_that_loses_one_session_on_a_node_is_lost_whole():
    meta = {"distributed": "shared", "max_session": 2, "eval_episodes": 1}
    spec = checked(spec_of("A2C", probe("FaultyOnce", fault="exit"), net={"hid_layers": [4]}, meta=meta, frames=1200))
    with closing(Node(False)) as node:
        tasks = [Task(PackedSpec.of(spec), node.folder, SessionConfig(0, i, i, False), 600) for i in (0, 1)]
        result = node.work(cloudpickle.dumps(tasks), {})
        assert not list(filter(Path.is_file, node.folder.path.rglob("*")))
    assert [(key, type(outcome)) for key, outcome in sorted(result.outcomes.items())] == [
        ((0, 0), Lost),
        ((0, 1), Lost),
    ]
    assert result.changed == {}


def test_without_ray_a_run_names_the_extra_and_makes_no_folder(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r'--ray needs the ray extra.*"slm-lab\[ray\]"'):
        slm_lab.run(spec_of("PPO"), out="run", ray="local")
    assert not Path("run").exists()
