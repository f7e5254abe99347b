"""A run folder, opened for reading."""

import os
from pathlib import Path
from typing import Any

from slm_lab.lib.run_folder import RunFolder


class Result:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = RunFolder.open(path)
        self.path: Path = self.folder.path
        self.report_path: Path = self.folder.report

    @property
    def summary(self) -> dict[str, Any]:
        return self.folder.read_summary().model_dump()

    @property
    def status(self) -> str:
        return self.folder.read_summary().status

    def metrics(self) -> dict[str, Any]:
        return {}

    def session_metrics(self) -> dict[str, Any]:
        return {}

    def write_outputs(self) -> None:
        pass
