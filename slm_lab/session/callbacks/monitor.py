"""Warnings, while a session trains, about anything that would make its scores misleading."""

from collections.abc import Sequence
from contextlib import closing, suppress
from statistics import fmean

from slm_lab.build.budget import is_rechecked, recheck_steps
from slm_lab.env.check.checker import REMEMBERS
from slm_lab.env.check.playing import difference, play_seeded
from slm_lab.env.games.payoffs import sums_to_zero
from slm_lab.env.metrics import MetricKeys, never_seen
from slm_lab.env.vec_env import VecEnv
from slm_lab.lib.errors import RunError
from slm_lab.lib.notices import FAR_FROM_TRAINING, LAST_CUT, NO_UPDATE, warn
from slm_lab.lib.objective import AGENT_RETURN, RETURN
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.session.callbacks.base import Callback
from slm_lab.session.scores import Row
from slm_lab.session.training_envs import Finished
from slm_lab.spec.model import Spec

_EPISODES = 20  # of training, beside which the last evaluation is held
_ZERO_SUM_EPISODES = 5
_PATIENCE = 1000  # steps of each environment, before it is said that no episode has ended


class TrainingMonitor(Callback):
    _longest_episode = 0
    _episodes_at_pause = -1
    _may_be_zero_sum = True
    _zero_sum_episodes = 0  # in which somebody was paid

    def on_start(self) -> None:
        repeat_warnings(self.session.spec)

    def on_episodes(self, episodes: Sequence[Finished]) -> None:
        self._longest_episode = max(self._longest_episode, *(episode.length for episode in episodes))
        if self._may_be_zero_sum:
            self._look_for_zero_sum(episodes)

    def on_log(self, row: Row) -> None:
        driver = self.session.driver
        spec = self.session.spec
        if driver.envs:
            driver.envs.vec.look()
        if driver.frame >= max(_PATIENCE * spec.env.num_envs, spec.meta.log_period) and self._waits_for_an_end():
            self._warn_of_no_update()

    def on_evaluation(self, row: Row) -> None:
        self._check_metrics()
        evaluation = self.session.evaluation
        if evaluation.cut and self._longest_episode > evaluation.limit:
            warn(LAST_CUT, evaluation.cut_warning())
        if self.session.spec.exclusive:
            self._check_pauses()

    def on_end(self) -> None:
        session = self.session
        meta = session.spec.meta
        if session.algorithm.has_nets and not session.algorithm.gradient_steps:
            self._warn_of_no_update()
        if session.evaluation.cut:
            warn(LAST_CUT, session.evaluation.cut_warning())
        elif meta.eval_env is None and not (meta.hooks or meta.opponents):  # those differ on purpose
            self._compare_with_training()
        if session.driver.envs and session.summary.index == 0 and is_rechecked(session.spec):
            _compare_with_a_fresh_instance(session.spec, session.driver.envs.vec)

    def _check_metrics(self) -> None:
        """Warns of metrics that no episode has given. Without its objective a run could choose nothing, so it ends."""
        session = self.session
        meta = session.spec.meta
        is_over = session.driver.frame >= session.spec.session_frames
        for name in dict.fromkeys([*meta.metrics, *meta.objective.names]):
            if name == RETURN or name in session.scores.known or not (name in meta.metrics or is_over):
                continue
            keys = meta.metrics.get(name, MetricKeys())
            text = f"meta.metrics.{name}: {never_seen(name, keys, session.evaluation.info_keys)}"
            if name in meta.objective.names and name in meta.metrics:  # a task may just never have had a success
                raise RunError(text)
            warn("metric", text, subject=name)

    def _look_for_zero_sum(self, episodes: Sequence[Finished]) -> None:
        """Warns of several agents whose mean return says nothing, since what one wins the others lose."""
        multi_agent = self.session.spec.spaces.multi_agent
        for episode in episodes:
            agents = multi_agent.agents if multi_agent else ()
            returns = [episode.metrics.get(AGENT_RETURN + agent, 0.0) for agent in agents]
            self._may_be_zero_sum &= len(returns) > 1 and sums_to_zero(returns)
            self._zero_sum_episodes += any(returns)
        if self._may_be_zero_sum and self._zero_sum_episodes >= _ZERO_SUM_EPISODES:
            self._may_be_zero_sum = False
            warn(
                "zero sum",
                "the agents' returns sum to zero, so their mean is always 0, and one side's return rises as the other "
                "gets worse. Neither number can select a checkpoint. "
                "Set agent.self_play to true to train and score this as a game.",
            )

    def _check_pauses(self) -> None:
        """Warns if closing an exclusive environment for each evaluation keeps its training episodes from ending."""
        session = self.session
        envs = session.driver.envs
        if not (envs and envs.inexact):
            return
        if session.scores.episodes == self._episodes_at_pause and envs.frame < session.spec.session_frames:
            warn(
                "training cut",
                f"no training episode ends between two evaluations, and each evaluation restarts the training "
                f"episode ({envs.inexact}). "
                "Raise meta.eval_frequency, or give the environment get_state() and set_state(state).",
            )
        self._episodes_at_pause = session.scores.episodes

    def _waits_for_an_end(self) -> bool:
        """Returns whether the algorithm is still waiting for a first episode that may never end."""
        session = self.session
        if not session.algorithm.has_nets or session.algorithm.gradient_steps or session.scores.episodes:
            return False
        return session.spec.memory.cls.whole_episodes and not session.spec.source.time_limit

    def _warn_of_no_update(self) -> None:
        hint = "Raise env.max_frame, or make the algorithm start training sooner."
        if self._waits_for_an_end():
            name = self.session.spec.algorithm.keys.name
            hint = f"{name} waits for whole episodes, and none has ended. Set a time limit with env.max_t."
        frames = self.session.driver.frame
        warn(NO_UPDATE, f"nothing has been learned: there was no update in {frames:,} frames. {hint}")

    def _compare_with_training(self) -> None:
        """Warns if evaluation is much worse than all of the last training episodes, which it seldom is."""
        session = self.session
        latest = list(session.scores.recent)[-_EPISODES:]
        evaluated = session.summary.eval_return
        late = session.scores.late_evaluation
        if len(latest) < _EPISODES or evaluated is None or late is None or not session.algorithm.gradient_steps:
            return
        training = fmean(latest)
        chance = session.summary.random_return or 0.0
        is_far = training - evaluated > max(abs(training), abs(training - chance)) / 2
        if is_far and max(evaluated, late) < min(latest) and (training > chance or not session.spec.source.stock):
            causes = "the last updates made the policy worse"
            if not session.spec.meta.eval_sample:
                causes = f"the policy needs to sample its actions (try `slm-lab eval --sample`), or {causes}"
            warn(
                FAR_FROM_TRAINING,
                f"evaluation gives {evaluated:.4g} in session {session.summary.index}, far below the {training:.4g} of "
                f"its last {_EPISODES} training episodes. Either {causes}, or the task is different in the new "
                "environment instances that evaluation uses.",
            )


def repeat_warnings(spec: Spec) -> None:
    """Gives the warnings from playing the environment before the run."""
    for kind, text in spec.spaces.warnings.items():
        warn(kind, text)


def _compare_with_a_fresh_instance(spec: Spec, used: VecEnv) -> None:
    """Looks for a curriculum that took longer to show than the check before the run."""
    steps = recheck_steps(spec)
    with suppress(Exception), GlobalStreams(0).active():  # it may not take a reset in mid-episode
        with closing(VecEnv(spec.source, spec.spaces, 1, training=True)) as fresh:
            where = difference(play_seeded(fresh, steps), play_seeded(used, steps))
        if where:
            warn(
                REMEMBERS,
                f"the training instance of {spec.env.name} now behaves differently from the new instances that "
                f"evaluation uses: with the same seed and actions, {where}. Make the task depend only on the seed or "
                "on an argument.",
            )
