"""Collecting from a `TensorEnv` on a GPU, where acting, stepping and storing need nothing of the host."""

from collections.abc import Callable
from typing import Self

import numpy as np
from torch import Tensor

from slm_lab.env.vec_env import VecEnv
from slm_lab.kernel import Compiler, GraphCompiler
from slm_lab.lib.batch import Batch
from slm_lab.lib.mirror import Mirror
from slm_lab.policy.actor import Actor
from slm_lab.session.rollout import MOST_STEPS, Fields, RolloutWriter, Views


class GpuRolloutWriter(RolloutWriter):
    """Runs the usual whole step on copies of its memory. Between calls of `repeat`, the host's arrays are up to date.

    With CUDA graphs a whole rollout is one graph, and one that is cut short is a graph for each step.
    """

    def __init__(self, envs: VecEnv, actor: Actor, rollout: Batch[np.ndarray], compiler: Compiler) -> None:
        self._present = Mirror(envs.tensor.mirror.device)
        self._rows = Mirror(self._present.device)
        super().__init__(envs, actor.working_on(self._present), rollout, compiler)
        self._length = min(len(rollout.reward), MOST_STEPS)
        self.renewed()

    def renewed(self) -> Self:
        """Drops its graphs, and keeps its memory on the GPU."""
        self._one_step = self._steps(1)
        self._all_steps = self._steps(self._length)
        self._must_check_purity = isinstance(self.compiler, GraphCompiler)
        return self

    def whole_steps(self, row: int) -> Self:
        self.row[0] = row
        self.ended[...] = 0
        return self

    def repeat(self, count: int, watched: np.ndarray, stop_above: float | None) -> int:
        """Makes `count` steps, or fewer once more than `stop_above` episodes have ended. Returns how many."""
        start = self.row.item()
        mirrors = (self._present, self.envs.tensor.mirror)
        for mirror in mirrors:
            mirror.upload()
        with self.envs.switches:
            self._run(count, stop_above)
        for mirror in mirrors:
            mirror.download()
        self._rows.download(slice(start, self.row.item()))
        return int(self.row.item() - start)

    def _run(self, count: int, stop_above: float | None) -> None:
        if count == self._length and stop_above is None and not self._must_check_purity:
            self._all_steps()
            return
        for _ in range(count):
            self._one_step()
            if self._must_check_purity:  # a hook may have switched on code that no earlier check ran
                self._must_check_purity = False
                self.envs.tensor.check_purity()
            if stop_above is not None and self._ended.item() > stop_above:
                return

    def _steps(self, count: int) -> Callable[[], None]:
        def steps() -> None:
            for _ in range(count):
                self._whole_step()

        steps.__qualname__ = self._whole.name
        return self.compiler(steps)

    def _views(self) -> Views:
        tensor_env = self.envs.tensor
        info = tensor_env.recorder.options.info.split(tensor_env.tensors.info)
        own = {id(array): tensor for array, tensor in zip(self.envs.buffers, tensor_env.tensors, strict=True)}
        own |= {id(self.envs.info[name]): tensor for name, tensor in info.items()}

        def present(array: np.ndarray) -> Tensor:
            return own[id(array)] if id(array) in own else self._present(array)

        return Views(self._rows, present, present)

    def _store(self, fields: Fields) -> None:
        for field, tensor in fields.tensors:
            field.index_copy_(0, self._row, tensor.to(field.dtype).reshape(1, *field.shape[1:]))
