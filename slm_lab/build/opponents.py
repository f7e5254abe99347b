"""The opponents that a spec names, and the copies that a run keeps of those that are other runs."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from slm_lab.algorithm.weights import load_weights
from slm_lab.build.environment import space_differences
from slm_lab.build.factories import make_algorithm, schedule_frame
from slm_lab.build.rules import rule_named
from slm_lab.env import EnvKeys, VecEnv
from slm_lab.env.check.playing import play
from slm_lab.env.games.lineup import RandomLineup, Turn
from slm_lab.lib.errors import InputError, SpecError
from slm_lab.lib.games import RANDOM
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.lib.spaces import Spaces
from slm_lab.policy import Policy
from slm_lab.policy.base import Seen
from slm_lab.process.failures import describe
from slm_lab.process.user_code import Code
from slm_lab.runs.best import choose_session
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.kept_data import is_a_run, opponent_copy
from slm_lab.runs.run_data import RunData
from slm_lab.runs.summary import SessionSummary
from slm_lab.spec.agent.games import is_a_rule
from slm_lab.spec.agent.reader import AgentReader
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Spec

_CHECKED_MOVES = 10


class Opponent(NamedTuple):
    policy: Policy | None  # None plays at random
    spaces: Spaces  # as it reads them: it may stack other frames than the learner does
    samples: bool = False


class _Weights(NamedTuple):
    """One checkpoint of a run."""

    run: RunFolder
    trial: int
    session: SessionSummary
    is_best: bool

    @property
    def path(self) -> Path:
        return self.run.weights(self.trial, self.session.index, self.is_best)


def named_opponents(spec: Spec) -> dict[str, str]:
    """Returns all the opponents of a spec, by the keys that name them."""
    named = {f"meta.opponents.{name}": opponent for name, opponent in spec.meta.opponents.items()}
    return named | ({"agent.opponent": spec.opponent} if spec.opponent else {})


def load_opponent(spec: Spec, key: str) -> Opponent:
    """Returns the opponent that `key` names. A run plays as it was scored, and from this run's copy if there is one."""
    opponent = named_opponents(spec)[key]
    if opponent == RANDOM:
        return Opponent(None, spec.spaces)
    if is_a_rule(opponent):
        return Opponent(rule_named(opponent, {}, spec.folder, spec.spaces, key), spec.spaces)
    data = None if opponent in spec.named_anew else spec.code.data
    kept = opponent_copy(data.code, opponent) if isinstance(data, RunData) else None
    try:
        return _load_run(_find_weights(opponent, kept if kept and kept.is_dir() else None), spec)
    except InputError as error:
        raise SpecError(key, str(error)) from error


def check_opponents(spec: Spec) -> None:
    """Loads each opponent, and has each rule make a few moves, so that a fault shows before training."""
    for key in named_opponents(spec):
        policy = load_opponent(spec, key).policy
        if policy and policy.takes_raw:
            _try_rule(spec, policy, key)


def _try_rule(spec: Spec, policy: Policy, key: str) -> None:
    lineup = _RuleLineup(spec.spaces, policy)  # which makes its instances
    if not spec.meta.check_env:
        return
    try:
        with GlobalStreams(0).active(), closing(VecEnv(spec.source, spec.spaces, 1, True, lineup=lineup)) as envs:
            play(envs, 0, _CHECKED_MOVES)
    except Exception as error:
        raise SpecError(key, f"failed in a game: {describe(error)}") from error


class _RuleLineup(RandomLineup):
    """Has a rule move in every seat but the learner's."""

    def __init__(self, spaces: Spaces, policy: Policy) -> None:
        super().__init__(spaces)
        self.policy = policy
        self.rules = policy.initial_state(self.seats)

    def choose(self, turns: Sequence[Turn]) -> list[Any]:
        return moves_by_rule(self.policy, [self.rules[turn.seat] for turn in turns], turns)


def moves_by_rule(policy: Policy, rules: list[Any], turns: Sequence[Turn]) -> list[Any]:
    """Returns the action for each turn, from the instance of the rule that is given for it."""
    seen = [Seen(turn.obs, turn.info, turn.first) for turn in turns]
    masks = torch.from_numpy(np.array([turn.mask for turn in turns]))
    return list(policy.act(seen, masks, rules, None).action)


def keep_opponents(folder: RunFolder, spec: Spec) -> None:
    """Copies what it takes to play each run that is an opponent, so that the original may go on or be deleted."""
    for opponent in named_opponents(spec).values():
        copy = opponent_copy(folder.code, opponent)
        if opponent == RANDOM or is_a_rule(opponent) or copy.is_dir():
            continue
        weights = _find_weights(opponent)
        run = weights.run
        paths = [run.summary, run.spec(weights.trial), run.spaces(weights.trial), weights.path]
        paths += [path for path in run.code.rglob("*") if not any(map(is_a_run, _parents_below(path, run.code)))]
        partial = copy.with_name("partial")
        for path in filter(Path.is_file, paths):
            target = partial / path.relative_to(run.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        partial.rename(copy)


def _parents_below(path: Path, top: Path) -> list[Path]:
    return [top / parent for parent in path.relative_to(top).parents]


def _find_weights(opponent: str, copy: Path | None = None) -> _Weights:
    """Finds the best weights of a run, or the file that is named. A copy holds those weights alone."""
    path = Path(opponent)
    if not (copy or path.exists()):
        raise InputError(f"there is no {opponent}. An opponent is {RANDOM}, a rule as file.py:function, or a run.")
    is_a_file = path.suffix == ".pt"
    run = RunFolder.open(copy or (path.parent.parent if is_a_file else path))
    owner = run.owner_of(path) if is_a_file else (None, None)
    if owner is None:
        raise InputError(f"{path} is not among the weights of {run.path}")
    trial, session = choose_session(run, *owner)
    is_best = not is_a_file or "_ckpt-best" in path.name.removeprefix(run.name)
    return _Weights(run, trial, session, is_best)


def _load_run(weights: _Weights, spec: Spec) -> Opponent:
    """Reads the run's classes from its own copies of them, and leaves the present spec's code in force."""
    run = weights.run
    saved = run.read_spec(weights.trial)
    env = EnvKeys.parse(saved["env"], "env")
    meta = MetaKeys.parse(saved["meta"], "meta")
    spaces = run.read_spaces(weights.trial)
    _refuse_another_game(spec, spaces, env)
    agent = AgentReader(env, meta, spaces, run.code).read(saved["agent"] | {"dataset": None})
    opponent_spec = Spec(saved["name"], env, meta, spaces, run.code, Code(), None, **agent)
    if opponent_spec.has_rule:
        keys = opponent_spec.algorithm.keys
        return Opponent(rule_named(keys.policy, keys.kwargs, run.code, spec.spaces), spec.spaces)
    if not opponent_spec.algorithm.cls.has_nets:
        return Opponent(None, spec.spaces)
    algorithm = make_algorithm(opponent_spec)
    load_weights(algorithm, weights.path)
    algorithm.follow_schedules(schedule_frame(opponent_spec, weights.session, weights.is_best, meta.eval_sample))
    return Opponent(algorithm, spaces.model_copy(update={"multi_agent": None}), meta.eval_sample)


def _refuse_another_game(spec: Spec, spaces: Spaces, env: EnvKeys) -> None:
    """Refuses a run that would be shown other observations than it learned from, or whose actions are others."""
    old_parts = _observation_parts(spaces)
    new_parts = _observation_parts(spec.spaces)
    if old_parts != new_parts:
        cause = f"this opponent was trained on the observations {old_parts}, but this game has {new_parts}"
        raise InputError(cause[:400])
    changed = space_differences(
        Spaces(obs=spaces.obs, action=spaces.action), Spaces(obs=spaces.obs, action=spec.spaces.action)
    )
    if changed:
        raise InputError(f"this opponent was trained for other actions: {changed[0][:300]}")
    old_wrappers = _wrapper_classes(env)
    new_wrappers = _wrapper_classes(spec.env)
    if old_wrappers != new_wrappers:
        raise InputError(
            f"this opponent was trained with the wrappers {old_wrappers}, but this game has {new_wrappers}"
        )
    if _game_of(env) != _game_of(spec.env):
        raise InputError(f"this opponent was trained on {_game_of(env)}, but this game is {_game_of(spec.env)}")


def _observation_parts(spaces: Spaces) -> str:
    return ", ".join(f"{leaf.name} {list(leaf.shape)}" for leaf in spaces.obs.leaves)


def _wrapper_classes(env: EnvKeys) -> list[str]:
    return [wrapper.name.rpartition(":")[2] for wrapper in env.wrappers]


def _game_of(env: EnvKeys) -> str:
    """Returns a game's name, which stays the same when its file moves or its options change."""
    source, _, name = env.name.rpartition(":")
    if name in ("env", "raw_env", "parallel_env"):
        return Path(source).name
    return str(env.kwargs.get("game_name", name))
