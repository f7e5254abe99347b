"""The bars that a terminal shows."""

import io
from pathlib import Path

from rich.console import Console

from slm_lab.cli.progress import Bars
from slm_lab.lib.notices import Notice
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Cell, SessionSummary, StudySummary, Summary
from slm_lab.session import Progress


def test_a_study_has_a_bar_of_its_own_and_one_for_each_session_at_work():
    screen = io.StringIO()
    bars = Bars(Console(file=screen, force_terminal=True, width=200))
    study = StudySummary(
        variants={"a": {}}, envs={"b": {}}, seeds=2, cells=[Cell(variant="a", env="b", folder="0_a_b")]
    )
    bars.run_started(
        RunFolder(Path("run"), "run"), Summary(name="run", mode="study", random_seed=0, started="", study=study)
    )
    for session in (0, 1):
        bars.session_queued((0, session), 100)
        bars.progressed((0, session), Progress(50, fps=10.0, train_return=1.5))
    bars.session_ended((0, 0), SessionSummary(index=0, seed=0, status="finished"))
    bars.say(Notice("[bold] is no markup", "kind"))
    bars.display.stop()
    assert [task.description for task in bars.display.tasks] == ["study", "0_a_b s1"]
    for words in ("1/2 sessions done", "50/100 frames", "return 1.5", "0:00:05 left", "Warning: [bold] is no markup"):
        assert words in screen.getvalue()
