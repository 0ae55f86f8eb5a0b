"""The smooth attention branch (SAB-Net, Eq. 3 to 6).

Attention runs along one axis at a time. Each line of pixels, or each strip of one, has an L×L score map per head.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def to_lines(features: Tensor, strips: int) -> Tensor:
    """Inner cropping: (B, C, H, W) to (B·W·strips, H/strips, C), a row for each strip of each column."""
    return features.permute(0, 3, 2, 1).reshape(-1, features.shape[2] // strips, features.shape[1])


def from_lines(lines: Tensor, height: int, width: int) -> Tensor:
    return lines.reshape(-1, width, height, lines.shape[-1]).permute(0, 3, 2, 1)


def score_maps(query: Tensor, key: Tensor) -> Tensor:
    """qᵀk with one channel a head: two (N, L, heads) to (N, heads, L keys, L queries), stored channels-last."""
    # Repeating the key gives the product long contiguous rows, which vectorise far better than a broadcast.
    count, length, heads = query.shape
    scores = key.repeat(1, 1, length) * query.reshape(count, 1, length * heads)
    return scores.reshape(count, length, length, heads).permute(0, 3, 1, 2)


def blur_positions(scores: Tensor, noisy: bool) -> Tensor:
    """The score maps and two copies, with complementary checkerboards replaced by noise or by its mean, zero."""
    index = torch.arange(scores.shape[2], device=scores.device)
    board = ((index[:, None] + index) % 2).to(scores.dtype)
    kept = torch.stack([torch.ones_like(board), board, 1 - board], -1).repeat_interleave(scores.shape[1], -1)
    copies = torch.cat([scores.permute(0, 2, 3, 1)] * 3, -1).mul_(kept)
    if noisy:
        # One draw serves all lines of a step: drawing for each would take longer than the convolutions.
        copies.add_(torch.randn_like(kept) * (1 - kept))
    return copies.permute(0, 3, 1, 2)


def attend(scores: Tensor, value: Tensor) -> Tensor:
    """Eq. 4: a softmax over the keys weighs the values, (N, L, 2·heads), in which head h owns h and heads + h."""
    count, heads, length = scores.shape[:3]
    weights = scores.permute(0, 2, 3, 1).reshape(count, length, length * heads).softmax(1)
    mixed = [(weights * part.repeat(1, 1, length)).sum(1).reshape(count, length, heads) for part in value.chunk(2, -1)]
    return torch.cat(mixed, -1)


class ScoreNetwork(nn.Module):
    """Conv of Eq. 3: a two-level U-Net from score maps to score maps. Stage 3's scores join its lower level."""

    def __init__(self, in_channels: int, heads: int, plus: bool) -> None:
        super().__init__()
        self.upper = nn.Conv2d(in_channels, heads, 3, padding=1)
        self.down = nn.Conv2d(heads, 2 * heads, 2, stride=2)
        self.join = nn.Conv2d(heads, 2 * heads, 1, bias=False) if plus else None
        self.lower = nn.Conv2d(2 * heads, heads, 3, padding=1, bias=False)

    def forward(self, scores: Tensor, deeper: Tensor | None) -> Tensor:
        upper = self.upper(scores)
        lower = self.down(upper.relu())
        if self.join is not None:
            lower = lower + self.join(deeper)
        return upper + F.interpolate(self.lower(lower.relu_()), scale_factor=2.0)


class AxialAttention(nn.Module):
    """Attention along the height of (B, 2·heads, H, W), with one channel a head for q and k, and two for v."""

    def __init__(self, heads: int, conv: bool, position_blurring: bool, strips: int, deeper_channels: int) -> None:
        super().__init__()
        self.heads = heads
        self.position_blurring = position_blurring
        self.strips = strips
        self.qkv = nn.Sequential(nn.Conv2d(2 * heads, 4 * heads, 1, bias=False), nn.BatchNorm2d(4 * heads))
        self.deeper_qk = None
        if deeper_channels:
            self.deeper_qk = nn.Sequential(
                nn.Conv2d(deeper_channels, 2 * heads, 1, bias=False), nn.BatchNorm2d(2 * heads)
            )
        copies = 3 if position_blurring else 1
        self.score_network = ScoreNetwork(copies * heads, heads, bool(deeper_channels)) if conv else None

    def deeper_scores(self, deeper: Tensor | None) -> Tensor | None:
        """Plus: stage 3 has half the columns, so each of its score maps serves two of ours."""
        if self.deeper_qk is None:
            return None
        projected = F.interpolate(self.deeper_qk(deeper), scale_factor=(1.0, 2.0))
        return score_maps(*to_lines(projected, self.strips).chunk(2, -1))

    def smooth(self, scores: Tensor, deeper: Tensor | None) -> Tensor:
        if self.position_blurring:
            scores = blur_positions(scores, self.training)
        if self.score_network is not None:
            return self.score_network(scores, deeper)
        # Without Conv the copies are summed, as Eq. 5 writes it.
        scores = torch.stack(scores.split(self.heads, 1)).sum(0) if self.position_blurring else scores
        return scores if deeper is None else scores + F.interpolate(deeper, scale_factor=2.0)

    def forward(self, features: Tensor, deeper: Tensor | None = None) -> Tensor:
        lines = to_lines(self.qkv(features), self.strips)
        query, key, value = lines.split([self.heads, self.heads, 2 * self.heads], -1)
        mixed = attend(self.smooth(score_maps(query, key), self.deeper_scores(deeper)), value)
        return from_lines(mixed, features.shape[2], features.shape[3])


class SmoothAttentionBranch(nn.Module):
    """Attention along the height, then the width, added to its input (B, channels, H, W).

    `deeper` is (B, deeper_channels, H/2, W/2), and is needed unless deeper_channels is 0.
    H and W must be multiples of twice the strips.
    """

    def __init__(
        self, channels: int, heads: int, conv: bool, position_blurring: bool, strips: int, deeper_channels: int = 0
    ) -> None:
        super().__init__()
        self.narrow = nn.Sequential(
            nn.Conv2d(channels, 2 * heads, 1, bias=False), nn.BatchNorm2d(2 * heads), nn.ReLU(inplace=True)
        )
        self.along_height = AxialAttention(heads, conv, position_blurring, strips, deeper_channels)
        self.along_width = AxialAttention(heads, conv, position_blurring, strips, deeper_channels)
        self.widen = nn.Sequential(nn.Conv2d(2 * heads, channels, 1, bias=False), nn.BatchNorm2d(channels))

    def forward(self, features: Tensor, deeper: Tensor | None = None) -> Tensor:
        attended = self.along_height(self.narrow(features), deeper)
        attended = self.along_width(attended.transpose(2, 3), None if deeper is None else deeper.transpose(2, 3))
        return (features + self.widen(attended.transpose(2, 3))).relu()
