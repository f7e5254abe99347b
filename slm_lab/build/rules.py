"""`Scripted`'s rule, from the function or the class that the spec names."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from slm_lab.env.data import locate
from slm_lab.env.keys import arguments_of, as_declared, copy_arguments
from slm_lab.lib.errors import SpecError
from slm_lab.policy.scripted import ScriptedPolicy
from slm_lab.process.failures import describe
from slm_lab.process.user_code import load_afresh, load_object, switches_for
from slm_lab.spec.model import Spec

Loader = Callable[[str, Path, str], Any]
_KEY = "agent.algorithm.policy"


def load_rule(spec: Spec, load: Loader = load_afresh) -> ScriptedPolicy:
    """Returns a policy each of whose rules comes from a new import, so that none sees another's globals."""
    if spec.exclusive:  # importing the code may be what opens the one instance of the environment
        load = load_object
    keys = spec.algorithm.keys
    named = load_object(keys.policy, spec.folder, _KEY)
    called = _called_for_each_action(named, keys.policy)
    takes_info = "info" in arguments_of(called) and (inspect.isclass(named) or "info" not in keys.kwargs)
    types = arguments_of(named)

    def arguments() -> dict[str, Any]:
        kwargs = locate(copy_arguments(keys.kwargs), spec.folder)
        return {key: as_declared(value, types.get(key)) for key, value in kwargs.items()}

    info: dict[str, Any] = {"info": {}} if takes_info else {}
    if inspect.isclass(named):
        _check_call("agent.algorithm.kwargs", f"do not fit {keys.policy}", named, **arguments())
        _check_call(_KEY, f"{keys.policy} cannot be called with an observation", called, None, **info)
    else:
        _check_call("agent.algorithm.kwargs", f"do not fit {keys.policy}", named, None, **info, **arguments())

    def make_rule() -> Any:
        rule = load(keys.policy, spec.folder, _KEY)
        if not inspect.isclass(rule):
            return partial(rule, **arguments()) if keys.kwargs else rule
        try:
            with switches_for(spec.folder):
                return rule(**arguments())
        except Exception as error:
            raise SpecError(_KEY, f"{keys.policy} could not be made: {describe(error)}") from error

    return ScriptedPolicy(keys.policy, make_rule, takes_info, spec.spaces)


def _called_for_each_action(named: Any, name: str) -> Any:
    """Returns a function with the signature that each call of the rule has."""
    if not inspect.isclass(named):
        if not callable(named):
            raise SpecError(_KEY, f"{name} should be a function of the observation, or a class")
        return named
    for base in named.__mro__:
        if "__call__" in vars(base):
            return vars(base)["__call__"].__get__(named)
    raise SpecError(_KEY, f"{name} needs a method __call__(self, obs), which returns the action")


def _check_call(key: str, cause: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise SpecError(key, f"{cause}: {error}") from None
