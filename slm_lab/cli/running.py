"""`slm-lab run` and `slm-lab resume`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from slm_lab.cli.common import as_table, command_on, no_results, quick_imports, say, shown
from slm_lab.lib.errors import InputError, match_name
from slm_lab.runs.folder import find_run, safe_name
from slm_lab.runs.summary import Summary
from slm_lab.spec.jobs import expand, read_job
from slm_lab.spec.raw import RawSpec, load_raw_spec

if TYPE_CHECKING:
    from slm_lab.experiment.launch import Launchable
    from slm_lab.report.result import Result

_MODE_WORDS = ("train", "dev", "search", "study")


def run_spec(
    file: str,
    name: str | None,
    mode: str | None,
    sets: Sequence[str],
    out: Path | None,
    workers: int | None,
    ray: str | None,
    command: str,
) -> str:
    """Returns the worst status of the runs that the arguments stand for. All are checked before any starts."""
    word, _, path = (mode or name or "").partition("@")
    if path and match_name(word, ("enjoy", "eval")):
        from slm_lab.cli.playing import play_at

        play_at(path, file, name if mode else None, sets, watch=match_name(word, ["enjoy"]) is not None)
        return "finished"
    job = read_job(file, sets) if name is None else None
    requests = []
    for raw, raw_mode in job or [_spec_and_mode(file, name, mode, sets)]:
        requests += [(expanded, raw_mode) for expanded in expand(raw)]
    with quick_imports():
        from slm_lab.experiment.control import Options, prepare

    runs = []
    for number, (raw, raw_mode) in enumerate(requests):
        folder = out / f"{number}_{safe_name(raw.name)}" if out and len(requests) > 1 else out
        with no_results():
            runs.append(prepare(raw, raw_mode, Options(folder, workers, ray, command)))
    return _launch_all(runs, ray)


def resume_run(folder: str, sets: Sequence[str], workers: int | None, ray: str | None) -> str:
    """Returns the status with which the run ends."""
    with quick_imports():
        from slm_lab.experiment.control import Options, Resumption, prepare_resumption

    with no_results():
        run = prepare_resumption(Resumption(find_run(folder), sets=sets), Options(None, workers, ray))
    return _launch_all([run], ray)


def _spec_and_mode(file: str, name: str | None, mode: str | None, sets: Sequence[str]) -> tuple[RawSpec, str]:
    """Reads the arguments. With NAME left out the second is the mode, unless a spec has that very name."""
    try:
        return load_raw_spec(file, name, sets), mode or "train"
    except InputError:
        if mode or not (name and match_name(name.partition("@")[0], _MODE_WORDS)):
            raise
    return load_raw_spec(file, None, sets), name


def _launch_all(runs: Sequence["Launchable"], ray: str | None) -> str:
    from slm_lab.cli.progress import terminal_observer

    worst = "finished"
    for run in runs:
        with no_results(), terminal_observer() as observer:
            result = run.launch(observer)
        _print_result(result)
        if result.status == "interrupted":
            options = ["--ray", ray] if ray else []
            say(f"Go on with: {command_on('resume', result.path, *options)}")
            return "interrupted"
        if result.status == "failed":
            worst = "failed"
    return worst


def _print_result(result: "Result") -> None:
    from slm_lab.report.project import outcome_lines

    summary = result.folder.read_summary()
    if summary.study:
        _print_study(result)
    elif summary.mode == "search":
        _print_search(result, summary)
    elif summary.trials[0].eval_returns:
        returns = summary.trials[0].eval_returns
        each = ", ".join(f"{value:.1f}" for value in returns)
        sessions = f" ({len(returns)} sessions: {each})" if len(returns) > 1 else ""
        print(f"Final evaluation return: {fmean(returns):.1f}{sessions}")
    for line in outcome_lines(summary, result.folder):
        print(line)
    if summary.status != "finished":
        print(f"Status: {summary.status}")
    paper = result.path / "paper" / "table.tex"
    if paper.exists() and paper.stat().st_mtime < result.folder.summary.stat().st_mtime:
        print(f"The paper files are out of date: {command_on('report', result.path, '--paper')}")
    print(f"Run folder: {shown(result.path)}")
    if result.report_path.exists():
        print(f"Report: {shown(result.report_path)}")


def _print_search(result: "Result", summary: Summary) -> None:
    from slm_lab.report.search.words import name_of, search_outcome, with_interval

    print(search_outcome(summary))
    for candidate in summary.verdict.candidates if summary.verdict else ():
        params = {} if candidate.trial is None else summary.trials[candidate.trial].params
        values = [f"{path}={value:{'.4g' if isinstance(value, float) else ''}}" for path, value in params.items()]
        print(f"  {name_of(candidate.trial)}: {with_interval(candidate)}  {', '.join(values)}".rstrip())
    if result.folder.best_spec.exists():
        print(f"Best spec: {shown(result.folder.best_spec)}")


def _print_study(result: "Result") -> None:
    from slm_lab.report.study.page import effect_words, study_notes
    from slm_lab.report.study.verdicts import judge, study_outcome

    record = result.study()
    verdicts = judge(record)
    rows = [["VARIANT", "ENVIRONMENT", "VERDICT", "EFFECT (95% INTERVAL)", ""]]
    for row in verdicts:
        rows.append([row.variant, row.env or "all (normalised)", row.verdict, effect_words(row.effect), row.remark])
    if verdicts:
        print(as_table(rows), end="\n\n")
    print(study_outcome(record, verdicts), *study_notes(record), sep="\n")
    print(f"Scores: {shown(result.folder.study_table)}")
