"""Closed streams end no run, and text stays text."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from helpers import call, cli, command, mishap, probe, spec_of, summary_of, write_spec

pytestmark = pytest.mark.integration

ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


def small(env, name="test", frames=300):
    meta = {"max_session": 1, "eval_episodes": 1}
    return write_spec({name: spec_of("A2C", env, net={"hid_layers": [4]}, meta=meta, frames=frames)["test"]})


@pytest.mark.parametrize(
    ("mode", "redirection"),
    [("train", "2>&1 | head -1"), ("dev", "2>&1 | head -1"), ("train", "2>&-"), ("train", ">&- 2>/dev/full")],
)
@pytest.mark.sample(1)
def test_a_run_goes_on_when_nobody_reads(mode, redirection):
    line = shlex.join(command("run", small(mishap("Chatty")), mode, "--out", "run"))
    done = subprocess.run(["bash", "-o", "pipefail", "-c", f"{line} {redirection}"], capture_output=True, timeout=300)
    assert (done.returncode, summary_of("run")["status"], Path("run/report.html").exists()) == (0, "finished", True)


def test_an_error_with_a_lone_surrogate_and_escape_codes_keeps_its_reason():
    Path("broken").touch()
    done = cli("run", small(mishap("Breaking", message=r"no file \udcff\x1b[2J here")), "--out", "run")
    reason = r"ValueError: no file \udcff\u001b[2J here"
    assert (done.returncode, reason in done.stderr, "\x1b" in done.stderr) == (1, True, False)
    assert summary_of("run")["trials"][0]["error"].startswith(reason)
    assert "no file" in Path("run/log/test_t0_s0.log").read_text()


def test_an_accented_name_under_an_ascii_locale(capsys):
    spec, environment = small(probe("Constant"), "café", 40), os.environ | ASCII
    checked = cli("check", spec, env=environment)
    assert checked.returncode == 0, checked.stderr
    assert json.JSONDecoder().raw_decode(checked.stdout)[0]["name"] == "café"
    done = cli("run", spec, env=environment)
    assert (done.returncode, "Could not write" in done.stderr) == (0, False), done.stderr
    (folder,) = Path("data").glob("café_*")
    assert (summary_of(folder)["name"], call(capsys, "eval", folder)[0]) == ("café", 0)


def test_escape_codes_in_a_name_never_reach_the_terminal(capsys):
    spec = small(probe("Constant"), "red\x1b[31m\x9b2J", 40)
    commands = [["check", spec], ["run", spec, "dev"], ["list", "runs"], ["eval", "latest"], ["report", "latest"]]
    for arguments, expected in [*((one, 0) for one in commands), (["run", spec, "other", "dev"], 2)]:
        status, out, err = call(capsys, *arguments)
        assert (status, "red" in out + err, {"\x1b", "\x9b"} & set(out + err)) == (expected, True, set()), arguments


NOISY = """
import atexit, ctypes, os, sys, threading, time
from gymnasium.envs.classic_control import CartPoleEnv

def chat():
    while True:
        print("noise from a thread")
        time.sleep(0.002)

print("noise on import")
atexit.register(print, "noise at exit")
threading.Thread(target=chat, daemon=True).start()

class Env(CartPoleEnv):
    def __init__(self):
        super().__init__()
        ctypes.CDLL(None).printf(b"noise from C\\n")
        os.system("echo noise from a child")
        print("noise past the redirection", file=sys.__stdout__)
"""


@pytest.mark.parametrize("arguments", [["eval", "--json"], ["record", "--out", "data"], ["export"]])
@pytest.mark.sample(1)
def test_results_have_standard_output_to_themselves(arguments):
    Path("noisy.py").write_text(NOISY)
    trained = cli("run", small("noisy.py:Env", frames=40), "dev", "--out", "run")
    done = cli(arguments[0], "run", *arguments[1:])
    assert (trained.returncode, done.returncode, "noise" in trained.stdout + done.stdout) == (0, 0, False), done.stdout
    if "--json" in arguments:
        assert len(json.loads(done.stdout)["returns"]) == 30
        assert all(f"noise {source}" in done.stderr for source in ("from C", "from a child", "at exit"))
    else:
        assert Path(done.stdout.strip()).exists()
