"""What a user's data looks like: sizes, spacings, intensities and classes."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..data.cases import Case, find_cases
from ..errors import UserError, raise_all
from ..io import read_mask, read_scan
from ..io.slicing import by_world_axis
from ..progress import progress_bar

SAMPLED_VOXELS = 2000


@dataclass(frozen=True)
class Look:
    """One case. Shapes and spacings are by world axis (sagittal, coronal, axial), or (rows, columns)."""

    channels: int
    coloured: bool
    shape: np.ndarray
    spacing: np.ndarray
    lowest: float
    foreground: np.ndarray
    classes: frozenset[int]


@dataclass(frozen=True)
class Survey:
    volumes: bool
    looks: list[Look]
    label_names: dict[int, str]
    modalities: list[str]


def look_at(case: Case, binary: bool) -> Look:
    scan = read_scan(case.image)
    mask = read_mask(case.masks, None, binary, scan).voxels[0]
    shape, spacing = by_world_axis(scan)
    marked = mask.T > 0  # Volumes are stored with their first axis fastest.
    inside = scan.voxels[0].T[marked]
    inside = inside[:: max(1, len(inside) // SAMPLED_VOXELS)].astype(np.float32)
    coloured = len(scan.voxels) == 3 and bool(np.ptp(scan.voxels[:, ::4, ::4], axis=0).mean() > 2)
    classes = frozenset(np.flatnonzero(np.bincount(mask.T[marked])).tolist())
    lowest = float(np.nanmin(scan.voxels[0]))
    return Look(len(scan.voxels), coloured, shape, spacing, lowest, inside[np.isfinite(inside)], classes)


def read_description(root: Path, case: Case) -> tuple[dict[int, str], list[str]]:
    """Class names and modalities from the dataset.json of a Decathlon or nnU-Net folder, if there is one."""
    files = (folder / "dataset.json" for folder in case.image.path.parents if folder.is_relative_to(root))
    if not (file := next((file for file in files if file.is_file()), None)):
        return {}, []
    try:
        description = json.loads(file.read_bytes())
        modalities = list(map(str, description.get("channel_names", description.get("modality", {})).values()))
        # The Decathlon maps numbers to names, and nnU-Net names to numbers. Its regions, lists, name no one class.
        pairs = [(key, value) for key, value in description.get("labels", {}).items() if not isinstance(value, list)]
        return {int(a): str(b) for a, b in (pair if pair[0].isdecimal() else pair[::-1] for pair in pairs)}, modalities
    except (ValueError, AttributeError, TypeError) as error:
        raise UserError(f"{file} cannot be read: {error}. Correct it, or move it away.") from None


def survey(root: Path, groups: Path | None, binary: bool) -> Survey:
    cases, problems = find_cases(root, groups)
    looks = []
    for case in progress_bar(cases, desc="Looking", unit="case"):
        try:
            looks.append((case, look_at(case, binary)))
        except UserError as error:
            problems.append(str(error))

    def kind(case: Case, look: Look) -> str:
        plain = not case.image.is_volume and look.channels in (1, 3)
        return "picture" if plain else f"{look.channels}-channel {'volume' if case.image.is_volume else 'picture'}"

    for usual, _ in Counter(kind(*pair) for pair in looks).most_common(1):
        odd = [pair for pair in looks if kind(*pair) != usual]
        problems += [
            f"{pair[0].image.path} is a {kind(*pair)}, and most cases are a {usual}. Take it out." for pair in odd
        ]
    raise_all(problems, root)
    return Survey(cases[0].image.is_volume, [look for _, look in looks], *read_description(root, cases[0]))
