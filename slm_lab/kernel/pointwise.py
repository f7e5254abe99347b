"""The operations that work on each element by itself."""

import re
from string import Formatter
from typing import Any

import torch

from slm_lab.kernel.loops import Formula, Loops, cast, literal
from slm_lab.kernel.trace import Ref, map_nested

_C_FUNCTIONS = ("acos", "asin", "atan", "ceil", "floor", "sqrt", "tan", "trunc")
_ARITHMETIC = {"mul": "*", "div": "/", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# Fields are the argument names of the ATen schema. Comparisons are ordered so that NaN passes through.
POINTWISE = {
    **{name: f"__builtin_{name}f({{self}})" for name in _C_FUNCTIONS},
    **{name: f"{{self}} {symbol} {{other}}" for name, symbol in (_ARITHMETIC | _RELATIONS).items()},
    **dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros"], "0"),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], "1"),
    **dict.fromkeys(["full", "full_like", "new_full"], "{fill_value}"),
    **dict.fromkeys(["clone", "to_copy"], "{self}"),
    **dict.fromkeys(["sgn", "sign"], "({self} > 0) - ({self} < 0)"),
    "abs": "{self} <= 0 ? 0 - {self} : {self}",
    "add": "{self} + {alpha} * {other}",
    "addcdiv": "{self} + {value} * {tensor1} / {tensor2}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "atan2": "__builtin_atan2f({self}, {other})",
    "clamp": "at_most(at_least({self}, {min}), {max})",
    "clamp_max": "at_most({self}, {max})",
    "clamp_min": "at_least({self}, {min})",
    "copy": "{src}",
    "cos": "sine<1>({self})",
    "exp": "exponential({self})",
    "expm1": "exponential_minus_one({self})",
    "fill": "{value}",
    "floor_divide": "floor_quotient({self}, {other})",
    "hypot": "__builtin_hypotf({self}, {other})",
    "isnan": "{self} != {self}",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "lerp": "interpolate({self}, {end}, {weight})",
    "log": "logarithm({self})",
    "log1p": "logarithm_of_one_plus({self})",
    "logical_and": "({self} != 0) & ({other} != 0)",
    "logical_not": "{self} == 0",
    "logical_or": "({self} != 0) | ({other} != 0)",
    "logical_xor": "({self} != 0) ^ ({other} != 0)",
    "masked_fill": "{mask} ? {value} : {self}",
    "maximum": "at_least({self}, {other})",
    "minimum": "at_most({self}, {other})",
    "neg": "-{self}",
    "pow": "power({self}, {exponent})",
    "reciprocal": "1 / {self}",
    "relu": "{self} < 0 ? 0 : {self}",
    "remainder": "modulo({self}, {other})",
    "round": "__builtin_nearbyintf({self})",
    "rsqrt": "1 / __builtin_sqrtf({self})",
    "rsub": "{other} - {alpha} * {self}",
    "scalar_tensor": "{s}",
    "sigmoid": "logistic({self})",
    "sigmoid_backward": "{grad_output} * {output} * (1 - {output})",
    "silu": "{self} * logistic({self})",
    "silu_backward": "{grad_output} * logistic({self}) * (1 + {self} * (1 - logistic({self})))",
    "sin": "sine<0>({self})",
    "softplus": "{self} * {beta} > {threshold} ? {self} : logarithm_of_one_plus(exponential({self} * {beta})) / {beta}",
    "softplus_backward": "{grad_output} * ({self} * {beta} > {threshold} ? 1 : logistic({self} * {beta}))",
    "sub": "{self} - {alpha} * {other}",
    "tanh": "hyperbolic_tangent({self})",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
    "where": "{condition} ? {self} : {other}",
}
_NOT_VECTORISED = {"acos", "asin", "atan", "atan2", "floor_divide", "hypot", "pow", "remainder", "tan"}
# These work in their operands' type, not in their result's, even in place.
_COMPARISONS = {*_RELATIONS, "clamp_max", "clamp_min", "isnan", *(name for name in POINTWISE if "logical" in name)}
_FLOAT32_CALL = re.compile(r"(?<!at_least)(?<!at_most)(?<=[\w>])\(")
_SIMPLE_POWERS = {2: "{self} * {self}", 3: "{self} * {self} * {self}", 0.5: POINTWISE["sqrt"], -0.5: POINTWISE["rsqrt"]}


def pointwise(name: str, out: Ref, arguments: dict[str, Any]) -> Loops | None:
    """Returns the formula of a pointwise operation, or None where PyTorch must do it."""
    rounding_mode = arguments.get("rounding_mode")
    if rounding_mode == "floor":
        name = "floor_divide"
    elif rounding_mode or arguments.get("decimals"):
        return None
    template = POINTWISE[name]
    vectorises = name not in _NOT_VECTORISED
    if name == "pow" and isinstance(arguments["exponent"], int | float) and arguments["exponent"] in _SIMPLE_POWERS:
        template = _SIMPLE_POWERS[arguments["exponent"]]
        vectorises = True
    if name == "clamp" and None in (arguments["min"], arguments["max"]):
        template = POINTWISE["clamp_max" if arguments["min"] is None else "clamp_min"]
    values = {field: arguments[field] for _, field, _, _ in Formatter().parse(template) if field}
    dtype = _common_dtype(list(values.values())) if name in _COMPARISONS else out.dtype
    if name in ("floor_divide", "remainder") and not dtype.is_floating_point:
        divisor = arguments["other"]
        if isinstance(divisor, Ref) or not 0 < divisor <= torch.iinfo(dtype).max:
            return None  # dividing by 0, or overflow, would kill the process
    elif dtype != torch.float32 and _FLOAT32_CALL.search(template):
        return None
    if name == "clamp" and any(isinstance(value, Ref) and value.dtype != dtype for value in values.values()):
        dtype = dtype if dtype.is_floating_point else torch.int64
    refs = [out]
    operands = {}
    for field, value in values.items():
        if isinstance(value, Ref):
            operands[field] = _converted(f"{{{len(refs)}}}", value.dtype, dtype)
            refs.append(value.broadcast(out.shape))
        else:
            operands[field] = cast(literal(value), dtype)
    return [Formula(template.format(**operands), tuple(refs), vectorises)]


def _converted(value: str, source: torch.dtype, dtype: torch.dtype) -> str:
    """Returns a cast. A float becomes a narrow integer by way of a wider one, as in PyTorch, and so wraps around."""
    if source.is_floating_point and not dtype.is_floating_point and dtype != torch.bool:
        wide = "long long" if dtype in (torch.int64, torch.uint8) else "int"
        value = f"truncated<{wide}>({value})"
    return cast(value, dtype)


def _common_dtype(operands: list[Ref | float]) -> torch.dtype:
    """Returns the dtype in which one or two operands are compared. A scalar does not widen it: as a byte, 300 is 44."""
    blanks = map_nested(lambda ref: torch.empty(ref.shape, dtype=ref.dtype, device="meta"), Ref, operands)
    return torch.result_type(blanks[0], blanks[-1])
