"""A body is stacked or compiled for what it does and declares, wherever its class was written."""

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm
from torch.testing import assert_close

from slm_lab.lib.errors import SpecError
from slm_lab.net import NETS
from slm_lab.net.bodies import MLPKeys, MLPNet
from slm_lab.net.ensemble import as_one
from slm_lab.net.net import Net
from slm_lab.net.plain import body_around
from slm_lab.net.preprocess import InputShape


class SameLinear(nn.Linear):
    pass


class DoubledLinear(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def members(make_head):
    keys = MLPKeys(type="MLPNet", hid_layers=(4,))
    return [Net(None, MLPNet(keys, InputShape([], 3), 0), make_head(4, 2), 0) for _ in range(2)]


def test_an_ensemble_stacks_a_subclass_that_changes_nothing():
    nets = members(SameLinear)
    features = torch.randn(1, 5, 3)
    expected = torch.stack([net(features) for net in nets])
    assert_close(as_one(nets)(features), expected)


@pytest.mark.parametrize("make_head", [DoubledLinear, lambda *sizes: weight_norm(nn.Linear(*sizes))])
def test_an_ensemble_refuses_a_layer_that_computes_something_else(make_head):
    with pytest.raises(SpecError, match="an ensemble cannot have"):
        as_one(members(make_head))


def test_each_body_declares_for_itself_whether_it_can_be_compiled():
    class Declared(nn.Module):
        compilable = True

    assert all(vars(body)["compilable"] for body in NETS.values())
    assert vars(body_around(Declared))["compilable"]
    assert not vars(body_around(nn.Linear))["compilable"]
