"""The evaluations of a session while it trains, and the best checkpoint that they select."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from slm_lab.algorithm.weights import copy_of, save_weights
from slm_lab.data.declared import held_out
from slm_lab.lib.objective import SAFETY
from slm_lab.runs.files import write_text
from slm_lab.runs.summary import Episodes
from slm_lab.session.callbacks.base import SessionView
from slm_lab.session.config import evaluation_seed, shared_seed
from slm_lab.session.evaluators import EnvEvaluator, Evaluation, Evaluator, Heartbeat, random_play
from slm_lab.session.log_evaluator import LogEvaluator
from slm_lab.session.scores import Row
from slm_lab.session.traces import Columns, EpisodePicker


class CheckpointSelector:
    """Evaluates a session's policy, writes the results into its summary, and keeps the weights that scored best.

    `baselines` holds the episodes of the random baseline for each task, which the sessions of one process share.
    """

    def __init__(self, session: SessionView, baselines: dict[str, Evaluation], heartbeat: Heartbeat) -> None:
        self.session = session
        self.best_weights: dict[str, torch.Tensor] | None = None
        self.best_episodes: str | None = None  # the text of the file from which the report shows episodes
        self._baselines = baselines
        self._heartbeat = heartbeat
        self._eval_spec = session.spec.on("eval")
        self._columns = Columns(self._eval_spec, is_brief=True)
        self.evaluator = self._make_evaluator()

    def evaluate(self, counters: dict[str, Any]) -> Row:
        """Evaluates the current weights, and returns a row of the evaluation table that includes `counters`."""
        session = self.session
        meta = session.spec.meta
        summary = session.summary
        seed = evaluation_seed(session.spec, session.config.session, session.config.seed)
        picker = EpisodePicker(self._eval_spec, self._columns)
        with self._room_to_evaluate():
            session.evaluation = self._run_episodes(seed, picker)
            if session.config.session == 0 and summary.random_return is None and meta.random_baseline:
                self._measure_random_baseline()
        evaluation = session.evaluation
        summary.eval_episodes = Episodes(seed=seed, values=evaluation.values(meta.metrics))
        safety = meta.objective.safety(summary.eval_episodes.values)
        values = dict(counters)
        if meta.objective.enforce and meta.objective.subject_to:
            values[SAFETY] = safety
        if summary.estimated:
            values["estimated"] = 1
        row = session.scores.evaluation_row(evaluation.episodes, values)
        summary.eval_return = row["total_reward"] if evaluation.episodes else None
        summary.schedule_frame = session.algorithm.frame
        summary.estimate = evaluation.estimate
        summary.eval_metrics = session.scores.eval_metrics

        rank = meta.objective.rank_of(summary.figures("eval_return"), safety)
        best_rank = meta.objective.rank_of(summary.figures("best_eval_return"), summary.best_safety)
        session.stopping.evaluated(summary.figures("eval_return"), improved=rank > best_rank)
        if rank >= best_rank:
            self._record_best(safety)
            shown = picker.picked(session.driver.frame, seed)
            self.keep_best(copy_of(session.algorithm.weights()), shown.text() if shown else None)
        return row

    def evaluate_on_shared_episodes(self) -> None:
        """Scores the best checkpoint on the episodes that rank a trial's sessions.

        If each session were ranked on its own episodes, the one with the easiest episodes would win.
        """
        session = self.session
        algorithm = session.algorithm
        meta = session.spec.meta
        summary = session.summary
        final_weights = copy_of(algorithm.weights())
        final_frame = algorithm.frame
        try:
            algorithm.load_weights(self.best_weights or final_weights)
            if meta.eval_sample:  # so that it explores as much as it did when those weights were scored
                algorithm.follow_schedules(summary.frame_of_schedules(best=True))
            with self._room_to_evaluate():
                evaluation = self._run_episodes(shared_seed(session.spec))
        finally:
            algorithm.load_weights(final_weights)
            if meta.eval_sample:
                algorithm.follow_schedules(final_frame)
        summary.shared_return, summary.shared_metrics = session.scores.means_of(evaluation.episodes)
        summary.shared_safety = meta.objective.safety(evaluation.values(meta.metrics))

    def keep_best(self, weights: dict[str, torch.Tensor] | None, episodes: str | None) -> None:
        """Makes these the best weights and the episodes that the report shows, in memory and in the run folder."""
        folder = self.session.folder
        config = self.session.config
        self.best_weights = weights
        self.best_episodes = episodes
        if weights is not None:
            save_weights(weights, folder.weights(config.trial, config.session, best=True))
        episodes_file = folder.shown_episodes(config.trial, config.session)
        if episodes is None:
            episodes_file.unlink(missing_ok=True)
        else:
            write_text(episodes_file, episodes)

    def _make_evaluator(self) -> Evaluator:
        spec = self._eval_spec
        device = self.session.device
        if spec.dataset and not spec.has_simulator:
            return LogEvaluator(spec, spec.dataset, held_out(spec.dataset), spec.meta.eval_sample, device=device)
        options = {"info": self._columns.reader}
        episodes = spec.meta.eval_episodes
        return EnvEvaluator(spec, episodes, compiler=self.session.compiler, device=device, options=options)

    def _run_episodes(self, seed: int, picker: EpisodePicker | None = None) -> Evaluation:
        summary = self.session.summary
        evaluation = self.evaluator.evaluate(self.session.policy, seed, self._heartbeat, picker)
        summary.count_steps("evaluation", evaluation.steps)
        summary.eval_limit = self.evaluator.settled_limit
        return evaluation

    def _measure_random_baseline(self) -> None:
        meta = self.session.spec.meta
        summary = self.session.summary
        limit = self.evaluator.settled_limit or self._eval_spec.meta.eval_max_t
        task = f"{self._eval_spec.env!r} {meta.metrics!r} {meta.opponents} {limit}"
        if task not in self._baselines:
            self._baselines[task] = random_play(self._eval_spec, limit, self._heartbeat)
            summary.count_steps("random_play", self._baselines[task].steps)
        episodes = self._baselines[task].episodes
        summary.random_return, summary.random_metrics = self.session.scores.means_of(episodes)
        summary.random_count = len(episodes)

    def _record_best(self, safety: float) -> None:
        """Copies the results of the latest evaluation to the summary's fields for the best checkpoint."""
        driver = self.session.driver
        summary = self.session.summary
        summary.best_safety = safety
        summary.best_eval_return = summary.eval_return
        summary.best_eval_metrics = summary.eval_metrics
        summary.best_frame = driver.frame
        summary.best_schedule_frame = summary.schedule_frame
        summary.best_reward_deviations = driver.reward_deviations()

    def _room_to_evaluate(self) -> AbstractContextManager[None]:
        """Closes the training environment for a while, if only one instance can be open."""
        return self.session.driver.paused() if self.session.spec.exclusive else nullcontext()
