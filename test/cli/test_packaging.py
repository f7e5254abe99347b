"""The installed package works away from the checkout."""

import os
import re
import subprocess
import sys

import pytest
from helpers import HERE, summary_of

pytestmark = pytest.mark.integration


def test_a_wheel_runs_the_shipped_demo(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
    subprocess.run(build, cwd=HERE.parent, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel]
    subprocess.run(install, check=True, capture_output=True)

    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = "from slm_lab.spec.raw import shipped_folder; print(shipped_folder())"
    assert subprocess.check_output([sys.executable, "-c", where], env=installed, text=True).startswith(str(tmp_path))
    subprocess.run([tmp_path / "site/bin/slm-lab", "run", "demo.json", "--out", "run"], env=installed, check=True)
    (trial,) = summary_of("run")["trials"]
    assert trial["compiled"]
    assert [session["eval_return"] >= 475 for session in trial["sessions"]] == [True, True]


def test_the_demo_installs_the_package_alone_and_shows_its_progress():
    planned = subprocess.check_output(["make", "--dry-run", "--always-make", "demo"], cwd=HERE.parent, text=True)
    installs = [line.split()[2:] for line in planned.splitlines() if "pip install" in line]
    assert installs == [["--constraint", "constraints.txt", "--editable", "."]]


def test_the_peers_are_pinned_apart():
    def named(file):
        return set(re.findall(r"^\w[\w-]*", (HERE.parent / file).read_text().lower().replace("_", "-"), re.MULTILINE))

    ours, theirs = named("constraints.txt"), named("benchmark/constraints.txt")
    assert not ours & theirs
    also_in_the_tests = {"opencv-python-headless", "stable-baselines3"}
    assert also_in_the_tests <= ours
    assert named("benchmark/requirements.txt") - also_in_the_tests <= theirs
