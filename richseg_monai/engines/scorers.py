"""Comparing the network's masks with reference masks, on each file's own grid."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.cases import Case, find_cases, listed_cases
from ..data.checking import check_cases
from ..data.fingerprint import Fingerprint, fingerprint
from ..data.provenance import find_seen, read_record
from ..errors import UserError, plain_errors, raise_all
from ..io import Scan, read_scan
from ..scoring.metrics import DEFAULT_TOLERANCE, count_overlap
from ..scoring.report import History, write_scores
from ..scoring.summary import ScoredCase, score_case
from .batch_loop import Data, Item, ScanEvaluator
from .weights import load_weights


class CaseEvaluator(ScanEvaluator):
    """Segments labelled cases. `read_mask` is the transform that reads their references."""

    def __init__(self, read_mask: Callable[[Data], Data], labels: Sequence[str], **engine: Any) -> None:
        super().__init__(**engine)
        self.read_mask = read_mask
        self.labels = dict(list(enumerate(labels))[1:])

    def reference(self, case: Case, scan: Scan) -> np.ndarray:
        return self.read_mask({"scan": scan, "label": case.masks})["reference"]

    def results(self, cases: Sequence[Case], description: str | None, epoch: int = 1) -> list[Any]:
        items = [Item(case.image, case) for case in cases]
        self.segment(items, description, epoch)
        return [item.result for item in items]

    def conclude(self) -> None:
        raise_all([str(item.result) for item in self.items if isinstance(item.result, UserError)], "The data")


class Validator(CaseEvaluator):
    """Measures "val_mean_dice": the mean over cases and foreground classes, as the final scores define it."""

    cases: Sequence[Case] = ()

    def run(self, global_epoch: int = 1) -> None:
        self.results(self.cases, None, global_epoch)

    def consume(self, item: Item) -> list[float | None]:
        mask, truth = item.data["mask"], self.reference(item.context, item.data["scan"])[0]
        return [count_overlap(mask == label, truth == label, mask.size).overlap()["dice"] for label in self.labels]

    def conclude(self) -> None:
        super().conclude()
        self.state.metrics["val_mean_dice"] = float(np.mean([item.result for item in self.items]))


class Scorer(CaseEvaluator):
    """Writes metrics.csv, summary.json and report.html. `tolerance` is NSD's."""

    def __init__(self, tolerance: float = DEFAULT_TOLERANCE, **engine: Any) -> None:
        super().__init__(**engine)
        self.tolerance = tolerance

    def consume(self, item: Item) -> ScoredCase:
        case, scan, mask = item.context, item.data["scan"], item.data["mask"]
        reference = Scan(scan.path, self.reference(case, scan), scan.affine)
        return score_case(
            case.image.stem, case.group, reference, mask, lambda: read_scan(item.source).voxels, self.tolerance
        )

    def conclude(self) -> None:
        super().conclude()
        dice = [item.result.score(label).values()["dice"] for item in self.items for label in self.labels]
        self.state.metrics["mean_dice"] = float(np.mean(dice))

    def score(
        self, cases: Sequence[Case], folder: Path, title: str, notes: list[str], history: History = (), **facts: Any
    ) -> None:
        known = all(case.identities for case in cases)
        if not known:
            notes = [
                *notes,
                "No patient ids were known, so only copies of one image count as a group. If a patient has several "
                "cases, the scores may be too high: pass --groups FILE.csv.",
            ]
        scored = self.results(cases, "Scoring")
        write_scores(folder, title, scored, self.labels, self.tolerance, notes, history, groups_known=known, **facts)


class UnseenScorer(Scorer):
    """`run evaluation`: scores the cases in a folder that the weights were neither trained nor validated on."""

    def __init__(
        self, dataset_dir: str, output_dir: str, checkpoint: str, read_scan: Any, groups: str | None, **engine: Any
    ) -> None:
        super().__init__(**engine)
        self.dataset_dir, self.output_dir, self.checkpoint = Path(dataset_dir), Path(output_dir), Path(checkpoint)
        self.read_scan = read_scan
        self.groups = Path(groups) if groups else None

    def inspect(self, case: Case) -> Fingerprint:
        scan = self.read_scan({"image": case.image})["scan"]
        self.reference(case, scan)
        return fingerprint(scan)

    def run(self, global_epoch: int = 1) -> None:
        with plain_errors():
            load_weights(self.checkpoint, self.network)
            listed = listed_cases(self.dataset.data)
            cases, problems = (listed, []) if listed else find_cases(self.dataset_dir, self.groups)
            cases = check_cases(cases, self.inspect, problems, self.dataset_dir)
            record = read_record(self.checkpoint)
            unseen = [case for case, seen in zip(cases, find_seen(cases, record or []), strict=True) if not seen]
            if not unseen:
                raise UserError(
                    f"The weights were trained or validated on all {len(cases)} case(s) in {self.dataset_dir}, so "
                    "a score would mean nothing. Use other data."
                )
            left_out = len(cases) - len(unseen)
            note = (
                f"Left out {left_out} of {len(cases)} cases, which the weights were trained or validated on "
                "(or which share a group with those)."
            )
            if record is None:
                note = f"{self.checkpoint} has no split.csv with it, so these scores may include its training cases."
            title = f"{self.checkpoint.absolute().parent.parent.name} on {self.dataset_dir.resolve().name}"
            self.score(unseen, self.output_dir, title, [note], left_out=left_out)
