"""Nets: an encoder, a core that may carry state, and a head. Also what trains them."""

from slm_lab.net.arc import TorchArcNet
from slm_lab.net.bodies import Body, ConvNet, DuelingConvNet, DuelingMLPNet, MLPNet, RecurrentNet
from slm_lab.net.keys import NetKeys

NETS: dict[str, type[Body]] = {
    "MLPNet": MLPNet,
    "ConvNet": ConvNet,
    "DuelingMLPNet": DuelingMLPNet,
    "DuelingConvNet": DuelingConvNet,
    "RecurrentNet": RecurrentNet,
    "TorchArcNet": TorchArcNet,
}

__all__ = ["NETS", "Body", "NetKeys"]
