"""Watching a session for what would make its figures mean something else than they seem to."""

from collections.abc import Sequence
from contextlib import closing, suppress
from statistics import fmean
from typing import TYPE_CHECKING

from slm_lab.env import VecEnv, data
from slm_lab.env.checks import REMEMBERS
from slm_lab.env.checks.playing import difference, play_seeded
from slm_lab.env.metrics import MetricKeys, never_seen
from slm_lab.lib.alerts import FAR_FROM_TRAINING, LAST_CUT, NO_UPDATE, warn
from slm_lab.lib.errors import RunError
from slm_lab.lib.objective import RETURN
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.runs.kept_data import read_list
from slm_lab.session.events import Row, SessionObserver
from slm_lab.session.source import Finished
from slm_lab.spec.model import Spec

if TYPE_CHECKING:
    from slm_lab.session.live import LiveSession

_EPISODES = 20  # of training, beside which the last evaluation is held
_STEPS = 50  # over which a used copy and a fresh one are compared
_PATIENCE = 1000  # steps of each environment, before it is said that no episode has ended


class TrainingMonitor(SessionObserver):
    def __init__(self) -> None:
        self.longest = 0  # training episode
        self._episodes_at_pause = -1

    def on_start(self, session: "LiveSession") -> None:
        repeat_warnings(session.spec)

    def on_episodes(self, session: "LiveSession", episodes: Sequence[Finished]) -> None:
        self.longest = max(self.longest, *(episode.length for episode in episodes))

    def on_log(self, session: "LiveSession", row: Row) -> None:
        if session.collector:
            session.collector.envs.look()
        if session.frame >= _PATIENCE * session.spec.env.num_envs and _waits_for_an_end(session):
            _warn_of_no_update(session)

    def on_evaluation(self, session: "LiveSession", row: Row) -> None:
        spec, episodes = session.spec, session.scores.episodes
        _check_metrics(session)
        if session.evaluator.cut and self.longest > session.evaluator.spec.meta.eval_max_t:
            warn(LAST_CUT, session.evaluator.cut_warning())
        if spec.exclusive and session.collector and (reason := session.collector.inexact):
            if episodes == self._episodes_at_pause and session.frame < spec.session_frames:
                warn(
                    "training cut",
                    f"no training episode ends between two evaluations, and each evaluation restarts it ({reason}). "
                    "Raise meta.eval_frequency, or give the environment get_state() and set_state(state).",
                )
            self._episodes_at_pause = episodes

    def on_end(self, session: "LiveSession") -> None:
        if session.algorithm.has_nets and not session.algorithm.gradient_steps:
            _warn_of_no_update(session)
        if session.evaluator.cut:
            warn(LAST_CUT, session.evaluator.cut_warning())
        elif session.spec.meta.eval_env is None and not session.spec.meta.hooks:  # those differ on purpose
            _compare_with_training(session)
        repeat_warnings(session.spec)
        if session.collector and not session.spec.meta.hooks:
            _compare_with_a_fresh_copy(session.spec, session.collector.envs)


def repeat_warnings(spec: Spec) -> None:
    """Those from playing the environment before the run, and one for data that has changed since."""
    for kind, text in spec.spaces.warnings.items():
        warn(kind, text)
    recorded = {
        name: digest for one in (*spec.spaces.others.values(), spec.spaces.traits) for name, digest in one.data.items()
    }
    if names := data.changed(recorded, spec.folder):
        files = ", ".join(names[:5])
        hint = "Figures from before and after are not comparable; put it back, or start a new run."
        if read_list(spec.folder):
            hint = "The run's own copy is used, wherever an argument names it or it is found from __file__."
        warn(
            "data changed",
            f"data that {spec.env.name} reads has changed since the run began: {files}. {hint}",
        )


def _check_metrics(session: "LiveSession") -> None:
    """Without its objective a run could choose nothing, so that ends it."""
    meta = session.spec.meta
    for name in (name for name in dict.fromkeys([*meta.metrics, *meta.objective.names]) if name != RETURN):
        if name not in session.scores.known and (name in meta.metrics or session.frame >= session.spec.session_frames):
            keys = meta.metrics.get(name, MetricKeys())
            text = f"meta.metrics.{name}: {never_seen(name, keys, session.evaluator.info_keys)}"
            if name in meta.objective.names and name in meta.metrics:  # a task may just never have had a success
                raise RunError(text)
            warn(f"metric {name}", text)


def _waits_for_an_end(session: "LiveSession") -> bool:
    spec = session.spec
    waits = session.algorithm.has_nets and spec.memory.cls.whole_episodes and not session.algorithm.gradient_steps
    return bool(waits and not session.scores.episodes and not spec.source.time_limit)


def _warn_of_no_update(session: "LiveSession") -> None:
    hint = "Raise env.max_frame, or have the algorithm start to train sooner."
    if _waits_for_an_end(session):
        name = session.spec.algorithm.keys.name
        hint = f"{name} waits for whole episodes, and none has ended. Give them a time limit with env.max_t."
    warn(NO_UPDATE, f"nothing has been learned: no update was taken in {session.frame:,} frames. {hint}")


def _compare_with_training(session: "LiveSession") -> None:
    """Greedy play is often better than training's, and seldom much worse than all of it."""
    latest, summary = list(session.scores.recent)[-_EPISODES:], session.summary
    if len(latest) < _EPISODES or summary.eval_return is None or not session.algorithm.gradient_steps:
        return
    training, chance = fmean(latest), summary.random_return or 0.0
    far = (
        summary.eval_return < min(latest)
        and training - summary.eval_return > max(abs(training), abs(training - chance)) / 2
    )
    late = session.scores.late_evaluation
    if far and late is not None and late < min(latest) and (training > chance or not session.spec.source.stock):
        warn(
            FAR_FROM_TRAINING,
            f"evaluation gives {summary.eval_return:.4g} in session {summary.index}, far below the {training:.4g} of "
            f"its last {_EPISODES} training episodes. Either the policy needs its random actions, which `slm-lab eval "
            "--sample` shows, or its last updates harmed it, or the task differs in evaluation's copies of the "
            "environment, which start afresh.",
        )


def _compare_with_a_fresh_copy(spec: Spec, used: VecEnv) -> None:
    """A curriculum may take longer to show than the check before the run. Training is over, so its copy is free."""
    traits = spec.spaces.traits
    if not traits.alike or traits.remembers or traits.copies != "many" or spec.source.stock or spec.env.subprocesses:
        return
    if traits.batched:  # what a seed gives depends on how many it steps
        return
    with suppress(Exception), GlobalStreams(0).active():  # it may not take a reset in mid-episode
        with closing(VecEnv(spec.source, spec.spaces, 1, training=True)) as fresh:
            where = difference(play_seeded(fresh, _STEPS), play_seeded(used, _STEPS))
        if where:
            warn(
                REMEMBERS,
                f"training's copy of {spec.env.name} has become another task than evaluation's, which start afresh: "
                f"with one seed and the same actions, {where}. Let the seed or an argument decide the task.",
            )
