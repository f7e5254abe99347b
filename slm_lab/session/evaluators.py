"""Measuring a policy, in ways that leave training untouched."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch

from slm_lab.algorithm import CPU, AlgorithmKeys
from slm_lab.algorithm.random import Random
from slm_lab.build.factories import make_algorithm
from slm_lab.env import Episode, VecEnv
from slm_lab.kernel import Compiler
from slm_lab.lib.errors import RunError
from slm_lab.lib.keys import Part
from slm_lab.lib.seeds import GlobalStreams, derive, torch_stream
from slm_lab.policy import Actor, Policy, RawActor, make_actor
from slm_lab.session.episodes import play
from slm_lab.spec.model import Spec

Heartbeat = Callable[[], None]  # is called often, and may raise to stop the work
_BASELINE_EPISODES = 100
_BASELINE_FRAMES = 20_000
_MOST_BATCHED = 256  # episodes at a time of a TensorEnv, whose step costs about the same for many as for one


class Evaluation(NamedTuple):
    episodes: list[Episode]
    cut: int = 0  # of those, at `limit` steps
    limit: int = 0
    info_keys: tuple[str, ...] = ()  # seen while some metric was not

    def cut_warning(self) -> str:
        return (
            f"{self.cut} of {len(self.episodes)} evaluation episodes were cut at {self.limit:,} steps, so their "
            "returns lack any later reward. Raise meta.eval_max_t, or give the task a time limit with env.max_t."
        )


class Evaluator(Protocol):
    def evaluate(self, policy: Policy, seed: int, heartbeat: Heartbeat = lambda: None) -> Evaluation:
        """Returns a policy's results on the episodes that `seed` stands for."""


@dataclass(eq=False)
class EnvEvaluator:
    """Plays the spec's environment. Each episode has its own seed and is played to its end, so none is favoured."""

    spec: Spec
    episodes: int
    sample: bool = False
    compiler: Compiler = field(default_factory=Compiler)
    device: torch.device = CPU
    most_envs: int = 10
    enough_frames: float = np.inf  # once its episodes have taken so many, it starts no more
    _actor: Actor | RawActor | None = None
    _envs: VecEnv | None = None

    def __post_init__(self) -> None:
        traits = self.spec.spaces.traits
        most_envs = _MOST_BATCHED if traits.batched == "tensor" else self.most_envs
        self.count = 1 if traits.in_turn else min(self.episodes, most_envs)

    def evaluate(self, policy: Policy, seed: int, heartbeat: Heartbeat = lambda: None) -> Evaluation:
        seed = derive(seed, "evaluation")
        limit = self.spec.meta.eval_max_t
        actor = self._actor_for(policy, seed)
        episodes: list[Episode] = []
        cut = 0
        with GlobalStreams(seed).active(), closing(self._open(policy)) as envs:
            for start in range(0, self.episodes, self.count):
                numbers = range(start, min(start + self.count, self.episodes))
                wave = []
                for step in play(envs, actor, numbers, [derive(seed, start + i) for i in range(self.count)], limit):
                    wave += step.ended + step.cut
                    cut += len(step.cut)
                    heartbeat()
                if not np.isfinite([episode.score for episode in wave]).all():
                    raise RunError(f"a reward is NaN or infinite in an evaluation on {self.spec.env.name}")
                episodes += sorted(wave)
                if sum(episode.length for episode in episodes) >= self.enough_frames:
                    break
            return Evaluation(episodes, cut, limit, envs.look().keys)

    def _actor_for(self, policy: Policy, seed: int) -> Actor | RawActor:
        """Returns the last evaluation's actor if it can, so that nothing is compiled again."""
        if self._actor is None or self._actor.policy is not policy or self.sample:
            generator = torch_stream(seed, "actions", self.device) if self.sample else None
            rows = self.count * self.spec.spaces.agents
            self._actor = make_actor(policy, self.spec.spaces, rows, generator, self.compiler, self.device)
        return self._actor

    def _open(self, policy: Policy) -> VecEnv:
        """Returns new environments, so that no evaluation depends on an earlier one.

        A `TensorEnv` has no state but what a reset replaces, so it is kept, and its step is traced once.
        """
        if self._envs is None or not self._envs.tensor or policy.takes_raw:
            compiler = self.compiler if self.compiler.enabled else None
            source = self.spec.source
            self._envs = VecEnv(source, self.spec.spaces, self.count, False, compiler=compiler, raw=policy.takes_raw)
        return self._envs


def random_return(spec: Spec, heartbeat: Heartbeat) -> float:
    """Returns the mean return of random play: over 100 episodes, or fewer once they have taken 20,000 frames."""
    spec = replace(spec, algorithm=Part(Random, AlgorithmKeys(name="Random")), channels={})
    most_envs = 1 if spec.spaces.obs.has_images else 5
    frames = min(_BASELINE_FRAMES, spec.env.max_frame)
    evaluator = EnvEvaluator(spec, _BASELINE_EPISODES, most_envs=most_envs, enough_frames=frames)
    episodes = evaluator.evaluate(make_algorithm(spec), 0, heartbeat).episodes
    return float(np.mean([episode.score for episode in episodes]))
