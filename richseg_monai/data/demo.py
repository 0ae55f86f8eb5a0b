"""Generated data for the demo: textured blobs on a textured ground. It is not medical data."""

from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from ..io import Scan, encode_mask
from ..io.atomic import write_atomically
from ..io.pictures import encode_png

PICTURES, VOLUMES = 60, 12
MILLIMETRES_ACROSS = 200.0


def texture(random: np.random.Generator, shape: tuple[int, ...], scale: float) -> np.ndarray:
    noise = ndimage.gaussian_filter(random.standard_normal(shape), scale)
    return noise / noise.std()


def blob_case(random: np.random.Generator, shape: tuple[int, ...], classes: int) -> tuple[np.ndarray, np.ndarray]:
    """An image in 0..1 and its mask. Further classes are rings within the first."""
    axes = np.meshgrid(*(np.linspace(0, 1, length) for length in shape), indexing="ij", sparse=True)
    radius = np.sqrt(sum(((axis - random.uniform(0.3, 0.7)) / random.uniform(0.15, 0.3)) ** 2 for axis in axes))
    radius = radius + 0.1 * texture(random, shape, shape[0] / 12)
    mask = np.clip(np.ceil((1 - radius) * (classes - 1)), 0, classes - 1).astype(np.uint8)
    image = 0.3 + 0.4 * mask / (classes - 1) + 0.05 * texture(random, shape, 8) + 0.06 * texture(random, shape, 1)
    return image.clip(0, 1), mask


def write_demo_data(folder: Path, volumes: bool, channels: int, classes: int, count: int | None = None) -> None:
    """Write images/ and masks/. Volumes hold Hounsfield units, so that CT bundles take them."""
    random = np.random.default_rng(0)
    for number in range(count or (VOLUMES if volumes else PICTURES)):
        image, mask = blob_case(random, (96, 96, 12) if volumes else (120, 160), classes)
        if volumes:
            affine = np.diag([MILLIMETRES_ACROSS / 96, MILLIMETRES_ACROSS / 96, 5, 1])
            voxels = np.stack([image * 400 - 200] * channels, -1).astype(np.int16)
            content = nib.Nifti1Image(voxels[..., 0] if channels == 1 else voxels, affine).to_bytes()
        else:
            affine, tint = None, random.uniform(0.7, 1, 3 if channels == 3 else 1)
            content = encode_png((image[..., None] * tint * 255).astype(np.uint8).squeeze())
        name = f"demo_{number:02}"
        write_atomically(folder / "images" / (name + (".nii" if volumes else ".png")), content)
        encoded = encode_mask(mask, Scan(folder, mask[None], affine), classes)
        write_atomically(folder / "masks" / (name + (".nii.gz" if volumes else ".png")), encoded)
