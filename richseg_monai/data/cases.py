"""From a data set's folder to cases, with what its layout says about patients, videos and published splits."""

import os
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import UserError
from ..io import Source, as_source, find_sources
from ..io.finding import join_channels
from ..io.pairing import locate, pair_up
from ..io.pictures import read_mat_patient
from ..io.reading import naming_the_file
from ..io.tables import comparable, read_table
from .fingerprint import Fingerprint

# The last frame of each of CVC-ClinicDB's 29 sequences; its download does not say.
CVC_SEQUENCE_ENDS = (
    *(25, 50, 67, 78, 103, 126, 151, 177, 199, 205, 227, 252, 277, 297, 317),
    *(342, 363, 383, 408, 428, 446, 466, 478, 503, 528, 546, 571, 591, 612),
)
PUBLISHED_SUBSETS = {
    "train": r"train(ing)?|imagestr",
    "validation": r"val(id|idation)?",
    "test": r"test(ing)?[ab]?|imagests",
}
IMAGE_HEADINGS = ("name", "case", "file", "filename", "image id", "image name")
GROUP_HEADINGS = ("patient", "patient id", "subject", "subject id", "group id", "video")


@dataclass(frozen=True)
class Case:
    image: Source
    masks: tuple[Source, ...]
    identities: tuple[str, ...] = ()
    """Patients or videos that the case is known to be from."""
    video: int | None = None
    fingerprint: Fingerprint | None = None
    group: str = ""

    @property
    def published_subset(self) -> str | None:
        words = re.split(r"[/_\- ]", self.image.stem.lower())
        found = (name for word in words for name, pattern in PUBLISHED_SUBSETS.items() if re.fullmatch(pattern, word))
        return next(found, None)


def with_identity(case: Case, identity: str) -> Case:
    return replace(case, identities=(*case.identities, identity))


def with_cvc_videos(cases: list[Case]) -> list[Case]:
    """CVC-ClinicDB is known by its folder names, or by being numbered 1 to 612 in any layout."""
    stems = [PurePosixPath(case.image.stem) for case in cases]
    frames = [int(stem.name) if stem.name.isdecimal() else 0 for stem in stems]
    as_published = (
        all(stem.parent.name.lower() == "original" for stem in stems) and 0 < min(frames) <= max(frames) < 613
    )
    if not as_published and set(frames) != set(range(1, 613)):
        return cases
    videos = [bisect_left(CVC_SEQUENCE_ENDS, frame) + 1 for frame in frames]
    return [replace(with_identity(case, f"video {n}"), video=n) for case, n in zip(cases, videos, strict=True)]


def with_mat_patient(case: Case, problems: list[str]) -> Case:
    try:
        with naming_the_file(case.image.path):
            return with_identity(case, f"patient {read_mat_patient(case.image.path)}")
    except UserError as error:
        problems.append(str(error))
        return case


def look_up(cases: Sequence[Case], table: Path, column: str, headings: Sequence[str] = ()) -> list[str | None]:
    """Each case's cell in a table that names images by path, file name or stem."""
    cells: dict[str, set[str]] = {}
    for row in read_table(table, {"image": IMAGE_HEADINGS, column: headings}):
        cells.setdefault(comparable(row["image"].replace("\\", "/").removeprefix("./")), set()).add(
            comparable(row[column])
        )
    found: list[str | None] = []
    for case in cases:
        image = case.image
        paths = (image.name, image.stem, locate(image)[1], image.stem.removesuffix("_0000"))
        names = (*paths, os.path.abspath(image.path), *(PurePosixPath(path).name for path in paths))
        values = next((cells[name] for name in map(comparable, names) if name in cells), set())
        if len(values) > 1:
            raise UserError(
                f"{table} gives {image.name} more than one {column}: {', '.join(sorted(values))}. Keep one."
            )
        found.append(min(values, default=None))
    return found


def with_patients(cases: list[Case], table: Path, problems: list[str]) -> list[Case]:
    patients = list(zip(cases, look_up(cases, table, "group", GROUP_HEADINGS), strict=True))
    problems += [f"{case.image.path} is not in {table}. Add a row for it." for case, name in patients if not name]
    return [with_identity(case, f"patient {name}") if name else case for case, name in patients]


def find_cases(root: Path, groups: Path | None = None) -> tuple[list[Case], list[str]]:
    """The labelled cases under a folder, and everything that is wrong with its layout."""
    sources = find_sources(root)
    # NAME_0000 and NAME_0001 are nnU-Net's channels, unless they have masks of their own.
    if not any(pair.masks and key.endswith("_0000") for key, pair in pair_up(sources).items()):
        sources = join_channels(sources)
    pairs = list(pair_up(sources).values())
    if not any(pair.images and pair.masks for pair in pairs):
        raise UserError(
            f"{root} holds no image with a mask of the same name (the first file is {sources[0].name}). "
            "Put the images in images/ and their masks, under the same names, in masks/."
        )
    has_test_labels = any("labelsts" in mask.name.lower() for pair in pairs for mask in pair.masks)
    cases, problems = [], []
    for pair in pairs:
        if not pair.images:
            problems += [f"{mask.path} has no image. Add the image, or take the mask out." for mask in pair.masks]
        elif not pair.masks:
            if has_test_labels or "imagests" not in pair.images[0].name.lower().split("/"):
                problems += [f"{image.path} has no mask. Add one, or take the image out." for image in pair.images]
        elif len(pair.images) > 1:
            problems.append(f"{' and '.join(str(image.path) for image in pair.images)} share a mask. Rename one.")
        else:
            case = Case(pair.images[0], tuple(pair.masks))
            cases.append(with_mat_patient(case, problems) if case.image.family == "mat" else case)
    if cases:
        cases = with_cvc_videos(cases)
        glas_table = cases[0].image.path.with_name("Grade.csv")
        for table in (groups, glas_table if glas_table.is_file() else None):
            cases = with_patients(cases, table, problems) if table else cases
    return cases, problems


def listed_cases(datalist: Sequence[Mapping[str, Any]]) -> list[Case]:
    """Cases from MONAI's list of {"image": path, "label": path}."""
    return [Case(as_source(item["image"]), (as_source(item["label"]),)) for item in datalist]
