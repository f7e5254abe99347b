"""The user's code behind a task, so that runs on either side of an edit to a reward are not taken for alike."""

import ast
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

from slm_lab.lib.tasks import task_of
from slm_lab.report.records import TrialRecord
from slm_lab.runs.kept_data import opponent_copy

_PICKLED = "python_objects"  # a script's classes, whose text holds the agent's too


class _Statement(NamedTuple):
    defines: frozenset[str]  # empty if it does more than give names their values
    uses: frozenset[str]  # names, attributes and modules
    code: str  # empty for an import


def task_code(trial: TrialRecord, agent_side: Collection[str]) -> frozenset[str]:
    """Returns the top-level statements that the scored environment and its wrappers can reach in a run's kept files.

    Comments, docstrings and whatever only the agent uses are left out. The set is empty for a library's environment.
    """
    task = task_of(trial.scored_env, agent_side)
    return code_behind(trial, [task["name"] or "", *(wrapper["name"] for wrapper in task["wrappers"])])


def code_behind(trial: TrialRecord, references: Collection[str]) -> frozenset[str]:
    """Returns the top-level statements that some `file.py:name` references can reach in a run's kept files."""
    names: set[str] = set()
    for reference in references:
        module, _, name = reference.rpartition(":")
        if module:
            names |= {name, *PurePath(module).name.removesuffix(".py").split(".")}
    files = list(trial.folder.code.rglob("*.py")) if names else []
    copies = [opponent_copy(trial.folder.code, opponent) for opponent in _all_opponents(trial)]
    files = [path for path in files if not any(map(path.is_relative_to, copies))]  # those are other runs' code
    reached: set[_Statement] = set()
    while True:
        texts = [path.read_bytes() for path in files if _module_of(path) in names - {_PICKLED}]
        statements = {statement for text in texts for statement in _statements(text)}
        new = {statement for statement in statements - reached if statement.defines & names or not statement.defines}
        if not new:
            return frozenset(statement.code for statement in reached if statement.code)
        reached |= new
        names.update(*(statement.uses for statement in new))


def _all_opponents(trial: TrialRecord) -> list[str]:
    return list(filter(None, [*trial.opponents.values(), trial.setting("agent.opponent")]))


def _module_of(path: Path) -> str:
    return path.parent.name if path.stem == "__init__" else path.stem


@lru_cache(maxsize=256)
def _statements(text: bytes) -> list[_Statement]:
    try:
        module = _WithoutDocstrings().visit(ast.parse(text))
    except (SyntaxError, ValueError):  # so it was never imported
        return []
    statements = []
    for node in module.body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            continue
        code = "" if isinstance(node, ast.Import | ast.ImportFrom) else ast.dump(node)
        statements.append(_Statement(frozenset(_defined_by(node)), frozenset(_used_by(node)), code))
    return statements


def _defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign) and all(isinstance(target, ast.Name) for target in node.targets):
        return [ast.unparse(target) for target in node.targets]
    return []


def _used_by(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.ImportFrom(module=str(name)):
                yield from name.split(".")
            case ast.Constant(value=str(text)) if ":" in text:  # an entry point
                yield from text.replace(":", ".").split(".")
            case ast.alias(name=name, asname=asname) if asname or "." in name:
                yield from name.split(".")


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
