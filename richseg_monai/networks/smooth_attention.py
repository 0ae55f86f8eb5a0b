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


def tiled(lines: Tensor) -> Tensor:
    """(N, L, C) to (N, L, L·C), each row repeated L times.

    Products with such long rows vectorise far better than a broadcast over a few channels, and a matrix product
    writes them several times faster than `repeat` does.
    """
    return lines @ torch.eye(lines.shape[2], dtype=lines.dtype, device=lines.device).repeat(1, lines.shape[1])


def score_maps(query: Tensor, key: Tensor) -> Tensor:
    """qᵀk with one channel a head: two (N, L, heads) to (N, heads, L keys, L queries), stored channels-last."""
    count, length, heads = query.shape
    scores = tiled(key) * query.reshape(count, 1, length * heads)
    return scores.reshape(count, length, length, heads).permute(0, 3, 1, 2)


def alternating(lines: Tensor) -> Tensor:
    """+1 and -1 in turn along the lines, (L, 1)."""
    return (1 - torch.arange(lines.shape[1], device=lines.device) % 2 * 2).to(lines.dtype)[:, None]


def checkerboard_noise(query: Tensor) -> Tensor:
    """What position blurring puts in its two copies: noise on complementary checkerboards, (1, 2·heads, L, L).

    One draw serves all lines of a step: drawing for each would take longer than the convolutions.
    """
    signs, heads = alternating(query), query.shape[2]
    even = (signs * signs.T > 0).expand(1, heads, -1, -1)
    boards = torch.cat([even, ~even], 1)
    return torch.randn(boards.shape, dtype=query.dtype, device=query.device) * boards


def attend(scores: Tensor, value: Tensor) -> Tensor:
    """Eq. 4: a softmax over the keys weighs the values, (N, L, 2·heads), in which head h owns h and heads + h."""
    count, heads, length = scores.shape[:3]
    weights = scores.permute(0, 2, 3, 1).reshape(count, length, length * heads).softmax(1)
    mixed = [(weights * tiled(part)).sum(1).reshape(count, length, heads) for part in value.chunk(2, -1)]
    return torch.cat(mixed, -1)


class ScoreNetwork(nn.Module):
    """Conv of Eq. 3: a two-level U-Net on the score maps. Stage 3's scores join its lower level.

    With position blurring, its input is the score maps S and two copies of them, in which the even and the odd
    squares of a checkerboard are replaced by noise in training, and by the noise's mean, zero, otherwise.
    """

    def __init__(self, heads: int, position_blurring: bool, plus: bool) -> None:
        super().__init__()
        self.position_blurring = position_blurring
        self.upper = nn.Conv2d(3 * heads if position_blurring else heads, heads, 3, padding=1)
        self.down = nn.Conv2d(heads, 2 * heads, 2, stride=2)
        self.join = nn.Conv2d(heads, 2 * heads, 1, bias=False) if plus else None
        self.lower = nn.Conv2d(2 * heads, heads, 3, padding=1, bias=False)

    def upper_level(self, query: Tensor, key: Tensor) -> Tensor:
        if not self.position_blurring:
            return self.upper(score_maps(query, key))
        # The copies are (S - S') / 2 and (S + S') / 2, where S' is S with a checkerboard of signs and so also has
        # rank one. The convolution is linear, so it can take S and S' instead, and the noise by itself.
        signs = alternating(query)
        maps = score_maps(torch.cat([query, query * signs], -1), torch.cat([key, key * signs], -1))
        whole, first, second = self.upper.weight.chunk(3, 1)
        weight = torch.cat([whole + (first + second) / 2, (second - first) / 2], 1)
        upper = F.conv2d(maps, weight, self.upper.bias, padding=1)
        if self.training:
            noise = checkerboard_noise(query).contiguous(memory_format=torch.channels_last)
            upper = upper + F.conv2d(noise, torch.cat([first, second], 1), padding=1)
        return upper

    def forward(self, query: Tensor, key: Tensor, deeper: Tensor | None) -> Tensor:
        count, length, heads = query.shape
        upper = self.upper_level(query, key)
        lower = self.down(upper.relu())
        if self.join is not None:
            lower = lower + self.join(deeper)
        # Nearest-neighbour upsampling: the convolution writes each pixel twice, and the sum uses each row twice.
        lower = F.conv2d(lower.relu_(), self.lower.weight.repeat(2, 1, 1, 1), padding=1)
        rows = (part.permute(0, 2, 3, 1).reshape(count, length // 2, -1, length * heads) for part in (upper, lower))
        return torch.add(*rows).reshape(count, length, length, heads).permute(0, 3, 1, 2)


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
        self.score_network = ScoreNetwork(heads, position_blurring, bool(deeper_channels)) if conv else None

    def deeper_scores(self, deeper: Tensor | None) -> Tensor | None:
        """Plus: stage 3 has half the columns, so each of its score maps serves two of ours."""
        if self.deeper_qk is None:
            return None
        projected = F.interpolate(self.deeper_qk(deeper), scale_factor=(1.0, 2.0))
        return score_maps(*to_lines(projected, self.strips).chunk(2, -1))

    def smooth(self, query: Tensor, key: Tensor, deeper: Tensor | None) -> Tensor:
        if self.score_network is not None:
            return self.score_network(query, key, deeper)
        scores = score_maps(query, key)
        if self.position_blurring:  # Without Conv the maps and their copies are summed, as Eq. 5 writes it.
            scores = 2 * scores + (torch.add(*checkerboard_noise(query).chunk(2, 1)) if self.training else 0)
        return scores if deeper is None else scores + F.interpolate(deeper, scale_factor=2.0)

    def forward(self, features: Tensor, deeper: Tensor | None = None) -> Tensor:
        lines = to_lines(self.qkv(features), self.strips)
        query, key, value = lines.split([self.heads, self.heads, 2 * self.heads], -1)
        mixed = attend(self.smooth(query, key, self.deeper_scores(deeper)), value)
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
