"""`Scripted`'s rule, from the function or the class that the spec names."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from slm_lab.env.data import locate
from slm_lab.env.keys import arguments_of, as_declared, copy_arguments
from slm_lab.lib.errors import SpecError
from slm_lab.policy.scripted import ScriptedPolicy
from slm_lab.process.failures import describe
from slm_lab.process.user_code import imported_afresh, load_object, switches_for
from slm_lab.spec.model import Spec

_KEY = "agent.algorithm.policy"


def load_rule(spec: Spec) -> ScriptedPolicy:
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
        rule = load_object(keys.policy, spec.folder, _KEY)  # again, since an evaluation has an import of its own
        if not inspect.isclass(rule):
            return partial(rule, **arguments()) if keys.kwargs else rule
        try:
            with switches_for(spec.folder):
                return rule(**arguments())
        except Exception as error:
            raise SpecError(_KEY, f"{keys.policy} could not be made: {describe(error)}") from error

    return ScriptedPolicy(keys.policy, make_rule, takes_info, spec.spaces)


def with_rule(spec: Spec) -> Spec:
    """Checks a spec's rule. A function gets one training environment, since several would share its globals."""
    load_rule(spec).make_rule()
    if spec.env.num_envs == 1 or inspect.isclass(load_object(spec.algorithm.keys.policy, spec.folder, _KEY)):
        return spec
    notice = "A rule that is a function plays one environment, whatever env.num_envs is. A class can play several."
    return replace(spec, env=spec.env.model_copy(update={"num_envs": 1}), notices=(*spec.notices, notice))


def own_globals(spec: Spec) -> AbstractContextManager[None]:
    """Returns a context in which a rule and its environment come from a new import, untouched by earlier episodes."""
    is_registered_as_a_class = spec.source.registered and callable(spec.source.registered.entry_point)
    # Importing the code again may be what opens a second instance of an exclusive environment.
    if not spec.has_rule or spec.exclusive or is_registered_as_a_class:
        return nullcontext()
    return imported_afresh(spec.folder)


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
