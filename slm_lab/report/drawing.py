"""The pages' figures as PDF, SVG or PNG files. Matplotlib draws them, and text stays text."""

import html
import io
import math
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib import figure as mpl_figure
from matplotlib import style, ticker

from slm_lab.report.figures import Figure, Trace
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
    """Lengths are in inches, and type in points."""

    width: float
    panel_height: float
    font: float
    dpi: int
    columns: int = 1


COLUMN, SCREEN = Sheet(3.25, 1.6, 7.5, 400), Sheet(8, 4.7, 11, 125)


def draw(panels: Mapping[str, Figure], kind: str, sheet: Sheet) -> bytes:
    """Figures by title, with one legend below them all. `kind` is pdf, svg or png."""
    scale, columns = sheet.font / 16, min(sheet.columns, len(panels))  # points for each of a page's pixels
    letters, rows = round(sheet.width * 72 / (0.62 * sheet.font)), math.ceil(len(panels) / columns)
    with style.context(["default", _STYLE, {"font.size": sheet.font, "axes.linewidth": scale}]):
        figure, entries = mpl_figure.Figure(layout="constrained"), {}
        for place, (title, panel) in enumerate(panels.items()):
            axes = figure.add_subplot(rows, columns, place + 1)
            axes.set_title(textwrap.fill(one_line(title), letters // columns - 8, max_lines=3))
            for trace in panel["data"]:
                if trace.get("visible", True) is True:
                    drawn = _trace(axes, trace, scale)
                    if panel["layout"]["showlegend"] and trace.get("showlegend", True):
                        entries[textwrap.fill(_text(trace["name"]), letters - 8)] = drawn
            for name in "xy":
                _axis(axes, name, panel["layout"][f"{name}axis"], ticks=4 if sheet.width / columns < 2 else 6)
        across = max(letters // (max(map(len, entries), default=0) + 7), 1)
        lines = math.ceil(sum(name.count("\n") + 1 for name in entries) / across)
        if entries:
            figure.legend(
                entries.values(), entries, loc="outside lower center", ncols=across, handlelength=2.8, columnspacing=1
            )
        figure.set_size_inches(sheet.width, rows * sheet.panel_height + lines * sheet.font * 1.6 / 72)
        figure.savefig(file := io.BytesIO(), format=kind, dpi=sheet.dpi, metadata=_METADATA[kind])
    return file.getvalue()


def _trace(axes: Any, trace: Trace, scale: float) -> Any:
    x, y = np.array(trace["x"], float), np.array(trace["y"], float)
    if "fill" in trace:
        *rgb, alpha = map(float, trace["fillcolor"].removeprefix("rgba(").removesuffix(")").split(","))
        return axes.fill(x, y, color=(*(part / 255 for part in rgb), alpha), linewidth=0)[0]
    line, marker = trace.get("line", {}), trace.get("marker", {})
    edge = marker.get("line", {})
    return axes.plot(
        *(x, y),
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


def _axis(axes: Any, name: str, settings: Mapping[str, Any], ticks: int) -> None:
    axis = getattr(axes, f"{name}axis")
    axis.set_label_text(_text(settings["title"]["text"]))
    if settings.get("type") == "log":
        axes.set(**{f"{name}scale": "log"})
        axis.set_major_formatter(ticker.LogFormatter())
        axis.set_minor_formatter(ticker.LogFormatter())
    elif "tickvals" in settings:
        axis.set_ticks(
            settings["tickvals"], ["\n".join(map(_text, text.split("<br>"))) for text in settings["ticktext"]]
        )
    else:
        axis.set_major_locator(ticker.MaxNLocator(ticks - 1, steps=[1, 2, 2.5, 5, 10]))
        if settings.get("tickformat") == ".0%":
            axis.set_major_formatter(ticker.PercentFormatter(1, 0))
        elif settings["title"]["text"] in ("Frames", "Gradient steps"):
            axis.set_major_formatter(ticker.EngFormatter(sep=""))
    if "range" in settings:
        axes.set(**{f"{name}lim": settings["range"]})


def _text(label: str) -> str:
    return one_line(html.unescape(label))
