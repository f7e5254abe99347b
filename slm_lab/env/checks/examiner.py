"""The questions that are put to an environment. Each is answered by playing it twice with one seed, and comparing."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import count, islice, takewhile
from typing import Any, NamedTuple

import numpy as np

from slm_lab.env import data, masks
from slm_lab.env.checks.playing import Moment, difference, global_draws, go_on, play, play_seeded, start
from slm_lab.env.contract import BrokenContract
from slm_lab.env.layers import layers_of
from slm_lab.env.metrics import never_seen
from slm_lab.env.seeding import seed_globals
from slm_lab.env.snapshot import Journal, has_hooks, numbers_of
from slm_lab.env.source import EnvSource
from slm_lab.env.stepping.envs import VecEnv
from slm_lab.env.stepping.group import Seen
from slm_lab.env.stepping.serial import SerialGroup
from slm_lab.lib.alerts import Alert, alerts_to, warn
from slm_lab.lib.errors import RunError, SpecError
from slm_lab.lib.spaces import Spaces
from slm_lab.process.streams import printable
from slm_lab.process.user_code import describe

REMEMBERS = "earlier episodes"
_FEWEST = 5  # steps or resets, however slow they are
_SEED = 1


class Effort(NamedTuple):
    steps: int  # of each play
    resets: int  # before it is asked whether they have changed anything
    seconds: float  # after which a slow environment is let off the rest of either


SHORT, LONG = Effort(200, 30, 0.3), Effort(2000, 300, 1.5)


class Crowded(Exception):
    """Copies cannot be open in the way that was tried."""


class MissingMetric(SpecError):
    pass


class Failed(Exception):
    """The environment raised an error."""


class Patience(NamedTuple):
    """How long the next stage may take before it counts as waiting for another copy. None lifts the limit."""

    seconds: float | None


class _Fresh(NamedTuple):
    draws: tuple[float, ...]  # from the global generators, as the constructor left them
    moments: list[Moment]


class _Snapshot(NamedTuple):
    unsaved: str | None = None  # why none could be taken or put back
    parted: str | None = None  # where the restored copy went another way
    lost_numbers: bool = False  # whether some attribute that is a plain number did not come back


class Examiner:
    """Tells its findings after each question, since the next may end the process."""

    def __init__(
        self, tell: Callable[[Any], None], source: EnvSource, spaces: Spaces, effort: Effort, find_copies: bool
    ) -> None:
        self.tell, self.source, self.spaces, self.effort = tell, source, spaces, effort
        self.name, self.steps = source.keys.name, effort.steps
        self.may_crowd = find_copies and spaces.traits.copies != "one"
        self.seconds = 0.0  # that it takes to open, play and close one copy
        self.hooked = True  # whether it may have a get_state and a set_state
        self.has_ended = False  # whether some episode has

    def run(self) -> None:
        read, keys = data.record_reads(), self.source.keys
        self.source.load()
        self._ask_contract()
        named = data.named_in([keys.kwargs, *(wrapper.kwargs for wrapper in keys.wrappers)])
        self._note(data=data.digests(read(named, self.source.folder), self.source.folder))
        with alerts_to(self._keep):
            first = self._play_fresh()
            self._ask_seeds(first)
            if self.may_crowd:
                self._ask_copies(first)
            if self.spaces.traits.repeats:
                self._ask_history()
            self._ask_snapshots()
        self._note(examined=True, ends_unseen=not (self.has_ended or self.source.of_a_library))

    def _ask_contract(self) -> None:
        """Play as each later question will, and describe the spaces as they turn out to be."""
        alerts, began = dict[str, str](), time.perf_counter()
        with alerts_to(lambda alert: alerts.setdefault(*alert)), self._copy() as envs:
            for seed in (_SEED, _SEED + 1):
                with suppress(Exception) if seed != _SEED else nullcontext():  # it may refuse a reset in mid-episode
                    start(envs, seed)
                moments = self._watched(envs, go_on(envs, seed))
                if seed != _SEED:
                    self._within_time(moments, self.steps, LONG.seconds)
                    continue
                self.steps = self._within_time(moments, self.steps, self.effort.seconds)
                if not (self.has_ended or self.source.of_a_library):  # much shows only when an episode ends
                    until_the_end = takewhile(lambda _: not self.has_ended, moments)
                    self.steps += self._within_time(until_the_end, LONG.steps, LONG.seconds) + 2
            seen, self.hooked = envs.look(), _may_have_hooks(envs)
        self.seconds = time.perf_counter() - began
        for part, strays in seen.strays.items():
            if len(strays) > 1:  # one may stand for "none"
                raise BrokenContract(f"{self.name}: {alerts[f'range of {part}']}")
        for name in sorted(seen.unseen) if self.has_ended else ():  # it may be given at an episode's end alone
            raise MissingMetric(f"meta.metrics.{name}", never_seen(name, self.source.metrics[name], seen.keys))
        self.spaces = _as_seen(self.spaces, seen)
        if seen.late_mask:
            alerts["late mask"] = (
                f"{masks.mask_name(self.spaces.action)} comes from step() and not from reset(). It is obeyed, and "
                "where it is missing every action is allowed. Return it from reset() too."
            )
            del alerts[masks.UNUSED]
        for kind, text in alerts.items():
            if not kind.startswith("dtype"):  # the plays to come say what becomes of such values now
                self._keep(Alert(kind, text))

    def _watched(self, envs: VecEnv, moments: Iterator[Moment]) -> Iterator[Moment]:
        numbers = ("observation", envs.next_obs), ("observation", envs.obs), ("reward", envs.buffers.reward)
        for step, moment in enumerate(moments, 1):
            for name, values in numbers:
                if not np.isfinite(values).all():
                    raise RunError(f"the {name} is {'NaN' if np.isnan(values).any() else 'infinite'} at step {step}")
            self.has_ended |= any(moment.ending)
            yield moment

    def _ask_seeds(self, first: _Fresh) -> None:
        unlike = difference(first.moments, self._play_fresh(made_with=_SEED + 1).moments)
        again = self._play_fresh() if unlike else self._play_fresh(steps=0)
        reseeded = first.draws != again.draws and "its constructor left the global random generators in another state"
        if where := (unlike and difference(first.moments, again.moments)) or reseeded:
            self._note(repeats=False)
            warn(
                "ignores its seed",
                f"{self.name} ignores its seed: with one seed and the same actions, {where}. So this run cannot be "
                "repeated. Call super().reset(seed=seed), and draw from self.np_random alone. If its copies "
                'share something within a process, set meta.env_copies to "one_per_process".',
            )
        elif unlike:
            warn(
                "copies differ",
                f"each copy of {self.name} is another task, because its constructor draws random numbers: with one "
                f"seed and the same actions, {unlike}. Evaluation makes copies of its own. Draw in reset(), or from "
                "a generator with a fixed seed.",
            )
        else:
            self._note(alike=True)

    def _ask_copies(self, first: _Fresh) -> None:
        """One copy is played while another is reset, stepped and then closed, as in an evaluation."""

        def disturb() -> Generator[object, None, None]:
            with self._copy() as other:
                yield start(other, _SEED + 1)
                yield from islice(go_on(other, _SEED + 1), self.steps * 3 // 4)

        with self._further_copy(), self._copy() as envs, closing(disturb()) as other:
            together = play(envs, _SEED, self.steps, lambda: next(other, None))
        if self.spaces.traits.repeats and difference(first.moments, together):
            raise Crowded

    def _ask_history(self) -> None:
        """Episodes may come round in a cycle. None can divide both gaps between the last three plays."""
        with self._copy() as envs:
            first, where = play_seeded(envs, self.steps), None
            with suppress(Exception):  # it need not take a reset in mid-episode, nor have so many episodes
                self._within_time((start(envs, None) for _ in count()), self.effort.resets, self.effort.seconds)
                where = difference(first, play_seeded(envs, self.steps))
                where = where or difference(first, play_seeded(envs, self.steps))
                start(envs, None)
                where = where or difference(first, play_seeded(envs, self.steps))
        if where:
            self._note(remembers=True)
            warn(
                REMEMBERS,
                f"an episode of {self.name} depends on earlier ones, and not only on its seed: with one seed and the "
                f"same actions, {where}. An evaluation plays the first episodes of one fresh copy, in turn, which may "
                "be another task than training has reached. Let the seed or an argument decide the task.",
            )

    def _ask_snapshots(self) -> None:
        """A `get_state` that was written for another purpose gives way to the attributes, if those do better."""
        found = self._try_snapshot()
        if self.hooked and any(found):
            with_hooks, self.spaces = self.spaces, self.spaces.with_traits(hooks=False)
            if not any(self._try_snapshot()[:2]):
                return
            self.spaces = with_hooks
        inexact = found.parted and f"a restored copy was seen to go another way: {found.parted}"
        self._note(unsaved=found.unsaved and printable(found.unsaved), inexact=inexact and printable(inexact))

    def _try_snapshot(self) -> _Snapshot:
        with self._copy() as envs:
            play(envs, _SEED, self.steps // 2 + 3)
            numbers = _plain_numbers(envs)
            try:
                state = envs.save()
            except Exception as error:
                return _Snapshot(unsaved=f"saving it failed with {describe(error)}")
            expected = [Moment(0), *islice(go_on(envs, _SEED), self.steps)]
        with self._copy() as envs:
            start(envs, _SEED)
            try:
                if unsaved := envs.restore(state):
                    return _Snapshot(unsaved)
                lost_numbers = _plain_numbers(envs) != numbers
                parted = difference(expected, [Moment(0), *islice(go_on(envs, _SEED), self.steps)])
            except Exception as error:
                return _Snapshot(parted=f"it failed with {describe(error)}")
        return _Snapshot(None, parted, lost_numbers)

    def _play_fresh(self, made_with: int = _SEED, steps: int | None = None) -> _Fresh:
        """If no episode has ended, one is begun without a seed, as most of a run's are."""
        with self._further_copy(), self._copy(made_with) as envs:
            draws, moments = global_draws(), play(envs, _SEED, self.steps if steps is None else steps)
            if steps is None and not any(any(moment.ending) for moment in moments):
                with suppress(Exception):
                    moments += [start(envs, None), *islice(go_on(envs, _SEED), _FEWEST)]
            envs.look()
        return _Fresh(draws, moments)

    @contextmanager
    def _copy(self, made_with: int = _SEED) -> Iterator[VecEnv]:
        seed_globals(made_with)
        with closing(VecEnv(self.source, self.spaces, 1, training=True)) as envs:
            yield envs

    @contextmanager
    def _further_copy(self) -> Iterator[None]:
        """One copy has been played just so. Whatever goes wrong now is put down to there being more."""
        self.tell(Patience(10 + 10 * self.seconds if self.may_crowd else None))
        try:
            yield
        except (Exception, SystemExit) as error:
            if self.may_crowd:
                raise Crowded from error
            raise
        self.tell(Patience(None))

    def _within_time(self, work: Iterator[object], most: int, seconds: float) -> int:
        """Take `most` from `work`, or fewer if that is slow. Returns how many."""
        deadline, done = time.perf_counter() + seconds, 0
        for done, _ in enumerate(work, 1):
            if done >= most or (done >= _FEWEST and time.perf_counter() > deadline):
                break
        return done

    def _keep(self, alert: Alert) -> None:
        if alert.kind not in self.spaces.traits.warnings:
            self._note(warnings=self.spaces.traits.warnings | {alert.kind: alert.text})

    def _note(self, **traits: Any) -> None:
        self.spaces = self.spaces.with_traits(**traits)
        self.tell(self.spaces)


def _as_seen(spaces: Spaces, seen: Seen) -> Spaces:
    obs, action = spaces.obs, spaces.action
    if seen.misfits:
        leaves = [
            one.model_copy(update={"stored_as": None, "fractional": True}) if one.name in seen.misfits else one
            for one in obs.leaves
        ]
        obs = obs.model_copy(update={"dtype": "float32", "leaves": tuple(leaves)})
    if seen.late_mask:
        action = action.model_copy(
            update={"masked": True, "mask_from": "info_if_given", "mask_path": (seen.late_mask,)}
        )
    return spaces.model_copy(update={"obs": obs, "action": action})


def _plain_numbers(envs: VecEnv) -> dict[str, Any]:
    return numbers_of(layers_of(envs.group.envs[0])[-1]) if isinstance(envs.group, SerialGroup) else {}


def _may_have_hooks(envs: VecEnv) -> bool:
    if not isinstance(envs.group, SerialGroup):
        return True
    return any(has_hooks(layer) and not isinstance(layer, Journal) for layer in layers_of(envs.group.envs[0]))
