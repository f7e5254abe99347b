"""The manual says what the product does."""

import csv
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest
from helpers import HERE, call, checked

import slm_lab
from slm_lab.spec.raw import shipped_files
from slm_lab.spec.text.reader import read_file

pytestmark = pytest.mark.integration

DOCS = HERE.parent / "docs"
PROJECT = (DOCS / "project.md").read_text()


def test_the_generated_pages_are_current():
    for name, text in runpy.run_path(DOCS / "generate.py")["pages"]().items():
        assert (DOCS / name).read_text() == text, "run: python docs/generate.py"


def test_the_schema_takes_the_shipped_specs_and_refuses_a_bad_value():
    validator = jsonschema.Draft202012Validator(json.loads((DOCS / "spec.schema.json").read_text()))
    for path in shipped_files():
        validator.validate(read_file(path))
    validator.validate({"x": {"env": {"name": "CartPole-v1"}}})
    bad = {"x": {"agent": {"algorithm": {"name": "A2C", "gamma": 9.9}}, "env": {"name": "CartPole-v1"}}}
    assert [error.json_path for error in validator.iter_errors(bad)] == ["$.x.agent.algorithm.gamma"]


@pytest.mark.parametrize("page", [HERE.parent / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    assert page.name == "README.md" or f"(docs/{page.name})" in (HERE.parent / "README.md").read_text()


@pytest.mark.usefixtures("in_process")
def test_the_tutorial_runs_at_a_small_size(capsys):
    text = (DOCS / "tutorial.md").read_text()
    for name, contents in re.findall(r"as\s`(\S+)`[^`]*?(?:`search`[^`]*?)?```\w+\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(contents)
    specs = json.loads(Path("reach.json").read_text())
    for spec in specs.values():
        spec["env"]["max_frame"] = 1200
        spec["meta"] |= {"max_session": 2, "max_trial": 2, "search_confirm": {"trials": 1, "sessions": 2}}
    Path("reach.json").write_text(json.dumps(specs))
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("30000", "1600").splitlines()
    for program, *arguments in map(shlex.split, commands):
        if program == "python":
            assert subprocess.check_output([sys.executable, *arguments], text=True).startswith("tensor([")
        else:
            status, _, messages = call(capsys, *arguments)
            assert status == 0, messages
    assert (len(commands), Path("comparison.html").exists()) == (10, True)


def test_the_page_of_scores_agrees_with_their_table():
    page, root = (DOCS / "benchmarks.md").read_text(), HERE.parent
    rows = list(csv.DictReader((root / "benchmark/scores.csv").read_text().splitlines()))
    assert [row["spec"] for row in rows] == list(runpy.run_path(root / "benchmark/scores.py")["scored_specs"]())
    for row in rows:
        (shown,) = re.findall(rf"\| `{row['spec']}` \| {int(row['frames']):,} \| \**([-\d,.]+) ", page)
        assert float(shown.replace(",", "")) == pytest.approx(
            float(row["mean"]), abs=0.5 if abs(float(row["mean"])) > 1 else 0.005
        )


@pytest.mark.usefixtures("in_process")
@pytest.mark.slow
def test_the_project_runs_to_a_verdict_at_a_small_size(capsys):
    shutil.copytree(DOCS / "examples/inventory", ".", dirs_exist_ok=True)
    spec = Path("inventory.yaml")
    smaller = {
        "max_frame: 200000": "max_frame: 1024",
        "max_trial: 40": "max_trial: 2, search_confirm: {trials: 1, sessions: 2}",
        "max_session: 5": "max_session: 2",
        "eval_episodes: 20": "eval_episodes: 2",
    }
    for old, new in smaller.items():
        assert old in spec.read_text()
        spec.write_text(spec.read_text().replace(old, new))
    printed = []
    for program, *arguments in map(shlex.split, re.search(r"```sh\n(.*?)```", PROJECT, re.DOTALL)[1].splitlines()):
        if program == "python":
            printed.append(subprocess.check_output([sys.executable, *arguments], text=True))
        else:
            status, out, messages = call(capsys, *arguments)
            assert (status, "Warning" in messages) == (0, False), messages
            printed.append(out)
    assert re.search(r"(?s)^Test cost: .* cost [\d.,]+ \(.* to .*\), service.* on demand=test.csv", printed[2])
    assert "with a test cost of" in printed[3] and "than that of" in printed[3]
    assert int(printed[-1]) in range(7)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_cold_store_goes_from_three_lines_to_a_c_file(whole, capsys):
    shutil.copytree(DOCS / "examples/cold_store", ".", dirs_exist_ok=True)
    text = (DOCS / "shipping.md").read_text()
    spec = Path("store.yaml")
    assert all(block in spec.read_text() for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL))
    if not whole:
        spec.write_text(spec.read_text().replace("300000", "400").replace("eval_episodes: 100", "eval_episodes: 2"))
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        status, _, messages = call(capsys, *shlex.split(line)[1:])
        assert status == 0, messages
    assert "compressor_kw" in Path("store.h").read_text() and "obs.inside_c" in Path("worst.csv").read_text()
    assert Path("robustness.html").exists()
    if whole:
        learner, rule = (slm_lab.evaluate(run, on="test")["metrics"] for run in ("limited", "thermostat"))
        assert slm_lab.evaluate("plain")["mean"] > -0.5
        assert learner["temperature"] < 5.1 and learner["bill"] < 0.7 * rule["bill"]


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_spreadsheet_gives_a_policy_and_an_estimate(whole, capsys):
    shutil.copytree(DOCS / "examples/cold_store", ".", dirs_exist_ok=True)
    text = (DOCS / "logged-data.md").read_text()
    spec = Path("from_logs.yaml")
    assert re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1] == spec.read_text()
    if not whole:
        spec.write_text(spec.read_text().replace("10000", "20"))
    make, *lines = re.search(r"```sh\n(.*?)```", text, re.DOTALL)[1].splitlines()
    subprocess.run([sys.executable, *make.split()[1:]], check=True)
    for line in lines:
        status, printed, messages = call(capsys, *shlex.split(line)[1:])
        assert status == 0 and "The mean return in the logs is" in printed, messages
        if whole or "thermostat" in line:
            assert "no estimate" not in printed and "cannot be estimated" not in printed
    assert "By this estimate the policy is better" in printed or not whole


GAME_BLOCKS = re.findall(r"```\w+\n(.*?)```", (DOCS / "games.md").read_text(), re.DOTALL)


@pytest.mark.usefixtures("in_process")
@pytest.mark.slow
def test_a_game_of_ones_own_is_learned_and_rated(capsys):
    pytest.importorskip("pettingzoo")
    spec, commands = GAME_BLOCKS[4:]
    shutil.copy(DOCS / "examples/nim.py", ".")
    Path("nim.yaml").write_text(spec)
    run, compare = map(shlex.split, commands.splitlines())
    assert call(capsys, *run[1:], "-s", "meta.random_seed=1")[0] == 0
    assert slm_lab.evaluate("data/nim", 2000)["metrics"]["wins_vs_perfect"] == pytest.approx(0.5, abs=0.05)
    status, printed, _ = call(capsys, *compare[1:])
    assert status == 0 and "rating" in printed.lower()


def test_a_game_goes_from_a_spec_to_playing_against_it(capsys, monkeypatch):
    pytest.importorskip("pettingzoo")
    spec, rule, commands, playing = GAME_BLOCKS[:4]
    Path("noughts.yaml").write_text(spec)
    Path("rules.py").write_text(rule)
    status, printed, messages = call(capsys, *shlex.split(commands)[1:], "-s", "env.max_frame=3000")
    assert status == 0, messages
    assert "of 100 against first" in printed
    exec(playing.replace('render_mode="human"', ""), {"input": lambda prompt: re.search(r"\d", prompt)[0]})
    rewards = re.findall(r"player_\d gets (-?\d)", capsys.readouterr().out)
    assert len(rewards) == 2 and sum(map(int, rewards)) == 0


@pytest.mark.usefixtures("in_process")
def test_a_run_names_the_data_that_it_copies(capsys):
    shutil.copytree(DOCS / "examples/inventory", ".", dirs_exist_ok=True)
    commands, message = re.findall(r"```\w+\n(.*?)```", (DOCS / "data.md").read_text(), re.DOTALL)
    make, run = map(shlex.split, commands.splitlines())
    subprocess.run([sys.executable, *make[1:]], check=True)
    status, _, messages = call(capsys, *run[1:])
    assert status == 0 and message in messages, messages


def test_the_manuals_curriculum_raises_the_level():
    namespace, calls = {}, []
    exec(re.search(r"```python\n(from slm_lab.extend import Hook.*?)```", PROJECT, re.DOTALL)[1], namespace)
    hook = namespace["Harder"](above=0.9)
    for success in (0.5, 0.95, 1.0):
        hook.on_log(SimpleNamespace(row={"info.is_success": success}, call_envs=lambda *call: calls.append(call)))
    assert calls == [("set_level", 1), ("set_level", 2)]


@pytest.mark.parametrize("page", ["mixed-actions", "goals", "sparse-rewards", "logged-data", "several-agents"])
@pytest.mark.sample(1)
def test_each_kind_of_problem_opens_with_a_spec_that_runs(page, capsys, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("root").resolve()))
    text = (DOCS / f"{page}.md").read_text().split("## Minari datasets")[-1]
    shutil.copy(DOCS / "examples/market.py", ".")
    for spec in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        Path("logs.yaml" if page == "logged-data" else f"{spec.split(':')[0]}.yaml").write_text(spec)
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("200", "2")
    assert commands.count("slm-lab run") == sum(len(read_file(path)) for path in Path().glob("*.yaml")) > 0
    for line in commands.splitlines():
        if (arguments := shlex.split(line)[1:])[0] == "run":
            name = arguments[2] if page == "logged-data" else None
            checked(Path(arguments[1]), name=name)  # which skips the test if an extra is missing
            arguments += ["-s", "env.max_frame=1100", "-s", "meta.eval_episodes=1"]
        status, _, messages = call(capsys, *arguments)
        assert status == 0, messages
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, {})
    if page == "logged-data":
        checked(Path("logs.yaml"), ["agent.dataset=plant/logs-v0"], "pupil")
