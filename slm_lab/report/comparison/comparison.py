"""What `slm_lab.compare` returns: the standings, and the sentences that describe them."""

from functools import cached_property

from slm_lab.report.comparison import wording
from slm_lab.report.comparison.statistics import Standings
from slm_lab.report.games.tournament import Tournament


class Comparison(Standings):
    """Several methods side by side. `outcome` names the best, `table` has the numbers, and `notes` the caveats."""

    def __repr__(self) -> str:
        return f"<Comparison: {self.outcome}>"

    @cached_property
    def tournaments(self) -> list[Tournament]:
        """Returns a tournament for each game whose runs have played each other. `slm_lab.compare` adds them."""
        return []

    @property
    def outcome(self) -> str:
        if not self.shared and len({group.game for group in self.groups}) == 1:
            return "The runs were scored against different opponents, so their returns are not ranked."
        if not self.shared:
            return "No environment has a run of every method, so the methods are not ranked."
        return wording.outcome(self, None if self.normalised else self.shared[0])

    @property
    def outcomes(self) -> dict[str, str]:
        """Returns the outcome on each of several environments."""
        contested = [name for name in self.environments if len(self.on(name)) > 1 and len(self.environments) > 1]
        return {name: wording.outcome(self, name) for name in contested}

    @property
    def notes(self) -> list[str]:
        return [*wording.method_notes(self), *self.caveats]

    @property
    def caveats(self) -> list[str]:
        """Returns the notes that are about these runs in particular."""
        return [*wording.caveats(self), *self.reading_notes]
