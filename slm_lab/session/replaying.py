"""Asking a policy what it would have done at each step of logged episodes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pydash
import torch

from slm_lab.build.rules import own_globals
from slm_lab.data.reading import Logged
from slm_lab.lib.spaces import ObsSpace
from slm_lab.policy import Actor, Policy, RawActor
from slm_lab.process.user_code import switches_for
from slm_lab.spec.model import Spec


def chosen_actions(
    spec: Spec,
    policy: Policy,
    episodes: Sequence[Logged],
    generator: torch.Generator | None,
    device: torch.device,
    heartbeat: Callable[[], None],
) -> np.ndarray:
    """Returns its actions at every step, end to end and in the agent's units. Each episode is run from its start."""
    space = spec.spaces.action
    if policy.takes_raw:
        with own_globals(spec), switches_for(spec.folder):
            return space.encode(np.concatenate([_by_rule(spec, policy, episode, heartbeat) for episode in episodes]))
    lengths = np.array([len(episode.rewards) for episode in episodes])
    firsts = lengths.cumsum() - lengths
    frames = np.concatenate([episode.frames[:-1] for episode in episodes])
    masks = np.concatenate([episode.masks[:-1] for episode in episodes])
    actor = Actor(policy, spec.spaces, policy.initial_state(len(episodes)), generator, device=device)
    actions = np.zeros((len(frames), space.size))
    for age in range(lengths.max()):
        heartbeat()
        rows = firsts + np.minimum(age, lengths - 1)
        is_running = age < lengths
        with torch.no_grad():
            actions[rows[is_running]] = actor(frames[rows], age == 0, masks[rows]).reshape(len(rows), -1)[is_running]
    return space.encode(actions)


def _by_rule(spec: Spec, policy: Policy, episode: Logged, heartbeat: Callable[[], None]) -> np.ndarray:
    heartbeat()
    actor = RawActor(policy, policy.initial_state(1))
    actions = []
    for age in range(len(episode.rewards)):
        obs = _as_given(spec.spaces.obs, episode.frames[age])
        [action] = actor([obs], [age == 0], episode.masks[[age]], [None])
        actions.append(spec.spaces.action.unnest(action))
    return np.array(actions)


def _as_given(space: ObsSpace, frame: np.ndarray) -> Any:
    """Returns a frame as the observation that a rule would get."""
    nest: dict[str, Any] = {}
    for leaf in space.leaves:
        part = frame[space.places[leaf.path]].astype(int if leaf.categories else frame.dtype).reshape(leaf.shape)
        pydash.set_(nest, ["obs", *leaf.path], part[()])
    return nest["obs"]
