"""The process that an environment is examined in, and what to make of its answers, its silence or its death."""

import logging
import math
import pickle
import time
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from slm_lab.env import data
from slm_lab.env.checks.examiner import LONG, SHORT, Crowded, Effort, Examiner, Failed, MissingMetric, Patience
from slm_lab.env.contract import BrokenContract
from slm_lab.env.keys import SHAPING, EnvKeys
from slm_lab.env.source import EnvSource
from slm_lab.lib.errors import RunError, SpecError
from slm_lab.lib.spaces import Spaces
from slm_lab.process.child import Child, ChildDied
from slm_lab.process.streams import printable
from slm_lab.process.user_code import describe

logger = logging.getLogger(__name__)
_FEWER_COPIES = {"many": "one_per_process", "one_per_process": "one"}
_opened: set[str] = set()  # in this process
_findings: dict[bytes, Spaces] = {}  # which the trials of a search share


def probe(source: EnvSource, copies: str) -> Spaces:
    """In this process, unless the environment cannot be opened here, or not a second time."""
    if copies in ("auto", "many"):
        try:
            spaces = source.probe()
        except SpecError:
            if source.keys.name not in _opened:
                raise
        else:
            _opened.add(source.keys.name)
            return spaces
    child = Child(f"the first copy of {source.keys.name}", _probe, source)
    try:
        _answers(child, None)
        answer: Spaces | SpecError = child.receive()
    except ChildDied as death:
        raise SpecError("env", str(death)) from None
    finally:
        child.close(patience=2)
    if isinstance(answer, SpecError):
        raise answer
    return answer if copies == "auto" else answer.with_traits(copies=copies)


def examine(source: EnvSource, spaces: Spaces, thorough: bool, find_copies: bool) -> Spaces:
    """Refuses what no run could use. Any other failure is an error in a `thorough` check, and else a warning."""
    keys = EnvKeys.model_construct(**{name: getattr(source.keys, name) for name in SHAPING})
    source = EnvSource(keys, source.folder, source.code, source.registered, metrics=source.metrics)
    if (not source.registered and "__main__:" in keys.name) or any("__main__:" in one.name for one in keys.wrappers):
        return spaces  # a class of the running script is this process's alone
    try:
        question = cloudpickle.dumps((source, spaces.model_dump_json(), thorough, find_copies))
    except (TypeError, pickle.PicklingError):  # and so is an id that was registered with a live object
        return spaces
    if question not in _findings or data.changed(_findings[question].traits.data, source.folder):
        found, failure = _ask(source, spaces, LONG if thorough else SHORT, find_copies)
        if failure:
            text = printable(f"{keys.name} failed in a check with random actions: {failure}")
            if thorough:
                raise SpecError("env", text)
            warnings = found.traits.warnings | {"unchecked": f"{text}. The other checks were not made."}
            return found.with_traits(copies=spaces.traits.copies, warnings=warnings)
        _findings[question] = found
    return _findings[question]


def _ask(source: EnvSource, spaces: Spaces, effort: Effort, find_copies: bool) -> tuple[Spaces, Exception | None]:
    """If copies get in one another's way, it is all asked again with fewer."""
    child = Child(f"the check of {source.keys.name}", _examine, source, spaces, effort, find_copies)
    try:
        found, outcome = _listen(child, spaces)
    finally:
        child.close(patience=0.5)
    if isinstance(outcome, Crowded):
        return _ask(source, spaces.with_traits(copies=_FEWER_COPIES[spaces.traits.copies]), effort, find_copies)
    if isinstance(outcome, SpecError):
        raise outcome
    return found, outcome


def _listen(child: Child, found: Spaces) -> tuple[Spaces, Exception | None]:
    """The latest findings, and what ended the examination. While it opens a further copy, any end is crowding."""
    patience = None
    while not found.traits.examined:
        if not _answers(child, patience):
            return found, Crowded()
        try:
            message = child.receive()
        except ChildDied as death:
            return found, Failed(str(death)) if patience is None else Crowded()
        if isinstance(message, Exception):
            return found, message
        if isinstance(message, Patience):
            patience = message.seconds
        else:
            found = message
    return found, None


def _answers(child: Child, patience: float | None) -> bool:
    deadline = time.monotonic() + (patience or math.inf)
    while not child.connection.poll(1):
        if time.monotonic() > deadline:
            return False
        if patience is None and (news := child.stall()):
            logger.warning("%s %s", child.name, news)
    return True


def _probe(connection: Connection, source: EnvSource) -> None:
    try:
        connection.send(source.probe())
    except SpecError as error:
        connection.send(error)


def _examine(connection: Connection, source: EnvSource, *arguments: Any) -> None:
    try:
        Examiner(connection.send, source, *arguments).run()
    except BrokenContract as error:
        connection.send(SpecError("env.name", str(error)))
    except (Crowded, MissingMetric) as error:
        connection.send(error)
    except (Exception, SystemExit) as error:
        connection.send(Failed(str(error) if isinstance(error, RunError | SpecError) else describe(error)))
