"""`slm-lab eval`, `export` and `record`, and the modes eval@ and enjoy@."""

import json
import re
import signal
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, cast, get_args

from slm_lab.cli.common import as_table, no_results, say, shown
from slm_lab.lib.errors import InputError, RunError, match_name
from slm_lab.lib.games import VERSUS, game_metrics, records_in
from slm_lab.lib.notices import Notice, listening
from slm_lab.lib.objective import RETURN, Objective
from slm_lab.lib.stats import Interval
from slm_lab.process.signals import handling
from slm_lab.process.streams import verbatim
from slm_lab.report.subject import Subject
from slm_lab.report.words import counted, number
from slm_lab.runs.folder import RunFolder, find_run
from slm_lab.runs.samples import policy_sample
from slm_lab.runs.sb3_archive import refuse_sb3_archive
from slm_lab.runs.summary import LogEstimate
from slm_lab.spec.model import Which
from slm_lab.spec.raw import find_file, load_raw_spec, specs_in, variables_in
from slm_lab.spec.text.reader import read_file
from slm_lab.trained import export, play, recording
from slm_lab.trained.c_export import Agreement, export_c
from slm_lab.trained.enjoy import enjoy
from slm_lab.trained.estimating import estimate
from slm_lab.trained.saved import Saved

_EPISODES_TO_WATCH = 3


def saved_in(
    folder: str, trial: int | None, session: int | None, last: bool, sets: Sequence[str] = (), on: str = "eval"
) -> Saved:
    which = match_name(on, get_args(Which))
    if which is None:
        raise InputError(f"--on should be train, eval or test, not {on}")
    return Saved(find_run(folder), trial, session, not last, sets, on=cast(Which, which))


def play_at(path: str, spec_file: str, name: str | None, sets: Sequence[str], watch: bool) -> None:
    """Runs the mode enjoy@PATH if `watch` is set, and otherwise the mode eval@PATH."""
    run_name = load_raw_spec(spec_file, name, sets).name if path == "latest" else None
    saved = _as_asked(_saved_at(path, spec_file, run_name), spec_file, name, sets)
    if not watch:
        print_evaluation(saved, None, sample=False, seed=None, as_json=False)
        return
    with verbatim():
        video = enjoy(saved, _EPISODES_TO_WATCH, lambda total: print(f"Return {number(total)}"))
        if video:
            print(f"Video: {shown(video)}")


def _saved_at(argument: str, spec_file: str, name: str | None) -> Saved:
    """Finds a run folder, a spec or weights in one, or a prefix such as NAME_t0_s0 in a run or beside `spec_file`."""
    path = Path(argument)
    match = re.fullmatch(r"(.*)_t(\d+)(?:_s(\d+))?(_ckpt-best)?(_spec\.json|_net_model\.pt)?", path.name)
    if path.is_dir() or not (match or path.is_file()):
        return Saved(find_run(argument, name))
    refuse_sb3_archive(path)
    runs = [parent for parent in path.parents[:2] if (parent / "summary.json").is_file()]
    if not runs and len(path.parts) > 1 and not path.parent.is_dir():
        raise InputError(f"{path.parent} does not exist")
    folder = RunFolder.open(runs[0] if runs else Path(spec_file).parent)
    if not match:
        if path.suffix not in (".json", ".html"):
            raise InputError(f"{path} is neither a run's spec nor its weights")
        return Saved(folder)
    run_name, trial, session, best, ending = match.groups()
    if run_name != folder.name:
        raise InputError(f"{path.name} does not belong to {folder.path}, whose file names begin with {folder.name}")
    is_last = ending == "_net_model.pt" and not best
    return Saved(folder, int(trial), int(session) if session else None, best=not is_last)


def _as_asked(saved: Saved, spec_file: str, name: str | None, sets: Sequence[str]) -> Saved:
    """Adds the `--set` options to `saved`, and the spec file too if it exists and gives exactly one complete spec."""
    saved = replace(saved, sets=[setting for setting in sets if "." in setting.partition("=")[0]])
    try:
        path = find_file(spec_file)
    except InputError:
        return saved
    if name in (None, "_") and len(specs_in(read_file(path), path.stem)) > 1:
        return saved
    raw = load_raw_spec(path, None if name == "_" else name, sets)
    return replace(saved, raw=None if variables_in(raw.body) else raw)


def print_evaluation(
    saved: Saved,
    episodes: int | None,
    sample: bool,
    seed: int | None,
    as_json: bool,
    trace: Path | None = None,
    worst: int | None = None,
) -> None:
    with no_results(), handling(signal.SIGTERM, _interrupt) if trace else nullcontext(), listening(say):
        result = play.measure(saved, episodes, sample, seed, trace, worst)
    _say_warnings(result)
    if as_json:
        print(json.dumps(result))
        return
    subject = Subject(Objective.model_validate(result["objective"]))
    means = {RETURN: result["mean"], **result["metrics"]}
    ends = {RETURN: result["interval"], **result["metric_intervals"]}
    shown_apart = set(game_metrics(result["opponents"])) - set(subject.objective.names)
    names = sorted((name for name in means if name not in shown_apart), key=lambda name: name != subject.metric)
    lines = [f"Mean {name} {_with_interval(name, means[name], ends[name])}" for name in names]
    lines[0] += f" over {counted(result['episodes'], result['policy'] + ' episode')} of {result['env']}"
    for opponent, record in records_in(means, result["opponents"], result["episodes"]).items():
        mean = _with_interval(RETURN, means[VERSUS + opponent], ends[VERSUS + opponent])
        lines.append(f"  {record.against(opponent)}, with a mean return of {mean}")
    intervals = {name: Interval(mean, *(ends[name] or (None, None))) for name, mean in means.items()}
    by_episode = {RETURN: result["returns"], **result["episode_metrics"]}
    for constraint in subject.judged(intervals):
        lines += [str(constraint), constraint.in_episodes(by_episode.get(constraint.metric, []))]
    print(*filter(None, lines), sep="\n")
    if result["kwargs"]:
        print(f"Arguments: {json.dumps(result['kwargs'], ensure_ascii=False)[:300]}")
    print(f"Weights: {result['weights']}")
    if worst:
        print("", _worst_table(result["worst"], subject), sep="\n")
    if trace:
        print(f"Trace: {shown(trace.expanduser().resolve())}")


def print_estimate(saved: Saved, logs: str | None, sample: bool, seed: int, as_json: bool) -> None:
    from slm_lab.report.logged import against_logs  # which loads pandas

    with no_results(), listening(say):
        result = estimate(saved, logs, sample, seed)
    _say_warnings(result)
    if as_json:
        print(json.dumps(result))
        return
    if result["refusal"]:
        print(f"The return cannot be estimated from {result['logs']}: {result['refusal']}.")
    else:
        mean = _with_interval(RETURN, result["mean"], result["interval"])
        of_what = " of the sampling policy" if result["policy"] == "sampled" else ""
        print(f"Estimated return {mean}{of_what}, by fitted Q evaluation on {result['logs']}")
    objective = Objective.model_validate(result["objective"])
    sign = objective.sign if objective.metric == RETURN else 1
    estimated = policy_sample(result["returns"], {}, RETURN) if result["returns"] else None
    print(*against_logs(estimated, LogEstimate.model_validate(result), sign), sep="\n")
    print(f"Weights: {result['weights']}")


def _say_warnings(result: dict[str, Any]) -> None:
    for kind, text in result["warnings"].items():
        say(Notice(text, kind))


def _worst_table(episodes: list[dict[str, Any]], subject: Subject) -> str:
    names = list(dict.fromkeys([*subject.objective.names, RETURN]))
    rows = [["worst episodes", "seed", "steps", *names, ""]]
    for episode in episodes:
        figures = episode["figures"]
        past = [each.metric for each in subject.constraints(figures) if each.value is not None and not each.is_kept]
        cells = [str(episode[key]) for key in ("episode", "seed", "length")] + [number(figures.get(n)) for n in names]
        rows.append([*cells, f"past the limit on {', '.join(past)}" if past else ""])
    return as_table(rows)


def _with_interval(metric: str, mean: float, ends: Sequence[float] | None) -> str:
    style = ".2f" if metric == RETURN and abs(mean) >= 1 else ".4g"
    return f"{mean:{style}}" + (f" (95% interval {ends[0]:{style}} to {ends[1]:{style}})" if ends else "")


def write_export(saved: Saved, onnx: bool, out: Path | None, agent: str | None) -> None:
    with no_results():
        path, about = export.export(saved, onnx, out, agent)
        inputs = ", ".join(tensor["name"] for tensor in about["inputs"])
        say(f"{', '.join(about['outputs'][:-1])}, state = policy({inputs})")
        for tensor in about["inputs"]:
            note = ", zeros when an episode starts" if tensor["name"] == "state" else ""
            say(f"  {tensor['name']}: {tensor['dtype']} {tensor['shape']}{note}")
        if "action_words" in about:
            say(f"  action: an index into {about['action_words']}")
        if about["policy"] == "sampled":
            say("The policy samples its actions, with the random number generator of the program that runs the file.")
        _say_which_weights(saved, about["weights"])
    print(shown(path.resolve()))


def write_c_export(saved: Saved, out: Path, agent: str | None, check: bool) -> None:
    with no_results(), listening(cache(say)):  # the check loads the weights again, with the same warnings
        result = export_c(saved, out, agent, check)
        say(f"{result.signature};")
        if result.uniform_size:
            say(f"  uniform: {counted(result.uniform_size, 'random number')} from 0 to 1; draw new ones for each call")
        say(
            f"Size: {result.weight_bytes:,} bytes of weights, {result.stack_bytes:,} of stack, "
            f"and {result.state_bytes:,} of state"
        )
        say(_how_it_was_checked(result.agreement))
        _say_which_weights(saved, result.weights)
    for path in result.paths:
        print(shown(path.resolve()))


def _how_it_was_checked(agreement: Agreement | str) -> str:
    if isinstance(agreement, str):
        return f"Not checked against the policy: {agreement}."
    text = f"Checked with {agreement.compiler}: the C code matches the policy on {agreement.actions:,} actions"
    text += f" over {counted(agreement.episodes, 'episode')}"
    if agreement.difference:
        text += f", to within {agreement.difference:.2g}"
    if agreement.near_ties:
        text += f", except for {counted(agreement.near_ties, 'near tie')} that rounding decided the other way"
    return f"{text}."


def _say_which_weights(saved: Saved, name: str) -> None:
    say(f"Weights: {name}")
    broken = saved.broken_constraint()
    if broken:
        say(Notice(broken, "constraint"))


def write_recording(saved: Saved, episodes: int, out: Path, sample: bool, seed: int) -> None:
    with no_results(), handling(signal.SIGTERM, _interrupt), listening(say):
        played = recording.record(saved, episodes, out, sample, seed)
    mean = number(fmean(episode.score for episode in played))
    steps = sum(episode.length for episode in played)
    say(f"Recorded {counted(len(played), 'episode')} ({steps:,} steps), with a mean return of {mean}")
    print(shown(out.resolve()))


def _interrupt(_signal: int) -> None:
    raise RunError("the recording was stopped, and nothing was written")
