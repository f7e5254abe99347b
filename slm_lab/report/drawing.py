"""The pages' figures as PDF, SVG or PNG files. Matplotlib draws them, and text stays text.

Every text is measured first, and the image grows in height to hold it. Lengths are in points unless they say otherwise.
"""

import functools
import html
import io
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pydash
from matplotlib import figure as mpl_figure
from matplotlib import font_manager, style, textpath, transforms

from slm_lab.report.figures import MUTED, Chart
from slm_lab.report.marks import draw_shape, draw_trace
from slm_lab.report.ticks import Settings, Ticks, fractions, least_gap, number_ticks, set_range, set_ticks
from slm_lab.report.words import one_line
from slm_lab.report.wrapping import widest_word, wrap
from slm_lab.report.writing import MARK

_METADATA: dict[str, dict[str, Any]] = {
    "pdf": {"Creator": MARK, "CreationDate": None},
    "svg": {"Creator": MARK, "Date": None},
    "png": {"Software": MARK},
}
_INCH = 72
_LINE = 1.25  # the height of a line of text, in font sizes
_PAD = 3  # between a text and what is next to it, and the length of a tick
_HANDLE = 2.8  # the length of a line in the legend, in font sizes
_LEAST_SCALE = 0.85  # of a title's font
_STYLE = {
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "slm-lab",
    "text.parse_math": False,
    "text.hinting": "no_hinting",  # so that text has one width at every resolution
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelpad": _PAD,
    "axes.titlepad": 2 * _PAD,
    "axes.titlesize": "medium",
    "xtick.major.size": _PAD,
    "xtick.major.pad": _PAD,
    "ytick.major.size": _PAD,
    "ytick.major.pad": _PAD,
    "ytick.alignment": "center",
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
}


class Sheet(NamedTuple):
    """The size of an image. Lengths are in inches, and the font is in points."""

    width: float
    panel_height: float  # a panel with long texts or many rows is higher
    font: float
    dpi: int
    columns: int = 1


COLUMN = Sheet(width=3.17, panel_height=1.6, font=7.5, dpi=400)
SCREEN = Sheet(width=8, panel_height=4.7, font=11, dpi=125)


def draw(charts: Sequence[Chart], file_format: str, sheet: Sheet) -> bytes:
    """Returns a pdf, svg or png file with a panel for each chart, and one legend below them all."""
    return save(compose(charts, sheet), file_format)


def save(figure: mpl_figure.Figure, file_format: str) -> bytes:
    """Returns a composed figure as a pdf, svg or png file."""
    file = io.BytesIO()
    with style.context(["default", _STYLE]):
        figure.savefig(file, format=file_format, metadata=_METADATA[file_format])
    return file.getvalue()


def compose(charts: Sequence[Chart], sheet: Sheet) -> mpl_figure.Figure:
    """Returns a Matplotlib figure of the charts, in which no texts overlap and none is cut off."""
    columns = min(sheet.columns, len(charts))
    width = sheet.width * _INCH
    right = 1.5 * sheet.font  # of each plot, where the last tick's label sticks out
    with style.context(["default", _STYLE, {"font.size": sheet.font, "axes.linewidth": sheet.font / 16}]):
        figure = mpl_figure.Figure(dpi=sheet.dpi)
        panels = [_Panel(figure.add_axes((0, 0, 1, 1)), chart, sheet) for chart in charts]
        rows = pydash.chunk(panels, columns)
        _share_x_titles(panels, columns)
        y_title = _share_y_title(panels, len(rows))
        margin = panels[0].height_of(y_title)
        for panel in panels:
            panel.label_y(width / columns)
        lefts = [max(panel.left for panel in panels[column::columns]) for column in range(columns)]
        plot_width = (width - margin - sum(lefts)) / columns - right
        for position, panel in enumerate(panels):
            panel.label_x(lefts[position % columns], plot_width, right)

        height = _add_legend(figure, panels, sheet)
        boxes = {}
        for row in reversed(rows):
            height += max(panel.below for panel in row)
            plot_height = max(panel.height for panel in row)
            for column, panel in enumerate(row):
                x = margin + sum(lefts[: column + 1]) + column * (plot_width + right)
                boxes[panel] = transforms.Bbox.from_bounds(x, height, plot_width, plot_height)
            height += plot_height + max(panel.above for panel in row)

        figure.set_size_inches(sheet.width, height / _INCH)
        to_shares = transforms.Affine2D().scale(1 / width, 1 / height)
        for panel, box in boxes.items():
            panel.axes.set_position(box.transformed(to_shares))
        if y_title:
            middle = transforms.Bbox.union(list(boxes.values())).intervaly.mean()
            figure.text(margin / 2 / width, middle / height, "\n".join(y_title), rotation=90, ha="center", va="center")
    return figure


class _Panel:
    """One chart on its axes. Labelling it finds the room that its texts take to the `left`, `above` and `below`."""

    def __init__(self, axes: Any, chart: Chart, sheet: Sheet) -> None:
        self.axes = axes
        self.chart = chart
        self.font = sheet.font
        self.line_height = _LINE * sheet.font
        self.measure = functools.partial(_text_width, font=sheet.font)
        self.layout = chart.figure["layout"]
        self.x_title = _text(self.layout["xaxis"]["title"]["text"])
        self.y_title = _text(self.layout["yaxis"]["title"]["text"])
        self.height = sheet.panel_height * _INCH - 5 * sheet.font
        self.left = 0.0
        self.above = 0.0
        self.below = 0.0
        self.legend: list[tuple[int, str, Any]] = []  # each entry's rank, name and artist

        scale = sheet.font / 16  # points for each pixel of a page
        for trace in chart.figure["data"]:
            if trace.get("visible", True) is True:
                self._list(trace, draw_trace(axes, trace, scale), by_default=True)
        for shape in self.layout.get("shapes", []):
            self._list(shape, draw_shape(axes, shape, scale), by_default=False)
        for name in "xy":
            set_range(axes, name, self.layout[f"{name}axis"])

    def _list(self, item: Settings, artist: Any, by_default: bool) -> None:
        if self.layout["showlegend"] and item.get("showlegend", by_default):
            self.legend.append((item.get("legendrank", 1000), _text(item["name"]), artist))

    def label_y(self, cell_width: float) -> None:
        """Labels the vertical axis, and gives a plot of named rows the height that they need."""
        settings = self.layout["yaxis"]
        if "tickvals" in settings:
            if "meta" in self.layout:
                settings = settings | {"ticktext": map(html.escape, self.layout["meta"]["rows"])}
            names = self._wrapped_names(settings, 0.45 * cell_width)
            ticks = {value: "\n".join(lines) for value, lines in names.items()}
            row_height = (max(map(len, names.values()), default=0) + 0.4) * self.line_height
            self.height = row_height / least_gap(self.axes.yaxis, list(ticks))
        else:
            options = number_ticks(self.axes.yaxis, settings, si_ticks=False)
            room = 1.5 * self.line_height / self.height
            ticks = next(ticks for ticks in options if least_gap(self.axes.yaxis, list(ticks)) >= room)
        if not self.chart.figure["data"]:
            ticks = {}
        set_ticks(self.axes.yaxis, ticks)
        self.height = max(self.height, min(widest_word(self.y_title, self.measure), 2 * self.height))
        title = wrap(self.y_title, self.height, self.measure)
        self.axes.set_ylabel("\n".join(title))
        self.left = 3 * _PAD + max(map(self.measure, ticks.values()), default=self.font) + self.height_of(title)

    def label_x(self, left: float, width: float, right: float) -> None:
        """Labels the horizontal axis and the top, given the plot's width and the room on each side of it."""
        settings = self.layout["xaxis"]
        axis = self.axes.xaxis
        tick_height = self.line_height
        if not self.chart.figure["data"]:
            set_ticks(axis, {})
            absent = "\n".join(wrap(self.chart.absent, width, self.measure))
            self.axes.text(0.5, 0.5, absent, transform=self.axes.transAxes, ha="center", va="center", color=MUTED)
        elif "tickvals" in settings:
            tick_height = self._name_x_ticks(width)
        else:
            options = number_ticks(axis, settings, self.chart.si_ticks)
            options = (self._within(ticks, left, width, right) for ticks in options)
            set_ticks(axis, next(ticks for ticks in options if self._are_apart(ticks, width)))

        title = self._centre(self.axes.title, one_line(self.chart.title), left, width, right)
        x_title = self._centre(axis.label, self.x_title, left, width, right)
        self.above = self.height_of(title) + max(_PAD, self.line_height / 2)
        self.below = 3 * _PAD + tick_height + self.height_of(x_title)

    def _centre(self, artist: Any, text: str, left: float, width: float, right: float) -> list[str]:
        """Writes a title across the panel and returns its lines. It shrinks a little if that keeps a word whole."""
        room = left + width + right - 2 * _PAD
        scale = float(np.clip(room / (widest_word(text, self.measure) + 1), _LEAST_SCALE, 1))
        lines = wrap(text, room / scale, self.measure)
        artist.set(text="\n".join(lines), fontsize=scale * self.font)
        half = scale * self.measure(artist.get_text()) / 2
        artist.set_x(min(0.5, (width + right - _PAD - half) / width))  # a wide title moves left, to stay in the panel
        return lines

    def _name_x_ticks(self, width: float) -> float:
        """Writes names under the plot, upright if they would not fit side by side. Returns the height they take."""
        settings = self.layout["xaxis"]
        axis = self.axes.xaxis
        slot = width * least_gap(axis, settings["tickvals"])
        names = self._wrapped_names(settings, math.inf)
        if all(widest_word(line, self.measure) <= slot - _PAD for lines in names.values() for line in lines):
            names = self._wrapped_names(settings, slot - _PAD)
            set_ticks(axis, {value: "\n".join(lines) for value, lines in names.items()})
            return self.line_height * max(map(len, names.values()), default=0)
        joint = "\n" if self.line_height * max(map(len, names.values())) <= slot else " "
        stride = math.ceil(self.line_height / slot)
        ticks = {value: joint.join(lines) for value, lines in list(names.items())[::stride]}
        set_ticks(axis, ticks)
        axis.set_tick_params(labelrotation=90)
        return max(map(self.measure, ticks.values()))

    def _wrapped_names(self, settings: Settings, room: float) -> dict[float, list[str]]:
        names = {}
        for value, name in zip(settings["tickvals"], settings["ticktext"], strict=True):
            names[value] = [line for part in name.split("<br>") for line in wrap(_text(part), room, self.measure)]
        return names

    def _within(self, ticks: Ticks, left: float, width: float, right: float) -> Ticks:
        """Returns the horizontal ticks whose labels stay inside the panel."""
        places = left + width * fractions(self.axes.xaxis, list(ticks))
        return {
            value: label
            for (value, label), place in zip(ticks.items(), places, strict=True)
            if self.measure(label) / 2 <= min(place, left + width + right - place)
        }

    def _are_apart(self, ticks: Ticks, width: float) -> bool:
        room = width * least_gap(self.axes.xaxis, list(ticks)) - 0.6 * self.font
        return all((self.measure(a) + self.measure(b)) / 2 <= room for a, b in pairwise(ticks.values()))

    def height_of(self, lines: list[str]) -> float:
        """Returns the room that a title takes, with its gap. An empty one takes none."""
        return len(lines) * self.line_height + _PAD if any(lines) else 0


def _share_x_titles(panels: Sequence[_Panel], columns: int) -> None:
    """Keeps a horizontal axis's title only at the bottom, where a whole column of panels has the same one."""
    for position in range(columns):
        column = panels[position::columns]
        if len({panel.x_title for panel in column}) == 1:
            for panel in column[:-1]:
                panel.x_title = ""


def _share_y_title(panels: Sequence[_Panel], rows: int) -> list[str]:
    """Takes the vertical axis's title from several panels that all have the same one, and returns its lines."""
    first = panels[0]
    if len(panels) == 1 or any(panel.y_title != first.y_title for panel in panels):
        return []
    lines = wrap(first.y_title, rows * first.height + first.line_height, first.measure)
    for panel in panels:
        panel.y_title = ""
    return lines


def _add_legend(figure: mpl_figure.Figure, panels: Sequence[_Panel], sheet: Sheet) -> float:
    """Puts one legend at the foot of the figure, in as many columns as fit. Returns its height."""
    entries = sorted((entry for panel in panels for entry in panel.legend), key=lambda entry: entry[0])
    artists = {name: artist for _, name, artist in entries}
    if not artists:
        return 0
    measure = functools.partial(_text_width, font=sheet.font)
    room = sheet.width * _INCH
    beside = (_HANDLE + 1.5) * sheet.font  # an entry's line and its gaps
    names = ["\n".join(wrap(name, room - beside, measure)) for name in artists]
    widths = [beside + measure(name) for name in names]
    fitting = [count for count in range(1, len(names) + 1) if sum(map(max, np.array_split(widths, count))) <= room]
    columns = min(fitting, key=lambda count: math.ceil(len(names) / count), default=1)  # for the fewest rows
    spacing = {"handlelength": _HANDLE, "handletextpad": 0.5, "columnspacing": 1, "labelspacing": 0.35}
    legend = figure.legend(artists.values(), names, loc="lower center", ncols=columns, borderaxespad=0, **spacing)
    return legend.get_window_extent().height * _INCH / sheet.dpi


@functools.lru_cache(maxsize=10_000)
def _text_width(text: str, font: float) -> float:
    properties = font_manager.FontProperties(family="DejaVu Sans", size=font)
    sizes = (textpath.text_to_path.get_text_width_height_descent(line, properties, False) for line in text.split("\n"))
    return float(max(width for width, _, _ in sizes))


def _text(label: str) -> str:
    return one_line(html.unescape(label))
