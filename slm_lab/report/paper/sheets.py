"""Figures as files of a size that fits a two-column paper."""

import warnings
from collections.abc import Sequence

from matplotlib.figure import Figure

from slm_lab.lib.notices import notify
from slm_lab.report.drawing import COLUMN, Sheet, compose, save
from slm_lab.report.figures import Chart
from slm_lab.report.words import counted, one_line
from slm_lab.report.wrapping import words

# Lengths are in inches. They are the room in LaTeX's own two-column article, which has less than most conferences give.
_PAGE = COLUMN._replace(width=6.48, panel_height=1.35)
_PAGE_HEIGHT = 6.9  # leaves room for a caption
_MOST_IN_A_COLUMN = 8  # panels of curves


def figure_file(charts: Sequence[Chart], file_format: str) -> bytes:
    """Returns one pdf, svg or png file of all the charts."""
    figure = fit_to_paper(charts)
    _advise(figure, "The figure")
    return _save(figure, file_format)


def paged_files(charts: Sequence[Chart], name: str) -> dict[str, bytes]:
    """Returns NAME.pdf and NAME.svg. Charts that do not fit on one page go on in NAME-2.pdf and so on."""
    figures = fit_to_pages(charts)
    stems = [name, *(f"{name}-{page}" for page in range(2, len(figures) + 1))]
    if len(figures) > 1:
        notify(
            f"The panels do not fit on one page, so {name}.pdf continues in {counted(len(figures) - 1, 'more file')}."
        )
    files: dict[str, bytes] = {}
    for stem, figure in zip(stems, figures, strict=True):
        _advise(figure, f"{stem}.pdf")
        files |= {f"{stem}.{suffix}": _save(figure, suffix) for suffix in ("pdf", "svg")}
    return files


def fit_to_paper(charts: Sequence[Chart]) -> Figure:
    """Returns the first figure that fits a page with no word of a title broken, or else the lowest.

    A figure in one column is tried before one across both.
    """
    figures = []
    for sheet in _sheets(charts):
        with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks, which `_save` reports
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


def _advise(figure: Figure, name: str) -> None:
    """Tells the user if a figure needs more than a column."""
    if figure.get_figwidth() > COLUMN.width:
        notify(f"{name} needs both columns of a two-column paper. Put it in a figure* environment.")
    if figure.get_figheight() > _PAGE_HEIGHT:
        notify(f"{name} is {figure.get_figheight():.1f} inches high, so scale it down to fit a page.")


def _save(figure: Figure, file_format: str) -> bytes:
    with warnings.catch_warnings(record=True, action="always") as caught:
        image = save(figure, file_format)
    if file_format != "svg" and any("Glyph" in str(warning.message) for warning in caught):
        notify("The figures' font lacks some letters of a name, and shows a box for each. An SVG file has them.")
    return image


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
