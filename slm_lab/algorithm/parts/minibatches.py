"""Several passes of minibatches over one rollout."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from slm_lab.algorithm.base import Algorithm
from slm_lab.kernel import each, in_turn
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.batch import Batch, to_windows

Beside = TypeVar("Beside", bound=tuple[Tensor, ...])
Split = tuple[int, int, int]  # the number of windows in a rollout, of minibatches, and of windows in each
_WEIGHT = Batch._fields.index("weight")


class Pass(Iterator[tuple[Tensor, Tensor]]):
    """The arguments of each step of one pass, which are held stacked."""

    def __init__(self, rows: Tensor, real: Tensor) -> None:
        self.rows, self.real = rows, real

    def __next__(self) -> tuple[Tensor, Tensor]:
        if not len(self.rows):
            raise StopIteration
        first, self.rows, self.real = (self.rows[0], self.real[0]), self.rows[1:], self.real[1:]
        return first


def take_steps(
    step: Callable[..., Any], minibatches: Iterable[tuple[Tensor, ...]], stop_above: float | None = None
) -> tuple[int, Any]:
    """The steps taken and the last one's result. A whole `Pass` of a compiled step is one call."""
    if isinstance(minibatches, Pass) and len(minibatches.rows):
        return each(step, minibatches.rows, minibatches.real, stop_above=stop_above)
    return in_turn(step, minibatches, stop_above)


class Minibatches(Generic[Beside]):
    """Keeps a rollout in place, so that a compiled step can gather its own minibatch of at most `size` frames.

    Whole windows are shuffled, so that a recurrent net can unroll each from its stored state. Short windows and short
    minibatches are padded, so that all minibatches have one shape.
    """

    def __init__(self, algorithm: Algorithm, size: int, next_obs: bool = True) -> None:
        self.algorithm, self.size, self.next_obs = algorithm, size, next_obs
        self.fields: list[Tensor] = []
        self._layout = cache(self._lay_out)

    def keep(self, batch: Batch[Tensor], estimates: Beside) -> None:
        """Keep a rollout, and a tuple of tensors [T, B, ...] that were computed for it."""
        batch = batch if self.next_obs else batch._replace(next_obs=batch.next_obs[..., :0])
        fields = [field.detach().flatten(0, 1) for field in (*batch.arrays(), *estimates)]
        if not self.fields:
            self.fields = [torch.empty_like(field) for field in fields]
            self._form = batch.map(lambda field: None)
            self._make_beside: Any = getattr(estimates, "_make", tuple)
        for kept, field in zip(self.fields, fields, strict=True):
            kept.copy_(field)

    def shuffled(self, window: int | None = None, split: Split | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """One pass: the arguments of `take` for each step."""
        setup, window = self.algorithm.setup, window or self.window
        rows, real, places, present = self._layout(window, split or self.split(window))
        if setup.spaces.team:  # where agents are away, fewer minibatches hold all that there is
            used = self.fields[_WEIGHT][rows].any(1).nonzero()[:, 0]
            rows, real, size = rows[used], real[used], places.shape[1]
            places, present = _deal(len(used), ceil_div(len(used), size), size, setup.device)
        shuffle = torch.randperm(len(rows), generator=setup.generator, device=setup.device)
        order = shuffle.index_select(0, places.flatten())

        def chosen(table: Tensor) -> Tensor:
            return table.index_select(0, order).view(*places.shape, -1).mT

        if window == 1 and not setup.spaces.team:  # each row is its own window, and real
            return Pass(order.view(len(places), 1, -1), present)
        return Pass(chosen(rows).contiguous(), (chosen(real) & present).contiguous())

    def take(self, rows: Tensor, real: Tensor) -> tuple[Batch[Tensor], Beside]:
        """The frames numbered `rows` [T, B], with weight 0 where they are not `real`."""
        fields = [field.index_select(0, rows.flatten()).unflatten(0, rows.shape) for field in self.fields]
        count = len(self._form.arrays())
        batch = self._form.like(fields[:count])
        return batch._replace(weight=batch.weight * real), self._make_beside(fields[count:])

    @property
    def window(self) -> int:
        return min(max(net.body.window for net in self.algorithm.nets), self.algorithm.frequency)

    def split(self, window: int | None = None) -> Split:
        window = window or self.window
        windows = ceil_div(self.algorithm.frequency, window) * self.algorithm.setup.num_envs
        count = ceil_div(windows, max(self.size // window, 1))
        return windows, count, ceil_div(windows, count)

    def _lay_out(self, window: int, split: Split) -> tuple[Tensor, ...]:
        """Each window's rows and which are real; each minibatch's places in a shuffle and which are real."""
        (windows, count, size), steps, setup = split, self.algorithm.frequency, self.algorithm.setup
        frames = torch.arange(steps * setup.num_envs, device=setup.device).view(steps, -1)
        rows = to_windows(frames, window).t()
        return rows, rows.diff(prepend=rows[:, :1] - 1) > 0, *_deal(windows, count, size, setup.device)


def _deal(windows: int, count: int, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    places = torch.arange(count * size, device=device).view(size, count).t().contiguous()
    return places % windows, (places < windows)[:, None]
