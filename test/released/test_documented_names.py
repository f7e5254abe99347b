"""Every name that the user docs of 0.2 show is still there. More may be added."""

import inspect
import shutil
from inspect import Parameter

import pytest
from helpers import call, write_spec
from released import described
from released.common import RELEASED, by_path, first_json, lines_of
from released.handed import find, handed_objects
from ruamel.yaml import YAML

pytestmark = pytest.mark.integration

CHECKED = YAML(typ="safe").load(RELEASED / "checked.yaml")
# On the test data these follow the run's own test. report/test_outcome.py holds them to 30 and 0 everywhere else.
IN_THE_CHANGELOG = {
    "slm_lab.evaluate: the default of episodes is no longer 30",
    "gone or changed: eval --episodes: a value, default 30",
    "gone or changed: eval --seed: a value, default 0",
}


def signature_faults(documented, present):
    """Yields the reasons why a call that the docs show would now fail, or mean something else."""
    parameters = documented.parameters.values()
    by_position = [parameter.name for parameter in parameters if parameter.kind != Parameter.KEYWORD_ONLY]
    by_keyword = {parameter.name: None for parameter in parameters if parameter.kind == Parameter.KEYWORD_ONLY}
    required = [parameter.name for parameter in parameters if parameter.default is Parameter.empty]
    try:
        present.bind(*required)
        arguments = present.bind(*by_position, **by_keyword).arguments
    except TypeError as error:
        yield str(error)
        return
    for parameter in parameters:
        name = parameter.name
        if parameter.kind == Parameter.POSITIONAL_OR_KEYWORD and arguments.get(name) != name:
            yield f"{name} has been moved or renamed"
        elif parameter.default not in (Parameter.empty, ...) and present.parameters[name].default != parameter.default:
            yield f"the default of {name} is no longer {parameter.default!r}"


def faults_in(line, objects):
    path, _, parameters = line.removesuffix(")").partition("(")
    try:
        target = find(path, objects)
    except (AttributeError, ImportError) as error:
        return [f"{path} is gone ({error})"]
    if line == path:
        return []
    documented = inspect.signature(eval(f"lambda {parameters}: None"))
    return [f"{path}: {fault}" for fault in signature_faults(documented, inspect.signature(target))]


def assert_none(faults):
    faults = [fault for fault in faults if fault not in IN_THE_CHANGELOG]
    assert not faults, "\n  ".join(["Programs written from the released docs would break:", *faults])


def test_every_documented_name_and_parameter_is_kept(tmp_path):
    objects = handed_objects(tmp_path)
    assert_none([fault for line in lines_of("names.txt") for fault in faults_in(line, objects)])


@pytest.mark.parametrize(
    ("present", "fits"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda x=0, b=1, c=2, d=3, **more: None, True),
        (lambda a, x=1, *, c=2: None, False),
        (lambda a, d=0, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b=2, *, c=2: None, False),
        (lambda a, b=1, *, c: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_a_signature_fits_only_if_the_documented_calls_mean_the_same(present, fits):
    documented = inspect.signature(lambda a, /, b=1, *, c=2: None)
    faults = list(signature_faults(documented, inspect.signature(present)))
    assert (not faults) == fits


def test_every_command_argument_and_option_is_kept():
    released = lines_of("commands.txt")
    present = described.commands()
    gone = [line for line in released if line not in present and line.removesuffix(", required") not in present]
    asked = [line for line in present if line.endswith(", required") and line not in released]
    assert_none(
        [f"gone or changed: {line}" for line in gone]
        + [f"new: {line}" for line in asked if line.split()[0] in released]
    )


def test_every_key_and_choice_is_in_the_schema():
    present = described.spec_keys()
    faults = []
    for path, *names in map(str.split, lines_of("spec_keys.txt")):
        if path not in present:
            faults.append(f"the key {path} is gone")
        elif present[path]:  # with no names, it takes any
            faults += [f"{path} no longer takes {name}" for name in names if name not in present[path]]
    assert_none(faults)


@pytest.mark.parametrize("name", CHECKED)
@pytest.mark.sample(5)
def test_a_spec_keeps_its_keys_and_defaults(name, capsys):
    """The docs give the defaults, so change one here only when you mean to."""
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
