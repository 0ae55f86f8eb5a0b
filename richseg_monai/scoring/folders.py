"""Scoring any tool's masks against reference masks."""

import os
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..errors import UserError, raise_all
from ..io import Scan, Source, find_sources, read_mask, read_scan
from ..io.pairing import MASK_ENDING, Pair, locate, pair_up
from ..io.reading import on_grid
from ..progress import progress_bar
from .metrics import DEFAULT_TOLERANCE
from .report import write_scores
from .summary import ScoredCase, score_case


def find_predictions(root: Path, known: Container[str]) -> tuple[dict[str, list[Source]], list[str]]:
    """Predictions by case, and the names of the rest. The mask of an image beats a mask in a folder of masks."""
    ranked: dict[str, dict[bool, list[Source]]] = {}
    others = []
    for source in find_sources(root):
        role, key = locate(source)
        names = (key, key.removesuffix("_0000"), MASK_ENDING.sub("", key))
        if case := next((name for name in names if name in known), None):
            second_choice = role == "mask" or case not in names[:2]
            ranked.setdefault(case, {}).setdefault(second_choice, []).append(source)
        else:
            others.append(source.name)
    return {case: choices[min(choices)] for case, choices in ranked.items()}, others


def backdrop(pair: Pair, reference: Scan) -> np.ndarray | None:
    """The case's image, if it has a readable one. It is only for the overlay."""
    with suppress(UserError, IndexError):
        return on_grid(read_scan(pair.images[0]), reference)
    return None


def score_folders(
    predictions: Path, references: Path, output: Path, binary: bool = False, tolerance: float = DEFAULT_TOLERANCE
) -> None:
    """Score all that can be scored, then raise if any file was unfit."""
    pairs = {key: pair for key, pair in pair_up(find_sources(references), unmarked="mask").items() if pair.masks}
    if not pairs:
        raise UserError(f"{references} holds images but no masks. Name the folder of reference masks.")
    found, unmatched = find_predictions(predictions, pairs)
    if predictions.is_file() and references.is_file():
        found, unmatched = dict.fromkeys(pairs, find_sources(predictions)), []
    if not found:
        raise UserError(
            f"No file in {predictions} has the name of a mask in {references} "
            f"(for example {unmatched[0]} and {next(iter(pairs))}). Give both folders the same tree and names."
        )
    problems: list[str] = []

    def score(key: str, pair: Pair) -> ScoredCase | None:
        try:
            reference = read_mask(pair.masks, None, binary)
        except UserError as error:
            problems.append(f"{error} The case is left out.")
            return None
        prediction = np.zeros_like(reference.voxels[0])
        try:
            if len(found.get(key, ())) > 1:
                raise UserError(f"{' and '.join(str(s.path) for s in found[key])} predict one case. Keep one.")
            if key in found:
                prediction = read_mask(found[key], None, binary, reference).voxels[0]
        except UserError as error:
            problems.append(f"{error} It is scored as empty.")
        name = pair.images[0].stem if pair.images else key
        return score_case(name, name, reference, prediction, lambda: backdrop(pair, reference), tolerance)

    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        results = progress_bar(pool.map(score, pairs, pairs.values()), total=len(pairs), desc="Scoring", unit="case")
        cases = [case for case in results if case]
    if cases:
        missing = [key for key in pairs if key not in found]
        notes = ["No patient ids were known, so the intervals take every case to be independent.", *sorted(problems)]
        notes += [f"No prediction, so scored as empty: {', '.join(missing)}."] * bool(missing)
        notes += [f"No reference, so not scored: {', '.join(unmatched)}."] * bool(unmatched)
        labels = {label: str(label) for label in sorted({label for case in cases for label in case.scores} or {1})}
        title = f"Scores of {predictions.resolve().name}"
        write_scores(output, title, cases, labels, tolerance, notes, missing_predictions=missing)
    raise_all(sorted(problems), "Scoring")
