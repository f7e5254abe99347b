"""An environment and the wrappers around it."""

from typing import Any

import gymnasium as gym


def layers_of(env: Any) -> list[Any]:
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]


def attribute_of(env: Any, name: str) -> Any:
    """From its outermost layer that has one, or None."""
    return next((found for layer in layers_of(env) if (found := getattr(layer, name, None)) is not None), None)
