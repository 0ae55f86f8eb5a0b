"""Recognising an image by its content, whatever its name, format or axis order."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..io import Scan
from ..io.slicing import Slicing

SKETCH_BITS = 512
# Near copies share at least this part of their sketches' bits; unrelated images share about half.
SAME_IMAGE = 0.72
# Only the middle is compared: a frame, such as an endoscope's, makes unrelated images look alike.
MARGIN = 0.2


@dataclass(frozen=True)
class Fingerprint:
    hash: str
    """SHA-256 of the values, the same for exact copies."""
    sketch: str
    """The signs of the lowest spatial frequencies, in hex. Resizing, compression and annotation change few."""


def cosines(length: int, count: int) -> np.ndarray:
    """The first frequencies of a discrete cosine transform over the middle of an axis, (length, count)."""
    # Each is integrated over its pixel, so that the margin falls in the same place at any resolution.
    edges = np.clip((np.arange(length + 1) / length - MARGIN) / (1 - 2 * MARGIN), 0, 1)[:, None]
    return np.diff(edges * np.sinc(edges * np.arange(count)), axis=0).astype(np.float32)


def fingerprint(scan: Scan) -> Fingerprint:
    slices = Slicing.of(scan).view(scan.voxels)
    depth, _, height, width = slices.shape
    across, within = (2, 16) if depth >= 8 else (1, 23)
    down, along = cosines(height, within).T, cosines(width, within)
    checksum = hashlib.sha256(str(slices.shape).encode())
    spectra = []
    for channels in slices:
        values = np.nan_to_num(np.array(channels, np.float32, order="C"), copy=False, posinf=0, neginf=0)
        checksum.update(values)
        spectra.append(down @ values.mean(0) @ along)
    spectrum = (cosines(depth, across).T @ np.reshape(spectra, (depth, -1))).ravel()
    return Fingerprint(checksum.hexdigest(), np.packbits(spectrum[:SKETCH_BITS] > 0).tobytes().hex())


def sketch_signs(prints: Sequence[Fingerprint]) -> np.ndarray:
    packed = np.frombuffer(bytes.fromhex("".join(item.sketch for item in prints)), np.uint8)
    return np.unpackbits(packed).reshape(-1, SKETCH_BITS).astype(np.float32) * 2 - 1


def near_copies(first: Sequence[Fingerprint], second: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
    """The positions of each pair that shows the same image. Exact copies are among them."""
    signs, other_signs = sketch_signs(first), sketch_signs(second).T
    for start in range(0, len(signs), 1024):
        close = signs[start : start + 1024] @ other_signs >= SKETCH_BITS * (2 * SAME_IMAGE - 1)
        yield from ((start + int(row), int(column)) for row, column in np.argwhere(close))
