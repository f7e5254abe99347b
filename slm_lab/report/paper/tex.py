"""Plain text as LaTeX that needs no package, and its width in Computer Modern. Text is printed, and never obeyed."""

import functools
import re
import string
import unicodedata
from html.entities import html5
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from slm_lab.report.words import one_line

# A character that pdfLaTeX lacks is printed as its code. XeLaTeX and LuaLaTeX print the character, if the font has it.
STAND_IN_MACRO = (
    r"\providecommand{\slmchar}[1]{\ifdefined\Umathchar"
    r'\iffontchar\font"#1 \symbol{"#1}\else{\tiny[#1]}\fi\else{\tiny[#1]}\fi}'
)
_STAND_IN = re.compile(r"\\slmchar\{(\w+)\}")
_WIDER = {10: 1.0, 9: 1.028, 8: 1.063}  # by font size: the smaller fonts have wider letters for their size


class Glyph(NamedTuple):
    """A character in LaTeX, and the most that it takes of a line, in ems."""

    tex: str
    width: float


def _maths(names: str, width: float) -> dict[str, Glyph]:
    """Returns the glyphs of symbols for which HTML and LaTeX have the same name."""
    return {html5[f"{name};"]: Glyph(f"$\\{name}$", width) for name in names.split()}


def _commands(characters: str, names: str, width: float) -> dict[str, Glyph]:
    pairs = zip(characters, names.split(), strict=True)
    return {character: Glyph(f"\\{name}{{}}", width) for character, name in pairs}


_SYMBOLS = {
    **_maths("uparrow downarrow", 0.5),
    **_maths("alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau", 0.66),
    **_maths("upsilon phi chi psi omega varphi varsigma vartheta ell", 0.69),
    **_maths("pm mp leq geq approx equiv times div in", 0.778),
    **_maths("Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega nabla", 0.84),
    **_maths("leftarrow rightarrow leftrightarrow Rightarrow", 1.0),
    **_commands("\\~^|", "textbackslash textasciitilde textasciicircum textbar", 0.62),
    **_commands("<>", "textless textgreater", 0.778),
    **_commands("ßøłı¡¿", "ss o l i textexclamdown textquestiondown", 0.5),
    **_commands("æœØŁ", "ae oe O L", 0.778),
    **_commands("ÆŒ", "AE OE", 1.014),
    **_commands("€£¥¢§†‡", "texteuro pounds textyen textcent S dag ddag", 0.778),
    **_commands("©®‰", "textcopyright textregistered textperthousand", 1.17),
    **_commands("\N{EN DASH}“”", "textendash textquotedblleft textquotedblright", 0.5),
    **{character: Glyph(f"\\{character}", 0.834) for character in "#%&_"},
    **{character: Glyph(f"\\{character}", 0.5) for character in "{}"},
    **{character: Glyph(f"{{{character}}}", 0.278) for character in "[]"},  # after \\, these would be an option
    "*": Glyph("{*}", 0.5),
    "$": Glyph(r"\symbol{36}", 0.5),  # \$ takes a font that is often a bitmap
    '"': Glyph(r"\texttt{\symbol{34}}", 0.525),  # the text font has no straight one
    "`": Glyph(r"\`{}", 0.5),
    "\N{LEFT SINGLE QUOTATION MARK}": Glyph(r"\mbox{`}", 0.278),
    "\N{RIGHT SINGLE QUOTATION MARK}": Glyph("'", 0.278),
    "\N{HYPHEN}": Glyph("-", 0.334),
    "\N{EM DASH}": Glyph(r"\textemdash{}", 1.0),
    "\N{MINUS SIGN}": Glyph("$-$", 0.778),
    "\N{FRACTION SLASH}": Glyph("/", 0.5),
    "\N{PRIME}": Glyph("$'$", 0.32),
    "ε": Glyph(r"$\varepsilon$", 0.5),
    "φ": Glyph(r"$\varphi$", 0.66),
    "°": Glyph(r"$^\circ$", 0.52),
    "·": Glyph(r"$\cdot$", 0.278),
    "•": Glyph(r"$\bullet$", 0.5),
    "≠": Glyph(r"$\neq$", 0.778),
    "∞": Glyph(r"$\infty$", 1.0),
    "√": Glyph(r"$\surd$", 0.834),
    "∂": Glyph(r"$\partial$", 0.6),
    "\N{INCREMENT}": Glyph(r"$\Delta$", 0.834),
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)
_SCRIPTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}


def escape(text: str) -> str:
    """Returns LaTeX that prints the text. If any character is `lacking`, it needs `STAND_IN_MACRO`."""
    tex = "".join(glyph.tex for glyph in _glyphs(text))
    return re.sub(r"([-,])(?=\1)", r"\\mbox{\1}", tex)  # a doubled hyphen or comma would become one sign


def escape_alone(text: str) -> str:
    """Returns LaTeX that prints the text and needs no macro, so that it can be pasted anywhere."""
    return _STAND_IN.sub(r"{\\tiny[\1]}", escape(text))


def lacking(text: str) -> list[str]:
    """Returns the characters of the text that pdfLaTeX cannot print, once each."""
    return [chr(int(code, 16)) for code in dict.fromkeys(_STAND_IN.findall(escape(text)))]


@functools.lru_cache(maxsize=10_000)
def width(text: str, size: int) -> float:
    """Returns the points that a line takes at a font size of 8, 9 or 10. It errs on the wide side."""
    _, kerns = _metrics()
    ems = sum(glyph.width for glyph in _glyphs(text))
    ems += sum(kerns.get(pair, 0) for pair in pairwise(text))
    return ems * size * _WIDER[size]


def _glyphs(text: str) -> list[Glyph]:
    glyphs = []
    for command, characters in groupby(unicodedata.normalize("NFC", one_line(text)), _script):
        run = "".join(characters)
        if command:
            plain = _glyphs(unicodedata.normalize("NFKC", run))
            tex = "".join(glyph.tex for glyph in plain)
            glyphs.append(Glyph(f"\\{command}{{{tex}}}", 0.06 + 0.87 * sum(glyph.width for glyph in plain)))
        else:
            glyphs += map(_glyph, run)
    return glyphs


def _script(character: str) -> str | None:
    """Returns the command that raises or lowers a character, if it is a superscript or a subscript."""
    return _SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0])


@functools.cache
def _glyph(character: str) -> Glyph:
    widths, _ = _metrics()
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character.isascii():
        return Glyph(character, widths[character])
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter in string.ascii_letters and len(marks) == 1 and marks[0] in _ACCENTS:
        accent = _ACCENTS[marks[0]]
        base = f"\\{letter}" if letter in "ij" and accent not in "dc" else letter  # an accent above replaces the dot
        return Glyph(f"\\{accent}{{{base}}}", widths[letter])
    spelt = unicodedata.normalize("NFKC", character)  # such as ... for an ellipsis, and mu for the micro sign
    if spelt != character and not lacking(spelt):
        return Glyph(escape(spelt), sum(glyph.width for glyph in _glyphs(spelt)))
    code = f"{ord(character):04X}"
    return Glyph(f"\\slmchar{{{code}}}", 0.5 + 0.6 * len(code))


@functools.cache
def _metrics() -> tuple[dict[str, float], dict[tuple[str, str], float]]:
    """Returns the widths of Computer Modern's characters, and the kerns between its letters, in ems."""
    import matplotlib

    metrics = Path(matplotlib.get_data_path(), "fonts", "afm", "cmr10.afm").read_text()
    widths = {chr(int(code)): float(size) / 1000 for code, size in re.findall(r"\nC (\d+) ; WX (\S+)", metrics)}
    kerns = {(left, right): float(size) / 1000 for left, right, size in re.findall(r"KPX (\w) (\w) (\S+)", metrics)}
    return widths | {" ": 1 / 3}, kerns
