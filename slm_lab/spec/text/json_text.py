"""JSON as people write it: with comments, trailing commas and bare `${variables}`."""

import json
import re
from bisect import bisect
from typing import Any

from slm_lab.lib.errors import InputError
from slm_lab.spec.text.syntax import CTRL_Z, MAX_DEPTH, is_repeat, repeated_key, too_deep

# A string that is never closed still matches, so that no text is scanned twice.
_STRING = r"""(?P<string>"(?:[^"\\\n]|\\[\s\S])*+"?|'(?:[^'\\\n]|\\[\s\S])*+'?)"""
# Strings and comments come first, so that the other kinds never match inside them.
_TOKEN = re.compile(
    _STRING + r"|(?P<comment>(?://|\#)[^\n]*|/\*[\s\S]*?(?:\*/|\Z)|" + CTRL_Z + ")"
    r"|(?P<variable>\$\{\w++\})|(?P<word>[\w$]+)|(?P<mark>[\[\]{}:])"
)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[\]}])")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
MAX_JSON5 = 100_000  # characters, since its parser is a hundred times slower


def read_json(text: str) -> Any:
    text = _TRAILING_COMMA.sub(lambda token: token["string"] or " ", _scan_json(text))
    try:
        return json.loads(text, strict=False, object_pairs_hook=_block)
    except json.JSONDecodeError as error:
        if len(text) > MAX_JSON5:
            raise _invalid(text, error.lineno, f"{error.msg} at column {error.colno}") from None
    except ValueError:
        raise InputError("holds a number with too many digits") from None

    import json5  # for single quotes, bare keys and numbers such as .5

    try:
        return json5.loads(text, object_pairs_hook=_block)
    except (RecursionError, ValueError) as error:
        located = re.match(r"<string>:(\d+) (.*)", str(error), re.DOTALL)
        if located:
            raise _invalid(text, int(located[1]), located[2]) from None
        raise InputError(f"is not valid JSON: {error}") from None


def _block(pairs: Any) -> dict[str, Any]:
    return dict(pairs) | {key: value for key, value in pairs if is_repeat(value)}


def _invalid(text: str, number: int, problem: str) -> InputError:
    line = text.split("\n")[number - 1].strip()
    hint = " Use straight quotes, not curly ones." if re.search("[\u201c\u201d\u2018\u2019]", line) else ""
    quote = f", in: {line[:80]}" if line else ""
    return InputError(f"line {number}: not valid JSON. {problem}{quote}{hint}")


def _scan_json(text: str) -> str:
    """Refuses deep nesting, marks repeated keys with their line, blanks comments out and quotes bare variables."""
    open_blocks: list[dict[str, int]] = []  # the line of each key
    key = ""  # the previous token, if it can be one
    newlines = [newline.start() for newline in re.finditer("\n", text)]

    def visit(token: re.Match[str]) -> str:
        nonlocal key
        piece = token[0]
        line = bisect(newlines, token.start()) + 1
        if token["comment"]:
            is_unclosed = piece.startswith("/*") and not piece.endswith("*/")
            return piece if is_unclosed else re.sub(r"[^\n]", " ", piece)
        if piece in ("{", "["):
            open_blocks.append({})
            if len(open_blocks) > MAX_DEPTH:
                raise too_deep(line)
        elif piece in ("}", "]"):
            del open_blocks[-1:]
        elif piece == ":" and open_blocks and key:
            if key in open_blocks[-1]:
                piece = f": {json.dumps(repeated_key(key, open_blocks[-1][key], line))}, {json.dumps(key)}:"
            open_blocks[-1].setdefault(key, line)
        key = _unescape(piece[1:-1]) if token["string"] else token["word"] or ""
        return f'"{piece}"' if token["variable"] else _PYTHON_WORDS.get(piece, piece)

    return _TOKEN.sub(visit, text)


def _unescape(text: str) -> str:
    return re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text).replace("\\/", "/")
