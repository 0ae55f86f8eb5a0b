"""Encoders for Rich-U-Net. Each returns maps at 1/2, 1/4, 1/8 and 1/16 of the input's size."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from monai.networks.nets.resnet import ResNetBlock
from torch import Tensor, nn

from .blocks import conv_norm_relu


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


def residual_stage(in_channels: int, channels: int, stride: int) -> nn.Sequential:
    shortcut = None
    if stride > 1:
        shortcut = nn.Sequential(nn.Conv2d(in_channels, channels, 1, stride, bias=False), nn.BatchNorm2d(channels))
    return nn.Sequential(
        ResNetBlock(in_channels, channels, spatial_dims=2, stride=stride, downsample=shortcut),
        ResNetBlock(channels, channels, spatial_dims=2),
    )


class ResNetEncoder(nn.Module):
    """ResNet-18 without its last stage, each map projected to the paper's width. Takes ImageNet weights."""

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = residual_stage(64, 64, 1)
        self.layer2 = residual_stage(64, 128, 2)
        self.layer3 = residual_stage(128, 256, 2)
        self.projections = nn.ModuleList(
            conv_norm_relu(before, after, 1) for before, after in zip((64, 64, 128, 256), widths, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        half = self.bn1(self.conv1(images)).relu_()
        quarter = self.layer1(self.pool(half))
        eighth = self.layer2(quarter)
        maps = (half, quarter, eighth, self.layer3(eighth))
        return [project(features) for project, features in zip(self.projections, maps, strict=True)]

    def load_imagenet(self, resnet18: Mapping[str, Tensor]) -> None:
        """Take a ResNet-18's weights. Without three channels, each channel gets an equal share of the grey filter."""
        state = {
            name: own if name.startswith("projections.") else resnet18[name] for name, own in self.state_dict().items()
        }
        if (channels := self.conv1.in_channels) != 3:
            state["conv1.weight"] = resnet18["conv1.weight"].sum(1, keepdim=True).repeat(1, channels, 1, 1) / channels
        self.load_state_dict(state)
