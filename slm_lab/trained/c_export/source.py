"""The text of the .c file."""

import re
from collections.abc import Sequence

from slm_lab.kernel.trace import Buffer, Ref
from slm_lab.trained.c_export.header import MARK, Names
from slm_lab.trained.c_export.operations import Statement, copy, literal
from slm_lab.trained.c_export.program import Program

_INPUTS = ("obs", "state", "mask", "uniform")  # a greedy policy lacks the last
_INDENT = "    "
_NUMBERS_PER_LINE = 7
_POSITION = """\
/* Counts a negative index from the end. No index leaves the table. */
static long {prefix}_position(float index, long size)
{{
    if (index < 0.0f) index += (float) size;
    if (index >= (float) size) return size - 1;
    return index > 0.0f ? (long) index : 0;
}}
"""


def source_text(program: Program, names: Names) -> str:
    writer = _Writer(program, names.prefix)
    sections = [MARK, f'#include "{names.stem}.h"\n\n#include <math.h>\n']
    for buffer, name in writer.tables.items():
        sections.append(_table(name, program.constants[buffer].tolist()))
    if any(statement.lookups for statement in program.statements):
        sections.append(_POSITION.format(prefix=names.prefix))
    sections.append("\n".join([names.signature, "{", *_indented(writer.body()), "}\n"]))
    return "\n".join(sections)


def _table(name: str, values: list[float]) -> str:
    numbers = [f"{literal(value)}," for value in values]
    lines = [" ".join(numbers[start : start + _NUMBERS_PER_LINE]) for start in range(0, len(values), _NUMBERS_PER_LINE)]
    return "\n".join([f"static const float {name}[{len(values)}] = {{", *_indented(lines), "};\n"])


def _indented(lines: list[str]) -> list[str]:
    return [line and _INDENT + line for line in lines]


class _Writer:
    """Writes the body of the step function."""

    def __init__(self, program: Program, prefix: str) -> None:
        self.program = program
        self.prefix = prefix
        tables = [buffer for buffer, values in program.constants.items() if values.size > 1]
        self.tables = {buffer: f"{prefix}_w{number}" for number, buffer in enumerate(tables)}
        action = program.outputs[0]
        self.state = program.inputs[1]
        self.action = Ref.fresh(action.shape, action.dtype)
        self.arguments = {ref.buffer: name for ref, name in zip(program.inputs, _INPUTS, strict=False)}
        self.arguments[self.action.buffer] = "action"

    def body(self) -> list[str]:
        action, state, is_valid = self.program.outputs
        lines = []
        for statement in self.program.statements:
            lines += ["", f"/* {statement.name} */", *self._loops(statement)]
        refusal = self._loops(Statement("refusal", self.action, "NAN"))
        lines += ["", f"if ({self._element(is_valid, [])} == 0.0f) {{", *_indented([*refusal, "return;"]), "}"]
        lines += self._loops(copy(self.action, action))
        lines += self._loops(copy(self.state, state))

        words = set(re.findall(r"\w+", "\n".join(lines)))
        counters = sorted(word for word in words if re.fullmatch(r"i\d+", word))
        declarations = [f"float t[{self.program.scratch_size}];"]
        declarations += [f"float {name};" for name in ("total", "best") if name in words]
        declarations += [f"long {name};" for name in counters]
        declarations += [f"(void) {name};" for name in ("obs", "mask") if name not in words]
        return declarations + lines

    def _loops(self, statement: Statement) -> list[str]:
        rank = len(statement.out.shape)
        refs = [statement.out, *statement.operands]
        outer = _merged(statement.out.shape, [ref.strides[:rank] for ref in refs])
        inner = _merged(statement.inner, [ref.strides[rank:] for ref in statement.operands])
        strides = [[steps[i] for _, steps in outer] for i in range(len(refs))]
        for i in range(len(statement.operands)):
            strides[i + 1] += [steps[i] for _, steps in inner]
        out, *operands = map(self._element, refs, strides)
        if statement.lookups:
            moves = [
                f"{self.prefix}_position({operands[lookup.operand]}, {lookup.size}) * {lookup.stride}"
                for lookup in statement.lookups
            ]
            operands[0] = self._element(statement.operands[0], strides[1], moves)

        value = statement.expression.format(*operands)
        lines = []
        if statement.reduction:
            start, step, result = statement.reduction
            place = f"i{len(outer)}" if inner else "0"
            lines = [start, *_nested(inner, len(outer), [step.format(item=value, place=place)])]
            value = result.format(*operands)
        return _nested(outer, 0, [*lines, f"{out} = {value};"])

    def _element(self, ref: Ref, strides: list[int], moves: Sequence[str] = ()) -> str:
        """Returns the C for a ref's element, given its stride in each of the loops around it."""
        buffer = ref.buffer
        if buffer in self.program.constants and buffer not in self.tables:
            return literal(self.program.constants[buffer].item())
        offset = ref.offset + self.program.places.get(buffer, 0)
        terms = [str(offset)] if offset else []
        terms += [f"i{i}" if stride == 1 else f"i{i} * {stride}" for i, stride in enumerate(strides) if stride]
        name = self._name(buffer)
        element = f"{name}[{' + '.join([*terms, *moves]) or 0}]"
        return f"(!mask || {element} ? 1.0f : 0.0f)" if name == "mask" else element

    def _name(self, buffer: Buffer) -> str:
        return self.arguments.get(buffer) or self.tables.get(buffer) or "t"


def _merged(shape: tuple[int, ...], strides: list[tuple[int, ...]]) -> list[tuple[int, list[int]]]:
    """Returns each loop's length, with every ref's stride in it. Dimensions that follow on in memory share a loop."""
    loops: list[tuple[int, list[int]]] = []
    for dim, size in enumerate(shape):
        if size == 1:
            continue
        steps = [of_ref[dim] for of_ref in strides]
        if loops and loops[-1][1] == [step * size for step in steps]:
            size *= loops.pop()[0]
        loops.append((size, steps))
    return loops


def _nested(loops: list[tuple[int, list[int]]], first_counter: int, lines: list[str]) -> list[str]:
    for number, (size, _) in reversed(list(enumerate(loops, first_counter))):
        lines = [f"for (i{number} = 0; i{number} < {size}; i{number}++) {{", *_indented(lines), "}"]
    return lines
