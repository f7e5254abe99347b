"""An environment and the wrappers around it."""

from typing import Any

import gymnasium as gym


def layers_of(env: Any) -> list[Any]:
    """Returns the wrappers from the outermost in, and then the environment."""
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]


def attribute_of(env: Any, name: str) -> Any:
    """Returns an attribute of the outermost layer that has it, or None."""
    values = (getattr(layer, name, None) for layer in layers_of(env))
    return next((value for value in values if value is not None), None)
