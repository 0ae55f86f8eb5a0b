"""Readers for pictures: Pillow, tifffile, and h5py for the brain tumour set."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..errors import UserError
from .scan import MAX_PIXELS, check_holds, check_size, describe_shape

# Pillow refuses at about our limit, and warns from half of it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

# What each EXIF orientation asks of a viewer: (transpose, then flip rows, flip columns).
ORIENTATIONS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}


def from_palette(indices: np.ndarray, palette: np.ndarray, as_mask: bool) -> np.ndarray:
    """A coloured palette in a mask only tints class numbers, unless its black is not number 0."""
    used = np.flatnonzero(np.bincount(indices.ravel()))
    colours = palette[used]
    tinted = np.ptp(colours, axis=1).any() and colours[used > 0].any(axis=1).all()
    all_black = not colours.any()
    return indices[..., None] if as_mask and (tinted or all_black) else palette[indices]


def without_alpha(pixels: np.ndarray, as_mask: bool) -> np.ndarray:
    """(H, W, channels) to (channels, H, W). A mask drawn on a transparent layer is where it is opaque."""
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        if as_mask and not alpha.all() and alpha.any():
            drawn = pixels * (alpha > alpha.max() / 2)
            pixels = drawn if drawn.any() else alpha
    return pixels.transpose(2, 0, 1)


def read_with_pillow(path: Path, as_mask: bool) -> np.ndarray:
    with Image.open(path, formats=("PNG", "JPEG", "BMP", "GIF", "WEBP")) as opened:
        check_size(path, opened.size, MAX_PIXELS)
        if opened.format != "MPO" and getattr(opened, "n_frames", 1) > 1:
            raise UserError(f"{path} is an animation. Save each frame as a picture of its own.")
        ImageOps.exif_transpose(opened, in_place=True)
        if opened.mode == "P":
            palette = np.zeros((256, 3), np.uint8)
            colours = np.reshape(opened.getpalette() or [], (-1, 3))
            palette[: len(colours)] = colours
            return from_palette(np.asarray(opened), palette, as_mask).transpose(2, 0, 1)
        plain_mode = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB", "PA": "RGB"}.get(opened.mode)
        return without_alpha(np.atleast_3d(np.array(opened.convert(plain_mode) if plain_mode else opened)), as_mask)


def read_tiff(path: Path, as_mask: bool) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        if set(series.axes) - set("YXSC"):
            raise UserError(f"{path} is a stack ({describe_shape(series.shape)}). Save it as NIfTI, or page by page.")
        check_size(path, (page.imagewidth, page.imagelength), MAX_PIXELS)
        end = max(start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=True))
        stored = series.size * page.bitspersample // 8 if page.compression == tifffile.COMPRESSION.NONE else 0
        check_holds(path, max(end, stored), path.stat().st_size)
        check_holds(path, page.nbytes, page.nbytes * len(page.dataoffsets) // int(np.prod(page.chunked)))
        pixels = np.moveaxis(series.asarray(), [series.axes.index(axis) for axis in "YX"], [0, 1])
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        pixels = pixels.view(np.uint8) if pixels.dtype == bool else pixels
        white = 2**page.bitspersample - 1
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
            pixels = from_palette(pixels[..., 0], (np.asarray(page.colormap).T >> 8).astype(np.uint8), as_mask)
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pixels = white - pixels
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            pixels = ((white - pixels[..., :3]) * (1 - pixels[..., 3:4] / np.float32(white))).round()
        transpose, flip_rows, flip_columns = ORIENTATIONS.get(page.tags.valueof("Orientation", 1), (0, 0, 0))
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    pixels = pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
    return pixels.transpose(2, 0, 1) if "C" in series.axes else without_alpha(pixels, as_mask)


def read_mat_field(path: Path, field: str) -> np.ndarray:
    import h5py

    with h5py.File(path) as file:
        if f"cjdata/{field}" not in file:
            raise UserError(f"{path} has no cjdata/{field}. Only the brain tumour set's .mat files can be read.")
        check_size(path, file["cjdata"][field].shape, MAX_PIXELS)
        return np.asarray(file["cjdata"][field]).T


def read_mat(path: Path, as_mask: bool) -> np.ndarray:
    return read_mat_field(path, "tumorMask" if as_mask else "image")[None]


def read_mat_patient(path: Path) -> str:
    """Ids that differ only in a last letter are visits of one patient."""
    return re.sub(r"(?<=\d)[A-Za-z]$", "", "".join(map(chr, read_mat_field(path, "PID").ravel())).strip())


def encode_png(mask: np.ndarray) -> bytes:
    from imagecodecs import PNG, png_encode

    # Masks are long runs of one value, so Pillow's search for a filter and for matches would be wasted time.
    return bytes(png_encode(np.ascontiguousarray(mask), strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.NONE))


def encode_jpeg(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=88, subsampling=0)
    return buffer.getvalue()
