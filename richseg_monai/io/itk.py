"""NRRD, MetaImage and DICOM, through SimpleITK."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from ..errors import UserError
from .scan import MAX_VOXELS, Scan, check_holds, check_size, known_suffix

sitk.ProcessObject.SetGlobalWarningDisplay(False)

SERIES_UID, SERIES_NUMBER, POSITION = "0020|000e", "0020|0011", "0020|0032"
MILLIMETRES_PER_UNIT = {"m": 1000.0, "cm": 10.0, "um": 0.001, "µm": 0.001, "micron": 0.001, "microns": 0.001}
HEADER_BYTES = 1 << 20


def open_header(path: Path, image_io: str) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def to_scan(path: Path, image: sitk.Image, millimetres_per_unit: float = 1.0) -> Scan:
    dimension = image.GetDimension()
    spatial = min(dimension, 3)
    affine = np.eye(4)
    axes = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
    affine[:spatial, :spatial] = axes[:spatial, :spatial]
    affine[:spatial, 3] = image.GetOrigin()[:spatial]
    affine[:3] *= np.array([[-1], [-1], [1]]) * millimetres_per_unit  # ITK's world is LPS.
    columns, rows, slices = (*image.GetSize(), 1)[:3]
    voxels = sitk.GetArrayFromImage(image).reshape(-1, slices, rows, columns, image.GetNumberOfComponentsPerPixel())
    return Scan(path, voxels.transpose(0, 4, 3, 2, 1).reshape(-1, columns, rows, slices), affine)


def text_header(path: Path) -> tuple[dict[str, str], int]:
    """The fields of an NRRD or MetaImage header, and where it ends."""
    with path.open("rb") as file:
        block = file.read(HEADER_BYTES)
    end = re.search(rb"\r?\n\r?\n" if block.startswith(b"NRRD") else rb"ElementDataFile.*\n", block)
    length = end.end() if end else len(block)
    fields = re.findall(r"^([\w ]+?) *[:=] *(.*?)\s*$", block[:length].decode(errors="surrogateescape"), re.MULTILINE)
    return {key.lower().replace(" ", ""): value for key, value in fields}, length


def voxel_file(path: Path) -> Path:
    fields, _ = text_header(path)
    name = fields.get("datafile", fields.get("elementdatafile", "LOCAL"))
    return path if name.upper() == "LOCAL" else path.parent / name


def inflated_size(path: Path, offset: int, enough: int) -> int:
    inflater, size = isal_zlib.decompressobj(wbits=32 + 15), 0
    with path.open("rb") as file:
        file.seek(offset)
        while size <= enough and not inflater.eof and (chunk := file.read(1 << 16)):
            size += len(inflater.decompress(chunk))
    return size


def read_itk(path: Path) -> Scan:
    reader = open_header(path, "NrrdImageIO" if known_suffix(path.name) in (".nrrd", ".nhdr") else "MetaImageIO")
    shape = (*reader.GetSize(), reader.GetNumberOfComponents())
    check_size(path, shape, MAX_VOXELS)
    # ITK takes the memory that a header claims, and leaves garbage where compressed data ends early.
    fields, header_length = text_header(path)
    data_path = voxel_file(path)
    offset = header_length if data_path == path else 0
    claimed = math.prod(shape) * sitk.Image([1, 1], reader.GetPixelID(), 1).GetSizeOfPixelComponent()
    encoding = fields.get("encoding", "gzip" if fields.get("compresseddata", "").lower() == "true" else "raw")
    if encoding in ("gzip", "gz"):
        check_holds(data_path, claimed, inflated_size(data_path, offset, claimed))
    else:
        check_holds(data_path, claimed if encoding == "raw" else math.prod(shape), data_path.stat().st_size - offset)
    unit = fields.get("spaceunits", "mm").split()[0].strip('"')
    return to_scan(path, reader.Execute(), MILLIMETRES_PER_UNIT.get(unit, 1.0))


def tag(reader: sitk.ImageFileReader, key: str) -> str:
    return reader.GetMetaData(key).strip(" \0") if reader.HasMetaDataKey(key) else ""


def sort_into_series(files: Sequence[Path]) -> tuple[dict[str, list[Path]], list[Path]]:
    """Each series under a short name of its own, and the files whose header cannot be read."""
    by_uid, numbers = defaultdict(list), {}
    for file in files:
        with suppress(RuntimeError):
            reader = open_header(file, "GDCMImageIO")
            uid = tag(reader, SERIES_UID)
            by_uid[uid].append(file)
            numbers[uid] = tag(reader, SERIES_NUMBER)
    distinct = len(set(numbers.values())) == len(numbers) and all(map(str.isdigit, numbers.values()))
    series = {numbers[uid] if distinct else re.sub(r"[^\w.]", "_", uid): found for uid, found in by_uid.items()}
    return series, sorted(set(files).difference(*series.values()))


def order_by_position(folder: Path, headers: Sequence[sitk.ImageFileReader]) -> list[str]:
    first = headers[0]
    if len(headers) == 1:
        return [first.GetFileName()]
    for header in headers:
        same_plane = np.allclose(header.GetDirection(), first.GetDirection(), atol=1e-3)
        same_pixels = header.GetSize() == first.GetSize() and np.allclose(
            header.GetSpacing()[:2], first.GetSpacing()[:2], rtol=1e-3
        )
        if not (same_plane and same_pixels and header.GetSize()[2] == 1 and tag(header, POSITION)):
            raise UserError(
                f"{header.GetFileName()} is not a slice of one stack with the rest of its series. "
                "Take out localisers, or convert the series to NIfTI."
            )
    normal = np.reshape(first.GetDirection(), (3, 3))[:, 2]
    positions = np.array([header.GetOrigin() for header in headers]) @ normal
    order = np.argsort(positions)
    names, gaps = [headers[index].GetFileName() for index in order], np.diff(positions[order])
    usual = np.quantile(gaps, 0.5, method="lower")
    worst = int(np.abs(gaps - usual).argmax())
    # Positions are often rounded to a tenth of a millimetre.
    if usual < 1e-3 or abs(gaps[worst] - usual) > min(max(0.11, 0.02 * usual), 0.3 * usual):
        raise UserError(
            f"{folder} has a gap of {gaps[worst]:.4g} mm between {Path(names[worst]).name} and "
            f"{Path(names[worst + 1]).name}, where the usual one is {usual:.4g} mm. A slice is missing or repeated, "
            "or the spacing is uneven. Export the series again."
        )
    return names


def read_dicom(folder: Path, files: Sequence[Path]) -> Scan:
    headers = [open_header(file, "GDCMImageIO") for file in files]
    check_size(folder, (*headers[0].GetSize()[:2], sum(header.GetSize()[2] for header in headers)), MAX_VOXELS)
    names = order_by_position(folder, headers)
    if len(names) == 1:
        return to_scan(folder, headers[0].Execute())
    reader = sitk.ImageSeriesReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileNames(names)
    if len({header.GetPixelID() for header in headers}) > 1:  # Each slice has its own rescaling.
        reader.SetOutputPixelType(sitk.sitkFloat32)
    return to_scan(folder, reader.Execute())
