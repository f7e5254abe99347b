"""TEMPORARY"""

from typing import Any

from slm_lab.env import watch
from slm_lab.env.watch import SpacesWatch  # noqa: F401


class PartWatch(watch.PartWatch):
    @classmethod
    def of_each(cls, described: Any, space: Any) -> list["PartWatch"]:
        return [cls(leaf, space, leaf.stored_as or described.obs.dtype) for leaf in described.obs.leaves]


def look_over(watches: list[PartWatch]) -> tuple[dict[str, set[float]], frozenset[str]]:
    for one in watches:
        one.look()
    return {one.leaf.name: one.strays for one in watches}, frozenset(one.leaf.name for one in watches if one.misfit)
