"""Random changes to a whole batch on its own device, with a fresh draw for each image.

MONAI's take one image at a time, and cost about as much as the training step itself.
Batches are {"image": (B, C, H, W) floats, "label": (B, 1, H, W) class numbers}. Draws come from torch's generator.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

type Batch = dict[str, Tensor]


def uniform(images: Tensor, limit: float, *shape: int) -> Tensor:
    """A draw from -limit..limit of the given shape for each image."""
    return (torch.rand(len(images), *shape, device=images.device) * 2 - 1) * limit


def chance(images: Tensor, probability: float, *shape: int) -> Tensor:
    return torch.rand(len(images), *shape, device=images.device) < probability


@dataclass
class RandFlipBatch:
    """Mirror left to right and top to bottom. With both, transposing square images adds the quarter turns.

    `slices` mirrors a one-channel volume across its slices, by reversing the neighbours that are its channels.
    """

    horizontal: bool = True
    vertical: bool = True
    transpose: bool = True
    slices: bool = False

    def __call__(self, batch: Batch) -> Batch:
        images = batch["image"]
        square = images.shape[2] == images.shape[3]
        for wanted, change in (
            (self.horizontal, lambda pixels: pixels.flip(3)),
            (self.vertical, lambda pixels: pixels.flip(2)),
            (self.transpose and square, lambda pixels: pixels.transpose(2, 3)),
            (self.slices, lambda pixels: pixels.flip(1)),
        ):
            if wanted:
                chosen = chance(images, 0.5, 1, 1, 1)
                batch = {key: torch.where(chosen, change(pixels), pixels) for key, pixels in batch.items()}
        return batch


@dataclass
class RandWarpBatch:
    """Rotation, zoom, stretch, shift and elastic deformation in one resampling. Lengths are shares of the image.

    `outside` is what lies beyond the image's edge: "zeros", "border" or "reflection".
    """

    degrees: float = 30.0
    zoom: Sequence[float] = (0.75, 1.4)
    stretch: float = 0.15
    shift: float = 0.1
    elastic: float = 0.03
    outside: str = "zeros"

    def __call__(self, batch: Batch) -> Batch:
        images = batch["image"]
        height, width = images.shape[2:]
        angle = uniform(images, math.radians(self.degrees))
        smallest, largest = (math.log(zoom) for zoom in self.zoom)
        log_zoom = (smallest + largest) / 2 + uniform(images, (largest - smallest) / 2, 1, 1)
        # Grid units differ between the axes unless the image is square.
        cos, sin, aspect = angle.cos(), angle.sin(), height / width
        matrix = torch.stack([cos, -sin * aspect, sin / aspect, cos], 1).view(-1, 2, 2)
        matrix = matrix * (uniform(images, self.stretch, 2, 1) - log_zoom).exp()
        affine = torch.cat([matrix, uniform(images, 2 * self.shift, 2, 1)], 2)

        # The field is smooth, so it is worked out on a coarse grid. Its corners are the corner pixels' centres.
        coarse = F.affine_grid(affine, [len(images), 1, 17, 17], align_corners=True).permute(0, 3, 1, 2)
        bend = F.interpolate(uniform(images, 2 * self.elastic, 2, 6, 6), (17, 17), mode="bicubic", align_corners=True)
        grid = F.interpolate((coarse + bend).contiguous(), (height, width), mode="bilinear", align_corners=True)
        grid = grid.permute(0, 2, 3, 1)
        label = F.grid_sample(batch["label"].float(), grid, "nearest", self.outside, align_corners=True)
        images = F.grid_sample(images, grid, "bilinear", self.outside, align_corners=True)
        return {"image": images, "label": label.to(batch["label"].dtype)}


@dataclass
class RandIntensityBatch:
    """Gamma, contrast and brightness; for RGB, also saturation and a random mixing of the colours."""

    gamma: float = 0.3
    contrast: float = 0.25
    brightness: float = 0.1
    saturation: float = 0.0
    colour_mixing: float = 0.0

    def __call__(self, batch: Batch) -> Batch:
        images = batch["image"]
        low = images.amin((1, 2, 3), keepdim=True)
        span = (images.amax((1, 2, 3), keepdim=True) - low).clamp_min(1e-6)
        unit = (images - low).div_(span).clamp_min_(1e-6).log_().mul_(uniform(images, self.gamma, 1, 1, 1).exp()).exp_()
        if images.shape[1] == 3 and (self.saturation or self.colour_mixing):
            saturation = 1 + uniform(images, self.saturation, 1, 1)
            mixing = saturation * torch.eye(3, device=images.device) + (1 - saturation) / 3
            unit = ((mixing + uniform(images, self.colour_mixing, 3, 3)) @ unit.flatten(2)).view(images.shape)
        gain = span * uniform(images, self.contrast, 1, 1, 1).exp()
        mean = unit.mean((1, 2, 3), keepdim=True)
        offset = low + span * (mean + uniform(images, self.brightness, 1, 1, 1)) - gain * mean
        return {**batch, "image": torch.addcmul(offset, unit, gain)}


@dataclass
class RandDetailBatch:
    """Another device's blur or sharpening, and its noise, which is in units of the image's deviation."""

    sharpness: float = 1.0
    noise: float = 0.08

    def __call__(self, batch: Batch) -> Batch:
        images = batch["image"]
        halved = F.avg_pool2d(images, 2, ceil_mode=True)
        blurred = F.interpolate(halved, images.shape[2:], mode="bilinear")
        images = images.lerp(blurred, uniform(images, self.sharpness, 1, 1, 1))
        strength = uniform(images, self.noise, 1, 1, 1).relu() * halved.std((1, 2, 3), keepdim=True)
        return {**batch, "image": torch.addcmul(images, torch.randn_like(images[:, :1]), strength)}


@dataclass
class RandInsetBatch:
    """A box of one colour over a part of the picture, as endoscopes show their position or the patient's data."""

    probability: float = 0.3
    largest: float = 0.35

    def __call__(self, batch: Batch) -> Batch:
        images = batch["image"]
        covered = chance(images, self.probability, 1, 1, 1)
        for shape in ((images.shape[2], 1), (1, images.shape[3])):
            position = torch.linspace(-1, 1, max(shape), device=images.device).view(shape)
            extent = self.largest * (0.65 + uniform(images, 0.35, 1, 1, 1))
            centre = uniform(images, 1, 1, 1, 1).sign() * (0.75 + uniform(images, 0.25, 1, 1, 1))
            covered = covered & ((position - centre).abs() < extent)
        low, high = images.amin((1, 2, 3), keepdim=True), images.amax((1, 2, 3), keepdim=True)
        colour = low.lerp(high, uniform(images, 1, images.shape[1], 1, 1).square())
        return {"image": torch.where(covered, colour, images), "label": batch["label"] * ~covered}
