"""NIfTI in and out, through nibabel's headers and isal's faster gzip."""

import io
import math
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip

from ..errors import UserError
from .scan import MAX_VOXELS, Scan, check_holds, check_size, known_suffix

MILLIMETRES_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)
CHUNK_BYTES = 1 << 22


def open_stream(path: Path) -> IO[bytes]:
    return igzip.open(path, "rb") if path.name.lower().endswith(".gz") else path.open("rb")


def voxel_file(path: Path) -> Path:
    """The .img beside a .hdr; any other file holds its own voxels."""
    suffix = known_suffix(path.name)
    if not suffix.startswith(".hdr"):
        return path
    stem = path.name[: -len(suffix)]
    siblings = [path.with_name(stem + ending) for ending in (".img", ".IMG", ".img.gz", ".IMG.GZ")]
    return next((sibling for sibling in siblings if sibling.exists()), siblings[0])


def read_header(path: Path) -> Any:
    with open_stream(path) as stream:
        block = stream.read(nib.Nifti2Header.sizeof_hdr)
    paired = known_suffix(path.name).startswith(".hdr")
    kinds: Any = (nib.Nifti2Header, nib.Nifti1Header, *([nib.Spm2AnalyzeHeader] * paired))
    for kind in kinds:
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            if header["pixdim"][0] not in (-1, 1):  # The standard reads 0 as 1.
                header["pixdim"][0] = 1
            return header
    raise UserError(f"{path} is not a NIfTI file, despite its name. Export it again, or take it out of the folder.")


def read_voxels(path: Path, header: Any) -> np.ndarray:
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    check_size(path, shape, MAX_VOXELS)
    if dtype.kind not in "iuf":
        raise UserError(f"{path} holds {header.get_value_label('datatype')} voxels. Convert it to real numbers.")
    data_path = voxel_file(path)
    offset = max(header.get_data_offset(), header.single_vox_offset if data_path == path else 0)
    claimed = math.prod(shape) * dtype.itemsize
    if not data_path.name.lower().endswith(".gz"):
        check_holds(data_path, offset + claimed, data_path.stat().st_size)
    # The buffer grows with what the file really holds, so a false header takes no memory.
    content = bytearray()
    with open_stream(data_path) as stream:
        stream.seek(offset)
        while len(content) < claimed and (chunk := stream.read(min(CHUNK_BYTES, claimed - len(content)))):
            content += chunk
        stream.read(CHUNK_BYTES)  # Reaching the end checks gzip's checksum.
    check_holds(data_path, claimed, len(content))
    voxels = np.frombuffer(content, dtype).reshape(shape, order="F")
    if not dtype.isnative:
        voxels = voxels.byteswap(inplace=True).view(dtype.newbyteorder())
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept or 0) != (1, 0):
        voxels = voxels.astype(np.float32)
        voxels *= slope
        voxels += intercept or 0
    return voxels


def read_nifti(path: Path) -> Scan:
    header = read_header(path)
    voxels = read_voxels(path, header)
    spatial_shape = (*voxels.shape, 1, 1)[:3]
    voxels = np.moveaxis(voxels.reshape((*spatial_shape, -1), order="F"), 3, 0)
    affine = header.get_best_affine().astype(float)
    if not isinstance(header, nib.Nifti1Header):
        return Scan(path, voxels, affine)
    affine[:3] *= MILLIMETRES_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    return Scan(path, voxels, affine, header)


def encode_nifti(mask: np.ndarray, scan: Scan) -> bytes:
    """The mask under the scan's geometry and nothing else of its header."""
    # ITK's tools read only NIfTI-1, so NIfTI-2 is kept for sizes that need it.
    header: Any = nib.Nifti1Header() if max(mask.shape) < 2**15 else nib.Nifti2Header()
    header.set_data_dtype(np.uint8)
    header.set_data_shape(mask.shape if scan.header is None else scan.header.get_data_shape()[:3])
    if scan.header is None:
        header.set_qform(scan.affine, "scanner")
        header.set_sform(scan.affine, "scanner")
        header.set_xyzt_units("mm")
    else:
        for field in GEOMETRY_FIELDS:
            header[field] = scan.header[field]
    header.set_slope_inter(1, 0)
    buffer = io.BytesIO()
    with igzip.IGzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) as stream:
        header.write_to(stream)
        stream.write(np.ascontiguousarray(mask.T).data.cast("B"))
    return buffer.getvalue()
