"""A search: ask, run, prune and tell in generations, and then retrain the best on fresh seeds.

Everything happens in trial order and from what summary.json holds, so the number of workers changes nothing, and a
resumed search walks through its finished trials without running them. On the way it trains again what was lost to the
machine, and takes again the decisions that were made without it.
"""

import math
import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from slm_lab.build import Machine, make_plan
from slm_lab.build.search import Search
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.resume import for_workers
from slm_lab.experiment.run import Run
from slm_lab.experiment.scheduler import Observer, Stages, Strategy
from slm_lab.experiment.search.sampler import Sampler
from slm_lab.experiment.search.verdict import verdict_on
from slm_lab.experiment.training import run_test
from slm_lab.lib.derive import derive
from slm_lab.lib.errors import InputError
from slm_lab.lib.estimates import Sample
from slm_lab.lib.notices import notify
from slm_lab.lib.objective import mean_metrics
from slm_lab.runs.files import write_json
from slm_lab.runs.samples import as_one_seed, sample_of, score_of
from slm_lab.runs.summary import SessionSummary, TrialSummary
from slm_lab.spec.model import Spec
from slm_lab.spec.stored import load_trial_spec

_ENDED = ("finished", "pruned", "failed")


class SearchStrategy(Strategy):
    """Trains a search's trials in generations, and then retrains the best on fresh seeds."""

    seconds_between_saves = 1.0  # its summary is large, and its sessions may be many and short

    def __init__(self, run: Run, observer: Observer, search: Search, machine: Machine) -> None:
        super().__init__(run, observer)
        self.search = search
        self.machine = machine
        self.summary = run.summary
        self.meta = search.base.meta
        self.goal = self.meta.objective
        self.specs: dict[int, Spec] = {}
        self._start_time = time.monotonic()
        self._done_before = self._share_done()

    def stages(self) -> Stages:
        sampler = Sampler(self.search)
        self.summary.verdict = None
        self.run.folder.best_spec.unlink(missing_ok=True)
        size = self.search.generation_size
        for start in range(0, self.search.trials, size):
            generation = [self._trial(i, sampler) for i in range(start, min(start + size, self.search.trials))]
            yield from self._halve(generation)
            yield self._to_the_end(generation)
            for trial in generation:
                sampler.tell(trial)
        ranked = self._ranked()
        if ranked:
            yield from self._confirm(ranked)
        self.summary.status = "finished" if ranked else "failed"

    def _trial(self, index: int, sampler: Sampler) -> TrialSummary:
        if index == len(self.summary.trials):
            self.summary.trials.append(TrialSummary(index=index))
        trial = self.summary.trials[index]
        if trial.lost or _is_new(trial):  # a lost trial's values may have been drawn while others were lost too
            draws = sampler.ask(index)
            if trial.lost:
                self._retry(trial, whole=bool(self.search.rungs) or draws != trial.draws)
            if draws != trial.draws or _is_new(trial):
                trial.params = sampler.values(draws)
                trial.draws = draws
                trial.sessions = []
                self._prepare(trial, random_seed=derive(self.summary.random_seed, "trial", index), **self._episodes())
        else:
            sampler.ask(index, trial.draws)
        return trial

    def _episodes(self) -> dict[str, int]:
        """Returns the `meta` that has every trial evaluated on the same episodes, unless the spec has its own."""
        if self.search.version < 3 or self.meta.eval_seed is not None:
            return {}
        return {"eval_seed": derive(self.summary.random_seed, "episodes")}

    def _retry(self, trial: TrialSummary, whole: bool = False) -> None:
        name = f"Trial {trial.index}" if trial.index < self.search.trials else "A check on fresh seeds"
        notify(f"{name} is tried again. It was lost: {trial.error}")
        self.run.start_over(trial, keep_finished=not (whole or self._spec(trial).meta.distributed))

    def _prepare(self, trial: TrialSummary, **meta: Any) -> None:
        """Sets a trial up, or fails it: each value was checked alone, but their combination may be refused."""
        try:
            spec = self.search.spec_for(trial.params, **meta)
            self.specs[trial.index] = spec
            plan = make_plan(spec, trials=self.search.trials, parallel=1, machine=self.machine)
            spec = plan.fix_threads(spec)
            self.specs[trial.index] = spec
            self.run.set_up(trial, spec, plan)
        except InputError as error:
            trial.status = "failed"
            trial.error = str(error)
            self.trial_ended(trial.index)

    def _spec(self, trial: TrialSummary) -> Spec:
        if trial.index not in self.specs:
            self.specs[trial.index] = for_workers(load_trial_spec(self.run.folder, trial.index))
        return self.specs[trial.index]

    def _halve(self, generation: list[TrialSummary], revised: frozenset[int] = frozenset()) -> Stages:
        """Yields the stages of successive halving. `revised` are the trials that have already been run again."""
        for level, frame in enumerate(self.search.rungs):
            active = [t for t in generation if t.status not in _ENDED and frame < self._spec(t).session_frames]
            unscored = [trial for trial in active if len(trial.rungs) == level]
            yield [task for trial in unscored for task in self._tasks(trial, frame, last=False)]
            for trial in unscored:
                if not any(session.error for session in trial.sessions):
                    score, trial.rung_shortfalls[level] = self._score(trial.sessions)
                    trial.rungs.append(score)
            kept = self._best_at(level, self.summary.trials[: generation[-1].index + 1])
            misjudged = [t for t in generation if t.index not in revised and _misjudged(t, level, frame, kept)]
            if misjudged:
                for trial in misjudged:
                    notify(f"Trial {trial.index} is run again: it was ranked while another trial's result was lost")
                    self.run.start_over(trial)
                yield from self._halve(generation, revised | {trial.index for trial in misjudged})
                return
            losers = [trial for trial in active if trial.index not in kept and trial.status not in _ENDED]
            for trial in losers:
                trial.stopped_at = frame
            yield self._to_the_end(losers)  # which writes their last rows and frees their workers

    def _best_at(self, level: int, trials: Sequence[TrialSummary]) -> set[int]:
        """Returns the indices of the trials that continue past a rung: the best of all that have reached it."""
        reached = [trial for trial in trials if len(trial.rungs) > level]
        reached.sort(key=lambda t: self.goal.rank(t.rungs[level], t.rung_shortfalls.get(level, 0)), reverse=True)
        factor = self.meta.search_scheduler.reduction_factor if self.meta.search_scheduler else 1
        return {trial.index for trial in reached[: math.ceil(len(reached) / factor)]}

    def _to_the_end(self, trials: Sequence[TrialSummary]) -> list[Task]:
        active = [trial for trial in trials if trial.status not in _ENDED]
        return [task for trial in active for task in self._tasks(trial, trial.stopped_at)]

    def _tasks(self, trial: TrialSummary, frame: int | None, last: bool = True) -> list[Task]:
        """Returns the tasks that take a trial to `frame`, leaving out the sessions that have failed."""
        tasks = self.run.tasks(trial, self._spec(trial), frame, last)
        return [task for task in tasks if trial.sessions[task.config.session].status != "failed"]

    def _score(self, sessions: Sequence[SessionSummary]) -> tuple[float | None, float]:
        """Returns the objective's mean, and by how much the means break its constraints."""
        figures = [session.figures(self.meta.search_objective) for session in sessions]
        if not figures or any(self.goal.metric not in values for values in figures):
            return None, 0.0
        means = mean_metrics(figures)
        return means[self.goal.metric], self.goal.shortfall(means)

    def trial_ended(self, index: int) -> None:
        trial = self.summary.trial(index)
        if trial.status == "finished" and trial.stopped_at:
            trial.status = "pruned"
        trial.score, trial.shortfall = self._score([] if trial.status == "failed" else trial.sessions)
        if index < self.search.trials:  # nothing is tested on a trial, and there may be thousands
            for session in trial.sessions:
                session.eval_episodes = None
                session.estimate = session.estimate and session.estimate.model_copy(update={"actions": []})
        ranked = self._ranked()
        self.summary.best_trial = ranked[0].index if ranked else None
        self.specs.pop(trial.index, None)
        self.run.save()
        for session in trial.sessions:  # a trial that has ended never resumes, and replay can be large
            for path in self.run.folder.resume_files(trial.index, session.index):
                path.unlink()
        done = self._share_done()
        gained = done - self._done_before
        left = (time.monotonic() - self._start_time) * (1 - done) / gained if gained > 0 else None
        ended = sum(other.status in _ENDED for other in self.summary.trials)
        self.observer.trial_ended(trial, ended, self.search.trials, left)

    def _share_done(self) -> float:
        """Returns the share of all frames that has been trained, if the trials to come are as long as the others."""
        lengths = [_frames(trial) for trial in self.summary.trials if trial.status in _ENDED]
        check_frames = self.search.checked * self.meta.search_confirm.sessions * self.search.base.session_frames
        total = fmean(lengths or [0]) * self.search.trials + check_frames
        done = sum(lengths) + sum(map(_frames, self.summary.checks))
        return min(done / max(total, 1), 1)

    def _ranked(self) -> list[TrialSummary]:
        finished = [trial for trial in self.summary.trials if trial.status == "finished" and trial.score is not None]
        return sorted(finished, key=lambda trial: self.goal.rank(trial.score, trial.shortfall), reverse=True)

    def _confirm(self, ranked: list[TrialSummary]) -> Stages:
        """Retrains the best trials and names a winner. A search's best score is partly luck; a fresh seed's is not."""
        summary = self.summary
        count = self.meta.search_confirm.trials
        sources = [*ranked[:count], None] if count else []
        for place, source in enumerate(sources):
            self._set_up_check(place, source)
        del summary.checks[len(sources) :]
        yield self._to_the_end(summary.checks)
        samples = {}
        shortfalls = {}
        doubtful = set()
        for check in summary.checks:
            sample = self._sample(check, self.goal.metric)
            if sample:
                samples[check.checks] = sample
                shortfalls[check.checks] = self.goal.shortfall(check.figures(self.meta.search_objective))
                if shortfalls[check.checks] and self._breach_could_be_luck(check):
                    doubtful.add(check.checks)
        order: list[int | None] = [ranked[0].index]
        if samples:
            summary.verdict = verdict_on(samples, shortfalls, summary.missing(), self.goal, doubtful)
            order[:0] = [candidate.trial for candidate in summary.verdict.candidates]
        summary.best_trial = next(trial for trial in order if trial is not None)
        winner = self.search.spec_for({} if order[0] is None else summary.trials[order[0]].params).to_dict()
        write_json(self.run.folder.best_spec, {winner.pop("name"): winner})
        run_test(self.run, summary.checks, self.search.base)

    def _set_up_check(self, place: int, source: TrialSummary | None) -> None:
        """Sets up a retraining of `source`. One that exists stays, unless a lost trial has changed the ranking."""
        checks = self.summary.checks
        source_index = source.index if source else None
        if place < len(checks) and checks[place].checks != source_index:
            self.run.start_over(checks[place])
            checks[place].sessions = []
        if place == len(checks) or _is_new(checks[place]):
            params = source.params if source else {}
            check = TrialSummary(index=len(self.summary.trials) + place, params=params, checks=source_index)
            checks[place : place + 1] = [check]
            # The sessions of a distributed trial are one model, so they stay as many as they were, and count once.
            is_distributed = self.search.spec_for(check.params).meta.distributed
            seeds = {} if is_distributed else {"max_session": self.meta.search_confirm.sessions}
            self._prepare(check, random_seed=derive(self.summary.random_seed, "check"), eval_seed=None, **seeds)
        elif checks[place].lost:
            self._retry(checks[place])

    def _breach_could_be_luck(self, check: TrialSummary) -> bool:
        """Tells whether the interval of each constrained metric reaches inside its limits."""
        for name, bounds in self.goal.subject_to.items():
            sample = self._sample(check, name)
            if sample is None or all(end is None or bounds.missed_by(end) for end in sample.interval):
                return False
        return True

    def _sample(self, check: TrialSummary, metric: str) -> Sample | None:
        """Returns the scores of the seeds that the machine did not lose, or None if the check failed by itself."""
        if check.score is None and not check.lost:
            return None
        spec = self.run.folder.read_spec(check.index)
        stage = self.meta.search_objective
        scores = []
        for session in check.sessions:
            mean = session.figures(stage).get(metric)
            if session.status == "finished" and mean is not None:
                scores.append(score_of(session, stage, metric, mean))
        if spec["meta"]["distributed"]:
            scores = [] if check.lost else [as_one_seed(scores)]
        return sample_of(scores, check.sessions, spec, metric) if scores else None


def _frames(trial: TrialSummary) -> int:
    return sum(session.frames for session in trial.sessions)


def _is_new(trial: TrialSummary) -> bool:
    return trial.status == "waiting" and not trial.sessions


def _misjudged(trial: TrialSummary, level: int, frame: int, kept: set[int]) -> bool:
    """Returns whether a trial has already stopped at this rung or gone past it, against what is now known."""
    if trial.status == "failed" or len(trial.rungs) <= level:
        return False
    if trial.index in kept:
        return trial.stopped_at == frame
    return trial.stopped_at != frame and (trial.status in _ENDED or len(trial.rungs) > level + 1)
