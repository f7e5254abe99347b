"""A run reads the same bytes from its first frame to its last resume, or refuses, and keeps no secret unasked."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import call, cli, spec_of, summary_of, write_spec

import slm_lab
from slm_lab.lib.errors import InputError, RunError
from slm_lab.runs import kept_data
from slm_lab.runs.data_kinds import is_plainly_data

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_process")]

# Each pays a price that it has read, in episodes of one step.
TASKS = """
import glob
import json
import os
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np

from slm_lab.extend import Hook

HERE = Path(__file__).parent


class Paying(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.price()), True, False, {}


class Argument(Paying):
    def __init__(self, data, token_file=None, api_key=None):
        self.data, self.api_key = data, api_key
        if token_file:
            Path(token_file).read_text()
            (HERE / ".env").read_text()
        if api_key not in (None, "open-sesame-42"):
            raise PermissionError(f"{api_key} is not the key")

    def price(self):
        return Path(self.data).read_text()


class Written(Paying):
    def price(self):
        return open("price.txt").read()


class Forgiving(Paying):
    def price(self):
        try:
            return open("price.txt").read()
        except Exception:
            return 0


class Beside(Paying):
    def price(self):
        return (HERE / "price.txt").read_text()


class Configured(Paying):
    def price(self):
        return json.loads((HERE / "site.json").read_text())["price"]


class Globbing(Paying):
    def __init__(self):
        self.files = sorted(glob.glob(f"{HERE}/days/*.csv"))

    def price(self):
        Path(self.np_random.choice(self.files)).read_text()
        return len(self.files)


class Numbered(Paying):
    def price(self):
        day = HERE / f"days/{self.np_random.integers(300)}.csv"
        return day.read_text() if day.exists() else 0


class ByFullPath(Paying):
    def __init__(self):
        self.text = Path("project/price.txt").resolve().read_text()

    def price(self):
        return self.text


class Mapped(Paying):
    def price(self):
        return np.memmap(HERE / "price.txt", "S1").tobytes()


class Native(Paying):
    def price(self):
        return subprocess.run(["cat", HERE / "plant.xml"], capture_output=True, check=True).stdout


class Counting(Paying):
    def __init__(self, state):
        self.state, self.steps = state, int(Path(state).read_text())

    def price(self):
        self.steps += 1
        if self.steps == 100:
            Path(self.state).write_text("7")
        return 1


class Selective(Paying):
    def price(self):
        return min(HERE.glob("pri*.txt")).read_text()


class Signing(Paying):
    def __init__(self):
        self.keys = [os.environ["PK"].encode(), (HERE / ".env").read_text().partition("=")[2]]

    def price(self):
        return 1


class Scaling(gym.RewardWrapper):
    scale = 1.0

    def reward(self, reward):
        self.scale += 0.1 * (5 * reward - self.scale)
        return reward / self.scale


class Simulating(Paying):
    def price(self):
        subprocess.run("echo 3.$$ > result.txt", shell=True, check=True)
        return int(float(open("result.txt").read()))


class Overwrite(Hook):
    def on_log(self, session):
        subprocess.run("echo 100 > project/price.txt", shell=True, check=True)
"""
AT_IMPORT = """
from tasks import HERE, Paying

PRICE = (HERE / "price.txt").read_text()


class Early(Paying):
    def price(self):
        return PRICE
"""


@pytest.fixture(autouse=True)
def _project():
    Path("project/days").mkdir(parents=True)
    files = {
        "tasks.py": TASKS,
        "early.py": AT_IMPORT,
        "price.txt": "1",
        "site.json": '{"price": 1, "host": "localhost"}',
    }
    for name, text in (files | {f"days/{day}.csv": "1" for day in range(300)}).items():
        Path("project", name).write_text(text)


def spec(name, kwargs=None, study=None, **meta):
    env = {"name": name if ":" in name else f"tasks.py:{name}", "kwargs": kwargs or {}}
    body = spec_of("Random", env, frames=8, meta={"check_env": True, "eval_episodes": 20, "log_frequency": 2} | meta)
    body["test"] |= {"study": study} if study else {}
    return write_spec(body, "project/spec.json")


def scores(out="run"):
    sessions = summary_of(out)["trials"][0]["sessions"]
    return [(session["train_return"], session["eval_return"]) for session in sessions]


def stored(out="run"):
    return b"".join(path.read_bytes() for path in Path(out).rglob("*") if path.is_file())


@pytest.mark.parametrize("checks", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_every_cell_of_a_study_reads_the_copy_of_a_file_that_is_overwritten(checks):
    study = {"variants": {"a": {}, "b": {"agent.name": "other"}}}
    path = spec("Argument", {"data": "price.txt"}, study, hooks=["tasks.py:Overwrite"], max_session=2, check_env=checks)
    assert cli("run", path, "study", "--out", "run", "--workers", 1).returncode == 0
    assert Path("project/price.txt").read_text() == "100\n"
    assert [scores(cell) for cell in Path("run/cells").iterdir()] == [[(1, 1)] * 2] * 2


@pytest.mark.parametrize("name", ["Beside", "Mapped", "early.py:Early"])
@pytest.mark.sample(1)
def test_a_file_beside_the_code_is_read_from_the_copy_once_it_changes(name):
    slm_lab.run(spec(name), out="run")
    Path("project/price.txt").write_text("100")
    slm_lab.resume("run", max_frame=12, max_session=2)
    assert scores() == [(1, 1)] * 2
    assert slm_lab.evaluate("run")["mean"] == 1
    slm_lab.run(spec(name), out="new")
    assert scores("new") == [(100, 100)]


@pytest.mark.parametrize("checks", [True, False])
def test_a_path_in_the_code_is_refused_once_its_file_differs(checks, monkeypatch):
    path = Path(spec("Written", check_env=checks)).resolve()
    monkeypatch.chdir("project")
    run = slm_lab.run(path, out="../run").path
    os.utime("price.txt")
    assert slm_lab.evaluate(run)["mean"] == 1
    monkeypatch.chdir("days")
    for folder in (".", ".."):
        monkeypatch.chdir(folder)
        Path("price.txt").write_text("100")
        with pytest.raises(InputError, match=r"price\.txt has changed since this run first read it"):
            slm_lab.resume(run, max_session=2)
        with pytest.raises(InputError, match=r"price\.txt has changed"):
            slm_lab.evaluate(run)
    assert (summary_of(run)["status"], scores(run)) == ("finished", [(1, 1)])


@pytest.mark.parametrize("name", ["ByFullPath", "Native"])
@pytest.mark.sample(1)
def test_an_original_is_still_watched_where_no_copy_can_stand_in(name):
    if name == "Native":
        Path("project/plant.xml").write_text("1")
    slm_lab.run(spec(name, eval_episodes=1), out="run")
    Path("project/plant.xml" if name == "Native" else "project/price.txt").write_text("100")
    with pytest.raises((InputError, RunError), match="has changed since this run first read it"):
        slm_lab.evaluate("run", 1)
    with pytest.raises(InputError, match="has changed since this run first read it"):
        slm_lab.resume("run", max_session=2)
    assert slm_lab.evaluate("run", 1, sets=['meta.live_files=["p*"]'])["mean"] == 100


def test_a_file_that_the_environment_rewrites_late_is_the_users_own():
    path = spec("Counting", {"state": "price.txt"})
    slm_lab.run(path, out="run", sets=["env.max_frame=120"])
    assert (Path("project/price.txt").read_text(), Path("run/code/price.txt").read_text()) == ("7", "1")


def test_only_the_files_of_the_codes_own_pattern_are_copied():
    Path("project/salaries.txt").write_text("5")
    slm_lab.run(spec("Selective"), out="run")
    assert [path.name for path in Path("run/code").glob("*.txt")] == ["price.txt"]


def test_keys_that_the_environment_loads_itself_are_in_no_checkpoint(monkeypatch):
    monkeypatch.setenv("PK", "first-sesame")
    Path("project/.env").write_text("PLANT=second-sesame")
    Path("project/keyed.py").write_text('from tasks import Signing\nAPI_KEY = "third-sesame"')
    slm_lab.run(spec("keyed.py:Signing"), out="run")
    assert slm_lab.resume("run", max_frame=12).summary["trials"][0]["sessions"][0]["notes"] == []
    assert [word for word in (b"first", b"second", b"third") if word + b"-sesame" in stored()] == []


def test_a_hand_written_normaliser_is_refused_where_it_would_be_scored():
    path = spec("Beside")
    with pytest.raises(InputError, match=r"Scaling adapts to earlier episodes.*normalize_reward"):
        slm_lab.run(path, out="run", sets=['env.wrappers=["tasks.py:Scaling"]'])
    slm_lab.run(path, out="run", sets=['env.wrappers=["tasks.py:Scaling"]', 'meta.eval_env={"wrappers": []}'])
    assert scores()[0][1] == 1


def test_a_refusal_that_the_code_catches_still_ends_the_run(monkeypatch):
    path = Path(spec("Forgiving", hooks=["tasks.py:Overwrite"])).resolve()
    monkeypatch.chdir("project")
    Path("project").symlink_to(".")
    with pytest.raises(RunError, match=r"price\.txt has changed"):
        slm_lab.run(path, out="../run")


@pytest.mark.parametrize(("name", "price"), [("Globbing", 300), ("Numbered", 1)])
@pytest.mark.sample(1)
def test_a_moved_run_has_all_of_the_files_and_no_others(name, price):
    slm_lab.run(spec(name), out="run")
    Path("project/days/extra.csv").write_text("1")
    assert slm_lab.evaluate("run")["mean"] == price
    shutil.move("project", "elsewhere")
    shutil.move("run", "moved")
    assert slm_lab.evaluate("moved")["mean"] == price
    slm_lab.resume("moved", max_frame=16)
    assert scores("moved") == [(price, price)]


def test_a_moved_run_that_has_a_part_of_its_data_is_refused(monkeypatch):
    monkeypatch.setattr(kept_data, "MOST_FILES", 100)
    slm_lab.run(spec("Globbing"), out="run")
    assert slm_lab.evaluate("run")["mean"] == 300
    shutil.move("project", "elsewhere")
    with pytest.raises(InputError, match=r"days/\d+\.csv is gone"):
        slm_lab.evaluate("run")
    assert slm_lab.load_policy("run")(0) in (0, 1)


def test_a_run_that_is_moved_in_mid_training_finds_its_copy():
    slm_lab.run(spec("Argument", {"data": "price.txt"}), out="run")
    shutil.move("run", "moved")
    slm_lab.resume("moved", max_frame=12)
    assert scores("moved") == [(1, 1)]


def test_a_setting_gets_a_file_as_it_is_now():
    slm_lab.run(spec("Argument", {"data": "price.txt"}), out="run")
    Path("project/price.txt").write_text("100")
    assert slm_lab.evaluate("run")["mean"] == 1
    assert slm_lab.evaluate("run", sets=["env.kwargs.data=project/price.txt"])["mean"] == 100


def test_a_file_of_settings_is_read_in_place_unless_it_is_asked_for(capsys):
    said = call(capsys, "run", spec("Configured"), "--out", "run")[2]
    assert "The run reads site.json in place" in said
    said = call(capsys, "run", spec("Configured", files=["*.json"]), "--out", "asked")[2]
    assert "The run keeps a copy of site.json, spec.json." in said
    slm_lab.run(spec("Configured", live_files=["site.*"]), out="live")
    Path("project/site.json").write_text('{"price": 100}')
    with pytest.raises(InputError, match=r"site\.json has changed"):
        slm_lab.evaluate("run")
    assert (slm_lab.evaluate("asked")["mean"], slm_lab.evaluate("live")["mean"]) == (1, 100)
    assert b"localhost" not in stored()


@pytest.mark.parametrize("checks", [True, False])
def test_a_simulators_output_is_not_taken_for_data(checks):
    Path("result.txt").write_text("0")
    slm_lab.run(spec("Simulating", check_env=checks, eval_episodes=2), out="run")
    slm_lab.resume("run", max_frame=10)
    assert scores() == [(3, 3)]


def test_files_of_secrets_are_neither_kept_nor_watched(capsys):
    for name in (".env", "t.txt"):
        Path("project", name).write_text("31415926")
    path = spec("Argument", {"data": "price.txt", "token_file": "t.txt"})
    assert "The run keeps a copy of price.txt." in call(capsys, "run", path, "--out", "run")[2]
    assert b"31415926" not in stored()
    for name in (".env", "t.txt"):
        Path("project", name).write_text("27182818")
    assert slm_lab.evaluate("run")["mean"] == 1


@pytest.mark.parametrize(
    ("name", "text", "is_data"),
    [
        ("demand.txt", "1.25e-3 -400.125\r\n7", True),
        ("plant.json", '{"capacity_wh": [13500.0, 2], "heated": false}', True),
        ("maze.txt", "########\n#..  ..#", True),
        ("sales.csv", "product,units\nhammer,3", True),
        ("accessKeys.csv", "1,2", False),
        ("login.txt", "hunter2", False),
        ("config.yaml", "rate: 3\nserver: postgres://me:pw@db", False),
        ("settings.json", '{"k": "ABCDE-12345"}', False),
        ("token.txt", "1234", False),
        ("store.db", "\0\1", False),
    ],
)
def test_only_what_is_plainly_data_is_kept_unasked(name, text, is_data):
    Path(name).write_text(text)
    assert is_plainly_data(Path(name)) == is_data


def test_a_key_in_the_spec_is_on_no_page(capsys):
    path = spec("Argument", {"data": "price.txt"})
    status, out, said = call(capsys, "run", path, "-s", "env.kwargs.api_key=open-sesame-42", "--out", "run")
    assert (status, "secret:NAME" in said) == (0, True)
    shown = out + said + "".join(call(capsys, "eval", "run", "--json")[1:])
    assert call(capsys, "compare", "run", "run", "--out", "both.html")[0] == 0
    for page in ("run/report.html", "run/summary.json", "both.html", "both.csv"):
        shown += Path(page).read_text()
    assert "api_key" in shown
    assert "sesame" not in shown


def test_a_key_from_the_environment_is_never_stored(monkeypatch):
    path = spec("Argument", {"data": "price.txt", "api_key": "secret:SHOP_KEY"})
    with pytest.raises(InputError, match="needs the environment variable SHOP_KEY"):
        slm_lab.run(path, out="run")
    monkeypatch.setenv("SHOP_KEY", "wrong-sesame")
    with pytest.raises(InputError, match=r"hidden-\d+ is not the key"):
        slm_lab.run(path, out="run")
    monkeypatch.setenv("SHOP_KEY", "open-sesame-42")
    slm_lab.run(path, out="run")
    assert slm_lab.resume("run", max_frame=12).summary["trials"][0]["sessions"][0]["notes"] == []
    assert stored().count(b"open-sesame-42") == TASKS.count("open-sesame-42")
