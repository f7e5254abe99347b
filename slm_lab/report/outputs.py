"""The files that are made from a run's tables."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from slm_lab.lib.notices import notify
from slm_lab.report.graphs import FEWEST_FRAMES, Record, write_graphs
from slm_lab.report.metrics import write_metrics, write_search_metrics
from slm_lab.report.page import LIVE, Page, compile_templates, digest, has_stamp
from slm_lab.report.records import TrialRecord
from slm_lab.report.search.page import search_values, searched_trial_values
from slm_lab.report.search.record import SearchRecord
from slm_lab.report.study.page import study_values
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.trial.page import trial_values
from slm_lab.report.writing import csv_text
from slm_lab.runs.files import write_text
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Summary


class Outputs:
    """Writes the outputs of a run as it stood when this object was made."""

    def __init__(self, folder: RunFolder) -> None:
        run = folder.read_standing()
        self.folder = folder
        self.run = run
        self.record: Record
        if run.study:
            self.record = StudyRecord(folder, run)
            self.page = _run_page(folder, run, "study.html", partial(study_values, self.record))
        elif run.mode == "search":
            self.record = SearchRecord(folder, run)
            self.page = _run_page(folder, run, "search.html", partial(search_values, self.record))
        else:
            self.record = TrialRecord(folder, run.trials[0] if run.trials else None)
            self.page = _run_page(folder, run, "trial.html", partial(trial_values, run, self.record))

    def stale_subpages(self) -> list[Page]:
        """Returns the pages of a search's trials, or of a study's cells, that are out of date."""
        return [page for page in self._subpages() if page.is_live or not has_stamp(page.path, page.stamp)]

    def write_pages(self, hurry: bool = False) -> None:
        """Writes the run's page and its stale subpages. In a `hurry`, no new subpage is started."""
        for page in self.stale_subpages():
            if not hurry or page.path.exists():
                attempt({str(page.path): page.write})
        self.page.write()

    def write_tables(self) -> None:
        if isinstance(self.record, TrialRecord):
            write_metrics(self.record)
        elif isinstance(self.record, SearchRecord):
            write_search_metrics(self.folder, self.record.trials)
        else:
            self.write_study_table()

    def write_study_table(self) -> None:
        if isinstance(self.record, StudyRecord):
            write_text(self.folder.study_table, csv_text(self.record.table))

    def _subpages(self) -> Iterator[Page]:
        if isinstance(self.record, StudyRecord):
            for cell in self.record.cells.values():
                if cell.run and cell.trial and cell.status != "waiting":
                    yield _run_page(cell.folder, cell.run, "trial.html", partial(_prepare_cell, cell.run, cell.trial))
        elif isinstance(self.record, SearchRecord):
            for trial in (*self.run.trials, *self.run.checks):
                if trial.standing != "waiting":
                    path = self.folder.trial_report(trial.index)
                    values = partial(searched_trial_values, self.record, TrialRecord(self.folder, trial))
                    stamp = LIVE if trial.status == "running" else digest(repr(trial))
                    yield Page(path, self.folder, self.run, "searched.html", values, stamp)


def load_libraries(frames: int) -> None:
    """Compiles a trial's page ahead of time, and imports Matplotlib if sessions of so many frames will have images."""
    compile_templates("trial.html")
    if frames >= FEWEST_FRAMES:
        import_module("slm_lab.report.drawing")


def write_all(folder: RunFolder) -> None:
    outputs = Outputs(folder)
    hurry = outputs.run.status == "interrupted"  # whoever stopped the run is waiting
    steps: dict[str, Callable[[], None]] = {
        "the metrics": outputs.write_tables,
        "report.html": partial(outputs.write_pages, hurry),
    }
    study = folder.study
    if study:
        steps["its study's page"] = lambda: write_report(RunFolder.open(study), images=False)
    elif not hurry:
        steps["the images"] = partial(write_graphs, outputs.record)
    attempt(steps)


def write_report(folder: RunFolder, images: bool) -> None:
    outputs = Outputs(folder)
    outputs.write_pages()
    outputs.write_study_table()
    if images:
        attempt({"the images": partial(write_graphs, outputs.record)})


def _run_page(folder: RunFolder, run: Summary, template: str, values: Callable[[], dict[str, Any]]) -> Page:
    stamp = LIVE if run.status == "running" else digest(run.text())
    return Page(folder.report, folder, run, template, values, stamp)


def _prepare_cell(run: Summary, trial: TrialRecord) -> dict[str, Any]:
    """Writes the metrics of a study's cell that has stopped, and returns what its page shows."""
    if run.status != "running":
        write_metrics(trial)
    return trial_values(run, trial)


def attempt(steps: Mapping[str, Callable[[], object]]) -> None:
    """Runs every step, and warns of those that fail. Training is already saved, so the run itself must not fail."""
    failures = []
    for name, step in steps.items():
        try:
            step()
        except Exception as error:
            failures.append(f"{name} ({str(error) or type(error).__name__})")
    if failures:
        notify(f"Could not write {' or '.join(failures)}. The training results are not affected.")
