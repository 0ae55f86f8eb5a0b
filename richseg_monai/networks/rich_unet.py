"""Rich-U-Net."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from .blocks import conv_norm_relu, crop_like, pad_to_multiple, require_2d, to_grid, to_tokens, upsample
from .encoders import ProjectedEncoder
from .fusion_layer import FusionLayer
from .k_attention import KAttention
from .msagf import MSAGF


class PlainEncoder(nn.Module):
    """The paper's: three stages of convolution and pooling, then an overlapping patch embedding."""

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            conv_norm_relu(before, after).append(nn.MaxPool2d(2))
            for before, after in pairwise([in_channels, *widths[:3]])
        )
        self.stages.append(nn.Conv2d(widths[2], widths[3], 3, stride=2, padding=1))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class PretrainedEncoder(nn.Module):
    """An ImageNet encoder for the maps from 1/4 on, and two convolutions for the one at 1/2."""

    def __init__(self, name: str, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.fine = nn.Sequential(conv_norm_relu(in_channels, widths[0], 4, 2), conv_norm_relu(widths[0], widths[0]))
        self.coarse = ProjectedEncoder(name, in_channels, widths[1:])

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.fine(images), *self.coarse(images)]


class TokenBlock(nn.Module):
    """K-Attention, then the Fusion-Layer, each after a layer norm and with a residual. None is the identity."""

    def __init__(self, channels: int, attention: KAttention | None, fusion: FusionLayer | None) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(channels), attention) if attention else None
        self.fusion_norm = nn.LayerNorm(channels) if fusion else nn.Identity()
        self.fusion = fusion

    def forward(self, grid: Tensor) -> Tensor:
        tokens, height = to_tokens(grid), grid.shape[2]
        if self.attention is not None:
            tokens = tokens + self.attention(tokens)
        if self.fusion is not None:
            tokens = tokens + self.fusion(self.fusion_norm(tokens), height)
        return to_grid(tokens, height)


class UpStage(nn.Module):
    """Narrow, upsample, and join the skip by MSAGF, or by addition without it."""

    def __init__(self, in_channels: int, channels: int, fuse: MSAGF | None) -> None:
        super().__init__()
        self.narrow = conv_norm_relu(in_channels, channels)
        self.fuse = fuse

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        decoded = upsample(self.narrow(features))
        return decoded + skip if self.fuse is None else self.fuse(decoded, skip)


class RichUNet(nn.Module):
    """Rich-U-Net: (B, in_channels, H, W) to logits (B, out_channels, H, W), for any H and W.

    Args:
        spatial_dims: must be 2.
        in_channels: image channels.
        out_channels: classes, with the background.
        encoder: "plain" is the paper's; "convnext_pico" can start from ImageNet weights.
        widths: channels at 1/2, 1/4, 1/8, 1/16 and 1/32 of the input's size.
        depths: token blocks in the encoder at 1/16, in the bottleneck, and in the decoder at 1/16.
        k_attention: use K-Attention in the token blocks.
        fusion_layer: use the Fusion-Layer in the token blocks.
        msagf: join the skips by MSAGF, not by addition.
        num_heads: K-Attention's heads.
        keep: the share of keys that each query keeps.
        reduction: MSAGF's channel reduction.
        dropout: K-Attention's dropout.
    """

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 3,
        out_channels: int = 2,
        encoder: str = "plain",
        widths: Sequence[int] = (16, 32, 128, 160, 256),
        depths: Sequence[int] = (1, 1, 0),
        k_attention: bool = True,
        fusion_layer: bool = True,
        msagf: bool = True,
        num_heads: int = 8,
        keep: float = 0.5,
        reduction: int = 4,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require_2d(spatial_dims)
        if len(widths) != 5 or len(depths) != 3:
            raise ValueError(f"Five widths and three depths are needed, got {widths} and {depths}.")

        def token_blocks(channels: int, depth: int) -> nn.Sequential:
            blocks = nn.Sequential()
            for _ in range(depth):
                attention = KAttention(channels, num_heads, keep, dropout) if k_attention else None
                blocks.append(TokenBlock(channels, attention, FusionLayer(channels) if fusion_layer else None))
            return blocks

        shape = in_channels, widths[:4]
        self.encoder = PlainEncoder(*shape) if encoder == "plain" else PretrainedEncoder(encoder, *shape)
        self.encoder_tokens = token_blocks(widths[3], depths[0])
        self.embedding = nn.Conv2d(widths[3], widths[4], 3, stride=2, padding=1)
        self.bottleneck = token_blocks(widths[4], depths[1])
        self.up = nn.ModuleList(
            UpStage(before, after, MSAGF(after, reduction) if msagf else None)
            for before, after in pairwise(reversed(widths))
        )
        self.decoder_tokens = token_blocks(widths[3], depths[2])
        self.head = conv_norm_relu(widths[0], widths[0]).append(nn.Conv2d(widths[0], out_channels, 1))

    def forward(self, images: Tensor) -> Tensor:
        half, quarter, eighth, sixteenth = self.encoder(pad_to_multiple(images, 32))
        sixteenth = self.encoder_tokens(sixteenth)
        features = self.bottleneck(self.embedding(sixteenth))
        features = self.decoder_tokens(self.up[0](features, sixteenth))
        features = self.up[1](features, eighth)
        features = self.up[2](features, quarter)
        features = self.up[3](features, half)
        return crop_like(upsample(self.head(features).float().contiguous()), images)
