"""YAML 1.2 with anchors and merges, plain values only, and bounded however its aliases multiply."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode, YAMLError

from slm_lab.lib.errors import InputError
from slm_lab.spec.text.syntax import MAX_DEPTH, MAX_VALUES, VARIABLE, line_at, repeated_key, too_deep

_TEXT = "tag:yaml.org,2002:str"
_VALUE_LENGTH = 100  # a long text counts as one more value for each this many characters


def read_yaml(text: str) -> Any:
    text = VARIABLE.sub("\ue000\\1\ue001", text)  # braces would open a flow mapping
    text = re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda gap: " " * len(gap[0]), text)  # as copied from a web page
    text = _untabbed(text)
    try:
        _measure(YAML(typ="safe", pure=True).parse(text))
        yaml = YAML(typ="safe", pure=True)
        _mark_repeats(root := yaml.compose(text))
        return root and _plain(yaml.constructor.construct_document(root))
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else line_at(text, getattr(error, "position", 0))
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"line {line}: not valid YAML: {_plain(problem)}") from None
    except (AssertionError, LookupError, TypeError, ValueError) as error:  # ruamel's, for `!!bool maybe` and the like
        raise error if isinstance(error, InputError) else InputError(f"is not valid YAML: {error}") from None


def _untabbed(text: str) -> str:
    """YAML forbids indenting with tabs, but a file that uses nothing else has only one reading."""
    text = re.sub(r"(?m)(?<=[:,-])\t+(?=\S)|(?<![ \t])[ \t]++$|(?<=\S)\t+(?=#)", " ", text)
    indents = list(re.finditer(r"(?m)^[ \t]+(?=[^\s#])", text))
    tabbed = [indent for indent in indents if "\t" in indent[0]]
    if tabbed and any(not indent[0].startswith("\t") for indent in indents):
        raise InputError(f"line {line_at(text, tabbed[0].start())}: indented with a tab where other lines use spaces")
    return re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)


@dataclass
class _OpenBlock:
    anchor: str | None
    values_before: int
    deepest: int


def _measure(events: Iterable[Any]) -> None:
    """Check the file's size and depth with its aliases expanded, without expanding them."""
    anchored: dict[str | None, tuple[int, int]] = {}  # values and depth
    blocks: list[_OpenBlock] = []
    total = 0
    for event in events:
        kind, line = type(event).__name__.removesuffix("Event"), event.start_mark.line + 1
        if kind in ("MappingEnd", "SequenceEnd"):
            block = blocks.pop()
            anchored[block.anchor] = (total - block.values_before, block.deepest - len(blocks))
            if blocks:
                blocks[-1].deepest = max(blocks[-1].deepest, block.deepest)
        if kind not in ("Scalar", "Alias", "MappingStart", "SequenceStart"):
            continue
        if kind != "Alias" and event.tag and not re.search(r":(str|int|float|bool|null|map|seq)$", str(event.tag)):
            raise InputError(f"line {line}: the tag {event.tag} is not allowed; a spec holds plain values only")
        if kind == "Alias" and any(block.anchor == event.anchor for block in blocks):
            raise InputError(f"line {line}: the alias *{event.anchor} is inside its own anchor")
        values, depth = anchored.get(event.anchor, (1, 0)) if kind == "Alias" else (1, int(kind != "Scalar"))
        if kind == "Scalar":
            values += len(event.value) // _VALUE_LENGTH
            anchored[event.anchor] = (values, 0)
        if len(blocks) + depth > MAX_DEPTH:
            raise too_deep(line)
        if blocks:
            blocks[-1].deepest = max(blocks[-1].deepest, len(blocks) + depth)
        if kind.endswith("Start"):
            blocks.append(_OpenBlock(event.anchor, total, len(blocks) + 1))
        total += values
        if total > MAX_VALUES:
            raise InputError(f"line {line}: holds more than {MAX_VALUES:,} values once its aliases are expanded")


def _mark_repeats(node: Any, path: tuple[str, ...] = ()) -> None:
    """Also keeps a study's labels as they were written, where 1e-3 would become 0.001."""
    if isinstance(node, MappingNode):
        pairs: dict[str, Any] = {}
        for key, value in node.value:
            name = _text_of(key)
            _mark_repeats(value, (*path[-1:], name.lower()))
            if path in (("study", "variants"), ("study", "envs")) and isinstance(key, ScalarNode) and name != "<<":
                key = ScalarNode(_TEXT, name, key.start_mark)
            if name in pairs:
                mark = repeated_key(name, pairs[name][0].start_mark.line + 1, key.start_mark.line + 1)
                key, value = ScalarNode(_TEXT, name, pairs[name][0].start_mark), ScalarNode(_TEXT, mark)
            pairs[name] = key, value
        node.value = list(pairs.values())
    for item in node.value if isinstance(node, SequenceNode) else ():
        _mark_repeats(item)


def _text_of(key: Any) -> str:
    return f"[{', '.join(map(_text_of, key.value))}]" if isinstance(key, SequenceNode) else str(key.value)


def _plain(value: Any) -> Any:
    """A copy in which no two places share an aliased block, with variables restored and dates left as text."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):  # a list that is a key is read as a tuple
        return type(value)(map(_plain, value))
    if value is None or isinstance(value, bool | int | float):
        return value
    return str(value).replace("\ue000", "${").replace("\ue001", "}")
