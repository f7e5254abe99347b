"""A run's way to its reports. They load pandas and more, which a spec that is refused should not wait for."""

from typing import TYPE_CHECKING

from slm_lab.runs.folder import RunFolder

if TYPE_CHECKING:
    from slm_lab.report.live import LivePages
    from slm_lab.report.result import Result


def result_of(folder: RunFolder) -> "Result":
    from slm_lab.report.result import Result

    return Result(folder.path)


def live_pages(folder: RunFolder) -> "LivePages":
    from slm_lab.report.live import LivePages

    return LivePages(folder)


def refresh_outputs(folder: RunFolder) -> None:
    """They are written after the summary, so a kill in between leaves none, or those of an earlier state."""
    from slm_lab.report.page import LIVE, has_stamp

    outputs, saved = [folder.report, *folder.path.glob("graph/*.png")], folder.summary.stat().st_mtime_ns
    if has_stamp(folder.report, LIVE) or not all(
        path.exists() and path.stat().st_mtime_ns >= saved for path in outputs
    ):
        result_of(folder).write_outputs()
