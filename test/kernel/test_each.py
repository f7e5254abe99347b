"""A step run on many rows in one call has the effects of a Python loop."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from slm_lab.kernel import Compiler, each


def compiled(function):
    return Compiler(enabled=True, strict=True)(function)


def calls_of(kernel):
    [program] = kernel.programs.values()
    return program.torch_calls


@pytest.mark.parametrize("through", [torch.clone, lambda x: x.cumsum(0) - x[0] * torch.tensor([0, 1])])
@pytest.mark.parametrize("make", [compiled, lambda function: function])
def test_it_takes_each_row_in_turn_and_stops_above_a_limit(make, through):
    total = torch.zeros(2)
    step = make(lambda row, scale: total.mul_(scale).add_(through(row)).sum())
    rows = torch.arange(12.0).view(2, 6).t()
    scales = torch.tensor([1, 1, 2, 1, 0, 1])
    assert each(step, rows, scales) == (6, 30)
    assert total.tolist() == [9, 21]
    total.zero_()
    assert each(step, rows[:5], scales[:5], stop_above=14) == (3, 38)


DRAWS = {
    "uniform": lambda g: torch.rand(5, 3, generator=g),
    "uniform in a range": lambda g: torch.empty(700).uniform_(-2, 3, generator=g),
    "whole": lambda g: torch.randint(-3, 9, (7,), generator=g),
    **{f"{n} normal": lambda g, n=n: torch.randn(n, generator=g) for n in (1, 2, 15, 16, 17, 48, 100)},
    "scaled normal": lambda g: torch.normal(2.0, 0.5, (3,), generator=g),
    "from the global stream": lambda g: torch.rand(2) + torch.randn_like(torch.zeros(2)),
}


def test_its_draws_are_pytorchs_own_and_leave_the_streams_where_pytorch_does():
    generator = torch.Generator()
    seen = {}

    def step(row):
        for name, draw in DRAWS.items():
            drawn = draw(generator)
            seen.setdefault(name, torch.zeros(9, *drawn.shape)).index_copy_(0, row[None], drawn[None].float())

    def run(function):
        generator.manual_seed(1)
        torch.manual_seed(2)
        for rows in torch.arange(9).split(4):
            each(function, rows)
        after = [draw(generator) for draw in DRAWS.values()]
        return {name: drawn.clone() for name, drawn in seen.items()}, after

    kernel = compiled(step)
    eager, eager_after = run(step)
    ours, after = run(kernel)
    assert calls_of(kernel) == []
    assert_close(ours, eager, rtol=0, atol=1e-5)
    assert torch.equal(ours["uniform"], eager["uniform"])
    assert_close(after, eager_after, rtol=0, atol=0)


def test_a_draw_without_a_loop_leaves_all_of_them_to_pytorch():
    generator = torch.Generator()
    total = torch.zeros(3)

    def step(row):
        total.add_(torch.rand(3, generator=generator) * torch.randperm(3, generator=generator) * row)

    def run(function):
        generator.manual_seed(1)
        each(function, total.zero_().new_ones(5))
        return total.clone()

    kernel = compiled(step)
    assert_close(run(kernel), run(step))
    assert len(calls_of(kernel)) == 2


def test_what_is_done_once_for_all_rows_is_done_again_at_the_next_call():
    weights = torch.randn(20, 20)
    total = torch.zeros(8, 20)
    kernel = compiled(lambda x: total.add_(x @ (2 * weights).t()))
    rows = torch.randn(3, 8, 20)
    for _ in range(2):
        weights.normal_()
        total.zero_()
        each(kernel, rows)
        assert_close(total, rows.sum(0) @ (2 * weights).t(), rtol=1e-4, atol=1e-4)


def test_two_tensors_on_one_array_are_known_to_be_one():
    array = np.zeros(4, np.float32)
    written = torch.from_numpy(array)
    read = torch.from_numpy(array[1:])
    total = torch.zeros(3)

    def step(row):
        written.add_(row)
        total.add_(read * 2)

    each(compiled(step), torch.ones(3))
    assert total.tolist() == [12] * 3


def test_a_bad_index_in_a_later_row_raises():
    table = torch.zeros(3)
    with pytest.raises(IndexError):
        each(compiled(lambda i: table.index_select(0, i[None])), torch.tensor([0, 1, 3]))
