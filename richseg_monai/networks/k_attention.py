"""K-Attention (Rich-U-Net, Eq. 1 to 5)."""

import numpy as np
import torch
from torch import Tensor, nn


def kth_largest(scores: Tensor, k: int) -> Tensor:
    """The k-th largest value along the last axis, which is kept with length one."""
    scores = scores.detach()
    if scores.device.type != "cpu" or torch.jit.is_tracing() or torch.compiler.is_compiling():
        return scores.topk(k).values[..., -1:]
    # NumPy selects with SIMD instructions, many times faster than torch does on a CPU.
    position = scores.shape[-1] - k
    return torch.from_numpy(np.partition(scores.numpy(), position)[..., position, None])


class KAttention(nn.Module):
    """Self-attention in which each query keeps only its best keys. Maps (B, N, C) to (B, N, C).

    The caller adds the residual.

    Args:
        channels: C.
        num_heads: attention heads; must divide C.
        keep: k as a share of the N tokens. Keys that tie with the k-th are kept too.
        dropout: on the attention weights and on the output.
    """

    def __init__(self, channels: int, num_heads: int = 8, keep: float = 0.5, dropout: float = 0.0) -> None:
        super().__init__()
        if channels % num_heads:
            raise ValueError(f"num_heads must divide the {channels} channels, got {num_heads}.")
        if not 0 < keep <= 1:
            raise ValueError(f"keep is a share of the tokens, above 0 and at most 1, got {keep}.")
        self.num_heads = num_heads
        self.keep = keep
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.projection = nn.Linear(channels, channels)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        batch, count, channels = tokens.shape
        width = channels // self.num_heads
        query, key, value = self.qkv(tokens).reshape(batch, count, 3, self.num_heads, width).permute(2, 0, 3, 1, 4)
        # Scores stay in float32: in bfloat16 many would tie with the k-th.
        with torch.autocast(tokens.device.type, enabled=False):
            scores = (query.float() * width**-0.5) @ key.float().transpose(-1, -2)
            threshold = kth_largest(scores, max(1, int(self.keep * int(count))))
            # -1e30 acts as the -inf of Eq. 3, and this arithmetic is far faster than a masked fill.
            penalty = (threshold - scores.detach()).sign_().relu_()
            weights = torch.add(scores, penalty, alpha=-1e30).softmax(-1)
            mixed = self.dropout(weights) @ value.float()
        return self.dropout(self.projection(mixed.transpose(1, 2).flatten(2).to(value.dtype)))
