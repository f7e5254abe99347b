"""What is printed when a run ends, and by `slm-lab report`."""

from pathlib import Path
from statistics import fmean

from slm_lab.cli.common import as_return, as_table, command_on, say, shown
from slm_lab.lib.errors import InputError
from slm_lab.report.index import write_index
from slm_lab.report.project import outcome_lines
from slm_lab.report.result import Result
from slm_lab.report.search.words import name_of, search_outcome, with_interval
from slm_lab.report.study.page import effect_words, study_notes
from slm_lab.report.study.verdicts import judge, study_outcome
from slm_lab.report.trial.findings import Finding
from slm_lab.runs.folder import find_run
from slm_lab.runs.summary import Summary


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


def print_result(result: Result) -> None:
    summary = result.folder.read_summary()
    if summary.study:
        _print_study(result)
    elif summary.mode == "search":
        _print_search(result, summary)
    elif summary.trials[0].eval_returns:
        returns = summary.trials[0].eval_returns
        each = ", ".join(as_return(value) for value in returns)
        sessions = f" ({len(returns)} sessions: {each})" if len(returns) > 1 else ""
        print(f"Final evaluation return: {as_return(fmean(returns))}{sessions}")
    for line in outcome_lines(summary, result.folder):
        print(line)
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


def _print_findings(result: Result, summary: Summary) -> None:
    """Prints the troubles of a trial, of a search's best trial, or of each cell of a study."""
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
    for candidate in summary.verdict.candidates if summary.verdict else ():
        params = {} if candidate.trial is None else summary.trials[candidate.trial].params
        values = [f"{path}={value:{'.4g' if isinstance(value, float) else ''}}" for path, value in params.items()]
        print(f"  {name_of(candidate.trial)}: {with_interval(candidate)}  {', '.join(values)}".rstrip())
    if result.folder.best_spec.exists():
        print(f"Best spec: {shown(result.folder.best_spec)}")


def _print_study(result: Result) -> None:
    record = result.study()
    verdicts = judge(record)
    rows = [["VARIANT", "ENVIRONMENT", "VERDICT", "EFFECT (95% INTERVAL)", ""]]
    for row in verdicts:
        rows.append([row.variant, row.env or "all (normalised)", row.verdict, effect_words(row.effect), row.remark])
    if verdicts:
        print(as_table(rows), end="\n\n")
    print(study_outcome(record, verdicts), *study_notes(record), sep="\n")
    print(f"Scores: {shown(result.folder.study_table)}")
