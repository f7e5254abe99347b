"""The kinds of net that a spec can name. Each lays out an encoder, a core and the hidden layers after it."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator
from torch import Tensor, nn

from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Repeats, Width, Widths, changed
from slm_lab.net.cores import Core, GRULayer, LSTMLayer, RecurrentCore
from slm_lab.net.keys import NetKeys
from slm_lab.net.layers import BatchRenorm, NoisyLinear, activation
from slm_lab.net.linear_cores import LRU, LinearCore, MinGRU
from slm_lab.net.preprocess import Inputs, InputShape, side_by_side
from slm_lab.net.transformer import Transformer

MOST_NUMBERS = 50_000_000  # in one observation, or in what a convolution makes of it
_Pixels = Annotated[int, Field(gt=0, le=4096)]
ConvRow = tuple[Width, _Pixels, _Pixels, Annotated[int, Field(ge=0, le=4096)], _Pixels]
ConvRows = Annotated[tuple[ConvRow, ...], Field(max_length=1_000)]
NATURE_LAYERS = ((32, 8, 4, 0, 1), (64, 4, 2, 0, 1), (64, 3, 1, 0, 1))


class Body(nn.Module):
    """`encoder` turns Inputs into features, `core` carries them through time, and `trunk` reads them.

    A body is made from (keys, shape, extra). `extra` more numbers, such as a critic's action, join at the trunk, so
    that one unroll serves many queries.
    """

    Keys: ClassVar[type[NetKeys]] = NetKeys
    compilable: ClassVar[bool] = False  # read from the class itself by `meta.compile: auto`, and never inherited
    encoder: nn.Module
    core: Core
    trunk: nn.Module
    width: int  # of the trunk's output
    window = 1  # steps that a gradient flows back through
    burn_in = 0


class DenseKeys(NetKeys, frozen=True):
    layer_norm: bool = Field(
        False,
        description="Apply layer normalisation before each dense layer's activation. Default: true for PQN, and for "
        "the critics of SAC, TD3 and most of their variants.",
    )


def linear(keys: NetKeys, inputs: int, outputs: int) -> nn.Linear:
    return NoisyLinear(inputs, outputs, keys.noisy_sigma) if keys.noisy else nn.Linear(inputs, outputs)


def dense_layers(keys: NetKeys, inputs: int, widths: Sequence[int], norm: Any = None) -> tuple[nn.Sequential, int]:
    """Returns hidden layers, each with a `norm(width)` if there is one, and the width of their output."""
    layers = nn.Sequential()
    for width in widths:
        layers.append(linear(keys, inputs, width))
        if norm:
            layers.append(norm(width))
        layers.append(activation(keys.hid_layers_activation))
        inputs = width
    return layers, inputs


@torch.no_grad()
def output_width(encoder: nn.Module, shape: InputShape) -> int:
    return encoder.eval()(shape.example()).shape[-1]


class Encoder(nn.Module):
    """A stack of layers for each image, or none, with the results and the vector side by side."""

    def __init__(self, shape: InputShape, towers: Sequence[nn.Module] = ()) -> None:
        super().__init__()
        self.towers = nn.ModuleList(towers)
        self.width = output_width(self, shape)

    def forward(self, inputs: Inputs) -> Tensor:
        if not self.towers:
            return inputs.flat()
        features = [tower(image).flatten(1) for tower, image in zip(self.towers, inputs.images, strict=True)]
        return side_by_side([*features, inputs.vector])


def conv_encoder(keys: NetKeys, shape: InputShape, rows: Sequence[ConvRow], batch_norm: bool = False) -> Encoder:
    if not rows:
        return Encoder(shape)
    if not shape.images:
        raise SpecError("conv_hid_layers", "the observations hold no image. Use MLPNet, or set env.image_layout.")
    towers = []
    for channels, *sides in shape.images:
        tower = nn.Sequential()
        for i, (outputs, kernel, stride, padding, dilation) in enumerate(rows):
            span = dilation * (kernel - 1) + 1
            if min(sides) + 2 * padding < span:
                raise SpecError("conv_hid_layers", f"layer {i} spans {span} pixels, but gets {sides[0]}x{sides[1]}")
            tower.append(nn.Conv2d(channels, outputs, kernel, stride, padding, dilation))
            tower.append(activation(keys.hid_layers_activation))
            if batch_norm and i > 0:
                tower.append(nn.BatchNorm2d(outputs))
            channels = outputs
            sides = [(side + 2 * padding - span) // stride + 1 for side in sides]
            size = channels * prod(sides)
            if size > MOST_NUMBERS:
                cause = f"layer {i} gives {size:,} numbers, and the limit is {MOST_NUMBERS:,}"
                raise SpecError("conv_hid_layers", cause)
        towers.append(tower)
    return Encoder(shape, towers)


def _fitting_layers(shape: InputShape) -> Sequence[ConvRow]:
    """Returns the Nature CNN (Mnih et al. 2015) where it fits, and smaller stacks for smaller images."""
    side = min((min(image[1:]) for image in shape.images), default=84)
    if side >= 36:
        return NATURE_LAYERS
    return ((16, 4, 2, 0, 1), (32, 3, 2, 0, 1)) if side >= 16 else ((16, 3, 1, int(side < 5), 1),)


class MLPKeys(DenseKeys, frozen=True):
    hid_layers: Widths = Field(
        (64, 64),
        description="The widths of the hidden layers. Default: [128, 128] for the DQN family. For SAC and TD3, the "
        "default grows with the size of the observation and the length of the run.",
    )
    batch_norm: bool = Field(False, description="Apply batch normalisation before each activation.")
    batch_renorm: bool = Field(
        False, description="Apply batch renormalisation to the input and before each activation."
    )


class MLPNet(Body):
    Keys = MLPKeys
    compilable = True

    def __init__(self, keys: MLPKeys, shape: InputShape, extra: int) -> None:
        super().__init__()
        norms = {nn.LayerNorm: keys.layer_norm, nn.BatchNorm1d: keys.batch_norm, BatchRenorm: keys.batch_renorm}
        chosen = [norm for norm, wanted in norms.items() if wanted]
        if len(chosen) > 1:
            raise SpecError("", "choose one of layer_norm, batch_norm and batch_renorm")
        self.encoder = Encoder(shape)
        self.core = Core(shape.size)
        layers, self.width = dense_layers(keys, shape.size + extra, keys.hid_layers, *chosen)
        self.trunk = layers.insert(0, BatchRenorm(shape.size + extra)) if keys.batch_renorm else layers


class ConvKeys(DenseKeys, frozen=True):
    conv_hid_layers: ConvRows = Field(
        NATURE_LAYERS,
        description="The convolutional layers, each as [channels, kernel, stride, padding, dilation]. Default: chosen "
        "to fit the size of the image.",
    )
    fc_hid_layers: Widths = Field((512,), description="The widths of the dense layers after the convolutions.")
    normalize: bool = Field(False, description="Divide pixels by 255.")
    batch_norm: bool = Field(
        True, description="Apply batch normalisation after the activation of each convolution except the first."
    )
    batch_renorm: bool = Field(False, description="Apply batch renormalisation before each dense layer's activation.")

    @classmethod
    def defaults(cls, shape: InputShape) -> dict[str, Any]:
        layers = _fitting_layers(shape)
        return {"conv_hid_layers": layers, "fc_hid_layers": (512,) if layers == NATURE_LAYERS else (128,)}

    @property
    def scales_pixels(self) -> bool:
        return self.normalize


class ConvNet(Body):
    Keys = ConvKeys
    compilable = True

    def __init__(self, keys: ConvKeys, shape: InputShape, extra: int) -> None:
        super().__init__()
        self.encoder: Encoder = conv_encoder(keys, shape, keys.conv_hid_layers, keys.batch_norm)
        self.core = Core(self.encoder.width)
        self.trunk, self.width = dense_layers(keys, self.encoder.width + extra, keys.fc_hid_layers, _trunk_norm(keys))


class DuelingMLPKeys(MLPKeys, frozen=True):
    @classmethod
    def defaults(cls, shape: InputShape) -> dict[str, Any]:
        return {"dueling": True}


class DuelingMLPNet(MLPNet):
    Keys = DuelingMLPKeys
    compilable = True


class DuelingConvKeys(ConvKeys, frozen=True):
    @classmethod
    def defaults(cls, shape: InputShape) -> dict[str, Any]:
        return super().defaults(shape) | {"dueling": True, "batch_norm": False}


class DuelingConvNet(ConvNet):
    Keys = DuelingConvKeys
    compilable = True


class RecurrentKeys(DenseKeys, frozen=True):
    conv_hid_layers: ConvRows = Field(
        (),
        description="The convolutional layers, as in ConvNet. Default: chosen to fit the size of the image, if there "
        "is one.",
    )
    fc_hid_layers: Widths = Field((64,), description="The widths of the dense layers before the recurrent layers.")
    cell_type: Literal["GRU", "LSTM", "minGRU", "LRU", "Transformer"] = Field(
        "GRU", description="The type of the recurrent layers."
    )
    rnn_hidden_size: Width = Field(64, description="The width of each recurrent layer.")
    rnn_num_layers: PositiveInt = Field(1, le=100, description="The number of stacked recurrent layers.")
    attention_window: PositiveInt = Field(
        16, le=4096, description="The number of earlier steps that each Transformer layer attends to."
    )
    attention_heads: PositiveInt = Field(
        4, le=1024, description="The number of attention heads in a Transformer. It must divide `rnn_hidden_size`."
    )
    head_hid_layers: Widths = Field(
        (),
        description="The widths of the dense layers after the recurrent layers. A critic that takes the action as an "
        "input gets at least one.",
    )
    batch_renorm: bool = Field(
        False, description="Apply batch renormalisation before each activation of `head_hid_layers`."
    )
    seq_len: Repeats = Field(
        16,
        description="The number of steps in a training sequence (truncated backpropagation through time). The "
        "recurrent state is still carried through the whole episode.",
    )
    burn_in: NonNegativeInt = Field(
        0,
        le=10**6,
        description="The number of extra steps that are read before a replayed sequence, to refresh its stored "
        "recurrent state.",
    )
    bidirectional: bool = Field(False, description="Must be false, because an acting policy cannot see future steps.")

    @field_validator("bidirectional")
    @classmethod
    def _forwards_only(cls, value: bool) -> bool:
        if value:
            raise ValueError(
                "an acting policy cannot see future steps, so the network cannot be bidirectional. Set it to false."
            )
        return value

    @classmethod
    def defaults(cls, shape: InputShape) -> dict[str, Any]:
        return {"conv_hid_layers": _fitting_layers(shape)} if shape.images else {}

    def make_core(self, inputs: int) -> Core:
        sizes = inputs, self.rnn_hidden_size, self.rnn_num_layers
        if self.cell_type == "Transformer":
            if self.rnn_hidden_size % self.attention_heads:
                raise SpecError("attention_heads", f"must divide rnn_hidden_size, which is {self.rnn_hidden_size}")
            return Transformer(*sizes, self.attention_heads, self.attention_window)
        for key in ("attention_window", "attention_heads"):
            if changed(self, key):
                raise SpecError(key, f"is only for a Transformer, but cell_type is {self.cell_type}")
        if self.cell_type in ("GRU", "LSTM"):
            return RecurrentCore(GRULayer if self.cell_type == "GRU" else LSTMLayer, *sizes)
        return LinearCore(MinGRU if self.cell_type == "minGRU" else LRU, *sizes)


class RecurrentNet(Body):
    Keys = RecurrentKeys
    compilable = True

    def __init__(self, keys: RecurrentKeys, shape: InputShape, extra: int) -> None:
        super().__init__()
        self.window = keys.seq_len
        self.burn_in = keys.burn_in
        convolutions = conv_encoder(keys, shape, keys.conv_hid_layers)
        quiet = keys.model_copy(update={"noisy": False})  # noise before the core would reach the stored state
        dense, width = dense_layers(quiet, convolutions.width, keys.fc_hid_layers, keys.layer_norm and nn.LayerNorm)
        self.encoder = nn.Sequential(convolutions, *dense)
        self.core = keys.make_core(width)
        least_widths = [keys.rnn_hidden_size] if extra or keys.batch_renorm else []
        widths = keys.head_hid_layers or least_widths
        self.trunk, self.width = dense_layers(keys, keys.rnn_hidden_size + extra, widths, _trunk_norm(keys))


def _trunk_norm(keys: ConvKeys | RecurrentKeys) -> type[nn.Module] | None:
    if keys.batch_renorm:
        return BatchRenorm
    return nn.LayerNorm if keys.layer_norm else None
