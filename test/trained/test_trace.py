"""The steps of evaluation episodes: in `eval --trace`, and on a run's page."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import HERE, batched, call, problem, spec_of, start
from looking_probes import price_of

import slm_lab
from slm_lab.runs.shown_episodes import read_shown_episodes
from slm_lab.session import LiveSession

pytestmark = pytest.mark.usefixtures("in_process")
PROBES = HERE / "looking_probes.py"
BATTERY = {"name": f"{PROBES}:Battery", "num_envs": 1}
RULE = {"policy": f"{PROBES}:sell"}
META = {"metrics": {"wear": {"path": "cells.wear"}}, "obs_names": ["price", "t"], "action_names": ["=kW"]}
LIMIT = {"objective": {"subject_to": {"wear": {"at_most": 3000}}}}  # the rule breaks it above a price of 750


def run(algorithm, env, meta=None, frames=8, **keys):
    meta = {"random_baseline": False} | (meta or {})
    return slm_lab.run(spec_of(algorithm, env, frames=frames, meta=meta, **keys), mode="dev", out="run")


def prices(seeds):
    return [price_of(np.random.default_rng(seed)) for seed in seeds]


def test_a_trace_has_each_step_of_the_episodes_that_are_scored(capsys, monkeypatch):
    monkeypatch.setattr("slm_lab.trained.trace._MOST_NUMBERS", 12)
    run("Scripted", BATTERY, META, **RULE)
    figures = json.loads(call(capsys, "eval", "run", "--episodes", 3, "--json", "--trace", "steps.csv")[1])
    assert figures == slm_lab.evaluate("run", 3)
    lines = ["episode,seed,step,obs.price,obs.t,action.=kW,reward,info.wear"]
    for episode, (seed, price) in enumerate(zip(figures["seeds"], prices(figures["seeds"]), strict=True)):
        lines += [
            f"{episode},{seed},{t},{price},{t},2,{2 * price + 0.1},{2 * price if t % 2 else ''}" for t in range(4)
        ]
    assert Path("steps.csv").read_text().splitlines() == lines
    assert sorted(path.name for path in Path().iterdir()) == ["run", "steps.csv"]


@pytest.mark.parametrize(
    ("env", "meta", "options"),
    [
        ("CartPole-v1", {}, {"sample": True}),
        ({"name": "tensor/Pendulum-v1", "max_t": 9}, {}, {}),
        (BATTERY | {"subprocesses": 1, "frame_stack": 2}, META, {}),
        (BATTERY | {"kwargs": {"steps": 7}}, META | {"eval_max_t": 3, "eval_to_end": True}, {}),  # a wave begun twice
    ],
)
def test_a_learners_trace_adds_up_to_its_returns(env, meta, options):
    result = run("PPO", env, meta | {"eval_episodes": 1})
    summary = result.folder.read_summary()
    figures = slm_lab.evaluate("run", 12, trace="steps.csv", **options)
    assert figures == slm_lab.evaluate("run", 12, **options)
    assert summary == result.folder.read_summary()
    steps = pd.read_csv("steps.csv")
    episodes = steps.groupby("episode")
    assert episodes.size().tolist() == figures["lengths"]
    assert episodes.reward.sum().tolist() == pytest.approx(figures["returns"])
    if meta:  # its environment writes over the action that it is given
        np.testing.assert_allclose(steps["obs.price"] * steps["action.=kW"] + 0.1, steps.reward, rtol=1e-6)
        assert episodes["info.wear"].sum().tolist() == pytest.approx(figures["episode_metrics"]["wear"])
    elif env == "CartPole-v1":
        last = episodes.get_group(11)
        again = gym.make(env)
        seen = [again.reset(seed=figures["seeds"][11])[0], *(again.step(action)[0] for action in last["action.0"])]
        np.testing.assert_array_equal(last.filter(like="obs.").to_numpy("float32"), seen[:-1])


@pytest.mark.parametrize("env", ["Numbered", "Vectored"])
def test_a_batch_has_only_each_rows_first_episode_in_a_trace_and_on_the_page(env):
    meta = {"metrics": {"odd": {"path": "deep.odd"}}, "compile": env == "Numbered", "eval_episodes": 6}
    result = run("PPO", batched(env) | {"num_envs": 2}, meta)
    shown = read_shown_episodes(result.folder.shown_episodes(0, 0))
    figures = slm_lab.evaluate("run", 6, seed=shown.seed, trace="steps.csv")
    steps = pd.read_csv("steps.csv")
    assert set(figures["lengths"]) == {3, 5}
    assert steps.step.tolist() == steps["obs.1"].tolist() == (steps.reward - 1).tolist()
    assert steps.groupby("episode")["info.odd"].sum().tolist() == figures["episode_metrics"]["odd"]
    np.testing.assert_array_equal(shown.typical.table, steps[steps.episode == shown.typical.number][shown.columns])


def test_the_worst_episodes_are_those_that_break_a_limit_and_then_the_poorest(capsys):
    run("Scripted", BATTERY, META | LIMIT, **RULE)
    figures = slm_lab.evaluate("run", 20)
    price = prices(figures["seeds"])
    breaking = sorted((n for n in range(20) if price[n] > 750), key=lambda n: -price[n])
    expected = [*breaking, *sorted(range(20), key=price.__getitem__)[:2]]
    assert breaking
    worst = slm_lab.evaluate("run", 20, trace="steps.csv", worst=len(expected))
    assert [episode["episode"] for episode in worst["worst"]] == expected
    assert worst["mean"] == figures["mean"]
    assert pd.read_csv("steps.csv").episode.tolist() == np.repeat(expected, 4).tolist()
    *above, printed = call(capsys, "eval", "run", "--episodes", 20, "--worst", 1)[1].splitlines()
    assert f"The limit applies to the mean. wear is past it in {len(breaking)} of 20 single episodes." in above
    assert printed.split()[:2] == [str(expected[0]), str(figures["seeds"][expected[0]])]
    assert printed.endswith("past the limit on wear")


def test_parts_name_their_columns_and_an_image_is_left_out_by_name(capsys):
    run("PPO", {"name": f"{PROBES}:Panel", "num_envs": 1})
    assert "leaves out obs.camera" in call(capsys, "eval", "run", "--sample", "--trace", "steps.csv")[2]
    steps = pd.read_csv("steps.csv")
    assert list(steps)[3:] == ["obs.dial", "action.gas", "action.gear", "reward"]
    np.testing.assert_allclose(steps["action.gas"] * steps["action.gear"], steps.reward, rtol=1e-6)
    assert steps["obs.dial"].equals(steps.step)


def test_each_of_several_agents_has_rows_while_it_is_there():
    run("PPO", problem("Shifts", odd=True) | {"num_envs": 1}, {"metrics": {"hours": "sum"}})
    figures = slm_lab.evaluate("run", 4, trace="steps.csv", sample=True)
    steps = pd.read_csv("steps.csv")
    present = steps[steps.episode == 3].groupby("agent").step.agg(list).to_dict()
    assert present == {"early": [0, 1], "late": [3, 4], "whole": [0, 1, 2, 3, 4]}
    late = steps[steps.agent == "late"]
    assert late.reward.tolist() == (10 * ((late["action.0"] > 0) == late["obs.cue"])).tolist()
    assert late["action.0"].abs().max() > 1  # in the environment's units, from -4 to 4
    assert late.groupby("episode").reward.sum().tolist() == figures["episode_metrics"]["return_late"]


def test_a_trace_replaces_only_a_trace_and_leaves_nothing_if_it_fails(capsys):
    run("Scripted", BATTERY, **RULE)
    Path("mine.csv").write_text("episode,seed,step,note\n")
    status, _, said = call(capsys, "eval", "run", "--trace", "mine.csv")
    assert (status, Path("mine.csv").read_text()) == (2, "episode,seed,step,note\n"), said
    slm_lab.evaluate("run", 1, trace="steps.csv")
    slm_lab.evaluate("run", 2, trace="steps.csv")
    assert call(capsys, "eval", "run", "--trace", "steps.csv", "--set", "env.kwargs.fade=101")[0] == 1
    assert len(pd.read_csv("steps.csv")) == 8
    assert sorted(path.name for path in Path().iterdir()) == ["mine.csv", "run", "steps.csv"]


def test_a_run_keeps_a_typical_and_the_worst_episode_and_its_page_shows_them():
    limit = {"objective": {"subject_to": {"wear": {"at_most": 2000}}}}
    result = run("Scripted", BATTERY, META | limit | {"eval_episodes": 9}, **RULE)
    shown = read_shown_episodes(result.folder.shown_episodes(0, 0))
    figures = slm_lab.evaluate("run", shown.count, seed=shown.seed, worst=9)
    ranked = [episode["episode"] for episode in figures["worst"]]
    assert (shown.worst.number, shown.typical.number) == (ranked[0], ranked[4])
    [price] = prices([shown.worst.seed])
    rows = [[price, t, 2, 2 * price + 0.1, 2 * price if t % 2 else np.nan] for t in range(4)]
    np.testing.assert_allclose(shown.worst.table, rows, rtol=1e-6)
    assert result.summary["env_steps"]["evaluation"] == 9 * 4
    assert not shown.may_render
    page = result.report_path.read_text()
    assert all(words in page for words in ("<h3>obs.price</h3>", "<h3>info.wear</h3>", "past the limit"))
    result.folder.shown_episodes(0, 0).write_text("{}")
    assert "obs.price</h3>" not in result.write_report(images=False).read_text()


def test_long_episodes_are_kept_as_means_and_cut(monkeypatch):
    monkeypatch.setattr("slm_lab.session.traces._MOST_POINTS", 3)
    monkeypatch.setattr("slm_lab.session.traces._MOST_STEPS", 10)
    result = run("Scripted", BATTERY | {"kwargs": {"steps": 15}}, META | {"eval_episodes": 1}, **RULE)
    episode = read_shown_episodes(result.folder.shown_episodes(0, 0)).worst
    assert episode.table[:, 1].tolist() == [1.5, 5.5, 8.5]
    assert episode.table[:, 4].tolist() == [2 * prices([episode.seed])[0]] * 3
    assert "only the first 10 steps" in result.report_path.read_text()


def test_the_episodes_are_those_of_the_best_weights_and_a_resume_takes_them_back_with_those():
    meta = {"eval_frequency": 8, "eval_episodes": 2, "random_baseline": False}
    session = start(spec_of("PPO", BATTERY, frames=24, meta=meta))
    path = session.folder.shown_episodes(0, 0)
    session.advance(8)
    session.save()
    saved = path.read_text()
    session.advance(16)
    assert read_shown_episodes(path).frame == 16
    session.summary.best_eval_return = 1e9
    session.advance(24)
    assert read_shown_episodes(path).frame == 16
    LiveSession(session.spec, session.folder, session.config)
    assert path.read_text() == saved


@pytest.mark.parametrize(
    "picture", ["np.zeros((8, 8, 3), np.uint8)", pytest.param("os.abort()", marks=pytest.mark.slow)]
)
def test_report_adds_a_clip_if_it_can_and_says_nothing_if_not(picture):
    pytest.importorskip("imageio_ffmpeg")
    drawn = "class Drawn(Battery):\n def __init__(self, render_mode=None):\n  super().__init__()\n def render(self):\n"
    Path("drawn.py").write_text(f"import os\n{PROBES.read_text()}\n{drawn}  return {picture}\n")
    result = run("Scripted", "drawn.py:Drawn", policy="drawn.py:sell")
    assert "<video" not in result.report_path.read_text()
    code = (
        "import sys, slm_lab.cli.reporting as r; r.write_report('run', False, True); assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert ("<video" in result.report_path.read_text()) == picture.startswith("np")
