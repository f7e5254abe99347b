"""What the tests of the release share. They import public names alone, so that no internal change needs them edited."""

import json

from helpers import HERE, spec_of

RELEASED = HERE / "data/released"  # written by 0.1, at commit 35e785e
RELEASED_0_2 = HERE / "data/released_0_2"  # written by 0.2, at commit d8d8615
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
    lines = (RELEASED_0_2 / name).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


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
