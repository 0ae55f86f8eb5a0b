"""From a scan to normalised slices on the network's grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UserError
from ..io import Scan
from ..io.slicing import Slicing

# A volume is converted in pieces of about this many voxels, which stay in the processor's cache.
CHUNK_VOXELS = 1 << 20
# Any CT of a body has this share of fat or air below this value. A resampled MRI has a few such voxels too.
LEAST_FAT_OR_AIR, HOUNSFIELD_FLOOR = 0.005, -20
# In-plane sizes on the network's grid outside this range mean that a header's spacing is wrong.
GRID_LIMITS = (2, 4096)
LUMA = (0.299, 0.587, 0.114)


def neighbouring(index: int, depth: int, neighbours: int) -> list[int]:
    """The slices that make up one slice's channels. At the ends of a volume the last slice repeats."""
    return [min(max(index + offset, 0), depth - 1) for offset in range(-neighbours, neighbours + 1)]


def chunks(depth: int, pixels: int) -> Iterator[slice]:
    step = max(1, CHUNK_VOXELS // pixels)
    return (slice(start, start + step) for start in range(0, depth, step))


def resize(slices: Tensor, size: Sequence[int]) -> Tensor:
    """The one resampling, to the network's grid and back. The outer edges of both grids coincide."""
    if slices.shape[2:] == tuple(size):
        return slices
    shrinking = any(new < old for new, old in zip(size, slices.shape[2:], strict=True))
    return F.interpolate(slices, tuple(size), mode="bilinear", antialias=shrinking)


def resize_labels(labels: np.ndarray, size: Sequence[int]) -> Tensor:
    """The class that covers most of each new pixel. Nearest-neighbour resampling would shift the mask."""
    resized = torch.zeros((len(labels), 1, *size), dtype=torch.uint8)
    for index in np.flatnonzero(labels.any((1, 2, 3))):
        plane = labels[index : index + 1]
        best = torch.zeros(size)
        for value in np.flatnonzero(np.bincount(plane.ravel())):
            cover = resize(torch.from_numpy(np.array(plane == value, np.float32, order="C")), size)[0, 0]
            resized[index, 0].masked_fill_(cover >= best, int(value))
            best = torch.maximum(best, cover)
    return resized


def finite_range(scan: Scan) -> tuple[float, float, bool]:
    """The lowest and highest finite values, and whether there are no others."""
    low, high = scan.voxels.min(), scan.voxels.max()
    if np.isfinite(low) and np.isfinite(high):
        return float(low), float(high), True
    finite = np.isfinite(scan.voxels)
    if not finite.any():
        raise UserError(f"{scan.path} holds nothing but NaN or infinite values. Export it again.")
    return scan.voxels.min(where=finite, initial=np.inf), scan.voxels.max(where=finite, initial=-np.inf), False


@dataclass
class ToSlicesd:
    """Turns "scan" into "image", (channels, slices, height, width), and any "reference" into "label".

    Args:
        channels: of the result. Pictures are converted between grey and RGB.
        size: the height and width that slices are resized to, unless `spacing` is given.
        spacing: resample volumes in plane to this many millimetres instead.
        slice_axis: "axial", "coronal", "sagittal", "coarsest" for each scan's own thickest axis, or
            "sagittal_or_thick_axial", which is axial only where that axis is the thickest.
        window: Hounsfield units to map to 0..1. Without it each scan gets a mean of 0 and a deviation of 1.
    """

    channels: int
    size: Sequence[int]
    spacing: float | None = None
    slice_axis: str = "axial"
    window: Sequence[float] | None = None

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        scan: Scan = data["scan"]
        slicing = Slicing.of(scan, self.slice_axis)
        slices = slicing.view(scan.voxels)
        size = self.grid_size(scan, slicing, slices.shape[2:])
        image = self.normalise(self.resample(scan, slices, size), scan.is_volume)
        data = {**data, "image": image.transpose(0, 1), "slicing": slicing}
        if "reference" in data:
            data["label"] = resize_labels(slicing.view(data["reference"]), size).transpose(0, 1)
        return data

    def grid_size(self, scan: Scan, slicing: Slicing, shape: Sequence[int]) -> Sequence[int]:
        if not (self.spacing and scan.is_volume):
            return self.size
        extent = np.multiply(shape, slicing.spacing[1:])
        size = np.rint(extent / self.spacing).astype(int).tolist()
        if not GRID_LIMITS[0] <= min(size) <= max(size) <= GRID_LIMITS[1]:
            raise UserError(
                f"{scan.path} has slices of {extent[0]:.4g}×{extent[1]:.4g} mm, and this bundle works at "
                f"{self.spacing:g} mm a pixel. Correct the spacing or the units in its header."
            )
        return size

    def resample(self, scan: Scan, slices: np.ndarray, size: Sequence[int]) -> Tensor:
        if slices.dtype == np.uint8 and not scan.is_volume and not self.window:
            # torch resizes interleaved bytes several times faster than floats.
            pixels = np.require(slices.transpose(0, 2, 3, 1), requirements=["C", "W"])
            return resize(torch.from_numpy(pixels).permute(0, 3, 1, 2), size).contiguous().float()
        low, high, all_finite = finite_range(scan)
        if self.window and np.mean(slices[..., ::3, ::3] < HOUNSFIELD_FLOOR) < LEAST_FAT_OR_AIR:
            raise UserError(
                f"{scan.path} holds values from {low:g} to {high:g}, which cannot be the Hounsfield units that this "
                "CT bundle needs: there is no fat or air. Use a CT as it was before windowing or rescaling."
            )
        resampled = torch.empty((*slices.shape[:2], *size))
        for part in chunks(len(slices), slices[0].size):
            values = np.array(slices[part], np.float32, order="C")
            if not all_finite:
                values[~np.isfinite(values)] = self.window[0] if self.window else low
            if self.window:
                values.clip(self.window[0], self.window[1], out=values)
            resampled[part] = resize(torch.from_numpy(values), size)
        return resampled

    def normalise(self, slices: Tensor, is_volume: bool) -> Tensor:
        if slices.shape[1] == 3 and self.channels == 1:
            slices = (slices * torch.tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
        elif slices.shape[1] == 1:
            slices = slices.expand(-1, self.channels, -1, -1).contiguous()
        if self.window:
            return slices.sub_(self.window[0]).div_(self.window[1] - self.window[0])
        # A picture's channels are scaled together, which keeps its colours.
        for part in slices.unbind(1) if is_volume else [slices]:
            part.sub_(part.mean())
            deviation = part.square().mean().sqrt()
            part.div_(deviation if deviation > 0 else 1)
        return slices
