"""Choosing the size of a figure for a two-column paper."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from slm_lab.lib.notices import notify
from slm_lab.report.drawing import COLUMN, Sheet, compose
from slm_lab.report.figures import Chart
from slm_lab.report.words import one_line
from slm_lab.report.wrapping import words

# Lengths are in inches. They are the room in LaTeX's own two-column article, which has less than most conferences give.
_PAGE = COLUMN._replace(width=6.48, panel_height=1.35)
_PAGE_HEIGHT = 6.9  # leaves room for a caption
_MOST_IN_A_COLUMN = 8  # panels


def fit_to_paper(charts: Sequence[Chart], name: str) -> Figure:
    """Returns the charts in one column if they fit there, and otherwise across both. The user is then told."""
    figure = _best_fit(charts)
    if figure.get_figheight() > _PAGE_HEIGHT:
        notify(f"The figure of {name} is {figure.get_figheight():.1f} inches high, which may be more than a page.")
    if figure.get_figwidth() > COLUMN.width:
        notify(f"The figure of {name} needs both columns of a two-column paper. Put it in a figure* environment.")
    return figure


def _best_fit(charts: Sequence[Chart]) -> Figure:
    """Returns the first figure that fits a page with no word of a title broken, or else the lowest."""
    figures = []
    for sheet in _sheets(len(charts)):
        figure = compose(charts, sheet)
        if figure.get_figheight() <= _PAGE_HEIGHT and _has_whole_words(figure, charts):
            return figure
        figures.append(figure)
    return min(figures, key=Figure.get_figheight)


def _sheets(panels: int) -> list[Sheet]:
    """Returns the sheets that may suit so many panels, from the most wanted to the least."""
    if panels > _MOST_IN_A_COLUMN:
        crowded = _PAGE._replace(columns=5, panel_height=1.1)
        return [_PAGE._replace(columns=4), _PAGE._replace(columns=3), crowded] if panels <= 20 else [crowded]
    paired = COLUMN._replace(columns=2, panel_height=1.35)
    return [COLUMN if panels < 4 else paired, _PAGE._replace(columns=min(panels, 3))]


def _has_whole_words(figure: Figure, charts: Sequence[Chart]) -> bool:
    pairs = zip(figure.axes, charts, strict=True)
    return all(words(axes.get_title()) == words(one_line(chart.title)) for axes, chart in pairs)
