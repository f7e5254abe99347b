"""`slm-lab compare`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slm_lab.cli.common import as_table, no_results, say
from slm_lab.cli.reporting import contrast_table
from slm_lab.report.comparison.comparison import Comparison
from slm_lab.report.comparison.output import PAGES
from slm_lab.report.games.tournament import Tournament
from slm_lab.report.words import MISSING, number, one_line, percent, with_interval
from slm_lab.report.writing import may_replace
from slm_lab.trained.comparing import compare

_MOST_CONTRASTS = 30


def compare_runs(paths: Sequence[str], out: Path, games: int | None = None, as_json: bool = False) -> None:
    with no_results():
        comparison = compare(paths, out=out, games=games)
    for note in comparison.notes:
        say(one_line(note))
    if as_json:
        print(json.dumps(_as_json(comparison)))
        return
    print(f"Mean {comparison.quantity} with its 95% interval ({comparison.subject.direction}):")
    print(_means_table(comparison))
    for group, results in comparison.results[:_MOST_CONTRASTS]:
        place = f" on {group.environment}" if len(comparison.environments) > 1 else ""
        print(one_line(f"{group.method}{place}: {results}"))
    if comparison.contrasts:
        print("", contrast_table(comparison.contrasts[:_MOST_CONTRASTS], against=True), sep="\n")
    outcomes = [f"{name}: {outcome}" for name, outcome in comparison.outcomes.items() if outcome != comparison.outcome]
    print("", *map(one_line, [*outcomes, comparison.outcome]), sep="\n")
    for tournament in comparison.tournaments:
        _print_tournament(tournament)
    page = out.expanduser()
    is_page = page.suffix.lower() in PAGES
    print(f"{'Page' if is_page else 'Written'}: {page}")
    if is_page and may_replace(page.with_suffix(".csv")):
        print(f"Table: {page.with_suffix('.csv')}")


def _means_table(comparison: Comparison) -> str:
    rows = [["METHOD", "ENVIRONMENT", "SEEDS", comparison.subject.name, *comparison.listed_metrics]]
    for row in comparison.rows:
        texts = {}
        if row.group:
            texts = {name: with_interval(interval) for name, interval in row.group.intervals.items()}
            for constraint in row.group.constraints:
                state = "kept" if constraint.is_kept else "BROKEN"
                texts[constraint.metric] = f"{constraint.with_interval} {state}"
        cells = [texts.get(name, MISSING) for name in comparison.listed_metrics]
        environment = row.environment if row.group else "all (normalised: 1 is best)"
        rows.append([row.method, environment, str(len(row.scores)), with_interval(row.interval), *cells])
    return as_table([list(map(one_line, row)) for row in rows])


def _print_tournament(tournament: Tournament) -> None:
    print("", one_line(f"Tournament on {tournament.game}."), *map(one_line, tournament.notes), sep="\n")
    ratings = [["PLAYER", "RATING", "95% INTERVAL", ""]]
    for row in tournament.standings:
        indent = "  " if row.kind == "seed" else ""
        ratings.append([one_line(indent + row.name), row.points, row.ends, row.remark])
    print("", as_table(ratings), "", _pairs_table(tournament), "", one_line(tournament.outcome), sep="\n")


def _pairs_table(tournament: Tournament) -> str:
    """Returns each row's result against each column. The players' columns are numbered, to be narrow."""
    players = tournament.players
    corner = "MEAN RETURN AGAINST" if tournament.has_stakes else "SHARE OF THE POINTS AGAINST"
    rows = [[corner, *map(str, range(1, len(players) + 1)), *(other.name for other in tournament.opponents)]]
    for place, player in enumerate(players, 1):
        cells = []
        for other in [*players, *tournament.opponents]:
            match = tournament.matches.get((player, other))
            if match is None:
                cells.append(MISSING)
            else:
                cells.append(number(match.mean_return) if tournament.has_stakes else percent(match.record.score))
        rows.append([f"{place}. {player.name}", *cells])
    return as_table([list(map(one_line, row)) for row in rows])


def _as_json(comparison: Comparison) -> dict[str, Any]:
    tournaments = [
        {
            "game": tournament.game,
            "outcome": tournament.outcome,
            "ratings": tournament.ratings.to_dict("records"),
            "pairs": tournament.pairs.to_dict("records"),
            "cycle": tournament.cycle,
            "notes": tournament.notes,
        }
        for tournament in comparison.tournaments
    ]
    table = comparison.table.to_dict("records")
    return {"outcome": comparison.outcome, "table": table, "notes": comparison.notes, "tournaments": tournaments}
