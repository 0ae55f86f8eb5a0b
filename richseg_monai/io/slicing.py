"""Seeing any scan as a stack of slices in one orientation, without copying it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from nibabel.orientations import io_orientation

from .scan import Scan

SLICE_AXES = {"sagittal": 0, "coronal": 1, "axial": 2}
# Spacings closer than this are the same, and the scan is then cut axially.
COARSER_BY = 1.05


@dataclass(frozen=True)
class Slicing:
    """Which of a scan's axes give the slices, rows and columns, and which of those run backwards.

    Slices run towards right, anterior or superior; rows downwards as a viewer shows them; columns to the right or
    to the front. A picture is one slice.
    """

    axes: tuple[int, ...]
    steps: tuple[int, ...]
    spacing: tuple[float, ...]
    plane: str = "axial"

    @classmethod
    def of(cls, scan: Scan, slice_axis: str = "axial") -> Slicing:
        """`slice_axis` is a plane or "coarsest". A single slice is always taken as it is."""
        if scan.affine is None:
            return cls((), (), (1.0, 1.0, 1.0))
        world_axis, direction = io_orientation(scan.affine).astype(int).T
        stored = np.argsort(world_axis)
        spacing, shape = scan.spacing[stored], np.array(scan.shape)[stored]
        if shape.min() == 1:
            across = int(shape.argmin())
        elif slice_axis == "coarsest":
            across = int(spacing.argmax()) if spacing.max() > COARSER_BY * spacing[2] else 2
        else:
            across = SLICE_AXES[slice_axis]
        order = [across, *(axis for axis in (2, 1, 0) if axis != across)]
        steps = direction[stored[order]] * [1, -1, 1]
        plane = list(SLICE_AXES)[across]
        return cls(tuple(stored[order].tolist()), tuple(steps.tolist()), tuple(spacing[order].tolist()), plane)

    def view(self, voxels: np.ndarray) -> np.ndarray:
        """(channels, *the scan's shape) as (slices, channels, rows, columns). Writing to it writes through."""
        if not self.axes:
            return voxels[None]
        across, rows, columns = (axis + 1 for axis in self.axes)
        return voxels.transpose(across, 0, rows, columns)[:: self.steps[0], :, :: self.steps[1], :: self.steps[2]]
