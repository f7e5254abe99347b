"""Nets: an encoder, a core that may carry state, and a head. Also what trains them."""

# ruff: noqa: F401
from slm_lab.net.arc import TorchArcNet
from slm_lab.net.bodies import Body, ConvNet, DuelingConvNet, DuelingMLPNet, MLPNet, RecurrentNet
from slm_lab.net.distributions import Categorical, Distribution, MultiCategorical, Normal, allowed, normal_like
from slm_lab.net.heads import FAMILIES, Branches, Family, Output, PolicyHead, QHead, QuantileHead, ValueHead
from slm_lab.net.keys import Q_HEAD_KEYS, TARGET_KEYS, NetKeys
from slm_lab.net.layers import Dropout, PixelNorm, initialise, insert_after, training, weight_noise
from slm_lab.net.net import Features, Net
from slm_lab.net.normalizer import Normalization, ObservationStatistics
from slm_lab.net.optimizer import Optimizer, descend, flatten
from slm_lab.net.preprocess import Preprocess

_BODIES = (MLPNet, ConvNet, DuelingMLPNet, DuelingConvNet, RecurrentNet, TorchArcNet)
NETS: dict[str, type[Body]] = {body.__name__: body for body in _BODIES}
