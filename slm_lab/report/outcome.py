"""The result of a trial, as the top of its page, the terminal and the index all give it.

First comes the objective, on the test data if there is any. Then come the constraints, the checkpoint and episodes
behind the numbers, and the random baseline.
"""

from dataclasses import replace
from functools import cached_property
from statistics import fmean

from slm_lab.lib.estimates import Sample
from slm_lab.lib.objective import RETURN, mean_metrics
from slm_lab.lib.stats import Interval
from slm_lab.lib.tasks import DROP, with_changes
from slm_lab.report.games.results import Results, results_of
from slm_lab.report.logged import against_logs, estimate_of, refusal_of
from slm_lab.report.records import SessionRecord, TrialRecord
from slm_lab.report.seeds import as_seeds, collapse_words, intervals, sample
from slm_lab.report.subject import Constraint
from slm_lab.report.words import (
    and_list,
    as_written,
    at_most,
    counted,
    number,
    status_word,
    trial_name,
    with_article,
)
from slm_lab.runs.best import best_session
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.samples import EVALUATION, TEST
from slm_lab.runs.summary import Summary

_MOST_NAMED = 10
_MOST_OPPONENTS = 4
_FEW_EPISODES = 10  # of the random baseline, which a short run's budget cuts down
# By the field of a session's summary: the name of the stage, and the weights that it measures.
STAGES = {
    TEST: ("test", "the best checkpoint"),
    EVALUATION: ("final evaluation", "the final checkpoint"),
    "late_eval_return": ("late evaluation", "the checkpoints from the last quarter of training"),
    "best_eval_return": ("best evaluation", "the best checkpoint (chosen on these episodes)"),
    "train_return": ("training", "the weights in training"),
    "total_reward_ma": ("training", "the weights in training"),
}


class Outcome:
    """A trial's score at the most reliable stage that it has reached, and the sentences that describe the score."""

    def __init__(self, run: Summary, trial: TrialRecord) -> None:
        self.run = run
        self.trial = trial
        self.subject = trial.subject
        stages = [TEST, run.objective or EVALUATION, EVALUATION]  # a search has its own
        if trial.is_estimated:
            stages = [EVALUATION]  # no other stage keeps the estimate of each episode
        self.stage = next((stage for stage in stages if self._sessions_at(stage)), EVALUATION)
        self.sessions = self._sessions_at(self.stage)
        self.seeds = list(as_seeds(trial, self.sessions).values())
        self.intervals = intervals(trial, self.seeds, self.stage)
        self.interval: Interval | None = self.intervals.get(self.subject.metric)

    @property
    def quantity(self) -> str:
        """Returns the name of the score, such as "test cost"."""
        if self.subject.is_estimated:
            return self.subject.name
        stage = STAGES[self.stage][0]
        if "evaluation" in stage and not (self.trial.learns and self.trial.finished):
            stage = "evaluation"
        return f"{stage} {self.subject.name}"

    @cached_property
    def sample(self) -> Sample:
        return sample(self.trial, self.seeds, self.stage, self.subject.metric)

    @cached_property
    def estimated_sample(self) -> Sample | None:
        """Returns the estimates on each held-out episode, if they are kept. Those of one seed are of one policy."""
        if not (self.interval and self.sample.has_values):
            return None
        return replace(self.sample, learns=self.sample.learns and len(self.sample.scores) > 1)

    @cached_property
    def results(self) -> list[Results]:
        """Returns how it did against each opponent, if it is a game."""
        return results_of(self.trial, self.seeds, self.stage)

    @cached_property
    def constraints(self) -> list[Constraint]:
        return self.subject.judged(self.intervals) if self.interval else []

    @property
    def breaks(self) -> bool:
        return not all(constraint.is_kept for constraint in self.constraints)

    @cached_property
    def best_session(self) -> SessionRecord | None:
        """Returns the session whose weights are used, if there is a choice."""
        trial = self.trial
        if not (trial.learns and (self.interval or refusal_of(trial.scored)) and len(trial.sessions) > 1):
            return None
        return trial.sessions[best_session(trial.folder, trial.summary, trial.objective).index]

    @property
    def headline(self) -> str:
        trial = self.trial
        agent = self._agent()
        env = trial.task_name
        budget = f" after {self._budget()}" if trial.learns else ""
        if not self.interval:
            comma = "," if budget else ""
            return f"{agent} on {env} {self._why_no_score()}{comma}{budget}."
        verb = "reached" if trial.learns and not trial.is_estimated else "has"
        if not trial.finished:
            verb = "is at" if trial.summary.status == "running" else "was last at"
        quantity = self.subject.name if self.stage == EVALUATION else self.quantity
        count = len(self.sample.scores)
        seeds = f", the mean of {count} seeds" if count > 1 and trial.learns else ""
        direction = " Lower is better." if self.subject.sign < 0 else ""
        score = f"{with_article(quantity)} of {number(self.interval.mean)}"
        if trial.opponents and self.subject.metric == RETURN and self.results:
            score += f" against {and_list(at_most(_MOST_OPPONENTS, list(trial.opponents)))}"
        return f"{agent} {verb} {score} on {env}{budget}{seeds}.{direction}"

    @property
    def remarks(self) -> list[str]:
        """Returns the sentences that follow the constraints."""
        if self.trial.is_estimated:
            return list(filter(None, [*self._estimate_remarks(), self._left_out(), *self._history()]))
        if not self.interval:
            return [self._left_out()] if self._left_out() else []
        random = self.trial.random.get(self.subject.metric) if self.stage != TEST else None
        remarks = [
            " ".join(filter(None, [self._source(), self._chosen_weights()])),
            self._against_random(),
            self._left_out(),
            collapse_words(self.sample, self.subject.sign, random),
            *self._history(),
        ]
        return list(filter(None, remarks))

    def _sessions_at(self, stage: str) -> list[SessionRecord]:
        return [session for session in self.trial.scored if self.subject.metric in session.figures(stage)]

    def _agent(self) -> str:
        rule = self.trial.setting("agent.algorithm.policy")
        agent = (
            f"The rule-based policy {rule}"
            if self.trial.algorithm == "Scripted"
            else self.trial.algorithm or "The agent"
        )
        if self.trial.index < len(self.run.trials) or not self.run.checks:
            return agent
        return f"{agent}, as {trial_name(self.trial.summary.checks)} on fresh seeds,"

    def _estimate_remarks(self) -> list[str]:
        sessions = self.sessions or self.trial.scored
        estimate = estimate_of(sessions)
        if estimate is None:
            return []
        refusal = refusal_of(self.trial.scored)
        first = (
            f"Session {sessions[0].index}'s" if self.trial.learns and len(self.trial.sessions) > 1 else "The policy's"
        )
        whose = "the final checkpoint" if self.trial.learns else "this policy"
        if self.sessions:
            whose = "the final checkpoint of one seed"
        return [
            f"The return of {whose} cannot be estimated from the logs: {refusal}." if refusal else "",
            " ".join(against_logs(self.estimated_sample, estimate, self.subject.sign, first)),
            "No episodes were run: the estimate comes from fitted Q evaluation on held-out episodes."
            if self.sessions
            else "",
            self._chosen_weights(),
        ]

    def _why_no_score(self) -> str:
        if refusal_of(self.trial.scored):
            return "has no estimate"
        if any(session.figures(EVALUATION) for session in self.trial.scored):
            return f"has reported no {self.subject.metric}"
        is_pending = self.trial.summary.status in ("waiting", "running")
        return "has no evaluation yet" if is_pending else "was never evaluated"

    def _counted_sessions(self) -> list[SessionRecord]:
        """Returns the sessions that gave the score or, while there is none, those that have begun."""
        return self.sessions or [session for session in self.trial.scored if session.summary.status != "waiting"]

    def _budget(self) -> str:
        trial = self.trial
        frames = [session.frames for session in self._counted_sessions()] or [0]
        budget = counted(sum(frames) if trial.one_model else round(fmean(frames)), trial.unit)
        return f"{budget} on its dataset" if trial.summary.offline and not trial.is_estimated else budget

    def _source(self) -> str:
        """Returns a sentence on the checkpoint and the episodes behind the score."""
        trial = self.trial
        count = trial.eval_episodes * (1 if trial.learns else len(self.sample.scores))
        episodes = f"{counted(count, 'evaluation episode')} on {describe_env(trial, 'eval_env')}"
        if self.stage == TEST:
            episodes = (
                f"{counted(count, 'test episode')} on {describe_env(trial, 'test_env')}, which were not used to "
                "choose anything"
            )
        elif "eval" not in self.stage:
            return "This score comes from training episodes, which include exploration." if trial.learns else ""
        weights = STAGES[self.stage][1] if trial.finished else "the latest weights"
        whose = " of each seed" if len(self.seeds) > 1 else ""
        evaluated = f"{weights}{whose}, in " if trial.learns else ""
        is_searched = self.run.mode == "search" and trial.index < len(self.run.trials)  # and so is never tested
        pending = " The test has not been run." if trial.tested and self.stage != TEST and not is_searched else ""
        given = self.sample.episode_count
        few = f" Only {given} of them reported the {self.subject.metric}." if 0 < given < count else ""
        return f"This score comes from {evaluated}{episodes}.{few}{pending}"

    def _chosen_weights(self) -> str:
        """Returns a sentence on the checkpoint that `eval` and `export` use, with its scores."""
        session = self.best_session or (self.sessions or self.trial.scored)[0]
        best = session.best(self.trial.objective)
        if not self.trial.learns or best is None:
            return ""
        option = f" with --trial {self.trial.index}" if self.trial.index != self.run.trial_to_use else ""
        whose = f"session {session.index}'s" if self.best_session else "the"
        words = (
            f"The eval and export commands{option} use {whose} best checkpoint, from {self.trial.unit} {best.frame:,}"
        )
        metrics = session.figures(TEST) if self.stage == TEST else best.metrics
        names = [name for name in self.trial.objective.names if name in metrics]
        values = ", ".join(f"{self.subject.name_of(name)} {number(metrics[name])}" for name in names)
        where = "in the test" if self.stage == TEST else "in the evaluation that chose it"
        broken = ", which breaks a constraint" if self.subject.breaks(metrics) else ""
        return f"{words}: {values} {where}{broken}." if values else f"{words}."

    def _against_random(self) -> str:
        trial = self.trial
        random = trial.random.get(self.subject.metric)
        if random is None or trial.algorithm == "Random":
            return ""
        broken = ", and breaks a constraint" if self.subject.breaks(trial.random) else ""
        counts = [session.random_count for session in trial.summary.sessions if session.random_count]
        count = counts[0] if counts else _FEW_EPISODES
        few = f" in only {counted(count, 'episode')}" if count < _FEW_EPISODES else ""
        if self.stage != TEST:
            whom = " against the same opponents" if trial.opponents else ""
            return f"A random policy scores {number(random)}{whom}{few}{broken}."
        best = mean_metrics(session.figures("best_eval_return") for session in self.sessions)
        score = f"{with_article(self.subject.name)} of {number(random)}{few}"
        whose = "The best checkpoint has" if trial.learns else "This policy has"
        also = ", and breaks a constraint" if self.subject.breaks(best) else ""
        against = f"{whose} {number(best.get(self.subject.metric))} there{also}."
        return f"In evaluation, on {describe_env(trial, 'eval_env')}, a random policy has {score}{broken}. {against}"

    def _left_out(self) -> str:
        included = {session.index for session in self._counted_sessions()}
        left_out = [session for session in self.trial.summary.sessions if session.index not in included]
        if not (left_out and included):
            return ""
        state = "that did not finish yet" if self.trial.summary.status == "running" else "that did not finish"
        if all(session.status == "finished" for session in left_out):
            state = f"with no {self.quantity}"
        named = [f"session {session.index} ({status_word(session.status)})" for session in left_out[:_MOST_NAMED]]
        more = " and others" if len(left_out) > _MOST_NAMED else ""
        return f"This leaves out {counted(len(left_out), 'session')} {state}: {', '.join(named)}{more}."

    def _history(self) -> list[str]:
        lines = []
        played = self.run.tests_played
        if played > 1 and self.stage == TEST:
            lines.append(
                f"The test has been run {played} times. Choices made after seeing a test score make it optimistic."
            )
        stops = [
            f"session {session.index} by {session.stopped_by}, at {self.trial.unit} {session.frames:,}"
            for session in self.trial.summary.sessions
            if session.stopped_by
        ]
        if stops:
            lines.append(f"Stopped early: {'; '.join(stops[:_MOST_NAMED])}.")
        return lines + added_seeds(self.run, len(self.trial.sessions))


def run_outcome(run: Summary, folder: RunFolder) -> Outcome | None:
    """Returns the outcome of a run's one trial, or of a search's winner, or else of its best trial so far."""
    trial = chosen_trial(run, folder)
    if trial is None and run.trials and run.best_trial is not None:
        trial = TrialRecord(folder, run.trials[run.best_trial])
    return Outcome(run, trial) if trial else None


def chosen_trial(run: Summary, folder: RunFolder) -> TrialRecord | None:
    """Returns a run's one trial, or the fresh seeds of a search's winner."""
    trial = run.winning_check if run.mode == "search" else next(iter(run.trials), None)
    return TrialRecord(folder, trial) if trial else None


def added_seeds(run: Summary, seeds: int) -> list[str]:
    if not run.earlier_seeds:
        return []
    counts = ", then ".join(map(str, [*run.earlier_seeds, seeds]))
    return [
        f"Seeds were added after the first results: the run had {counts}. "
        "Adding seeds until a gap is significant makes a false positive more likely than stated here."
    ]


def describe_env(trial: TrialRecord, env_key: str | None) -> str:
    """Returns the settings that tell `eval_env`, `test_env` or training's environment apart, or else its name."""
    overrides = {key: trial.setting(f"meta.{key}") or {} for key in ("eval_env", "test_env")}
    env = with_changes(trial.setting("env") or {}, overrides[env_key] if env_key else {})
    varied_kwargs = [key for block in overrides.values() for key in (*block.get("kwargs", {}), *block.get(DROP, ()))]
    varied_keys = [key for block in overrides.values() for key in block if key not in ("kwargs", DROP)]
    values = {key: env["kwargs"][key] for key in varied_kwargs if key in env["kwargs"]}
    values |= {key: env.get(key) for key in varied_keys}
    written = ", ".join(f"{key}={as_written(value)[:80]}" for key, value in values.items())
    return written or trial.task_name
