"""What is printed when a run ends, and by `slm-lab report`."""

from collections.abc import Sequence
from pathlib import Path

from slm_lab.cli.clips import add_clip
from slm_lab.cli.common import as_table, command_on, say, shown
from slm_lab.lib.errors import InputError
from slm_lab.report.comparison.contrasts import Contrast
from slm_lab.report.index import write_index
from slm_lab.report.outcome import Outcome, run_outcome
from slm_lab.report.result import Result
from slm_lab.report.search.words import candidate_words, search_outcome, trial_name
from slm_lab.report.study.page import study_notes
from slm_lab.report.study.verdicts import judge, study_outcome
from slm_lab.report.trial.findings import Finding
from slm_lab.report.words import MISSING, number, one_line, upper_first, with_interval
from slm_lab.runs.folder import find_run
from slm_lab.runs.summary import Summary

_MOST_METRICS = 6


def write_report(folder: str, paper: bool, clip: bool) -> None:
    root = Path(folder).expanduser()
    if folder != "latest" and root.is_dir() and not (root / "summary.json").exists():
        if paper:
            hint = "For several runs, use: slm-lab compare DIR... --out FILE.tex"
            raise InputError(f"{root} is not a run folder. {hint}")
        print(shown(write_index(root.resolve())))
        return
    result = Result(find_run(folder).path)
    if clip:
        add_clip(result)
    print(shown(result.write_report()))
    if result.status == "killed":
        say(f"This run was killed. Resume it with: {command_on('resume', result.folder.study or result.path)}")
    if paper:
        print(shown(result.write_paper()))


def print_result(result: Result) -> None:
    summary = result.folder.read_summary()
    if summary.study:
        _print_study(result)
    elif summary.mode == "search":
        _print_search(result, summary)
    outcome = None if summary.study else run_outcome(summary, result.folder)
    if outcome:
        _print_outcome(outcome)
    if summary.status != "finished":
        print(f"Status: {summary.status}")
    if summary.status != "interrupted":
        _print_findings(result, summary)
    paper = result.path / "paper" / "table.tex"
    if paper.exists() and paper.stat().st_mtime < result.folder.summary.stat().st_mtime:
        print(f"The paper files are out of date: {command_on('report', result.path, '--paper')}")
    print(f"Run folder: {shown(result.path)}")
    if result.report_path.exists():
        print(f"Report: {shown(result.report_path)}")


def _print_outcome(outcome: Outcome) -> None:
    if not outcome.interval:
        if outcome.trial.is_estimated and outcome.remarks:
            print(*outcome.remarks, sep="\n")
        return
    means = outcome.sample.means
    sessions = f" ({len(means)} sessions: {', '.join(map(number, means))})" if len(means) > 1 else ""
    checked = f" of {trial_name(outcome.trial.summary.checks)}" if outcome.run.verdict else ""
    print(f"{upper_first(outcome.quantity)}{checked}: {number(outcome.interval.mean)}{sessions}")
    for constraint in outcome.constraints:
        print(constraint)
    for results in outcome.results:
        print(f"  {one_line(str(results))}")
    names = outcome.trial.other_metrics(outcome.intervals)
    if len(names) > 1:
        shown_metrics = [(name, outcome.intervals[name]) for name in names[:_MOST_METRICS]]
        values = [f"{outcome.subject.name_of(name)} {with_interval(interval)}" for name, interval in shown_metrics]
        print(f"Means (with 95% intervals where available): {', '.join(values)}.")
    print(*outcome.remarks, sep="\n")


def contrast_table(contrasts: Sequence[Contrast], against: bool) -> str:
    """Returns the gaps and their verdicts. A study's are all against its baseline, which is then not named."""
    names = ["METHOD", "AGAINST"] if against else ["VARIANT"]
    rows = [[*names, "ENVIRONMENT", "VERDICT", "GAP (95% INTERVAL)", "PERCENTAGE", ""]]
    for row in contrasts:
        gap = [str(row.difference), row.difference.percentage] if row.difference else [MISSING, MISSING]
        methods = [row.method, row.other] if against else [row.method]
        rows.append([*methods, row.env or "all (normalised)", row.verdict, *gap, row.remark])
    return as_table([list(map(one_line, row)) for row in rows])


def _print_findings(result: Result, summary: Summary) -> None:
    """Prints the findings of a trial, of a search's best trial, or of each cell of a study."""
    if summary.study:
        for cell in summary.study.cells:
            titles = [finding.title for finding in _findings(result.folder.cell(cell.folder).path)]
            if titles:
                print(f"Findings for {cell.variant} on {cell.env}: {'; '.join(titles)}")
        return
    where = f" for trial {summary.best_trial}" if summary.mode == "search" else ""
    for finding in _findings(result.path):
        print(f"Finding{where}: {finding.title}. {finding.evidence} {finding.advice}")


def _findings(run: Path) -> list[Finding]:
    try:
        return Result(run).findings()
    except InputError:  # it has no trial to judge
        return []


def _print_search(result: Result, summary: Summary) -> None:
    print(search_outcome(summary))
    candidates = summary.verdict.candidates if summary.verdict else []
    for candidate in candidates:
        params = {} if candidate.trial is None else summary.trials[candidate.trial].params
        values = [f"{path}={_brief(value)}" for path, value in params.items()]
        print(f"  {trial_name(candidate.trial)}: {candidate_words(candidate)}  {', '.join(values)}".rstrip())
    if result.folder.best_spec.exists():
        print(f"Best spec: {shown(result.folder.best_spec)}")


def _brief(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _print_study(result: Result) -> None:
    record = result.study()
    verdicts = judge(record)
    if verdicts and record.comparison:
        print(f"Gap to the baseline in {record.comparison.quantity} ({record.subject.direction}):")
    if verdicts:
        print(contrast_table(verdicts, against=False), end="\n\n")
    print(study_outcome(record, verdicts), *study_notes(record), sep="\n")
    print(f"Scores: {shown(result.folder.study_table)}")
