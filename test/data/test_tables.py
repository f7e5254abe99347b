"""Tables as datasets: however a file is saved it gives the same steps, or a message that names the cell."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import call, checked, spec_of, with_agent

import slm_lab
from slm_lab.data import sheets, table
from slm_lab.data.declared import held_out, spaces_of
from slm_lab.data.files import digest_of, find_dataset
from slm_lab.data.reading import read_episodes
from slm_lab.data.rollouts import rollouts_of
from slm_lab.env import EnvKeys
from slm_lab.env.check.probe import probe
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.notices import listening
from slm_lab.policy.base import Seen
from slm_lab.policy.scripted import ScriptedPolicy
from slm_lab.runs.folder import RunFolder
from slm_lab.spec.stored import PackedSpec, load_trial_spec

CLEAN = """\
batch,temp_c,flow,heater,reward
9,61.5,1200.25,0,-1.5
9,62.125,300,50,-2
9,63,310,100,-0.25
10,50.5,400,50,-3
10,51.5,410,0,0
"""
HEADER, *ROWS = CLEAN.splitlines()
COLUMNS = {"episode": "batch", "obs": ["temp_c", "flow"], "action": ["heater"], "reward": "reward"}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
WORDS = CLEAN.replace(",0,", ",off,").replace(",50,", ",Low,").replace(",100,", ",high,")


def dataset_of(text=CLEAN, **keys):
    path = Path(f"logs{len(list(Path().glob('logs*')))}.csv")
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return find_dataset({"table": str(path)} | COLUMNS | keys, Path.cwd())


def spaces_for(dataset, **env):
    return spaces_of(dataset, EnvKeys.parse({"name": "none", "max_frame": 1} | env, "env"))


def episodes_of(text=CLEAN, **keys):
    dataset = dataset_of(text, **keys)
    return list(read_episodes(dataset, spaces_for(dataset), {}))


def with_column(name, *cells):
    return "\n".join(f"{line},{cell}" for line, cell in zip([HEADER, *ROWS], [name, *cells], strict=True))


def test_a_row_is_a_step_and_the_last_has_no_next_observation():
    first, second = episodes_of(with_column("p", 0.5, 0.25, 2, 1, 1), probability="p")
    assert first.frames.tolist() == [[61.5, 1200.25], [62.125, 300], [63, 310], [63, 310]]
    assert first.actions.tolist() == [[-1], [0], [1]]
    assert first.rewards.tolist() == [-1.5, -2, -0.25]
    assert first.probabilities.tolist() == [0.5, 0.25, 2]
    assert (first.is_open, first.terminated.any(), second.rewards.tolist()) == (True, False, [-3, 0])
    assert episodes_of(bounds=[[0, 200]])[0].actions.tolist() == [[-1], [-0.5], [0]]
    marked = episodes_of(with_column("end", 0, "no", "TRUE", "false", 0), terminated="end")
    assert [(one.is_open, one.terminated[-1]) for one in marked] == [(False, True), (True, False)]


SAVED_OTHERWISE = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "quoted decimal commas": "\n".join('"' + line.replace(";", '","') + '"' for line in GERMAN.splitlines()),
    "thousands": GERMAN.replace("1200,25", "1.200,25"),
    "thousands by spaces": GERMAN.replace("1200,25", "1\xa0200,25"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "header": CLEAN.replace(HEADER, " Batch ,Temp C,FLOW, heater,Reward"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Tank 3; reward, by batch\n\n" + GERMAN,
    "interleaved": "\n".join([HEADER, *(ROWS[i] for i in (3, 0, 1, 4, 2))]),
    "notes": with_column("note", '"two\nlines"', "", "", '"a, b"', ""),
    "empty notes left off": with_column("note", "", "checked", "", "", "").replace(",\n", "\n"),
    "a separator after each row": CLEAN.replace("\n", ",\n").replace("reward,", "reward"),
    "a separator after a note": with_column("note", "", "checked,", ",", "", ""),
    "signs": CLEAN.replace("-2", "\u22122").replace("0,0\n", "0,-0.0\n"),
}


@pytest.mark.parametrize("name", SAVED_OTHERWISE)
def test_a_table_that_is_saved_otherwise_is_the_same_data(name):
    assert digest_of(dataset_of(SAVED_OTHERWISE[name])) == digest_of(dataset_of())


@pytest.mark.parametrize(("old", "new"), [("61.5", "61.6"), (",100,", ",99,"), ("-3", "-4"), ("9,63", "10,63")])
def test_another_number_is_other_data(old, new):
    assert digest_of(dataset_of(CLEAN.replace(old, new))) != digest_of(dataset_of())


def test_parquet_is_the_same_data():
    pytest.importorskip("pyarrow")
    frame = pd.read_csv(dataset_of().path)
    frame.set_index("batch").to_parquet("whole.parquet")
    for discrete in (False, True):
        assert digest_of(dataset_of(table="whole.parquet", discrete=discrete)) == digest_of(
            dataset_of(discrete=discrete)
        )
    frame.loc[1, "flow"] = None
    frame.to_parquet("gap.parquet")
    with pytest.raises(InputError, match=r"row 3 of gap\.parquet, column 'flow'"):
        episodes_of(table="gap.parquet")


def test_parquet_names_its_extra(monkeypatch):
    monkeypatch.setattr(sheets, "find_spec", lambda name: None)
    Path("some.parquet").touch()
    with pytest.raises(InputError, match=r"slm-lab\[parquet\]"):
        episodes_of(table="some.parquet")


NOTED = with_column("note", "", "", "", "", "") + "\n"
FAULTS = [
    ("Title\n\n" + CLEAN.replace("9,63,310", "\n9,63,"), {}, "row 7 .* 'flow' is empty"),
    (CLEAN.replace("310", "n/a"), {}, "row 4 .* 'flow' holds 'n/a', which is not a number"),
    (CLEAN.replace("310", "inf"), {}, "row 4 .* 'flow' holds 'inf'"),
    (CLEAN.replace("310", '"1,234"'), {}, "row 4 .* 'flow' holds '1,234', which may be 1234 or"),
    (GERMAN.replace("310", "1.234"), {}, "row 4 .* 'flow' holds '1.234', which may be 1234 or"),
    ("batch;temp_c;flow;heater;reward\n1;2;3;4;5\n1;2;3;1.234;5", {}, "row 3 .* 'heater' holds '1.234'"),
    (CLEAN.replace("61.5", "61,5"), {}, "row 2 .* more cells than its header"),
    (CLEAN.replace("61.5,1200.25", "61,5,1200,25"), {}, "row 2 .* more cells than its header"),
    (CLEAN.replace("50.5,400", "50,5,400,0"), {}, "row 5 .* more cells than its header"),
    (NOTED.replace("50.5", "50,5"), {}, "row 5 .* more cells than its header"),
    (NOTED.replace("61.5", "61,5"), {}, "row 2 .* more cells than its header"),
    ("Title\n\n" + NOTED.replace("-0.25", "-0,25"), {}, "row 6 .* more cells than its header"),
    (NOTED.replace(",\n", ",5,\n"), {}, "row 2 .* more cells than its header"),
    (NOTED.replace(",\n", "\n").replace("50.5", "50,5"), {}, "row 5 .* has 6 cells, and row 2 has 5"),
    (with_column("n", 1, 2, 3, 4, 5).replace("63,310", "63310"), {}, "row 4 .* has 5 cells, and row 2 has 6"),
    (with_column("u,note", *["on,"] * 4, "o,n,"), {"action": "u", "discrete": True}, "row 6 .* more cells"),
    (CLEAN.replace("10,51.5", ",51.5"), {}, "row 6 .* 'batch' is empty"),
    (CLEAN.replace("10,51.5", "10.0,51.5"), {}, "row 6 .* 'batch' holds '10.0', and an earlier row holds '10'"),
    (CLEAN + "Total,1,2,3,4", {}, "row 7 .* seems to be a summary"),
    (CLEAN, {"obs": ["tmp_c"]}, "dataset.obs: .* no column 'tmp_c'. Did you mean 'temp_c'"),
    (CLEAN, {"obs": ["temp_c", "Reward"]}, "dataset.reward: 'reward' is already named in obs"),
    (with_column("flow", 1, 2, 3, 4, 5), {}, "columns 3 and 6 .* both called 'flow'"),
    (with_column("u", 7, 7, 7, 7, 7), {"action": "u"}, "'u' is 7 in every row"),
    (with_column("end", 0, 1, 0, 0, 1), {"terminated": "end"}, "row 3 .* 'end' is true, but that episode has later"),
    (with_column("end", 0, 0, 2, 0, 1), {"terminated": "end"}, "row 4 .* 'end' should be 0 or 1"),
    (with_column("p", 1, 1, 1, 0, 1), {"probability": "p"}, "row 5 .* 'p' should be above 0"),
    (with_column("p", 1, 1, 30, 1, 1), {"probability": "p", "discrete": True}, "row 4 .* 'p' is above 1"),
    (WORDS.replace("high", "NaN"), {"discrete": True}, "row 4 .* 'heater' holds 'NaN'"),
    (CLEAN, {"bounds": [[0, 60]]}, "row 4 .* 'heater' is outside the action's bounds, 0 to 60"),
    (CLEAN, {"bounds": [[0, 1], [0, 1]]}, "dataset.bounds: needs a pair"),
    (CLEAN, {"table": "absent.csv"}, "no file absent.csv"),
    (HEADER + "\n\n", {}, "has no rows"),
    (CLEAN.encode("utf-16"), {}, "not UTF-8"),
]


@pytest.mark.parametrize(("text", "keys", "told"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named(text, keys, told):
    with pytest.raises(InputError, match=told):
        episodes_of(text, **keys)


@pytest.mark.parametrize("row", [101, 102, 103, 240])
def test_rows_keep_their_numbers_from_chunk_to_chunk(row, monkeypatch):
    monkeypatch.setattr(sheets, "_CHUNK_CELLS", 1)
    lines = [HEADER, *(ROWS * 50)]
    for spoilt in ("9,1,2,x,4", "9,1,2,3,4,5,6"):
        lines[row - 1] = spoilt
        with pytest.raises(InputError, match=f"row {row} of"):
            episodes_of("\n".join(lines))
    assert digest_of(dataset_of(CLEAN.replace("\n", "\n" * row))) == digest_of(dataset_of())


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_CELLS"])
def test_a_table_past_a_limit_is_refused_unread(limit, monkeypatch):
    monkeypatch.setattr(table, limit, 20)
    with pytest.raises(InputError, match="the limit is 20"):
        episodes_of(CLEAN.replace("310", "x"))


def test_a_timestamp_keeps_its_seconds():
    times = [1_700_000_001 + second for second in range(5)]
    assert episodes_of(with_column("t", *times), obs=["t", "flow"])[1].frames[:2, 0].tolist() == times[3:]
    assert episodes_of()[0].frames.dtype == np.float32


def test_held_out_episodes_are_a_fixed_share_spread_over_the_logs():
    text = "\n".join([HEADER, *(f"{number},1,2,{number},0" for number in range(20))])
    assert held_out(dataset_of(text)) == {1, 8, 18, 19}
    assert [len(held_out(dataset_of(text, holdout=share))) for share in (0.001, 0.5, 0.999)] == [1, 10, 19]
    with pytest.raises(InputError, match="has 1 episode"):
        held_out(dataset_of(CLEAN.replace("10,5", "9,5")))


@pytest.mark.parametrize(
    ("terminated", "leave_out", "steps"),
    [
        (False, (), [(61.5, 61.5, 62.125, 0, 0), (61.5, 62.125, 63, 0, 1), (50.5, 50.5, 51.5, 0, 1)]),
        (True, {0}, [(50.5, 50.5, 51.5, 0, 0), (50.5, 51.5, 51.5, 1, 0)]),
    ],
)
def test_replay_gets_only_the_steps_whose_outcome_is_known(terminated, leave_out, steps):
    dataset = dataset_of(terminated=terminated, obs="temp_c")
    needs = SimpleNamespace(spaces=spaces_for(dataset, frame_stack=2), num_envs=1, state_size=0)
    (rollout,) = rollouts_of(dataset, needs, {}, leave_out)
    held = rollout.map(lambda field: field[:, 0])
    assert list(zip(*held.obs.T, held.next_obs[:, 1], held.terminated, held.truncated, strict=True)) == steps
    assert (held.next_obs[:, 0] == held.obs[:, 1]).all()


@pytest.mark.parametrize(
    ("text", "values", "indices"),
    [
        (CLEAN.replace("300,50", "300,50.0"), (0, 50, 100), [0, 1, 2]),
        (WORDS.replace("Low", "l\xe9ger", 1).replace("Low", "le\u0301ger"), ("high", "l\xe9ger", "off"), [2, 1, 0]),
        (WORDS.replace("410,off", "410,OFF"), ("high", "Low", "off"), [2, 1, 0]),
    ],
)
def test_a_discrete_column_is_a_choice_among_its_values(text, values, indices):
    spaces = spaces_for(dataset_of(text, discrete=True))
    assert spaces.action.values == values
    assert episodes_of(text, discrete=True)[0].actions.tolist() == indices

    def answer(value):
        policy = ScriptedPolicy("rule", lambda: lambda obs: value, False, spaces)
        seen = Seen(obs=np.zeros(2), first=True, info=None)
        return policy.act([seen], torch.zeros(1, 0), policy.initial_state(1), None).action[0]

    assert [answer(value) for value in values] == [0, 1, 2]
    with pytest.raises(RunError, match="not one of the table's values"):
        answer(1)


def test_later_logs_are_read_in_the_units_of_the_first():
    choices = spaces_for(dataset_of(discrete=True))
    later = dataset_of(CLEAN.replace(",0,", ",100,"), discrete=True)
    assert next(read_episodes(later, choices, {})).actions.tolist() == [2, 1, 2]
    wider = CLEAN.replace(",100,", ",150,")
    with pytest.raises(InputError, match=r"row 4 .* not one of the choices, 0, 50, 100"):
        next(read_episodes(dataset_of(wider, discrete=True), choices, {}))
    (episode,) = read_episodes(dataset_of(wider), spaces_for(dataset_of()), {}, only={0}, any_action=True)
    assert episode.actions.tolist() == [[-1], [0], [2]]


def on_mountain_car(text, algorithm="BC", **keys):
    Path("car.csv").write_text("run,x,v,push,r\n" + text)
    dataset = {"table": "car.csv", "episode": "run", "obs": ["x", "v"], "action": "push", "reward": "r"} | keys
    env = {"name": "MountainCar-v0", "max_t": 5}
    return with_agent(spec_of(algorithm, env, frames=4, meta={"eval_episodes": 1}), dataset=dataset)


DRIVE = "1,-0.5,0,2,-1\n1,-0.4,0.01,0,-1\n1,-0.3,0.02,1,-1\n"


def days_of(rewards):
    """Returns twenty episodes that pay these rewards, with some noise."""
    noisy = np.array(rewards) + np.random.default_rng(0).normal(0, 1, (20, len(rewards)))
    return "".join(f"{day},0,0,1,{reward:.2f}\n" for day, row in enumerate(noisy) for reward in row)


@pytest.mark.parametrize(
    ("text", "keys", "ends", "is_told"),
    [
        (DRIVE, {}, False, False),
        (DRIVE.replace("1,-1\n", "1,80\n"), {}, True, True),
        (DRIVE.replace("1,-1\n", "1,80\n"), {"terminated": False}, False, False),
        ("1,0,0,0,0\n2,0,0,1,0\n", {}, True, True),
        pytest.param(days_of([-20] * 15 + [-35]), {}, True, True, id="a small penalty at the end"),
        pytest.param(days_of([-20] * 16), {}, False, False, id="steady"),
        pytest.param(days_of(range(0, 160, 10)), {}, False, False, id="rising"),
        pytest.param(days_of([-20] * 10 + [-35] * 5 + [-20]), {}, False, False, id="a tariff with steps"),
    ],
)
def test_last_rows_that_hold_the_outcome_end_their_episodes(text, keys, ends, is_told):
    notices = []
    with listening(notices.append):
        spec = checked(on_mountain_car(text, **keys))
    assert spec.to_dict()["agent"]["dataset"]["terminated"] is ends
    assert any("outcome in the last row" in notice.text for notice in notices) == is_told


@pytest.mark.parametrize(
    ("text", "keys", "told"),
    [
        (DRIVE, {"obs": "x"}, "names 1 column.*observation has 2"),
        (DRIVE.replace(",0,-1", ",3,-1"), {}, "row 3 .* 'push' is not one of the choices, 0 to 2"),
        ("1,0,0,0,0\n2,0,0,1,0\n", {"terminated": False}, "every episode has a single row"),
    ],
)
def test_a_table_must_fit_its_environment(text, keys, told):
    with pytest.raises(InputError, match=told):
        checked(on_mountain_car(text, "DQN", **keys))


@pytest.mark.integration
@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("is_far", [False, True])
def test_a_run_keeps_its_table(is_far, capsys):
    spec = on_mountain_car(DRIVE, table=str(Path("car.csv").resolve()) if is_far else "car.csv")
    slm_lab.run(spec, out="first")
    folder = RunFolder.open("first")
    saved = load_trial_spec(folder, 0)
    for each in (saved, PackedSpec.of(saved).within(folder).unpack()):
        assert each.dataset.path.is_relative_to(folder.code.resolve())

    with pytest.raises(InputError, match=r"agent\.dataset\.obs"):
        checked(with_agent(on_mountain_car(DRIVE, obs=["v", "x"]), init_from="first"))

    on_mountain_car(DRIVE * 2)
    assert checked(spec).dataset_digest != saved.dataset_digest
    shutil.move("first", "moved")
    for seeds in (2, 3):
        status, _, messages = call(capsys, "resume", "moved", "--set", f"meta.max_session={seeds}", "--workers", 1)
        assert status == 0, messages
        Path("car.csv").unlink(missing_ok=True)
    shutil.rmtree("moved/code")
    assert slm_lab.load_policy("moved")([0, 0]) in (0, 1, 2)


@pytest.mark.integration
@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("values", [(0, 50, 100), (-0.1, 0.3, 2.5), ("high", "low */", "off")], ids=str)
def test_policies_and_exports_give_the_tables_own_values(values, capsys, monkeypatch):
    """The values are laid over an environment's choices, so that the C file is checked in play too."""

    def with_values(*arguments):
        spaces = probe(*arguments)
        return spaces.model_copy(update={"action": spaces.action.model_copy(update={"values": values})})

    monkeypatch.setattr("slm_lab.build.resolve.probe", with_values)
    observations = np.array([[-1, 0], [-0.4, 0], [0.2, 0]], np.float32)
    rows = "".join(
        f"{run},{x},0,{value},1\n" for run in range(3) for (x, _), value in zip(observations, values, strict=True)
    )
    spec = with_agent(on_mountain_car(rows, discrete=True, terminated=True), net={"optim_spec": {"lr": 0.02}})
    slm_lab.run(spec, out="run", sets=["env.max_frame=60"])
    policy = slm_lab.load_policy("run")
    assert policy.batch(observations).tolist() == [policy(obs) for obs in observations] == list(values)

    for name in ("policy.pt2", "policy.c"):
        status, _, messages = call(capsys, "export", "run", "--out", name)
        assert status == 0, messages
    files = {"slm_lab.json": ""}
    exported = torch.export.load("policy.pt2", extra_files=files).module()
    actions = [exported(torch.from_numpy(obs), torch.zeros(1))[0].item() for obs in observations]
    words = json.loads(files["slm_lab.json"]).get("action_words")
    assert ([words[action] for action in actions] if words else actions) == list(values)
    listed = "0 for 'high', 1 for 'low * /', 2 for 'off'" if words else ", ".join(map(str, values))
    assert listed in Path("policy.h").read_text()
