"""What the algorithms that learn a whole distribution of returns share."""

from torch import Tensor

from slm_lab.algorithm.base import Algorithm
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import changed


def of_action(outputs: Tensor, actions: Tensor) -> Tensor:
    """[T, B, A, N] to [T, B, N]."""
    return outputs.gather(-2, actions[..., None, None].expand(*actions.shape, 1, outputs.shape[-1])).squeeze(-2)


def shifted(returns: Tensor, batch: Batch[Tensor], discount: Tensor) -> Tensor:
    """Possible returns [..., N] from the next state, as returns from this one."""
    return batch.reward[..., None] + (discount * ~batch.terminated)[..., None] * returns


def refuse_loss_spec(algorithm: Algorithm) -> None:
    if changed(algorithm.setup.net.keys, "loss_spec"):
        cause = f"{algorithm.keys.name} has its own loss, on distributions"
        raise SpecError("agent.net.loss_spec", f"{cause}. Remove this key.")
