"""A net of your own."""

from math import prod

from pydantic import Field
from torch import nn

from slm_lab.extend import NetKeys


class ResidualNet(nn.Module):
    """Turns observations into features. The lab adds the heads that the algorithm needs."""

    class Keys(NetKeys, frozen=True):
        width: int = Field(32, gt=0, description="Units in each layer.")
        blocks: int = Field(2, ge=0, description="Residual blocks.")

    compilable = True

    def __init__(self, keys, shape):
        super().__init__()
        self.first = nn.Linear(prod(shape), keys.width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(keys.width), nn.Linear(keys.width, keys.width), nn.ReLU())
            for _ in range(keys.blocks)
        )

    def forward(self, obs):
        features = self.first(obs.flatten(1))
        for block in self.blocks:
            features = features + block(features)
        return features
