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
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.observer import Observer, SearchProgress
from slm_lab.experiment.record import load_trial_spec
from slm_lab.experiment.resume import for_workers
from slm_lab.experiment.run import Run
from slm_lab.experiment.scheduler import RunPolicy, Stages
from slm_lab.experiment.search.sampler import Sampler
from slm_lab.experiment.search.verdict import verdict_on
from slm_lab.experiment.testing import play_test
from slm_lab.lib.errors import InputError
from slm_lab.lib.objective import mean_figures
from slm_lab.lib.seeds import derive
from slm_lab.runs.files import write_json
from slm_lab.runs.summary import SessionSummary, TrialSummary
from slm_lab.spec.model import Spec
from slm_lab.spec.search import Search

_ENDED = ("finished", "pruned", "failed")
_INDEPENDENT_TRIALS = 64  # run at once when no result affects another trial


class SearchPolicy(RunPolicy):
    seconds_between_saves = 1.0  # its summary is large, and its sessions may be many and short

    def __init__(self, run: Run, observer: Observer, search: Search, machine: Machine) -> None:
        super().__init__(run, observer)
        self.search, self.summary, self.meta = search, run.summary, search.base.meta
        self.goal, self.machine = self.meta.objective, machine
        self.specs: dict[int, Spec] = {}
        self._started, self._done_before = time.monotonic(), self._share_done()

    def stages(self) -> Stages:
        sampler = Sampler(self.search)
        self.summary.verdict = None
        self.run.folder.best_spec.unlink(missing_ok=True)
        size = self.meta.search_generation if sampler.learns or self.search.rungs else _INDEPENDENT_TRIALS
        for start in range(0, self.search.trials, size):
            generation = [self._trial(i, sampler) for i in range(start, min(start + size, self.search.trials))]
            yield from self._halve(generation)
            yield self._to_the_end(generation)
            for trial in generation:
                sampler.tell(trial)
        if ranked := self._ranked():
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
                trial.params, trial.draws, trial.sessions = sampler.values(draws), draws, []
                self._prepare(trial, random_seed=derive(self.summary.random_seed, "trial", index))
        else:
            sampler.ask(index, trial.draws)
        return trial

    def _retry(self, trial: TrialSummary, whole: bool = False) -> None:
        name = f"Trial {trial.index}" if trial.index < self.search.trials else "A check on fresh seeds"
        self.observer.notice(f"{name} is tried again. It was lost: {trial.error}")
        self.run.start_over(trial, keep_finished=not (whole or self._spec(trial).meta.distributed))

    def _prepare(self, trial: TrialSummary, **meta: Any) -> None:
        """Each value was checked alone, but a combination of them may still be refused."""
        try:
            self.specs[trial.index] = spec = self.search.spec_for(trial.params, **meta)
            self.run.set_up(trial, spec, make_plan(spec, trials=self.search.trials, parallel=1, machine=self.machine))
        except InputError as error:
            trial.status, trial.error = "failed", str(error)
            self.trial_ended(trial)

    def _spec(self, trial: TrialSummary) -> Spec:
        if trial.index not in self.specs:
            self.specs[trial.index] = for_workers(load_trial_spec(self.run.folder, trial.index))
        return self.specs[trial.index]

    def _halve(self, generation: list[TrialSummary], revised: frozenset[int] = frozenset()) -> Stages:
        """Successive halving: a trial goes on if it is among the best of all that have reached its rung so far."""
        for level, frame in enumerate(self.search.rungs):
            going = [t for t in generation if t.status not in _ENDED and frame < self._spec(t).session_frames]
            unscored = [trial for trial in going if len(trial.rungs) == level]
            yield [task for trial in unscored for task in self._tasks(trial, frame, last=False)]
            for trial in unscored:
                if not any(session.error for session in trial.sessions):
                    score, trial.rung_shortfalls[level] = self._score(trial.sessions)
                    trial.rungs.append(score)
            reached = [trial for trial in self.summary.trials[: generation[-1].index + 1] if len(trial.rungs) > level]
            reached.sort(key=lambda t: self.goal.rank(t.rungs[level], t.rung_shortfalls.get(level, 0)), reverse=True)
            scheduler = self.meta.search_scheduler
            kept = {
                trial.index
                for trial in reached[: math.ceil(len(reached) / (scheduler.reduction_factor if scheduler else 1))]
            }
            if misjudged := [t for t in generation if t.index not in revised and _misjudged(t, level, frame, kept)]:
                for trial in misjudged:
                    self.observer.notice(f"Trial {trial.index} is run again: it was judged while a rival was lost")
                    self.run.start_over(trial)
                yield from self._halve(generation, revised | {trial.index for trial in misjudged})
                return
            losers = [trial for trial in going if trial.index not in kept and trial.status not in _ENDED]
            for trial in losers:
                trial.stopped_at = frame
            yield self._to_the_end(losers)  # which writes their last rows and frees their workers

    def _to_the_end(self, trials: Sequence[TrialSummary]) -> list[Task]:
        going = [trial for trial in trials if trial.status not in _ENDED]
        return [task for trial in going for task in self._tasks(trial, trial.stopped_at)]

    def _tasks(self, trial: TrialSummary, frame: int | None, last: bool = True) -> list[Task]:
        """A search gives up on a session that failed."""
        tasks = self.run.tasks(trial, self._spec(trial), frame, last)
        return [task for task in tasks if trial.sessions[task.config.session].status != "failed"]

    def _score(self, sessions: Sequence[SessionSummary]) -> tuple[float | None, float]:
        """The objective's mean, and by how much the means break its constraints."""
        figures = [session.figures(self.meta.search_objective) for session in sessions]
        if not figures or any(self.goal.metric not in one for one in figures):
            return None, 0.0
        return (means := mean_figures(figures))[self.goal.metric], self.goal.shortfall(means)

    def trial_ended(self, trial: TrialSummary) -> None:
        if trial.status == "finished" and trial.stopped_at:
            trial.status = "pruned"
        trial.score, trial.shortfall = self._score([] if trial.status == "failed" else trial.sessions)
        best = next(iter(self._ranked()), None)
        self.summary.best_trial = best.index if best else None
        self.specs.pop(trial.index, None)
        self.run.save()
        for session in trial.sessions:  # a trial that has ended never goes on, and replay can be large
            for path in self.run.folder.resume_files(trial.index, session.index):
                path.unlink()
        done, gained = self._share_done(), self._share_done() - self._done_before
        left = (time.monotonic() - self._started) * (1 - done) / gained if gained > 0 else None
        ended = sum(one.status in _ENDED for one in self.summary.trials)
        self.observer.trial_ended(SearchProgress(trial, ended, self.search.trials, best, left))

    def _share_done(self) -> float:
        """Of all the frames to train, taking the trials to come to be as long as those that have ended."""
        lengths = [sum(s.frames for s in trial.sessions) for trial in self.summary.trials if trial.status in _ENDED]
        checks = self.search.checked * self.meta.search_confirm.sessions * self.search.base.session_frames
        checked = sum(s.frames for trial in self.summary.checks for s in trial.sessions)
        return min((sum(lengths) + checked) / max(fmean(lengths or [0]) * self.search.trials + checks, 1), 1)

    def _ranked(self) -> list[TrialSummary]:
        finished = [trial for trial in self.summary.trials if trial.status == "finished" and trial.score is not None]
        return sorted(finished, key=lambda trial: self.goal.rank(trial.score, trial.shortfall), reverse=True)

    def _confirm(self, ranked: list[TrialSummary]) -> Stages:
        """The best score of a search is partly luck, so only seeds that chose nothing can name a winner."""
        confirm, summary = self.meta.search_confirm, self.summary
        sources = [*ranked[: confirm.trials], None] if confirm.trials else []
        for place, source in enumerate(sources):
            self._set_up_check(place, source)
        del summary.checks[len(sources) :]
        yield self._to_the_end(summary.checks)
        scores = {check.checks: found for check in summary.checks if (found := self._seed_scores(check))}
        shortfalls = {
            one.checks: self.goal.shortfall(one.figures(self.meta.search_objective)) for one in summary.checks
        }
        summary.verdict = verdict_on(scores, summary.missing(), self.goal, shortfalls) if scores else None
        order = [candidate.trial for candidate in summary.verdict.candidates] if summary.verdict else []
        order.append(ranked[0].index)
        summary.best_trial = next(trial for trial in order if trial is not None)
        winner = self.search.spec_for({} if order[0] is None else summary.trials[order[0]].params).to_dict()
        write_json(self.run.folder.best_spec, {winner.pop("name"): winner})
        play_test(self.run, summary.checks, self.search.base)

    def _set_up_check(self, place: int, source: TrialSummary | None) -> None:
        """One that is there already stays, unless a trial that was lost has since changed the ranking."""
        summary, checks = self.summary, self.summary.checks
        index, number = len(summary.trials) + place, source.index if source else None
        if place < len(checks) and checks[place].checks != number:
            self.run.start_over(checks[place])
            checks[place].sessions = []
        if place == len(checks) or _is_new(checks[place]):
            check = TrialSummary(index=index, params=source.params if source else {}, checks=number)
            checks[place : place + 1] = [check]
            # The sessions of a distributed trial are one model, so they stay as many as they were, and count once.
            one_model = self.search.spec_for(check.params).meta.distributed
            seeds = {} if one_model else {"max_session": self.meta.search_confirm.sessions}
            self._prepare(check, random_seed=derive(summary.random_seed, "check"), **seeds)
        elif checks[place].lost:
            self._retry(checks[place])

    def _seed_scores(self, check: TrialSummary) -> list[float]:
        """A check that lost seeds to the machine counts by the others. One that failed by itself has no score."""
        found = [self._score([one])[0] for one in check.sessions if one.status == "finished"]
        scores = [score for score in found if score is not None]
        if check.lost and not self._spec(check).meta.distributed:
            return scores
        if check.score is None:
            return []
        return [fmean(scores)] if self._spec(check).meta.distributed else scores


def _is_new(trial: TrialSummary) -> bool:
    return trial.status == "waiting" and not trial.sessions


def _misjudged(trial: TrialSummary, level: int, frame: int, kept: set[int]) -> bool:
    """Whether it has already stopped at this rung or gone past it, against what is now known."""
    if trial.status == "failed" or len(trial.rungs) <= level:
        return False
    if trial.index in kept:
        return trial.stopped_at == frame
    return trial.stopped_at != frame and (trial.status in _ENDED or len(trial.rungs) > level + 1)
