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
_MOST_IN_A_COLUMN = 8  # panels of curves


def fit_to_paper(charts: Sequence[Chart]) -> Figure:
    """Returns the first figure that fits a page with no word of a title broken, or else the lowest.

    A figure in one column is tried before one across both.
    """
    figures = []
    for sheet in _sheets(charts):
        figure = compose(charts, sheet)
        if figure.get_figheight() <= _PAGE_HEIGHT and _has_whole_words(figure, charts):
            return figure
        figures.append(figure)
    return min(figures, key=Figure.get_figheight)


def fit_to_pages(charts: Sequence[Chart]) -> list[Figure]:
    """Returns one figure of the charts if it fits a page, and otherwise several that do."""
    figure = fit_to_paper(charts)
    if figure.get_figheight() <= _PAGE_HEIGHT or len(charts) == 1:
        return [figure]
    half = (len(charts) + 1) // 2
    return fit_to_pages(charts[:half]) + fit_to_pages(charts[half:])


def advise(figure: Figure, name: str) -> None:
    """Tells the user if a figure needs more than a column."""
    if figure.get_figwidth() > COLUMN.width:
        notify(f"{name} needs both columns of a two-column paper. Put it in a figure* environment.")
    if figure.get_figheight() > _PAGE_HEIGHT:
        notify(f"{name} is {figure.get_figheight():.1f} inches high, so scale it down to fit a page.")


def _sheets(charts: Sequence[Chart]) -> list[Sheet]:
    """Returns the sheets that may suit the charts, from the most wanted to the least."""
    if any(chart.rows for chart in charts):  # their names take much of a panel's width
        return [COLUMN, *(_PAGE._replace(columns=columns) for columns in (2, 3, 1))]
    if len(charts) > _MOST_IN_A_COLUMN:
        crowded = _PAGE._replace(columns=5, panel_height=1.1)
        return [_PAGE._replace(columns=4), _PAGE._replace(columns=3), crowded] if len(charts) <= 20 else [crowded]
    paired = COLUMN._replace(columns=2, panel_height=1.35)
    return [COLUMN if len(charts) < 4 else paired, _PAGE._replace(columns=3)]


def _has_whole_words(figure: Figure, charts: Sequence[Chart]) -> bool:
    pairs = zip(figure.axes, charts, strict=True)
    return all(words(axes.get_title()) == words(one_line(chart.title)) for axes, chart in pairs)
