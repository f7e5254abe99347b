"""The pages' figures as PDF, SVG or PNG files. Matplotlib draws them, and text stays text."""

import html
import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import figure as mpl_figure
from matplotlib import style, ticker

from slm_lab.report.figures import Chart, Trace
from slm_lab.report.words import one_line
from slm_lab.report.writing import MARK

_DASHES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}
_SYMBOLS = {"circle": "o", "square": "s", "triangle-up": "^", "diamond": "D", "triangle-down": "v", "line-ns": "|"}
_METADATA: dict[str, dict[str, Any]] = {
    "pdf": {"Creator": MARK, "CreationDate": None},
    "svg": {"Creator": MARK, "Date": None},
    "png": {"Software": MARK},
}
_STYLE = {
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "slm-lab",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "axes.titlesize": "medium",
    "legend.frameon": False,
}


class Sheet(NamedTuple):
    """The size of an image. Lengths are in inches, and the font is in points."""

    width: float
    panel_height: float
    font: float
    dpi: int
    columns: int = 1


COLUMN = Sheet(width=3.25, panel_height=1.6, font=7.5, dpi=400)
SCREEN = Sheet(width=8, panel_height=4.7, font=11, dpi=125)


def draw(charts: Sequence[Chart], file_format: str, sheet: Sheet) -> bytes:
    """Returns a pdf, svg or png file with a panel for each chart, and one legend below them all."""
    scale = sheet.font / 16  # points for each pixel of a page
    columns = min(sheet.columns, len(charts))
    rows = math.ceil(len(charts) / columns)
    letters = round(sheet.width * 72 / (0.62 * sheet.font))  # that fit across the sheet
    ticks = 4 if sheet.width / columns < 2 else 6
    legend = {}
    file = io.BytesIO()
    with style.context(["default", _STYLE, {"font.size": sheet.font, "axes.linewidth": scale}]):
        figure = mpl_figure.Figure(layout="constrained")
        for position, chart in enumerate(charts, start=1):
            layout = chart.figure["layout"]
            axes = figure.add_subplot(rows, columns, position)
            axes.set_title(textwrap.fill(one_line(chart.title), letters // columns - 8, max_lines=3))
            for trace in chart.figure["data"]:
                if trace.get("visible", True) is True:
                    artist = _draw_trace(axes, trace, scale)
                    if layout["showlegend"] and trace.get("showlegend", True):
                        legend[textwrap.fill(_text(trace["name"]), letters - 8)] = artist
            _set_axis(axes, "x", layout["xaxis"], ticks, chart.si_ticks)
            _set_axis(axes, "y", layout["yaxis"], ticks, si_ticks=False)
        across = max(letters // (max(map(len, legend), default=0) + 7), 1)
        legend_lines = math.ceil(sum(name.count("\n") + 1 for name in legend) / across)
        if legend:
            figure.legend(
                legend.values(), legend, loc="outside lower center", ncols=across, handlelength=2.8, columnspacing=1
            )
        figure.set_size_inches(sheet.width, rows * sheet.panel_height + legend_lines * sheet.font * 1.6 / 72)
        figure.savefig(file, format=file_format, dpi=sheet.dpi, metadata=_METADATA[file_format])
    return file.getvalue()


def _draw_trace(axes: Any, trace: Trace, scale: float) -> Any:
    x = np.array(trace["x"], float)
    y = np.array(trace["y"], float)
    if "fill" in trace:
        red, green, blue, alpha = map(float, trace["fillcolor"].removeprefix("rgba(").removesuffix(")").split(","))
        return axes.fill(x, y, color=(red / 255, green / 255, blue / 255, alpha), linewidth=0)[0]
    line = trace.get("line", {})
    marker = trace.get("marker", {})
    edge = marker.get("line", {})
    return axes.plot(
        x,
        y,
        color=line.get("color") or marker.get("color") or edge["color"],
        alpha=trace.get("opacity", marker.get("opacity")),
        linewidth=scale * line.get("width", 2),
        linestyle=_DASHES[line.get("dash", "solid")] if "lines" in trace["mode"] else "none",
        solid_capstyle="butt",
        marker=_SYMBOLS[marker.get("symbol", "circle")] if "markers" in trace["mode"] else "",
        markersize=scale * marker.get("size", 6),
        markeredgewidth=scale * edge.get("width", 0),
        markevery=math.ceil(len(x) / marker["maxdisplayed"]) if "maxdisplayed" in marker else None,
    )[0]


def _set_axis(axes: Any, name: str, settings: Mapping[str, Any], ticks: int, si_ticks: bool) -> None:
    axis = getattr(axes, f"{name}axis")
    axis.set_label_text(_text(settings["title"]["text"]))
    if settings.get("type") == "log":
        axes.set(**{f"{name}scale": "log"})
        axis.set_major_formatter(ticker.LogFormatter())
        axis.set_minor_formatter(ticker.LogFormatter())
    elif "tickvals" in settings:
        labels = ["\n".join(map(_text, text.split("<br>"))) for text in settings["ticktext"]]
        axis.set_ticks(settings["tickvals"], labels)
    else:
        axis.set_major_locator(ticker.MaxNLocator(ticks - 1, steps=[1, 2, 2.5, 5, 10]))
        if settings.get("tickformat") == ".0%":
            axis.set_major_formatter(ticker.PercentFormatter(1, 0))
        elif si_ticks:
            axis.set_major_formatter(ticker.EngFormatter(sep=""))
    if "range" in settings:
        axes.set(**{f"{name}lim": settings["range"]})


def _text(label: str) -> str:
    return one_line(html.unescape(label))
