"""The keys that every net has, whatever its layers."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, model_validator

from slm_lab.lib.keys import Count, Fraction, Keys, Widths
from slm_lab.net.layers import Activation, Initialiser
from slm_lab.net.losses import LossKeys
from slm_lab.net.lr_schedule import LrSchedule
from slm_lab.net.preprocess import InputShape
from slm_lab.net.rules import OptimKeys


class NetKeys(Keys, frozen=True):
    type: str = Field(description="The kind of net, or `file.py:Class` for your own.")
    hid_layers_activation: Activation = Field(
        "ReLU", description="Follows each hidden layer. Default Tanh for policy gradients and SARSA, without images."
    )
    out_layer_activation: Activation | None = Field(None, description="Follows the output layer.")
    init_fn: Initialiser | None = Field(
        None,
        description="Sets all weights, with the activation's gain, and zeroes biases. Null is PyTorch's default. "
        "Policy gradients have `orthogonal_`.",
    )
    head_gain: PositiveFloat = Field(
        1.0, description="Multiplies the first weights of a policy's output layer. Default 0.01 for policy gradients."
    )
    clip_grad_val: PositiveFloat | None = Field(
        None,
        description="Cap on the L2 norm of each net's gradient. Default 0.5 for policy gradients, 40 for A3C and 10 "
        "for PQN.",
    )
    loss_spec: LossKeys = Field(LossKeys(), description="The loss of state and action values.")
    optim_spec: OptimKeys = Field(OptimKeys(), description="The optimiser.")
    lr_scheduler_spec: LrSchedule | None = Field(
        None,
        description="How the learning rate changes. Null keeps it constant. Default: `LinearToMin`, to 5% at the end "
        "of the run.",
    )
    gpu: bool | Literal["auto"] = Field(
        "auto", description="True uses a GPU if there is one, and `auto` if it should be faster."
    )

    # Only some algorithms read the keys below; each names them in its `net_keys`.
    shared: bool = Field(False, description="One body and optimiser for the actor and the critic.")
    log_std_init: float | None = Field(
        None,
        description="Starting log deviation of continuous actions, which then does not depend on the state. Default "
        "-0.6 for policy gradients, and 0 for BC and IQL.",
    )
    update_type: Literal["replace", "polyak"] = Field(
        "replace",
        description="How target nets follow online nets. Default `polyak`, unless `update_frequency` is set and "
        "`polyak_coef` is not.",
    )
    update_frequency: Count = Field(1, description="Frames between `replace` updates.")
    polyak_coef: Fraction = Field(
        0.005,
        description="The online net's share in each `polyak` update. Default 0.02 for SAC, TD3 and their relatives, "
        "and 0.001 for the DQN family on large images.",
    )
    polyak_frequency: Count = Field(1, description="Frames between `polyak` updates.")
    dueling: bool = Field(False, description="Action values are a state value plus centred advantages.")
    stream_hid_layers: Widths = Field(
        (), description="Hidden layers that the state value and the advantages each have to themselves."
    )
    noisy: bool = Field(False, description="Explore through learned noise in the weights (Fortunato et al. 2018).")
    noisy_sigma: PositiveFloat = Field(0.5, description="The starting scale of that noise.")

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        empty_items: list[Any] = [("loss_spec", None), ("optim_spec", None), ("lr_scheduler_spec", {})]
        return dict(item for item in block.items() if item not in empty_items)

    @classmethod
    def defaults(cls, shape: InputShape) -> dict[str, Any]:
        """Returns the defaults that depend on the shape of the observations."""
        return {}

    @property
    def scales_pixels(self) -> bool:
        return True


TARGET_KEYS = frozenset({"update_type", "update_frequency", "polyak_coef", "polyak_frequency"})
Q_HEAD_KEYS = frozenset({"dueling", "stream_hid_layers", "noisy", "noisy_sigma"})
OPTIONAL_KEYS = TARGET_KEYS | Q_HEAD_KEYS | {"shared", "log_std_init"}
