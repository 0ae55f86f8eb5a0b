"""Generated inputs of realistic sizes. Their noise makes them as costly to decompress as real ones.

Usage: inputs.py KIND FOLDER COUNT [SLICES]. It runs as a process of its own because a child inherits its
parent's peak memory, which would spoil the figures.
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip
from PIL import Image

from richseg_monai.data.demo import blob_case

# Width and height, and for volumes the spacing and the classes.
PICTURES = {"small": (384, 288), "large": (4000, 3000), "tiny": (96, 72)}
VOLUMES = {"ct": (512, (0.8, 0.8, 1.5), 3), "heart": (256, (1.25, 1.25, 1.37), 2)}


def write_picture(folder: Path, number: int, size: tuple[int, int]) -> None:
    random = np.random.default_rng([1, number])
    image, mask = blob_case(random, (120, 160), 2)
    colour = Image.fromarray((image[..., None] * random.uniform(0.7, 1, 3) * 245).astype(np.uint8)).resize(size)
    noisy = np.asarray(colour) + random.integers(0, 8, (size[1], size[0], 3), np.uint8)
    Image.fromarray(noisy).save(folder / "images" / f"{number:05}.{'jpg' if size[0] > 1000 else 'png'}", quality=90)
    Image.fromarray(mask * np.uint8(255)).resize(size, Image.Resampling.NEAREST).save(
        folder / "masks" / f"{number:05}.png"
    )


def write_volume(folder: Path, number: int, kind: str, depth: int) -> None:
    side, spacing, classes = VOLUMES[kind]
    random = np.random.default_rng([1, number])
    image, mask = blob_case(random, (128, 128, 50), classes)
    across, along = np.arange(side) * 128 // side, np.arange(depth) * 50 // depth
    enlarged = [part.T[along][:, across][:, :, across] for part in ((image * 400 - 200).astype(np.int16), mask)]
    enlarged[0] += random.integers(-25, 25, enlarged[0].shape, np.int16)
    for name, voxels in zip(("images", "masks"), enlarged, strict=True):
        content = nib.Nifti1Image(voxels.T, np.diag([*spacing, 1])).to_bytes()
        (folder / name / f"{kind}_{number:03}.nii.gz").write_bytes(igzip.compress(content, 1))


def main(kind: str, folder: str, count: str, depth: str = "0") -> None:
    for name in ("images", "masks"):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
    for number in range(int(count)):
        if kind in PICTURES:
            write_picture(Path(folder), number, PICTURES[kind])
        else:
            write_volume(Path(folder), number, kind, int(depth))
    Path(folder, ".complete").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
