"""Several epochs of minibatches over one rollout."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from slm_lab.algorithm.base import Algorithm, Round
from slm_lab.kernel import each
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch, to_windows

Extras = TypeVar("Extras", bound=tuple[Tensor, ...])
_WEIGHT = Batch._fields.index("weight")


class Split(NamedTuple):
    """How a rollout is divided."""

    window: int  # steps that are unrolled together
    windows: int  # in the rollout
    minibatches: int
    size: int  # windows in a minibatch


class Minibatches(Generic[Extras]):
    """Keeps a rollout in place, so that a compiled step can gather its own minibatch of at most `size` frames.

    Whole windows are shuffled, so that a recurrent net can unroll each from its stored state. Short windows and short
    minibatches are padded, so that all minibatches have one shape.
    """

    def __init__(self, algorithm: Algorithm, size: int, generator: torch.Generator | None = None) -> None:
        self.algorithm = algorithm
        self.generator = generator or algorithm.setup.generator
        self.size = size
        self.fields: list[Tensor] = []

    def keep(self, batch: Batch[Tensor], estimates: Extras) -> None:
        """Keeps a rollout, and a tuple of tensors [T, B, ...] that were computed for it."""
        fields = [field.detach().flatten(0, 1) for field in (*batch.arrays(), *estimates)]
        if not self.fields:
            self.fields = [torch.empty_like(field) for field in fields]
            self._empty_batch = batch.map(lambda field: None)
            self._make_extras: Any = getattr(estimates, "_make", tuple)
        for kept, field in zip(self.fields, fields, strict=True):
            kept.copy_(field)

    def shuffled(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields the arguments of `take` for each step of one epoch."""
        return zip(*self._epoch(), strict=True)

    def run_epoch(self, step: Callable[..., Any], stop_above: float | None = None) -> tuple[int, Any]:
        """Calls `step` with each of `shuffled`'s arguments, in one call if it is compiled.

        It ends early once a result is above `stop_above`. Returns the number of steps and the last result.
        """
        rows, real = self._epoch()
        if not len(rows):
            return 0, None
        return each(step, rows, real, stop_above=stop_above)

    def take(self, rows: Tensor, real: Tensor) -> tuple[Batch[Tensor], Extras]:
        """Returns the frames numbered `rows` [T, B], with weight 0 where they are not `real`."""
        fields = [field.index_select(0, rows.flatten()).unflatten(0, rows.shape) for field in self.fields]
        count = len(self._empty_batch.arrays())
        batch = self._empty_batch.like(fields[:count])
        return batch._replace(weight=batch.weight * real), self._make_extras(fields[count:])

    def work(self, epochs: int) -> Round:
        return Round(epochs * self.split.minibatches, self.split.size * self.split.window)

    @cached_property
    def split(self) -> Split:
        steps = self.algorithm.frequency
        window = min(max(net.body.window for net in self.algorithm.nets), steps)
        windows = ceil_div(steps, window) * self.algorithm.setup.num_envs
        minibatches = ceil_div(windows, max(self.size // window, 1))
        return Split(window, windows, minibatches, ceil_div(windows, minibatches))

    def _epoch(self) -> tuple[Tensor, Tensor]:
        """Returns the rows of each minibatch [N, T, B], and which of them are real."""
        setup = self.algorithm.setup
        rows, real = self._windows
        places, present = self._places
        if setup.spaces.multi_agent:  # where agents are away, fewer minibatches hold all that there is
            used = self.fields[_WEIGHT][rows].any(1).nonzero()[:, 0]
            rows = rows[used]
            real = real[used]
            places, present = self._deal(len(used), ceil_div(len(used), self.split.size))
        shuffle = torch.randperm(len(rows), generator=self.generator, device=setup.device)
        order = shuffle.index_select(0, places.flatten())
        if self.split.window == 1 and not setup.spaces.multi_agent:  # each row is its own window, and real
            return order.view(len(places), 1, -1), present

        def dealt(table: Tensor) -> Tensor:
            return table.index_select(0, order).view(*places.shape, self.split.window).mT

        return dealt(rows).contiguous(), (dealt(real) & present).contiguous()

    @cached_property
    def _windows(self) -> tuple[Tensor, Tensor]:
        """The rows of each window, and which of them are not padding."""
        steps = self.algorithm.frequency
        setup = self.algorithm.setup
        frames = torch.arange(steps * setup.num_envs, device=setup.device).view(steps, -1)
        rows = to_windows(frames, self.split.window).t()
        return rows, rows.diff(prepend=rows[:, :1] - 1) > 0

    @cached_property
    def _places(self) -> tuple[Tensor, Tensor]:
        return self._deal(self.split.windows, self.split.minibatches)

    def _deal(self, windows: int, minibatches: int) -> tuple[Tensor, Tensor]:
        """Returns each minibatch's places in a shuffle of the windows, and which of them are not padding."""
        size = self.split.size
        places = torch.arange(minibatches * size, device=self.algorithm.setup.device)
        places = places.view(size, minibatches).t().contiguous()
        return places % windows, (places < windows)[:, None]
