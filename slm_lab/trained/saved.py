"""Choosing a run's weights, and loading them. Whatever uses saved weights gets them here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from slm_lab.algorithm import Algorithm
from slm_lab.algorithm.weights import load_weights
from slm_lab.build.factories import make_algorithm, make_policy, schedule_frame
from slm_lab.build.resolve import with_traits
from slm_lab.env.make import NO_SIMULATOR
from slm_lab.lib.errors import InputError
from slm_lab.policy import Policy
from slm_lab.runs.best import choose_session
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import SessionSummary
from slm_lab.session.config import SessionConfig, checkpoints_of
from slm_lab.spec.model import Spec, Which
from slm_lab.spec.raw import RawSpec
from slm_lab.spec.stored import held_to_its_data, load_trial_spec
from slm_lab.trained.changes import is_set, paths_in, refuse_another_spec, with_sets


class Loaded(NamedTuple):
    spec: Spec  # with the environment to evaluate in
    algorithm: Algorithm
    policy: Policy
    name: str  # for files that are made from these weights


@dataclass(frozen=True)
class Saved:
    """A choice of saved weights in a run. The default is the best checkpoint of the best session."""

    folder: RunFolder
    trial: int | None = None
    session: int | None = None
    best: bool = True
    sets: Sequence[str] = ()  # the `--set` options, which change the environment
    raw: RawSpec | None = None  # a spec that was named beside the run
    on: Which = "eval"

    @property
    def session_summary(self) -> SessionSummary:
        return choose_session(self.folder, self.trial, self.session)[1]

    @property
    def has_only_logs(self) -> bool:
        """Tells whether the run has no simulator, and `--set` names none either."""
        return self.session_summary.estimated and not is_set("env.name", self.sets)

    def load(self, sample: bool = False, to_play: bool = False) -> Loaded:
        """Loads the weights with their schedules as they were scored. The spec's `eval_sample` says how they act.

        `sample` makes a greedy policy draw its actions, as training last explored.
        """
        trial, session = choose_session(self.folder, self.trial, self.session)
        spec = load_trial_spec(self.folder, trial)
        if to_play:
            spec = with_sets(spec, [setting for setting in self.sets if setting.startswith("meta.live_files")])
            spec = held_to_its_data(spec, self.folder, exempt=paths_in(self.sets))
        algorithm = self._algorithm(spec, trial, session)
        if self.on == "test" and spec.meta.test_env is None:
            raise InputError(
                f"{self.folder.path} has no meta.test_env. To evaluate on other data, use --set env.kwargs.NAME=..."
            )
        if self.raw:
            refuse_another_spec(self.folder, with_sets(spec, self.sets), self.raw)
        name = self.folder.prefix(trial, session.index) + ("_ckpt-best" if self.best else "")
        played = with_sets(spec.on(self.on), self.sets)
        frame = schedule_frame(spec, session, self.best, played.meta.eval_sample)
        if sample and not played.meta.eval_sample:
            played = played.with_meta(eval_sample=True)
            frame = schedule_frame(spec, session, best=False, sampled=False)
        algorithm.follow_schedules(frame)
        return Loaded(played, algorithm, make_policy(spec, algorithm), name)

    def load_to_play(self, sample: bool = False) -> Loaded:
        """Loads the weights with an environment that is held to the run's data, and checked if it should be."""
        loaded = self.load(sample, to_play=True)
        spec = loaded.spec
        if not spec.has_simulator:
            raise InputError(NO_SIMULATOR)
        if spec.spaces.traits.examined or self.on == "test":
            return loaded
        traits = with_traits(spec).spaces.traits  # the networks are made for the spaces as they were
        return loaded._replace(spec=replace(spec, spaces=spec.spaces.with_traits(**dict(traits))))

    def _algorithm(self, spec: Spec, trial: int, session: SessionSummary) -> Algorithm:
        """Returns the algorithm with these weights. The last of an unfinished session are those in its checkpoint."""
        algorithm = make_algorithm(spec)
        path = self.folder.weights(trial, session.index, self.best)
        checkpoints = checkpoints_of(spec, self.folder, SessionConfig(trial, session.index, session.seed, False))
        if self.best and not path.exists() and checkpoints.latest.exists():
            raise InputError(f"{path} does not exist: nothing has been evaluated yet. Use --last, or best=False.")
        state = None if self.best or session.status == "finished" else checkpoints.peek()
        if state:
            algorithm.load_state_dict(state["algorithm"])
        else:
            load_weights(algorithm, path)
        return algorithm

    def broken_constraint(self) -> str | None:
        """Returns what a user of these weights should know, if their session's results break a constraint."""
        goal = self.folder.read_summary().goal
        session = self.session_summary
        stages = ["test_return", "shared_return", "best_eval_return"] if self.best else ["eval_return"]
        for stage in stages:
            figures = session.figures(stage)
            if figures and goal.shortfall(figures):
                where = "the test" if stage == "test_return" else "evaluation"
                values = ", ".join(f"{name} {figures[name]:.4g}" for name in goal.subject_to if name in figures)
                return (
                    f"in {where}, session {session.index} had {values}, which breaks a constraint: {goal.constraints}."
                )
        return None
