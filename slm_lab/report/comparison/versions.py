"""Runs whose specs name the same files, though those held something else."""

import filecmp
from collections.abc import Collection

from slm_lab.runs.folder import RunFolder


class Versions:
    def __init__(self) -> None:
        self._firsts: dict[str, list[RunFolder]] = {}

    def of(self, subject: str, folder: RunFolder, places: Collection[str]) -> tuple[str | None, list[str]]:
        """The first run that had these files as this one has, and those in which they differ from the very first's.

        The name is None for the first version of a subject. A file that either run lacks tells nothing.
        """
        firsts = self._firsts.setdefault(subject, [])
        unlike = [filecmp.cmpfiles(first.code, folder.code, places, shallow=False)[1] for first in firsts]
        if all(unlike):
            firsts.append(folder)
        place = next((i for i, files in enumerate(unlike) if not files), len(unlike))
        return (firsts[place].path.name, unlike[0]) if place else (None, [])
