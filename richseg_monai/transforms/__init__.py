"""To the network's grid and back, and augmentation."""

from .augmentation import RandFlipBatch, RandIntensityBatch, RandWarpBatch
from .loading import ReadMaskd, ReadScand
from .to_mask import ToMaskd
from .to_slices import ToSlicesd, neighbouring

__all__ = [
    "RandFlipBatch",
    "RandIntensityBatch",
    "RandWarpBatch",
    "ReadMaskd",
    "ReadScand",
    "ToMaskd",
    "ToSlicesd",
    "neighbouring",
]
