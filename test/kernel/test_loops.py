"""Every loop against eager PyTorch. A group of cases shares one build."""

import math
import platform
from functools import cache
from itertools import product
from typing import NamedTuple

import pytest
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from slm_lab.kernel import Compiler
from slm_lab.kernel.decompose import DECOMPOSITIONS
from slm_lab.kernel.lower import FOLDS
from slm_lab.kernel.pointwise import POINTWISE

INF = math.inf
NAN = math.nan
EDGES = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, 2, -2.5, 1e-6, -1e-6, 21, -21, 88.5, -80, 100, -110, 1e8])


class Operands(NamedTuple):
    x: Tensor  # x and y hold every pair of edge values, then ordinary ones
    y: Tensor
    z: Tensor
    i: Tensor
    j: Tensor
    p: Tensor
    q: Tensor
    byte: Tensor
    cube: Tensor
    holes: Tensor  # the cube, with NaN, infinities and ties
    index: Tensor
    matrix: Tensor


def operands(seed):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    def whole(low, high, *shape):
        return torch.randint(low, high, shape, generator=generator)

    x, y = torch.cat([torch.cartesian_prod(EDGES, EDGES), 3 * normal(40, 2)]).roll(seed, 0).t().contiguous()
    n = len(x)
    holes = normal(4, 5, 7).round()
    holes.view(-1)[whole(0, 140, 12)] = torch.tensor([NAN, INF, -INF]).repeat(4)
    holes[seed, 1] = -INF
    integers = whole(-4, 5, n), whole(-4, 5, n), normal(n) > 0, normal(n) > 0, whole(0, 256, n).byte()
    return Operands(x, y, normal(n), *integers, normal(4, 5, 7), holes, whole(0, 4, 4, 5, 7), normal(140, 140))


def gradient(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    weights = y.detach().clamp(-1, 1) + 2  # uneven, or the gradient of a softmax would vanish
    return torch.autograd.grad(y, x, weights)[0]


def written(x, write):
    x = x.clone()
    write(x)
    return x


def each_of(names, call, label):
    return {f"{name} {label}": lambda o, name=name: call(getattr(torch, name), o) for name in names.split()}


COMPARISONS = "eq ne ge gt le lt logical_and logical_or"
FLOATS = {
    **each_of("abs clone exp expm1 isnan log log1p logical_not neg reciprocal", lambda f, o: f(o.x), "of floats"),
    **each_of("relu rsqrt sgn sigmoid sign sqrt tanh ones_like zeros_like", lambda f, o: f(o.x), "of floats"),
    **each_of("add sub rsub mul div pow maximum minimum clamp_min clamp_max", lambda f, o: f(o.x, o.y), "of pairs"),
    **each_of(COMPARISONS, lambda f, o: f(o.x, o.y), "of pairs"),
    **each_of("add rsub mul div clamp_min clamp_max eq lt", lambda f, o: f(o.x, -2.5), "with a number"),
    **each_of("add sub rsub", lambda f, o: f(o.z, o.x, alpha=-3), "with alpha"),
    **each_of("addcmul addcdiv", lambda f, o: f(o.z, o.x, o.y, value=0.5), "with a value"),
    **{f"power {e}": lambda o, e=e: o.x**e for e in (0, 1, 2, 3, -1, 0.5, -0.5, 1.7)},
    **each_of("sin cos tan asin acos atan floor ceil round trunc", lambda f, o: f(o.x), "of floats"),
    **each_of("atan2 hypot remainder floor_divide logical_xor", lambda f, o: f(o.x, o.y), "of pairs"),
    "an angle wrapped": lambda o: (o.z * 8 + math.pi) % (2 * math.pi),
    "float64 on the way": lambda o: (o.z.double() * 1e60 / 1e59).float(),
    "set through a mask": lambda o: written(o.z, lambda x: x.index_put_((o.p,), o.z[0])),
    "rows set through a mask": lambda o: written(o.cube, lambda x: x.__setitem__(o.p[:4], 2.0)),
    "power of a number": lambda o: 0.96**o.x,
    "abs of minus zero": lambda o: 1 / o.x.abs(),
    "infinite and NaN numbers": lambda o: o.x.clamp_min(-INF).masked_fill(o.p, NAN).masked_fill(o.q, INF),
    "clamp by numbers": lambda o: o.x.clamp(-1, 2),
    "clamp above": lambda o: o.x.clamp(max=2),
    "clamp by crossed bounds": lambda o: o.x.clamp(2, -1),
    "clamp by tensors": lambda o: o.z.clamp(o.x, o.y),
    "lerp": lambda o: o.z.lerp(o.z * o.z, o.x.clamp(-2, 2)),
    "lerp of edges": lambda o: o.x.lerp(o.y, 0.25),
    "lerp all the way": lambda o: (o.z * 1e8).lerp(o.z, 1.0),
    "where": lambda o: torch.where(o.p, o.x, o.y),
    "where with a number": lambda o: torch.where(o.p, o.x, -1e30),
    "masked_fill by a tensor": lambda o: o.x.masked_fill(o.p, o.z[3]),
    "leaky_relu": lambda o: functional.leaky_relu(o.x, 0.2),
    "silu": lambda o: functional.silu(o.x),
    "softplus": lambda o: functional.softplus(o.x, beta=2, threshold=5),
    "full": lambda o: torch.full((3, 2), 1.5),
    "full_like": lambda o: torch.full_like(o.cube.mT, -2),
    "ones and zeros": lambda o: torch.cat([torch.ones(2), torch.zeros(3), o.x.new_ones(1), o.x.new_zeros(2)]),
    "new_full": lambda o: o.x.new_full((3,), 2.5),
    "a literal changed in place": lambda o: torch.tensor([1.0, 2.0]).add_(o.z[:2]),
    "broadcast": lambda o: o.cube[:, :1] * o.cube[0, :, 2:3] + o.cube[1, 2, 3],
    "transposed and stepped": lambda o: o.cube.permute(2, 0, 1)[1::2] - o.holes[..., :3].permute(2, 0, 1),
    "empty": lambda o: o.cube[:, :0].exp() + 1,
    "no dimensions": lambda o: o.z[5].exp(),
    "a copying reshape": lambda o: o.cube.mT.reshape(-1),
    "fill a slice": lambda o: written(o.cube, lambda x: x[1:, ::2].fill_(3)),
    "fill from a tensor": lambda o: written(o.cube, lambda x: x[..., 2].fill_(o.z[0])),
    "zero a row": lambda o: written(o.cube, lambda x: x[2].zero_()),
    "copy with broadcast": lambda o: written(o.cube, lambda x: x[1:3].copy_(o.i[:7])),
    "a chain in place": lambda o: written(o.cube, lambda x: x.mT[1].mul_(2).add_(x[2].t()).tanh_().clamp_(max=0.5)),
    "in place on itself": lambda o: written(o.z, lambda x: x.mul_(x)),
}
WHOLE_NUMBERS = {
    **each_of("abs neg sign relu exp sqrt reciprocal sigmoid logical_not isnan", lambda f, o: f(o.i), "of integers"),
    **each_of("add sub mul div maximum minimum bitwise_and bitwise_or", lambda f, o: f(o.i, o.j), "of integers"),
    **each_of("add mul maximum minimum bitwise_and bitwise_or eq lt", lambda f, o: f(o.p, o.q), "of flags"),
    **each_of("add sub mul div maximum gt", lambda f, o: f(o.byte, o.byte[7]), "of bytes"),
    **each_of(f"add mul div maximum {COMPARISONS}", lambda f, o: f(o.i, o.x), "of integers and floats"),
    **each_of("add mul ge eq clamp_min", lambda f, o: f(o.i, 0.5), "of integers and a fraction"),
    **each_of("add mul eq", lambda f, o: f(o.p, 2), "of flags and a number"),
    **{f"{n} in place": lambda o, n=n: getattr(o.i.clone(), f"{n}_")(o.z) for n in COMPARISONS.split()},
    **{
        f"{name} to {dtype}": lambda o, name=name, dtype=dtype: getattr(o, name).to(dtype)
        for name, dtype in product(("i", "p", "byte"), (torch.float32, torch.int64, torch.bool, torch.uint8))
    },
    **{
        f"{name} of bytes and {label}": lambda o, name=name, other=other: getattr(torch, name)(o.byte, other(o))
        for name in ("eq", "ne", "ge", "gt", "le", "lt")
        for label, other in {"300": lambda o: 300, "-1": lambda o: -1, "one integer": lambda o: o.i[0] + 300}.items()
    },
    "bytes and one integer that wraps to 0": lambda o: o.byte.logical_and(o.i[0] * 0 + 256),
    "bytes clamped in place by integers": lambda o: o.byte.clone().clamp_min_(o.i),
    "flags and a number beyond int64": lambda o: o.p.masked_fill(o.q, 2**63) | (o.x == 2**63),
    "flags from a tiny number": lambda o: torch.full_like(o.p, 1e-50),
    "flags with a negative alpha": lambda o: o.p.add(o.q, alpha=-1),
    "floats to flags": lambda o: o.x.bool(),
    "floats to integers": lambda o: (3 * o.z).long(),
    "integers that overflow": lambda o: ((o.i.abs() + 2**62) * 3 > 0) ^ ((o.byte.int() + 1) * 1103515245 < 0),
    "a hash that overflows": lambda o: (o.byte.long() * 6364136223846793005 + 1442695040888963407) % 100,
    **{
        f"edges to {dtype}": lambda o, dtype=dtype: (o.x * o.y * 300).to(dtype)
        for dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
        if platform.machine() == "x86_64"  # PyTorch's own answers are the processor's
    },
    "a constant out of range to integers": lambda o: torch.full_like(o.x, -3.0).byte(),
    "not": lambda o: ~o.p,
    "integers beyond float32": lambda o: (o.i + 2**40) * 3,
    "comparing integers beyond float32": lambda o: o.i + 2**40 > 2**40,
    "where of integers": lambda o: torch.where(o.p, o.i, 7),
    "masked_fill of flags": lambda o: o.p.masked_fill(o.q, True),
    **each_of("remainder floor_divide", lambda f, o: f(o.i, 3), "of integers"),
    "floor division": lambda o: o.i.div(3, rounding_mode="floor"),
    "xor": lambda o: (o.i ^ o.j) + (o.p ^ o.q),
    "integer clamp and power": lambda o: o.i.clamp(max=2) ** 3 + o.j.clamp(-1, 1) + o.j.clamp(min=0) ** 2,
    "narrow integers": lambda o: (o.i.int() * 3 + o.j.short() + (o.i.to(torch.int8) * 100)).long(),
    "pixels": lambda o: o.byte / 255,
}
LAYOUTS = {
    "plain": lambda x: x,
    "permuted": lambda x: x.permute(2, 0, 1),
    "offset": lambda x: x[1:, ::2, 2:],
    "expanded": lambda x: x[:, :1].expand(4, 4, 7),
    "size 1": lambda x: x[1:2, :, 3:4],
}
REDUCTIONS = {
    **{
        f"{name} of {source} {layout} over {dim}": lambda o, name=name, source=source, view=view, dim=dim: getattr(
            view(getattr(o, source)), name
        )(dim, keepdim=dim in (1, (0, 2)))
        for name, source in (
            ("sum", "cube"),
            ("sum", "holes"),
            ("amax", "holes"),
            ("amin", "holes"),
            ("argmax", "holes"),
        )
        for layout, view in LAYOUTS.items()
        for dim in (0, 1, -1, (0, 2), (0, 1, 2))
        if name != "argmax" or isinstance(dim, int)
    },
    **each_of("sum mean amax amin", lambda f, o: f(o.cube), "of everything"),
    **each_of("sum mean amax", lambda f, o: f(o.z[0], 0), "of no dimensions"),
    **each_of("softmax log_softmax", lambda f, o: f(o.holes, -1), "of edges"),
    **each_of("softmax log_softmax", lambda f, o: f(100 * o.cube, 0), "of large logits"),
    **each_of("softmax log_softmax", lambda f, o: f(o.cube.mT, 1).view(-1), "of a transpose, viewed"),
    "mean over two dimensions": lambda o: o.cube.mean((0, -1), keepdim=True),
    "sum of flags as floats": lambda o: o.p.sum(dtype=torch.float32),
    "argmax of integers": lambda o: o.index.argmax(1),
    **each_of("sum amax amin argmin any all", lambda f, o: f(o.index - 3, 1), "of integers"),
    **each_of("sum any all amax", lambda f, o: f(o.holes > -1.5, -1), "of flags"),
    **each_of("any all sum", lambda f, o: f(o.p), "of all flags"),
    **each_of("max min", lambda f, o: f(o.holes, 1).values, "with positions"),
    **each_of("max min", lambda f, o: f(o.holes, -1, keepdim=True).indices, "as positions"),
    **{f"norm {p}": lambda o, p=p: torch.linalg.vector_norm(o.cube, p, dim=-1) for p in (1, 2)},
    "sum of narrow rows": lambda o: o.matrix.view(-1, 2).sum(1) + o.matrix.view(-1, 2).amax(1),
}
INDEXING = {
    **{
        f"{name} {layout} along {dim}": lambda o, call=call, view=view, dim=dim: call(o, view, dim)
        for name, call in {
            "gather": lambda o, view, dim: o.holes.gather(dim, view(o.index)[:4, :4, :4]),
            "gather from": lambda o, view, dim: view(o.cube).gather(
                dim, view(o.index).clamp_max(min(view(o.index).shape) - 1)
            ),
            "index_select": lambda o, view, dim: view(o.cube).index_select(
                dim, o.index[1, :, 2].clamp_max(min(view(o.index).shape) - 1)
            ),
            "scatter_add": lambda o, view, dim: o.cube.scatter_add(dim, view(o.index)[:4, :4, :4], view(o.holes)),
            "cat": lambda o, view, dim: torch.cat([view(o.cube), view(o.holes), view(o.index)], dim),
            "stack": lambda o, view, dim: torch.stack([view(o.cube), view(o.holes)], dim),
        }.items()
        for layout, view in LAYOUTS.items()
        for dim in (0, 1, -1)
    },
    "arange": lambda o: torch.cat([torch.arange(3), torch.arange(-2, 3), torch.arange(9, 0, -4)]),
    **{
        f"one_hot {layout}": lambda o, view=view: functional.one_hot(view(o.index), 5).view(-1)
        for layout, view in LAYOUTS.items()
    },
    "one_hot of no dimensions": lambda o: functional.one_hot(o.index[0, 0, 0], num_classes=4),
    "one_hot of nothing": lambda o: functional.one_hot(o.index[:0], 4),
    "gather integers": lambda o: o.index.gather(1, o.index),
    "scatter_add in place": lambda o: written(o.cube, lambda x: x[1].scatter_add_(0, o.index[0], o.cube[2])),
    "scatter_add to a transpose, viewed": lambda o: o.cube.mT.scatter_add(0, o.index.mT, o.cube.mT).view(-1),
    "cat with empty parts": lambda o: torch.cat([o.cube[:, :0], o.cube, o.z[:0], o.cube[:, :1]], 1),
    "arange of fractions": lambda o: torch.arange(0.5, 3, 0.25),
    "rows of a table": lambda o: o.cube[o.index[0] - 2],
    "cells of a table": lambda o: o.cube[o.index[0, :, :1], o.index[1, 0] - 5],
    "columns of a table": lambda o: o.cube.mT[:, o.index[0, 0].int()],
    "cells written": lambda o: written(o.cube, lambda x: x.__setitem__((torch.arange(4), o.index[0, 0, :4]), o.z[:7])),
    "cells added to": lambda o: written(o.z, lambda x: x.index_put_((o.index[0, 0],), o.z[:7], accumulate=True)),
    "a row copied in": lambda o: written(o.cube, lambda x: x.index_copy_(0, o.index[0, 0, :1], o.holes[:1])),
    "a column copied in": lambda o: written(o.cube, lambda x: x.index_copy_(2, o.index[0, 0, :1], o.holes[..., :1])),
    "scatter": lambda o: o.cube.scatter(1, o.index[:, :1], o.holes),
    "scatter a number": lambda o: o.cube.scatter(2, o.index[..., :2], -1.5),
    "repeat": lambda o: o.cube[0].t().repeat(2, 1, 3),
    "roll": lambda o: o.cube.roll((1, -9, 0), (0, 2, 1)),
    "gather nothing": lambda o: o.cube.gather(1, o.index[:, :0]),
}


def multiply(rows, depth, columns, left, right):
    """Operands are offset views of one matrix: as they lie, transposed, stepped or broadcast."""

    def cut(matrix, layout, height, width):
        if layout == "broadcast":
            return matrix[3:4, 1 : width + 1].expand(height, width)
        return {"plain": matrix, "transposed": matrix.t(), "stepped": matrix[::2, ::2]}[layout][2:, 1:][:height, :width]

    return lambda o: cut(o.matrix, left, rows, depth) @ cut(o.matrix, right, depth, columns)


def after_a_write(o):
    weights = o.matrix[:9, :9].clone()
    once = o.matrix[:7, :9] @ weights.t()
    weights[2].mul_(-3)
    return once @ weights.t()


def large(o):
    return torch.cat([o.matrix.t() if i % 3 else o.matrix for i in range(15)], 1) / torch.arange(20, 2120)


PRODUCTS = {
    **{
        f"{sizes} {layouts}": multiply(*sizes, *layouts)
        for sizes in ((7, 17, 5), (1, 33, 3), (5, 16, 1))
        for layouts in product(("plain", "transposed", "broadcast"), repeat=2)
    },
    "every tile width": multiply(13, 9, 127, "plain", "transposed"),
    "whole tiles": multiply(12, 3, 128, "transposed", "plain"),
    "stepped": multiply(7, 17, 5, "stepped", "stepped"),
    "outer product": multiply(5, 1, 3, "plain", "transposed"),
    "one by one": multiply(1, 1, 1, "plain", "plain"),
    "no rows": multiply(0, 3, 5, "plain", "plain"),
    "edges": lambda o: o.holes[0] @ o.holes[1].t(),
    "edges in dot products": lambda o: o.holes.view(4, 35) @ o.matrix[:3, :35].t(),
    "bias": lambda o: functional.linear(o.cube, o.matrix[:3, :7], o.z[:3]),
    "bias in dot products": lambda o: functional.linear(o.matrix[:2], o.matrix[5:8], o.z[:3]),
    "bias for each row": lambda o: torch.addmm(o.z[:5, None], o.cube[0], o.cube[1].t()),
    "bias of no dimensions": lambda o: torch.addmm(o.z[0], o.cube[0], o.cube[1].t()),
    "bias as a transposed matrix": lambda o: torch.addmm(o.matrix[:5, :5].t(), o.cube[0], o.cube[1].t()),
    "many rows by few columns": multiply(37, 41, 2, "plain", "transposed"),
    "few rows by many columns": multiply(3, 64, 50, "plain", "transposed"),
    "a narrow gradient": multiply(33, 20, 3, "transposed", "plain"),
    "a gradient over a long batch": lambda o: o.matrix.view(-1, 35)[:, :5].t() @ o.matrix.view(-1, 35) / 30,
    "a matrix by a vector": lambda o: o.cube[0] @ o.z[:7],
    "a few large products": lambda o: torch.baddbmm(o.cube.flatten()[:1], (big := o.cube.repeat(1, 9, 5)), big.mT),
    "many products": lambda o: torch.bmm((many := o.cube.repeat(11, 4, 5)), many.mT).bmm(many),
    "a batch of small products": lambda o: torch.bmm(o.cube, o.cube.mT),
    "a transposed operand after it changes": after_a_write,
    "a large matrix, in panels": lambda o: functional.linear(o.matrix[:7], large(o).t(), large(o)[0]),
    "a large transposed matrix": lambda o: large(o)[:7] @ large(o).t(),
}


def convolve(images, weight, channels_last=False, bias=True, **options):
    """The output, and the gradients of the images, the weights and the biases, end to end."""

    def case(o):
        numbers = o.matrix.flatten() / 4
        x = numbers[: math.prod(images)].view(images)
        w = numbers[-math.prod(weight) :].view(weight)
        x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
        inputs = [part.detach().requires_grad_() for part in (x, w, o.z[: weight[0]])[: 2 + bias]]
        y = functional.conv2d(*inputs, **options)
        return torch.cat([part.flatten() for part in (y.detach(), *torch.autograd.grad(y, inputs, y.detach() / 9))])

    return case


CONVOLUTIONS = {
    "several chunks and a part": convolve((3, 4, 10, 11), (17, 4, 3, 2), channels_last=True),
    "whole chunks, strided": convolve((6, 2, 21, 22), (3, 2, 8, 8), stride=4, bias=False),
    "padded and dilated": convolve((2, 3, 7, 9), (5, 3, 2, 3), stride=(1, 2), padding=(3, 1), dilation=(2, 3)),
    "padded above and below": convolve((1, 1, 4, 5), (1, 1, 3, 3), padding=(1, 0)),
    "the weights' gradient alone": lambda o: gradient(
        lambda w: functional.conv2d(o.cube[None], w), o.cube[None, :, :2, :3]
    ),
}


def shifted_sums(o):
    x = o.z.clone()
    x[1:] += 2 * x[:-1]
    x[:-1] *= x[1:] + 1
    return x


def swapped_columns(o):
    x = o.matrix[:, :2].clone()
    first = x[:, 0] * 1
    x[:, 0] = x[:, 1]
    x[:, 1] = first
    return x


def read_before_it_is_overwritten(o):
    scale = o.z[0].clone()
    before = o.x * scale
    scale.add_(5)
    return before + o.y * scale


FUSED = {
    "views that overlap": shifted_sums,
    "interleaved columns": swapped_columns,
    "a number that changes": read_before_it_is_overwritten,
    "a matrix and its transpose": lambda o: (square := o.matrix * 2) + square.t(),
    "a row of its own result": lambda o: (cube := o.cube + 1) * cube[2],
    "narrow rows": lambda o: (o.matrix.view(-1, 2) - o.matrix.view(-1, 2)[:, :1]).exp() > o.z[:2],
    "bytes that wrap in between": lambda o: (o.byte * 3 + 200).float() / 2,
    "more than one loop holds": lambda o: sum(o.z * i for i in range(70)) / 1000,
}
BACKWARD = {
    **each_of("abs exp log relu sigmoid sqrt tanh", lambda f, o: gradient(f, o.x), "backward"),
    **each_of("softmax log_softmax", lambda f, o: gradient(lambda x: f(x, 1), o.cube), "backward"),
    **each_of("sum mean", lambda f, o: gradient(lambda x: f(x, 1), o.cube), "backward"),
    **each_of("maximum minimum mul", lambda f, o: gradient(lambda x: f(x, o.y), o.x), "backward"),
    "leaky_relu": lambda o: gradient(functional.leaky_relu, o.x),
    "silu": lambda o: gradient(functional.silu, o.x),
    "softplus": lambda o: gradient(lambda x: functional.softplus(x, 2, 5), o.x),
    "clamp": lambda o: gradient(lambda x: x.clamp(-1, 1), o.x),
    "select": lambda o: gradient(lambda x: x[:, -2], o.cube),
    "slice": lambda o: gradient(lambda x: x[1:, :, -6::2], o.cube),
    "unbind and stack": lambda o: gradient(lambda x: torch.stack(x.unbind(1)[::2], -1), o.cube),
    "gather": lambda o: gradient(lambda x: x.gather(1, o.index), o.cube),
    "linear, for its input": lambda o: gradient(lambda x: functional.linear(x, o.cube[0], o.z[:5]), o.cube),
    "linear, for its weight": lambda o: gradient(lambda w: functional.linear(o.cube, w, o.z[:5]), o.cube[0]),
    "layer_norm": lambda o: gradient(lambda x: functional.layer_norm(x.mT, (5,), o.z[:5], o.z[5:10]), o.cube),
    "layer_norm, plain": lambda o: gradient(lambda x: functional.layer_norm(x, (5, 7)), o.cube),
    "layer_norm, for its weight": lambda o: gradient(lambda w: functional.layer_norm(o.cube, (7,), w), o.z[:7]),
    "layer_norm, for its bias": lambda o: gradient(
        lambda b: functional.layer_norm(o.cube, (7,), o.z[:7], b), o.z[7:14]
    ),
    "second order": lambda o: gradient(
        lambda x: torch.autograd.grad((x.tanh() * x).sum(), x, create_graph=True)[0], o.cube
    ),
}
LEFT_TO_PYTORCH = {
    "shifts past the width": lambda o: (o.i << o.byte) ^ (o.i >> o.byte),
    "a divisor that wraps around": lambda o: (o.i.int() % (2**32 - 3)).long(),
    "float64": lambda o: o.z.double().exp().float(),
    "division by a tensor of integers": lambda o: o.i % (o.j.abs() + 1),
    "integer not": lambda o: ~o.i,
    "integer product": lambda o: o.index[0] @ o.index[1].t(),
    "a long sum": lambda o: o.z.new_full((2_000_000,), 0.1).sum(),
    **each_of("softmax log_softmax", lambda f, o: f(o.cube[:, :0], 1), "of nothing"),
    "sum of nothing": lambda o: o.cube[:, :0].sum(1),
    "mean of nothing": lambda o: o.cube[:, :0].mean(1),
    "a product of no depth": multiply(3, 0, 5, "plain", "plain"),
    "a scaled product": lambda o: torch.addmm(o.z[:5], o.cube[0], o.cube[1].t(), beta=0.5, alpha=2),
    "a product in place": lambda o: o.matrix[:5, :5].clone().addmm_(o.cube[0], o.cube[1].t()),
    "argmax of everything": lambda o: o.cube.argmax(),
    "gather from no dimensions": lambda o: o.z[0].gather(0, o.i[:3] * 0),
    "two results": lambda o: torch.mul(*o.cube.sort(1)),
    "indices that are not adjacent": lambda o: o.cube[o.index[0, 0], :, o.index[1, 0]],
    "adding through a mask": lambda o: written(o.z, lambda x: x.index_put_((o.p,), o.z[0], accumulate=True)),
    "cat with out": lambda o: torch.cat([o.z[:2], o.z[5:8]], out=torch.zeros(5)),
    "scatter_add with out": lambda o: torch.scatter_add(o.cube, 0, o.index, o.cube, out=torch.zeros(4, 5, 7)),
    "a convolution in groups": convolve((1, 4, 5, 7), (2, 2, 2, 3), groups=2),
}
GROUPS = {
    "floats": FLOATS,
    "whole numbers": WHOLE_NUMBERS,
    "reductions": REDUCTIONS,
    "indexing": INDEXING,
    "products": PRODUCTS,
    "convolutions": CONVOLUTIONS,
    "backward": BACKWARD,
    "fused": FUSED,
    "left to PyTorch": LEFT_TO_PYTORCH,
}
LOWERED = [group for group in GROUPS if group != "left to PyTorch"]


@cache
def compiled(group):
    """Traced on one set of operands and then run on another, so that a value frozen by the trace shows."""
    kernel = Compiler(enabled=True, strict=True)(lambda o: tuple(case(o) for case in GROUPS[group].values()))
    kernel(operands(0))
    [program] = kernel.programs.values()
    return dict(zip(GROUPS[group], kernel(operands(1)), strict=True)), program.torch_calls


@pytest.mark.parametrize("group", GROUPS)
def test_compiled_operations_agree_with_eager(group):
    inputs = operands(1)
    wrong = []
    tolerance = 1e-30 if group in ("floats", "whole numbers") else 1e-5  # sums may cancel
    for name, result in compiled(group)[0].items():
        try:
            torch.testing.assert_close(result, GROUPS[group][name](inputs), rtol=1e-5, atol=tolerance, equal_nan=True)
        except AssertionError as error:
            wrong.append(f"{name}: {error}")
    assert not wrong, "\n\n".join(wrong)


@pytest.mark.parametrize("group", LOWERED)
def test_the_operations_really_run_as_loops(group):
    assert compiled(group)[1] == []


def test_operations_without_a_loop_are_listed():
    assert {"aten.convolution.default", "aten.sort.default"} <= set(compiled("left to PyTorch")[1])


def test_every_table_entry_has_a_case():
    seen = set()

    class Watch(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op)
            return op(*args, **(kwargs or {}))

    inputs = operands(0)
    with Watch():
        for group in LOWERED:
            for case in GROUPS[group].values():
                case(inputs)
    assert DECOMPOSITIONS.keys() - seen == set()
    assert {*POINTWISE, *FOLDS} - {op.overloadpacket.__name__.strip("_") for op in seen} == set()


def test_exponentials_are_accurate_over_their_whole_range():
    def exponentials(x):
        return x.exp(), x.expm1(), x.tanh(), x.sigmoid()

    small = torch.logspace(-30, 0, 2000)
    x = torch.cat([torch.linspace(-86, 88.72, 20_000), small, -small])
    for result, exact in zip(Compiler(True, strict=True)(exponentials)(x), exponentials(x.double()), strict=True):
        torch.testing.assert_close(result.double(), exact, rtol=1e-6, atol=0)


def test_logarithms_and_waves_are_accurate_over_their_whole_range():
    def functions(positive, angle):
        return positive.log(), positive.log1p(), (-positive.clamp_max(0.5)).log1p(), angle.sin(), angle.cos()

    positive = torch.cat([torch.logspace(-37, 38, 10_000), torch.linspace(0.5, 2, 10_000)])
    angle = torch.cat([torch.linspace(-20, 20, 15_000), torch.logspace(-20, 7, 5000)])
    results = Compiler(True, strict=True)(functions)(positive, angle)
    for result, exact in zip(results, functions(positive.double(), angle.double()), strict=True):
        torch.testing.assert_close(result.double(), exact, rtol=1e-6, atol=0)


def test_tanh_reaches_one_and_never_passes_it():
    result = Compiler(True, strict=True)(torch.tanh)(torch.linspace(7, 30, 100_000))
    assert result.max() == result[-1] == 1


def test_exp_is_right_down_to_the_smallest_normal_number_and_then_zero():
    kernel = Compiler(True, strict=True)(torch.exp)
    edge = math.log(torch.finfo().tiny)
    above = torch.linspace(edge + 1e-5, -86, 5000)
    below = torch.linspace(-110, edge - 1e-5, 5000)
    torch.testing.assert_close(kernel(above).double(), above.double().exp(), rtol=1e-6, atol=0)
    assert not kernel(below).any()


@pytest.mark.parametrize("bad", [3, -1])
def test_one_hot_raises_on_a_class_out_of_range(bad):
    kernel = Compiler(enabled=True, strict=True)(lambda classes: functional.one_hot(classes, 3))
    with pytest.raises(RuntimeError, match="out of bounds"):  # while it is traced
        kernel(torch.tensor([0, bad]))
    assert kernel(torch.tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(IndexError):
        kernel(torch.tensor([0, bad]))


def test_an_index_out_of_range_raises_and_the_kernel_still_works():
    def indexed(x, gathered, selected, scattered):
        return x.gather(0, gathered) + x.index_select(0, selected), x.scatter_add(0, scattered, x)

    kernel = Compiler(enabled=True, strict=True)(indexed)
    x = torch.arange(3.0)
    good = torch.tensor([2, 0])
    kernel(x, good, good, good)
    for position, bad in product(range(3), (3, -1)):
        with pytest.raises(IndexError):
            kernel(x, *(torch.tensor([0, bad]) if i == position else good for i in range(3)))
    torch.testing.assert_close(kernel(x, good, good, good), indexed(x, good, good, good))


@pytest.mark.parametrize("bad", [3, -4])
def test_a_table_is_not_read_or_written_out_of_range(bad):
    def indexed(x, read, put):
        return x[read], written(x, lambda x: x.index_put_((put,), x[0] + 1))

    kernel = Compiler(enabled=True, strict=True)(indexed)
    x = torch.arange(3.0)
    good = torch.tensor([-3, 2])
    kernel(x, good, good)
    for indices in ((torch.tensor([0, bad]), good), (good, torch.tensor([0, bad]))):
        with pytest.raises(IndexError):
            kernel(x, *indices)
