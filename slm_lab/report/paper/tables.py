"""A table of plain text, as LaTeX or Markdown. Whatever a cell holds is printed, and never obeyed."""

import re
import unicodedata
from typing import NamedTuple

from slm_lab.report.words import one_line
from slm_lab.report.writing import MARK

UP, DOWN, MINUS = "\N{UPWARDS ARROW}", "\N{DOWNWARDS ARROW}", "\N{MINUS SIGN}"
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi"
_GREEK += " omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_IN_MATHS = {
    "±": "pm",
    UP: "uparrow",
    DOWN: "downarrow",
    "→": "rightarrow",
    "≤": "leq",
    "≥": "geq",
    "≠": "neq",
    "∞": "infty",
    "≈": "approx",
    "\N{MULTIPLICATION SIGN}": "times",
    **{
        unicodedata.lookup(
            f"greek {'small' if name.islower() else 'capital'} letter {name.lower().replace('mbd', 'md')}"
        ): name
        for name in _GREEK.split()
    },
}
_TEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        **{character: f"{{{character}}}" for character in "[]*-`'"},  # which would start an option or a ligature
        **{character: f"$\\{name}$" for character, name in _IN_MATHS.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        '"': "''",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        MINUS: "$-$",
    }
)


class Table(NamedTuple):
    rows: list[list[str]]  # the first holds the headings
    caption: str

    def tex(self) -> str:
        """A booktabs `tabular`, with a caption for it in a comment."""
        head, *body = (" & ".join(map(_tex, row)) + r" \\" for row in self.rows)
        lines = [f"% {MARK}. It needs \\usepackage{{booktabs}}.", f"% \\caption{{{_tex(self.caption)}}}"]
        lines += [f"\\begin{{tabular}}{{l{'r' * (len(self.rows[0]) - 1)}}}", r"\toprule", head, r"\midrule", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def markdown(self) -> str:
        head, *body = (f"| {' | '.join(map(_markdown, row))} |" for row in self.rows)
        rule = "|---|" + "--:|" * (len(self.rows[0]) - 1)
        return "\n".join([f"<!-- {MARK} -->", "", head, rule, *body, "", _markdown(self.caption), ""])


def _tex(text: str) -> str:
    """A lone hyphen needs no braces, and is easier to read without."""
    return re.sub(r"(?<!\{-\})\{-\}(?!\{-\})", "-", one_line(text).translate(_TEX))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text))
