"""The files that are made from a run's tables."""

import logging
from collections.abc import Callable

from slm_lab.lib.runs.files import write_json, write_text
from slm_lab.lib.runs.folder import RunFolder
from slm_lab.lib.runs.summary import Summary, TrialSummary
from slm_lab.report.graphs import write_graphs
from slm_lab.report.metrics import write_metrics
from slm_lab.report.page import write_output
from slm_lab.report.records import TrialRecord
from slm_lab.report.search.page import search_page
from slm_lab.report.search.record import SearchRecord
from slm_lab.report.search.table import experiment_table, trial_data
from slm_lab.report.spreadsheet import csv_text
from slm_lab.report.trial.page import trial_page

logger = logging.getLogger(__name__)
Record = SearchRecord | TrialRecord


def write_all(folder: RunFolder) -> None:
    run = folder.read_summary()
    record = _record(folder, run)
    steps = {"the metrics": lambda: _write_tables(record), "report.html": lambda: _write_page(run, record)}
    if run.status != "interrupted":  # whoever stopped the run is waiting
        steps["the images"] = lambda: write_graphs(record)
    _attempt(steps)


def write_report(folder: RunFolder, images: bool) -> None:
    run = folder.read_summary()
    _write_page(run, record := _record(folder, run))
    if images:
        _attempt({"the images": lambda: write_graphs(record)})


def _record(folder: RunFolder, run: Summary) -> Record:
    if run.mode == "search":
        return SearchRecord(folder, run)
    return TrialRecord(folder, run.trials[0] if run.trials else TrialSummary(index=0))


def _write_tables(record: Record) -> None:
    if isinstance(record, TrialRecord):
        write_metrics(record)
        return
    metrics = [write_metrics(trial) for trial in record.trials]
    write_text(record.folder.experiment_table, csv_text(experiment_table(record.trials, metrics)))
    write_json(record.folder.info("trial_data_dict.json"), trial_data(record.trials, metrics))


def _write_page(run: Summary, record: Record) -> None:
    page = search_page(record) if isinstance(record, SearchRecord) else trial_page(run, record)
    write_output(record.folder.report, page)


def _attempt(steps: dict[str, Callable[[], None]]) -> None:
    """Training is the costly part and is already saved, so no failure here may pass for a failure of the run."""
    failures = []
    for name, step in steps.items():
        try:
            step()
        except Exception as error:
            failures.append(f"{name} ({str(error) or type(error).__name__})")
    if failures:
        logger.warning("Could not write %s. The run's own record is not affected.", " or ".join(failures))
