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
    type: str = Field(description="The name of a built-in network, or `file.py:Class` for your own.")
    hid_layers_activation: Activation = Field(
        "ReLU",
        description="The activation after each hidden layer. Default: Tanh for policy gradient algorithms and SARSA, "
        "unless the observations are images.",
    )
    out_layer_activation: Activation | None = Field(None, description="The activation after the output layer.")
    init_fn: Initialiser | None = Field(
        None,
        description="The torch.nn.init function for all weights. It uses the activation's gain, and biases are set to "
        "zero. Null keeps PyTorch's initialisation. Default: `orthogonal_` for policy gradient algorithms.",
    )
    head_gain: PositiveFloat = Field(
        1.0,
        description="A factor on the initial weights of the policy's output layer. Default: 0.01 for policy gradient "
        "algorithms.",
    )
    clip_grad_val: PositiveFloat | None = Field(
        None,
        description="The maximum L2 norm of each network's gradient. Default: 0.5 for policy gradient algorithms, 40 "
        "for A3C and 10 for PQN.",
    )
    loss_spec: LossKeys = Field(LossKeys(), description="The regression loss for state values and Q-values.")
    optim_spec: OptimKeys = Field(
        OptimKeys(), description="The optimiser and its settings, including the learning rate."
    )
    lr_scheduler_spec: LrSchedule | None = Field(
        None,
        description="The learning rate schedule. Null keeps the rate constant. Default: `LinearToMin`, which falls to "
        "5% of the initial rate at the end of the run.",
    )
    gpu: bool | Literal["auto"] = Field(
        "auto",
        description="Whether to train on a GPU. `true` uses a GPU if there is one. `auto` uses it only if the lab "
        "expects it to be faster than the CPU.",
    )

    # Only some algorithms read the keys below; each names them in its `net_keys`.
    shared: bool = Field(
        False,
        description="The actor and the critic share their hidden layers and one optimiser. Default: true for "
        "most actor-critics on images.",
    )
    log_std_init: float | None = Field(
        None,
        description="The initial log standard deviation of continuous actions. If it is set, the standard deviation "
        "is learned but does not depend on the state. Default: -0.6 for policy gradient algorithms, and 0 for BC and "
        "IQL.",
    )
    update_type: Literal["replace", "polyak"] = Field(
        "replace",
        description="How target networks are updated: `replace` copies the weights (a hard update), and `polyak` "
        "averages them (a soft update). Default: `polyak`, unless you set `update_frequency` without `polyak_coef`.",
    )
    update_frequency: Count = Field(
        1, description="The number of frames between `replace` updates of the target networks."
    )
    polyak_coef: Fraction = Field(
        0.005,
        description="The weight of the online network in each `polyak` update (tau). Default: 0.02 for SAC, TD3 and "
        "their variants, and 0.001 for the DQN family on large images.",
    )
    polyak_frequency: Count = Field(
        1, description="The number of frames between `polyak` updates of the target networks."
    )
    dueling: bool = Field(
        False, description="Use a dueling head, in which Q-values are a state value plus centred advantages."
    )
    stream_hid_layers: Widths = Field(
        (), description="The widths of the hidden layers in each of the two streams of a dueling head."
    )
    noisy: bool = Field(
        False,
        description="Use noisy layers, which explore through learned noise in the weights (Fortunato et al. 2018).",
    )
    noisy_sigma: PositiveFloat = Field(0.5, description="The initial scale of the noise in noisy layers.")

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
