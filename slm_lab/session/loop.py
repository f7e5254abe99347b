"""The training loop of one session. Its unit of work is to advance the session to a frame."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from slm_lab.algorithm.setup import CPU
from slm_lab.algorithm.weights import copy_of, digest, save_weights, start_from
from slm_lab.build.cores import threads_of
from slm_lab.build.device import session_device
from slm_lab.build.factories import make_algorithm, make_policy
from slm_lab.env.check.budget import take_count
from slm_lab.kernel import Compiler, GraphCompiler
from slm_lab.lib.notices import notify
from slm_lab.lib.seeds import GlobalStreams, read_globals
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary
from slm_lab.session.callbacks import make_callbacks
from slm_lab.session.callbacks.base import Callback
from slm_lab.session.config import SessionConfig, checkpoints_of
from slm_lab.session.drivers import make_driver
from slm_lab.session.drivers.sharing import train_together
from slm_lab.session.evaluators import Evaluation, Evaluator
from slm_lab.session.gauges import WeightChange
from slm_lab.session.gpu import explaining_a_full_gpu, full_precision
from slm_lab.session.progress import Progress
from slm_lab.session.scores import Row, Scores
from slm_lab.session.selection import CheckpointSelector
from slm_lab.session.stopping import Stopping
from slm_lab.session.stopwatch import Stopwatch
from slm_lab.session.timetable import Timetable
from slm_lab.session.training_envs import Finished
from slm_lab.spec.model import Spec

_HEARTBEAT = 0.1  # seconds


class LiveSession:
    """Runs a driver, and stops it for the rows, evaluations and checkpoints that its `Timetable` says are due.

    `baselines` holds the episodes of the random baseline, which the sessions of one process can share.
    """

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
        self.timetable = Timetable(spec)
        self._next_heartbeat = 0.0
        self._finishing = False

        self.device = CPU if config.cuda is False else session_device(spec, config.worker)
        self.compiler = Compiler(config.compiled, strict=spec.meta.compile is True, threads=threads_of(spec).kernels)
        if self.device.type == "cuda" and spec.meta.cuda_graphs:
            self.compiler = GraphCompiler(self.device)
        self.stopwatch = Stopwatch(self.compiler)
        with self._working("start"):
            self.algorithm = make_algorithm(spec, config.seed, self.compiler, self.device)
            if spec.init_from:
                start_from(self.algorithm, folder.start(spec.init_from, config.session))
            self.policy = make_policy(spec, self.algorithm)
            self.weight_change = WeightChange(self.algorithm)
            self.selector = CheckpointSelector(self, {} if baselines is None else baselines, self._heartbeat)
            self.driver = make_driver(spec, self.algorithm, self.policy, config.seed)
        try:
            self._start()
        except BaseException:
            self.close()
            raise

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

    @property
    def evaluator(self) -> Evaluator:
        return self.selector.evaluator

    def join(self, shared_memory: int) -> None:
        """Trains one model with the other sessions of a distributed trial, from now on."""
        train_together(self.algorithm, shared_memory, self.spec.meta.distributed or "shared")

    def advance(self, frame: int) -> SessionSummary:
        """Trains until `frame`, logging and evaluating on the way."""
        timetable = self.timetable
        with self._working("train"):
            while not self._stops_before(frame):
                # An early row waits until training goes on, since a session's last row must be a full one.
                if timetable.next_early_row() <= self.frame < frame:
                    self._log(is_early=True)
                next_row = timetable.next_row()
                next_evaluation = timetable.next_evaluation()
                next_checkpoint = timetable.next_checkpoint()
                self._train(int(min(frame, next_row, timetable.next_early_row(), next_evaluation, next_checkpoint)))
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
            if self.timetable.last_evaluation < self.frame:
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
            if self.timetable.last_row < self.frame:
                self._log()
            if self.timetable.last_evaluation < self.frame:
                self._evaluate()
        with self._working("evaluate"):
            final_file = self.folder.weights(self.config.trial, self.config.session, best=False)
            save_weights(copy_of(self.algorithm.weights()), final_file)
            has_rivals = self.spec.meta.max_session > 1 and self.algorithm.has_nets and not self.spec.meta.distributed
            if has_rivals and self.spec.has_simulator:  # estimates are all of the same episodes
                self.selector.evaluate_on_shared_episodes()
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
            if self.timetable.last_row < self.frame:
                row = self._training_row()
                for callback in self.callbacks.values():
                    callback.on_failure(row)

    def summarise(self) -> SessionSummary:
        """Returns a copy of the summary, with the current counts, timings and training scores."""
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

    # Training and evaluation

    def _stops_before(self, frame: int) -> bool:
        """Returns whether a stopping rule ends the session before `frame`, and records the rule in the summary."""
        self.summary.stopped_by = None
        if self.frame < frame:
            self.summary.stopped_by = self.stopping.reason(self.stopwatch.seconds["train"])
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

    def _training_row(self, is_early: bool = False) -> Row:
        values = self._counters() | self.weight_change.read() | self.driver.take_sizes() | self.algorithm.settings()
        return self.scores.training_row(values | self.algorithm.meter.drain(), is_early)

    def _log(self, is_early: bool = False) -> None:
        row = self._training_row(is_early)
        self.timetable.last_row = self.frame
        for callback in self.callbacks.values():
            callback.on_log(row)

    def _evaluate(self) -> None:
        row = self.selector.evaluate(self._counters())
        self.timetable.last_evaluation = self.frame
        for callback in self.callbacks.values():
            callback.on_evaluation(row)
        self.stopwatch.charge("evaluate")

    # Checkpoints

    def _save_or_skip(self) -> None:
        if self.timetable.may_skip_checkpoint():
            self.timetable.skip_checkpoint(self.frame)
        else:
            self._save()

    def _save(self) -> None:
        self.stopwatch.charge("train")
        self.timetable.last_checkpoint = self.frame
        state = {
            "algorithm": self.algorithm.state_dict(),
            "driver": self.driver.state_dict(),
            "scores": self.scores.state_dict(),
            "stopping": self.stopping.state_dict(),
            "callbacks": {name: callback.state_dict() for name, callback in self.callbacks.items()},
            "streams": read_globals(),
            "summary": self.summary.model_dump(),
            "best_weights": self.selector.best_weights,
            "best_episodes": self.selector.best_episodes,
            "marks": self.timetable.state_dict(),
            "seconds": dict(self.stopwatch.seconds),
        }
        self.checkpoints.save(state)
        self.timetable.record_save_time(self.stopwatch.charge("checkpoint"))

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
        self.timetable.load_state_dict(state["marks"])
        for activity, seconds in state["seconds"].items():
            self.stopwatch.seconds[activity] += seconds
        self.selector.keep_best(state["best_weights"], state.get("best_episodes"))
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
        """Reports progress, at most every `_HEARTBEAT` seconds. The progress callback may raise `Interrupted`."""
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
