"""Write a policy's .c and .h files, once they have passed the check."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from slm_lab.kernel.trace import TraceError, trace
from slm_lab.lib.errors import InputError
from slm_lab.lib.names import action_columns, obs_columns
from slm_lab.policy.draws import UnknownDraw
from slm_lab.report.words import counted
from slm_lab.runs.files import replacing
from slm_lab.trained.c_export.check import Agreement, NoCompiler, check, find_c_compiler
from slm_lab.trained.c_export.decompose import Decomposing
from slm_lab.trained.c_export.header import MARK, Names, header_text
from slm_lab.trained.c_export.operations import NotExpressible
from slm_lab.trained.c_export.program import FLOAT_BYTES, Program, make_program
from slm_lab.trained.c_export.source import source_text
from slm_lab.trained.c_export.step import PolicyStep
from slm_lab.trained.export import GREEDY_INSTEAD, agents_algorithm, not_an_export
from slm_lab.trained.saved import Saved

_STANDARD_HEADERS = (
    "assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdarg stdbool stddef "
    "stdint stdio stdlib string tgmath time wchar wctype"
)


class CExport(NamedTuple):
    paths: list[Path]  # the source and the header
    signature: str
    weights: str  # their name
    weight_bytes: int
    stack_bytes: int
    state_bytes: int
    uniform_size: int  # the random numbers that a call takes, or 0 if it is greedy
    agreement: Agreement | str  # or why there was no check


def export_c(saved: Saved, out: Path, agent: str | None = None, checked: bool = True) -> CExport:
    """Writes `out` and a header beside it. If the policy is refused or the check fails, it writes nothing."""
    paths = [out, out.with_suffix(".h")]
    _refuse_paths(paths)
    spec, algorithm, _, weights = saved.load()
    algorithm, _ = agents_algorithm(spec, algorithm, agent)
    names = Names(out.stem, spec.meta.eval_sample)
    try:
        step = PolicyStep(algorithm, spec.meta.eval_sample)
        obs_names = obs_columns(step.spaces.obs, spec.meta.obs_names)
        step.refuse_what_float32_cannot_hold(obs_names, action_columns(step.spaces.action, spec.meta.action_names))
        program = program_of(step)
        source = source_text(program, names)
    except UnknownDraw as error:
        raise InputError(f"this policy cannot be written as C: {error}. {GREEDY_INSTEAD}") from error
    except (NotExpressible, TraceError) as error:
        raise InputError(f"this policy cannot be written as C: {error}. Try an --out that ends in .pt2.") from error
    header = header_text(spec, weights, step, names, program.weight_bytes, program.stack_bytes)

    agreement: Agreement | str = "--no-check was given"
    if checked:
        agreement = _check(saved, step, out.name, source, header)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(paths[0]) as source_file, replacing(paths[1]) as header_file:
        source_file.write(source.encode())
        header_file.write(header.encode())
    sizes = (program.weight_bytes, program.stack_bytes, FLOAT_BYTES * step.state_size)
    return CExport(paths, names.signature, weights, *sizes, step.uniform_size, agreement)


@torch.no_grad()
def program_of(step: PolicyStep) -> Program:
    def decomposed(*inputs: Tensor) -> list[Tensor]:
        with Decomposing():
            return step(*inputs)

    return make_program(trace(decomposed, step.example()))


def _refuse_paths(paths: list[Path]) -> None:
    source = paths[0]
    if source.suffix != ".c" or not re.fullmatch(r"[\w .+-]+", source.stem, re.ASCII):
        hint = "Use English letters, digits, spaces and _ . + -, and end it in .c"
        raise InputError(f"--out {source} is not a name that every C compiler takes. {hint}")
    if source.stem.lower() in _STANDARD_HEADERS.split():
        raise InputError(
            f"--out {source} would hide the standard C header {source.stem.lower()}.h. Choose another name."
        )
    for path in paths:
        if path.exists() and not _is_an_export(path):
            raise not_an_export(path)


def _is_an_export(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(MARK)) == MARK


def _check(saved: Saved, step: PolicyStep, name: str, source: str, header: str) -> Agreement | str:
    """Checks the texts in a folder of their own."""
    if saved.has_only_logs:
        return "the run has no simulator"
    with tempfile.TemporaryDirectory() as folder:
        try:
            compiler = find_c_compiler(Path(folder))
        except NoCompiler as error:
            return str(error)
        path = Path(folder, name)
        path.write_bytes(source.encode())
        path.with_suffix(".h").write_bytes(header.encode())
        agreement = check(saved.load_to_play(), step, path, compiler)
    return agreement if agreement.actions else f"the agent never acted in {counted(agreement.episodes, 'episode')}"
