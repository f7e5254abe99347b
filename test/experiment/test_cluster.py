"""Real Ray instances. They run only where loopback is the one network, as `make test-ray` arranges."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from helpers import HERE, ISOLATED, alive, cli, command, digests, spec_of, summary_of, wait_until, write_spec

from slm_lab.experiment.executors.cluster.connect import private_environment

pytestmark = [pytest.mark.ray, pytest.mark.skipif(not ISOLATED, reason="Ray starts only inside test/loopback-only")]
RAY = Path(sys.executable).with_name("ray")

MY_ENV = """
from my_helper import Gated as Mine, Path
Path("loaded from").write_text(__file__)
assert Path(__file__).with_name("prices.csv").read_text() == "1"
"""
# Run by every Python process of an instance: notes each address that is looked up or connected to.
WATCH = """
import os, sys
def note(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        with open(os.environ["CONTACTS"], "a") as file:
            print(arguments[1] if event == "socket.connect" else arguments[:2], file=file)
sys.addaudithook(note)
"""


@pytest.fixture
def project():
    """A user's folder, with an environment that imports a file beside it."""
    Path("project").mkdir()
    shutil.copy(HERE / "probes.py", "project/my_helper.py")
    Path("project/my_env.py").write_text(MY_ENV)
    Path("project/prices.csv").write_text("1")
    meta = {"files": ["*.csv"], "checkpoint_frequency": 200, "eval_episodes": 2, "search_confirm": {"trials": 0}}
    spec = spec_of("A2C", "my_env.py:Mine", net={"hid_layers": [4]}, training_frequency=20, meta=meta, frames=700)
    spec["test"]["search"] = {"agent.algorithm.gamma__grid_search": [0.5, 0.7, 0.9, 0.99]}
    return write_spec(spec, "project/spec.json")


def test_a_private_home_stops_ray_from_asking_which_cloud_it_is_in(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    asked = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(True) or "unknown")
    for home in (private_environment(tmp_path)["HOME"], tmp_path / "any other"):
        assert asked == []
        usage_lib.get_cluster_config_to_report(f"{home}/ray_bootstrap_config.yaml")
    assert asked == [True]


def test_a_private_instance_keeps_to_itself(project, tmp_path):
    for folder in ("home", "watch"):
        Path(folder).mkdir()
    Path("watch/sitecustomize.py").write_text(WATCH)
    theirs = {"HOME": str(tmp_path / "home"), "RAY_ADDRESS": "127.0.0.1:9", "RAY_USAGE_STATS_ENABLED": "1"}
    environment = os.environ | theirs | {"PYTHONPATH": str(tmp_path / "watch"), "CONTACTS": str(tmp_path / "contacts")}
    Path("slow").touch()
    with subprocess.Popen(command("run", project, "--ray", "local", "--out", "on-ray"), env=environment) as run:
        wait_until(lambda: run.poll() is not None or any(Path("on-ray/model").glob("*checkpoint.pt")))
        processes = psutil.Process(run.pid).children(recursive=True)
        listening = {found.laddr.ip for found in psutil.net_connections() if found.status == "LISTEN"}
        Path("slow").unlink()
        assert run.wait(200) == 0
    assert len(processes) > 4
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    contacts = Path("contacts").read_text().splitlines() if Path("contacts").exists() else []
    assert [line for line in contacts if not any(own in line for own in ("127.0.0.1", "localhost", "/tmp/"))] == []
    assert list(Path("home").iterdir()) == []
    wait_until(lambda: not alive(processes), 30)
    assert cli("run", project, "--out", "here").returncode == 0
    assert digests("on-ray") == digests("here")


@pytest.fixture
def two_nodes(tmp_path):
    """Each node has a working folder of its own. Yields the address, the client's variables, and the second node."""
    scratch = Path(tempfile.mkdtemp(dir="/tmp"))
    environment, nodes = private_environment(scratch), []
    del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # which allows one node only
    try:
        for name, role in (
            ("head", ["--head", "--port=6379", "--include-dashboard=false"]),
            ("second", ["--address=127.0.0.1:6379"]),
        ):
            (tmp_path / name).mkdir()
            options = ["--num-cpus=1", "--object-store-memory=100000000", "--block", *role]
            nodes.append(
                subprocess.Popen([RAY, "start", *options], cwd=name, env=environment, stdout=subprocess.DEVNULL)
            )
            wait_until(lambda: any(child.name() == "raylet" for child in psutil.Process(nodes[-1].pid).children()))
        yield "127.0.0.1:6379", environment, nodes[1]
    finally:
        for node in nodes:
            kill_tree(node)
        shutil.rmtree(scratch, ignore_errors=True)


def kill_tree(node):
    if node.poll() is None:
        for process in [*psutil.Process(node.pid).children(recursive=True), psutil.Process(node.pid)][::-1]:
            for survivor in alive([process]):
                survivor.kill()
    node.wait()


def test_a_cluster_gives_the_same_weights_even_when_a_node_is_killed(project, two_nodes):
    address, environment, second = two_nodes
    assert cli("run", project, "search", "--out", "here").returncode == 0
    for resource, amount in ("cpu", 2), ("gpu", 0.5):
        refused = cli(
            "run",
            project,
            "search",
            "--ray",
            address,
            "-s",
            f"meta.search_resources.{resource}={amount}",
            env=environment,
        )
        assert (refused.returncode, "no Ray node has more than 1 CPU" in refused.stderr, Path("data").exists()) == (
            2,
            True,
            False,
        )

    for folder in ("head", "second"):
        Path(folder, "slow").touch()
    with subprocess.Popen(
        command("run", project, "search", "--ray", "auto", "--out", "there"),
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
    ) as run:
        wait_until(lambda: Path("there/summary.json").exists())

        def half_way():
            return [
                trial
                for trial in summary_of("there")["trials"]
                if trial["status"] == "running"
                and Path(f"there/model/test_t{trial['index']}_s0_checkpoint-previous.pt").exists()
            ]

        wait_until(lambda: len(half_way()) == 2)
        kill_tree(second)
        Path("head/slow").unlink()
        _, err = run.communicate(timeout=240)
    assert run.returncode == 0, err
    assert "resumes from its last checkpoint: it lost its Ray worker" in err
    assert all(Path(node, "loaded from").read_text().endswith("/code/my_env.py") for node in ("head", "second"))
    assert digests("there") == digests("here")
    assert Path("there/info/test_t3_s0_session_df_train.csv").read_text().count("\n") == 2


def test_an_address_where_nothing_answers_is_refused(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        refused = cli("run", project, "--ray", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (refused.returncode, "nothing answers there" in refused.stderr, Path("data").exists()) == (2, True, False)


def test_a_study_ends_as_it_does_on_this_machine(project):
    study = 'study.variants={"a": {}, "b": {"agent.algorithm.gamma": 0.5}}'
    for out, where in ("here", []), ("there", ["--ray", "local"]):
        done = cli("run", project, "study", "-s", study, "-s", "meta.max_session=2", "--out", out, *where)
        assert done.returncode == 0, done.stderr
    here, there = ([digests(cell) for cell in sorted(Path(out, "cells").iterdir())] for out in ("here", "there"))
    assert here == there and len({one for cell in there for one in cell[0]}) == 4


def test_a_session_that_a_rule_stops_before_its_last_slice_ends(project):
    stop = ("-s", "meta.eval_frequency=100", "-s", "meta.stop.reach=-1000")
    assert cli("run", project, *stop, "--ray", "local", "--out", "on-ray").returncode == 0
    (session,) = summary_of("on-ray")["trials"][0]["sessions"]
    assert (session["status"], session["frames"], session["stopped_by"]) == ("finished", 100, "reach")
    assert "<h3>obs.0</h3>" in Path("on-ray/report.html").read_text()


def test_a_table_without_a_simulator_gives_the_same_weights_and_estimate():
    rows = [f"{step // 4},{step % 7},{step % 5},{step % 5}" for step in range(400)]
    Path("logs.csv").write_text("\n".join(["day,level,kw,profit", *rows]))
    dataset = {"table": "logs.csv", "episode": "day", "obs": "level", "action": "kw", "reward": "profit"}
    agent = {"algorithm": {"name": "BC"}, "dataset": dataset | {"discrete": True}}
    spec = write_spec({"test": {"agent": agent, "env": {"max_frame": 20}, "meta": {"random_seed": 1}}})
    for out, where in ("here", []), ("there", ["--ray", "local"]):
        done = cli("run", spec, "--out", out, *where)
        assert done.returncode == 0, done.stderr
    here, there = (summary_of(out)["trials"][0]["sessions"][0] for out in ("here", "there"))
    assert here["weights_digest"] == there["weights_digest"]
    assert here["eval_return"] == there["eval_return"] is not None
