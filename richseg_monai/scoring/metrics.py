"""Overlap and distance between a predicted mask and its reference."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

METRICS = ("dice", "iou", "tpr", "tnr", "hd95", "nsd")
DEFAULT_TOLERANCE = 2.0
MOST_POINTS = 2_000_000


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around all that is not zero; () if there is nothing."""
    box = []
    for axis in range(mask.ndim):
        filled = np.flatnonzero(mask.max(tuple(other for other in range(mask.ndim) if other != axis)))
        if not len(filled):
            return ()
        box.append(slice(filled[0], filled[-1] + 1))
        mask = mask[(slice(None),) * axis + (box[-1],)]
    return tuple(box)


def boundary(mask: np.ndarray) -> np.ndarray:
    """Voxels with a face on the outside. The edge of the array counts as outside."""
    interior = mask.copy()
    for axis in range(mask.ndim):
        inner, whole = np.moveaxis(interior, axis, 0), np.moveaxis(mask, axis, 0)
        inner[1:] &= whole[:-1]
        inner[:-1] &= whole[1:]
        inner[0] = inner[-1] = False
    return np.logical_xor(mask, interior, out=interior)


def positions(mask: np.ndarray, spacing: np.ndarray) -> Iterator[np.ndarray]:
    """Where a mask's voxels are, in slabs of a bounded number. A noisy prediction has tens of millions."""
    ends = np.cumsum([np.count_nonzero(plane) for plane in mask]) // MOST_POINTS
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(ends)) + 1), len(mask)]):
        if len(found := np.flatnonzero(mask[start:stop])):
            yield np.stack(np.unravel_index(found + start * mask[0].size, mask.shape), 1) * spacing


def distances(source: np.ndarray, target: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """From each voxel of one boundary to the nearest of another, in no order."""
    apart = source > target
    nearest = np.zeros(np.count_nonzero(source))
    nearest[: np.count_nonzero(apart)] = np.inf
    # A tree over the boundary is far cheaper than a distance map over the whole box.
    for slab in positions(target, spacing):
        # Large, loose leaves are about four times faster for points that lie far from a surface.
        tree, done = KDTree(slab, leafsize=64, compact_nodes=False, balanced_tree=False), 0
        for points in positions(apart, spacing):
            best = nearest[done : done + len(points)]
            could_be_nearer = np.maximum(slab[0, 0] - points[:, 0], points[:, 0] - slab[-1, 0]) < best
            found = tree.query(points[could_be_nearer])[0]
            best[could_be_nearer] = np.minimum(best[could_be_nearer], found)
            done += len(points)
    return nearest


@dataclass(frozen=True)
class Counts:
    true_positive: int
    predicted: int
    actual: int
    total: int

    def overlap(self) -> dict[str, float | None]:
        both, either = self.true_positive, self.predicted + self.actual - self.true_positive
        negatives = self.total - self.actual
        return {
            "dice": 2 * both / (either + both) if either else 1.0,
            "iou": both / either if either else 1.0,
            "tpr": both / self.actual if self.actual else None,
            "tnr": (self.total - either) / negatives if negatives else None,
        }


def count_overlap(predicted: np.ndarray, actual: np.ndarray, total: int) -> Counts:
    both, ours, theirs = (int(np.count_nonzero(mask)) for mask in (predicted & actual, predicted, actual))
    return Counts(both, ours, theirs, total)


@dataclass(frozen=True)
class Score:
    counts: Counts
    hd95: float
    nsd: float

    @classmethod
    def of_nothing(cls, total: int) -> "Score":
        return cls(Counts(0, 0, 0, total), 0.0, 1.0)

    def values(self) -> dict[str, float | None]:
        return {**self.counts.overlap(), "hd95": self.hd95, "nsd": self.nsd}


def score_masks(
    prediction: np.ndarray, reference: np.ndarray, spacing: np.ndarray, tolerance: float = DEFAULT_TOLERANCE
) -> dict[int, Score]:
    """The score of each foreground class that either mask holds."""
    if abs(reference.strides[0]) < abs(reference.strides[-1]):  # Follow the order in memory.
        prediction, reference, spacing = prediction.T, reference.T, spacing[::-1]
    total, diagonal = reference.size, float(np.linalg.norm(spacing * reference.shape))
    if not (outer := bounding_box(prediction | reference)):
        return {}
    prediction, reference = np.ascontiguousarray(prediction[outer]), np.ascontiguousarray(reference[outer])
    scores = {}
    for label in range(1, int(max(prediction.max(), reference.max())) + 1):
        if not (box := bounding_box((prediction == label) | (reference == label))):
            continue
        counts = count_overlap(prediction[box] == label, reference[box] == label, total)
        if not (counts.predicted and counts.actual):
            scores[label] = Score(counts, diagonal, 0.0)
            continue
        first, second = boundary(prediction[box] == label), boundary(reference[box] == label)
        directed = distances(first, second, spacing), distances(second, first, spacing)
        hd95 = max(np.percentile(one_way, 95) for one_way in directed)
        # A header's float32 spacing must not push a distance of exactly the tolerance over it.
        within = sum(np.count_nonzero(one_way <= tolerance * (1 + 1e-6)) for one_way in directed)
        scores[label] = Score(counts, float(hd95), float(within / sum(map(len, directed))))
        del first, second, directed
    return scores
