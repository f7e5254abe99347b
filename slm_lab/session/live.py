"""One seed of one spec. It owns the loop, and the unit of work is to advance it to a frame."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from slm_lab.algorithm.weights import copy_of, digest, save_weights, start_from
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import GlobalStreams, derive, read_globals
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary
from slm_lab.session.assembly import (
    SessionConfig,
    checkpoints_of,
    make_compiler,
    make_driver,
    make_observers,
)
from slm_lab.session.collector import Collector
from slm_lab.session.evaluation import Evaluator, random_return
from slm_lab.session.events import Row, SessionObserver
from slm_lab.session.gauges import WeightChange
from slm_lab.session.progress import Progress
from slm_lab.session.scores import Scores
from slm_lab.session.sharing import train_together
from slm_lab.session.source import Finished
from slm_lab.session.stopping import Stopping
from slm_lab.session.trainer import Trainer
from slm_lab.spec.meta import CHECKPOINT_FREQUENCY
from slm_lab.spec.model import CPU, Spec

logger = logging.getLogger(__name__)
_HEARTBEAT, _LONGEST_DELAY = 0.1, 60  # seconds
_CHECKPOINT_SHARE = 0.02


class Interrupted(BaseException):
    """Raised by a progress callback to stop a session at a point where it is whole."""


class LiveSession:
    def __init__(
        self, spec: Spec, folder: RunFolder, config: SessionConfig, baselines: dict[str, float] | None = None
    ) -> None:
        self.spec, self.folder, self.config = spec, folder, config
        self._baselines = {} if baselines is None else baselines
        self.on_progress: Callable[[Progress], None] = lambda progress: None
        self.streams = GlobalStreams(config.seed)
        device = CPU if config.cuda is False else spec.device(config.trial, config.session)
        self.compiler = make_compiler(spec, config, device)
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.logged = self.evaluated = self.saved = 0  # the frames of the last rows and checkpoint
        self.checkpoints = checkpoints_of(spec, folder, config)
        self._best_weights: dict[str, torch.Tensor] | None = None
        self._finishing = False
        self.observers: dict[str, SessionObserver] = {}
        self.summary = SessionSummary(index=config.session, seed=config.seed, status="running")
        self._next_heartbeat = self._next_save = self._clock = 0.0
        self._passed_over = 0
        with self._working("start"):
            self.algorithm = spec.make_algorithm(config.seed, self.compiler, device)
            if spec.init_from:
                start_from(self.algorithm, folder.start(spec.init_from, config.session))
            self.weight_change = WeightChange(self.algorithm)
            self.trainer = make_driver(spec, self.algorithm, config.seed)
            self.evaluator = Evaluator(spec.on("eval"), self.algorithm, config.seed, spec.meta.eval_episodes)
        self.scores, self.stopping = Scores(spec.env.num_envs, spec.meta.metrics), Stopping(spec.meta)
        try:
            with self._working("start"):
                self.observers = make_observers(self)
            if state := self.checkpoints.load():
                self._restore(state)
            with self._working("start"):
                for observer in self.observers.values():
                    observer.on_start(self)
        except BaseException:
            self.close()
            raise

    @property
    def frame(self) -> int:
        return self.trainer.frame

    @property
    def collector(self) -> Collector | None:
        """What steps its training environments, unless other processes do."""
        source = self.trainer.source if isinstance(self.trainer, Trainer) else None
        return source if isinstance(source, Collector) else None

    def join(self, shared_memory: int) -> None:
        """Train one model with the other sessions of a distributed trial."""
        train_together(self.algorithm, shared_memory, self.spec.meta.distributed or "shared")

    def advance(self, frame: int) -> SessionSummary:
        """Train until `frame`, logging and evaluating on the way."""
        meta = self.spec.meta
        with self._working("train"):
            while not self._stops_before(frame):
                next_row = _next_multiple(self.logged, meta.log_frequency)
                next_evaluation = _next_multiple(self.evaluated, meta.eval_frequency)
                next_checkpoint = _next_multiple(max(self.saved, self._passed_over), self.spec.checkpoint_period)
                self._train(min(frame, next_row, next_evaluation, next_checkpoint))
                if self.frame >= next_row:
                    self._log()
                if self.frame >= next_evaluation:
                    self._evaluate()
                if self.frame >= frame:
                    break
                if self.frame >= next_checkpoint:
                    self._save_if_due()
        return self.summarise()

    def evaluate(self) -> SessionSummary:
        """Make sure that the present weights have been evaluated."""
        with self._working("train"):
            if self.evaluated < self.frame:
                self._evaluate()
        return self.summarise()

    def save(self) -> None:
        """Write a checkpoint, unless the closing rows have begun: a longer run must go on from before those."""
        if not self._finishing:
            with self._working("train"):
                self._save()

    def finish(self) -> SessionSummary:
        """Write a checkpoint and the last rows, evaluate the final weights and save them."""
        self.save()
        self._finishing = True
        with self._working("train"):
            if self.logged < self.frame:
                self._log()
            if self.evaluated < self.frame:
                self._evaluate()
            self._charge("train")
            save_weights(copy_of(self.algorithm.weights()), self.folder.weights(*self.config[:2], best=False))
            if self.spec.meta.max_session > 1 and self.algorithm.has_nets and not self.spec.meta.distributed:
                self._play_shared_episodes()
            self._charge("evaluate")
        self.summary.status = "finished"
        with self._working("evaluate"):
            for observer in self.observers.values():
                observer.on_end(self)
        return self.summarise()

    def fail(self) -> None:
        """After an error, record what it had seen since its last row."""
        with self._working("train"):
            self._add_episodes([episode for episode in self.trainer.take_episodes() if math.isfinite(episode.score)])
            if self.logged < self.frame:
                row = self._training_row()
                for observer in self.observers.values():
                    observer.on_failure(self, row)

    def summarise(self) -> SessionSummary:
        seconds = dict(self.seconds, update=self.trainer.update_seconds)
        seconds["collect"] = seconds.pop("train", 0.0) - seconds["update"]
        return self.summary.model_copy(
            update={
                "frames": self.frame,
                "gradient_steps": self.algorithm.gradient_steps,
                "fps": self._fps(),
                "train_return": self.scores.recent_return,
                "total_reward_ma": self.scores.moving_average,
                "late_eval_return": self.scores.late_evaluation,
                "train_metrics": self.scores.train_metrics,
                "late_eval_metrics": self.scores.late_eval_metrics,
                "weights_digest": digest(self.algorithm.weights()),
                "seconds": {name: round(value, 3) for name, value in seconds.items()},
            }
        )

    def close(self) -> None:
        self.trainer.close()
        for observer in self.observers.values():
            observer.close()

    def _stops_before(self, frame: int) -> bool:
        self.summary.stopped_by = self.stopping.reason(self.seconds["train"]) if self.frame < frame else None
        return self.summary.stopped_by is not None

    def _save_if_due(self) -> None:
        """At the default frequency, a fast run passes over checkpoints that would take a large share of its time."""
        if self.spec.meta.checkpoint_frequency == CHECKPOINT_FREQUENCY and time.perf_counter() < self._next_save:
            self._passed_over = self.frame
        else:
            self._save()

    def _save(self) -> None:
        self._charge("train")
        start = self._clock
        self.saved = self.frame
        self.checkpoints.save(
            {
                "algorithm": self.algorithm.state_dict(),
                "trainer": self.trainer.state_dict(),
                "scores": self.scores.state_dict(),
                "stopping": self.stopping.state_dict(),
                "observers": {name: observer.state_dict() for name, observer in self.observers.items()},
                "streams": read_globals(),
                "summary": self.summary.model_dump(),
                "best_weights": self._best_weights,
                "marks": [self.logged, self.evaluated, self.saved],
                "seconds": dict(self.seconds),
            }
        )
        self._charge("checkpoint")
        self._next_save = self._clock + min((self._clock - start) / _CHECKPOINT_SHARE, _LONGEST_DELAY)

    def _restore(self, state: dict[str, Any]) -> None:
        with self._working("start"):
            self.algorithm.load_state_dict(state["algorithm"])
            inexact = self.trainer.restore(state["trainer"])
        self.scores.load_state_dict(state["scores"])
        self.stopping.load_state_dict(state.get("stopping", {}))
        for name in self.observers.keys() & state["observers"].keys():
            self.observers[name].load_state_dict(state["observers"][name])
        self.streams.state, self.summary = state["streams"], SessionSummary(**state["summary"])
        self.logged, self.evaluated, self.saved = state["marks"]
        for activity, seconds in state["seconds"].items():
            self.seconds[activity] += seconds
        self._keep_best(state["best_weights"])
        if inexact:
            note = f"Resumed at frame {self.frame:,} with new episodes: the environments could not be restored exactly"
            cause, _, hint = inexact.partition(". ")
            self.summary.notes.append(f"{note} ({cause})." + (f" {hint}." if hint else ""))
            logger.warning(self.summary.notes[-1])

    def _keep_best(self, weights: dict[str, torch.Tensor] | None) -> None:
        self._best_weights, path = weights, self.folder.weights(*self.config[:2], best=True)
        if weights is not None:
            save_weights(weights, path)

    def _train(self, frame: int) -> None:
        trainer, timed = self.trainer, self.stopping.rules.seconds
        while trainer.frame < frame and not (timed and self.stopping.out_of_time(self.seconds["train"])):
            starting = trainer.starting
            trainer.step(frame)
            if starting:
                self._charge("start")
            self._add_episodes(trainer.take_episodes())
            self._heartbeat("train")

    def _add_episodes(self, episodes: list[Finished]) -> None:
        if episodes:
            self.scores.add_episodes(episodes)
            for observer in self.observers.values():
                observer.on_episodes(self, episodes)

    def _measure_random_play(self) -> None:
        spec = self.evaluator.spec
        if (env := f"{spec.env!r} {spec.meta.eval_max_t}") not in self._baselines:
            self._baselines[env] = random_return(spec, self._heartbeat)
        self.summary.random_return = self._baselines[env]

    def _training_row(self) -> Row:
        values = self._counters() | self.weight_change.read() | self.trainer.take_sizes() | self.algorithm.settings()
        return self.scores.training_row(values | self.algorithm.meter.drain())

    def _log(self) -> None:
        row, self.logged = self._training_row(), self.frame
        for observer in self.observers.values():
            observer.on_log(self, row)

    def _evaluate(self) -> None:
        counters = self._counters()
        with self._room_to_evaluate():
            if self.config.session == 0 and self.summary.random_return is None:
                self._measure_random_play()
            row = self.scores.evaluation_row(self.evaluator.run(self._heartbeat), counters)
        self.evaluated, summary = self.frame, self.summary
        summary.eval_return, summary.eval_metrics = row["total_reward"], self.scores.eval_metrics
        now, best = (self.spec.meta.objective.rank_of(summary.figures(f"{w}eval_return")) for w in ("", "best_"))
        self.stopping.evaluated(summary.figures("eval_return"), improved=now > best)
        if now >= best:
            summary.best_eval_return, summary.best_eval_metrics = summary.eval_return, summary.eval_metrics
            summary.best_frame = self.frame
            self._keep_best(copy_of(self.algorithm.weights()))
        for observer in self.observers.values():
            observer.on_evaluation(self, row)
        self._charge("evaluate")

    def _play_shared_episodes(self) -> None:
        """These choose among sessions. On its own episodes, the best would be the one that had the easiest."""
        evaluator = self.evaluator.on_other_episodes(derive(self.spec.meta.random_seed or 0, "shared"))
        last = copy_of(self.algorithm.weights())
        try:
            self.algorithm.load_weights(self._best_weights or last)
            with self._room_to_evaluate():
                played = evaluator.run(self._heartbeat)
        finally:
            self.algorithm.load_weights(last)
        self.summary.shared_return, self.summary.shared_metrics = self.scores.means_of(played)

    @contextmanager
    def _room_to_evaluate(self) -> Iterator[None]:
        """Where only one copy of the environment can be open, training's makes way."""
        with ExitStack() as stack:
            if self.spec.exclusive and self.collector and isinstance(self.trainer, Trainer):
                stack.callback(self.trainer.mend_episodes)
                stack.enter_context(self.collector.paused())
            yield

    def _counters(self) -> dict[str, Any]:
        self._charge("train")
        wall_t, steps = round(sum(self.seconds.values()), 3), self.algorithm.gradient_steps
        return {"frame": self.frame, "fps": round(self._fps() or 0, 1), "wall_t": wall_t, "opt_step": steps}

    def _fps(self) -> float | None:
        return self.frame / self.seconds["train"] if self.frame and self.seconds["train"] > 0 else None

    def _heartbeat(self, activity: str = "evaluate") -> None:
        if time.perf_counter() >= self._next_heartbeat:
            self._charge(activity)
            self._next_heartbeat = self._clock + _HEARTBEAT
            self.on_progress(
                Progress(
                    self.frame,
                    self._fps(),
                    self.scores.recent_return,
                    self.summary.eval_return,
                    self.summary.eval_metrics,
                )
            )

    def _charge(self, activity: str) -> None:
        """Put the time since the last charge down to `activity`, less any spent building kernels."""
        now, building = time.perf_counter(), self.compiler.seconds
        self.seconds[activity] += now - self._clock - building
        self.seconds["build"] += building
        self._clock, self.compiler.seconds = now, 0.0

    @contextmanager
    def _working(self, activity: str) -> Iterator[None]:
        """Give this session the process's thread count and global random streams, and time it."""
        threads, self._clock = torch.get_num_threads(), time.perf_counter()
        torch.set_num_threads(self.spec.meta.num_threads)
        try:
            with self.streams.active():
                yield
        except torch.OutOfMemoryError as error:
            keys = "agent.memory.batch_size or agent.algorithm.minibatch_size, env.num_envs, or --workers"
            raise RunError(f"the GPU is out of memory. Lower {keys}. The last checkpoint is kept.") from error
        finally:
            self._charge(activity)
            torch.set_num_threads(threads)


def _next_multiple(frame: int, period: int | None) -> Any:
    return (frame // period + 1) * period if period else float("inf")
