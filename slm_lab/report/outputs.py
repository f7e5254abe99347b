"""The files that are made from a run's tables."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from slm_lab.report.graphs import write_graphs
from slm_lab.report.metrics import write_metrics
from slm_lab.report.page import LIVE, Page, digest
from slm_lab.report.records import TrialRecord
from slm_lab.report.search.page import search_values, searched_trial_values
from slm_lab.report.search.record import SearchRecord
from slm_lab.report.search.table import experiment_table, trial_data
from slm_lab.report.spreadsheet import csv_text
from slm_lab.report.study.page import study_values
from slm_lab.report.study.record import StudyRecord
from slm_lab.report.trial.page import trial_values
from slm_lab.runs.files import write_json, write_text
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Summary, TrialSummary

logger = logging.getLogger(__name__)
Record = SearchRecord | StudyRecord | TrialRecord


class Part(NamedTuple):
    """A trial of a search, or a cell of a study."""

    page: Page
    cell: TrialRecord | None = None

    def write(self) -> str:
        if self.cell and self.page.stamp != LIVE:
            write_metrics(self.cell)
        return self.page.write()


class Outputs:
    """Of a run as it stood when this was made."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.run = folder, (run := folder.read_standing())
        self.record: Record
        if run.study:
            self.record = StudyRecord(folder, run, run.study)
        elif run.mode == "search":
            self.record = SearchRecord(folder, run)
        else:
            self.record = TrialRecord(folder, run.trials[0] if run.trials else TrialSummary(index=0))

    @property
    def page(self) -> Page:
        return _page(self.folder, self.run, self.record)

    def stale_parts(self) -> list[Part]:
        return [part for part in self._parts() if not part.page.is_current]

    def write_pages(self, hurry: bool = False) -> None:
        """In a `hurry`, parts that have no page yet get none."""
        for part in self.stale_parts():
            if not hurry or part.page.path.exists():
                attempt({str(part.page.path): part.write})
        self.page.write()

    def write_tables(self) -> None:
        if isinstance(record := self.record, TrialRecord):
            write_metrics(record)
        elif isinstance(record, StudyRecord):
            self.write_study_table()
        else:
            metrics = [write_metrics(trial) for trial in record.trials]
            write_text(self.folder.experiment_table, csv_text(experiment_table(record.trials, metrics)))
            write_json(self.folder.info("trial_data_dict.json"), trial_data(record.trials, metrics))

    def write_study_table(self) -> None:
        if isinstance(self.record, StudyRecord):
            write_text(self.folder.study_table, csv_text(self.record.table))

    def _parts(self) -> Iterator[Part]:
        if isinstance(record := self.record, StudyRecord):
            for cell in record.cells.values():
                if cell.run and cell.trial and cell.status != "waiting":
                    yield Part(_page(cell.folder, cell.run, cell.trial), cell.trial)
        elif isinstance(record, SearchRecord):
            for trial in (*self.run.trials, *self.run.checks):
                if trial.standing != "waiting":
                    values = partial(searched_trial_values, record, TrialRecord(self.folder, trial))
                    stamp = LIVE if trial.status == "running" else digest(repr(trial))
                    yield Part(
                        Page(self.folder.trial_report(trial.index), self.folder.path, "searched.html", values, stamp)
                    )


def write_all(folder: RunFolder) -> None:
    outputs = Outputs(folder)
    hurry = outputs.run.status == "interrupted"  # whoever stopped the run is waiting
    steps: dict[str, Callable[[], None]] = {
        "the metrics": outputs.write_tables,
        "report.html": partial(outputs.write_pages, hurry),
    }
    if study := folder.study:
        steps["its study's page"] = lambda: write_report(RunFolder.open(study), images=False)
    attempt(steps if hurry or study else steps | {"the images": partial(write_graphs, outputs.record)})


def write_report(folder: RunFolder, images: bool) -> None:
    (outputs := Outputs(folder)).write_pages()
    outputs.write_study_table()
    if images:
        attempt({"the images": partial(write_graphs, outputs.record)})


def _page(folder: RunFolder, run: Summary, record: Record) -> Page:
    if isinstance(record, StudyRecord):
        template, values = "study.html", partial(study_values, record)
    elif isinstance(record, SearchRecord):
        template, values = "search.html", partial(search_values, record)
    else:
        template, values = "trial.html", partial(trial_values, run, record)
    stamp = LIVE if run.status == "running" else digest(run.text())
    return Page(folder.report, folder.study or folder.path, template, values, stamp)


def attempt(steps: Mapping[str, Callable[[], object]]) -> None:
    """Training is the costly part and is already saved, so no failure here may pass for a failure of the run."""
    failures = []
    for name, step in steps.items():
        try:
            step()
        except Exception as error:
            failures.append(f"{name} ({str(error) or type(error).__name__})")
    if failures:
        logger.warning("Could not write %s. The run's own record is not affected.", " or ".join(failures))
