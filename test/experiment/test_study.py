"""Studies, really trained."""

import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import call, command, digests, mishap, probe, spec_of, summary_of, wait_until, write_spec
from report.reading import Page

import slm_lab
from slm_lab.build.study import Cells, read_study
from slm_lab.lib.notices import NO_UPDATE, collect_warnings
from slm_lab.spec.raw import load_raw_spec

pytestmark = pytest.mark.integration

VARIANTS = {"base": {}, "same": {}, "other": {"agent.algorithm.gamma": 0.5}}


def study_of(variants=VARIANTS, envs=None, seeds=2, frames=300, env="CartPole-v1", **meta):
    meta = {"max_session": seeds, "eval_episodes": 2, "eval_max_t": 30} | meta
    spec = spec_of("A2C", env, net={"hid_layers": [4]}, training_frequency=10, frames=frames, meta=meta)
    spec["test"]["study"] = {"variants": variants} | ({"envs": envs} if envs else {})
    return spec


def weights(result):
    return {(row.variant, row.env, row.session): row.weights_digest for row in result.sessions_df.itertuples()}


def test_a_study_from_check_to_table(capsys):
    spec = write_spec(study_of(envs=["CartPole-v1", "Acrobot-v1"]))
    assert "12 sessions: 3 variants x 2 environments x 2 seeds" in call(capsys, "check", spec)[1]
    status, out, messages = call(capsys, "run", spec, "study", "--out", "study")
    assert status == 0 and "No significant difference: same; other." in out and "12/12 sessions done" in messages
    table, result = pd.read_csv("study/study.csv"), slm_lab.load("study")
    assert (len(table), table.seed.nunique(), table.score.notna().all()) == (12, 2, True)
    scores, found = table.pivot(index=["env", "seed"], columns="variant", values="score"), weights(result)
    assert scores.same.equals(scores.base) and len(set(found.values())) == 8
    alone = slm_lab.run(spec, out="alone", sets=["agent.algorithm.gamma=0.5"])
    assert digests(alone.path) == digests((cell := result.cell("other", "CartPole-v1")).path)
    assert cell.report_path.exists() and slm_lab.load_policy(cell.path)([0, 0, 0, 0]) in (0, 1)


@pytest.mark.slow
def test_what_is_added_later_ends_as_if_it_had_been_there_and_nothing_runs_again(capsys):
    whole = slm_lab.run(study_of(envs=["CartPole-v1", "Acrobot-v1"]), mode="study", out="whole")
    part = slm_lab.run(study_of({"base": {}, "same": {}}, ["CartPole-v1"], seeds=1), mode="study", out="part")
    trained = {path: path.stat().st_mtime_ns for path in part.path.glob("cells/*/model/*")}
    assert call(capsys, "resume", "part", "-s", "meta.max_session=2")[0] == 0
    slm_lab.run(study_of(envs=["Acrobot-v1"], seeds=1), mode="study@part")
    assert weights(part) == weights(whole) and trained == {path: path.stat().st_mtime_ns for path in trained}
    text = Page(path=part.report_path).text
    assert "Seeds were added after the first results: the run had 1, then 2." in text and "other and Acrobot-v1" in text
    with pytest.raises(slm_lab.InputError, match=r"existing ones cannot change:\n.*gamma"):
        slm_lab.run(study_of({"base": {}, "same": {"agent.algorithm.gamma": 0.1}}), mode="study@part")


@pytest.mark.usefixtures("in_process")
def test_seeds_are_added_to_a_run():
    whole, part = (slm_lab.run(study_of(seeds=seeds), out=f"run{seeds}") for seeds in (2, 1))
    assert digests(slm_lab.resume(part.path, max_session=2).path) == digests(whole.path)
    with pytest.raises(slm_lab.InputError, match="seeds cannot be removed"):
        slm_lab.resume(part.path, max_session=1)


@pytest.mark.parametrize(
    ("variants", "envs", "cause"),
    [
        ({"a": {}, "b": {"agent.algorithm.gama": 1}}, None, "the variant 'b' on 'CartPole-v1'"),
        ({"a": {}, "b": {"agent.algorithm": {"name": "DQN"}}}, ["CartPole-v1", "Pendulum-v1"], "'b' on 'Pendulum-v1'"),
        ({"a": {"meta.random_seed": 2}}, None, "share their seeds"),
        ({"a": {}, "b": {"meta.eval_seed": 2}}, None, "share their seeds"),
        ({"a": {}, "b": {"meta.eval_max_t": 5}}, None, "meta.eval_max_t: differs from the baseline's"),
        ({"a": {"gamma": 1}}, None, "give a whole path"),
        ({}, None, "study.variants"),
        ({str(i): {} for i in range(2001)}, None, "the limits are 2,000"),
    ],
)
def test_every_cell_is_checked_before_any_trains(variants, envs, cause, capsys):
    spec = write_spec(study_of(variants, envs))
    for arguments in (("run", spec, "study"), ("check", spec)):
        status, _, messages = call(capsys, *arguments)
        assert status == 2 and cause in messages and not Path("data").exists()


@pytest.mark.slow
def test_a_failed_cell_fails_the_study_and_can_be_tried_again(capsys):
    Path("broken").touch()
    envs = {"sound": {"env.name": probe("Offset")["name"]}, "fragile": {}}
    spec = write_spec(study_of({"a": {}, "b": {}}, envs, seeds=1, frames=4000, env=mishap("Breaking")))
    status, out, _ = call(capsys, "run", spec, "study", "--out", "study")
    assert status == 1 and "No verdict: b on fragile failed." in out
    cell = Page(path=slm_lab.load("study").cell("a", "fragile").report_path).text
    assert "Traceback (most recent call last)" in cell and "in pay" in cell and "collector.py" not in cell
    Path("broken").unlink()
    assert slm_lab.resume("study").study_df.score.notna().all()


@pytest.mark.parametrize(("sign", "word"), [(signal.SIGKILL, "killed"), (signal.SIGTERM, "interrupted")])
@pytest.mark.slow
def test_a_study_that_is_stopped_goes_on_exactly(sign, word):
    spec = write_spec(study_of({"a": {}, "b": {}}, frames=700, env=probe("Gated"), checkpoint_frequency=200))
    Path("slow").touch()
    with subprocess.Popen(command("run", spec, "study", "--out", "cut", "--workers", 1)) as process:
        wait_until(lambda: any(Path("cut").glob("cells/*/model/*checkpoint.pt")) and Path("cut/report.html").exists())
        assert slm_lab.load("cut").status == "running"
        process.send_signal(sign)
    Path("slow").unlink()
    assert (result := slm_lab.load("cut")).status == word
    assert f"slm-lab resume {result.path}" in Page(path=result.write_report()).text
    assert weights(slm_lab.resume("cut")) == weights(slm_lab.run(spec, mode="study", out="whole"))
    assert summary_of("cut")["status"] == "finished"


@pytest.mark.parametrize("subprocesses", [0, 1])
def test_a_session_that_fails_before_its_first_row_keeps_its_episodes(subprocesses):
    Path("broken").touch()
    env = mishap("Breaking") | {"num_envs": 1, "max_t": 10, "subprocesses": subprocesses}
    with pytest.raises(slm_lab.RunError):
        slm_lab.run(study_of(seeds=1, env=env), out="run")
    episodes, (session,) = slm_lab.load("run").episodes_df, summary_of("run")["trials"][0]["sessions"]
    assert 240 <= episodes.episodes @ episodes.length < 250
    assert 'mishaps.py", line' in session["traceback"] and "slm_lab" not in session["traceback"]
    assert "No training episode has ended" not in Page(path=Path("run/report.html")).text


def test_variants_get_their_arguments_and_their_names_as_written():
    Path("study.yaml").write_text(
        f"agent: {{algorithm: {{name: Random}}}}\nenv: {probe('Constant')}\n"
        "study: {variants: {1e-3: {env.kwargs.prices: {0: 1}}, 0.10: {env.kwargs: {prices: {1: 2}}}}}"
    )
    design = read_study(load_raw_spec("study.yaml"))
    assert list(design.variants) == ["1e-3", "0.10"]
    assert [Cells(design).resolve(*cell, 1).source.make().unwrapped.prices for cell in design.cells] == [{0: 1}, {1: 2}]


@pytest.mark.usefixtures("in_process")
def test_a_study_may_score_the_whole_curve(capsys):
    spec = study_of({"base": {}, "fast": {"agent.net.optim_spec.lr": 0.1}}, eval_frequency=100)
    spec["test"]["study"]["score"] = "mean"
    status, _, messages = call(capsys, "run", write_spec(spec), "study", "--out", "study")
    assert status == 0 and "for 1 comparison, set meta.max_session to 3 or more" in messages
    result = slm_lab.load("study")
    curves = result.eval_df.groupby(["variant", "session"]).total_reward
    assert result.study_df.score.tolist() == pytest.approx(curves.mean().tolist()) != curves.last().tolist()
    assert "The mean return over all evaluations" in (result.write_paper() / "table.md").read_text()
    assert "The paper files are out of date" in call(capsys, "resume", "study", "-s", "meta.max_session=3")[1]
    with pytest.raises(slm_lab.InputError, match="must stay 'mean'"):
        slm_lab.run(study_of(), mode="study@study")
    spec["test"]["meta"]["stop"] = {"patience": 2}
    with pytest.raises(slm_lab.InputError, match=r"cannot be used with meta\.test_env or meta\.stop"):
        slm_lab.run(spec, mode="study")


@pytest.mark.usefixtures("in_process")
def test_a_warning_is_kept_with_its_own_cell_and_reaches_the_callers_listener():
    spec = spec_of("A2C", training_frequency=8, frames=16, meta={"max_session": 1, "eval_episodes": 1})
    slow = {"agent.algorithm.training_frequency": 16, "env.max_frame": 8}
    spec["test"]["study"] = {"variants": {"trains": {}, "never trains": slow}}
    with collect_warnings() as warnings:
        result = slm_lab.run(spec, mode="study")
    assert NO_UPDATE in [warning.kind for warning in warnings]
    runs = [result, result.cell("trains", "CartPole-v1"), result.cell("never trains", "CartPole-v1")]
    assert [NO_UPDATE in run.summary["warnings"] for run in runs] == [False, False, True]
