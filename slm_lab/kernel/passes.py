"""Changes to a list of loops that leave its results as they are: drop, hoist, fuse and unsplit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import gcd

from slm_lab.kernel.loops import Formula, Instruction, Loop, cast, elementwise, memory_order
from slm_lab.kernel.trace import AtenCall, Buffer, Ref

_MOST_FORMULAS = 64  # in one loop; more would spill its registers
_REACH = 8  # how many loops back a formula looks for one of its shape
_LEAST_SHARED = 1 << 22  # multiply-adds in a program's split loops, below which waking threads costs what they save


def drop_dead_loops(code: Sequence[Instruction], wanted: set[Buffer]) -> list[Instruction]:
    """Drops loops whose result nothing reads. Calls into PyTorch all stay, since some have hidden effects."""
    kept = []
    wanted = set(wanted)
    for item in reversed(code):
        is_needed = any(buffer.storage is not None or buffer in wanted for buffer in written_buffers(item))
        if is_needed or isinstance(item, AtenCall):
            wanted.update(ref.buffer for ref in item.refs)
            kept.append(item)
    return kept[::-1]


def hoist(code: Sequence[Instruction], varying: set[Buffer]) -> tuple[list[Instruction], list[Instruction]]:
    """Splits code that runs many times into what needs to run only once, such as transposing weights, and the rest."""
    memory = _memory_owners(code)
    writers = Counter(memory[buffer] for item in code for buffer in written_buffers(item))
    constant = {buffer for buffer in memory if buffer.storage is not None and not writers[memory[buffer]]}
    once: list[Instruction] = []
    rest: list[Instruction] = []
    for item in code:
        outputs = written_buffers(item)
        is_sole_writer = all(out.storage is None and out not in varying and writers[out] == 1 for out in outputs)
        reads_constants = all(ref.buffer in constant for ref in item.refs[item.writes :])
        if is_sole_writer and reads_constants and not isinstance(item, AtenCall):
            constant.update(outputs)
            once.append(item)
        else:
            rest.append(item)
    return once, rest


def fuse(code: Sequence[Instruction], kept: set[Buffer]) -> list[Loop | AtenCall]:
    """Merges formulas of one shape into loops. A buffer that only one loop uses stays in registers, unless `kept`."""
    memory = _memory_owners(code)
    fusions = [_Fusion(())]  # the first gathers scalars that depend on no loop
    last_write: defaultdict[Buffer, int] = defaultdict(int)
    last_use: defaultdict[Buffer, int] = defaultdict(int)
    for item in code:
        written = [memory[buffer] for buffer in written_buffers(item)]
        used = [memory[ref.buffer] for ref in item.refs]
        earliest = max([0, *(last_use[buffer] for buffer in written), *(last_write[buffer] for buffer in used)])
        place = len(fusions)
        shape = None
        if isinstance(item, Formula):
            item = _in_memory_order(item)
            shape = item.refs[0].shape
            recent = range(len(fusions) - 1, max(earliest, len(fusions) - _REACH), -1)
            place = next((i for i in (earliest, *recent) if fusions[i].accepts(item, memory)), place)
        if place == len(fusions):
            fusions.append(_Fusion(shape))
        fusions[place].items.append(item)
        for buffer in used:
            last_use[buffer] = max(last_use[buffer], place)
        last_write.update(dict.fromkeys(written, place))
    users: Counter[Buffer] = Counter()
    for fusion in fusions:
        users.update({ref.buffer for item in fusion.items for ref in item.refs})
    private = {buffer for buffer, count in users.items() if count == 1 and buffer.storage is None} - kept
    return [loop for fusion in fusions for loop in fusion.finish(private, memory)]


def unsplit_if_small(code: list[Loop | AtenCall]) -> list[Loop | AtenCall]:
    """Returns the code for one thread alone, unless it has enough work to share."""
    if sum(item.split.work for item in code if isinstance(item, Loop) and item.split) >= _LEAST_SHARED:
        return code
    return [replace(item, split=None) if isinstance(item, Loop) and item.split else item for item in code]


@dataclass
class _Fusion:
    """Formulas that will share one loop, or any other instruction by itself."""

    shape: tuple[int, ...] | None  # of the formulas; None for any other instruction
    items: list[Instruction] = field(default_factory=list)

    def accepts(self, formula: Formula, memory: dict[Buffer, Buffer]) -> bool:
        if self.shape != formula.refs[0].shape or len(self.items) >= _MOST_FORMULAS:
            return False
        for other in self.items:
            if self.shape and isinstance(other, Formula) and other.vectorises != formula.vectorises:
                return False
            if _conflicts(formula.refs[0], other.refs, memory) or _conflicts(other.refs[0], formula.refs, memory):
                return False
        return True

    def finish(self, private: set[Buffer], memory: dict[Buffer, Buffer]) -> list[Loop | AtenCall]:
        """Returns the one instruction that the items become, or nothing if they write only `private` buffers."""
        formulas = [item for item in self.items if isinstance(item, Formula)]
        if not formulas:
            return [item for item in self.items if not isinstance(item, Formula)]
        outputs = dict.fromkeys(formula.refs[0] for formula in formulas)
        stored = [ref for ref in outputs if ref.buffer not in private]
        if not stored:
            return []
        positions = {ref: i for i, ref in enumerate(stored)}  # among the loop's refs
        variables: dict[Ref, str] = {}
        lines: list[str] = []

        def define(ref: Ref, value: str) -> None:
            variables[ref] = f"v{len(lines)}"
            lines.append(f"auto {variables[ref]} = {value};")

        for formula in formulas:  # every operand is loaded before any branch, or the loop would not vectorise
            out, *operands = formula.refs
            for ref in operands:
                if ref not in variables:
                    positions.setdefault(ref, len(positions))
                    define(ref, f"{{{positions[ref]}}}")
            define(out, cast(formula.expression.format(None, *map(variables.get, operands)), out.dtype))
        lines += [f"{{{positions[ref]}}} = {variables[ref]};" for ref in stored]
        in_any_order = not any(_overlaps_itself(out) or _conflicts(out, list(positions), memory) for out in stored)
        work = 2 * (len(positions) + len(formulas)) if in_any_order else 0
        return [elementwise(" ".join(lines), list(positions), formulas[0].vectorises, len(stored), work)]


def written_buffers(item: Instruction) -> list[Buffer]:
    return [ref.buffer for ref in item.refs[: item.writes]]


def _in_memory_order(formula: Formula) -> Formula:
    """Returns the formula with its dimensions in its result's memory order, so that like views have equal refs."""
    dims = memory_order(formula.refs[0])
    return replace(formula, refs=tuple(ref.permute(dims) for ref in formula.refs))


def _conflicts(out: Ref, refs: Sequence[Ref], memory: dict[Buffer, Buffer]) -> bool:
    """Returns whether a ref may use an element of `out` at another position of the loop than the one that writes it."""
    return any(memory[ref.buffer] is memory[out.buffer] and ref != out and not _disjoint(ref, out) for ref in refs)


def _overlaps_itself(ref: Ref) -> bool:
    """Returns whether two positions of a view may be one element, as in the windows of `unfold`."""
    extent = 0
    for dim in reversed(memory_order(ref)):
        if ref.strides[dim] <= extent:
            return True
        extent += (ref.shape[dim] - 1) * ref.strides[dim]
    return False


def _disjoint(first: Ref, second: Ref) -> bool:
    """Returns whether two views surely share no element: they lie end to end, or are interleaved as columns are."""
    if first.buffer is not second.buffer or first.dtype != second.dtype:
        return False
    low, high = sorted((first, second), key=lambda ref: ref.offset)
    gap = high.offset - low.offset
    spacing = gcd(*first.strides, *second.strides)
    extent = sum((size - 1) * stride for size, stride in zip(low.shape, low.strides, strict=True))
    return gap > extent or bool(spacing and gap % spacing)


def _memory_owners(code: Iterable[Instruction]) -> dict[Buffer, Buffer]:
    """Maps each buffer to the first of those that it overlaps, as two tensors made from one NumPy array do."""
    memory = {ref.buffer: ref.buffer for item in code for ref in item.refs}
    starts = {buffer: buffer.storage.data_ptr() for buffer in memory if buffer.storage is not None}
    owner = None
    end = 0
    for buffer in sorted(starts, key=starts.__getitem__):
        if owner is None or starts[buffer] >= end:
            owner = buffer
        memory[buffer] = owner
        end = max(end, starts[buffer] + buffer.nbytes)
    return memory
