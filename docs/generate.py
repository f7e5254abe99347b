"""Write spec-reference.md, spec.schema.json and pairings.md from the code: python docs/generate.py"""

import json
import typing
from pathlib import Path

from pydantic import Field
from pydantic.json_schema import models_json_schema

from slm_lab.algorithm import ALGORITHMS, ALIASES, keys_of
from slm_lab.algorithm.offline.keys import OfflineKeys
from slm_lab.algorithm.parts.curiosity import CuriosityKeys
from slm_lab.algorithm.policy_gradient.mappo import CentralCritic
from slm_lab.algorithm.random import ScriptedKeys
from slm_lab.build.pairings import CLASHES
from slm_lab.data.keys import TableKeys
from slm_lab.env import EnvKeys
from slm_lab.lib.keys import Keys, alternatives
from slm_lab.lib.objective import Bounds
from slm_lab.memory import MEMORIES, Replay
from slm_lab.memory.imitation import Imitation
from slm_lab.net import NETS
from slm_lab.spec.agent.games import OpponentKeys, SelfPlayKeys
from slm_lab.spec.agent.privileged import PrivilegedKeys
from slm_lab.spec.meta import MetaKeys


class AgentBlocks(Keys, frozen=True):
    """The keys of the `agent` block that `AgentReader` reads without a class of keys."""

    name: str | None = Field(None, description="A label for the agent. Default: the name of the algorithm.")
    algorithm: dict | None = Field(None, description="The [algorithm and its hyperparameters](#agentalgorithm).")
    memory: dict | None = Field(None, description="The [rollout buffer or replay buffer](#agentmemory).")
    net: dict | None = Field(None, description="The [networks and their optimiser](#agentnet).")
    critic_net: dict | None = Field(
        None,
        description="The keys of `net` in which the critic differs from the actor. If it has a `type`, it describes "
        "the whole critic.",
    )
    init_from: str | None = Field(
        None, description="A run folder, or a weights file in one, whose weights the training starts from."
    )
    dataset: str | dict | None = Field(
        None, description="[Logged data](logged-data.md) to learn from: a Minari dataset or a [table](#agentdataset)."
    )
    curiosity: str | dict | None = Field(
        None, description="An [exploration bonus](#agentcuriosity). `RND` alone turns it on with its defaults."
    )
    self_play: bool | dict | None = Field(
        None, description="Whether a game is trained by self-play, or [its settings](#agentself_play)."
    )


class AgentKeys(OpponentKeys, PrivilegedKeys, AgentBlocks, frozen=True):
    pass


HERE = Path(__file__).parent
BLOCKS = {
    "agent": {"agent": AgentKeys},
    "agent.algorithm": {name: keys_of(name) for name in ALGORITHMS} | {"Scripted": ScriptedKeys},
    "agent.memory": {name: cls.Keys for name, cls in MEMORIES.items()}
    | {"the memories of SIL and PPOSIL": Imitation.Keys},
    "agent.net": {name: cls.Keys for name, cls in NETS.items()},
    "agent.curiosity": {"RND": CuriosityKeys},
    "agent.self_play": {"self-play": SelfPlayKeys},
    "agent.dataset": {"a table": TableKeys},
    "env": {"env": EnvKeys},
    "meta": {"meta": MetaKeys},
}
INTRODUCTION = """# Spec reference

This page lists every key of a spec. `python docs/generate.py` generates it from the code.

Many [defaults](defaults.md) depend on the algorithm, the environment's spaces and the length of the run. Where a key's
description gives a default for some case, it replaces the Default column in that case. `slm-lab check` prints the
values that your spec gets. Names in italics say which algorithms, memories or networks have the key.

The [glossary](glossary.md) defines the words *frame*, *session*, *trial* and *training iteration*.

`agent.critic_net` takes the same keys as `agent.net`. In `agent.net`, the prefix `actor_` or `critic_` applies a key to
only that network. The `search` and `study` blocks are described in [Search](search.md) and [Studies](studies.md).

The Limit column gives the largest value or the longest list. The sizes that you choose must also
[fit in memory together](specs.md#sizes).

For completion in an editor, associate your spec files with [spec.schema.json](spec.schema.json).
"""
PAIRINGS = """# What goes with what

These tables show which features each algorithm supports, and which features cannot be combined. Every algorithm below
works with action masks, metrics, hooks, compiling and [recurrent networks](algorithms.md#recurrent-cores). If a spec
combines features that cannot work together, `slm-lab check` refuses it and says why.

`python docs/generate.py` generates this page from the code.

| Algorithms | Actions | Memories, the default first | Curiosity | Privileged critics | A dataset | Several agents |
|---|---|---|---|---|---|---|
{rows}
*Multi-discrete* is `MultiDiscrete` or `MultiBinary`.
A batched environment cannot have a [Dict or Tuple](mixed-actions.md) of actions.

Every algorithm above can also use several threads, run on Ray or Slurm, and be
[exported to C](policies.md#exporting-to-c). All except MAPPO and those that need a dataset can train on a
[game](games.md). A [table of logs](logged-data.md) counts as a dataset. Every algorithm accepts
[constraints](constraints.md), but only some train toward them. A rule-based policy has no network, so it cannot use
curiosity or privileged observations, and it cannot be exported.

| Feature | Cannot be combined with | Why, and what to do |
|---|---|---|
{clashes}"""
WORDS = {bool: "true or false", int: "whole number", float: "number", str: "text", type(None): "null"}


def nested_in(annotation):
    for kind in alternatives(annotation):
        if isinstance(kind, type) and issubclass(kind, Keys):
            yield kind
        elif typing.get_origin(kind) is tuple:
            yield from nested_in(typing.get_args(kind)[0])
        elif typing.get_origin(kind) is dict:
            yield from nested_in(typing.get_args(kind)[1])


def in_words(annotation):
    words = []
    for kind in alternatives(annotation):
        if typing.get_origin(kind) is typing.Literal:
            words += [f"`{json.dumps(value).strip(chr(34))}`" for value in typing.get_args(kind)]
        else:
            words.append("list" if typing.get_origin(kind) is tuple else WORDS.get(kind, "block"))
    return ", ".join(words)


def limit_of(schema):
    """The most that a key's whole numbers, or the length of its list, may be."""
    words = []
    for option in schema.get("anyOf", [schema]):
        if option.get("type") == "array":
            parts = option.get("prefixItems") or [option["items"]]
            inner = " / ".join(dict.fromkeys(filter(None, map(limit_of, parts))))
            words += [inner] if "prefixItems" in option else [f"{option['maxItems']:,} items", inner]
        elif option.get("type") == "integer" and (most := option.get("maximum")):
            words.append(f"{most:,}" if most < 10**9 else f"1e{len(str(most)) - 1}")
    return ", each ".join(filter(None, words))


def default_of(field):
    if field.is_required():
        return ""
    value = field.default.model_dump(exclude_unset=True) if isinstance(field.default, Keys) else field.default
    return f"`{json.dumps(value)}`"


def table(classes):
    """A row for each distinct key, naming its owners unless all have it."""
    rows = {}
    for owner, keys in classes.items():
        schemas = keys.model_json_schema()["properties"]
        for key, field in keys.model_fields.items():
            row = (f"`{key}`", in_words(field.annotation), default_of(field), limit_of(schemas[key]), field.description)
            rows.setdefault(row, []).append(owner)
    lines = ["| Key | Type | Default | Limit | Meaning |", "|---|---|---|---|---|"]
    for (*cells, meaning), owners in sorted(rows.items(), key=lambda row: len(row[1]) < len(classes)):
        others = [owner for owner in classes if owner not in owners]
        scope = f"All except {', '.join(others)}" if len(others) < len(owners) else ", ".join(owners)
        lines.append(f"| {' | '.join(cells)} | {meaning.replace('|', chr(92) + '|')}{f' *{scope}.*' * bool(others)} |")
    return "\n".join(lines)


def reference():
    sections, nested = [INTRODUCTION], {}
    for path, classes in BLOCKS.items():
        sections.append(f"## `{path}`\n\n{table(classes)}\n")
        for key, field in (item for keys in classes.values() for item in keys.model_fields.items()):
            for keys in nested_in(field.annotation):
                nested.setdefault(keys, {})[f"`{key}`"] = None
    nested[Bounds] = {"`subject_to`": None}
    for keys, names in nested.items():
        sections.append(
            f"## {', '.join(names)}\n\n{f'{keys.__doc__}{chr(10) * 2}' * bool(keys.__doc__)}{table({'': keys})}\n"
        )
    return "\n".join(sections)


def schema():
    """Each block is checked against the class that it names. Users' own classes may have any keys."""
    classes = list(dict.fromkeys(keys for block in BLOCKS.values() for keys in block.values()))
    references, document = models_json_schema([(keys, "validation") for keys in classes])
    for definition in document["$defs"].values():
        definition.pop("required", None)  # defaults supply them
        definition.pop("additionalProperties", None)  # prefixes, constructor arguments and SLM Lab's keys are valid too
    short_forms = {"Schedule": "number", "WrapperKeys": "string", "CallKeys": "string", "MetricKeys": "string"}
    for short_form, kind in short_forms.items():
        document["$defs"][short_form]["type"] = ["object", kind]

    def chosen_by(key, table):
        cases = [
            {"if": {"properties": {key: {"const": name}}, "required": [key]}, "then": references[keys, "validation"]}
            for name, keys in table.items()
        ]
        return {"type": "object", "properties": {key: {"type": "string", "examples": list(table)}}, "allOf": cases}

    algorithms = BLOCKS["agent.algorithm"] | {alias: keys_of(name) for alias, name in ALIASES.items()}
    net = chosen_by("type", BLOCKS["agent.net"]) | {"if": {"not": {"required": ["type"]}}}
    net["then"] = references[NETS["MLPNet"].Keys, "validation"]
    memory = chosen_by("name", {name: cls.Keys for name, cls in MEMORIES.items()})
    agent = {"algorithm": chosen_by("name", algorithms), "memory": memory, "net": net, "critic_net": net}
    agent |= {
        "curiosity": {"anyOf": [references[CuriosityKeys, "validation"], {"type": ["string", "null"]}]},
        "privileged_obs": {"type": ["array", "null"], "items": {"type": ["integer", "string"]}},
        "self_play": {"anyOf": [references[SelfPlayKeys, "validation"], {"type": ["boolean", "null"]}]},
        "opponent": {"type": ["string", "null"]},
        "dataset": {"anyOf": [references[TableKeys, "validation"], {"type": ["string", "null"]}]},
    }
    blocks = {
        "agent": {"type": "object", "properties": agent},
        "env": references[EnvKeys, "validation"],
        "meta": references[MetaKeys, "validation"],
        "search": {"type": "object"},
        "study": {"type": "object", "required": ["variants"]},
    }
    return document | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A file of slm-lab specs",
        "type": "object",
        "patternProperties": {"^[^_]": {"type": "object", "properties": blocks, "required": ["env"]}},
    }


def takes(name):
    """What an algorithm can have, as its class declares it."""
    cls, keys = ALGORITHMS[name], keys_of(name)
    forms = keys.auxiliary_part.memory_forms if keys.auxiliary_part else {}
    replays = issubclass(MEMORIES[cls.memories[0]], Replay)
    return {
        "actions": cls.actions,
        "memories": [memory for memory in cls.memories if memory in forms or not forms],
        "curiosity": cls.takes_channels,
        "privileged": cls.has_critic,
        "dataset": "needed" if issubclass(keys, OfflineKeys) else "yes" if replays else "",
        "several agents": "needed"
        if getattr(keys, "critic_view", None) is CentralCritic
        else ""
        if issubclass(keys, OfflineKeys)
        else "yes",
    }


def pairings():
    alike = {}
    for name in (name for name, cls in ALGORITHMS.items() if cls.has_nets):
        own, also = takes(name), [f" ({alias})" for alias, full in ALIASES.items() if full == name]
        cells = [", ".join(own["actions"]).replace("_", "-"), ", ".join(own["memories"]), "yes" * own["curiosity"]]
        cells.append("yes" * own["privileged"])
        alike.setdefault((*cells, own["dataset"], own["several agents"]), []).append(name + "".join(also))
    rows = "".join(f"| {', '.join(names)} | {' | '.join(cells)} |\n" for cells, names in alike.items())
    clashes = "".join(f"| {one} | {other} | {why} |\n" for (one, other), why in CLASHES.items())
    return PAIRINGS.format(rows=rows, clashes=clashes)


def pages():
    schemas = json.dumps(schema(), separators=(",", ":")) + "\n"
    return {"spec-reference.md": reference(), "spec.schema.json": schemas, "pairings.md": pairings()}


if __name__ == "__main__":
    for name, text in pages().items():
        (HERE / name).write_text(text)
