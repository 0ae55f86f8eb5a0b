"""Pictures and reference masks as users bring them."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import dice, load, picture, read, read_reference, save_picture, shape_mask
from PIL import Image, ImageFilter

from richseg_monai.errors import UserError

MASK = shape_mask()
WHITE = MASK * np.uint8(255)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.png", mode) for mode in ("L", "RGB", "RGBA", "LA", "P")),
        *(("a.TIFF", mode) for mode in ("L", "RGB", "RGBA", "LA", "P", "CMYK")),
        *(("a.JPG", mode) for mode in ("L", "RGB", "CMYK")),
        *(("a.b.Bmp", mode) for mode in ("L", "RGB", "P")),
    ],
)
def test_every_mode_gives_the_mask(tmp_path, segment_picture, name, mode):
    segment_picture(save_picture(tmp_path / name, Image.fromarray(picture()).convert(mode)), tmp_path / "mask.png")
    assert np.unique(load(tmp_path / "mask.png")).tolist() == [0, 255]
    assert dice(load(tmp_path / "mask.png"), MASK) > 0.98


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("scale", [16, 257])
def test_16_bits(tmp_path, segment_picture, name, scale):
    grey = picture()[..., 0]
    expected = segment_picture(save_picture(tmp_path / "twin.png", grey))
    assert dice(segment_picture(save_picture(tmp_path / name, grey.astype(np.uint16) * scale)), expected) > 0.999


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (picture(), {"compression": "lzw"}),
        (picture(), {"compression": "zlib", "tile": (32, 32)}),
        (picture(), {"photometric": "minisblack", "planarconfig": "contig", "metadata": None}),
        (picture().transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (255 - picture(), {"photometric": "miniswhite", "planarconfig": "contig", "metadata": None}),
    ],
)
def test_tiff_layouts(tmp_path, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    np.testing.assert_array_equal(read(tmp_path / "a.tif").voxels, picture().transpose(2, 0, 1))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, np.fliplr),
        (3, lambda shown: np.rot90(shown, 2)),
        (4, np.flipud),
        (5, lambda shown: shown.swapaxes(0, 1)),
        (6, np.rot90),
        (7, lambda shown: np.rot90(shown, 2).swapaxes(0, 1)),
        (8, lambda shown: np.rot90(shown, 3)),
    ],
)
def test_the_mask_overlays_the_picture_as_a_viewer_shows_it(tmp_path, segment_picture, name, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert dice(segment_picture(save_picture(tmp_path / name, stored(picture()).copy(), exif=exif)), MASK) > 0.98


@pytest.mark.parametrize("size", [(40, 40), (5000, 6000)])
def test_tiny_and_huge(tmp_path, segment_picture, size):
    path = save_picture(tmp_path / "a.bmp", shape_mask(*size) * np.uint8(200))
    assert dice(segment_picture(path), shape_mask(*size)) > 0.97


def test_cvc_tiffs_are_read_in_colour(real_data):
    for frame in (1, 200, 600):
        tiff = read(real_data / f"samples/CVC-ClinicDB-tif/Original/{frame}.tif")
        np.testing.assert_array_equal(tiff.voxels, read(real_data / f"CVC-ClinicDB/Original/{frame}.png").voxels)


def test_every_cvc_mask_is_its_bright_half(real_data):
    for path in (real_data / "CVC-ClinicDB" / "Ground Truth").iterdir():
        np.testing.assert_array_equal(read_reference(path), np.asarray(Image.open(path).convert("L")) > 127)


@pytest.mark.parametrize("side", [13_400, 100_000])
def test_too_many_pixels_are_refused(tmp_path, side):
    content = bytearray(save_picture(tmp_path / "huge.png", picture()).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(UserError, match=r"huge\.png.*limit is 178,000,000"):
        read(tmp_path / "huge.png")


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.bmp", "cut.tif"])
def test_a_truncated_picture_is_refused(tmp_path, name):
    path = save_picture(tmp_path / name, picture())
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UserError, match=name):
        read(path)


def test_a_tiff_stack_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((7, 20, 20), np.uint8))
    with pytest.raises(UserError, match="is a stack"):
        read(tmp_path / "stack.tif")


def paletted(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    return image


MASKS = {
    "ones.png": MASK.astype(np.uint8),
    "white.png": WHITE,
    "one-bit.png": MASK,
    "one-bit.tif": MASK,
    "sixteen.png": MASK * np.uint16(65535),
    "float.tif": MASK * np.float32(0.99999),
    "rgb.png": np.dstack([WHITE] * 3),
    "red.png": np.dstack([WHITE, 0 * WHITE, 0 * WHITE]),
    "opaque.png": np.dstack([WHITE] * 3 + [WHITE | 255]),
    "layer.png": np.dstack([WHITE | 255] * 3 + [WHITE]),
    "black-layer.png": np.dstack([0 * WHITE] * 3 + [WHITE]),
    "palette.png": paletted(MASK, [0, 0, 0, 128, 0, 0]),
    "reversed-palette.png": paletted(~MASK, [255, 255, 255, 0, 0, 0]),
    "soft.png": Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(0.7)),
    "noisy.jpg": WHITE,
}


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("binary", [False, True])
def test_two_class_masks(tmp_path, name, binary):
    np.testing.assert_array_equal(read_reference(save_picture(tmp_path / name, MASKS[name]), binary=binary), MASK)


def test_small_integers_are_classes_and_are_merged_only_on_request(tmp_path):
    classes = MASK * np.where(np.arange(90) < 20, 1, 2).astype(np.uint8)
    for path in (
        save_picture(tmp_path / "grey.png", classes),
        save_picture(tmp_path / "palette.png", paletted(classes, [0, 0, 0, 255, 0, 0, 0, 255, 0])),
    ):
        np.testing.assert_array_equal(read_reference(path, classes=3), classes)
        np.testing.assert_array_equal(read_reference(path, binary=True), MASK)
        with pytest.raises(UserError, match="the value 2"):
            read_reference(path)


@pytest.mark.parametrize("values", [(128, 255), (1, 255), ((255, 0, 0), (0, 255, 0))])
def test_regions_of_several_greys_or_colours_are_never_merged_silently(tmp_path, values):
    pixels = np.where((np.arange(90) < 20)[:, None], *np.array(values, np.uint8).reshape(2, -1)) * MASK[..., None]
    path = save_picture(tmp_path / "mask.png", pixels.squeeze())
    with pytest.raises(UserError, match="--binary"):
        read_reference(path)
    np.testing.assert_array_equal(read_reference(path, binary=True), MASK)


def test_several_masks_give_their_union(tmp_path):
    paths = save_picture(tmp_path / "a.png", WHITE), save_picture(tmp_path / "b.png", MASK[::-1].copy())
    np.testing.assert_array_equal(read_reference(*paths), MASK | MASK[::-1])


def test_glas_instances_are_all_foreground(real_data):
    path = real_data / "samples/GlaS/train_1_anno.bmp"
    np.testing.assert_array_equal(read_reference(path, binary=True), np.asarray(Image.open(path)) > 0)
