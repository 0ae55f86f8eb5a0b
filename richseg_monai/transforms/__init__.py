"""To the network's grid and back, and augmentation."""

from .augmentation import RandDetailBatch, RandFlipBatch, RandInsetBatch, RandIntensityBatch, RandWarpBatch
from .loading import ReadMaskd, ReadScand
from .to_mask import ToMaskd
from .to_slices import ToSlicesd, neighbouring

__all__ = [
    "RandDetailBatch",
    "RandFlipBatch",
    "RandInsetBatch",
    "RandIntensityBatch",
    "RandWarpBatch",
    "ReadMaskd",
    "ReadScand",
    "ToMaskd",
    "ToSlicesd",
    "neighbouring",
]
