"""JSON as people write it: with comments, trailing commas and bare `${variables}`."""

import json
import re
from typing import Any

from slm_lab.lib.errors import InputError
from slm_lab.spec.syntax import MAX_DEPTH, line_at, repeated_key, too_deep

# Strings and comments come first, so that the other kinds never match inside them.
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]|\\[\s\S])*"|'(?:[^'\\\n]|\\[\s\S])*')|(?P<comment>(?://|\#)[^\n]*|/\*[\s\S]*?(?:\*/|\Z))"""
    r"""|(?P<variable>\$\{\w+\})|(?P<word>[\w$]+)|(?P<mark>[\[\]{}:])"""
)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def read_json(text: str) -> Any:
    text = _scan_json(text)
    try:
        return json.loads(text)
    except ValueError:
        import json5  # a hundred times slower, so only for what strict JSON refuses

    try:
        return json5.loads(text)
    except ValueError as error:
        found = re.match(r"<string>:(\d+) (.*)", str(error), re.DOTALL)
        if not found:
            raise InputError(f"is not valid JSON: {error}") from None
        line = text.split("\n")[int(found[1]) - 1].strip()
        hint = " Use straight quotes, not curly ones." if re.search("[\u201c\u201d\u2018\u2019]", line) else ""
        raise InputError(f"line {found[1]}: not valid JSON. {found[2]}, in: {line[:80]}{hint}") from None


def _scan_json(text: str) -> str:
    """Refuse deep nesting and repeated keys, with their line. Blank comments out, and quote bare variables."""
    blocks: list[dict[str, int]] = []
    last = ""

    def visit(token: re.Match[str]) -> str:
        nonlocal last
        piece = token[0]
        if token["comment"]:
            return piece if piece.startswith("/*") and not piece.endswith("*/") else re.sub(r"[^\n]", " ", piece)
        if piece in ("{", "["):
            blocks.append({})
            if len(blocks) > MAX_DEPTH:
                raise too_deep(line_at(text, token.start()))
        elif piece in ("}", "]"):
            del blocks[-1:]
        elif piece == ":" and blocks and last:
            if last in blocks[-1]:
                raise repeated_key(last, line_at(text, blocks[-1][last]), line_at(text, token.start()))
            blocks[-1][last] = token.start()
        last = _unescape(piece[1:-1]) if token["string"] else token["word"] or ""
        return f'"{piece}"' if token["variable"] else _PYTHON_WORDS.get(piece, piece)

    return _TOKEN.sub(visit, text)


def _unescape(text: str) -> str:
    return re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text)
