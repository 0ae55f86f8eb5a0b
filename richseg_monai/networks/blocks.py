"""Small pieces that several networks share."""

import torch.nn.functional as F
from torch import Tensor, nn


def require_2d(spatial_dims: int) -> None:
    if spatial_dims != 2:
        raise ValueError(f"spatial_dims must be 2, got {spatial_dims}: volumes are segmented slice by slice.")


def conv_norm_relu(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=(kernel_size - 1) // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def depthwise_norm(channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False), nn.BatchNorm2d(channels)
    )


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Pad the bottom and right, so that every pooling step divides evenly and the skips line up."""
    rows, columns = (-size % multiple for size in images.shape[-2:])
    return F.pad(images, (0, columns, 0, rows)) if rows or columns else images


def crop_like(logits: Tensor, images: Tensor) -> Tensor:
    return logits[..., : images.shape[-2], : images.shape[-1]]


def upsample(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2.0, mode="bilinear")


def to_tokens(grid: Tensor) -> Tensor:
    """(B, C, H, W) to (B, H·W, C), in raster order."""
    return grid.permute(0, 2, 3, 1).flatten(1, 2)


def to_grid(tokens: Tensor, height: int) -> Tensor:
    """(B, H·W, C) to (B, C, H, W)."""
    return tokens.reshape(tokens.shape[0], height, tokens.shape[1] // height, tokens.shape[2]).permute(0, 3, 1, 2)


def initialize_he_normal(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
            if module.bias is not None:
                nn.init.zeros_(module.bias)
