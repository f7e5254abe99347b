"""Shipped specs that cite a source have its nets."""

import torch
from torch import nn

from slm_lab.build.factories import make_algorithm
from slm_lab.build.resolve import resolve
from slm_lab.spec.raw import load_raw_spec


def dense_shapes(module):
    return [(layer.in_features, layer.out_features) for layer in module.modules() if isinstance(layer, nn.Linear)]


def test_rainbow_has_a_noisy_layer_of_512_in_each_stream():
    rainbow = resolve(load_raw_spec("atari", "rainbow_atari", ["env=PongNoFrameskip-v4"]))
    assert resolve(load_raw_spec(rainbow.to_dict())).net.keys == rainbow.net.keys
    q = (algorithm := make_algorithm(rainbow)).q
    assert dense_shapes(q) == [(3136, 512), (512, 6 * 51), (3136, 512), (512, 51)]
    assert set(algorithm.noisy_layers()) >= {layer for layer in q.modules() if isinstance(layer, nn.Linear)}
    features = torch.rand(2, 3136)
    torch.testing.assert_close(q(features).mean(1), q.head.value(features))


def test_reacher_has_the_default_net_of_stable_baselines():
    reacher = resolve(load_raw_spec("mujoco", "ppo_reacher"))
    keys = reacher.net.keys
    assert dense_shapes(make_algorithm(reacher).nets[0]) == [(10, 64), (64, 64), (64, 2)]
    assert (keys.hid_layers_activation, keys.init_fn, keys.log_std_init) == ("Tanh", "orthogonal_", 0)
