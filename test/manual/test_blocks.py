"""Every spec, command and piece of Python in the manual runs as it is written, with its budgets cut down.

test_pages.py has the pages that are one story from top to bottom.
"""

import glob
import json
import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from importlib.util import find_spec
from pathlib import Path

import plotly.graph_objects
import pytest
from helpers import HERE, call, checked, spec_of

import slm_lab
from slm_lab.build import resolve
from slm_lab.spec.jobs import expand
from slm_lab.spec.legacy import Translation
from slm_lab.spec.raw import BLOCKS, load_raw_spec
from slm_lab.spec.text.reader import read_file

pytestmark = pytest.mark.integration

ROOT = HERE.parent
STORIES = ("tutorial", "shipping", "mixed-actions", "goals", "sparse-rewards", "logged-data", "several-agents")
STORIES += ("games", "from-sb3")
PAGES = {path.stem: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCED = {page: re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL) for page, text in PAGES.items()}
QUICK = ("README", "checks", "comparing", "defaults", "runs")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
NEEDS = {"policies": ["onnxscript", "onnxruntime"], "project": ["tensorboard", "wandb", "mlflow"]}
CLUSTERS = {"--ray", "--slurm"}
IMPORTS = "import gymnasium, torch, slm_lab\nfrom gymnasium.spaces import Box, Discrete"


class Smaller(Translation):
    def __init__(self, body):
        super().__init__(body)
        self.env["max_frame"] = 8 if "search" in body or self.meta.get("max_session", 1) > 2 else 1100
        self.meta |= {"max_trial": 2} if "search" in body else {}
        self.meta |= {"eval_episodes": 1, "eval_max_t": 20, "compile": False, "check_env": False}
        self.meta |= {"search_confirm": {"trials": 1, "sessions": 2}}


def prepare(page):
    """What the page takes its reader to have. Returns the names that its Python uses."""
    shutil.copytree(ROOT / "docs/examples", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    runs = {"comparing": ["ppo_1", "dqn_1"]}.get(page, ["my_run"] * ("my_run" in PAGES[page] or page == "environments"))
    for name in runs:
        spec = spec_of(
            "DQN" if "dqn" in name else "PPO", "Taxi-v3" if page == "environments" else "CartPole-v1", frames=8
        )
        slm_lab.run(spec, out=f"data/{name}")
    files = {"slm_lab/spec/my_specs.json": {"my_spec": spec_of("PPO")["test"]}}
    files["more/dqn.yaml"] = {"small": (dqn := spec_of("DQN", frames=8)["test"])}
    files["more/dqn.yaml"]["large"] = dqn | {"search": {"agent.algorithm.gamma__grid_search": [0.9]}}
    for name, specs in files.items():
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(json.dumps(specs))
    Path("rule.py").write_text("def base_stock(obs, level):\n    return 0")
    exec(IMPORTS, names := {})
    if page == "extending":
        names |= {key: value for path in Path().glob("*.py") for key, value in runpy.run_path(str(path)).items()}
    if page == "python":
        names |= {"MyEnv": "corridor.py:Corridor", "observations": [0, 1]}
    if page == "environments":
        names["policy"] = policy = slm_lab.load_policy("data/my_run")
        names["obs"], names["info"] = policy.make_env().reset()
    return names


def run_spec(kind, text, capsys):
    """Whole specs are saved under their names, and a fragment is set into a spec of its own."""
    Path(f"block.{kind}").write_text(f"{{{text}}}" if text.startswith('"') else text)
    block = read_file(Path(f"block.{kind}"))
    first, body = next(iter(block.items()))
    if "." in first:  # a job
        return run_command(f"slm-lab run block.{kind}", capsys)
    if kind == "json" and first == "env":  # a bare spec, under the names that the pages give it
        shutil.copy("block.json", "acrobot.json")
        shutil.copy("block.json", "hello.json")
        return run_command("slm-lab run hello.json", capsys)
    if isinstance(body, dict) and {"agent", "env"} <= body.keys():
        shutil.copy(f"block.{kind}", f"{first}.{kind}")
        variables = "-s env=CartPole-v1 -s max_frame=8" * ("${" in text)
        return run_command(f"slm-lab run {first}.{kind} {variables}", capsys)
    base = {"agent": {"algorithm": {"name": "DQN" if first == "memory" else "PPO"}}, "env": {"name": "CartPole-v1"}}
    place = (
        None if first in (*BLOCKS, "spec_params") else "agent" if first in ("algorithm", "memory", "net") else "meta"
    )
    spec = base | (block if place is None else {place: base.get(place, {}) | block})
    if first == "metrics":  # a quotation from the example, which test_pages.py runs
        assert block.items() <= read_file(Path("inventory/inventory.yaml"))["learner"]["meta"].items()
    elif first == "trackers":  # test_trackers.py runs them, kept from the network
        checked(spec)
    else:
        spec["env"] = {"name": "${env}"} if first == "spec_params" else spec["env"]
        for raw in expand(load_raw_spec(spec)):
            slm_lab.run(raw.body, mode="search" if first == "search" else "train")
    return None


def run_command(line, capsys):
    match [found for word in shlex.split(line, comments=True) for found in sorted(glob.glob(word)) or [word]]:  # noqa: PTH207
        case ["slm-lab", *arguments] | ["python", "run_lab.py", *arguments] if not CLUSTERS & {*arguments}:
            arguments = ["run", *arguments] if line.startswith("python") else arguments
            status, _, messages = call(capsys, *arguments)
            if "slm-lab[" in messages:
                pytest.skip(messages)
            assert status == 0, messages
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pip", "install", package]:
            assert {re.fullmatch(r"slm-lab\[(\w+)]", package)[1], *re.findall(r" \[(\w+)]", line)} <= EXTRAS.keys()
        case ["tensorboard", "--logdir", folder]:
            assert any(Path(folder).rglob("events.out.tfevents*"))
        case [".venv/bin/pip", "install", "-c", *files]:
            assert all((ROOT / name).is_file() for name in files[::2])
        case words:  # test_cluster.py runs Ray's, and test_real_slurm.py Slurm's
            assert words[0] == "source" or words[:2] == ["ray", "start"] or CLUSTERS & {*words}, line


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page in QUICK else pytest.mark.slow)
        for page, blocks in FENCED.items()
        if page not in STORIES and any(kind != "text" for kind, _ in blocks)
    ],
)
def test_each_block_runs(page, capsys, monkeypatch, in_process):
    if not all(map(find_spec, NEEDS.get(page, []))):
        pytest.skip("an extra is not installed")
    monkeypatch.setattr(resolve, "Translation", Smaller)
    monkeypatch.setattr(plotly.graph_objects.Figure, "show", lambda figure: None)
    names = prepare(page)
    for kind, text in FENCED[page]:
        if kind == "python":
            exec(text, names)
        elif kind == "sh":
            for line in text.splitlines() if "inventory.yaml" not in text else ():
                run_command(line, capsys)
        elif kind == "c":
            subprocess.run(["cc", "-Werror", "-fsyntax-only", "-xc", "-"], input=text, text=True, check=True)
        elif kind == "latex":
            files = re.findall(r"\\(?:input|includegraphics)\{(.*?)}", text)
            assert files and all(glob.glob(f"data/*/{file}.*") for file in files)  # noqa: PTH207
        elif kind != "text":
            assert kind in ("json", "yaml")
            run_spec(kind, text, capsys)


def test_the_scripts_that_the_manual_names_are_there():
    named = {script for text in PAGES.values() for script in re.findall(r"python ((?:benchmark|docs)/\w+\.py)", text)}
    assert named and [script for script in named if not (ROOT / script).is_file()] == []
