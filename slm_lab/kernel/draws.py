"""Random draws as loops, so that a function which is run many times over needs no Python in between."""

from collections.abc import Sequence

import torch

from slm_lab.kernel.loops import Loop
from slm_lab.kernel.passes import Item
from slm_lab.kernel.pointwise import literal
from slm_lab.kernel.trace import Ref, Step, named_arguments

_STATE_BYTES = 5056  # in the layout that cpp/draws.hpp reads
_WORD_RANGE = 1 << 28  # a wider range of whole numbers takes two words for each


def with_draws(code: Sequence[Item]) -> tuple[list[Item], dict[torch.Generator, Ref]]:
    """The code, and where each generator's state must be while it runs. It is unchanged if any call would remain."""
    states: dict[torch.Generator, Ref] = {}
    loops: list[Item] = []
    for item in code:
        if isinstance(item, Step):
            given = named_arguments(item.op, item.args, item.kwargs)
            generator, out = given.get("generator") or torch.default_generator, item.results[0]
            if not out or not (body := draw_of(item)) or len(generator.get_state()) != _STATE_BYTES:
                return list(code), {}
            if generator not in states:
                states[generator] = Ref.fresh((_STATE_BYTES,), torch.uint8)
            item = Loop(f"auto stream = (Generator*) p1; {body}", (out, states[generator]), writes=2)
        loops.append(item)
    return loops, states


def draw_of(step: Step) -> str | None:
    """The body of its loop, if it is a draw that has one."""
    if step.op.namespace != "aten" or not (out := step.results[0]) or not out.contiguous:
        return None
    name, given = step.op.overloadpacket.__name__, named_arguments(step.op, step.args, step.kwargs)
    each = f"for (long i = 0; i < {out.numel}; i++) p0[i] ="
    if name == "randint" and (span := given["high"] - given.get("low", 0)) < _WORD_RANGE and out.dtype != torch.bool:
        return f"{each} (long long) (stream->word() % {span}) + {given.get('low', 0)};"
    if out.dtype != torch.float32:
        return None
    if name in ("rand", "rand_like", "uniform_"):
        low, high = (f"(float) {literal(given.get(key, end))}" for key, end in (("from", 0), ("to", 1)))
        return f"{each} stream->uniform() * ({high} - {low}) + {low};"
    if name in ("randn", "randn_like", "normal_") or (name == "normal" and "size" in given):
        mean, deviation = (f"(float) {literal(given.get(key, usual))}" for key, usual in (("mean", 0), ("std", 1)))
        return f"stream->normals<{out.numel}>(p0); {each} p0[i] * {deviation} + {mean};"
    return None
