"""One reader for each family of formats, chosen by name, and the one way to encode a mask."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL.Image import DecompressionBombError

from ..errors import UserError
from . import nifti, pictures
from .scan import MAX_PIXELS, Scan, Source, describe_shape, known_suffix

PICTURE_READERS = {"pillow": pictures.read_with_pillow, "tiff": pictures.read_tiff, "mat": pictures.read_mat}


@contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    """Decoders fail in their own ways on a damaged file. Say which file, and what they said."""
    try:
        yield
    except UserError:
        raise
    except DecompressionBombError:
        raise UserError(f"{path} claims too many pixels; the limit is {MAX_PIXELS:,}. Crop or split it.") from None
    except MemoryError:
        raise UserError(f"{path} does not fit in memory. Crop it, or use a larger machine.") from None
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip().rpartition("\n")[2] or type(error).__name__
        raise UserError(f"{path} cannot be read: {cause.rstrip('.')}. Copy or export it again.") from None


def read_file(source: Source, as_mask: bool) -> Scan:
    path = source.path
    if source.family == "dicom":
        from .itk import read_dicom

        return read_dicom(path, source.parts)
    if not path.stat().st_size:
        raise UserError(f"{path} is empty. Copy or export it again.")
    if source.family == "itk":
        from .itk import read_itk

        return read_itk(path)
    if source.family == "nifti":
        return nifti.read_nifti(path)
    return Scan(path, PICTURE_READERS[source.family](path, as_mask))


def read_scan(source: Source, as_mask: bool = False) -> Scan:
    if source.parts and source.family != "dicom":
        first, *others = (read_scan(Source.of_file(part)) for part in source.parts)
        return replace(first, voxels=np.concatenate([first.voxels, *(on_grid(other, first) for other in others)]))
    with naming_the_file(source.path):
        scan = read_file(source, as_mask)
    if scan.affine is not None and not (
        np.isfinite(scan.affine).all() and np.linalg.matrix_rank(scan.affine[:3, :3]) == 3
    ):
        raise UserError(f"{source.path} has no usable spacing or orientation in its header. Export it again.")
    return scan


def on_grid(scan: Scan, reference: Scan) -> np.ndarray:
    """A scan's voxels in the reference's axis order. Any other difference between the grids is refused."""
    voxels, affine, wanted = scan.voxels, scan.affine, reference.affine
    misplaced = ""
    if affine is not None and wanted is not None:
        to_index = np.linalg.solve(affine, wanted)
        order = np.abs(to_index[:3, :3]).argmax(0)
        if len(set(order)) == 3:
            steps = np.sign(to_index[order, range(3)]).astype(int)
            voxels = voxels.transpose(0, *(order + 1))[(slice(None), *(slice(None, None, step) for step in steps))]
            expected = np.eye(4)
            expected[:3] = 0
            expected[order, range(3)] = steps
            expected[order, 3] = np.where(steps < 0, np.array(scan.shape)[order] - 1, 0)
            to_index -= expected
        # The furthest that any voxel is from its twin, in voxels.
        if len(set(order)) < 3 or (np.abs(to_index[:3]) @ [*reference.shape, 1]).max() > 0.25:
            misplaced = ", with another origin, spacing or direction"
    if misplaced or voxels.shape[1:] != reference.shape:
        raise UserError(
            f"{scan.path} ({describe_shape(scan.shape)}) is not on the grid of {reference.path} "
            f"({describe_shape(reference.shape)}){misplaced}. Resample it to that grid."
        )
    return voxels


def files_of(source: Source) -> list[Path]:
    """Every file that reading the source opens."""
    if source.parts:
        return list(source.parts)
    if source.family == "itk" and known_suffix(source.path.name) in (".nhdr", ".mhd"):
        from .itk import voxel_file

        return [source.path, voxel_file(source.path)]
    return list({source.path: None, nifti.voxel_file(source.path): None})


def stamp(source: Source) -> str:
    """Changes whenever the source's files do. The change time catches tools that restore the modification time."""
    with naming_the_file(source.path):
        stats = [file.stat() for file in files_of(source)]
    return " ".join(f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}" for stat in stats)


def encode_mask(mask: np.ndarray, scan: Scan, num_classes: int) -> bytes:
    """The bytes of the .nii.gz or .png file for class numbers on the scan's grid."""
    if scan.is_volume:
        return nifti.encode_nifti(mask, scan)
    return pictures.encode_png(mask * np.uint8(255) if num_classes == 2 else mask)
