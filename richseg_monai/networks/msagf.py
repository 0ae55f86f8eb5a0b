"""Multi-scale adaptive gated fusion (Rich-U-Net, Eq. 11 to 14)."""

import torch
from torch import Tensor, nn

from .blocks import depthwise_norm


class MSAGF(nn.Module):
    """Weighs a decoder map by channel and its skip by position, then adds them. All are (B, C, H, W)."""

    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        hidden = max(1, channels // reduction)
        self.channel_gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1)
        )
        self.spatial_gate = depthwise_norm(channels)

    def forward(self, decoded: Tensor, skip: Tensor) -> Tensor:
        context = decoded + skip
        return torch.addcmul(decoded * self.channel_gate(context).sigmoid(), skip, self.spatial_gate(context).sigmoid())
