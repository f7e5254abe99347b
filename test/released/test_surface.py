"""Everything that the release offered is still there. More may be added, but nothing removed, renamed or reordered."""

import ast
import inspect
import shutil
from inspect import Parameter

import pytest
from helpers import call, write_spec
from released import described
from released.common import RELEASED, by_path, first_json, lines_of, released_signatures
from released.spies import find
from ruamel.yaml import YAML

import slm_lab
from slm_lab import extend

# Add a name here when you mean to support it for good.
EXPORTS = {
    slm_lab: ["compare", "evaluate", "load", "InputError", "Result", "RunError", "load_policy", "resume", "run"],
    extend: [
        *("Algorithm", "AlgorithmKeys", "LearnerKeys", "DQN", "DQNKeys", "PPO", "PPOKeys"),
        *("Layout", "Memory", "MemoryKeys", "Needs", "Replay", "ReplayKeys", "Request"),
        *("NetKeys", "PolicyHead", "QHead", "ValueHead", "descend", "training"),
        *("Batch", "Keys", "Schedule", "weighted_mean"),
        *("Column", "Hook", "Minibatches", "TensorEnv", "Transform"),
    ],
}
CHECKED = YAML(typ="safe").load(RELEASED / "checked.yaml")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def incompatibilities(released, present):
    """Why some call that fitted the released signature would not mean the same now."""
    old, new = released.parameters, present.parameters
    places = [name for name, one in new.items() if one.kind in POSITIONAL]
    for place, (name, was) in enumerate(old.items()):
        if was.kind in VARIADIC:
            if not any(one.kind == was.kind for one in new.values()):
                yield f"{was} is gone"
            elif was.kind == Parameter.VAR_POSITIONAL and len(places) > place:
                yield f"{places[place]} has come before {was}"
        elif (now := new.get(name)) is None:
            yield f"the parameter {name} is gone or renamed"
        elif now.kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name} is now {now.kind.description}"
        elif was.kind in POSITIONAL and places.index(name) != place:
            yield f"{name} has moved from place {place} to {places.index(name)}"
        elif was.default is not was.empty and now.default is now.empty:
            yield f"{name} is now required"
        elif was.default not in (was.empty, ...) and now.default != was.default:
            yield f"the default of {name} was {was.default!r}, and is {now.default!r}"
    for name, one in new.items():
        if name not in old and one.default is one.empty and one.kind not in VARIADIC:
            yield f"the new parameter {name} has no default"


def faults_in(line):
    path, (_, equals, value) = line.partition("(")[0].split()[0], line.partition(" = ")
    try:
        found = find(path)
    except (AttributeError, KeyError) as error:
        return [f"{path} is gone ({error!r})"]
    if equals and found != ast.literal_eval(value):
        return [f"{path} was {value}, and is {found!r}"]
    if line.endswith(" is a property") and inspect.isfunction(found):
        return [f"{path} was a property, and is a method"]
    if path not in released_signatures():
        return []
    if not callable(found):
        return [f"{path} can no longer be called"]
    return [f"{path}: {fault}" for fault in incompatibilities(released_signatures()[path], inspect.signature(found))]


def assert_none(faults):
    assert not faults, "\n  ".join(["Programs written for the release would break:", *faults])


@pytest.mark.parametrize("module", EXPORTS, ids=lambda module: module.__name__)
def test_the_exports_grow_only_deliberately(module):
    assert sorted(module.__all__) == sorted(EXPORTS[module])


def test_every_name_and_parameter_is_kept():
    assert_none([fault for line in lines_of("surface.txt") for fault in faults_in(line)])


@pytest.mark.parametrize(
    ("present", "fits"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda a=0, b=1, c=2, d=3, **more: None, True),
        (lambda x, b=1, *, c=2: None, False),
        (lambda a, d=0, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, /, b=1, *, c=2: None, False),
        (lambda a, b=2, *, c=2: None, False),
        (lambda a, b=1, *, c: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_only_a_superset_counts_as_compatible(present, fits):
    released = inspect.signature(lambda a, b=1, *, c=2: None)
    assert (not list(incompatibilities(released, inspect.signature(present)))) == fits


def test_every_command_argument_and_option_is_kept():
    released, present = lines_of("commands.txt"), described.commands()
    gone = [line for line in released if line not in present and line.removesuffix(", required") not in present]
    asked = [line for line in present if line.endswith(", required") and line not in released]
    assert_none(
        [f"gone or changed: {line}" for line in gone]
        + [f"new: {line}" for line in asked if line.split()[0] in released]
    )


def test_every_key_and_choice_is_in_the_schema():
    present, faults = described.spec_keys(), []
    for path, *names in map(str.split, lines_of("spec_keys.txt")):
        if path not in present:
            faults.append(f"the key {path} is gone")
        elif present[path]:  # with no names, it takes any
            faults += [f"{path} no longer takes {name}" for name in names if name not in present[path]]
    assert_none(faults)


@pytest.mark.parametrize("name", CHECKED)
@pytest.mark.sample(5)
def test_a_spec_keeps_its_keys_and_defaults(name, capsys):
    """Defaults count, since `train@DIR` refuses a spec file that no longer resolves to the run's spec."""
    shutil.copytree(RELEASED / "specs", "specs")
    blocks = dict(CHECKED[name])
    given = blocks.pop("given")
    written_out = given | {"agent": dict(given["agent"])}
    for path, block in blocks.items():
        (written_out["agent"] if path.startswith("agent.") else written_out)[path.removeprefix("agent.")] = block
    for spec in [given, written_out] if blocks else [given]:
        status, out, messages = call(capsys, "check", write_spec({"case": spec}))
        assert status == 0, messages
        present = by_path(first_json(out))
        assert_none(
            [
                f"{path} was {value!r}, and is {present.get(path, 'gone')!r}"
                for path, value in by_path(blocks).items()
                if value != {} and present.get(path, ...) != value
            ]
        )
