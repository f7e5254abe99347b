"""Paper files: tables that pdfLaTeX sets within their room, and figures whose texts can all be read."""

import re
import shutil
import subprocess
import unicodedata
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from helpers import call
from matplotlib.text import Text
from report.made_up import make_method, make_study

import slm_lab
from slm_lab.lib.stats import Interval
from slm_lab.report import drawing, figures
from slm_lab.report.comparison.figures import paper_looks
from slm_lab.report.curves import Curve
from slm_lab.report.figures import Chart, EstimateRow
from slm_lab.report.paper import tables, tex
from slm_lab.report.paper.sheets import fit_to_pages, fit_to_paper
from slm_lab.report.wrapping import wrap
from slm_lab.report.writing import MARK
from slm_lab.runs.files import write_json

pytestmark = pytest.mark.integration

MINUS = "\N{MINUS SIGN}"
ODD = r"[50%] a_b & \input{x} $#~^<|> λ--1"
BASE = np.array([200, 260, 230, 210, 280, 240, 220])
VARIANTS = {
    "short": ["base", "no GAE", "lr 10⁻³", "WWW"],
    "long": [
        "PPO with a shared torso, no value clipping and λ = 0.95",
        "agent.algorithm.entropy_coef_spec.start_val=0.01",
        "MMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMMM",
        "базовый вариант",
    ],
}
ENVIRONMENTS = {
    "short": ["Ant-v5", "CartPole-v1", "Hopper-v5"],
    "long": [
        "InvertedDoublePendulum-v5",
        "ALE/MontezumaRevenge-v5",
        "inventory.py:Inventory [holding_cost=0.25, lead_time=3, demand=poisson]",
    ],
}
SCORES = ["211.4 ± 15.9", "0.83 (0.11 to 1.00)", f"{MINUS}90.1 ± 12.0 ({MINUS}30%) ↓", "failed"]


def names(stock, count):
    return [stock[i] if i < len(stock) else f"{stock[i % len(stock)]} {i}" for i in range(count)]


def grid(variants, environments, length="short"):
    rows = [["Variant", *names(ENVIRONMENTS[length], environments)]]
    for row, name in enumerate(names(VARIANTS[length], variants)):
        rows.append([name, *(SCORES[(row + column) % 4] for column in range(environments))])
    return rows


def run_tool(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"there is no {command[0]} on PATH")
    return subprocess.run(command, capture_output=True, text=True, check=True, errors="replace").stdout


def typeset(body, packages="booktabs"):
    """Compiles a two-column article, checks that all of it is on the page, and returns the log."""
    preamble = rf"\documentclass[twocolumn]{{article}}\usepackage{{{packages}}}"
    Path("paper.tex").write_text(f"{preamble}\n\\begin{{document}}\n{body}\n\\end{{document}}\n")
    run_tool("pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex")
    log = Path("paper.log").read_text(errors="replace")
    assert not re.findall(r"Overfull.*|Float too large.*|Missing character.*", log)
    return log


def placed(source):
    """Returns a table with its caption, put where its file says."""
    caption = source.splitlines()[1].removeprefix("% ")
    if "outside any table environment" in source:
        return f"\\onecolumn\n{source}\\twocolumn\n"
    environment = "table*" if "table*" in source else "table"
    return f"\\begin{{{environment}}}\\centering{caption}\n{source}\\end{{{environment}}}\\clearpage\n"


def test_every_table_fits_where_its_file_says_and_loses_no_score():
    shapes = list(product((1, 3, 8, 20), (1, 2, 3, 5, 12), VARIANTS)) + [(2, 60, "short"), (70, 1, "long")]
    body = ""
    for shape in shapes:
        rows = grid(*shape)
        source = tables.as_tex(rows, "Scores.")
        assert source.count("211.4") == sum(row.count(SCORES[0]) for row in rows)
        body += placed(source)
    assert all(place in body for place in (r"\begin{table}", r"\begin{table*}", r"\onecolumn"))
    typeset(body)


def test_three_variants_on_two_environments_fit_a_column_and_a_wider_table_says_so(caplog):
    assert "fits one column" in tables.as_tex(grid(3, 2), "")
    assert "fits one column" in tables.as_tex(grid(2, 12), "")
    assert not caplog.text
    assert "table*" in tables.as_tex(grid(6, 5), "")
    assert "table*" in caplog.text


def test_widths_are_those_of_pdflatex_or_a_little_more():
    plain = [*SCORES, *ENVIRONMENTS["short"], "AVATAR To Way", "pope good book", "Mr. No: office, fjord?"]
    symbols = [character * 5 for character in [*tex._SYMBOLS, *"é…µ²₂ⁿ½中😀"]]
    cases = list(product([*plain, *symbols, ODD], {10: "normalsize", 9: "small", 8: "footnotesize"}.items()))
    body = rf"{tex.STAND_IN_MACRO}\frenchspacing\newlength\taken Text."
    for text, (_, command) in cases:
        body += f"\\settowidth\\taken{{\\{command} {tex.escape(text)}}}\\typeout{{taken \\the\\taken}}%\n"
    widths = re.findall(r"taken ([\d.]+)pt", typeset(body))
    ratios = {
        (text, size): tex.width(text, size) / float(w) for (text, (size, _)), w in zip(cases, widths, strict=True)
    }
    assert {case: ratio for case, ratio in ratios.items() if ratio < 0.998} == {}
    assert max(ratio for (text, _), ratio in ratios.items() if text in plain) < 1.04


def test_no_character_breaks_pdflatex():
    codes = [*range(0x500), *range(0x1E00, 0x2300), *range(0xFB00, 0xFB07), 0x4E2D, 0xD800, 0xFF05, 0xFF3C, 0x1F680]
    lines = (rf"\noindent\mbox{{{tex.escape(chr(code) * 2 + 'a')}}}\par" for code in codes)
    typeset("\n".join([tex.STAND_IN_MACRO, *lines]))


def test_names_are_printed_as_they_are_or_with_a_stand_in_that_is_announced(caplog):
    printed = {"10⁻³ é ß": f"10{MINUS}3éß", "a≤b “c”—d": "a≤b“c”—d", "*x--y,,": "*x--y,,", r"\input{x}$": r"\input{x}$"}
    rows = [["Variant", "µ °C € ł"], *([name, "1"] for name in printed)]
    tables.as_tex(rows, "")
    assert not caplog.text
    source = tables.as_tex([*rows, ["中🚀", "2"]], "Against я.")
    assert "(中 🚀 я)" in caplog.text
    typeset(placed(source))
    text = unicodedata.normalize("NFC", "".join(run_tool("pdftotext", "-raw", "paper.pdf", "-").split()))
    for words in (*printed.values(), "[4E2D][1F680]", "Against[044F]."):
        assert words in text


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("no value clipping", ["no value", "clipping"]),
        ("ALE/Breakout-v5", ["ALE/", "Breakout-v5"]),
        ("learning_rate=1e-3", ["learning_", "rate=1e-3"]),
        ("InvertedPendulum", ["Inverted", "Pendulum"]),
        ("shared, a = 0.8", ["shared,", "a = 0.8"]),
        ("x" * 15, ["x" * 12, "xxx"]),
    ],
)
def test_a_name_breaks_at_the_best_place_that_it_has(text, lines):
    assert wrap(text, 12) == lines


def curves(variants, environments, length):
    looks = paper_looks(names(VARIANTS[length], variants))
    charts = []
    for index, name in enumerate(names(ENVIRONMENTS[length], environments)):
        x = np.linspace(0, 1.25 * 10 ** (3 + index % 5), 20)
        offset, spread = [(0, 500), (-123456, 3), (0, 1e-7), (0, -4e9)][index % 4]
        lines = [look.line(Curve(x, offset + spread * (x / x[-1]) ** (1 + i))) for i, look in enumerate(looks.values())]
        y_title = "Evaluation return" if length == "short" else "Evaluation mean_unmet_demand_per_day (lower is better)"
        charts.append(Chart(name, "", figures.plot(lines, "Frames", y_title), si_ticks=True))
    return charts


def texts_of(figure):
    """Returns each text that is drawn, with its box."""
    drawing.save(figure, "png")
    shown = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    return [(text.get_text(), text.get_window_extent()) for text in shown]


def assert_readable(figure):
    texts = texts_of(figure)
    assert [(a, b) for (a, first), (b, second) in combinations(texts, 2) if first.overlaps(second)] == []
    assert [text for text, box in texts if not all(figure.bbox.contains(*corner) for corner in box.corners())] == []
    plots = [axes.bbox for axes in figure.axes if axes.lines]
    assert [text for text, box in texts if box.count_overlaps(plots)] == []
    return [text for text, _ in texts]


@pytest.mark.parametrize(
    ("variants", "environments", "length", "is_wide"),
    [
        (2, 1, "short", False),
        (20, 1, "long", False),
        (20, 4, "short", False),
        (20, 3, "long", True),
        (4, 5, "long", False),
        (20, 12, "short", True),
        (4, 12, "long", True),
    ],
)
def test_the_curves_fit_a_page_and_no_text_overlaps_or_is_cut(variants, environments, length, is_wide):
    figure = fit_to_paper(curves(variants, environments, length))
    assert (figure.get_figwidth() > 4) == is_wide
    assert figure.get_figwidth() * 72.27 <= (469 if is_wide else 229.5)
    assert figure.get_figheight() * 72.27 <= 500
    assert not any(re.search("[a-z]\n[A-Za-z]", axes.get_title()) for axes in figure.axes)
    texts = ["".join(text.split()) for text in assert_readable(figure)]
    for name in [*names(VARIANTS[length], variants), *names(ENVIRONMENTS[length], environments)]:
        assert "".join(name.split()) in texts
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            labels = [label.get_text() for label in axis.get_ticklabels()]
            assert len(set(labels)) == len(labels) > 1


@pytest.mark.parametrize(
    ("variants", "environments", "length", "pages"), [(2, 1, "long", 1), (20, 1, "long", 1), (20, 6, "short", 2)]
)
def test_named_rows_fit_pages_and_no_name_overlaps_or_is_cut(variants, environments, length, pages):
    rows = [EstimateRow(name, Interval(0, -123456, 98765), "#000000") for name in names(VARIANTS[length], variants)]
    plot = figures.estimates_figure(rows, "Gap in mean_unmet_demand_per_day from the baseline, on the test data")
    titles = names(ENVIRONMENTS[length], environments)
    drawn = fit_to_pages([Chart(title, "", plot, rows=variants) for title in titles])
    assert len(drawn) == pages
    assert [axes.get_title() for figure in drawn for axes in figure.axes] == titles
    for figure in drawn:
        assert figure.get_figheight() * 72.27 <= 500
        texts = ["".join(text.split()) for text in assert_readable(figure)]
        assert all("".join(row.name.split()) in texts for row in rows)


def test_named_and_logarithmic_ticks_do_not_collide():
    def chart(x, **axis):
        line = figures.line_trace(Curve(np.array(x), np.array([0, 1])), "", color="#000000")
        return Chart("", "", figures.plot([line], "x", "y", legend=False, x_axis=axis))

    charts = [chart(ends, type="log") for ends in ([1e-12, 1e3], [1e-4, 3e-3], [0.95, 0.999])]
    for count in (2, 9):
        choices = [figures.label(name, 12) for name in names(ENVIRONMENTS["long"][:2], count)]
        charts.append(chart([0, 1], tickvals=list(range(count)), ticktext=choices, range=[-0.5, count - 0.5]))
    charts.append(Chart("Empty", "", figures.plot([], "x", "y")))
    figure = drawing.compose(charts, drawing.SCREEN._replace(width=11, panel_height=3.2, columns=3))
    assert "Nothing was recorded." in assert_readable(figure)
    assert all(len(axes.get_xticks()) > 1 for axes in figure.axes[:5])


def test_shapes_and_steps_are_drawn_as_on_a_page():
    steps = figures.line_trace(Curve(np.array([10, 20]), np.array([3, 4])), "Best", color="#000000", shape="hv")
    plot = figures.plot([steps], "x", "y")
    zero = {"type": "line", "x0": 0, "x1": 0, "y0": 0, "y1": 1, "yref": "paper"}
    limit = {"type": "line", "x0": 0, "x1": 1, "xref": "paper", "y0": 5, "y1": 5, "name": "Limit", "showlegend": True}
    plot["layout"]["shapes"] = [zero, limit]
    figure = drawing.compose([Chart("", "", plot)], drawing.COLUMN._replace(dpi=100))
    (axes,) = figure.axes
    assert axes.lines[0].get_path().vertices.tolist() == [[10, 3], [20, 3], [20, 4]]
    assert "Limit" in assert_readable(figure)
    assert axes.get_xlim() == pytest.approx((-1, 21))
    assert axes.get_ylim() == pytest.approx((2.9, 5.1))
    upright, level = (line.get_transform().transform(line.get_xydata()) for line in axes.lines[1:])
    assert upright[:, 1] == pytest.approx(axes.bbox.intervaly)
    assert level[:, 0] == pytest.approx(axes.bbox.intervalx)


def study(scores, envs="AB", **spec):
    """Each variant's scores are the same on every environment."""
    return make_study("study", {(name, env): list(seeds) for env in envs for name, seeds in scores.items()}, **spec)


def svg_words(path):
    return " ".join(re.findall(r">([^<>]+)</text>", path.read_text()))


def test_a_studys_files_go_into_a_paper_as_they_are_and_names_stay_text(capsys):
    study({"base": BASE, ODD: BASE - 400, "_last": BASE + 19})
    assert call(capsys, "report", "study", "--paper")[0] == 0
    home = Path("study/paper")
    images = [home / f"{name}.pdf" for name in ("curves", "scores", "gaps", "profile")]
    body = "".join(rf"\begin{{figure}}\includegraphics{{{path}}}\end{{figure}}" for path in images)
    typeset(placed((home / "table.tex").read_text()) + body, "booktabs,graphicx")
    table = run_tool("pdftotext", "-layout", "-l", "1", "paper.pdf", "-")
    assert all(words in table for words in ("[50%]", r"\input{x}", "$#", "<|>", "λ--1", f"{MINUS}165.7 ± 26.1", "↓"))
    assert ODD in run_tool("pdftotext", images[0], "-")
    assert b"/Type3" not in images[0].read_bytes()
    svg = (home / "curves.svg").read_text()
    assert ">_last</text>" in svg
    assert "stroke-dasharray" in svg


def test_a_failed_cell_drops_no_environment_and_each_figure_names_it():
    scores = {(name, env): list(BASE + gain) for env in "AB" for name, gain in (("base", 0), ("up", 90), ("odd", 9))}
    scores["odd", "B"][0] = None
    home = make_study("study", scores).write_paper()
    for name, phrases in {
        "curves": ["B, without odd (failed)"],
        "scores": ["Scores on A", "Scores on B", "odd (failed)", "odd (failed on B)"],
        "gaps": [
            "Gaps on A",
            "Gaps on B, without odd (failed)",
            "Gaps over all environments, without odd (failed on B)",
        ],
        "profile": ["without odd"],
    }.items():
        assert [phrase for phrase in phrases if phrase not in svg_words(home / f"{name}.svg")] == []


def test_a_table_says_why_it_has_no_arrows_and_old_figures_go():
    result = study({"base": BASE[:2], "up": BASE[:2] + 150}, envs="A")
    home = result.path / "paper"
    home.mkdir()
    (home / "scores-2.svg").write_text(MARK)
    (home / "mine.svg").write_text("mine")
    result.write_paper()
    assert "too few seeds to test the gaps from base" in (home / "table.md").read_text()
    assert not (home / "scores-2.svg").exists()
    assert (home / "mine.svg").exists()


def test_a_comparison_is_headed_by_what_tells_its_environments_apart(caplog):
    for delay in (1, 2):
        for algorithm in ("PPO", "中"):
            folder = make_method(f"{algorithm}{delay}", BASE[:3], algorithm).folder
            env = {"name": "Shop", "kwargs": {"demand": "data/a_long_name.csv", "holding": 0.25, "delay": delay}}
            write_json(folder.spec(0), folder.read_spec(0) | {"env": env})
    runs = ["PPO1", "中1", "PPO2", "中2"]
    slm_lab.compare(runs, out="table.tex")
    source = Path("table.tex").read_text()
    assert "(delay=2)" in source
    assert "holding" not in source
    assert "fits one column" in source
    slm_lab.compare(runs, out="curves.pdf")
    assert "font lacks some letters" in caplog.text
