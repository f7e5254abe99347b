"""Measuring a policy, in ways that leave training untouched."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from slm_lab.algorithm import CPU, AlgorithmKeys
from slm_lab.algorithm.random import Random
from slm_lab.build import budget
from slm_lab.build.factories import make_algorithm
from slm_lab.build.games import whole_rounds
from slm_lab.build.rules import own_globals
from slm_lab.env import Episode, VecEnv
from slm_lab.env.metrics import Metrics, metric_values
from slm_lab.kernel import Compiler
from slm_lab.lib.derive import derive
from slm_lab.lib.errors import RunError
from slm_lab.lib.keys import Part
from slm_lab.lib.objective import RETURN
from slm_lab.lib.seeds import GlobalStreams, torch_stream
from slm_lab.policy import Actor, Policy, RawActor, make_actor
from slm_lab.runs.run_data import run_data
from slm_lab.runs.summary import LogEstimate
from slm_lab.session.episodes import Played, play
from slm_lab.session.games.lineups import EvaluationLineup
from slm_lab.spec.model import Spec

_FEWEST_RANDOM_GAMES = 20  # of a game, whatever they cost, since one says nothing of the other seats
Heartbeat = Callable[[], None]  # is called often, and may raise to stop the work
Steps = Callable[[int, int], Iterator[Played]]  # plays a wave, given `play`'s two limits
Watch = Callable[[VecEnv, Played], None]  # is called after each reset and step


class Evaluation(NamedTuple):
    episodes: list[Episode]
    cut: int = 0  # of those, at `limit` steps
    limit: int = 0
    info_keys: tuple[str, ...] = ()  # seen while some metric was not
    steps: int = 0  # that the environments took
    seeds: Sequence[int] = ()  # of the episodes' resets
    estimate: LogEstimate | None = None  # if its episodes are estimates from logs; there are none after a refusal

    def values(self, metrics: Metrics) -> dict[str, list[float | None]]:
        """Returns each episode's return, and its value of each metric that any of them gave."""
        measured = [episode.metrics for episode in self.episodes]
        known = list(dict.fromkeys(name for episode in measured for name in episode))
        return {RETURN: [episode.score for episode in self.episodes], **metric_values(measured, metrics, known)}

    def cut_warning(self) -> str:
        return (
            f"{self.cut} of {len(self.episodes)} evaluation episodes were cut at {self.limit:,} steps, so their "
            "returns do not include any later rewards. Raise meta.eval_max_t, or give the task a time limit with "
            "env.max_t."
        )


class Wave(NamedTuple):
    """Episodes that were played side by side."""

    episodes: list[Episode]  # in the order of their environments
    cut: int
    seeds: list[int]

    @property
    def episode_seeds(self) -> list[int]:
        """The seed that each episode's `reset` was given."""
        return [self.seeds[episode.env] % 2**31 for episode in self.episodes]


class Tracer(Protocol):
    """Follows the steps of an evaluation."""

    def watch(self, envs: VecEnv, played: Played) -> None:
        """Hears of each reset and step."""

    def end_wave(self, wave: Wave) -> None:
        """Hears what came of the steps since the last reset."""


class _OutOfSteps(Exception):
    pass


class Evaluator(Protocol):
    settled_limit: int | None  # where it cuts episodes, once that is known

    def evaluate(
        self, policy: Policy, seed: int, heartbeat: Heartbeat = lambda: None, tracer: Tracer | None = None
    ) -> Evaluation:
        """Returns a policy's results on the episodes that `seed` stands for."""


@dataclass(eq=False)
class EnvEvaluator:
    """Plays the spec's environment. Each episode has its own seed and is played to its end, so none is favoured."""

    spec: Spec
    episodes: int
    sample: bool | None = None  # whether actions are drawn; by default as `meta.eval_sample` says
    compiler: Compiler = field(default_factory=Compiler)
    device: torch.device = CPU
    settled_limit: int | None = None  # where episodes are cut, once it is known whether they end by themselves
    count: int = 0  # of environments, if not as many as an evaluation has
    options: dict[str, Any] = field(default_factory=dict)  # for its `VecEnv`
    steps: int = 0  # that the latest evaluation has taken
    actor: Actor | RawActor | None = None
    _envs: VecEnv | None = None
    _lineup: EvaluationLineup | None = None  # of a game

    def __post_init__(self) -> None:
        if self.sample is None:
            self.sample = self.spec.meta.eval_sample
        if self.spec.spaces.game:
            self.episodes = whole_rounds(self.episodes, self.spec.spaces.game, self.spec.meta.opponents)
        self._at_once = self.count or budget.episodes_at_once(self.spec, self.episodes)
        self._per_seed = self.count or budget.episodes_per_seed(self.spec, self.episodes)
        self.count = self.count or budget.evaluation_envs(self.spec, self.episodes)

    @property
    def limit(self) -> int:
        return self.settled_limit or self.spec.meta.eval_max_t

    def evaluate(
        self, policy: Policy, seed: int, heartbeat: Heartbeat = lambda: None, tracer: Tracer | None = None
    ) -> Evaluation:
        episodes: list[Episode] = []
        seeds: list[int] = []
        cut = 0

        def watch(envs: VecEnv, played: Played) -> None:
            heartbeat()
            if tracer:
                tracer.watch(envs, played)

        with self.playing(policy, seed, watch, keep_actions=tracer is not None) as (envs, waves):
            for wave in waves:
                episodes += wave.episodes
                seeds += wave.episode_seeds
                cut += wave.cut
                if tracer:
                    tracer.end_wave(wave)
            info_keys = envs.look().keys
        return Evaluation(episodes, cut, self.limit, info_keys, self.steps, seeds)

    @contextmanager
    def playing(
        self, policy: Policy, seed: int, watch: Watch, keep_actions: bool = False
    ) -> Iterator[tuple[VecEnv, Iterator[Wave]]]:
        """Yields the environments, and an iterator that plays them. Evaluation and recording both play this way."""
        seed = derive(seed, "evaluation")
        self.steps = 0

        def waves() -> Iterator[Wave]:
            for start in range(0, self.episodes, self._at_once):
                numbers = range(start, min(start + self._at_once, self.episodes))
                seeds = self._seeds(seed, start - start % self.count)
                steps = partial(play, envs, actor, numbers, seeds, keep_actions=keep_actions)
                episodes, cut = self._play_wave(steps, envs, watch)
                if not np.isfinite([episode.score for episode in episodes]).all():
                    raise RunError(f"a reward is NaN or infinite in an evaluation on {self.spec.env.name}")
                yield Wave(episodes, cut, seeds)

        with GlobalStreams(seed).active(), own_globals(self.spec):
            actor = self._actor_for(policy, seed)
            if self.spec.spaces.game:
                self._lineup = EvaluationLineup(self.spec, policy, self.count, seed, bool(self.sample), self.device)
            with closing(self._open(policy)) as envs:
                yield envs, waves()
        data = run_data()
        if data and data.refusal:  # which the user's code caught
            raise data.refusal

    def _seeds(self, seed: int, first: int) -> list[int]:
        """Returns a seed for each environment, of which the first has the episode numbered `first`."""
        if self._lineup:
            return [self._lineup.seed_for(seed, first + i) for i in range(self.count)]
        if not self.spec.spaces.traits.seeding:
            return [derive(seed, first + i) for i in range(self.count)]
        row = first % self._per_seed
        batch_seed = derive(seed, first - row)
        return [batch_seed + row + i for i in range(self.count)]

    def _play_wave(self, steps: Steps, envs: VecEnv, watch: Watch) -> tuple[list[Episode], int]:
        """Returns a wave's episodes, and how many were cut. The first cut of all settles the limit."""
        longest = 0 if self.settled_limit else budget.longest_episode(self.spec)
        ended: list[Episode] = []
        cut: list[Episode] = []
        for step in steps(self.limit, longest):
            if step.actions is not None:
                self.steps += envs.count if envs.steps_all else len(step.active) + envs.take_other_steps()
            watch(envs, step)
            if cut and step.ended:
                self.settled_limit = longest
                if len(cut) > 1:  # the others were not played on
                    return self._play_wave(steps, envs, watch)
                return sorted(ended + step.ended), 0
            ended += step.ended
            cut += step.cut
        if cut:
            self.settled_limit = self.limit
        return sorted(ended + cut), len(cut)

    def _actor_for(self, policy: Policy, seed: int) -> Actor | RawActor:
        """Returns the last evaluation's actor if it can, so that nothing is compiled again. A rule is made anew."""
        if self.actor is None or self.actor.policy is not policy or policy.takes_raw:
            generator = torch_stream(seed, "actions", self.device) if self.sample else None
            rows = (self._at_once if policy.takes_raw else self.count) * self.spec.spaces.agents
            self.actor = make_actor(policy, self.spec.spaces, rows, generator, self.compiler, self.device)
        elif isinstance(self.actor, Actor) and self.actor.generator:
            self.actor.generator.manual_seed(derive(seed, "actions"))
        return self.actor

    def _open(self, policy: Policy) -> VecEnv:
        """Returns new environments, so that no evaluation depends on an earlier one.

        A `TensorEnv` has no state but what a reset replaces, so it is kept, and its step is traced once.
        """
        if self._envs is None or not self._envs.tensor or policy.takes_raw:
            compiler = self.compiler if self.compiler.enabled else None
            is_raw = policy.takes_raw and not self.spec.spaces.traits.seeding
            options: dict[str, Any] = {"raw": is_raw, "raw_info": policy.takes_info, "lineup": self._lineup}
            options |= self.options
            self._envs = VecEnv(self.spec.source, self.spec.spaces, self.count, False, compiler=compiler, **options)
        return self._envs


def random_play(spec: Spec, limit: int, heartbeat: Heartbeat) -> Evaluation:
    """Returns episodes of random play, of at most `limit` steps each."""
    allowance = budget.random_allowance(spec)
    spec = replace(spec, algorithm=Part(Random, AlgorithmKeys(name="Random")), channels={}, privileged_obs=())
    count = budget.random_envs(spec)
    evaluator = EnvEvaluator(spec, budget.RANDOM_EPISODES, sample=False, settled_limit=limit, count=count)
    episodes: list[Episode] = []
    game = spec.spaces.game
    matchups = whole_rounds(1, game, spec.meta.opponents) if game else 1
    fewest = whole_rounds(_FEWEST_RANDOM_GAMES, game, spec.meta.opponents) if game else 1

    def watch(envs: VecEnv, step: Played) -> None:
        heartbeat()
        if len(episodes) >= fewest and evaluator.steps + envs.count > allowance and not (step.ended or step.cut):
            raise _OutOfSteps

    with suppress(_OutOfSteps), evaluator.playing(make_algorithm(spec), 0, watch) as (_, waves):
        for number, wave in enumerate(waves, 1):
            episodes += wave.episodes
            is_full = evaluator.steps + evaluator.steps / number > allowance  # another would hardly fit
            if is_full and len(episodes) >= fewest:
                break
    return Evaluation(episodes[: len(episodes) - len(episodes) % matchups], steps=evaluator.steps)
