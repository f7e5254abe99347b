"""TorchArcNet: a body written as a list of torch.nn layers. Only sequential bodies are read."""

from typing import Any

import torch
from pydantic import Field
from torch import nn

from slm_lab.lib.errors import SpecError, match_name, suggest
from slm_lab.lib.keys import as_flag
from slm_lab.net.bodies import Body, Encoder
from slm_lab.net.cores import Core
from slm_lab.net.keys import NetKeys
from slm_lab.net.layers import BatchRenorm
from slm_lab.net.preprocess import InputShape

_LAYERS = {name: cls for name, cls in vars(nn).items() if isinstance(cls, type) and issubclass(cls, nn.Module)}
_MOST_LAYERS = 1_000
_RENORMS = ("LazyBatchRenorm1d", "BatchRenorm1d")


class ArcKeys(NetKeys, frozen=True):
    arc: dict[str, Any] = Field(
        description='The torch.nn layers of the network, as in `{"modules": {"body": {"Sequential": [{"LazyLinear": '
        '{"out_features": 64}}, {"ReLU": null}]}}}`. You can instead put them in a JSON or YAML file, and name the '
        "file in `arc_file`."
    )
    normalize: bool = Field(False, description="Divide pixels by 255.")

    @property
    def scales_pixels(self) -> bool:
        return self.normalize


class TorchArcNet(Body):
    """The layers up to a Flatten read each image; the rest read the result, with a critic's action beside it."""

    Keys = ArcKeys
    compilable = True

    def __init__(self, keys: ArcKeys, shape: InputShape, extra: int) -> None:
        super().__init__()
        rows = _sequence(keys.arc)
        cut = _count_image_layers([name for name, _ in rows], shape)
        towers = [_build(rows[:cut], image, 0)[0] for image in shape.images] if cut else []
        self.encoder: Encoder = Encoder(shape, towers)
        self.core = Core(self.encoder.width)
        self.trunk, output = _build(rows[cut:], (self.encoder.width + extra,), cut)
        if len(output) != 1:
            raise SpecError("arc", f"must end in a vector, not in shape {list(output)}")
        self.width = output[0]


def _count_image_layers(names: list[str], shape: InputShape) -> int:
    """Returns the number of layers up to and including the first Flatten after the last two-dimensional layer."""
    spatial = [i for i, name in enumerate(names) if name.lower().endswith("2d")]
    if not spatial:
        return 0
    if not shape.images:
        raise SpecError("arc", f"{names[spatial[0]]} needs an image, and the observations hold none")
    return next((i + 1 for i in range(spatial[-1], len(names)) if names[i].lower() == "flatten"), len(names))


def _sequence(arc: dict[str, Any]) -> list[tuple[str, Any]]:
    """Returns the name and the arguments of each layer."""
    modules = _part(arc, "modules")
    bodies = list(modules.values()) if isinstance(modules, dict) else []
    layers = _part(bodies[0], "Sequential") if len(bodies) == 1 else None
    nodes = _part(_part(arc, "graph"), "modules")
    if not isinstance(layers, list) or (isinstance(nodes, dict) and len(nodes) > 1):
        raise SpecError("arc", "must be one Sequential under `modules`. Write any other graph as file.py:Class.")
    if len(layers) > _MOST_LAYERS:
        raise SpecError("arc", f"has {len(layers):,} layers, and the limit is {_MOST_LAYERS:,}")
    rows = [{layer: None} if isinstance(layer, str) else layer for layer in layers]
    if not all(isinstance(row, dict) and len(row) == 1 for row in rows):
        raise SpecError("arc", "each layer should be {Name: arguments or null}")
    return [next(iter(row.items())) for row in rows]


def _part(block: Any, name: str) -> Any:
    return block.get(match_name(name, block)) if isinstance(block, dict) else None


@torch.no_grad()
def _build(rows: list[tuple[str, Any]], shape: tuple[int, ...], first: int) -> tuple[nn.Sequential, tuple[int, ...]]:
    """Returns the layers and their output's shape. An example passes through each, to give lazy layers their sizes."""
    layers = nn.Sequential()
    example = torch.zeros(2, *shape)
    for i, (name, arguments) in enumerate(rows, first):
        kind = match_name(name, [*_LAYERS, *_RENORMS])
        if kind is None:
            raise SpecError("arc", f"layer {i}: torch.nn has no '{name}'. {suggest(name, _LAYERS)}".strip())
        try:
            options = {key.lower(): _as_number(value) for key, value in (arguments or {}).items()}
            if kind in _RENORMS:
                options.pop("num_features", None)
            layer = BatchRenorm(example.shape[1], **options) if kind in _RENORMS else _LAYERS[kind](**options)
            example = layer.eval()(example)
        except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            cause = f"layer {i}, {kind}, on input of shape {list(example.shape[1:])}: {error}"
            raise SpecError("arc", cause) from error
        layers.append(layer)
    return layers, tuple(example.shape[1:])


def _as_number(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_number(item) for item in value]
    if as_flag(value) is not None:
        return as_flag(value)
    try:
        number = float(value)
    except (TypeError, ValueError):
        return value
    return int(number) if number.is_integer() else number
