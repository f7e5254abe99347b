"""The files that a trial starts from: its data, which is copied or pinned, and its first weights."""

import glob
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from slm_lab.build.start import start_files
from slm_lab.data.keys import TableKeys
from slm_lab.env import data
from slm_lab.lib.notices import notify
from slm_lab.lib.secrets import is_secret_name
from slm_lab.runs import kept_data
from slm_lab.runs.data_kinds import assigns_a_secret, holds_a_secret, is_plainly_data
from slm_lab.runs.folder import RunFolder, files_matching
from slm_lab.runs.pins import LOG, Pin, Pins
from slm_lab.runs.run_data import RunData
from slm_lab.spec.model import Spec

_OUTPUT = re.compile(r"(?i)(^|_)(log|out|output|trace|save|dump|results?)$")  # the key of a file that is written
_MOST_NAMES = 5  # in a notice


def keep_data(folder: RunFolder, spec: Spec) -> None:
    """Copies a trial's data where that is safe, pins all of it, and tells the user which is which."""
    run_data = folder.data(spec.folder, spec.meta.live_files)
    files = _DataFiles(spec, run_data)
    originals = {place: path for place, path in files.places().items() if place not in run_data.originals}
    safe = {place: path for place, path in originals.items() if files.is_safe_to_copy(path)}
    too_large = kept_data.keep(folder.code, safe, run_data.study_code)
    own_pins = Pins([folder.code / LOG]).all()  # a study's may be more
    run_data.pins.add([pin for pin in files.pins() if pin.key not in own_pins])

    kept = set(safe.values()).difference(too_large)
    in_place = files.paths - {Path(original) for original in kept_data.read_list(folder.code).values()}
    if kept:
        notify(f"The run keeps a copy of {_names(kept, run_data)}.")
    if too_large:
        limit = f"A run keeps at most {kept_data.MOST_BYTES // 10**6} MB in {kept_data.MOST_FILES:,} files"
        notify(f"{limit}, so {_names(too_large, run_data)} is not copied. Do not move or change it.")
    if in_place:
        hint = "Name it in meta.files to keep a copy, if it holds no secret."
        notify(f"The run reads {_names(in_place, run_data)} in place, so do not move or change it. {hint}")
    if files.secret - files.asked:
        notify(
            f"The run does not copy {_names(files.secret - files.asked, run_data)} or check it for changes, because "
            "it may hold a secret."
        )


def keep_start(folder: RunFolder, spec: Spec) -> dict[str, str]:
    """Copies the weights that each session starts from. Returns warnings."""
    starts = start_files(spec.init_from, spec.meta.max_session) if spec.init_from else []
    for i, path in enumerate(starts):
        copy = folder.start(spec.init_from or "", i)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    if len(set(starts)) == len(starts) or spec.meta.distributed:
        return {}
    return {
        "shared start": f"the {len(starts)} seeds start from {len(set(starts))} set(s) of weights, so their interval "
        "leaves out some or all of the variation from the earlier training."
    }


class _DataFiles:
    """Sorts the files that arguments, `meta.files` or the code name, those that the check saw read, and their like."""

    def __init__(self, spec: Spec, run_data: RunData) -> None:
        self.spec = spec
        self.run_data = run_data
        played = [spec, *map(spec.on, spec.held_out)]
        traits = [each.spaces.traits for each in played]
        arguments = [getattr(spec.algorithm.keys, "kwargs", {}), *(hook.kwargs for hook in spec.meta.hooks)]
        arguments += [[each.env.kwargs, *(wrapper.kwargs for wrapper in each.env.wrappers)] for each in played]
        if isinstance(spec.dataset, TableKeys):
            arguments.append(spec.dataset.table)

        self.named = {name: _absolute(data.find(name, spec.folder)) for name in data.named_in(arguments)}
        self.seen = {name: _absolute(name) for each in traits for name in each.data}
        self.listings = dict(run_data.listing(pattern) for each in traits for pattern in each.listings)
        self.read = self._seen_and_their_like()
        self.asked = self._asked()
        # These are never copied unasked: no copy is sure to stand in for the first, and the others hold keys.
        self.in_place = data.read_natively(spec.code) - self.read - set(self.named.values())
        self.in_place |= {path for path, text in spec.code.items() if holds_a_secret(path) or assigns_a_secret(text)}

        found = set(filter(os.path.isfile, {*self.named.values(), *self.read, *self.in_place}))
        self.secret = set(filter(holds_a_secret, found))
        self.live = {Path(name) for each in traits for name in each.outputs} | set(filter(run_data.may_change, found))
        for key, name in data.named_by_key(arguments):
            if is_secret_name(key):
                self.secret |= {self.named[name]} & found
            elif _OUTPUT.search(key):
                self.live |= ({self.named[name]} & found) - self.read
        self.live |= self.secret
        kept_as_code = spec.code.keys() - self.in_place
        self.paths = ((found - self.live) | self.asked) - kept_as_code

    def is_safe_to_copy(self, path: Path) -> bool:
        return path in self.asked or (path not in self.in_place and is_plainly_data(path))

    def places(self) -> dict[str, Path]:
        """Returns the files that a copy could stand in for, by their places in code/."""
        folder = self.spec.folder
        places = {str(path.relative_to(folder)): path for path in self.paths if path.is_relative_to(folder)}
        for name, path in self.named.items():
            is_beside = not Path(name).is_absolute() and ".." not in Path(name).parts and path == folder / name
            if path in self.paths and not is_beside:
                places[kept_data.far_copy(name)] = path
        return places

    def pins(self) -> list[Pin]:
        run_data = self.run_data
        given = tuple(os.path.normpath(name) for name in self.named)
        keys = {run_data.key_of(path): path for path in self.paths | self.live}
        for name, path in self.seen.items():
            if not any(Path(name).is_relative_to(argument) for argument in given):  # which the run replaces
                keys |= dict.fromkeys(run_data.keys_of(name, path), path)
        known = run_data.pins.all()
        pins = [Pin.of_listing(key, names, firm=True) for key, names in self.listings.items()]
        for key, path in keys.items():
            if path in self.live:
                pins.append(Pin(key, live=True))
            elif path in self.paths:
                pins.append(known.get(key) or run_data.first_pin(key, path, firm=path in self.read))
        return [known.get(pin.key, pin) for pin in pins]

    def _seen_and_their_like(self) -> set[Path]:
        files = {*self.seen.values(), *_numbered_like(self.seen.values())}
        for key, names in self.listings.items():
            if key not in self.run_data.pins.all():  # or files that were added since would join
                files |= {self.spec.folder / name for name in names}
        return files

    def _asked(self) -> set[Path]:
        """Returns the files of `meta.files`. A secret must be named in full."""
        folder = self.spec.folder
        matches = [(pattern, path) for pattern in self.spec.meta.files for path in files_matching(pattern, folder)]
        return {path for pattern, path in matches if not holds_a_secret(path) or path == folder / pattern}


def _numbered_like(paths: Iterable[Path]) -> list[Path]:
    """Returns each whole series, such as day_1.csv and onward, of which several files are among `paths`."""
    by_shape: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path in set(paths):
        by_shape[_without_numbers(path)].append(path)
    series = []
    for members in by_shape.values():
        if len(members) > 1:
            root = Path(os.path.commonpath(members))
            shape = _without_numbers(members[0].relative_to(root))
            names = kept_data.listing("[0-9]*".join(map(glob.escape, shape)), root)
            series += [root / name for name in names if _without_numbers(name) == shape]
    return series


def _without_numbers(path: Path | str) -> tuple[str, ...]:
    return tuple(re.split(r"\d+", str(path)))


def _absolute(name: str) -> Path:
    return Path(os.path.abspath(name))  # noqa: PTH100 - which follows no link


def _names(paths: Collection[Path], run_data: RunData) -> str:
    names = sorted(set(map(run_data.key_of, paths)))
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
