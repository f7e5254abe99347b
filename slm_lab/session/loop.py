"""One seed of one spec. It owns the loop, and the unit of work is to advance it to a frame."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

from slm_lab.algorithm.setup import CPU
from slm_lab.algorithm.weights import copy_of, digest, save_weights, start_from
from slm_lab.build.cores import threads_of
from slm_lab.build.device import session_device
from slm_lab.build.factories import make_algorithm, make_policy
from slm_lab.data.declared import held_out
from slm_lab.env.check.budget import take_count
from slm_lab.kernel import Compiler, GraphCompiler
from slm_lab.lib.notices import notify
from slm_lab.lib.objective import SAFETY
from slm_lab.lib.seeds import GlobalStreams, read_globals
from slm_lab.runs.files import write_text
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Episodes, SessionSummary
from slm_lab.session.callbacks import make_callbacks
from slm_lab.session.callbacks.base import Callback
from slm_lab.session.config import SessionConfig, checkpoints_of, evaluation_seed, shared_seed
from slm_lab.session.drivers import make_driver
from slm_lab.session.drivers.sharing import train_together
from slm_lab.session.evaluators import EnvEvaluator, Evaluation, Evaluator, random_play
from slm_lab.session.gauges import WeightChange
from slm_lab.session.gpu import explaining_a_full_gpu, full_precision
from slm_lab.session.log_evaluator import LogEvaluator
from slm_lab.session.scores import Row, Scores
from slm_lab.session.stopping import Stopping
from slm_lab.session.stopwatch import Stopwatch
from slm_lab.session.traces import Columns, EpisodePicker
from slm_lab.session.training_envs import Finished
from slm_lab.spec.meta import checkpoint_period
from slm_lab.spec.model import Spec

_HEARTBEAT = 0.1  # seconds
# With `checkpoint_frequency: auto`, saves are skipped to keep them to this share of the time, for at most so long.
_CHECKPOINT_SHARE = 0.02
_LONGEST_DELAY = 60


class Progress(NamedTuple):
    """How far a session has got, as it tells whoever runs it."""

    frame: int
    fps: float | None = None
    train_return: float | None = None
    eval_return: float | None = None
    eval_metrics: dict[str, float] = {}


class Interrupted(BaseException):
    """Raised by a progress callback to stop a session at a point where it is whole."""


class LiveSession:
    """`baselines` holds the episodes of random play, which the sessions of one process can share."""

    def __init__(
        self, spec: Spec, folder: RunFolder, config: SessionConfig, baselines: dict[str, Evaluation] | None = None
    ) -> None:
        self.spec = spec
        self.folder = folder
        self.config = config
        self.on_progress: Callable[[Progress], None] = lambda progress: None
        self.streams = GlobalStreams(config.seed)
        self.checkpoints = checkpoints_of(spec, folder, config)
        self.summary = SessionSummary(index=config.session, seed=config.seed, status="running")
        self.summary.estimated = not spec.has_simulator
        self.scores = Scores(spec.env.num_envs, spec.meta.metrics)
        self.stopping = Stopping(spec.meta)
        self.evaluation = Evaluation([])
        self.callbacks: dict[str, Callback] = {}
        self.logged = self.evaluated = self.saved = 0  # the frames of the last rows and checkpoint
        self._skipped = 0  # the frame of the last checkpoint that was skipped
        self._next_heartbeat = self._next_save = 0.0
        self._baselines = {} if baselines is None else baselines
        self._best_weights: dict[str, torch.Tensor] | None = None
        self._best_episodes: str | None = None  # the text of their file
        self._finishing = False

        device = self.device = CPU if config.cuda is False else session_device(spec, config.worker)
        self.compiler = Compiler(config.compiled, strict=spec.meta.compile is True, threads=threads_of(spec).kernels)
        if device.type == "cuda" and spec.meta.cuda_graphs:
            self.compiler = GraphCompiler(device)
        self.stopwatch = Stopwatch(self.compiler)
        with self._working("start"):
            self.algorithm = make_algorithm(spec, config.seed, self.compiler, device)
            if spec.init_from:
                start_from(self.algorithm, folder.start(spec.init_from, config.session))
            self.policy = make_policy(spec, self.algorithm)
            self.weight_change = WeightChange(self.algorithm)
            self._eval_spec = spec.on("eval")
            self._columns = Columns(self._eval_spec, is_brief=True)
            self.evaluator = self._make_evaluator(device)
            self.driver = make_driver(spec, self.algorithm, self.policy, config.seed)
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def _make_evaluator(self, device: torch.device) -> Evaluator:
        spec = self._eval_spec
        if spec.dataset and not spec.has_simulator:
            return LogEvaluator(spec, spec.dataset, held_out(spec.dataset), spec.meta.eval_sample, device=device)
        options = {"info": self._columns.reader}
        return EnvEvaluator(spec, spec.meta.eval_episodes, compiler=self.compiler, device=device, options=options)

    def _start(self) -> None:
        with self._working("start"):
            self.callbacks = make_callbacks(self)
        state = self.checkpoints.load()
        if state:
            self._restore(state)
        with self._working("start"):
            for callback in self.callbacks.values():
                callback.on_start()

    @property
    def frame(self) -> int:
        return self.driver.frame

    def join(self, shared_memory: int) -> None:
        """Trains one model with the other sessions of a distributed trial, from now on."""
        train_together(self.algorithm, shared_memory, self.spec.meta.distributed or "shared")

    def advance(self, frame: int) -> SessionSummary:
        """Trains until `frame`, logging and evaluating on the way."""
        meta = self.spec.meta
        save_period = checkpoint_period(meta.checkpoint_frequency, self.spec.env.num_envs)
        with self._working("train"):
            while not self._stops_before(frame):
                # An early row waits until training goes on, since a session's last row must be a full one.
                if self._next_early_row() <= self.frame < frame:
                    self._log(is_early=True)
                next_row = _next_multiple(self.logged, meta.log_period)
                next_evaluation = _next_multiple(self.evaluated, meta.eval_frequency)
                next_checkpoint = _next_multiple(max(self.saved, self._skipped), save_period)
                self._train(min(frame, next_row, self._next_early_row(), next_evaluation, next_checkpoint))
                if self.frame >= next_row:
                    self._log()
                if self.frame >= next_evaluation:
                    self._evaluate()
                if self.frame >= frame:
                    break
                if self.frame >= next_checkpoint:
                    self._save_or_skip()
        return self.summarise()

    def evaluate(self) -> SessionSummary:
        """Makes sure that the present weights have been evaluated."""
        with self._working("train"):
            if self.evaluated < self.frame:
                self._evaluate()
        return self.summarise()

    def save(self) -> None:
        """Writes a checkpoint, unless the closing rows have begun: a longer run must resume from before those."""
        if not self._finishing:
            with self._working("train"):
                self._save()

    def finish(self) -> SessionSummary:
        """Writes a checkpoint and the last rows, evaluates the final weights and saves them."""
        self.save()
        self._finishing = True
        with self._working("train"):
            if self.logged < self.frame:
                self._log()
            if self.evaluated < self.frame:
                self._evaluate()
        with self._working("evaluate"):
            save_weights(copy_of(self.algorithm.weights()), self.folder.weights(*self.config[:2], best=False))
            has_rivals = self.spec.meta.max_session > 1 and self.algorithm.has_nets and not self.spec.meta.distributed
            if has_rivals and self.spec.has_simulator:  # estimates are all of the same episodes
                self._play_shared_episodes()
            self.summary.status = "finished"
            take_count()  # the steps of earlier checks are not this session's
            for callback in self.callbacks.values():
                callback.on_end()
            self.summary.count_steps("check", take_count())
        return self.summarise()

    def fail(self) -> None:
        """Records what the session had seen since its last row, after an error."""
        with self._working("train"):
            self._add_episodes([episode for episode in self.driver.take_episodes() if math.isfinite(episode.score)])
            if self.logged < self.frame:
                row = self._training_row()
                for callback in self.callbacks.values():
                    callback.on_failure(row)

    def summarise(self) -> SessionSummary:
        seconds = dict(self.stopwatch.seconds, update=self.driver.update_seconds)
        seconds["collect"] = seconds.pop("train", 0.0) - seconds["update"]
        counts = {
            "frames": self.frame,
            "gradient_steps": self.algorithm.gradient_steps,
            "fps": self._fps(),
            "reward_deviations": self.driver.reward_deviations(),
            "weights_digest": digest(self.algorithm.weights()),
            "seconds": {name: round(value, 3) for name, value in seconds.items()},
        }
        return self.summary.model_copy(update=counts | self.scores.for_summary())

    def close(self) -> None:
        self.compiler.pool.stop()
        self.driver.close()
        for callback in self.callbacks.values():
            callback.close()

    # Training

    def _stops_before(self, frame: int) -> bool:
        self.summary.stopped_by = self.stopping.reason(self.stopwatch.seconds["train"]) if self.frame < frame else None
        return self.summary.stopped_by is not None

    def _train(self, frame: int) -> None:
        driver = self.driver
        is_timed = self.stopping.rules.seconds is not None
        while driver.frame < frame and not (is_timed and self.stopping.out_of_time(self.stopwatch.seconds["train"])):
            starting = driver.starting
            driver.step(frame)
            if starting:
                self.stopwatch.charge("start")
            self._add_episodes(driver.take_episodes())
            self._heartbeat("train")

    def _add_episodes(self, episodes: list[Finished]) -> None:
        if episodes:
            self.scores.add_episodes(episodes)
            for callback in self.callbacks.values():
                callback.on_episodes(episodes)

    def _next_early_row(self) -> Any:
        return _next_multiple(self.logged, self.spec.meta.early_log_period(self.logged))

    def _training_row(self, is_early: bool = False) -> Row:
        values = self._counters() | self.weight_change.read() | self.driver.take_sizes() | self.algorithm.settings()
        return self.scores.training_row(values | self.algorithm.meter.drain(), is_early)

    def _log(self, is_early: bool = False) -> None:
        row = self._training_row(is_early)
        self.logged = self.frame
        for callback in self.callbacks.values():
            callback.on_log(row)

    # Evaluation

    def _evaluate(self) -> None:
        summary = self.summary
        counters = self._counters()
        seed = evaluation_seed(self.spec, self.config.session, self.config.seed)
        picker = EpisodePicker(self._eval_spec, self._columns)
        with self._room_to_evaluate():
            self.evaluation = self._play(seed, picker)
            if self.config.session == 0 and summary.random_return is None and self.spec.meta.random_baseline:
                episodes = self._random_play().episodes
                summary.random_return, summary.random_metrics = self.scores.means_of(episodes)
                summary.random_count = len(episodes)
        objective = self.spec.meta.objective
        summary.eval_episodes = Episodes(seed=seed, values=self.evaluation.values(self.spec.meta.metrics))
        safety = objective.safety(summary.eval_episodes.values)
        if objective.enforce and objective.subject_to:
            counters[SAFETY] = safety
        if summary.estimated:
            counters["estimated"] = 1
        row = self.scores.evaluation_row(self.evaluation.episodes, counters)
        self.evaluated = self.frame
        summary.eval_return = row["total_reward"] if self.evaluation.episodes else None
        summary.schedule_frame = self.algorithm.frame
        summary.estimate = self.evaluation.estimate
        summary.eval_metrics = self.scores.eval_metrics
        rank = objective.rank_of(summary.figures("eval_return"), safety)
        best_rank = objective.rank_of(summary.figures("best_eval_return"), summary.best_safety)
        self.stopping.evaluated(summary.figures("eval_return"), improved=rank > best_rank)
        if rank >= best_rank:
            summary.best_safety = safety
            summary.best_eval_return = summary.eval_return
            summary.best_eval_metrics = summary.eval_metrics
            summary.best_frame = self.frame
            summary.best_schedule_frame = summary.schedule_frame
            summary.best_reward_deviations = self.driver.reward_deviations()
            shown = picker.picked(self.frame, seed)
            self._keep_best(copy_of(self.algorithm.weights()), shown.text() if shown else None)
        for callback in self.callbacks.values():
            callback.on_evaluation(row)
        self.stopwatch.charge("evaluate")

    def _play(self, seed: int, picker: EpisodePicker | None = None) -> Evaluation:
        evaluation = self.evaluator.evaluate(self.policy, seed, self._heartbeat, picker)
        self.summary.count_steps("evaluation", evaluation.steps)
        self.summary.eval_limit = self.evaluator.settled_limit
        return evaluation

    def _random_play(self) -> Evaluation:
        limit = self.evaluator.settled_limit or self._eval_spec.meta.eval_max_t
        task = f"{self._eval_spec.env!r} {self.spec.meta.metrics!r} {self.spec.meta.opponents} {limit}"
        if task not in self._baselines:
            self._baselines[task] = random_play(self._eval_spec, limit, self._heartbeat)
            self.summary.count_steps("random_play", self._baselines[task].steps)
        return self._baselines[task]

    def _keep_best(self, weights: dict[str, torch.Tensor] | None, episodes: str | None) -> None:
        self._best_weights = weights
        self._best_episodes = episodes
        if weights is not None:
            save_weights(weights, self.folder.weights(*self.config[:2], best=True))
        if episodes is None:
            self.folder.shown_episodes(*self.config[:2]).unlink(missing_ok=True)
        else:
            write_text(self.folder.shown_episodes(*self.config[:2]), episodes)

    def _play_shared_episodes(self) -> None:
        """Plays the episodes that choose among sessions. On their own, the best would be the one with the easiest."""
        last = copy_of(self.algorithm.weights())
        last_round = self.algorithm.frame
        samples = self.spec.meta.eval_sample
        try:
            self.algorithm.load_weights(self._best_weights or last)
            if samples:  # and so explores as much as it did when those weights were scored
                self.algorithm.follow_schedules(self.summary.frame_of_schedules(best=True))
            with self._room_to_evaluate():
                evaluation = self._play(shared_seed(self.spec))
        finally:
            self.algorithm.load_weights(last)
            if samples:
                self.algorithm.follow_schedules(last_round)
        self.summary.shared_return, self.summary.shared_metrics = self.scores.means_of(evaluation.episodes)
        self.summary.shared_safety = self.spec.meta.objective.safety(evaluation.values(self.spec.meta.metrics))

    def _room_to_evaluate(self) -> AbstractContextManager[None]:
        """Closes training's environment for a while, if only one instance can be open."""
        return self.driver.paused() if self.spec.exclusive else nullcontext()

    # Checkpoints

    def _save_or_skip(self) -> None:
        if self.spec.meta.checkpoint_frequency == "auto" and time.perf_counter() < self._next_save:
            self._skipped = self.frame
        else:
            self._save()

    def _save(self) -> None:
        self.stopwatch.charge("train")
        self.saved = self.frame
        state = {
            "algorithm": self.algorithm.state_dict(),
            "driver": self.driver.state_dict(),
            "scores": self.scores.state_dict(),
            "stopping": self.stopping.state_dict(),
            "callbacks": {name: callback.state_dict() for name, callback in self.callbacks.items()},
            "streams": read_globals(),
            "summary": self.summary.model_dump(),
            "best_weights": self._best_weights,
            "best_episodes": self._best_episodes,
            "marks": [self.logged, self.evaluated, self.saved],
            "seconds": dict(self.stopwatch.seconds),
        }
        self.checkpoints.save(state)
        seconds = self.stopwatch.charge("checkpoint")
        self._next_save = time.perf_counter() + min(seconds / _CHECKPOINT_SHARE, _LONGEST_DELAY)

    def _restore(self, state: dict[str, Any]) -> None:
        with self._working("start"):
            self.algorithm.load_state_dict(state["algorithm"])
            inexact = self.driver.restore(state["driver"])
        self.scores.load_state_dict(state["scores"])
        self.stopping.load_state_dict(state["stopping"])
        for name, callback in self.callbacks.items():
            callback.load_state_dict(state["callbacks"][name])
        self.streams.state = state["streams"]
        self.summary = SessionSummary(**state["summary"])
        self.evaluator.settled_limit = self.summary.eval_limit
        self.logged, self.evaluated, self.saved = state["marks"]
        for activity, seconds in state["seconds"].items():
            self.stopwatch.seconds[activity] += seconds
        self._keep_best(state["best_weights"], state.get("best_episodes"))
        if inexact:
            note = f"Resumed at frame {self.frame:,} with new episodes: the environments could not be restored exactly"
            self.summary.notes.append(f"{note} ({inexact.cause})." + (f" {inexact.hint}." if inexact.hint else ""))
            notify(self.summary.notes[-1])

    # Time

    def _counters(self) -> dict[str, Any]:
        self.stopwatch.charge("train")
        return {
            "frame": self.frame,
            "fps": round(self._fps() or 0, 1),
            "wall_t": round(sum(self.stopwatch.seconds.values()), 3),
            "opt_step": self.algorithm.gradient_steps,
        }

    def _fps(self) -> float | None:
        seconds = self.stopwatch.seconds["train"]
        return self.frame / seconds if self.frame and seconds > 0 else None

    def _heartbeat(self, activity: str = "evaluate") -> None:
        if time.perf_counter() >= self._next_heartbeat:
            self.stopwatch.charge(activity)
            self._next_heartbeat = self.stopwatch.since + _HEARTBEAT
            latest = (self.scores.recent_return, self.summary.eval_return, self.summary.eval_metrics)
            self.on_progress(Progress(self.frame, self._fps(), *latest))

    @contextmanager
    def _working(self, activity: str) -> Iterator[None]:
        """Gives this session the process's thread count and global random streams, and times it."""
        threads = torch.get_num_threads()
        torch.set_num_threads(self.spec.meta.pytorch_threads)
        self.stopwatch.start()
        try:
            with self.streams.active(), full_precision(self.device), explaining_a_full_gpu():
                yield
        finally:
            self.stopwatch.charge(activity)
            torch.set_num_threads(threads)


def _next_multiple(frame: int, period: int | None) -> Any:
    return (frame // period + 1) * period if period else float("inf")
