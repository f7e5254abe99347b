"""One step of collection, in two halves: before the environments step, and after.

Both work on memory that the environments, the actor and the rollout share: through NumPy, or through tensors where
they are compiled. A `TensorEnv`'s step can be compiled between them, and then one call collects many steps.
"""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from slm_lab.env.recorder import StepBuffers
from slm_lab.env.vec_env import VecEnv
from slm_lab.kernel import Compiler, Kernel
from slm_lab.kernel.program import Program
from slm_lab.lib.batch import Batch, staying
from slm_lab.policy.actor import Actor
from slm_lab.policy.edges import pushed

MOST_STEPS = 256  # at a time, so that a long rollout still shows progress and hears Ctrl-C


class Views(NamedTuple):
    """How a step reaches the host's arrays."""

    rows: Callable[[np.ndarray], Tensor]  # [T, ...], of which a step writes one
    present: Callable[[np.ndarray], Tensor]  # those of one step
    working: Callable[[np.ndarray], Any]  # the same, as tensors or arrays: whichever the actor's `held` are


class WholeSteps(Protocol):
    def repeat(self, count: int, watched: np.ndarray, stop_above: float | None, /) -> int: ...


class Fields:
    """Some of a rollout's fields [T, B, ...], each with the array [B, ...] that holds its present row."""

    def __init__(
        self,
        views: Views,
        rollout: Batch[np.ndarray],
        rows: dict[str, np.ndarray],
        extras: Mapping[str, np.ndarray] = {},
    ) -> None:
        pairs = [(getattr(rollout, name), row) for name, row in rows.items()]
        pairs += [(rollout.extras[name], row) for name, row in extras.items()]
        self.arrays = [(field, row) for field, row in pairs if field.size]
        self.tensors = [(views.rows(field), views.present(row)) for field, row in self.arrays]


class RolloutWriter:
    def __init__(self, envs: VecEnv, actor: Actor, rollout: Batch[np.ndarray], compiler: Compiler) -> None:
        self.envs = envs
        self.actor = actor
        self.rollout = rollout
        self.compiler = compiler
        self.compiled = compiler.enabled
        self.row = np.zeros(1, np.int64)  # the next to fill
        self.suspect = np.zeros(1, np.float32)  # NaN once a compiled step has stored a number that is not finite
        self._is_stacked = envs.spaces.obs.stack > 1
        self._is_masked = envs.spaces.action.masked
        self._idles = envs.spaces.traits.idles
        next_obs = np.zeros_like(actor.arrays.obs) if self._is_stacked else envs.buffers.next_frame
        real = np.ones_like(envs.buffers.idle)

        views = self._views()
        held = actor.arrays._asdict()
        self._seen = Fields(views, rollout, {name: held[name] for name in ("obs", "mask", "first", "state")})
        self._chosen = Fields(views, rollout, {name: held[name] for name in ("action", "log_prob")})
        outcome = {name: getattr(envs.buffers, name) for name in ("reward", "next_mask", "terminated", "truncated")}
        outcome["next_obs"] = next_obs
        if self._idles:
            outcome["weight"] = real
        self._outcome = Fields(views, rollout, outcome, envs.info)

        view = views.working
        self._buffers: Any = StepBuffers._make(map(view, envs.buffers))
        self._next_obs = view(next_obs)
        self._real = view(real)
        self._row = view(self.row)
        self._suspect = view(self.suspect)
        self._before = Kernel(self.before, compiler, name=f"{type(actor.policy).__name__}.act")
        self._after = Kernel(self.after, compiler, name="Storing a step")
        self._after_program: Program | None = None
        self._whole_program: Program | None = None
        self._eager_halves = (_uncompiled(self.before), _uncompiled(self.after))
        if envs.tensor:
            self.measured = np.zeros((len(rollout.reward), *envs.tensor.measured.shape))
            self.ended = np.zeros((), np.float32)  # episodes, since it was last zeroed
            self._measured = views.rows(self.measured)
            self._ended = views.present(self.ended)
            self._whole = Kernel(self._whole_step, compiler, name=f"A rollout of {envs.tensor.name}")

    def renewed(self) -> "RolloutWriter":
        """Returns a writer that has frozen none of the environments' Python values yet."""
        return RolloutWriter(self.envs, self.actor, self.rollout, self.compiler)

    def before(self) -> None:
        """Stores what the actor sees and what it chooses."""
        if self._is_masked:
            self.actor.held.mask[:] = self._buffers.mask
        self._store(self._seen)
        self.actor.act()
        self._store(self._chosen)

    def after(self) -> None:
        """Stores what the step led to, and shows it to the actor."""
        buffers = self._buffers
        if self._is_stacked:
            self._next_obs[:] = pushed(self.actor.held.obs, buffers.next_frame)
        if self._idles:
            self._real[:] = ~buffers.idle
        self._store(self._outcome)
        self.actor.held.first[:] = buffers.terminated | buffers.truncated
        self.actor.see(self._next_obs, buffers.frame)
        self._row += 1

    def halves(self, row: int) -> tuple[Any, Any]:
        """Returns `before` and `after` as programs that go on from a row: compiled, if they can be."""
        self.row[0] = row  # before any trace, which stores a row too
        if self.compiled:
            self._after_program = self._after_program or self._after.prepared("step")
            before = self._before.prepared("step")
            if before and self._after_program:
                return before, self._after_program
            self.compiled = False
        return self._eager_halves

    def whole_steps(self, row: int) -> WholeSteps | None:
        """Returns a program of whole steps that goes on from a row, if the environments' step can be compiled too."""
        if not (self.compiled and self.envs.tensor):
            return None
        self.row[0] = row
        self.ended[...] = 0
        if self._whole_program is None or self._whole_program.is_stale():
            with self.envs.switches:
                self._whole_program = self._whole.prepared("repeat")
                if self._whole_program:  # a hook may have switched on code that no earlier check ran
                    self.envs.tensor.check_purity()
            if self._whole_program and self._whole_program.obstacles:
                calls = ", ".join(dict.fromkeys(self._whole_program.obstacles))
                self.compiler.notice(f"{self._whole.name} goes back to Python at each step, for {calls}.")
        return self._whole_program

    def _views(self) -> Views:
        return Views(staying, staying, staying if self.compiler.enabled else np.asarray)

    def _whole_step(self) -> None:
        tensor_env = self.envs.tensor
        self.before()
        over = tensor_env.advance(self.actor.tensors.decoded.to(tensor_env.action_dtype, copy=True))
        self._measured.index_copy_(0, self._row, tensor_env.measured[None])
        self.after()
        self._ended.add_(over.sum())

    def _store(self, fields: Fields) -> None:
        if not self.compiled:
            row = self.row.item()
            for array, values in fields.arrays:
                array[row] = values
            return
        for field, tensor in fields.tensors:
            tensor = tensor.to(field.dtype).reshape(1, *field.shape[1:])
            field.index_copy_(0, self._row, tensor)
            if field.is_floating_point():
                self._suspect.add_((tensor * 0).sum(-1).sum())


def _uncompiled(function: Callable[[], None]) -> SimpleNamespace:
    """Returns a function in the form of a compiled program."""
    return SimpleNamespace(begin=lambda: None, step=function, end=lambda: None)
