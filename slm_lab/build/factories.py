"""Making the objects that a spec describes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from slm_lab.algorithm import CPU, Algorithm, Setup
from slm_lab.algorithm.multi_agent import MultiAgentAlgorithm
from slm_lab.build.constraints import limits_of
from slm_lab.build.rules import load_rule
from slm_lab.env.data import locate
from slm_lab.env.goals import EnvGoalReward
from slm_lab.env.keys import copy_arguments
from slm_lab.kernel import Compiler
from slm_lab.lib.derive import derive
from slm_lab.lib.errors import SpecError
from slm_lab.lib.hook import Hook
from slm_lab.lib.keys import Part
from slm_lab.lib.seeds import GlobalStreams, torch_stream
from slm_lab.memory import Memory
from slm_lab.policy import Policy
from slm_lab.process.failures import describe
from slm_lab.process.user_code import load_object
from slm_lab.runs.summary import SessionSummary
from slm_lab.spec.model import Spec


def make_algorithm(
    spec: Spec, seed: int = 0, compiler: Compiler | None = None, device: torch.device = CPU
) -> Algorithm:
    """Returns a new algorithm whose initial weights follow from `seed`, with one member for each agent group."""
    has_nets = spec.algorithm.cls.has_nets
    setup = Setup(
        spaces=spec.spaces,
        net=spec.net,
        critic_net=spec.critic_net,
        num_envs=spec.env.num_envs * spec.spaces.agents,
        normalize_obs=has_nets and spec.env.normalize_obs,
        clip_obs=spec.env.clip_obs if has_nets else None,
        privileged=spec.privileged,
        scales_rewards=has_nets and spec.env.normalize_reward == "auto",
        whole_episodes=spec.memory.cls.whole_episodes,
        device=device,
        compiler=compiler or Compiler(),
        generator=torch_stream(seed, "updates", device),
        channels=(*spec.channels.values(), *_constraints(spec)),
    )
    groups = spec.groups
    if len(groups) > 1:
        members = [make_algorithm(group, group_seed(seed, i), setup.compiler, device) for i, group in enumerate(groups)]
        return MultiAgentAlgorithm(members, setup)
    with torch.random.fork_rng(devices=[]):  # torch.nn draws first weights from the global generator
        torch.default_generator.manual_seed(derive(seed, "weights"))
        algorithm = spec.algorithm.cls(spec.algorithm.keys, setup)
    algorithm.info_columns |= spec.memory.keys.info_columns()
    return algorithm


def _constraints(spec: Spec) -> list[Part[Any]]:
    channel = spec.algorithm.cls.constraint
    return [Part(channel, limit) for limit in limits_of(spec)] if channel else []


def schedule_frame(spec: Spec, session: SessionSummary, best: bool, sampled: bool) -> int:
    """Returns the frame to which an algorithm's schedules are set when a session's checkpoint is loaded.

    A policy that was `sampled` in evaluation then explores as much as it did when the checkpoint was scored.
    """
    if sampled:
        return session.frame_of_schedules(best)
    if best and session.best_frame:
        return session.best_frame
    return session.frames or spec.session_frames


def group_seed(seed: int, group: int) -> int:
    return derive(seed, "kind", group)


def make_memory(spec: Spec, algorithm: Algorithm, seed: int = 0) -> Memory:
    needs = algorithm.needs()
    if "replay" in spec.meta.on_gpu:
        needs = replace(needs, replay_device=needs.device)
    if spec.memory.cls.changes_goals:
        with GlobalStreams(0).active():  # its reset may seed the global generators
            needs = replace(needs, goal_reward=EnvGoalReward(spec.source, spec.spaces))
    return spec.memory.cls(spec.memory.keys, needs, np.random.default_rng(derive(seed, "memory")))


def make_policy(spec: Spec, algorithm: Algorithm) -> Policy:
    """Returns what acts for a spec: its rule if it has one, and otherwise its algorithm."""
    return load_rule(spec) if spec.has_rule else algorithm


def make_hooks(spec: Spec) -> list[Hook]:
    hooks = []
    for i, keys in enumerate(spec.meta.hooks):
        path = f"meta.hooks.{i}"
        cls = load_object(keys.name, spec.folder, path)
        if not (isinstance(cls, type) and issubclass(cls, Hook)):
            raise SpecError(path, f"{keys.name} should be a subclass of slm_lab.extend.Hook")
        try:
            hooks.append(cls(**locate(copy_arguments(keys.kwargs), spec.folder)))
        except Exception as error:
            raise SpecError(path, f"{keys.name} could not be made: {describe(error)}") from error
    return hooks
