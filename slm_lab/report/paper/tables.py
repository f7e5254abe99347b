"""A table of plain text, as Markdown or as LaTeX that fits a paper. Whatever a cell holds is printed, never obeyed."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pydash

from slm_lab.lib.notices import notify
from slm_lab.report.paper import tex
from slm_lab.report.words import one_line
from slm_lab.report.wrapping import Measure, widest_word, wrap
from slm_lab.report.writing import MARK

UP = "\N{UPWARDS ARROW}"
DOWN = "\N{DOWNWARDS ARROW}"
MINUS = "\N{MINUS SIGN}"

# Lengths are in points. These are the room in a two-column paper with 10 pt text.
COLUMN_WIDTH = 229  # LaTeX's own article has the narrowest columns; most conferences have 235 or more
PAGE_WIDTH = 469
PAGE_HEIGHT = 470  # leaves room for a caption
_WIDEST_NAME = 140
_RULES_HEIGHT = 20  # of a tabular's three rules, and the gap before the next tabular
_MOST_QUOTED = 12  # characters in a notice

Rows = Sequence[Sequence[str]]
Lines = list[str]  # of one cell


class Font(NamedTuple):
    """A size of type, with the height of its lines and the gap on each side of a column."""

    command: str
    size: int
    line_height: float
    gap: int


_NORMAL = Font("normalsize", 10, 12, 6)
_SMALL = Font("small", 9, 11, 4)
_SMALLEST = Font("footnotesize", 8, 9.5, 3)
# Fonts, and the widths to which names are wrapped, from the loosest to the tightest.
_STYLES = (
    (_NORMAL, _WIDEST_NAME),
    (_SMALL, _WIDEST_NAME),
    (_SMALL, 85),
    (_SMALLEST, 85),
    (_SMALLEST, 55),
    (_SMALLEST, 0),
)


class Tabular(NamedTuple):
    """A table whose cells are broken into lines. The first row holds the headings, and the first column the names."""

    rows: list[list[Lines]]
    font: Font

    @property
    def width(self) -> float:
        columns = list(zip(*self.rows, strict=True))
        widths = [max(tex.width(line, self.font.size) for cell in column for line in cell) for column in columns]
        return sum(widths) + 2 * self.font.gap * (len(columns) - 1)

    @property
    def height(self) -> float:
        lines = sum(max(map(len, row)) for row in self.rows)
        return _RULES_HEIGHT + self.font.line_height * lines + self._row_gap * (len(self.rows) - 2)

    @property
    def _row_gap(self) -> int:
        """Returns the space between rows, which shows where a row of several lines ends."""
        return 3 if any(len(cell) > 1 for row in self.rows[1:] for cell in row) else 0

    def spread(self, room: float) -> "Tabular":
        """Returns the table with as much of LaTeX's usual gap between its columns as the room allows."""
        spare = (room - self.width) / (2 * (len(self.rows[0]) - 1))
        gap = min(self.font.gap + math.floor(spare), _NORMAL.gap)
        return Tabular(self.rows, self.font._replace(gap=gap))

    def split(self) -> list["Tabular"]:
        """Returns the fewest parts, of about one size, that each fit a page. All repeat the headings and the names."""
        parts = []
        for part in self._transposed()._split_rows(lambda part: part._transposed().width <= PAGE_WIDTH):
            parts += part._transposed()._split_rows(lambda part: part.height <= PAGE_HEIGHT)
        return parts

    def _split_rows(self, fits: Callable[["Tabular"], bool]) -> list["Tabular"]:
        head, *body = self.rows
        for count in range(1, len(body)):
            size = math.ceil(len(body) / count)
            parts = [Tabular([head, *rows], self.font) for rows in pydash.chunk(body, size)]
            if all(map(fits, parts)):
                return parts
        return [Tabular([head, row], self.font) for row in body]

    def _transposed(self) -> "Tabular":
        return Tabular([list(column) for column in zip(*self.rows, strict=True)], self.font)

    def source(self) -> str:
        head, *body = self.rows
        lines = [f"\\begin{{tabular}}{{@{{}}l{'r' * (len(head) - 1)}@{{}}}}", r"\toprule"]
        lines += [_row_source(head, "b"), r"\midrule"]
        gap = f" \\addlinespace[{self._row_gap}pt]" if self._row_gap else ""
        lines.append(f"{gap}\n".join(_row_source(row, "t") for row in body))
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def as_tex(rows: Rows, caption: str) -> str:
    """Returns booktabs `tabular`s, with the caption in a comment. The user is told if they need more than a column."""
    parts = lay_out(rows)
    font = parts[0].font
    advice = _advice(parts)
    if advice:
        notify(advice)
    lines = [
        f"% {MARK}. It needs \\usepackage{{booktabs}}.",
        f"% \\caption{{{tex.escape_alone(caption)}}}",
        f"% {advice or 'The table fits one column of a two-column paper.'}",
        f"\\begingroup\\{font.command}\\frenchspacing\\setlength{{\\tabcolsep}}{{{font.gap}pt}}%",
    ]
    lacking = tex.lacking(" ".join([*pydash.flatten(rows), caption]))
    if lacking:
        lines.append(f"{tex.STAND_IN_MACRO}%")
        notify(
            f"pdfLaTeX cannot print some characters ({' '.join(lacking[:_MOST_QUOTED])}), so the table shows their"
            " Unicode numbers. Change those names, or use XeLaTeX or LuaLaTeX with a font that has the characters."
        )
    body = "\\par\\medskip\n".join(f"\\noindent{part.source()}" for part in parts)
    return "\n".join([*lines, f"{body}\\endgroup", ""])


def as_markdown(rows: Rows, caption: str) -> str:
    head, *body = (f"| {' | '.join(map(_markdown, row))} |" for row in rows)
    rule = "|---|" + "--:|" * (len(rows[0]) - 1)
    return "\n".join([f"<!-- {MARK} -->", "", head, rule, *body, "", _markdown(caption), ""])


def lay_out(rows: Rows) -> list[Tabular]:
    """Returns the loosest table that fits a column, or else one that fits a page, or else parts that each do."""
    tables = list(_layouts(rows))
    for room in (COLUMN_WIDTH, PAGE_WIDTH):
        for table in tables:
            if table.height <= PAGE_HEIGHT and table.width <= room:
                return [table.spread(room)]
    splits = [table.split() for table in tables if table.font == _SMALLEST]
    return min(splits, key=lambda parts: sum(part.height for part in parts))


def _layouts(rows: Rows) -> Iterator[Tabular]:
    """Yields each way to set the table, from the easiest to read to the narrowest."""
    transposed = [list(column) for column in zip(*rows, strict=True)]
    transposed[0][0] = ""  # it named what are now the columns
    for is_stacked in (False, True):
        for head, *body in (rows, transposed):
            for font, room in _STYLES:
                yield _tabular(head, body, font, room, is_stacked)


def _tabular(head: Sequence[str], body: Rows, font: Font, room: float, is_stacked: bool) -> Tabular:
    """Wraps names to `room`, or to what their column takes anyway. A stacked cell has its brackets on a second line."""
    measure = partial(tex.width, size=font.size)
    scores = [[_score_lines(text, font, is_stacked) for text in row[1:]] for row in body]
    names = [head[0], *(row[0] for row in body)]
    name_room = max(room, *(_least_room(name, measure) for name in names))
    corner, *name_cells = (wrap(name, name_room, measure) for name in names)
    headings = [corner]
    for heading, column in zip(head[1:], zip(*scores, strict=True), strict=True):
        taken = max(measure(line) for cell in column for line in cell)
        headings.append(wrap(heading, max(room, taken, _least_room(heading, measure)), measure))
    return Tabular([headings, *([name, *cells] for name, cells in zip(name_cells, scores, strict=True))], font)


def _least_room(name: str, measure: Measure) -> float:
    """Returns the room in which a name takes about three lines, with its words whole."""
    return min(max(widest_word(name, measure), measure(name) / 2.5), _WIDEST_NAME)


def _score_lines(text: str, font: Font, is_stacked: bool) -> Lines:
    lines = re.split(r" (?=[(\[])", text, maxsplit=1) if is_stacked else [text]
    return pydash.flat_map(lines, lambda line: wrap(line, PAGE_WIDTH / 2, partial(tex.width, size=font.size)))


def _advice(parts: Sequence[Tabular]) -> str | None:
    """Returns where to put a table that does not fit a column."""
    if sum(part.height for part in parts) > PAGE_HEIGHT:
        return (
            f"The table is longer than a page, and is split into {len(parts)} parts."
            " Put it outside any table environment, on one-column pages (\\onecolumn), such as an appendix."
        )
    if max(part.width for part in parts) > COLUMN_WIDTH:
        return "The table needs both columns of a two-column paper. Put it in a table* environment."
    return None


def _row_source(row: list[Lines], anchor: str) -> str:
    """Returns a row in LaTeX. Its cells are level at their top line if `anchor` is t, and at their bottom line if b."""
    cells = []
    for column, lines in enumerate(row):
        text = r"\\".join(map(tex.escape, lines))
        if len(lines) > 1:
            side = "r" if column else "l"
            text = f"\\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{text}\\end{{tabular}}"
        cells.append(text)
    return " & ".join(cells) + r" \\"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text))
