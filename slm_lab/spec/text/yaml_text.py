"""YAML 1.2 with anchors and merges, plain values only, and bounded however its aliases multiply."""

import re
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode, YAMLError, events

from slm_lab.lib.errors import InputError
from slm_lab.spec.text.syntax import CTRL_Z, MAX_DEPTH, MAX_VALUES, VARIABLE, line_at, repeated_key, too_deep

_TEXT = "tag:yaml.org,2002:str"
_VALUE_LENGTH = 100  # a long text counts as one more value for each this many characters


def read_yaml(text: str) -> Any:
    text = VARIABLE.sub("\ue000\\1\ue001", text)  # braces would open a flow mapping
    text = re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda gap: " " * len(gap[0]), text)  # as copied from a web page
    text = _untabbed(text.rstrip(CTRL_Z))
    try:
        _check_limits(text)
        yaml = YAML(typ="safe", pure=True)
        root = yaml.compose(text)
        _mark_repeats(root)
        return root and _plain(yaml.constructor.construct_document(root))
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else line_at(text, getattr(error, "position", 0))
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"line {line}: not valid YAML: {_plain(problem)}") from None
    except InputError:
        raise
    except (AssertionError, LookupError, TypeError, ValueError) as error:  # ruamel's, for `!!bool maybe` and the like
        raise InputError(f"is not valid YAML: {error}") from None


def _untabbed(text: str) -> str:
    """Replaces tabs with spaces. YAML forbids them as indents, but a file that uses only tabs has one reading."""
    text = re.sub(r"(?m)(?<=[:,-])\t+(?=\S)|(?<![ \t])[ \t]++$|(?<=\S)\t+(?=#)", " ", text)
    indents = list(re.finditer(r"(?m)^[ \t]+(?=[^\s#])", text))
    tabbed = [indent for indent in indents if "\t" in indent[0]]
    if tabbed and any(not indent[0].startswith("\t") for indent in indents):
        raise InputError(f"line {line_at(text, tabbed[0].start())}: indented with a tab where other lines use spaces")
    return re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)


@dataclass(eq=False)
class _Size:
    values: int = 1
    depth: int = 0


def _check_limits(text: str) -> None:
    """Checks the tags, and the size and depth that the file has with its aliases expanded, without expanding them."""
    anchored: dict[str | None, _Size] = {}
    whole_file = _Size(values=0)
    open_blocks = [whole_file]
    for event in YAML(typ="safe", pure=True).parse(text):
        line = event.start_mark.line + 1
        if isinstance(event, events.CollectionEndEvent):
            open_blocks.pop()
        if not isinstance(event, events.AliasEvent | events.ScalarEvent | events.CollectionStartEvent):
            continue
        if isinstance(event, events.AliasEvent):
            size = anchored.get(event.anchor, _Size())
            if size in open_blocks:
                raise InputError(f"line {line}: the alias *{event.anchor} is inside its own anchor")
        elif event.tag and not re.search(r":(str|int|float|bool|null|map|seq)$", str(event.tag)):
            raise InputError(f"line {line}: the tag {event.tag} is not allowed; a spec holds plain values only")
        elif isinstance(event, events.ScalarEvent):
            size = anchored[event.anchor] = _Size(values=1 + len(event.value) // _VALUE_LENGTH)
        else:
            size = anchored[event.anchor] = _Size(depth=1)
        for levels_up, block in enumerate(reversed(open_blocks), start=1):
            block.values += size.values
            block.depth = max(block.depth, size.depth + levels_up)
        if isinstance(event, events.CollectionStartEvent):
            open_blocks.append(size)
        if whole_file.depth - 1 > MAX_DEPTH:  # the file itself is not a level
            raise too_deep(line)
        if whole_file.values > MAX_VALUES:
            raise InputError(f"line {line}: holds more than {MAX_VALUES:,} values once its aliases are expanded")


def _mark_repeats(node: Any, path: tuple[str, ...] = ()) -> None:
    """Marks repeated keys, and keeps a study's labels as they were written, where 1e-3 would become 0.001."""
    if isinstance(node, SequenceNode):
        for item in node.value:
            _mark_repeats(item)
    elif isinstance(node, MappingNode):
        pairs: dict[str, Any] = {}
        for key, value in node.value:
            name = _text_of(key)
            _mark_repeats(value, (*path[-1:], name.lower()))
            if path in (("study", "variants"), ("study", "envs")) and isinstance(key, ScalarNode) and name != "<<":
                key = ScalarNode(_TEXT, name, key.start_mark)
            if name in pairs:
                first = pairs[name][0].start_mark
                value = ScalarNode(_TEXT, repeated_key(name, first.line + 1, key.start_mark.line + 1))
                key = ScalarNode(_TEXT, name, first)
            pairs[name] = key, value
        node.value = list(pairs.values())


def _text_of(key: Any) -> str:
    return f"[{', '.join(map(_text_of, key.value))}]" if isinstance(key, SequenceNode) else str(key.value)


def _plain(value: Any) -> Any:
    """Returns a copy in which no two places share an aliased block, with variables restored and dates left as text."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):  # a list that is a key is read as a tuple
        return type(value)(map(_plain, value))
    if value is None or isinstance(value, bool | int | float):
        return value
    return str(value).replace("\ue000", "${").replace("\ue001", "}")
