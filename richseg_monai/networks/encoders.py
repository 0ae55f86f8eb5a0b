"""The encoder that can start from ImageNet weights."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from monai.networks.layers import DropPath
from torch import Tensor, nn

from .blocks import conv_norm_relu

WIDTHS = (64, 128, 256)


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of (B, C, H, W)."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(channels, channels, 7, padding=3, groups=channels)
        self.norm = nn.LayerNorm(channels, eps=1e-6)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(channels, 4 * channels), "fc2": nn.Linear(4 * channels, channels)})
        self.gamma = nn.Parameter(torch.full((channels,), 0.1))
        self.drop_path = DropPath(0.1)

    def forward(self, features: Tensor) -> Tensor:
        pixels = self.norm(self.conv_dw(features).permute(0, 2, 3, 1))
        change = self.drop_path(self.mlp["fc2"](nn.functional.gelu(self.mlp["fc1"](pixels))))
        return torch.addcmul(features.permute(0, 2, 3, 1), change, self.gamma.to(change.dtype)).permute(0, 3, 1, 2)


class ConvNeXtStage(nn.Module):
    def __init__(self, in_channels: int, channels: int, depth: int) -> None:
        super().__init__()
        self.downsample = nn.Sequential()
        if channels != in_channels:
            self.downsample.extend([ChannelNorm(in_channels, eps=1e-6), nn.Conv2d(in_channels, channels, 2, stride=2)])
        self.blocks = nn.Sequential(*(ConvNeXtBlock(channels) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return self.blocks(self.downsample(features))


class ConvNeXtEncoder(nn.Module):
    """ConvNeXt-Pico's first three stages: maps at 1/4, 1/8 and 1/16. Its parameters are named as in `source`."""

    source = "timm/convnext_pico.d1_in1k"

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(in_channels, WIDTHS[0], 4, stride=4), ChannelNorm(WIDTHS[0], eps=1e-6))
        steps = zip(pairwise([WIDTHS[0], *WIDTHS]), (2, 2, 6), strict=True)
        self.stages = nn.ModuleList(ConvNeXtStage(*widths, depth) for widths, depth in steps)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def load_imagenet(self, classifier: Mapping[str, Tensor]) -> None:
        """Without three channels, each channel gets an equal share of the grey filter."""
        own = self.state_dict()
        state = {name: classifier[name] for name in own}
        if (channels := own["stem.0.weight"].shape[1]) != 3:
            state["stem.0.weight"] = state["stem.0.weight"].sum(1, keepdim=True).repeat(1, channels, 1, 1) / channels
        self.load_state_dict({name: tensor.reshape(own[name].shape) for name, tensor in state.items()})


class ProjectedEncoder(nn.Module):
    """The encoder, with each of its three maps brought to the width that a network needs."""

    def __init__(self, name: str, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        if name != "convnext_pico":
            raise ValueError(f"encoder must be one of plain, convnext_pico, got {name!r}.")
        self.trunk = ConvNeXtEncoder(in_channels)
        self.projections = nn.ModuleList(conv_norm_relu(*pair, 1) for pair in zip(WIDTHS, widths, strict=True))

    def forward(self, images: Tensor) -> list[Tensor]:
        return [project(maps) for project, maps in zip(self.projections, self.trunk(images), strict=True)]
