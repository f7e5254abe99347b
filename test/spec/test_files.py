"""Spec files as people save them give the same spec as the clean file, or a message with the line."""

import json
import unicodedata
from itertools import product
from pathlib import Path

import pytest
from helpers import checked, spec_of
from hypothesis import given
from hypothesis import strategies as st

from slm_lab.build.resolve import resolve
from slm_lab.experiment.control import Session
from slm_lab.lib.errors import InputError
from slm_lab.spec.jobs import read_job
from slm_lab.spec.raw import load_raw_spec, put
from slm_lab.spec.text.json_text import read_json
from slm_lab.spec.text.reader import read_file
from slm_lab.spec.text.syntax import MAX_BYTES, MAX_DEPTH
from slm_lab.spec.text.yaml_text import read_yaml

JSON = """{
  "café run": {
    "agent": {
      "algorithm": {"name": "PPO", "clip_vloss": false, "clip_eps_spec": {"start_val": 0.1}},
      "net": {"hid_layers": [32, 16], "hid_layers_activation": "ReLU", "gpu": false, "optim_spec": {"lr": 0.0003},
        "lr_scheduler_spec": {"name": "LinearToZero"}}
    },
    "env": {"name": "CartPole-v1", "max_frame": 100000},
    "meta": {"random_seed": 7}
  }
}
"""
YAML = """café run:
  agent:
    algorithm: {name: PPO, clip_vloss: false, clip_eps_spec: {start_val: 0.1}}
    net:
      hid_layers: [32, 16]
      hid_layers_activation: ReLU
      gpu: false
      optim_spec:
        lr: 0.0003
      lr_scheduler_spec: {name: LinearToZero}
  env:
    name: CartPole-v1
    max_frame: 100000
  meta:
    random_seed: 7
"""
TEXTS = {"json": JSON, "yaml": YAML}
UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


def saved(name, contents):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return Path(name)


def assert_clean(path):
    assert resolve(load_raw_spec(path)).to_dict() == resolve(load_raw_spec(json.loads(JSON))).to_dict()


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("encoding", [*UNICODE, "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_any_encoding_line_ending_and_path(kind, encoding):
    assert_clean(saved(f"mes expériences/my spec.{kind.upper()}", TEXTS[kind].replace("\n", "\r\n").encode(encoding)))


# Short texts, which a statistical detector misreads, and texts that name an encoding that they are not in.
@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("name", ["é", "5°", "€", "it\u2019s", "опыт", "実験", "🚀"])
@pytest.mark.parametrize(
    "comment", ["", "# coding: latin-1\n", "# charset=utf-16\n", "# \u201cbest\u201d\n", "#┌───┐\n"]
)
def test_no_text_is_taken_for_another_encoding(comment, name, encoding):
    marks = [""] if encoding == "cp1252" else ["", "\ufeff", "\ufeff\ufeff"]
    for mark, end in product(marks, ["", "\n"]):
        data = f"{mark}{comment}a{name}: 1{end}".encode(encoding, "ignore")
        if name.encode(encoding, "ignore"):
            assert read_file(saved("spec.yaml", data)) == {f"a{name}": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file_is_read(encoding):
    text = " " * (MAX_BYTES - 20) + '{"a": "é"}'
    assert read_file(saved("spec.json", text.encode(encoding))) == {"a": "é"}


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_a_second_byte_order_mark_and_a_last_ctrl_z_are_blank(kind, encoding):
    for name, marks in product([f"spec.{kind}", "spec.txt"], ["", "\ufeff\ufeff"]):
        path = saved(name, f"{marks}{TEXTS[kind]}\x1a".encode(encoding, "ignore"))
        assert load_raw_spec(path) == load_raw_spec(saved(name, TEXTS[kind]))


NOT_TEXT = {
    "every byte": bytes(range(1, 256)),
    "a picture": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x90\x81",
    "a byte that Windows-1252 lacks": b"a: \x81\n",
    "half a character": "a: 1".encode("utf-16")[:-1],
    "a control character in a tiny file": b"a: \x07",
}


@pytest.mark.parametrize("data", NOT_TEXT.values(), ids=NOT_TEXT)
def test_bytes_in_no_known_encoding_are_refused(data):
    with pytest.raises(InputError, match="is not text in a known encoding"):
        read_file(saved("spec.yaml", data))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_an_empty_file_is_called_empty_and_nothing_else(encoding, caplog):
    with pytest.raises(InputError, match="is empty"):
        read_file(saved("spec.yaml", "".encode(encoding)))
    assert not caplog.text


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        *((kind, "\n", "\r") for kind in TEXTS),
        *((kind, "  ", "\t") for kind in TEXTS),
        *((kind, ": ", ":\t") for kind in TEXTS),
        *((kind, "  ", "\xa0\xa0") for kind in TEXTS),
        *((kind, ": ", ":\xa0") for kind in TEXTS),
        *((kind, "100000", count) for kind in TEXTS for count in ("1e5", "100000.0", '"1e5"', '" 100000"')),
        *((kind, "0.0003", rate) for kind in TEXTS for rate in ("3e-4", '"3e-4"', ".0003")),
        *((kind, "false", flag) for kind in TEXTS for flag in ('"false"', "False", '"FALSE"')),
        *((kind, "[32, 16]", '["32", 16.0,]') for kind in TEXTS),
        *((kind, name, name.swapcase()) for kind in TEXTS for name in ("PPO", "ReLU", "CartPole-v1", "LinearToZero")),
        *((kind, key, key.title()) for kind in TEXTS for key in ("agent", "name", "start_val", "optim_spec", "env")),
        ("json", "}", ",}"),
        ("json", "\n", ' // it\'s "fine", {\n'),
        ("json", "\n", " /* a: [\n */ # b\n"),
        ("json", '"', "'"),
        ("json", '"agent"', "agent"),
        ("yaml", "false", "no"),
        ("yaml", "\n", "\t# it's: fine\n"),
        ("yaml", "café", "---\ncafé"),
    ],
)
def test_each_way_of_typing_gives_the_clean_spec(kind, old, new):
    assert old in TEXTS[kind]
    assert_clean(saved(f"spec.{kind}", TEXTS[kind].replace(old, new)))


def test_a_name_is_found_in_any_case_and_either_form_of_its_accents():
    assert load_raw_spec(saved("spec.json", JSON), unicodedata.normalize("NFD", "CAFÉ RUN")).name == "café run"


def test_top_level_keys_are_in_lower_case_however_they_arrive():
    raw = load_raw_spec({"Name": "a", "AGENT": {}, "Env": {"Name": "b"}, " Search": {}}, sets=["META.max_session=2"])
    assert raw.name == "a"
    assert raw.body == {"agent": {}, "env": {"Name": "b"}, "search": {}, "meta": {"max_session": 2}}


def test_a_top_level_key_in_two_cases_is_refused_on_load():
    with pytest.raises(InputError, match="search: is given twice"):
        load_raw_spec({"agent": {}, "search": {}, "Search": {}})


_TEXT = st.text("\"'\\/*#,:]}${a\n é", max_size=8)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | _TEXT, lambda inner: st.lists(inner) | st.dictionaries(_TEXT, inner)
)


@given(_VALUES)
def test_what_is_inside_a_json_string_is_left_alone(value):
    assert read_json(json.dumps(value, indent=1)) == value


@pytest.mark.parametrize(
    ("kind", "text", "told"),
    [
        ("json", '{"a": {\n"gamma": 1,\n"gamma": 2}}', "line 3: the key 'gamma' is already given on line 2"),
        ("json", '{"a": 1, /* \n */ "\\u0061": 2}', "line 2: the key 'a' is already given on line 1"),
        ("json", '{\n"a": 1\n"b": 2}', "line 3: not valid JSON"),
        ("json", '{\n"a": 0,99}', "line 2: not valid JSON"),
        ("json", "{\n\u201ca\u201d: 1}", "line 2: .*straight quotes"),
        ("json", '{"a": 1} /* never closed', "line 1: not valid JSON"),
        ("json", "[1]", "should map names to specs"),
        ("json", " \n", "is empty"),
        ("json", JSON.replace('"max_frame"', '"NAME": "x", "max_frame"'), r"env\.name: is given twice"),
        ("yaml", "a:\n  gamma: 1\n  gamma: 2", "line 3: the key 'gamma' is already given on line 2"),
        ("yaml", "a:\n  b: 1\n\tc: 2", "line 3: indented with a tab"),
        ("yaml", "a: 1\nb: *absent", "line 2: not valid YAML"),
        ("yaml", "a: 1\n---\nb: 2", "line 2: not valid YAML"),
        ("yaml", "a: 1\nb: \x07\n" + YAML, "line 2: not valid YAML"),
        ("yaml", "a: !!bool maybe", "not valid YAML"),
        ("yaml", "%YAML 1.9\n---\na: 1", "not valid YAML"),
        ("yaml", "a: &a\n  - *a", r"line 2: the alias \*a is inside its own anchor"),
        ("yaml", "_anchors: {a: 1}", "holds no spec"),
    ],
)
def test_a_fault_is_told_with_its_file_and_line(kind, text, told):
    with pytest.raises(InputError, match=rf"^spec\.{kind}: .*{told}"):
        resolve(load_raw_spec(saved(f"spec.{kind}", text)))


@pytest.mark.parametrize(
    ("kind", "text", "key"),
    [
        ("json", '{"good": GOOD,\n"bad": {"env": {"a": 1, "a": {"b": 2}}}}', "a"),
        ("json", "{good: GOOD,\nbad: {env: [{a: 1, 'a': 2, a: 3}]}}", "a"),
        ("json", '{"good": GOOD,\n"bad": GOOD, "bad": GOOD}', "bad"),
        ("yaml", "good: GOOD\nbad: {env: {a: 1, a: {b: 2}}}", "a"),
        ("yaml", "{good: GOOD,\nbad: GOOD, bad: GOOD}", "bad"),
        ("yaml", "good: GOOD\n_env: &env {a: 1, a: 2}\nbad: {env: {<<: *env}}", "a"),
        ("yaml", "good: &good GOOD\nbad: {<<: *good, <<: *good}", "<<"),
    ],
)
def test_a_repeated_key_refuses_its_own_spec_alone(kind, text, key):
    good = spec_of("Random")["test"]
    path = saved(f"specs.{kind}", text.replace("GOOD", json.dumps(good)))
    assert read_job(str(path), []) is None
    assert load_raw_spec(path, "good").body == good
    with pytest.raises(InputError, match=f"line 2: the key '{key}' is already given on line 2"):
        load_raw_spec(path, "bad")


def test_a_repeated_key_is_refused_in_a_job_an_arc_file_and_an_override():
    for text in ('{"a.json": {"x": "train", "x": "dev"}}', '{"a.json": {"x": "train"}, "a.json": {"y": "train"}}'):
        with pytest.raises(InputError, match="already given"):
            read_job(str(saved("job.json", text)), [])
    saved("arc.yaml", "modules: {}\nmodules: {}")
    with pytest.raises(InputError, match="line 2: the key 'modules' is already given"):
        checked(spec_of("PPO", net={"type": "TorchArcNet", "arc_file": "arc.yaml"}))
    with pytest.raises(InputError, match="not valid JSON"):
        checked(spec_of("PPO"), ['env.kwargs={"a": 1, "a": 2}'])


@pytest.mark.parametrize("tag", ["!!python/object/apply:os.mkdir [made]", "!!binary aGk=", "!own made", "!!set {a}"])
def test_a_yaml_tag_builds_nothing(tag):
    with pytest.raises(InputError, match=r"line 2: the tag .* is not allowed"):
        read_yaml(f"a: 1\nb: {tag}")
    assert not Path("made").exists()


def bomb(leaf, levels, merge=False):
    copies = [", ".join([f"*a{level}"] * 9) for level in range(levels)]
    blocks = [f"{{<<: [{aliases}]}}" if merge else f"[{aliases}]" for aliases in copies]
    return "\n".join(f"a{level}: &a{level} {block}" for level, block in enumerate([leaf, *blocks]))


# Where reading is quadratic or worse, these do not end in hours.
LONG = 900_000
EXTREMES = {
    "size": ("json", lambda: " " * MAX_BYTES + "{}", "larger than 1,000,000 bytes"),
    "json depth": ("json", lambda: "[" * LONG, "line 1: nested more than 32 deep"),
    "open strings": ("json", lambda: '"\\' * (LONG // 2), "not valid JSON"),
    "open comments": ("json", lambda: "/* " * (LONG // 3), "not valid JSON"),
    "long json5": ("json", lambda: "{a: '" + "x" * LONG + "'}", "line 1: not valid JSON"),
    "commas": ("json", lambda: "[1" + ("," + " " * 999) * 900, "not valid JSON"),
    "open brackets": ("json", lambda: "[{a:" * 16 + "?", "not valid JSON"),
    "digits": ("json", lambda: "9" * LONG, "too many digits"),
    "yaml depth": ("yaml", lambda: "[" * LONG, "nested more than 32 deep"),
    "block depth": ("yaml", lambda: "- " * 1000, "nested more than 32 deep"),
    "alias depth": ("yaml", lambda: "a0: &a0 1" + "".join(f"\na{i + 1}: &a{i + 1} [*a{i}]" for i in range(99)), "deep"),
    "aliases": ("yaml", lambda: bomb("1", 12), "more than 100,000 values"),
    "merges": ("yaml", lambda: bomb("{a: 1}", 12, merge=True), "more than 100,000 values"),
    "aliased text": ("yaml", lambda: bomb("x" * 20_000, 4), "more than 100,000 values"),
    "spaces": ("yaml", lambda: "@" + " " * LONG + "x", "not valid YAML"),
}


@pytest.mark.parametrize("case", EXTREMES)
def test_a_file_past_the_limits_is_refused(case):
    kind, make, told = EXTREMES[case]
    with pytest.raises(InputError, match=told):
        read_file(saved(f"spec.{kind}", make()))


@pytest.mark.parametrize("read", [read_json, read_yaml])
def test_nesting_up_to_the_limit_is_read(read):
    text = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert read(text) == json.loads(text)


@pytest.mark.parametrize("name", ["../../escaped", "{here}/escaped", "..", "a\\..\\b\0" + "é" * 300])
def test_a_specs_name_cannot_write_outside_its_run_folder(name, tmp_path, monkeypatch):
    Path("a/b").mkdir(parents=True)
    monkeypatch.chdir("a/b")
    body = spec_of("Random", frames=4, meta={"eval_episodes": 1})["test"]
    run = Session({name.format(here=tmp_path): body}).launch().path
    assert run.parent == Path("data").resolve()
    assert {path for path in tmp_path.rglob("*") if not path.is_relative_to(run)} < set(run.parents)


@pytest.mark.parametrize(
    ("text", "value"),
    [("2.5e6", 2_500_000), ("1.0", 1.0), ("3e-4", 3e-4), ("[1, 2]", [1, 2]), ("null", None), ("a/b-v0", "a/b-v0")],
)
def test_set_reads_json_or_else_text(text, value):
    assert repr(load_raw_spec(spec_of("PPO"), sets=[f"env.kwargs.x={text}"]).body["env"]["kwargs"]["x"]) == repr(value)


@pytest.mark.parametrize(
    ("body", "path", "result"),
    [
        ({"Env": {"Name": "a"}}, "env.name", {"Env": {"Name": 1}}),
        ({"env": None}, "env.kwargs.5", {"env": {"kwargs": {"5": 1}}}),
        ({"env": [{"name": "a"}]}, "env.name", {"env": [{"name": 1}]}),
        ({"env": {}}, "env.0.name", {"env": {"name": 1}}),
        ({"env": {"sizes": [2, 3]}}, "env.sizes.1", {"env": {"sizes": [2, 1]}}),
        ({}, "env.a[0].b", {"env": {"a[0]": {"b": 1}}}),
    ],
)
def test_a_dotted_path_is_followed_as_the_spec_spells_it(body, path, result):
    put(body, path, 1)
    assert body == result


def test_set_has_the_same_depth_limit():
    with pytest.raises(InputError, match="nested more than 32 deep"):
        checked(spec_of("PPO"), ["env." * 2000 + "x=1"])
