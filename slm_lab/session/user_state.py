"""Saving the attributes of a user's rule or hook in a checkpoint, and restoring them."""

import inspect
from typing import Any

from slm_lab.env.snapshot.attributes import Restorer, Saver


def save_attributes(owner: Any) -> dict[str, Any]:
    """Returns an object's attributes as plain values. Raises `Opaque` if one of them cannot be saved."""
    return Saver([owner]).save_attributes(owner)


def restore_attributes(owner: Any, saved: dict[str, Any]) -> None:
    """Sets an object's attributes to saved values. Their classes are looked up in the module of the object's class."""
    Restorer(inspect.getmodule(type(owner))).restore_attributes(saved, owner)
