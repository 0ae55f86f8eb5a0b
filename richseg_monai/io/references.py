"""From a mask as people save it to class numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import UserError
from .reading import on_grid, read_scan
from .scan import Scan, Source, known_suffix

BINARY_HINT = "If every value above 0 is foreground, pass --binary."


def flat_values(pixels: np.ndarray) -> np.ndarray:
    """The values of pixels that equal all eight neighbours. Soft edges and JPEG noise have next to none."""
    across = (pixels[:, 1:-1] == pixels[:, :-2]) & (pixels[:, 1:-1] == pixels[:, 2:])
    inner = pixels[1:-1, 1:-1]
    return inner[across[:-2] & across[1:-1] & across[2:] & (inner == pixels[:-2, 1:-1]) & (inner == pixels[2:, 1:-1])]


def is_soft_edged(grey: np.ndarray, lossy: bool) -> bool:
    """Whether a picture is white on black with shades only at the edges, as opposed to regions of several greys."""
    white = grey.max()
    if white < 128 or lossy:
        return bool(white >= 128)
    flat = flat_values(grey)
    # Regions of a mid grey are classes. So are regions of 1 to 5 where no edge is soft, as in {0, 1, 255}.
    # Other dark patches are background: CVC's masks have them.
    for above, below in ((white / 4, 0.9 * white), (0, 6)):
        if shades := np.count_nonzero((grey > above) & (grey < below)):
            return bool(np.count_nonzero((flat > above) & (flat < below)) <= 0.2 * shades)
    return True


def to_grey(scan: Scan, binary: bool) -> np.ndarray:
    """One channel. A mask drawn in one colour is as bright as that colour's strongest channel."""
    if len(scan.voxels) == 1:
        return scan.voxels[0]
    if scan.is_volume:
        raise UserError(f"{scan.path} has {len(scan.voxels)} channels. Save the mask as one volume of class numbers.")
    grey = np.maximum.reduce(list(scan.voxels))
    if not binary and (scan.voxels != grey).any():
        strong = sum((channel > grey / 2).astype(np.uint8) << bit for bit, channel in enumerate(scan.voxels[:3]))
        if len(np.setdiff1d(flat_values(strong * (grey > grey.max() / 4)), [0])) > 1:
            raise UserError(f"{scan.path} has several colours. Save it as class numbers. {BINARY_HINT}")
    return grey


def to_classes(scan: Scan, lossy: bool, num_classes: int | None, binary: bool) -> np.ndarray:
    values = to_grey(scan, binary)
    if values.dtype.kind == "f":
        values = np.rint(np.nan_to_num(values, posinf=0, neginf=0))
    low, high = values.min(), values.max()
    if high >= 128 and (binary or num_classes in (None, 2)):
        if scan.is_volume:
            if high == 255 and np.count_nonzero(values) == np.count_nonzero(values == 255):
                binary = True
        elif is_soft_edged(values, lossy):
            return (values > high / 2).view(np.uint8)
    if binary:
        return (values > 0).view(np.uint8)
    if low < 0 or high >= (num_classes or 256):
        found = np.unique(values)
        unknown = ", ".join(f"{value:g}" for value in found[(found < 0) | (found >= (num_classes or 256))][:8])
        raise UserError(
            f"{scan.path} holds the value {unknown}, but the classes are 0 to {(num_classes or 256) - 1}. "
            f"Correct the mask. {BINARY_HINT}"
        )
    return values.astype(np.uint8, copy=False)


def read_mask(sources: Sequence[Source], num_classes: int | None, binary: bool, grid: Scan | None = None) -> Scan:
    """The union of one image's masks as class numbers, on `grid` or else on the first mask's own."""
    union = None
    for source in sources:
        scan = read_scan(source, as_mask=True)
        grid = grid or scan
        lossy = known_suffix(source.path.name) in (".jpg", ".jpeg", ".webp")
        classes = on_grid(replace(scan, voxels=to_classes(scan, lossy, num_classes, binary)[None]), grid)
        union = classes if union is None else np.maximum(union, classes)
    assert grid is not None and union is not None
    return replace(grid, voxels=union)
