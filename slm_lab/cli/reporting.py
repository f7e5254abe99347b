"""`slm-lab report`."""

from pathlib import Path

from slm_lab.cli.common import command_on, say, shown
from slm_lab.lib.errors import InputError
from slm_lab.report.index import write_index
from slm_lab.report.result import Result
from slm_lab.runs.folder import find_run


def write_report(folder: str, paper: bool) -> None:
    root = Path(folder).expanduser()
    if folder != "latest" and root.is_dir() and not (root / "summary.json").exists():
        if paper:
            hint = "For several runs, use: slm-lab compare DIR... --out FILE.tex"
            raise InputError(f"{root} is not a run folder. {hint}")
        print(shown(write_index(root.resolve())))
        return
    result = Result(find_run(folder).path)
    print(shown(result.write_report()))
    if result.status == "killed":
        say(f"This run was killed. Go on with: {command_on('resume', result.folder.study or result.path)}")
    if paper:
        print(shown(result.write_paper()))
