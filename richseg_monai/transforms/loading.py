"""Reading a case. MONAI's LoadImaged transposes pictures and ignores EXIF rotation and units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import UserError
from ..io import as_source, read_mask, read_scan
from ..io.scan import describe_shape


@dataclass
class ReadScand:
    """Reads the path in "image" into "scan", and refuses what the bundle cannot segment."""

    volumes: bool
    channels: int

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        source = as_source(data["image"])
        if source.is_volume != self.volumes:
            found, wanted = ("a volume", "pictures") if source.is_volume else ("a picture", "volumes")
            raise UserError(f"{source.path} is {found}, and this bundle segments {wanted}. Choose another bundle.")
        scan = read_scan(source)
        found_channels = len(scan.voxels)
        if found_channels != self.channels and (self.volumes or {found_channels, self.channels} != {1, 3}):
            raise UserError(
                f"{source.path} has the shape {describe_shape((*scan.shape, found_channels))}, with {found_channels} "
                f"channel(s) or time point(s), and this bundle takes {self.channels}. Save the right ones as a file."
            )
        return {**data, "scan": scan}


@dataclass
class ReadMaskd:
    """Reads the masks in "label" into "reference": class numbers on the grid of "scan".

    With `binary`, every value above 0 is class 1.
    """

    num_classes: int
    binary: bool = False

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        masks = data["label"] if isinstance(data["label"], list | tuple) else [data["label"]]
        sources = [as_source(mask) for mask in masks]
        return {**data, "reference": read_mask(sources, self.num_classes, self.binary, data["scan"]).voxels}


def without_voxels(data: dict[str, Any]) -> dict[str, Any]:
    """Keep only the geometry of "scan", so that cases waiting their turn take little memory."""
    scan = data["scan"]
    return {**data, "scan": replace(scan, voxels=np.broadcast_to(np.uint8(0), scan.voxels.shape))}
