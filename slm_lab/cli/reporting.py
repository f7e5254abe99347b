"""`slm-lab report`."""

import shlex
import sys
from pathlib import Path

from slm_lab.cli.common import shown
from slm_lab.lib.errors import InputError
from slm_lab.process.streams import printable
from slm_lab.report.index import write_index
from slm_lab.report.result import Result
from slm_lab.runs.folder import find_run


def write_report(folder: str, paper: bool) -> None:
    if folder != "latest" and (root := Path(folder).expanduser()).is_dir() and not (root / "summary.json").exists():
        if paper:
            raise InputError(
                f"{root} is not a run folder. For several runs, use: slm-lab compare DIR... --out FILE.tex"
            )
        print(shown(write_index(root.resolve())))
        return
    result = Result(find_run(folder).path)
    print(shown(result.write_report()))
    if result.status == "killed":
        command = shlex.join(["slm-lab", "resume", str(shown(result.folder.study or result.path))])
        print(printable(f"This run was killed. Go on with: {command}"), file=sys.stderr)
    if paper:
        print(shown(result.write_paper()))
