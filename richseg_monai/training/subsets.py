"""From a run's options to its checked, cached and divided cases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..data.cases import Case, find_cases, listed_cases
from ..data.checking import check_cases
from ..data.fingerprint import Fingerprint
from ..data.provenance import Row, find_seen
from ..data.slice_cache import CachedCase, SliceCache
from ..data.splits import SUBSETS, paper_cases, shared_groups, split_cases
from ..errors import UserError
from ..io.atomic import digest

type DataList = Sequence[Mapping[str, Any]]


@dataclass
class Subsets:
    cases: list[Case]
    subsets: list[str]
    cached: list[CachedCase]
    notes: list[str] = field(default_factory=list)

    def of[T](self, subset: str, items: Sequence[T]) -> list[T]:
        return [item for item, own in zip(items, self.subsets, strict=True) if own == subset]

    @property
    def digest(self) -> str:
        rows = zip(self.cached, self.subsets, strict=True)
        return digest(str(sorted((item.fingerprint.hash, item.label_hash, subset) for item, subset in rows)).encode())

    def describe(self) -> str:
        sizes = Counter(self.subsets)
        return f"{len(self.cases)} cases: " + ", ".join(f"{sizes[subset]} {subset}" for subset in SUBSETS) + "."

    def keep_out_of_scores(self, moved: Sequence[bool], why: str) -> None:
        rows = list(zip(self.subsets, moved, strict=True))
        if count := sum(move and subset != "train" for subset, move in rows):
            self.subsets = ["train" if move else subset for subset, move in rows]
            self.notes.append(f"{count} validation or test case(s) moved to training: {why}.")


def cached(cases: Sequence[Case], problems: Sequence[str], subject: object, cache: SliceCache) -> Subsets:
    entries = {}

    def inspect(case: Case) -> Fingerprint:
        entries[case.image, case.masks] = entry = cache.get(case)
        return entry.fingerprint

    checked = check_cases(cases, inspect, problems, subject)
    return Subsets(checked, ["train"] * len(checked), [entries[case.image, case.masks] for case in checked])


@dataclass
class DataSplit:
    """Where a run's cases come from, and how they are divided.

    Args:
        dataset_dir: the data folder.
        split: "default", "paper", "published" or a CSV file.
        fold: the test fifth, 0 to 4, or "all" to train on everything.
        groups: a CSV file of patient ids.
        paper_split: the rule that "paper" stands for.
    """

    dataset_dir: str
    split: str = "default"
    fold: int | str = 0
    groups: str | None = None
    paper_split: str = "random"

    def from_folder(self, cache: SliceCache, record: Sequence[Row]) -> Subsets:
        named = self.split in ("default", "paper", "published")
        if not named and not Path(self.split).is_file():
            raise UserError(f"--split must be default, paper, published or a CSV file; {self.split} is none of them.")
        if self.split != "default" and self.fold not in (0, "all"):
            raise UserError(f"--fold {self.fold} applies only to the default split, not to --split {self.split}.")
        cases, problems = find_cases(Path(self.dataset_dir), Path(self.groups) if self.groups else None)
        if self.split == "paper":
            cases = paper_cases(cases, self.paper_split)
        data = cached(cases, problems, self.dataset_dir, cache)
        data.subsets = split_cases(data.cases, self.split, self.fold, self.paper_split)
        data.keep_out_of_scores(find_seen(data.cases, record), "the initial weights have seen them")
        if shared := shared_groups(data.cases, data.subsets):
            data.notes.append(
                f"This split has {shared} group(s) (patients, videos or copies of an image) both in the test subset "
                "and outside it, so new patients will score lower. The default split has none."
            )
        return data

    def from_lists(self, cache: SliceCache, train: DataList, validation: DataList) -> Subsets:
        """The lists that MONAI Label passes. They have no test cases."""
        data = cached(listed_cases([*train, *validation]), [], "The list of cases", cache)
        data.subsets = ["train"] * len(train) + ["validation"] * len(validation)
        trained = {case.group for case in data.of("train", data.cases)}
        data.keep_out_of_scores([case.group in trained for case in data.cases], "they are copies of training cases")
        return data
