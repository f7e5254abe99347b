"""`slm-lab eval`, `slm-lab export`, and the modes eval@ and enjoy@."""

import contextlib
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import cast, get_args

from slm_lab.cli.common import shown
from slm_lab.lib.alerts import Alert
from slm_lab.lib.errors import InputError, match_name
from slm_lab.process.streams import verbatim
from slm_lab.runs.folder import RunFolder, find_run
from slm_lab.spec.model import Which
from slm_lab.spec.raw import find_file, load_raw_spec, specs_in, variables_in
from slm_lab.spec.text.reader import read_file
from slm_lab.trained import export, play, recording
from slm_lab.trained.saved import Saved

_EPISODES_TO_WATCH = 3


def saved_in(
    folder: str, trial: int | None, session: int | None, last: bool, sets: Sequence[str] = (), on: str = "eval"
) -> Saved:
    if (which := match_name(on, get_args(Which))) is None:
        raise InputError(f"--on should be train, eval or test, not {on}")
    return Saved(find_run(folder), trial, session, not last, sets, on=cast(Which, which))


def saved_at(path: str, spec_file: str, name: str | None) -> Saved:
    """PATH is a run folder, a spec or weights in one, or a prefix such as NAME_t0_s0: in a run, or of `spec_file`'s."""
    given = Path(path)
    named = re.fullmatch(r"(.*)_t(\d+)(?:_s(\d+))?(_ckpt-best)?(_spec\.json|_net_model\.pt)?", given.name)
    if given.is_dir() or not (named or given.is_file()):
        return Saved(find_run(path, name))
    around = [parent for parent in given.parents[:2] if (parent / "summary.json").is_file()]
    if not around and len(given.parts) > 1 and not given.parent.is_dir():
        raise InputError(f"{given.parent} does not exist")
    folder = RunFolder.open(around[0] if around else Path(spec_file).parent)
    if not named:
        if given.suffix not in (".json", ".html"):
            raise InputError(f"{given} is neither a run's spec nor its weights")
        return Saved(folder)
    if named[1] != folder.name:
        raise InputError(f"{given.name} is not of {folder.path}, whose names begin with {folder.name}")
    is_last = named[5] == "_net_model.pt" and not named[4]
    return Saved(folder, int(named[2]), int(named[3]) if named[3] else None, best=not is_last)


def as_asked(saved: Saved, spec_file: str, name: str | None, sets: Sequence[str]) -> Saved:
    """FILE may be a mere stand-in, or leave open which of its specs or variables the run had. Then it is not read."""
    saved = replace(saved, sets=[one for one in sets if "." in one.partition("=")[0]])
    try:
        path = find_file(spec_file)
    except InputError:
        return saved
    if name in (None, "_") and len(specs_in(read_file(path), path.stem)) > 1:
        return saved
    raw = load_raw_spec(path, None if name == "_" else name, sets)
    return replace(saved, raw=None if variables_in(raw.body) else raw)


def print_evaluation(saved: Saved, episodes: int, sample: bool, seed: int, as_json: bool) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # whatever the environment prints is not a result
        found = play.measure(saved, episodes, sample, seed)
    for alert in found["warnings"].items():
        print(Alert(*alert).line, file=sys.stderr)
    if as_json:
        print(json.dumps(found))
        return
    interval = " (95% interval {:.2f} to {:.2f})".format(*found["interval"]) if found["interval"] else ""
    print("Mean return {mean:.2f}{} over {episodes} {policy} episode(s) of {env}".format(interval, **found))
    for name, mean in found["metrics"].items():
        ends = found["metric_intervals"][name]
        print(f"Mean {name} {mean:.4g}" + (" (95% interval {:.4g} to {:.4g})".format(*ends) if ends else ""))
    if found["breaks"]:
        print(f"This breaks the constraint: {found['breaks']}.")
    if found["kwargs"]:
        print(f"Arguments: {json.dumps(found['kwargs'], ensure_ascii=False)[:300]}")
    print(f"Weights: {found['weights']}")


@verbatim()
def watch(saved: Saved) -> None:
    if video := play.enjoy(saved, _EPISODES_TO_WATCH, lambda total: print(f"Return {total:.2f}")):
        print(f"Video: {shown(video)}")


def write_export(saved: Saved, onnx: bool, out: Path | None, agent: str | None) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        path, about = export.export(saved, onnx, out, agent)
        print(
            f"{', '.join(about['outputs'][:-1])}, state = policy({', '.join(one['name'] for one in about['inputs'])})"
        )
        for one in about["inputs"]:
            note = ", zeros when an episode starts" if one["name"] == "state" else ""
            print(f"  {one['name']}: {one['dtype']} {one['shape']}{note}")
        print(f"Weights: {about['weights']}")
        if broken := saved.broken_constraint():
            print(Alert("constraint", broken).line)
    print(shown(path.resolve()))


def write_recording(saved: Saved, episodes: int, out: Path, sample: bool, seed: int) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        returns, lengths = zip(*recording.record(saved, episodes, out, sample, seed), strict=True)
        print(
            f"{len(returns):,} episode(s) of {sum(lengths):,} steps in all, with a mean return of {fmean(returns):.2f}"
        )
    print(shown(out.resolve()))
