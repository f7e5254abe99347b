"""Whole episodes on environments of their own, which leave training untouched."""

import copy
import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import Self

import numpy as np

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.actor import Actor
from slm_lab.algorithm.keys import AlgorithmKeys
from slm_lab.algorithm.random import Random
from slm_lab.env import VecEnv
from slm_lab.env.batched.tensor_group import TensorGroup
from slm_lab.env.stepping.group import Episode
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import GlobalStreams, derive, torch_stream
from slm_lab.spec.model import Part, Spec

_BASELINE_EPISODES, _BASELINE_FRAMES = 100, 20_000
_MOST_BATCHED = 256  # episodes at a time of a TensorEnv, whose step costs about the same for many as for one


class Evaluator:
    """Episode number i always has the same seed and is played to its end, so short episodes are not favoured."""

    envs: VecEnv  # of the latest evaluation

    def __init__(
        self, spec: Spec, algorithm: Algorithm, seed: int, episodes: int, sample: bool = False, most_envs: int = 10
    ) -> None:
        self.spec, self.seed, self.episodes = spec, derive(seed, "evaluation"), episodes
        most_envs = _MOST_BATCHED if spec.spaces.traits.batched == "tensor" else most_envs
        self.count = 1 if spec.spaces.traits.in_turn else min(episodes, most_envs)
        self.cut = 0  # of the latest evaluation's episodes
        self.info_keys: tuple[str, ...] = ()  # seen while some metric was not
        generator = torch_stream(self.seed, "actions", algorithm.setup.device) if sample else None
        self.actor = Actor(algorithm, self.count * spec.spaces.agents, generator)

    def run(self, heartbeat: Callable[[], None] = lambda: None) -> list[Episode]:
        """`heartbeat` is called at every step, and may raise to stop the evaluation."""
        return [episode for wave in self.waves(heartbeat) for episode in wave]

    def on_other_episodes(self, seed: int) -> Self:
        """With the same actor, so nothing is built again."""
        other = copy.copy(self)
        other.seed = derive(seed, "evaluation")
        return other

    def waves(self, heartbeat: Callable[[], None]) -> Generator[list[Episode], None, None]:
        """The environments are new each time, so that no evaluation depends on an earlier one.

        A `TensorEnv` has no state but what a reset replaces, so it is kept, and its step is traced once.
        """
        streams, self.cut = GlobalStreams(self.seed), 0
        if not (hasattr(self, "envs") and isinstance(self.envs.group, TensorGroup)):
            with streams.active():
                compiler = own if (own := self.actor.algorithm.setup.compiler).enabled else None
                self.envs = VecEnv(self.spec.source, self.spec.spaces, self.count, training=False, compiler=compiler)
        with closing(self.envs):
            for start in range(0, self.episodes, self.count):
                with streams.active():
                    wave = self._play(start, heartbeat)
                yield wave

    def _play(self, start: int, heartbeat: Callable[[], None]) -> list[Episode]:
        envs, actor, limit, team = self.envs, self.actor, self.spec.meta.eval_max_t, self.spec.spaces.team
        envs.reset([derive(self.seed, start + i) for i in range(envs.count)])
        actor.state[:] = 0
        active = list(range(min(envs.count, self.episodes - start)))
        scores, played = np.zeros(envs.rows), []
        for step in range(limit):
            self._check_numbers("observation", envs.obs, active, start, step)
            self._check_numbers("action", actor(envs.obs, envs.mask), active, start, step)
            restarted, finished = envs.step(actor.action, active)
            if restarted:
                actor.state[restarted] = 0
            scores += envs.buffers.reward
            for episode in (episode for episode in finished if episode.env in active):
                active.remove(episode.env)
                played.append(episode)
            if not active:
                break
            heartbeat()
        self.info_keys = envs.look().keys
        self.cut += len(active)
        metrics = envs.group.unfinished() if active else []
        played += [
            Episode(i, team.mean_return(metrics[i]) if team else float(scores[i]), limit, metrics[i]) for i in active
        ]
        if not np.isfinite([episode.score for episode in played]).all():
            raise RunError(f"a reward is NaN or infinite in an evaluation on {self.spec.env.name}")
        return sorted(played)

    def _check_numbers(self, name: str, rows: np.ndarray, active: list[int], start: int, step: int) -> None:
        if rows.dtype.kind != "f" or math.isfinite(np.vdot(rows, rows)):  # the quickest look at them all
            return
        rows = rows.reshape(self.count, -1)
        for i in (i for i in active if not np.isfinite(rows[i]).all()):
            value = "NaN" if np.isnan(rows[i]).any() else "infinite"
            where = f"evaluation episode {start + i} of {self.spec.env.name}, after {step:,} steps"
            raise RunError(f"the {name} is {value} in {where}")
        np.nan_to_num(rows, copy=False, posinf=0, neginf=0)  # nothing acts on an episode that is over

    def cut_warning(self) -> str:
        return (
            f"{self.cut} of {self.episodes} evaluation episodes were cut at {self.spec.meta.eval_max_t:,} steps, so "
            "their returns lack any later reward. Raise meta.eval_max_t, or give the task a time limit with env.max_t."
        )


def random_return(spec: Spec, heartbeat: Callable[[], None]) -> float:
    """The mean return of random play: 100 episodes, or fewer once they have taken 20,000 frames."""
    spec = replace(spec, algorithm=Part(Random, AlgorithmKeys(name="Random")), curiosity=None)  # and not a rule
    baseline = spec.make_algorithm()
    evaluator = Evaluator(spec, baseline, 0, _BASELINE_EPISODES, most_envs=1 if spec.spaces.obs.has_images else 5)
    played: list[Episode] = []
    with closing(evaluator.waves(heartbeat)) as waves:
        for wave in waves:
            played += wave
            if sum(episode.length for episode in played) >= min(_BASELINE_FRAMES, spec.env.max_frame):
                break
    return float(np.mean([episode.score for episode in played]))
