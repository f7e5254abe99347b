"""The features in which action values are linear: a Matérn kernel around some logged steps, by Nyström's method."""

import torch
from torch import Tensor

_MOST_CENTRES = 400
_STEPS_A_CENTRE = 6
_CANDIDATES = 4000  # steps from which the centres are drawn
_WIDTH = 3.0  # of the kernel, in the steps' own spread
_CONSTANT = 100.0  # so large that the ridge leaves it alone
_CLOSING = 24  # of the smoothest features, which an episode's last step has a second copy of
_LEAST_SHARE = 0.02  # that a direction keeps in a metric, since another policy's values may depend on it
_CHUNK = 2048  # steps at a time


class Features:
    """Maps observations and actions to features. Each input column is standardised, except columns of 0 and 1.

    The kernel measures distances after the standardised inputs are multiplied by the matrix `metric`.
    """

    def __init__(self, obs: Tensor, actions: Tensor, metric: Tensor | None = None) -> None:
        inputs = torch.cat([obs, actions], 1).double()
        deviation = inputs.std(0)
        is_flag = ((inputs == 0) | (inputs == 1)).all(0)
        self.mean = inputs.mean(0)
        self.unit = torch.where(is_flag | (deviation == 0), 1.0, deviation)
        self.metric = torch.eye(inputs.shape[1], dtype=torch.float64) if metric is None else metric
        points = self._points(obs, actions)
        self.width = _WIDTH * float(points.var(0).sum().sqrt()) or 1.0
        self.centres = _spread_out(points, min(max(len(points) // _STEPS_A_CENTRE, 2), _MOST_CENTRES))
        values, vectors = torch.linalg.eigh(self._kernel(self.centres))
        is_kept = values > 1e-11 * values.max()
        self.basis = vectors[:, is_kept] / values[is_kept].sqrt()  # the smoothest comes last

    def __call__(self, obs: Tensor, actions: Tensor, is_closing: Tensor) -> Tensor:
        """Returns the features [N, F]. A step that `is_closing` has no time left after it, and may pay otherwise."""
        smooth = torch.cat([self._kernel(chunk) @ self.basis for chunk in self._points(obs, actions).split(_CHUNK)])
        constant = torch.full_like(smooth[:, :1], _CONSTANT)
        closing = torch.cat([constant, smooth[:, -_CLOSING:]], 1) * is_closing[:, None]
        return torch.cat([constant, smooth, closing], 1)

    def closing_and_earlier(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the features if every step were closing, and if none were."""
        closing = self(obs, actions, torch.ones(len(obs)))
        earlier = closing.clone()
        earlier[:, 1 + self.basis.shape[1] :] = 0
        return closing, earlier

    def slopes(self, obs: Tensor, actions: Tensor, is_closing: Tensor, weights: Tensor) -> Tensor:
        """Returns the gradient of each step's features times its `weights` [N, F], by the standardised inputs."""
        count = self.basis.shape[1]
        smooth = weights[:, 1 : 1 + count].clone()
        smooth[:, -_CLOSING:] += weights[:, 2 + count :] * is_closing[:, None]
        points = self._points(obs, actions)
        pulls = (smooth @ self.basis.T) * torch.exp(-self._distances(points)) * 3 / self.width**2
        return (pulls @ self.centres - pulls.sum(1, keepdim=True) * points) @ self.metric.T

    def unexplained(self, features: Tensor) -> Tensor:
        """Returns the share of each step's kernel that its features miss. It nears 1 far from every centre."""
        return (1 - features[:, 1 : 1 + self.basis.shape[1]].square().sum(1)).clamp(min=0)

    def _points(self, obs: Tensor, actions: Tensor) -> Tensor:
        return ((torch.cat([obs, actions], 1).double() - self.mean) / self.unit) @ self.metric

    def _distances(self, points: Tensor) -> Tensor:
        return 3**0.5 * torch.cdist(points, self.centres) / self.width

    def _kernel(self, points: Tensor) -> Tensor:
        distances = self._distances(points)
        return (1 + distances) * torch.exp(-distances)


def metric_of(slopes: Tensor) -> Tensor:
    """Returns a metric that stretches the directions in which a function with these gradients [N, D] changes most.

    It is the root of their mean outer product, as in a recursive feature machine (Radhakrishnan et al. 2024).
    """
    values, vectors = torch.linalg.eigh(slopes.T @ slopes)
    shares = values.clamp(min=0) / values.mean().clamp(min=1e-300)
    return vectors * (shares + _LEAST_SHARE).sqrt()


def whitening(features: Tensor, ridge: float) -> Tensor:
    """Returns the matrix after which a ridge regression on these features [N, F] is one product."""
    gram = features.T @ features + ridge * torch.eye(features.shape[1])
    return torch.linalg.inv(torch.linalg.cholesky(gram)).T


def _spread_out(inputs: Tensor, count: int) -> Tensor:
    """Draws rows as k-means++ does, each the likelier the further it is from those before, so rare ones get a share."""
    generator = torch.Generator().manual_seed(0)
    inputs = inputs[torch.randperm(len(inputs), generator=generator)[:_CANDIDATES]]
    chosen = [inputs[0]]
    squares = (inputs - inputs[0]).square().sum(1)
    while len(chosen) < count and squares.sum() > 1e-9:
        chosen.append(inputs[int(torch.multinomial(squares, 1, generator=generator))])
        squares = squares.minimum((inputs - chosen[-1]).square().sum(1))
    return torch.stack(chosen)
