"""The commands and the schema's keys as they now stand, in the words of commands.txt and spec_keys.txt."""

import json
from collections import defaultdict

import typer
from helpers import HERE

from slm_lab.cli.app import app


def commands():
    """A line for each argument, with its place, and for each spelling of each option."""
    lines = []
    for name, command in typer.main.get_command(app).commands.items():
        lines.append(name)
        for place, one in enumerate([p for p in command.params if p.param_type_name == "argument"], 1):
            label = one.metavar if one.metavar.isupper() else "a word"  # a list of words may grow
            lines.append(f"{name} argument {place}: {label}{', required' * one.required}")
        for one in (p for p in command.params if p.param_type_name == "option"):
            kind = "a flag" if one.is_flag else "values" if one.multiple else "a value"
            default = ", required" if one.required else f", default {one.default}"
            lines += [f"{name} {flag}: {kind}{default}" for flag in one.opts]
    return lines


def spec_keys():
    """Each key's path in the schema, with the names that it can take."""
    schema, found = json.loads((HERE.parent / "docs/spec.schema.json").read_text()), defaultdict(dict)

    def walk(node, path):
        if "$ref" in node:
            walk(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        names = [*node.get("enum", ()), *node.get("examples", ()), node.get("const")]
        found[path] |= dict.fromkeys(name for name in names if isinstance(name, str))
        for key, part in node.get("properties", {}).items():
            walk(part, f"{path}.{key}".lstrip("."))
        parts = [part for word in ("allOf", "anyOf", "oneOf") for part in node.get(word, ())]
        for part in (*parts, node.get("then"), node.get("else"), node.get("items")):
            if isinstance(part, dict):
                walk(part, path)

    for spec in schema["patternProperties"].values():
        walk(spec, "")
    return {path: list(names) for path, names in found.items() if path}
