"""Checking an environment in a process of its own, so that the run starts as it would have without the check."""

import pickle
from contextlib import suppress

import cloudpickle

from slm_lab.env import data
from slm_lab.env.check.budget import LONG, Budget, count_steps
from slm_lab.env.check.checker import CopiesInterfere, EnvChecker, MissingMetric, StageTimeout
from slm_lab.env.contract import BrokenContract
from slm_lab.env.keys import SHAPING, EnvKeys
from slm_lab.env.make import EnvSource
from slm_lab.lib.errors import LabError, SpecError
from slm_lab.lib.notices import printable
from slm_lab.lib.spaces import Spaces
from slm_lab.process.child import Child, ChildDied, receive_any

_FEWER_COPIES = {"many": "one_per_process", "one_per_process": "one"}
_cache: dict[bytes, Spaces] = {}  # which the trials of a search share


def check_env(source: EnvSource, spaces: Spaces, budget: Budget, find_copies: bool) -> Spaces:
    """Checks an environment, and returns its spaces with the traits that were found.

    An environment that breaks its API raises a `SpecError`. Any other failure is an error in the `LONG` check, and
    otherwise a warning.
    """
    keys = EnvKeys.model_construct(**{name: getattr(source.keys, name) for name in SHAPING})
    source = EnvSource(keys, source.folder, source.code, source.registered, metrics=source.metrics)
    classes = [wrapper.name for wrapper in keys.wrappers] + ([] if source.registered else [keys.name])
    if any("__main__:" in name for name in classes):  # a class of the running script is this process's alone
        return spaces
    try:
        cache_key = cloudpickle.dumps((source, spaces.model_dump_json(), budget, find_copies))
    except (TypeError, pickle.PicklingError):  # and so is an id that was registered with a live object
        return spaces
    if cache_key in _cache and not data.has_changed(_cache[cache_key].traits):
        return _cache[cache_key]

    checked, failure = _check_in_child(source, spaces, budget, find_copies)
    if failure is None:
        _cache[cache_key] = checked
        return checked
    text = printable(f"{keys.name} failed in a check with random actions: {failure}")
    if budget == LONG:
        raise SpecError("env", text)
    warnings = checked.traits.warnings | {"unchecked": f"{text}. The remaining checks were skipped."}
    return checked.with_traits(copies=spaces.traits.copies, warnings=warnings)


def _check_in_child(
    source: EnvSource, spaces: Spaces, budget: Budget, find_copies: bool
) -> tuple[Spaces, LabError | None]:
    """Returns the latest findings, and any error that ended the check. If copies interfere, it tries with fewer."""
    arguments = source, spaces, budget, find_copies and spaces.traits.copies != "one"
    child = Child(f"the check of {source.keys.name}", lambda parent: EnvChecker(parent, *arguments).run())
    latest = spaces
    patience = None  # set while a further copy is open, when silence or death counts as interference
    try:
        with suppress(CopiesInterfere):
            while received := receive_any([child], patience, tell_stalls=patience is None):
                _, message = received
                if isinstance(message, StageTimeout):
                    patience = message.seconds
                else:
                    latest = message.spaces
                    count_steps(message.steps)
                if latest.traits.examined:
                    return latest, None
    except BrokenContract as error:
        raise SpecError("env.name", str(error)) from None
    except MissingMetric:
        raise
    except LabError as error:
        if patience is None or not isinstance(error, ChildDied):
            return latest, error
    finally:
        child.close(patience=0.5)
    return _check_in_child(source, spaces.with_traits(copies=_FEWER_COPIES[spaces.traits.copies]), budget, find_copies)
