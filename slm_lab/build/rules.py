"""`Scripted`'s rule, from the function or the class that the spec names."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from slm_lab.env.data import locate
from slm_lab.env.keys import arguments_of, as_declared, copy_arguments
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import Spaces
from slm_lab.policy.scripted import ScriptedPolicy
from slm_lab.process.failures import describe
from slm_lab.process.user_code import imported_afresh, load_object, switches_for
from slm_lab.spec.model import Spec

_KEY = "agent.algorithm.policy"


def load_rule(spec: Spec) -> ScriptedPolicy:
    """Returns the rule-based policy that `agent.algorithm.policy` names."""
    keys = spec.algorithm.keys
    return rule_named(keys.policy, keys.kwargs, spec.folder, spec.spaces)


def rule_named(name: str, written: dict[str, Any], folder: Path, spaces: Spaces, key: str = _KEY) -> ScriptedPolicy:
    """Returns the policy of a function or a class, whose further arguments are `written`. Errors name `key`."""
    named = load_object(name, folder, key)
    called = _called_for_each_action(named, name, key)
    takes_info = "info" in arguments_of(called) and (inspect.isclass(named) or "info" not in written)
    types = arguments_of(named)
    misfit = ("agent.algorithm.kwargs", f"do not fit {name}")
    if key != _KEY:  # an opponent, which has no `kwargs`
        misfit = (key, f"{name} cannot be called")

    def arguments() -> dict[str, Any]:
        kwargs = locate(copy_arguments(written), folder)
        return {label: as_declared(value, types.get(label)) for label, value in kwargs.items()}

    info: dict[str, Any] = {"info": {}} if takes_info else {}
    if inspect.isclass(named):
        _check_call(*misfit, named, **arguments())
        _check_call(key, f"{name} cannot be called with an observation", called, None, **info)
    else:
        _check_call(*misfit, named, None, **info, **arguments())

    def make_rule() -> Any:
        rule = load_object(name, folder, key)  # again, since an evaluation has an import of its own
        if not inspect.isclass(rule):
            return partial(rule, **arguments()) if written else rule
        try:
            with switches_for(folder):
                return rule(**arguments())
        except Exception as error:
            raise SpecError(key, f"{name} could not be made: {describe(error)}") from error

    return ScriptedPolicy(name, make_rule, takes_info, spaces)


def with_rule(spec: Spec) -> Spec:
    """Checks a spec's rule. A function gets one training environment, since several would share its globals."""
    load_rule(spec).make_rule()
    if spec.env.num_envs == 1 or inspect.isclass(load_object(spec.algorithm.keys.policy, spec.folder, _KEY)):
        return spec
    notice = (
        "env.num_envs is set to 1, because the rule-based policy is a function. To run several environment "
        "instances, write the policy as a class."
    )
    env = spec.env.model_copy(update={"num_envs": 1})
    return replace(spec, env=env).with_notices(notice)


def own_globals(spec: Spec) -> AbstractContextManager[None]:
    """Returns a context in which a rule and its environment come from a new import, untouched by earlier episodes."""
    is_registered_as_a_class = spec.source.registered and callable(spec.source.registered.entry_point)
    # Importing the code again may be what opens a second instance of an exclusive environment.
    if not spec.has_rule or spec.exclusive or is_registered_as_a_class:
        return nullcontext()
    return imported_afresh(spec.folder)


def _called_for_each_action(named: Any, name: str, key: str) -> Any:
    """Returns a function with the signature that each call of the rule has."""
    if not inspect.isclass(named):
        if not callable(named):
            raise SpecError(key, f"{name} should be a function of the observation, or a class")
        return named
    for base in named.__mro__:
        if "__call__" in vars(base):
            return vars(base)["__call__"].__get__(named)
    raise SpecError(key, f"{name} needs a method __call__(self, obs), which returns the action")


def _check_call(key: str, cause: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Raises a `SpecError` at `key` if the function's signature does not accept these arguments."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise SpecError(key, f"{cause}: {error}") from None
