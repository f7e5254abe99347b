"""The environments' state in checkpoints of formats 1 and 2, as `VecEnv.restore` takes it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slm_lab.lib.spaces import Spaces
from slm_lab.runs.plain import from_bytes, to_bytes

State = dict[str, Any]
_RULE_WRAPPER = {"env", "obs", "mask", "_action_space", "_observation_space"}  # its attributes


def migrate_envs(state: State, spaces: Spaces, metrics: Sequence[str]) -> State:
    """Converts a collector's "envs". `metrics` are the names in `meta.metrics`, in their order.

    The stacked frames in `state["obs"]` are the caller's to keep. A rule had no state but the observation that it saw
    last, which becomes `VecEnv.raw_obs`.
    """
    group = state["group"]
    if isinstance(group, np.ndarray):  # format 1 has the nest itself
        group = from_bytes(group)
    return {
        "snapshot": to_bytes(_adapter_state(group, spaces, metrics)),
        "frames": state["obs"][:, -spaces.obs.frame_size :],
        "mask": state["mask"],
        "first": state["first"],
    }


def _adapter_state(group: Any, spaces: Spaces, metrics: Sequence[str]) -> State:
    """Tells each kind of environment by the shape of what it saved."""
    if isinstance(group, str):
        cause, _, hint = group.partition(". ")
        return {"unsaved": (cause, hint)}
    if isinstance(group, list):
        return {"children": [_child_state(child, spaces, metrics) for child in group]}
    if isinstance(group, tuple):
        return _pettingzoo_state(group, spaces, metrics)
    if "tensors" in group:
        return {"envs": group["tensors"], "stats": _table_stats(group["ledger"], metrics), "lives": 0}
    if "arrays" in group:
        table, lives, idle, _ = group["arrays"]
        return {"envs": {"vector": group["env"], "idle": idle}, "stats": _table_stats(table, metrics), "lives": lives}
    returns, lengths, lives = group["counts"]
    running = group.get("metrics", [{} for _ in returns])
    return {
        "envs": [_without_rule(env) for env in group["envs"]],
        "stats": {"returns": returns, "lengths": lengths, "metrics": _metric_rows(running, metrics)},
        "lives": lives,
    }


def _child_state(child: tuple[Any, ...], spaces: Spaces, metrics: Sequence[str]) -> State:
    group, python, numpy, *torch = child
    return _adapter_state(group, spaces, metrics) | {"python": python, "numpy": numpy, "torch": next(iter(torch), None)}


def _pettingzoo_state(group: tuple[Any, ...], spaces: Spaces, metrics: Sequence[str]) -> State:
    assert spaces.multi_agent
    games, returns, running, successes, states = group
    rows = [(game, agent) for game in range(len(games)) for agent in spaces.multi_agent.agents]
    envs = {
        "games": games,
        "took_part": [agent in returns[game] for game, agent in rows],
        "successes": [None if "is_success" in metrics else successes[game].get(agent) for game, agent in rows],
        "states": states,
    }
    agent_returns = [returns[game].get(agent, 0.0) for game, agent in rows]
    stats = {"returns": agent_returns + [0.0] * len(games), "lengths": 0, "metrics": _metric_rows(running, metrics)}
    return {"envs": envs, "stats": stats, "lives": 0}


def _table_stats(table: np.ndarray, metrics: Sequence[str]) -> State:
    by_name = {name: table[2 + 2 * i : 4 + 2 * i] for i, name in enumerate(metrics)}
    return {"returns": table[0], "lengths": table[1], "metrics": by_name}


def _metric_rows(running: Sequence[Mapping[str, list[float]]], metrics: Sequence[str]) -> dict[str, np.ndarray]:
    """Returns [2, episodes] for each metric: its values so far, and the numbers of steps that gave it."""
    return {name: np.array([episode.get(name, [0, 0]) for episode in running], float).T for name in metrics}


def _without_rule(env: State) -> State:
    """Drops the outermost wrapper, if it is the one through which a rule acted, and keeps its observation."""
    layers = env["attributes"]
    if not layers or layers[0].keys() != _RULE_WRAPPER:
        return env
    return env | {"attributes": layers[1:], "obs": layers[0]["obs"]}
