"""Nets: an encoder, a core that may carry state, and a head. Also what trains them."""

from slm_lab.net.arc import TorchArcNet
from slm_lab.net.bodies import Body, ConvNet, DuelingConvNet, DuelingMLPNet, MLPNet, RecurrentNet
from slm_lab.net.keys import NetKeys

_BODIES = (MLPNet, ConvNet, DuelingMLPNet, DuelingConvNet, RecurrentNet, TorchArcNet)
NETS: dict[str, type[Body]] = {body.__name__: body for body in _BODIES}

__all__ = ["NETS", "Body", "NetKeys"]
