"""Random draws as loops, so that a function which is run many times over needs no Python in between."""

from collections.abc import Sequence

import torch

from slm_lab.kernel.loops import Instruction, Loop, literal
from slm_lab.kernel.trace import AtenCall, Ref, named_arguments

_STATE_BYTES = 5056  # in the layout that cpp/draws.hpp reads
_WORD_RANGE = 1 << 28  # a wider range of whole numbers takes two words for each


def lower_draws(code: Sequence[Instruction]) -> tuple[list[Instruction], dict[torch.Generator, Ref]]:
    """Returns the code with its draws as loops, and where each generator's state must be while the code runs.

    The code comes back unchanged if any call into PyTorch would remain.
    """
    states: dict[torch.Generator, Ref] = {}
    loops: list[Instruction] = []
    for item in code:
        if isinstance(item, AtenCall):
            generator = named_arguments(item.op, item.args, item.kwargs).get("generator") or torch.default_generator
            out = item.results[0]
            body = draw_body(item)
            if not out or not body or len(generator.get_state()) != _STATE_BYTES:
                return list(code), {}
            state = states.setdefault(generator, Ref.fresh((_STATE_BYTES,), torch.uint8))
            item = Loop(f"auto stream = (Generator*) p1; {body}", (out, state), writes=2)
        loops.append(item)
    return loops, states


def draw_body(call: AtenCall) -> str | None:
    """Returns the C++ that makes the call's random draw, or None if the call is not a draw that has a loop."""
    if call.op.namespace != "aten":
        return None
    out = call.results[0]
    if not out or not out.contiguous:
        return None
    name = call.op.overloadpacket.__name__
    arguments = named_arguments(call.op, call.args, call.kwargs)
    assign_each = f"for (long i = 0; i < {out.numel}; i++) p0[i] ="

    def as_float(key: str, default: float) -> str:
        return f"(float) {literal(arguments.get(key, default))}"

    if name == "randint" and out.dtype != torch.bool:
        start = arguments.get("low", 0)
        span = arguments["high"] - start
        if span < _WORD_RANGE:
            return f"{assign_each} (long long) (stream->word() % {span}) + {start};"
    if out.dtype != torch.float32:
        return None
    if name in ("rand", "rand_like", "uniform_"):
        low = as_float("from", 0)
        return f"{assign_each} stream->uniform() * ({as_float('to', 1)} - {low}) + {low};"
    if name in ("randn", "randn_like", "normal_") or (name == "normal" and "size" in arguments):
        return f"stream->normals<{out.numel}>(p0); {assign_each} p0[i] * {as_float('std', 1)} + {as_float('mean', 0)};"
    return None
