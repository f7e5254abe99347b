import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import HERE, call, cli, command, probe, spec_of, summary_of, write_spec

from slm_lab import build as plan
from slm_lab.build import footprint
from slm_lab.build.resolve import resolve
from slm_lab.spec.raw import load_raw_spec, shipped_files, specs_in
from slm_lab.spec.text.reader import read_file

pytestmark = pytest.mark.integration

HELLO = {"hello": {"agent": {"algorithm": {"name": "PPO"}}, "env": {"name": "CartPole-v1", "max_frame": 50000}}}


@pytest.mark.slow
def test_the_shortest_spec_learns_through_run_lab():
    arguments = [sys.executable, HERE.parent / "run_lab.py", write_spec(HELLO), "hello", "train"]
    done = subprocess.run([*arguments, "-s", "meta.random_seed=1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (folder,) = Path("data").glob("hello_*")
    assert summary_of(folder)["trials"][0]["sessions"][0]["eval_return"] >= 475
    assert f"Report: {folder}/report.html" in done.stdout
    assert "50,000/50,000 frames" in done.stderr
    assert "\x1b" not in done.stderr + done.stdout


def test_bad_input_exits_with_2_and_leaves_nothing(capsys):
    status, out, err = call(capsys, "run", write_spec(spec_of("PPO", gama=0.9)))
    assert (status, out) == (2, "")
    assert err == "Error: spec.json: agent.algorithm.gama: unknown key. Did you mean 'gamma'?\n"
    assert list(Path().iterdir()) == [Path("spec.json")]


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["run", "demo.jsn"], "Did you mean 'demo.json'"),
        (["run", "demo.json", "ppo_cartpol"], "Did you mean 'ppo_cartpole'"),
        (["run", "demo.json", "ppo_cartpole", "trian"], "Did you mean 'train'"),
        (["run", "demo.json", "--out", HERE], "already exists and is not an empty folder"),
        (["list", "algorithm"], "Did you mean 'algorithms'"),
    ],
)
def test_bad_arguments_are_explained(capsys, arguments, told):
    status, _, err = call(capsys, *arguments)
    assert status == 2
    assert told in err


def test_check_prints_the_resolved_spec_and_what_it_implies(capsys):
    sets = [
        "-s",
        "agent.algorithm.time_horizon=256",
        "-s",
        "env.num_envs=4",
        "-s",
        "agent.algorithm.minibatch_size=128",
    ]
    status, out, _ = call(capsys, "check", write_spec(HELLO), *sets)
    resolved, end = json.JSONDecoder().raw_decode(out)
    facts = {label: fact.strip() for label, fact in (line.split(":", 1) for line in out[end:].strip().splitlines())}
    assert (status, resolved["agent"]["algorithm"]["gamma"], resolved["env"]["num_envs"]) == (0, 0.99, 4)
    assert (facts["Batch size"], facts["Parameters"]) == ("128 frames", f"{2 * (5 * 64 + 65 * 64) + 65 * 3:,}")
    assert float(facts["Gradient steps per frame"]) == pytest.approx(10 / 128, abs=1e-4)
    assert list(Path().iterdir()) == [Path("spec.json")]


def test_dev_mode_needs_no_name_and_is_listed(capsys):
    assert call(capsys, "run", write_spec(spec_of("Random", meta={"max_session": 3}, frames=100)), "dev")[0] == 0
    (folder,) = Path("data").iterdir()
    assert len(summary_of(folder)["trials"][0]["sessions"]) == 1
    out = call(capsys, "list")[1]
    assert all(word in out for word in ("ActorCritic (A2C)", "demo.json", folder.name))


@pytest.mark.parametrize(
    ("fault", "told"), [("raise", "KeyError"), ("exit", "exited with status 3"), ("obs", "observation is NaN")]
)
@pytest.mark.sample(1)
def test_a_failed_session_exits_with_1(capsys, fault, told):
    status, _, err = call(capsys, "run", write_spec(spec_of("PPO", probe("Faulty", fault=fault))), "--out", "run")
    assert status == 1
    assert told in err
    assert "Traceback" not in err
    assert summary_of("run")["status"] == "failed"


@pytest.mark.slow
def test_without_a_compiler_auto_says_so_and_true_refuses():
    spec = write_spec(HELLO)
    auto, forced = (
        cli("check", spec, "-s", f"meta.compile={choice}", env=os.environ | {"CXX": "/absent/c++"})
        for choice in ("auto", "true")
    )
    assert (auto.returncode, len(auto.stderr.splitlines()), forced.returncode) == (0, 1, 2)
    assert "uncompiled" in auto.stdout
    assert "/absent/c++" in auto.stderr
    assert "/absent/c++" in forced.stderr


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [(["--help"], {"torch", "pandas", "pydash", "chardet"}), (["check", "demo.json"], {"ray", "pandas", "plotly"})],
)
def test_quick_commands_load_nothing_heavy(arguments, heavy):
    done = cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in loaded, loaded & heavy) == (0, True, set())


@pytest.mark.parametrize("path", shipped_files(), ids=lambda path: path.name)
@pytest.mark.sample(14)
def test_shipped_specs_pass_the_check_without_notices(path, monkeypatch, capsys):
    monkeypatch.setattr(footprint, "total_memory", lambda: 10**10)  # Rainbow's replay for Atari
    if path.stem == "offline":  # as its first lines say
        call(capsys, "run", path, "teacher", "--out", "data/teacher", "-s", "env.max_frame=10")
        call(capsys, "record", "data/teacher", "--episodes", 1, "--out", "data/pendulum-logs")
    for name in specs_in(read_file(path), path.stem):
        env = {"atari": "PongNoFrameskip-v4", "mujoco": "Ant-v5"}.get(name.rpartition("_")[2])
        spec = resolve(load_raw_spec(path.stem, name, [f"env={env}"] if env else []))
        notices = [notice.text for notice in plan.make_plan(spec).notices]
        assert [
            one
            for one in notices
            if "asynchronous" not in one and not (spec.offline and "only from its dataset" in one)
        ] == []


def test_what_an_environment_prints_goes_to_standard_error_and_is_never_lost(capfd, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    Path("env.py").write_text(
        "import os\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Env(CartPoleEnv):\n"
        "    def close(self):\n"
        f"        print('chatter', 'here' if os.getpid() == {os.getpid()} else 'in a worker')\n"
    )
    spec = write_spec(spec_of("Random", "env.py:Env", frames=20))
    for arguments, place in ((["check"], "here"), (["run", "dev"], "here"), (["run"], "in a worker")):
        status, out, err = call(capfd, arguments[0], spec, *arguments[1:])
        assert (status, "chatter" in out, f"chatter {place}" in err) == (0, False, True)


def test_check_prints_text_that_looks_like_a_list(capsys):
    status, out, _ = call(capsys, "check", "demo.json", "-s", "meta.note=sizes [ 32 64 ]", "-s", "meta.check_env=false")
    assert (status, '"sizes [ 32 64 ]"' in out) == (0, True)


def test_a_refused_spec_does_not_wait_for_the_reports_to_load():
    arguments = ["run", "demo.json", "-s", "agent.algorithm.gama=1"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *command(*arguments)[1:]], capture_output=True, text=True
    )
    assert done.returncode == 2 and " torch\n" in done.stderr and " pandas\n" not in done.stderr
