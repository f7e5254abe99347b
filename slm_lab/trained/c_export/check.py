"""Compile the C file, and compare its actions with the policy's over whole episodes of the environment."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from slm_lab.env import VecEnv
from slm_lab.lib.errors import RunError
from slm_lab.lib.names import action_columns
from slm_lab.policy import Actor
from slm_lab.policy.draws import GivenDraws
from slm_lab.session.episodes import Played
from slm_lab.session.evaluators import EnvEvaluator
from slm_lab.trained.c_export.header import Names
from slm_lab.trained.c_export.step import PolicyStep, action_dtype
from slm_lab.trained.play import playing
from slm_lab.trained.saved import Loaded

_MOST_EPISODES = 30
_ENOUGH_STEPS = 1000  # no episode starts after this many
_TOLERANCE = 1e-3  # of a continuous action, as a share of half its range
_NEAR_TIE = 1e-5  # between two scores, as a share of the best one's size, or of 1 if that is smaller
# Reads the inputs of a step, and writes the action and the next state, until its input ends.
_MAIN = """\
#include <stdio.h>
#include "{stem}.h"

int main(void)
{{
    static float obs[{macro}_OBS_SIZE], state[{macro}_STATE_SIZE], action[{macro}_ACTION_SIZE];
    static unsigned char mask[{macro}_MASK_SIZE + 1];
    static float uniform[{uniform_size} + 1];
    while (fread(obs, sizeof obs, 1, stdin) && fread(state, sizeof state, 1, stdin)) {{
        if (fread(mask, 1, {macro}_MASK_SIZE, stdin) != {macro}_MASK_SIZE) return 1;
        if (fread(uniform, sizeof(float), {uniform_size}, stdin) != {uniform_size}) return 1;
        {prefix}_step(obs, state, {macro}_MASK_SIZE ? mask : NULL, {last_arguments});
        fwrite(action, sizeof action, 1, stdout);
        fwrite(state, sizeof state, 1, stdout);
        fflush(stdout);
    }}
    return 0;
}}
"""


class NoCompiler(Exception):
    """No C compiler here makes programs that run here. The message says what was tried."""


@dataclass
class Agreement:
    compiler: str
    episodes: int = 0
    actions: int = 0
    near_ties: int = 0  # discrete choices that went the other way, between scores that differ by rounding
    difference: float = 0.0  # the largest of any continuous action, in its own units


def find_c_compiler(folder: Path) -> list[str]:
    """Returns the command in $CC, or else the first usual compiler on the path. It is tried out in `folder`."""
    usual = [name for name in ("cc", "gcc", "clang") if shutil.which(name)]
    compiler = shlex.split(os.environ.get("CC", "")) or usual[:1]
    if not compiler:
        raise NoCompiler("no C compiler was found")
    source = folder / "empty.c"
    source.write_text("#include <math.h>\n#include <stdio.h>\nint main(void) { return 0; }\n")
    try:
        subprocess.run([_compile(compiler, [source])], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise NoCompiler(f"{shlex.join(compiler)} cannot build a program that runs on this machine") from error
    return compiler


def check(loaded: Loaded, step: PolicyStep, source: Path, compiler: list[str]) -> Agreement:
    """Runs the loaded policy, and raises a `RunError` at the first step where the C file takes another action."""
    spec = loaded.spec
    options = {"raw": True} if spec.spaces.multi_agent else {}  # which tells the agents that are away
    evaluator = EnvEvaluator(spec, _MOST_EPISODES, settled_limit=spec.meta.eval_max_t, count=1, options=options)
    agreement = Agreement(Path(compiler[0]).name)
    with _running(compiler, source, step.uniform_size) as process:
        comparison = _Comparison(step, process, agreement, spec.meta.action_names)
        with playing(spec), evaluator.playing(loaded.policy, 0, comparison.watch) as (_, waves):
            for _ in waves:
                agreement.episodes += 1
                if evaluator.steps >= _ENOUGH_STEPS:
                    break
    return agreement


def _compile(compiler: list[str], sources: list[Path]) -> Path:
    program = sources[0].with_suffix(".exe")
    command = [*compiler, "-std=c99", "-O1", *map(str, sources), "-o", str(program), "-lm"]
    subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    return program


@contextmanager
def _running(compiler: list[str], source: Path, uniform_size: int) -> Iterator[subprocess.Popen[bytes]]:
    names = Names(source.stem)
    main = source.with_name(f"{names.stem}_main.c")
    sampling = {"uniform_size": uniform_size, "last_arguments": "uniform, action" if uniform_size else "action"}
    main.write_text(_MAIN.format(stem=names.stem, prefix=names.prefix, macro=names.macro, **sampling))
    try:
        program = _compile(compiler, [main, source])
    except subprocess.CalledProcessError as error:
        raise RunError(f"{compiler[0]} could not compile the C file: {error.stderr.strip()[:500]}") from error
    process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        yield process
    finally:
        process.kill()  # a process that the environment forked may hold its input open
        process.communicate()


class _Scores(TorchFunctionMode):
    """Keeps the scores among which each discrete choice is made."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.argmax, Tensor.argmax) and args:
            self.seen.append(args[0])
        return func(*args, **(kwargs or {}))


class _Comparison:
    """Gives the policy and the C function the same observations and random numbers. Each has its own state."""

    def __init__(
        self,
        step: PolicyStep,
        process: subprocess.Popen[bytes],
        agreement: Agreement,
        action_names: Sequence[str],
    ) -> None:
        algorithm = step.algorithm
        self.spaces = step.spaces
        self.process = process
        self.agreement = agreement
        self.names = action_columns(self.spaces.action, action_names)
        self.actor = Actor(algorithm, self.spaces, algorithm.initial_state(self.spaces.agents), None)
        self.states = np.zeros((self.spaces.agents, step.state_size), np.float32)
        self.uniform_size = step.uniform_size
        self.rng = np.random.default_rng(0)
        self.steps = 0  # in this episode

    def watch(self, envs: VecEnv, played: Played) -> None:
        if played.ended or played.cut:
            return
        self.steps = 0 if played.actions is None else self.steps + 1
        rows = [0]
        is_present = [True]
        if envs.spaces.multi_agent and self.spaces.multi_agent:
            rows = [envs.spaces.multi_agent.agents.index(agent) for agent in self.spaces.multi_agent.agents]
            observations = envs.observations()
            is_present = [observations[row] is not None for row in rows]
        frames = envs.frames()[rows, : self.spaces.obs.frame_size]
        if not np.isfinite(frames).all():  # which the evaluator is about to report
            return
        with np.errstate(over="ignore"):
            frames = frames.astype(np.float32)
        masks = envs.buffers.mask[rows, : self.spaces.action.mask_size]
        first = envs.first()[rows]
        uniform = self.rng.random(self.uniform_size, np.float32)

        scores = self._call_policy(frames, first, masks, uniform)
        self.states[first] = 0
        for row in np.flatnonzero(is_present).tolist():
            action = self._call_c(frames[row], self.states[row], masks[row], uniform)
            for position, value in zip(self.names, action.tolist(), strict=True):
                self._compare(row, position, value, scores)
            self.agreement.actions += 1

    def _call_policy(
        self, frames: np.ndarray, first: np.ndarray, masks: np.ndarray, uniform: np.ndarray
    ) -> list[Tensor]:
        """Has the actor act, and returns the scores among which it made each discrete choice."""
        with _Scores() as scores, GivenDraws(torch.from_numpy(uniform), self.actor.rows) as draws:
            self.actor.generator = draws.generator if self.uniform_size else None
            self.actor(frames, first, masks)
        if self.uniform_size:  # SAC goes on to draw an action for its warm-up
            return scores.seen[: len(self.spaces.action.choices)]
        return scores.seen

    def _call_c(self, frame: np.ndarray, state: np.ndarray, mask: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Returns the C function's action, and updates `state`."""
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(frame.tobytes() + state.tobytes() + mask.tobytes() + uniform.tobytes())
            self.process.stdin.flush()
        size = self.spaces.action.size
        length = size * state.itemsize + state.nbytes
        reply = self.process.stdout.read(length)
        if len(reply) < length:
            raise RunError(f"the compiled C file crashed, with status {self.process.wait()}. Nothing was written.")
        numbers = np.frombuffer(reply, np.float32)
        state[:] = numbers[size:]
        return numbers[:size]

    def _compare(self, row: int, position: int, value: float, scores: list[Tensor]) -> None:
        space = self.spaces.action
        expected = float(self.actor.arrays.decoded[row].ravel()[position])
        if space.values and not space.has_words:
            value = space.number_for(value)
        if position < len(space.choices):
            is_near = value == expected or self._is_near_tie(row, position, value, scores)
            self.agreement.near_ties += value != expected
        else:
            centre, radius, low, high = (float(array[position]) for array in space.scaling)
            exact = min(max(centre + radius * float(self.actor.arrays.action[row, position]), low), high)
            allowance = _TOLERANCE * max(radius, abs(exact - centre)) + 2 * float(np.spacing(np.float32(abs(exact))))
            if "float" in action_dtype(space, position):
                self.agreement.difference = max(self.agreement.difference, abs(value - exact))
            else:
                allowance += 0.5
                self.agreement.near_ties += value != round(exact)
            is_near = abs(value - exact) <= allowance
        if not is_near:
            where = f"at step {self.steps:,} of episode {self.agreement.episodes}"
            values = f"{self.names[position]} is {value:.7g} in C and {expected:.7g} in Python"
            raise RunError(f"the C file and the policy take different actions: {where}, {values}. Nothing was written.")

    def _is_near_tie(self, row: int, position: int, value: float, scores: list[Tensor]) -> bool:
        """Returns whether the policy scored this choice as highly as its own, but for rounding."""
        space = self.spaces.action
        if [tuple(part.shape) for part in scores] != [(self.actor.rows, count) for count in space.choices]:
            return False  # a user's own way of choosing
        choice = value - space.low[position]
        if choice not in range(space.choices[position]):
            return False
        best = float(scores[position][row].max())
        return best - float(scores[position][row, int(choice)]) <= _NEAR_TIE * max(abs(best), 1)
