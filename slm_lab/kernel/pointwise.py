"""The operations that work on each element by itself."""

import re
from string import Formatter
from typing import Any

import torch

from slm_lab.kernel.loops import Formula, cast, literal
from slm_lab.kernel.trace import Ref, map_nested

# Fields are the argument names of the ATen schema. Comparisons are ordered so that NaN passes through.
POINTWISE = {
    "abs": "{self} <= 0 ? 0 - {self} : {self}",
    "acos": "__builtin_acosf({self})",
    "add": "{self} + {alpha} * {other}",
    "addcdiv": "{self} + {value} * {tensor1} / {tensor2}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "asin": "__builtin_asinf({self})",
    "atan": "__builtin_atanf({self})",
    "atan2": "__builtin_atan2f({self}, {other})",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
    "bitwise_xor": "{self} ^ {other}",
    "ceil": "__builtin_ceilf({self})",
    "clamp": "at_most(at_least({self}, {min}), {max})",
    "clamp_max": "at_most({self}, {max})",
    "clamp_min": "at_least({self}, {min})",
    "clone": "{self}",
    "copy": "{src}",
    "cos": "sine<1>({self})",
    "div": "{self} / {other}",
    "eq": "{self} == {other}",
    "exp": "exponential({self})",
    "expm1": "exponential_minus_one({self})",
    "fill": "{value}",
    "floor": "__builtin_floorf({self})",
    "floor_divide": "floor_quotient({self}, {other})",
    "full": "{fill_value}",
    "full_like": "{fill_value}",
    "ge": "{self} >= {other}",
    "gt": "{self} > {other}",
    "hypot": "__builtin_hypotf({self}, {other})",
    "isnan": "{self} != {self}",
    "le": "{self} <= {other}",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "lerp": "interpolate({self}, {end}, {weight})",
    "log": "logarithm({self})",
    "log1p": "logarithm_of_one_plus({self})",
    "logical_and": "({self} != 0) & ({other} != 0)",
    "logical_not": "{self} == 0",
    "logical_or": "({self} != 0) | ({other} != 0)",
    "logical_xor": "({self} != 0) ^ ({other} != 0)",
    "lt": "{self} < {other}",
    "masked_fill": "{mask} ? {value} : {self}",
    "maximum": "at_least({self}, {other})",
    "minimum": "at_most({self}, {other})",
    "mul": "{self} * {other}",
    "ne": "{self} != {other}",
    "neg": "-{self}",
    "new_full": "{fill_value}",
    "new_ones": "1",
    "new_zeros": "0",
    "ones": "1",
    "ones_like": "1",
    "pow": "power({self}, {exponent})",
    "reciprocal": "1 / {self}",
    "relu": "{self} < 0 ? 0 : {self}",
    "remainder": "modulo({self}, {other})",
    "round": "__builtin_nearbyintf({self})",
    "rsqrt": "1 / __builtin_sqrtf({self})",
    "rsub": "{other} - {alpha} * {self}",
    "scalar_tensor": "{s}",
    "sgn": "({self} > 0) - ({self} < 0)",
    "sigmoid": "logistic({self})",
    "sigmoid_backward": "{grad_output} * {output} * (1 - {output})",
    "sign": "({self} > 0) - ({self} < 0)",
    "silu": "{self} * logistic({self})",
    "silu_backward": "{grad_output} * logistic({self}) * (1 + {self} * (1 - logistic({self})))",
    "sin": "sine<0>({self})",
    "softplus": "{self} * {beta} > {threshold} ? {self} : logarithm_of_one_plus(exponential({self} * {beta})) / {beta}",
    "softplus_backward": "{grad_output} * ({self} * {beta} > {threshold} ? 1 : logistic({self} * {beta}))",
    "sqrt": "__builtin_sqrtf({self})",
    "sub": "{self} - {alpha} * {other}",
    "tan": "__builtin_tanf({self})",
    "tanh": "hyperbolic_tangent({self})",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
    "to_copy": "{self}",
    "trunc": "__builtin_truncf({self})",
    "where": "{condition} ? {self} : {other}",
    "zero": "0",
    "zeros": "0",
    "zeros_like": "0",
}
_NOT_VECTORISED = {"acos", "asin", "atan", "atan2", "floor_divide", "hypot", "pow", "remainder", "tan"}
# These work in their operands' type, not in their result's, even in place.
_COMPARISONS = {"clamp_max", "clamp_min", "eq", "ge", "gt", "le", "lt", "ne"}
_COMPARISONS |= {"isnan", "logical_and", "logical_not", "logical_or", "logical_xor"}
_FLOAT32_CALL = re.compile(r"(?<!at_least)(?<!at_most)(?<=[\w>])\(")
_SIMPLE_POWERS = {2: "{self} * {self}", 3: "{self} * {self} * {self}", 0.5: POINTWISE["sqrt"], -0.5: POINTWISE["rsqrt"]}


def pointwise(name: str, out: Ref, arguments: dict[str, Any]) -> Formula | None:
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
        if isinstance(divisor, Ref) or divisor <= 0:  # dividing by 0, or overflow, would kill the process
            return None
    elif dtype != torch.float32 and _FLOAT32_CALL.search(template):
        return None
    if name == "clamp" and any(isinstance(value, Ref) and value.dtype != dtype for value in values.values()):
        dtype = dtype if dtype.is_floating_point else torch.int64
    refs = [out]
    operands = {}
    for field, value in values.items():
        if isinstance(value, Ref):
            operands[field] = cast(f"{{{len(refs)}}}", dtype)
            refs.append(value.broadcast(out.shape))
        else:
            operands[field] = cast(literal(value), dtype)
    return Formula(template.format(**operands), tuple(refs), vectorises)


def _common_dtype(operands: list[Ref | float]) -> torch.dtype:
    """Returns the dtype in which one or two operands are compared. A scalar does not widen it: as a byte, 300 is 44."""
    blanks = map_nested(lambda ref: torch.empty(ref.shape, dtype=ref.dtype, device="meta"), Ref, operands)
    return torch.result_type(blanks[0], blanks[-1])
