"""What the lab asks of Ray and does on a node. No Ray instance is started."""

import os
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import cloudpickle
import pytest
import torch
from helpers import checked, probe, spec_of

from slm_lab.experiment.executors.cluster import Cluster, driver, executor
from slm_lab.experiment.executors.cluster.connect import Request
from slm_lab.experiment.executors.cluster.node import Node
from slm_lab.experiment.executors.pool import Lost
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.observer import Observer
from slm_lab.runs.folder import RunFolder
from slm_lab.session import SessionConfig
from slm_lab.spec.resolve import PackedSpec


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
    monkeypatch.setattr(type(spec), "device", lambda self: torch.device("cuda", 0))
    with mock.patch.object(executor, "Child"), closing(Cluster("auto", spec, 1)) as cluster:
        list(cluster.run([], Observer(), lambda: False))
    assert ("meta.search_resources.gpu" in caplog.text) == told


@pytest.mark.parametrize(("has_gpu", "seen"), [(False, ""), (True, "0,1")])
def test_a_node_sees_gpus_only_if_it_has_reserved_some(has_gpu, seen):
    with closing(Node(has_gpu)):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == seen


def test_a_worker_that_ray_kills_for_memory_loses_its_task_and_not_the_run(monkeypatch):
    import ray

    answers = [[], [], ray.exceptions.OutOfMemoryError("the node is low on memory")]  # two polls, and the result
    monkeypatch.setattr(driver, "capacity", lambda request: 1)
    connection, spec = mock.Mock(**{"poll.return_value": False}), checked(spec_of("A2C"))
    task = Task(PackedSpec.of(spec), RunFolder.create("test", "run"), SessionConfig(0, 0, 1, False), 100)
    with mock.patch.multiple(
        ray, remote=mock.Mock(), wait=lambda one, **_: (one, []), get=mock.Mock(side_effect=answers)
    ):
        driver._Driver(connection, Request("auto", 1, 0, 1, "")).run([task])
    lost = Lost("it lost its Ray worker (the node is low on memory)", frames=0, retries=3)
    connection.send.assert_called_once_with((None, [((0, 0), lost)]))


def test_a_distributed_trial_that_loses_one_session_on_a_node_is_lost_whole():
    meta = {"distributed": "shared", "max_session": 2, "eval_episodes": 1}
    spec = checked(spec_of("A2C", probe("FaultyOnce", fault="exit"), net={"hid_layers": [4]}, meta=meta, frames=1200))
    with closing(Node(False)) as node:
        tasks = [Task(PackedSpec.of(spec), node.folder, SessionConfig(0, i, i, False), 600) for i in (0, 1)]
        shipment = node.work(cloudpickle.dumps(tasks), {})
        assert not list(filter(Path.is_file, node.folder.path.rglob("*")))
    assert [(key, type(outcome)) for key, outcome in shipment.outcomes] == [((0, 0), Lost), ((0, 1), Lost)]
    assert shipment.changed == {}
