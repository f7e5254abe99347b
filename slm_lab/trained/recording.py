"""Recording a saved policy's episodes as a Minari dataset."""

import copy
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from slm_lab.algorithm import Algorithm
from slm_lab.data.files import MASK, PROBABILITY
from slm_lab.data.writing import conformed, write_dataset
from slm_lab.env import Episode, InfoReader, VecEnv
from slm_lab.lib.columns import Column, InfoColumn
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import LAST_CUT, warn
from slm_lab.policy import Actor
from slm_lab.session.episodes import Played
from slm_lab.session.evaluators import EnvEvaluator, Evaluation, Wave
from slm_lab.spec.model import Spec
from slm_lab.trained.play import playing
from slm_lab.trained.policy_outputs import choice_probabilities, has_exact_probabilities
from slm_lab.trained.saved import Saved


class _RecordedStep(NamedTuple):
    """What a step led to. For a reset, only `obs` and `mask` mean anything."""

    obs: Any
    mask: np.ndarray
    info: dict[str, np.ndarray]
    action: Any = None
    reward: float = 0.0
    terminated: bool = False
    probability: float = 1.0  # with which the action was drawn


class _ActionProbabilities:
    """Finds the probability of each action that an evaluator's actor has just drawn."""

    def __init__(self, algorithm: Algorithm, evaluator: EnvEvaluator) -> None:
        self.algorithm = algorithm
        self.evaluator = evaluator
        self.state = torch.zeros(0)  # on which the next action is drawn

    def __call__(self, played: Played) -> np.ndarray:
        actor = self.evaluator.actor
        assert isinstance(actor, Actor)
        held = actor.tensors
        if played.actions is None:
            self.state = torch.zeros_like(held.state)
            return np.ones(actor.rows)
        parts = choice_probabilities(self.algorithm, held.obs, held.mask, self.state)
        self.state = held.state.clone()
        picks = actor.arrays.action.reshape(actor.rows, -1).T
        return np.prod([part[range(actor.rows), pick] for part, pick in zip(parts, picks, strict=True)], 0)


class _Recorder:
    """Keeps the steps of the episodes that are running."""

    def __init__(self, spec: Spec, columns: dict[str, str], is_raw: bool) -> None:
        self.spec = spec
        self.columns = columns  # the path in `info` of each entry of the dataset's infos
        self.is_raw = is_raw
        self.probabilities: _ActionProbabilities | None = None  # where the actions' probabilities are known
        self.steps: list[list[_RecordedStep]] = []  # by environment
        self.spaces: list[gym.Space[Any]] = []  # one environment's observation space and action space
        if not is_raw:
            with spec.source.load(), closing(spec.source.make()) as env:
                self.spaces = [env.observation_space, env.action_space]

    def watch(self, envs: VecEnv, played: Played) -> None:
        if not self.spaces:  # its instances may be in other processes, which answer only once they are reset
            self.spaces = [envs.call("__getattribute__", (name,))[0] for name in ("observation_space", "action_space")]
        if played.actions is None:
            self.steps = [[] for _ in range(envs.count)]
        probabilities = self.probabilities(played) if self.probabilities else np.ones(envs.count)
        for env in played.active:
            self.steps[env].append(self._step(envs, env, played.actions)._replace(probability=probabilities[env]))

    def episodes(self, wave: Wave) -> Iterator[dict[str, Any]]:
        """Yields episodes in Minari's form. The observations and infos of each begin with those of its reset."""
        space = self.spec.spaces.action
        for episode, seed in zip(wave.episodes, wave.episode_seeds, strict=True):
            seen = self.steps[episode.env][: episode.length + 1]
            steps = seen[1:]
            infos = {name: np.array([step.info[path] for step in seen]) for name, path in self.columns.items()}
            if space.masked and space.mask_from != "obs":
                name = MASK if space.mask_from == "method" else str(space.mask_path[0])
                infos[name] = np.array([step.mask for step in seen])
            if self.probabilities:
                infos[PROBABILITY] = np.array([step.probability for step in seen])
            going_on = [False] * (len(steps) - 1)
            yield {
                "seed": seed,
                "observations": [step.obs for step in seen],
                "actions": [step.action for step in steps],
                "rewards": [step.reward for step in steps],
                "terminations": [*going_on, steps[-1].terminated],
                "truncations": [*going_on, not steps[-1].terminated],
                "infos": infos,
            }

    def _step(self, envs: VecEnv, env: int, actions: Any) -> _RecordedStep:
        buffers = envs.buffers
        if self.is_raw:
            obs = copy.deepcopy(envs.raw_obs[env])  # the environment may reuse its arrays
        else:
            obs = self.spec.spaces.obs.decode(buffers.next_frame[env], lambda leaf: leaf.within(self.spaces[0]).dtype)
        obs = conformed(obs, self.spaces[0])
        if actions is None:
            zeros = {path: np.zeros_like(values[env]) for path, values in envs.info.items()}
            return _RecordedStep(obs, buffers.mask[env].copy(), zeros)
        return _RecordedStep(
            obs=obs,
            mask=buffers.next_mask[env].copy(),
            info={path: values[env].copy() for path, values in envs.info.items()},
            action=actions[env] if isinstance(actions, list) else self.spec.spaces.action.nest(actions[env]),
            reward=envs.raw_reward[env] if self.is_raw else float(buffers.reward[env]),
            terminated=bool(buffers.terminated[env]),
        )


def record(saved: Saved, episodes: int, out: Path, sample: bool, seed: int) -> list[Episode]:
    """Records the episodes that `eval` runs with the same options, and returns their results."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"--out {out} already exists. Name a new folder.")
    spec, algorithm, policy, name = saved.load_to_play(sample)
    if spec.spaces.multi_agent or spec.spaces.game:
        raise InputError(f"a Minari dataset holds the episodes of a single agent, and {spec.env.name} has several")
    metrics = {metric: keys.path or metric for metric, keys in spec.meta.metrics.items()}
    own_columns = {name: column for name, column in algorithm.info_columns.items() if not column.metric_path}
    columns = {path: InfoColumn(Column((), "float64"), np.nan) for path in metrics.values()} | own_columns
    traits = spec.spaces.traits
    is_raw = not traits.batched or (policy.takes_raw and not traits.seeding)
    recorder = _Recorder(spec, metrics | {path: path for path in own_columns}, is_raw)
    evaluator = EnvEvaluator(spec, episodes, options={"raw": is_raw, "info": InfoReader(columns)})
    if spec.meta.eval_sample and has_exact_probabilities(algorithm) and PROBABILITY not in recorder.columns:
        recorder.probabilities = _ActionProbabilities(algorithm, evaluator)
    played: list[Episode] = []
    cut = 0

    def each_episode(waves: Iterator[Wave]) -> Iterator[dict[str, Any]]:
        nonlocal cut
        for wave in waves:
            played.extend(wave.episodes)
            cut += wave.cut
            yield from recorder.episodes(wave)

    how = f"{spec.meta.eval_policy.capitalize()} episodes of {name} on {spec.env.name}, with the seed {seed}."
    about = {"algorithm_name": spec.algorithm.keys.name, "description": how}
    with playing(spec), evaluator.playing(policy, seed, recorder.watch, keep_actions=True) as (_, waves):
        first = next(waves)
        observation_space, action_space = recorder.spaces
        write_dataset(out, observation_space, action_space, each_episode(chain([first], waves)), about)
    if cut:
        warn(LAST_CUT, Evaluation(played, cut, evaluator.limit).cut_warning())
    return played
