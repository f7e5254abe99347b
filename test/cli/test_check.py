"""`check` explains any spec or refuses it. It never crashes."""

from itertools import product

import pytest
from helpers import HERE, LEARNERS, call, spec_of, write_spec

from slm_lab.algorithm import ALGORITHMS
from slm_lab.memory import MEMORIES
from slm_lab.net import NETS

pytestmark = pytest.mark.integration

ARC = {"modules": {"body": {"Sequential": [{"Flatten": None}, {"LazyLinear": {"out_features": 4}}]}}}
CONV = {"conv_hid_layers": [[2, 8, 8, 0, 1]], "fc_hid_layers": [4]}
NET_KEYS = {"TorchArcNet": {"arc": ARC}, "ConvNet": CONV, "DuelingConvNet": CONV}


@pytest.mark.parametrize("name", ["Random", *LEARNERS])
@pytest.mark.sample(5)
def test_every_algorithm_with_every_memory_and_net_gets_an_answer(name, capsys):
    cls, explained = ALGORITHMS[name], set()
    for memory, net in product(MEMORIES, NETS):
        kwargs = {"sees": "hw"} if "Conv" in net else {}
        kwargs |= {} if "discrete" in cls.actions else {"does": "vector"}
        env = {"name": f"{HERE / 'env/env_probes.py'}:Spaced", "kwargs": kwargs}
        spec = spec_of(name, env, memory={"name": memory}, net={"type": net} | NET_KEYS.get(net, {}))
        status, out, err = call(capsys, "check", write_spec(spec))
        if status:
            assert status == 2
            assert err.startswith(("Error: spec.json: agent.memory.name: ", "Error: spec.json: agent.net.type: "))
        else:
            assert "Training iteration:" in out
            explained.add((memory, net))
    assert explained >= set(product(cls.memories[:1], ["MLPNet", "ConvNet", "RecurrentNet", "TorchArcNet"]))


def test_random_with_whole_episodes_is_explained(capsys):
    status, out, _ = call(capsys, "check", write_spec(spec_of("Random", memory={"name": "OnPolicyReplay"})))
    assert status == 0
    assert "0 gradient steps every 64 episodes" in out
