"""The `env` block of a spec, and how its `kwargs` are read."""

import copy
import inspect
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from slm_lab.lib.keys import Count, Keys, Processes, Whole, as_flag, as_number
from slm_lab.lib.keys.tags import as_written
from slm_lab.lib.secrets import revealed
from slm_lab.lib.spaces import Layout


def _saveable(kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        as_written(kwargs)
    except (OverflowError, TypeError) as error:  # an array's dtype
        raise ValueError(str(error)) from None
    try:
        json.dumps(kwargs, allow_nan=False)
    except ValueError:
        raise ValueError("infinity and NaN cannot be saved with a run. Use a large number, such as 1e30.") from None
    return kwargs


Side = Annotated[int, Field(gt=0, le=4096)]
Arguments = Annotated[dict[str, Any], AfterValidator(_saveable)]


def copy_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy of a spec's arguments for a constructor, with tuples, arrays and secrets restored."""
    return dict(revealed(as_written(copy.deepcopy(arguments))))


class WrapperKeys(Keys, frozen=True):
    """A wrapper of the environment. A name in place of this block is a wrapper without arguments."""

    name: str = Field(description="The name of a class in `gymnasium.wrappers`, or `module:Class`, or `file.py:Class`.")
    kwargs: Arguments = Field({}, description="Keyword arguments for the wrapper's constructor.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, block: Any) -> Any:
        return {"name": block} if isinstance(block, str) else block


class EnvKeys(Keys, frozen=True):
    name: str = Field(
        description="A Gymnasium id, `module:Id-v0`, or `file.py:Class` with a path relative to the spec."
    )
    kwargs: Arguments = Field({}, description="Arguments for the environment's constructor.")
    max_frame: Count = Field(
        100_000, description="Number of environment steps to train for, summed over all instances."
    )
    num_envs: PositiveInt = Field(1, le=10**6, description="Number of environment instances that are stepped together.")
    subprocesses: Processes = Field(
        0, description="Number of processes that step the instances in parallel. Use it for slow environments."
    )
    native_vector: bool = Field(
        True, description="Step several Atari instances with ALE's own multithreaded vector environment."
    )
    autoreset: Literal["auto", "next_step", "same_step", "disabled"] = Field(
        "auto",
        description="When a vector environment resets an episode that has ended. `auto` reads the mode from the "
        "environment's metadata.",
    )
    final_obs: str = Field(
        "auto",
        description="For a vector environment that resets in the same step: the key of `info` that holds the final "
        "observations, or `none`. `auto` looks for `final_obs` and `final_observation`.",
    )
    max_t: Count | None = Field(None, description="Time limit: episodes are truncated after this many steps.")
    wrappers: tuple[WrapperKeys, ...] = Field(
        (), max_length=100, description="Wrappers to apply to the environment, innermost first."
    )
    agent_side: tuple[str, ...] = Field(
        (),
        max_length=1000,
        description="Names of the arguments and wrappers that change only how the agent observes or acts. Runs that "
        "differ only in these are compared as runs on the same task. Default: the observation and action "
        "wrappers.",
    )
    frame_stack: PositiveInt = Field(
        1,
        le=10_000,
        description="Number of stacked observations: the agent sees this many of the most recent ones. Default 4 for "
        "Atari.",
    )
    hide_obs: tuple[Whole, ...] = Field(
        (), max_length=10**6, description="Indices of the observation's components to hide from the agent."
    )
    image_downsize: tuple[Side, Side] | None = Field(
        None,
        description="Convert images to greyscale, and resize them to this width and height. Default 84 by 84 for "
        "Atari.",
    )
    image_layout: Layout | Literal["auto", "none"] = Field(
        "auto",
        description="The order of an image's channel, height and width axes. `none` treats the observation as a flat "
        "vector.",
    )
    normalize_obs: bool | Literal["auto", "pooled"] = Field(
        "auto",
        description="Standardise each component of the observation by its running mean and standard deviation. `auto` "
        "skips pixels, categories and 0/1 flags, `true` also standardises pixels and flags, and `pooled` "
        "uses one mean and standard deviation for all components.",
    )
    clip_obs: PositiveFloat | None = Field(
        None,
        description="Clip standardised observations to plus or minus this value (default 10). With `normalize_obs: "
        "false`, the raw observations are clipped.",
    )
    reward_scale: float | Literal["sign"] | None = Field(
        None,
        description="A factor to multiply rewards by, or `sign` to keep only their sign. Reports always show raw "
        "returns.",
    )
    normalize_reward: bool | Literal["auto"] = Field(
        "auto",
        description="`auto` divides the rewards of each training batch by a running scale that keeps returns within "
        "plus or minus 5. `true` divides each reward by the running standard deviation of returns before "
        "the reward is stored. Default false if the spec sets `reward_scale` (except to -1), `v_min`, "
        "`v_max`, `fixed_alpha` or a softmax of action values.",
    )
    clip_reward: PositiveFloat | None = Field(
        None,
        description="Clip rewards to plus or minus this value. Default 10 with `normalize_reward: true`, or 1 for "
        "Atari with several instances.",
    )
    life_loss_info: bool = Field(
        False,
        description='In training, treat a decrease of `info["lives"]` as a terminal step. In an Atari game, FIRE '
        "is then pressed, except in ALE's vector environment.",
    )
    share_nets: Literal["by_spaces", "by_name", "never"] = Field(
        "by_spaces",
        description="Which agents share networks. `by_spaces` groups agents with equal spaces, `by_name` also "
        "requires their names to match apart from a final number, and `never` gives each agent its own "
        "networks.",
    )


def scaled_rewards(rewards: np.ndarray, keys: EnvKeys, clip: bool = True) -> np.ndarray:
    """Scales and clips rewards in place, and returns them."""
    if keys.reward_scale == "sign":
        np.sign(rewards, out=rewards)
    elif keys.reward_scale is not None:
        rewards *= keys.reward_scale
    if clip and keys.clip_reward:
        np.clip(rewards, -keys.clip_reward, keys.clip_reward, out=rewards)
    return rewards


# The keys that decide how one instance is made.
SHAPING = ("name", "kwargs", "max_t", "wrappers", "image_downsize", "life_loss_info", "autoreset", "final_obs")


def arguments_of(function: Any) -> dict[str, set[str]]:
    """Returns each named argument, with the names of the types in its annotation and of its default's."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return {p.name: {*re.findall(r"\w+", str(p.annotation).lower()), type(p.default).__name__} for p in named}


def with_arrays(kwargs: dict[str, Any], declared: Mapping[str, set[str]]) -> dict[str, Any]:
    """Returns the arguments with each list of numbers as an array, where the argument's types call for one."""
    arrays = {}
    for name, value in kwargs.items():
        types = declared.get(name, set())
        if "ndarray" in types and not types & {"list", "sequence"} and _is_list_of_numbers(value):
            arrays[name] = np.array(value)
    return kwargs | arrays


def array_hint(*blocks: dict[str, Any]) -> str:
    """Returns what to add to a constructor's error if one of its arguments is a list of numbers, or else nothing."""
    names = [name for block in blocks for name, value in block.items() if _is_list_of_numbers(value)]
    if not names:
        return ""
    return f'. If {" or ".join(names)} should be a NumPy array and not a list, write {{"!!array float32": [...]}}.'


def _is_list_of_numbers(value: Any) -> bool:
    try:
        return isinstance(value, list) and bool(value) and np.array(value).dtype.kind in "biuf"
    except ValueError:  # its rows differ in length
        return False


def as_declared(value: Any, types: set[str] | None) -> Any:
    """Reads a number or a flag in quotes, and 1e5 as a count, where the argument's types call for one."""
    if not types:
        return value
    if isinstance(value, str) and not types & {"str", "literal"}:
        if "bool" in types and as_flag(value) is not None:
            return as_flag(value)
        if types & {"int", "float"} and as_number(value) is not None:
            value = as_number(value)
    is_count = isinstance(value, float) and value.is_integer() and "int" in types and "float" not in types
    return int(value) if is_count else value
