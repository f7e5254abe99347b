"""Making a finished run longer never costs its result."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import call, digests, mishap, spec_of, summary_of

import slm_lab

META = {"max_session": 2, "checkpoint_frequency": 50, "log_frequency": 20, "eval_frequency": 40, "eval_episodes": 1}


pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_process")]


def finished(out, frames):
    net = {"hid_layers": [4], "lr_scheduler_spec": None}  # the default schedule follows the length of the run
    spec = spec_of("A2C", mishap("Breaking"), net=net, training_frequency=20, meta=META, frames=frames)
    return slm_lab.run(spec, out=out).path


def result_in(folder):
    files = [*folder.glob("info/*.csv"), *folder.glob("model/*net_model.pt"), *folder.glob("*spec.json")]
    return summary_of(folder) | {"failed_extension": None}, {path: path.read_bytes() for path in files}


def test_a_failed_extension_keeps_the_result_and_can_be_tried_again(capsys):
    run, straight = finished("run", 110), finished("straight", 300)
    before = result_in(run)
    Path("broken").touch()
    status, _, err = call(capsys, "resume", run, "--set", "env.max_frame=300")
    assert status == 1
    assert "the extension to 300 frames failed: ValueError: the simulator is gone" in err
    assert result_in(run) == before
    assert summary_of(run)["failed_extension"]["max_frame"] == 300
    assert call(capsys, "eval", run)[0] == 0
    assert "This run is finished" in call(capsys, "resume", run)[2]
    with pytest.raises(slm_lab.InputError, match=r"an earlier extension got to 2\d\d frames"):
        slm_lab.resume(run, max_frame=150)

    Path("broken").unlink()
    slm_lab.resume(run, max_frame=300)
    assert (digests(run), summary_of(run)["failed_extension"]) == (digests(straight), None)
    rows, expected = (slm_lab.Result(one).train_df.drop(columns=["fps", "wall_t"]) for one in (run, straight))
    pd.testing.assert_frame_equal(rows, expected)
    assert [path.name for path in run.glob(".*")] == [".lock"]


def test_a_cut_table_in_one_session_leaves_the_result_of_all():
    run = finished("run", 110)
    table = run / "info/test_t0_s1_session_df_train.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:2]))
    before = result_in(run)
    with pytest.raises(slm_lab.RunError, match=r"has lost rows.*The finished result stays"):
        slm_lab.resume(run, max_frame=200)
    assert result_in(run) == before


def test_a_report_from_before_an_extension_is_rebuilt(monkeypatch):
    run = finished("run", 110)
    with monkeypatch.context() as killed:
        killed.setattr(slm_lab.Result, "write_outputs", lambda self: None)
        slm_lab.resume(run, max_frame=230)
    old = (run / "report.html").read_text()
    expected = slm_lab.Result(shutil.copytree(run, "copy")).write_report().read_text()
    assert "230 frames" in expected
    assert "230 frames" not in old
    assert "230 frames" in slm_lab.resume(run).report_path.read_text()
