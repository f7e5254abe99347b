"""What the tests of the release share. They import public names alone, so that no internal change needs them edited."""

import ast
import inspect
import json
from functools import cache
from inspect import Parameter

from helpers import HERE, spec_of

RELEASED = HERE / "data/released"
NETS = {
    "plain": {"hid_layers": [8]},
    "recurrent": {"type": "RecurrentNet", "fc_hid_layers": [], "rnn_hidden_size": 4, "seq_len": 3},
}
PPO_KEYS = {"time_horizon": 16, "training_epoch": 2, "minibatch_size": 12}
DQN_KEYS = {"training_frequency": 16, "training_iter": 2, "training_start_step": 16}


def short(algorithm, *, env=None, net=None, meta=None, **keys):
    """A spec of 96 frames, with a row for every 32."""
    env = {"name": "CartPole-v1", "max_t": 12} | (env or {})
    meta = {"log_frequency": 32, "eval_episodes": 1} | (meta or {})
    return spec_of(algorithm, env, net={"gpu": False} | (net or NETS["plain"]), meta=meta, frames=96, **keys)


def lines_of(name):
    lines = (RELEASED / name).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


@cache
def released_signatures():
    """From surface.txt. A default that is no literal is written `...`."""
    found = {}
    for line in lines_of("surface.txt"):
        name, bracket, rest = line.partition("(")
        if bracket and " " not in name:
            found[name] = inspect.signature(eval(f"lambda {rest[:-1]}: None"))
    return found


def literal(value):
    """The value, if its repr can be read back, or else `...`."""
    try:
        return value if value is Parameter.empty else ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return ...


def by_path(nest, prefix=""):
    if not (isinstance(nest, dict) and nest):
        return {prefix: nest}
    return {
        path: value
        for key, item in nest.items()
        for path, value in by_path(item, f"{prefix}.{key}".lstrip(".")).items()
    }


def first_json(text):
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
