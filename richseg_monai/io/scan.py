"""What a reader takes and what it gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError

MAX_VOXELS = 2_000_000_000
MAX_PIXELS = 178_000_000

FAMILIES = {
    "pillow": (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp"),
    "tiff": (".tif", ".tiff"),
    "mat": (".mat",),
    "nifti": (".nii", ".nii.gz", ".hdr", ".hdr.gz"),
    "itk": (".nrrd", ".nhdr", ".mha", ".mhd"),
}
FAMILY_OF_SUFFIX = {suffix: family for family, suffixes in FAMILIES.items() for suffix in suffixes}


def known_suffix(name: str) -> str:
    """The lower-case image suffix of a file name, or "" if it has none."""
    parts = name.lower().split(".")
    suffix = "." + ".".join(parts[-2:] if parts[-1] == "gz" else parts[-1:])
    return suffix if len(parts) > 1 and suffix in FAMILY_OF_SUFFIX else ""


@dataclass(frozen=True)
class Source:
    """One image on disk: a file, a DICOM series, or nnU-Net's files of one channel each."""

    name: str
    """Its path within the folder that was searched."""
    stem: str
    """That path without the suffix."""
    path: Path
    family: str
    parts: tuple[Path, ...] = ()
    """The slices of a series, or the channels."""

    @classmethod
    def of_file(cls, path: Path, name: str | None = None) -> Source:
        name = name or path.name
        if not (suffix := known_suffix(name)):
            raise UserError(f"{path} is not a known kind of image. Use DICOM or {', '.join(FAMILY_OF_SUFFIX)}.")
        return cls(name, name[: -len(suffix)], path, FAMILY_OF_SUFFIX[suffix])

    @property
    def is_volume(self) -> bool:
        return self.family in {"nifti", "itk", "dicom"}

    @property
    def mask_suffix(self) -> str:
        return ".nii.gz" if self.is_volume else ".png"


@dataclass(frozen=True)
class Scan:
    """A picture (channels, rows, columns) as a viewer shows it, or a volume (channels, i, j, k) as it is stored."""

    path: Path
    voxels: np.ndarray
    affine: np.ndarray | None = None
    """From a volume's indices to RAS millimetres."""
    header: Any = None
    """A NIfTI input's own header."""

    def __repr__(self) -> str:
        return f"Scan({self.path}, {self.voxels.shape})"

    @property
    def is_volume(self) -> bool:
        return self.affine is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.voxels.shape[1:]

    @property
    def spacing(self) -> np.ndarray:
        return np.ones(2) if self.affine is None else np.linalg.norm(self.affine[:3, :3], axis=0)


def describe_shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def check_size(path: Path, shape: Sequence[int], limit: int) -> None:
    if min(shape, default=0) < 1:
        raise UserError(f"{path} has the impossible shape {describe_shape(shape)}. Export it again.")
    if math.prod(map(int, shape)) > limit:
        unit = "voxels" if limit == MAX_VOXELS else "pixels"
        raise UserError(f"{path} claims {describe_shape(shape)} {unit}; the limit is {limit:,}. Crop or split it.")


def check_holds(path: Path, claimed: int, held: int) -> None:
    if held < claimed:
        raise UserError(
            f"{path} is truncated or has a false header: it claims {claimed:,} bytes and holds {held:,}. "
            "Copy or export it again."
        )
