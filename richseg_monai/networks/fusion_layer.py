"""The Fusion-Layer (Rich-U-Net, Eq. 6 to 9)."""

import torch
from torch import Tensor, nn

from .blocks import depthwise_norm, to_grid, to_tokens


class FusionLayer(nn.Module):
    """An LSTM over the tokens in raster order, a gate, and a depthwise convolution on the token grid.

    Maps (B, N, C) to (B, N, C). The caller adds the residual of Eq. 10.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, channels, batch_first=True)
        self.gate = nn.Linear(channels, channels)
        self.spatial = depthwise_norm(channels)

    def forward(self, tokens: Tensor, height: int) -> Tensor:
        # cuDNN's LSTM has no bfloat16 kernels, so on a GPU it stays in float32.
        with torch.autocast("cuda", enabled=False):
            hidden = self.lstm(tokens.to(self.lstm.get_parameter("weight_ih_l0").dtype))[0].to(tokens.dtype)
        gated = self.gate(hidden).sigmoid() * hidden
        return to_tokens(self.spatial(to_grid(gated, height)).relu())
