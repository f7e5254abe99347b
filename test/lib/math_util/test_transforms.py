import math

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from slm_lab.lib import math_util

each_kind = pytest.mark.parametrize("array", [torch.tensor, np.array])


@each_kind
def test_rescalings_give_worked_values(array):
    v = array([1.0, 3.0, 5.0])
    assert_close(math_util.center_mean(v), array([-2.0, 0.0, 2.0]))
    assert_close(math_util.normalize(v), array([0.0, 0.5, 1.0]))
    assert_close(math_util.standardize(v), array([-1.0, 0.0, 1.0]))
    assert v.tolist() == [1, 3, 5]


@each_kind
@pytest.mark.parametrize("values", [[3.0], [0.1] * 7, [1234.567] * 65])
def test_one_element_or_constant_input_rescales_to_zeros(array, values):
    for rescale in (math_util.standardize, math_util.normalize):
        assert rescale(array(values)).tolist() == [0] * len(values)


def test_symexp_inverts_symlog_and_both_have_slope_one_at_zero():
    x = tensor([-1e6, 1 - math.e, 0, 1e-9, math.e - 1], dtype=torch.float64, requires_grad=True)
    assert math_util.symlog(x)[[1, 2, 4]].tolist() == pytest.approx([-1, 0, 1])
    back = math_util.symexp(math_util.symlog(x))
    assert_close(back, x, rtol=1e-12, atol=0)
    assert_close(torch.autograd.grad(back.sum(), x)[0], torch.ones_like(x))


@each_kind
def test_one_hot_rows_are_of_the_kind_given(array):
    assert_close(math_util.to_one_hot(array([2, 0]), 3), array([[0.0, 0, 1], [1, 0, 0]]))


@pytest.mark.parametrize("index", [-1, 3])
def test_one_hot_refuses_an_index_out_of_range(index):
    with pytest.raises(ValueError, match="must lie in"):
        math_util.to_one_hot([0, index], 3)


@each_kind
def test_packing_puts_time_first_and_unpacking_undoes_it(array):
    flat = array([[i, -i] for i in range(6)])
    packed = math_util.venv_pack(flat, 2)
    assert packed[..., 0].tolist() == [[0, 1], [2, 3], [4, 5]]
    assert_close(math_util.venv_unpack(packed), flat)


def test_shapes_that_cannot_be_packed_or_unpacked_are_refused():
    with pytest.raises(ValueError, match="4 environments"):
        math_util.venv_pack(torch.zeros(6), 4)
    with pytest.raises(ValueError, match="expected shape"):
        math_util.venv_unpack(torch.zeros(6))


def test_dueling_centres_the_advantages_of_each_row():
    advantages = tensor([[1.0, 3.0], [0.0, 8.0]])
    assert math_util.calc_q_value_logits(tensor([[10.0], [20.0]]), advantages).tolist() == [[9, 11], [16, 24]]
    with pytest.raises(ValueError, match="state_value"):
        math_util.calc_q_value_logits(tensor([10.0, 20.0]), advantages)


@pytest.mark.parametrize("u", [-500.0, -30.0, 12.0, 30.0, 500.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_tanh_correction_stays_exact_where_tanh_rounds_to_one(u, dtype):
    pre_tanh = tensor([u], dtype=dtype, requires_grad=True)
    log_prob = math_util.squashed_gaussian_log_prob(pre_tanh.detach(), torch.zeros_like(pre_tanh), pre_tanh)
    assert_close(log_prob, tensor(2 * math.log(math.cosh(u)) - math.log(2 * math.pi) / 2, dtype=dtype))
    assert_close(torch.autograd.grad(log_prob, pre_tanh)[0], 2 * pre_tanh.tanh())
