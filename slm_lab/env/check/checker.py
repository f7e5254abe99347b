"""The checks of an environment. Most run it twice with the same seed and actions, and compare the results."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import count, islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slm_lab.env import data, masks
from slm_lab.env.check.adaptive import first_that_adapted, wrapper_memories
from slm_lab.env.check.budget import FEWEST_STEPS, LONG, Budget, steps_beside, take_count
from slm_lab.env.check.playing import StepSignature, difference, global_draws, play, play_seeded, random_steps, start
from slm_lab.env.contract import BrokenContract, layers_of
from slm_lab.env.global_state import read_state
from slm_lab.env.make import EnvSource
from slm_lab.env.metrics import never_seen
from slm_lab.env.precision import ValueRange
from slm_lab.env.recorder import StepFaults
from slm_lab.env.seeding import seed_globals
from slm_lab.env.snapshot.envs import EpisodeReplayer, has_hooks, numbers_of
from slm_lab.env.vec_env import VecEnv
from slm_lab.env.watch import OUT_OF_RANGE, WRONG_DTYPE
from slm_lab.lib.errors import LabError, RunError, SpecError
from slm_lab.lib.notices import Notice, collect_warnings, printable, warn, warnings_to
from slm_lab.lib.spaces import Floats, Spaces
from slm_lab.process.failures import describe
from slm_lab.process.file_watch import start_watching

REMEMBERS = "earlier episodes"  # a kind of warning
_SEED = 1


class CopiesInterfere(LabError):
    """Instances of the environment cannot be open in the way that was tried."""


class MissingMetric(SpecError):
    """A whole episode gave no value of a metric that has no default."""


class StageTimeout(NamedTuple):
    """The seconds after which the next stage counts as blocked by another instance. None means no limit."""

    seconds: float | None


class CheckProgress(NamedTuple):
    """A message from the checker to its parent, with all that has been found so far."""

    spaces: Spaces
    steps: int  # taken since the last finding


class _FreshPlay(NamedTuple):
    draws: tuple[float, ...]  # from the global generators, as the constructor left them
    signatures: list[StepSignature]


class _SnapshotFaults(NamedTuple):
    unsaved: str | None = None  # why no snapshot could be taken or put back
    diverged: str | None = None  # where the restored copy went another way
    lost_numbers: bool = False  # whether some attribute that is a plain number did not come back


class _SeenValues:
    """The range of each agent's observations, and of the global state, in a play with float64 rows."""

    def __init__(self, spaces: Spaces) -> None:
        self.was_wide = spaces.floats == "float64"
        self.agents = [ValueRange() for _ in range(spaces.agents)]
        self.state = ValueRange() if spaces.multi_agent and spaces.multi_agent.has_state else None

    def add(self, envs: VecEnv) -> None:
        for values, frame in zip(self.agents, envs.frames(), strict=False):
            if frame.dtype.kind == "f" and frame.any():  # an agent that is away has zeros
                values.add(frame[None])
        if self.state and envs.instances and envs.spaces.multi_agent:
            with suppress(Exception), envs.switches:  # only a central critic depends on it
                parts = read_state(envs.spaces.multi_agent.state, envs.instances[0].state())
                self.state.add(np.concatenate(parts)[None])

    def floats(self) -> Floats:
        ranges = [*self.agents, self.state] if self.state else self.agents
        return "float64" if any(values.needs_float64(self.was_wide) for values in ranges) else "float32"


@dataclass
class EnvChecker:
    """Runs the checks in a child process. It reports after each finding, since the next check may crash."""

    parent: Connection
    source: EnvSource
    spaces: Spaces
    budget: Budget
    may_interfere: bool  # whether it is still to be found out how many copies can be open
    steps: int = 0  # of each play
    seconds: float = 0.0  # that it takes to open, play and close one copy
    may_have_hooks: bool = True  # a get_state and a set_state
    episode_length: int | None = None  # of the first that has ended

    @property
    def name(self) -> str:
        return self.source.keys.name

    @property
    def has_ended(self) -> bool:
        return self.episode_length is not None

    def run(self) -> None:
        source = self.source
        reads = data.ReadLog()
        start_watching(reads)
        source.load()
        self._check_contract()
        self._note_files(reads)
        with warnings_to(self._keep_warning):
            first = self._play_fresh()
            self._check_seeds(first)
            if self.may_interfere:
                self._check_copies(first)
            if self.spaces.traits.repeats:
                self._check_history()
            self._check_snapshots()
        self._note_files(reads)
        ends_were_compared = self.episode_length is not None and self.episode_length <= self.steps
        is_pure = self.spaces.traits.batched == "tensor"  # so it keeps nothing from an episode's end
        self._set_traits(
            examined=True,
            episode_length=self.episode_length,
            ends_unseen=not (ends_were_compared or source.from_library or is_pure),
        )

    def _check_contract(self) -> None:
        """Checks what `reset` and `step` return, and corrects the spaces to match the observations."""
        began = time.perf_counter()
        seen = _SeenValues(self.spaces)
        if not self.source.stock:
            self.spaces = self.spaces.with_floats("float64")
        with collect_warnings() as warnings, self._open() as envs:
            start(envs, _SEED)
            signatures = self._watched_steps(envs, _SEED, seen)
            steps = _take_in_time(signatures, self.budget.first_steps, self.budget.seconds)
            more = self.budget.steps_to_an_end - steps
            if more and not (self.has_ended or self.source.from_library):  # much shows only when an episode ends
                steps += _take_in_time(self._until_an_end(signatures), more, LONG.seconds)
            self.steps = self.budget.later_steps(steps)
            with suppress(Exception):  # it may refuse a reset in mid-episode
                start(envs, _SEED + 1)
            _take_in_time(self._watched_steps(envs, _SEED + 1, seen), self.steps, LONG.seconds)
            faults = envs.look()
            layers = _layers(envs)
            self.may_have_hooks = not layers or any(map(_has_own_hooks, layers))
        self.seconds = time.perf_counter() - began

        for warning in warnings:
            if warning.kind == OUT_OF_RANGE and len(faults.strays.get(warning.subject, ())) > 1:
                raise BrokenContract(f"{self.name}: {warning.text}")  # a single stray value may stand for "none"
        if faults.unseen and self.has_ended:  # a metric may be given at an episode's end alone
            name = min(faults.unseen)
            raise MissingMetric(f"meta.metrics.{name}", never_seen(name, self.source.metrics[name], faults.keys))
        self.spaces = _corrected_spaces(self.spaces, faults).with_floats(seen.floats())
        for warning in warnings:  # the plays to come say what becomes of values that misfit their dtype
            if warning.kind != WRONG_DTYPE and not (faults.late_mask and warning.kind == masks.UNUSED):
                self._keep_warning(warning)
        if faults.late_mask:
            text = (
                f"{masks.mask_name(self.spaces.action)} comes from step() but not from reset(). The mask is used, and "
                "every action is allowed where it is missing. Return the mask from reset() too."
            )
            self._keep_warning(Notice(text, "late mask"))

    def _watched_steps(self, envs: VecEnv, seed: int, seen: _SeenValues) -> Iterator[StepSignature]:
        seen.add(envs)
        for step, signature in enumerate(random_steps(envs, seed), 1):
            observations = np.stack([envs.buffers.next_frame, envs.frames()])
            for name, values in (("observation", observations), ("reward", envs.buffers.reward)):
                if not np.isfinite(values).all():
                    raise RunError(f"the {name} is {'NaN' if np.isnan(values).any() else 'infinite'} at step {step}")
            seen.add(envs)
            if any(signature.ending) and not self.has_ended:
                self.episode_length = step
            yield signature

    def _until_an_end(self, signatures: Iterator[StepSignature]) -> Iterator[StepSignature]:
        while not self.has_ended:
            yield next(signatures)

    def _check_seeds(self, first: _FreshPlay) -> None:
        """Checks that new instances give the same episode for the same seed."""
        between_copies = difference(first.signatures, self._play_fresh(constructor_seed=_SEED + 1).signatures)
        if between_copies:
            again = self._play_fresh()
            between_repeats = difference(first.signatures, again.signatures)
        else:
            again = self._play_fresh(steps=0)  # only what the constructor draws is left to compare
            between_repeats = None
        if not between_repeats and first.draws != again.draws:
            between_repeats = "the constructor left the global random generators in a different state"
        if between_repeats:
            self._set_traits(repeats=False)
            warn(
                "ignores its seed",
                f"{self.name} ignores its seed: with the same seed and actions, {between_repeats}. This run therefore "
                "cannot be reproduced. Call super().reset(seed=seed), and draw random numbers only from "
                "self.np_random. If instances of the environment share state within a process, set meta.env_copies to "
                '"one_per_process".',
            )
        elif between_copies:
            warn(
                "copies differ",
                f"each instance of {self.name} is a different task, because the constructor draws random numbers: "
                f"with the same seed and actions, {between_copies}. Evaluation makes new instances, so it does not "
                "score the task that was trained on. Draw the numbers in reset(), or from a generator with a fixed "
                "seed.",
            )
        else:
            self._set_traits(alike=True)

    def _check_copies(self, first: _FreshPlay) -> None:
        """Checks that an instance is unaffected while another is reset, stepped and closed, as in an evaluation."""

        def disturb() -> Generator[object, None, None]:
            with self._open() as other:
                yield start(other, _SEED + 1)
                yield from islice(random_steps(other, _SEED + 1), steps_beside(self.steps))

        with self._further_copy(), self._open() as envs, closing(disturb()) as other:
            together = play(envs, _SEED, self.steps, lambda: next(other, None))
        if self.spaces.traits.repeats and difference(first.signatures, together):
            raise CopiesInterfere

    def _check_history(self) -> None:
        """Checks that a seeded episode does not depend on earlier episodes.

        Episodes may repeat in a cycle, so the gaps between the last three attempts differ by one reset.
        """
        where = None
        with self._open() as envs:
            wrappers_before = wrapper_memories(envs)
            first = play_seeded(envs, self.steps)
            with suppress(Exception):  # it need not take a reset in mid-episode, nor have so many episodes
                _take_in_time((start(envs, None) for _ in count()), self.budget.resets, self.budget.seconds)
                where = difference(first, play_seeded(envs, self.steps))
                where = where or difference(first, play_seeded(envs, self.steps))
                start(envs, None)
                where = where or difference(first, play_seeded(envs, self.steps))
            adaptive_wrapper = first_that_adapted(wrappers_before, wrapper_memories(envs)) if where else None
        if where:
            self._set_traits(remembers=True, adaptive_wrapper=adaptive_wrapper)
            warn(
                REMEMBERS,
                f"an episode of {self.name} depends on earlier episodes, and not only on its seed: with the same seed "
                f"and actions, {where}. Each evaluation runs the first episodes of one new instance, one after "
                "another, so it may score a different task than training has reached. Make the task depend only on "
                "the seed and the constructor's arguments.",
            )

    def _check_snapshots(self) -> None:
        """Checks that a restored instance continues as the original does.

        If `get_state` fails this check and saving the attributes passes it, the attributes are used.
        """
        faults = self._try_snapshot()
        if self.may_have_hooks and (faults.unsaved or faults.diverged or faults.lost_numbers):
            with_hooks = self.spaces
            self.spaces = with_hooks.with_traits(hooks=False)
            without_hooks = self._try_snapshot()
            if not (without_hooks.unsaved or without_hooks.diverged):
                return
            self.spaces = with_hooks
        inexact = faults.diverged and printable(
            f"a restored instance behaved differently from the original: {faults.diverged}"
        )
        self._set_traits(unsaved=faults.unsaved and printable(faults.unsaved), inexact=inexact)

    def _try_snapshot(self) -> _SnapshotFaults:
        with self._open() as envs:
            play(envs, _SEED, self.steps // 2 + 3)
            numbers = _plain_numbers(envs)
            try:
                state = envs.save()
            except Exception as error:
                return _SnapshotFaults(unsaved=f"saving the state failed with {describe(error)}")
            expected = [StepSignature(0), *islice(random_steps(envs, _SEED), self.steps)]
        with self._open() as envs:
            start(envs, _SEED)
            try:
                inexact = envs.restore(state)
                if inexact:
                    return _SnapshotFaults(unsaved=str(inexact))
                lost_numbers = _plain_numbers(envs) != numbers
                diverged = difference(expected, [StepSignature(0), *islice(random_steps(envs, _SEED), self.steps)])
            except Exception as error:
                return _SnapshotFaults(diverged=f"it failed with {describe(error)}")
        return _SnapshotFaults(None, diverged, lost_numbers)

    def _play_fresh(self, constructor_seed: int = _SEED, steps: int | None = None) -> _FreshPlay:
        """Plays a new copy. If no episode ends, it begins one without a seed, as most of a run's are begun."""
        with self._further_copy(), self._open(constructor_seed) as envs:
            draws = global_draws()
            signatures = play(envs, _SEED, self.steps if steps is None else steps)
            if steps is None and not any(any(signature.ending) for signature in signatures):
                with suppress(Exception):
                    signatures += [start(envs, None), *islice(random_steps(envs, _SEED), FEWEST_STEPS)]
            envs.look()
        return _FreshPlay(draws, signatures)

    def _open(self, constructor_seed: int = _SEED) -> closing[VecEnv]:
        seed_globals(constructor_seed)
        return closing(VecEnv(self.source, self.spaces, 1, training=True))

    @contextmanager
    def _further_copy(self) -> Iterator[None]:
        """Reports any error as interference between instances, since the first instance ran without errors."""
        self.parent.send(StageTimeout(10 + 10 * self.seconds if self.may_interfere else None))
        try:
            yield
        except (Exception, SystemExit) as error:
            if self.may_interfere:
                raise CopiesInterfere from error
            raise
        self.parent.send(StageTimeout(None))

    def _note_files(self, reads: data.ReadLog) -> None:
        keys = self.source.keys
        names = data.named_in([keys.kwargs, *(wrapper.kwargs for wrapper in keys.wrappers)])
        named = [Path(data.find(name, self.source.folder)).absolute() for name in names]
        self._set_traits(**reads.traits([*named, *data.read_natively(self.source.code)]))

    def _keep_warning(self, warning: Notice) -> None:
        if warning.key not in self.spaces.traits.warnings:
            self._set_traits(warnings=self.spaces.traits.warnings | {warning.key: warning.text})

    def _set_traits(self, **traits: Any) -> None:
        self.spaces = self.spaces.with_traits(**traits)
        self.parent.send(CheckProgress(self.spaces, take_count()))


def _take_in_time(work: Iterator[object], most: int, seconds: float) -> int:
    """Takes `most` items from `work`, or fewer if that is slow. Returns how many."""
    deadline = time.perf_counter() + seconds
    done = 0
    for done, _ in enumerate(work, 1):
        if done >= most or (done >= FEWEST_STEPS and time.perf_counter() > deadline):
            break
    return done


def _corrected_spaces(spaces: Spaces, faults: StepFaults) -> Spaces:
    """Returns the spaces with float32 for parts that do not fit their dtype, and with any mask that came late."""
    obs = spaces.obs
    action = spaces.action
    if faults.misfits:
        as_floats = {"stored_as": None, "fractional": True}
        leaves = [leaf.model_copy(update=as_floats) if leaf.name in faults.misfits else leaf for leaf in obs.leaves]
        obs = obs.model_copy(update={"dtype": "float32", "leaves": tuple(leaves)})
    if faults.late_mask:
        action = action.with_mask("info_if_given", (faults.late_mask,))
    return spaces.model_copy(update={"obs": obs, "action": action})


def _layers(envs: VecEnv) -> list[Any]:
    """Returns the first environment's layers, or none unless it is an ordinary one in this process."""
    is_ordinary = not (envs.spaces.multi_agent or envs.spaces.game)
    return layers_of(envs.instances[0]) if envs.instances and is_ordinary else []


def _has_own_hooks(layer: Any) -> bool:
    return has_hooks(layer) and not isinstance(layer, EpisodeReplayer)


def _plain_numbers(envs: VecEnv) -> dict[str, Any]:
    layers = _layers(envs)
    return numbers_of(layers[-1]) if layers else {}
