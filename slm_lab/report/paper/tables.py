"""A table of plain text, as LaTeX or Markdown. Whatever a cell holds is printed, and never obeyed."""

import re
from html.entities import html5

from slm_lab.report.words import one_line
from slm_lab.report.writing import MARK

UP = "\N{UPWARDS ARROW}"
DOWN = "\N{DOWNWARDS ARROW}"
MINUS = "\N{MINUS SIGN}"
# HTML and LaTeX have the same names for these characters.
_MATHS = (
    "pm uparrow downarrow rightarrow leq geq approx times "
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_TEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*-`'"},  # these would start an option or a ligature
    **{html5[f"{name};"]: f"$\\{name}$" for name in _MATHS.split()},
    "≠": r"$\neq$",
    "∞": r"$\infty$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': "''",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    MINUS: "$-$",
}


def as_tex(rows: list[list[str]], caption: str) -> str:
    """Returns a booktabs `tabular`, with its caption in a comment. The first row holds the headings."""
    head, *body = (" & ".join(map(_tex, row)) + r" \\" for row in rows)
    lines = [f"% {MARK}. It needs \\usepackage{{booktabs}}.", f"% \\caption{{{_tex(caption)}}}"]
    lines += [f"\\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", head, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def as_markdown(rows: list[list[str]], caption: str) -> str:
    head, *body = (f"| {' | '.join(map(_markdown, row))} |" for row in rows)
    rule = "|---|" + "--:|" * (len(rows[0]) - 1)
    return "\n".join([f"<!-- {MARK} -->", "", head, rule, *body, "", _markdown(caption), ""])


def _tex(text: str) -> str:
    escaped = "".join(_TEX.get(character, character) for character in one_line(text))
    return re.sub(r"(?<!\{-\})\{-\}(?!\{-\})", "-", escaped)  # a lone hyphen needs no braces


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text))
