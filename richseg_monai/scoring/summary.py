"""From each case's scores to means, intervals and pooled figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from ..io import Scan
from .metrics import METRICS, Counts, Score, score_masks
from .overlay import draw_overlay

RESAMPLES = 2000


@dataclass(frozen=True)
class ScoredCase:
    name: str
    group: str
    unit: str
    size: int
    scores: dict[int, Score]
    overlay: bytes

    def score(self, label: int) -> Score:
        return self.scores.get(label) or Score.of_nothing(self.size)


def score_case(
    name: str, group: str, reference: Scan, prediction: np.ndarray, image: Callable[[], Any], tolerance: float
) -> ScoredCase:
    """`image` gives the overlay's backdrop, or None. It is read last, to keep it out of memory while scoring."""
    truth = reference.voxels[0]
    scores = score_masks(prediction, truth, reference.spacing, tolerance)
    unit = "mm" if reference.is_volume else "px"
    return ScoredCase(name, group, unit, truth.size, scores, draw_overlay(reference, prediction, truth, image()))


def mean_with_interval(values: Sequence[float | None], groups: Sequence[str]) -> dict[str, Any]:
    """The mean over cases, and its 95% interval from resampling whole groups. One group gives no interval."""
    defined = [(value, group) for value, group in zip(values, groups, strict=True) if value is not None]
    if not defined:
        return {"mean": None, "ci95": None}
    _, members = np.unique([group for _, group in defined], return_inverse=True)
    sums, sizes = np.bincount(members, [value for value, _ in defined]), np.bincount(members)
    random = np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    means = [sums[drawn].sum() / sizes[drawn].sum() for drawn in draws]
    interval = np.percentile(means, (2.5, 97.5)).tolist() if len(sums) > 1 else None
    return {"mean": float(sums.sum() / sizes.sum()), "ci95": interval}


def summarise_label(cases: Sequence[ScoredCase], label: int) -> dict[str, Any]:
    scores = [case.score(label) for case in cases]
    groups, values = [case.group for case in cases], [score.values() for score in scores]
    empty = [(not score.counts.predicted) + (not score.counts.actual) for score in scores]
    pooled = Counts(*map(sum, zip(*(astuple(score.counts) for score in scores), strict=True))).overlap()
    summary: dict[str, Any] = {
        metric: {**mean_with_interval([value[metric] for value in values], groups), "pooled": pooled.get(metric)}
        for metric in METRICS
    }
    return {**summary, "both_empty": empty.count(2), "one_empty": empty.count(1)}


def summarise(cases: Sequence[ScoredCase], labels: Mapping[int, str], tolerance: float) -> dict[str, Any]:
    return {
        "cases": len(cases),
        "groups": len({case.group for case in cases}),
        "distance_unit": " or ".join(sorted({case.unit for case in cases})),
        "nsd_tolerance": tolerance,
        "labels": {name: summarise_label(cases, label) for label, name in labels.items()},
    }


def figure(value: float | None, metric: str = "dice") -> str:
    return "–" if value is None else f"{value:.{1 if metric == 'hd95' else 4}f}"


def interval_text(entry: Mapping[str, Any], metric: str = "dice") -> str:
    return " to ".join(figure(end, metric) for end in entry["ci95"] or [None])


def summary_lines(summary: Mapping[str, Any]) -> list[str]:
    lines = [f"Scores on {summary['cases']} case(s) in {summary['groups']} group(s):"]
    for name, entry in summary["labels"].items():
        dice = entry["dice"]
        interval = f" (95% interval {interval_text(dice)})" if dice["ci95"] else ""
        lines.append(
            f"  {name}: mean Dice {figure(dice['mean'])}{interval}, pooled Dice {figure(dice['pooled'])}, "
            f"IoU {figure(entry['iou']['mean'])}, "
            f"HD95 {figure(entry['hd95']['mean'], 'hd95')} {summary['distance_unit']}"
        )
    return lines + summary["notes"]
