"""Seeing any scan as a stack of slices in one orientation, without copying it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from nibabel.orientations import io_orientation

from .scan import Scan

SLICE_AXES = {"sagittal": 0, "coronal": 1, "axial": 2}
SLICE_RULES = ("coarsest", "sagittal_or_thick_axial")
# Spacings closer than this are the same.
COARSER_BY = 1.05


def by_world_axis(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """The shape and the spacing across the sagittal, coronal and axial planes. A picture's stay as they are."""
    stored = [0, 1] if scan.affine is None else np.argsort(io_orientation(scan.affine)[:, 0])
    return np.array(scan.shape)[stored], scan.spacing[stored]


@dataclass(frozen=True)
class Slicing:
    """Which of a scan's axes give the slices, rows and columns, and which of those run backwards.

    Slices run towards right, anterior or superior; rows downwards as a viewer shows them; columns to the right or
    to the front. A picture is one slice.
    """

    axes: tuple[int, ...]
    steps: tuple[int, ...]
    spacing: tuple[float, ...]

    @classmethod
    def of(cls, scan: Scan, slice_axis: str = "axial") -> Slicing:
        """`slice_axis` is a plane or one of SLICE_RULES. A single slice is always taken as it is."""
        if scan.affine is None:
            return cls((), (), (1.0, 1.0, 1.0))
        shape, spacing = by_world_axis(scan)
        if shape.min() == 1:
            across = int(shape.argmin())
        elif slice_axis == "coarsest":
            across = int(spacing.argmax()) if spacing.max() > COARSER_BY * spacing[2] else 2
        elif slice_axis == "sagittal_or_thick_axial":
            across = 2 if spacing[2] > COARSER_BY * spacing[:2].max() else 0
        else:
            across = SLICE_AXES[slice_axis]
        world_axis, direction = io_orientation(scan.affine).astype(int).T
        stored = np.argsort(world_axis)
        order = [across, *(axis for axis in (2, 1, 0) if axis != across)]
        steps = direction[stored[order]] * [1, -1, 1]
        return cls(tuple(stored[order].tolist()), tuple(steps.tolist()), tuple(spacing[order].tolist()))

    def view(self, voxels: np.ndarray) -> np.ndarray:
        """(channels, *the scan's shape) as (slices, channels, rows, columns). Writing to it writes through."""
        if not self.axes:
            return voxels[None]
        across, rows, columns = (axis + 1 for axis in self.axes)
        return voxels.transpose(across, 0, rows, columns)[:: self.steps[0], :, :: self.steps[1], :: self.steps[2]]
