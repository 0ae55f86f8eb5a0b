"""From logits on the network's grid to a mask on the scan's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage
from torch import Tensor

from ..errors import UserError
from ..io import Scan
from ..scoring.metrics import bounding_box
from .to_slices import chunks, resize


def decide(margins: Tensor, size: Sequence[int]) -> np.ndarray:
    """The best class at each pixel, from each class's lead over the background, (slices, classes - 1, H, W)."""
    best = resize(margins[:, :1], size).numpy()
    classes = (best > 0).view(np.uint8)
    for index in range(1, margins.shape[1]):
        if margins[:, index].max() > 0:
            lead = resize(margins[:, index : index + 1], size).numpy()
            classes[(lead > 0) & (lead > best)] = index + 1
            best = np.maximum(best, lead)
    return classes


def keep_largest_component(mask: np.ndarray) -> None:
    """In place, and over all classes together, so that a tumour stays with its organ."""
    mask = mask.T if mask.flags.f_contiguous else mask
    if box := bounding_box(mask):
        components, found = ndimage.label(mask[box])
        if found > 1:
            sizes = np.bincount(components[mask[box] > 0])
            mask[box] *= components == sizes.argmax()


@dataclass
class ToMaskd:
    """Turns the logits in "pred" into "mask", class numbers with the shape of "scan".

    It works a few slices at a time, as MONAI's Invertd would take about 187 bytes a voxel.
    """

    largest_component: bool = False

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        scan: Scan = data["scan"]
        logits = data["pred"].transpose(0, 1)
        mask = np.zeros(scan.shape, np.uint8, order="F" if scan.is_volume else "C")
        slices = data["slicing"].view(mask[None])
        for part in chunks(len(slices), slices[0].size):
            scores = logits[part].cpu().float()
            margins = scores[:, 1:] - scores[:, :1]
            lead = float(margins.max())
            if not np.isfinite(lead):
                raise UserError(
                    f"The network's output for {scan.path} is not finite. Check its values and the weights."
                )
            if lead > 0:  # Where the background wins everywhere, it still does after resampling.
                slices[part] = decide(margins, slices.shape[2:])
        if self.largest_component:
            keep_largest_component(mask)
        # MONAI Label writes "pred", which it expects to be x first, with this affine and suffix.
        return {
            **data,
            "mask": mask,
            "pred": mask if scan.is_volume else mask.T,
            "image_meta_dict": {"original_affine": scan.affine},
            "result_extension": data.get("result_extension") or (".nii.gz" if scan.is_volume else ".png"),
        }
