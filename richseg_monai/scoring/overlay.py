"""A small picture of a case, with the outlines of its reference and prediction."""

import numpy as np
from PIL import Image

from ..io import Scan
from ..io.pictures import encode_jpeg
from ..io.slicing import Slicing
from .metrics import boundary

LONGER_SIDE = 384
REFERENCE_COLOUR, PREDICTION_COLOUR = (0, 229, 255), (255, 214, 0)


def to_rgb(channels: np.ndarray) -> np.ndarray:
    channels = channels if len(channels) == 3 else channels[[0, 0, 0]]
    if channels.dtype != np.uint8:
        values = np.nan_to_num(channels.astype(np.float32), posinf=0, neginf=0)
        low, high = np.percentile(values[:, ::4, ::4], (0.5, 99.5))
        channels = (np.clip((values - low) / ((high - low) or 1), 0, 1) * 255).astype(np.uint8)
    return channels.transpose(1, 2, 0)


def outline(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    resized = np.asarray(Image.fromarray(np.ascontiguousarray(labels)).resize(size, Image.Resampling.NEAREST))
    lines = np.zeros(resized.shape, bool)
    for label in np.setdiff1d(resized, [0]):
        region = resized == label
        edge = boundary(region)
        lines |= edge | boundary(region & ~edge)
    return lines


def draw_overlay(grid: Scan, prediction: np.ndarray, reference: np.ndarray, image: np.ndarray | None) -> bytes:
    """A JPEG of the picture, or of the volume's slice with the most disagreement. With no image, the masks alone."""
    slicing = Slicing.of(grid, "coarsest")
    predicted, actual = (slicing.view(mask[None])[:, 0] for mask in (prediction, reference))
    errors = [np.count_nonzero(ours != theirs) for ours, theirs in zip(predicted, actual, strict=True)]
    index = int(np.argmax(errors if any(errors) else [np.count_nonzero(plane) for plane in actual]))
    height, width = np.multiply(actual.shape[1:], slicing.spacing[1:])
    scale = LONGER_SIDE / max(height, width)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    backdrop = (actual[index, None] > 0) * np.uint8(70) if image is None else slicing.view(image)[index]
    pixels = np.array(Image.fromarray(to_rgb(backdrop)).resize(size, Image.Resampling.BILINEAR))
    pixels[outline(actual[index], size)] = REFERENCE_COLOUR
    pixels[outline(predicted[index], size)] = PREDICTION_COLOUR
    return encode_jpeg(pixels)
