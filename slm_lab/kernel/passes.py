"""Changes to a list of loops that leave its results as they are: drop, hoist and fuse."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import gcd

from slm_lab.kernel.loops import Formula, Loop, cast, each
from slm_lab.kernel.trace import Buffer, Ref, Step

Item = Loop | Formula | Step
_MOST_FORMULAS = 64  # in one loop; more would spill its registers
_REACH = 8  # how many loops back a formula looks for one of its shape


def without_dead_loops(code: Sequence[Item], wanted: set[Buffer]) -> list[Item]:
    """Drop loops whose result nothing reads. Calls into PyTorch all stay, since some have hidden effects."""
    kept, wanted = [], set(wanted)
    for item in reversed(code):
        if isinstance(item, Step) or any(ref.buffer.storage is not None or ref.buffer in wanted for ref in _out(item)):
            wanted.update(ref.buffer for ref in item.refs)
            kept.append(item)
    return kept[::-1]


def hoisted(code: Sequence[Item], varying: set[Buffer]) -> tuple[list[Item], list[Item]]:
    """Of code that runs again and again: what needs to run only once, such as transposing weights, and the rest."""
    memory = _memories(code)
    writers = Counter(memory[ref.buffer] for item in code for ref in _out(item))
    fixed = {buffer for buffer in memory if buffer.storage is not None and not writers[memory[buffer]]}
    once: list[Item] = []
    rest: list[Item] = []
    for item in code:
        made = {ref.buffer for ref in _out(item)}
        is_own = all(buffer.storage is None and buffer not in varying and writers[buffer] == 1 for buffer in made)
        if is_own and not isinstance(item, Step) and all(ref.buffer in fixed for ref in item.refs[item.writes :]):
            fixed |= made
            once.append(item)
        else:
            rest.append(item)
    return once, rest


def fused(code: Sequence[Item], kept: set[Buffer]) -> list[Loop | Step]:
    """Formulas of one shape share a loop, and what they alone use, unless it must be `kept`, stays in registers."""
    memory, groups = _memories(code), [_Group(())]  # the first gathers numbers that depend on no loop
    last_write: defaultdict[Buffer, int] = defaultdict(int)
    last_use: defaultdict[Buffer, int] = defaultdict(int)
    for item in code:
        written, used = ([memory[ref.buffer] for ref in refs] for refs in (_out(item), item.refs))
        after = max([0, *(last_use[one] for one in written), *(last_write[one] for one in used)])
        place = None
        if isinstance(item, Formula):
            item = _in_memory_order(item)
            recent = range(len(groups) - 1, max(after, len(groups) - _REACH), -1)
            place = next((i for i in (after, *recent) if groups[i].takes(item, memory)), None)
        if place is None:
            place = len(groups)
            groups.append(_Group(item.refs[0].shape if isinstance(item, Formula) else None))
        groups[place].items.append(item)
        for one in used:
            last_use[one] = max(last_use[one], place)
        last_write.update(dict.fromkeys(written, place))
    users = Counter(buffer for group in groups for buffer in {ref.buffer for one in group.items for ref in one.refs})
    private = {buffer for buffer, count in users.items() if count == 1 and buffer.storage is None} - kept
    return [loop for group in groups if group.items for loop in group.finish(private)]


@dataclass
class _Group:
    shape: tuple[int, ...] | None  # of its formulas; None for any other item, which stands alone
    items: list[Item] = field(default_factory=list)

    def takes(self, formula: Formula, memory: dict[Buffer, Buffer]) -> bool:
        """Two formulas may share a loop if, wherever one writes what the other uses, both are at one position."""
        if self.shape != formula.refs[0].shape or len(self.items) >= _MOST_FORMULAS:
            return False
        for other in self.items:
            if self.shape and isinstance(other, Formula) and other.vectorises != formula.vectorises:
                return False
            for out, refs in ((formula.refs[0], other.refs), (other.refs[0], formula.refs)):
                if any(
                    memory[ref.buffer] is memory[out.buffer] and ref != out and not _apart(ref, out) for ref in refs
                ):
                    return False
        return True

    def finish(self, private: set[Buffer]) -> list[Loop | Step]:
        formulas = [item for item in self.items if isinstance(item, Formula)]
        if not formulas:
            return [item for item in self.items if not isinstance(item, Formula)]
        stored = list(dict.fromkeys(one.refs[0] for one in formulas if one.refs[0].buffer not in private))
        refs, lines = {ref: i for i, ref in enumerate(stored)}, list[str]()
        names: dict[Ref, str] = {}

        def define(ref: Ref, value: str) -> None:
            names[ref] = f"v{len(lines)}"
            lines.append(f"auto {names[ref]} = {value};")

        for formula in formulas:  # every operand is loaded before any branch, or the loop would not vectorise
            out, *operands = formula.refs
            for ref in (ref for ref in operands if ref not in names):
                define(ref, f"{{{refs.setdefault(ref, len(refs))}}}")
            define(out, cast(formula.expression.format(None, *map(names.get, operands)), out.dtype))
        lines += [f"{{{refs[ref]}}} = {names[ref]};" for ref in stored]
        return [each(" ".join(lines), list(refs), formulas[0].vectorises, len(stored))] if stored else []


def _out(item: Item) -> Sequence[Ref]:
    return item.refs[: item.writes]


def _in_memory_order(formula: Formula) -> Formula:
    """Without dimensions of 1, and with the result's longest stride first, so that like views have equal refs."""
    out = formula.refs[0]
    dims = sorted((d for d, size in enumerate(out.shape) if size > 1), key=lambda d: -out.strides[d])
    return replace(formula, refs=tuple(ref.permute(dims) for ref in formula.refs))


def _apart(first: Ref, second: Ref) -> bool:
    """Whether two views surely share no element: they lie end to end, or are interleaved as columns are."""
    if first.buffer is not second.buffer or first.dtype != second.dtype:
        return False
    low, high = sorted((first, second), key=lambda ref: ref.offset)
    gap, step = high.offset - low.offset, gcd(*first.strides, *second.strides)
    extent = sum((size - 1) * stride for size, stride in zip(low.shape, low.strides, strict=True))
    return gap > extent or bool(step and gap % step)


def _memories(code: Iterable[Item]) -> dict[Buffer, Buffer]:
    """One buffer for all that overlap, as two tensors made from one NumPy array do."""
    memory = {ref.buffer: ref.buffer for item in code for ref in item.refs}
    lasting = [(buffer.storage.data_ptr(), buffer) for buffer in memory if buffer.storage is not None]
    end, owner = 0, None
    for start, buffer in sorted(lasting, key=lambda pair: pair[0]):
        memory[buffer] = owner = owner if owner and start < end else buffer
        end = max(end, start + buffer.nbytes)
    return memory
