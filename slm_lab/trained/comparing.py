"""`slm_lab.compare`, which reads run folders, and plays a tournament among the runs of each game."""

import os
from collections.abc import Sequence

import pydash

from slm_lab.lib.errors import InputError, LabError
from slm_lab.report.comparison.comparison import Comparison
from slm_lab.report.comparison.methods import read_comparison
from slm_lab.report.comparison.output import checked_output, write_comparison
from slm_lab.runs.folder import find_run

Folder = str | os.PathLike[str]
MOST_GAMES = 100_000


def compare(*runs: Folder | Sequence[Folder], out: Folder | None = None, games: int | None = None) -> Comparison:
    """Returns a comparison with an `outcome`, a `table` and `notes`. `out` is a page, a table or a figure to write.

    Runs of one game also give one of its `tournaments`, in which each pair of seeds plays `games`. 0 skips it.
    """
    if games is not None and not (isinstance(games, int) and 0 <= games <= MOST_GAMES):
        raise InputError(f"`games` should be a whole number from 0 to {MOST_GAMES:,}")
    paths = pydash.flatten([run] if isinstance(run, str | os.PathLike) else list(run) for run in runs)
    folders = [find_run(os.fspath(path)) for path in paths]
    path = None if out is None else checked_output(out, folders)
    comparison = read_comparison(folders)
    if games != 0:
        _add_tournaments(comparison, games)
    if path:
        write_comparison(comparison, path)
    return comparison


def _add_tournaments(comparison: Comparison, games: int | None) -> None:
    """A game whose runs cannot play each other gets a note, since the rest of the comparison still holds."""
    of_games = [group for group in comparison.groups if group.trial.opponents]
    for game, groups in pydash.group_by(of_games, lambda group: group.game).items():
        from slm_lab.trained.tournament import play_tournament  # which loads torch

        try:
            tournament = play_tournament(groups, games)
        except LabError as error:
            comparison.reading_notes.append(f"Warning: the runs of {game} did not play each other: {error}")
        else:
            if tournament:
                comparison.tournaments.append(tournament)
