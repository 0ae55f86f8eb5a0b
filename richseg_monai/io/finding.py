"""Finding the images in a folder."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..errors import UserError
from .output_folder import files_written_in
from .scan import Source, known_suffix

CHANNEL_ENDING = re.compile(r"_\d{4}$")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "@eadir", "dicomdir", "cvind.mat")


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in (".dcm", ".dicom", ".ima"):
        return True
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def dicom_sources(folder: Path, name: str, files: Sequence[Path]) -> Iterator[Source]:
    from .itk import sort_into_series

    series, unreadable = sort_into_series(files)
    for label, slices in series.items():
        stem = name if len(series) == 1 else f"{name}_{label}"
        yield Source(stem, stem, folder, "dicom", tuple(slices))
    for file in unreadable:  # Reading it fails, and so says why.
        yield Source(f"{name}/{file.name}", f"{name}/{file.name}", file, "dicom", (file,))


def as_source(image: Source | str | os.PathLike[str]) -> Source:
    """The single image at a path."""
    if isinstance(image, Source):
        return image
    first, *others = find_sources(Path(image))
    if others:
        raise UserError(f"{image} holds {len(others) + 1} images. Name one of them.")
    return first


def walk(root: Path, skip: Collection[Path], skip_our_masks: bool) -> Iterator[Source]:
    def refuse(error: OSError) -> None:
        raise error

    ours: set[Path] = set()
    for top, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(top)
        above = {parent.resolve() for parent in (folder, *folder.parents)}  # Links back up would never end.
        folders[:] = sorted(
            name for name in folders if not is_clutter(name) and (folder / name).resolve() not in {*above, *skip}
        )
        if skip_our_masks:
            ours |= files_written_in(folder)
        within = PurePosixPath(folder.relative_to(root))
        files = [folder / name for name in sorted(names) if not is_clutter(name) and folder / name not in ours]
        yield from (Source.of_file(file, str(within / file.name)) for file in files if known_suffix(file.name))
        if slices := [file for file in files if not known_suffix(file.name) and is_dicom(file)]:
            yield from dicom_sources(folder, str(within) if within.name else root.resolve().name, slices)


def find_sources(root: Path, skip: Collection[Path] = (), skip_our_masks: bool = False) -> list[Source]:
    """Every image at or below a path, in a fixed order. `skip` holds resolved folders to stay out of."""
    if not root.exists():
        raise UserError(f"{root} does not exist. Check the path.")
    if not root.is_dir():
        if root.suffix == ".img" and root.with_suffix(".hdr").is_file():
            return [Source.of_file(root.with_suffix(".hdr"))]
        if not known_suffix(root.name) and is_dicom(root):
            return [Source(root.name, re.sub(r"(?i)\.(dcm|dicom|ima)$", "", root.name), root, "dicom", (root,))]
        return [Source.of_file(root)]
    if not (sources := list(walk(root, skip, skip_our_masks))):
        raise UserError(f"{root} holds no pictures or volumes. Check the path, and unpack any archives.")
    return sources


def join_channels(sources: Sequence[Source]) -> list[Source]:
    """nnU-Net keeps a case's channels as NAME_0000, NAME_0001 and so on. Make each such set one source."""
    by_case = defaultdict(list)
    for source in sources:
        by_case[CHANNEL_ENDING.sub("", source.stem)].append(source)
    joined = []
    for case, channels in by_case.items():
        if len(channels) > 1 and [s.stem for s in channels] == [f"{case}_{n:04}" for n in range(len(channels))]:
            joined.append(replace(channels[0], stem=case, parts=tuple(channel.path for channel in channels)))
        else:
            joined += channels
    return joined
