"""What a caller may rely on: the same effects as the plain function, or a refusal."""

import copy
import multiprocessing
import os
from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import spec_of, start
from torch import Tensor, nn
from torch.nn import functional
from torch.testing import assert_close

from slm_lab.kernel import Compiler, TraceError
from slm_lab.kernel.trace import trace
from slm_lab.policy.actor import make_actor
from slm_lab.process.shared_memory import open_shared
from slm_lab.session.drivers.sharing import train_together


def compiled(function):
    return Compiler(enabled=True, strict=True)(function)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Pair(NamedTuple):
    left: Tensor
    right: Tensor


def double(x):
    return x * 2


def test_a_disabled_compiler_returns_the_function_itself():
    assert Compiler()(double) is double


def test_another_batch_size_or_a_strided_view_gives_the_right_answer():
    kernel = compiled(double)
    x = torch.randn(8, 8)
    for view in (x[:4, :4].clone(), x[:4, :4], x[4:, 4:].t(), x[::2, ::2], x[0, :4].expand(4, 4), x[:3, :4], x[:0]):
        assert torch.equal(kernel(view), view * 2)
    assert len(kernel.programs) == 3


def test_float64_is_refused_or_runs_uncompiled(caplog):
    strict = compiled(double)
    lenient = Compiler(enabled=True)(double)
    x = torch.randn(4, 4)
    assert torch.equal(strict(x), lenient(x))
    with pytest.raises(TraceError, match="float64"):
        strict(x.double())
    assert_close(lenient(x.double()), x.double() * 2)
    assert "runs uncompiled" in caplog.text


def test_a_result_is_not_overwritten_by_the_next_call():
    kernel = compiled(double)
    first = kernel(torch.ones(4, 4))
    kernel(torch.zeros(4, 4))
    assert (first == 2).all()


@pytest.mark.parametrize("kind", [Pair._make, tuple, list])
def test_tuples_keep_their_type_in_and_out(kind):
    tensors = (tuple if kind is list else kind)([torch.ones(2), torch.zeros(2)])
    result = compiled(lambda pair: kind([pair[1], pair[0]]))(tensors)
    assert type(result) is type(kind(tensors))
    assert_close(list(result), [tensors[1], tensors[0]])


def test_tracing_leaves_weights_and_generators_untouched():
    weights = torch.ones(20)
    generator = torch.Generator().manual_seed(1)
    states = generator.get_state(), torch.get_rng_state()

    def step(x):
        weights[2:].add_(torch.randn(18, generator=generator) + torch.rand(18, generator=generator))
        return [weights.mul_(functional.dropout(x))]

    assert trace(step, [torch.ones(20)]).calls
    assert (weights == 1).all()
    assert_close((generator.get_state(), torch.get_rng_state()), states)


def test_noise_is_the_stream_that_eager_draws():
    generator = torch.Generator()

    def noise(x):
        torch.rand(3, generator=generator)  # unused, but it moves the stream on
        return (
            torch.rand(5, generator=generator),
            torch.randn(3, generator=generator),
            torch.randn(5, 7, generator=generator),
            torch.randint(9, (4,), generator=generator),
            torch._standard_gamma(x, generator),
            torch.randn_like(x.t()),
            functional.dropout(x),
        )

    def draws(function):
        generator.manual_seed(1)
        torch.manual_seed(2)
        return [function(torch.ones(5, 4)) for _ in range(3)]

    assert_close(draws(compiled(noise)), draws(noise), rtol=0, atol=0)


def resized(x):
    return torch.add(x, x, out=torch.empty(0))


def gradient_of(function):
    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x).square().sum(), x)[0]

    return gradient


FILTER = torch.tensor([1 + 2j, 3 - 1j])
# PyTorch stores the values of neither of these.
NEGATED = FILTER.conj().imag
ZERO = gradient_of(torch.sgn)(torch.ones(3))
UNTRACEABLE = {
    "the gradient of a filter": gradient_of(lambda x: torch.fft.irfft(torch.fft.rfft(x) * FILTER)),
    "a lazy conjugate": lambda x: (torch.complex(x, x).conj() * 1j).real,
    "a lazy negative": lambda x: torch.complex(x, x).conj().imag,
    "a lazy negative from outside": lambda x: x.t() + NEGATED,
    "a lazy zero": gradient_of(lambda x: (x * 2).sgn()),
    "a lazy zero from outside": lambda x: x.clone().copy_(ZERO),
    "one_hot without num_classes": lambda x: functional.one_hot((x > 0).long()),
    "item": lambda x: x * x.sum().item(),
    "a branch": lambda x: x + 1 if x.sum() > 0 else x - 1,
    "a mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "tolist": lambda x: x * x.tolist()[0][0],
    "numpy": lambda x: torch.from_numpy(x.numpy() * 2),
    "asarray": lambda x: torch.from_numpy(np.asarray(x) * 2),
    "a tensor of tensors": lambda x: torch.tensor([x.sum(), x.amax()]),
    "a changed argument": lambda x: x.add_(1),
    "a changed view of an argument": lambda x: x[0].zero_(),
    "an argument changed through data": lambda x: x.data.add_(1),
    "an argument reshaped in place": lambda x: x.t_(),
    "running statistics as arguments": lambda x: functional.batch_norm(x + 1, x[0], x[1], training=True),
    "a resized tensor": resized,
    "a result that is not a tensor": lambda x: {"double": x * 2},
}


@pytest.mark.parametrize("function", UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_what_a_trace_cannot_repeat_is_refused_or_runs_uncompiled_with_one_notice(function, caplog):
    with pytest.raises(TraceError, match="cannot be compiled"):
        compiled(function)(torch.ones(2, 3))
    lenient = Compiler(enabled=True)(function)
    for x in torch.randn(3, 2, 3):
        ours = x.clone()
        theirs = x.clone()
        assert_close((lenient(ours), ours), (function(theirs), theirs))
    assert caplog.text.count("runs uncompiled") == 1


@pytest.mark.parametrize("lazy", [NEGATED[0], ZERO], ids=["negative", "zero"])
def test_an_argument_whose_values_are_not_stored_is_read_rightly(lazy):
    assert_close(compiled(double)(lazy), lazy.clone() * 2)


def test_tensors_on_another_device_are_refused():
    elsewhere = torch.ones(2, device="meta")
    with pytest.raises(TraceError, match="CPU"):
        compiled(double)(elsewhere)
    with pytest.raises(TraceError, match="CPU"):
        compiled(lambda: elsewhere * 2)()


def test_a_step_that_cannot_be_compiled_is_still_taken_only_once():
    count = torch.zeros(())
    Compiler(enabled=True)(lambda: count.add_(1) * count.item())()
    assert count == 1


def test_a_kernel_traced_in_inference_mode_freezes_nothing():
    def function(x):
        return x.t().reshape(-1) + x.t().contiguous().view(-1).cumsum(0) + x.to(torch.int64).flatten()

    kernel = compiled(function)
    x = 5 * torch.randn(2, 3)
    with torch.inference_mode():
        kernel(torch.ones(2, 3))
    assert_close(kernel(x), function(x))


def descent(net):
    def step(x, y):
        loss = (net(x) - y).square().mean()
        gradients = torch.autograd.grad(loss, list(net.parameters()))
        with torch.no_grad():
            for weight, gradient in zip(net.parameters(), gradients, strict=True):
                weight.sub_(gradient, alpha=0.1)
        return loss.detach()

    return step


def test_a_batch_norm_net_trains_and_keeps_statistics_as_in_eager():
    net = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 1))
    twin = copy.deepcopy(net)
    kernel = compiled(descent(net))
    eager = descent(twin)
    for x, y in zip(torch.randn(4, 7, 3), torch.randn(4, 7, 1), strict=True):
        assert_close(kernel(x, y), eager(x, y))
    assert_close(net.state_dict(), twin.state_dict())
    assert net[1].num_batches_tracked == 4


def test_a_gradient_applied_to_shared_weights_is_seen_by_another_process():
    net = nn.Linear(3, 1)
    x = torch.randn(7, 3)
    y = torch.randn(7, 1)
    twin = copy.deepcopy(net)
    kernel = compiled(descent(net.share_memory()))
    kernel(x, y)
    worker = multiprocessing.get_context("fork").Process(target=kernel, args=(x, y), daemon=True)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0
    kernel(x, y)
    for _ in range(3):
        descent(twin)(x, y)
    assert_close(net.state_dict(), twin.state_dict())


def test_weights_moved_to_shared_memory_after_the_build_are_followed():
    weights = torch.zeros(4)
    kernel = compiled(lambda x: weights.add_(x))
    kernel(torch.ones(4))
    weights.share_memory_()
    kernel(torch.ones(4))
    assert (weights == 2).all()


READINGS = {
    "whole": lambda net, x: net.scale * x,
    "through a view": lambda net, x: net.scale.view(2, 2).t() @ x[:2],
    "through data": lambda net, x: net.scale.data * x,
    "in a list": lambda net, x: torch.cat([x, net.scale]),
    "returned as it is": lambda net, x: net.scale,
}
REPLACEMENTS = {
    "data": lambda net, new: setattr(net.scale, "data", new),
    "set_": lambda net, new: net.scale.set_(new),
    "the attribute": lambda net, new: setattr(net, "scale", new),
    "an assigned state dict": lambda net, new: net.load_state_dict({"scale": new}, assign=True),
}


def scaled():
    net = nn.Module()
    net.register_buffer("scale", torch.ones(4))
    return net


@pytest.mark.parametrize("replace", REPLACEMENTS.values(), ids=REPLACEMENTS)
@pytest.mark.parametrize("read", READINGS.values(), ids=READINGS)
def test_a_replaced_tensor_is_followed(read, replace):
    net = scaled()
    x = torch.randn(4)
    kernel = compiled(lambda x: read(net, x))
    kernel(x)
    rows = torch.randn(2, 4)
    for row in range(2):  # the second moves it within one storage
        replace(net, rows[row])
        assert_close(kernel(x), read(net, x))


@pytest.mark.parametrize("replace", [REPLACEMENTS["data"], REPLACEMENTS["the attribute"]], ids=["data", "attribute"])
def test_a_function_that_replaces_its_own_tensor_is_right_until_it_is_refused(replace, caplog):
    def total(net):
        def add(x):
            replace(net, net.scale + x)
            return net.scale * 2

        return add

    strict = compiled(total(scaled()))
    lenient = Compiler(enabled=True)(total(scaled()))
    eager = total(scaled())
    for x in torch.randn(30, 4):
        assert_close(lenient(x), eager(x))
    assert caplog.text.count("runs uncompiled") == 1
    with pytest.raises(TraceError, match="replaced"):
        for x in torch.randn(30, 4):
            strict(x)


def test_views_and_literals_made_on_the_way_cause_no_second_trace():
    net = nn.Linear(3, 1)
    array = np.ones(3, np.float32)
    traces = []

    def step(x, y):
        traces.append(len(x))
        net.last_seen = net.weight.detach()
        x = x * torch.from_numpy(array) + torch.tensor([1.0, 2, 3]) + net.last_seen[0] + net.bias.data
        return descent(net)(x, y)

    kernel = compiled(step)
    for size in (2, 5) * 3:
        kernel(torch.randn(size, 3), torch.randn(size, 1))
    assert traces == [2, 5]


def test_an_actor_built_before_its_weights_are_shared_acts_on_the_shared_ones():
    algorithm = start(spec_of("A3C", "Pendulum-v1", num_workers=0, meta={"compile": True})).algorithm
    obs = np.ones((1, 3), np.float32)
    mask = np.empty(0)
    fd = open_shared()
    early = make_actor(algorithm, algorithm.setup.spaces, 1, None, algorithm.setup.compiler)
    before = early(obs, True, mask).copy()
    train_together(algorithm, fd, "shared")
    os.close(fd)
    algorithm.optimizers[0].weights.add_(0.01)
    assert (
        early(obs, True, mask)
        == make_actor(algorithm, algorithm.setup.spaces, 1, None, algorithm.setup.compiler)(obs, True, mask)
        != before
    )


def test_subnormal_numbers_work_again_after_a_call():
    compiled(double)(torch.ones(4, 4))
    assert torch.tensor(1e-38) / 10 > 0
