"""The five-stage U-Net under SAB-Net and Focus-UNet."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from .blocks import conv_norm_relu, require_2d


def two_convolutions(in_channels: int, channels: int) -> nn.Sequential:
    return nn.Sequential(conv_norm_relu(in_channels, channels), conv_norm_relu(channels, channels))


class UNetBackbone(nn.Module):
    """Holds the stages. A subclass's forward decides what happens between them and on the skips."""

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        require_2d(spatial_dims)
        if len(widths) != 5:
            raise ValueError(f"Five widths are needed, got {widths}.")
        self.pool = nn.MaxPool2d(2)
        self.down = nn.ModuleList(two_convolutions(*pair) for pair in pairwise([in_channels, *widths]))
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, stride=2) for narrow, wide in pairwise(widths))
        self.merge = nn.ModuleList(two_convolutions(2 * width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], out_channels, 1)

    def decode(self, features: Tensor, skips: Sequence[Tensor]) -> Tensor:
        for level in reversed(range(len(skips))):
            features = self.merge[level](torch.cat([skips[level], self.up[level](features)], 1))
        return self.head(features)
