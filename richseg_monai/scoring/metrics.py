"""Overlap and distance between a predicted mask and its reference."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

METRICS = ("dice", "iou", "tpr", "tnr", "hd95", "nsd")
DEFAULT_TOLERANCE = 2.0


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
    padded, interior = np.pad(mask, 1), mask.copy()
    for axis in range(mask.ndim):
        for side in (slice(None, -2), slice(2, None)):
            interior &= padded[tuple(side if other == axis else slice(1, -1) for other in range(mask.ndim))]
    return mask ^ interior


def positions(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    return np.stack(np.unravel_index(np.flatnonzero(mask), mask.shape), 1) * spacing


def distances(source: np.ndarray, target: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """From each voxel of one boundary to the nearest of another, in no order."""
    # A tree over the boundary is far cheaper than a distance map over the whole box.
    tree = KDTree(positions(target, spacing), balanced_tree=False, compact_nodes=True)
    apart = tree.query(positions(source & ~target, spacing))[0]
    return np.concatenate([apart, np.zeros(np.count_nonzero(source) - len(apart))])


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
        predicted, actual = prediction == label, reference == label
        if not (box := bounding_box(predicted | actual)):
            continue
        predicted, actual = predicted[box], actual[box]
        counts = count_overlap(predicted, actual, total)
        if not (counts.predicted and counts.actual):
            scores[label] = Score(counts, diagonal, 0.0)
            continue
        first, second = boundary(predicted), boundary(actual)
        directed = distances(first, second, spacing), distances(second, first, spacing)
        hd95 = max(np.percentile(one_way, 95) for one_way in directed)
        # A header's float32 spacing must not push a distance of exactly the tolerance over it.
        within = np.concatenate(directed) <= tolerance * (1 + 1e-6)
        scores[label] = Score(counts, float(hd95), float(within.mean()))
    return scores
