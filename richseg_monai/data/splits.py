"""Groups of cases that must stay together, and their division into training, validation and test."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..errors import UserError, raise_all
from .cases import Case, look_up
from .fingerprint import Fingerprint, near_copies

FOLDS = 5
SUBSETS = ("train", "validation", "test")
VALIDATION_SHARE = 0.12
# Any fixed number would do: --seed must never change a split.
SHUFFLE_SEED = 0


def fingerprints(cases: Sequence[Case]) -> list[Fingerprint]:
    return [case.fingerprint for case in cases if case.fingerprint]


def with_groups(cases: Sequence[Case]) -> list[Case]:
    """Join the cases that share a patient or a video, or show the same image."""
    joined = DisjointSet(range(len(cases)))
    first_with: dict[str, int] = {}
    for index, case in enumerate(cases):
        for identity in case.identities:
            joined.merge(index, first_with.setdefault(identity, index))
    for pair in near_copies(fingerprints(cases), fingerprints(cases)):
        joined.merge(*pair)
    names: dict[int, str] = {}
    for members in joined.subsets():
        known = [identity for index in members for identity in cases[index].identities]
        names |= dict.fromkeys(members, min(known or [cases[index].image.stem for index in members]))
    return [replace(case, group=names[index]) for index, case in enumerate(cases)]


def shuffled_groups(cases: Iterable[Case]) -> list[list[Case]]:
    """In an order that depends on content alone, so that renaming or moving files changes no split."""
    groups = defaultdict(list)
    for case in cases:
        groups[case.group].append(case)
    return sorted(groups.values(), key=lambda members: min(item.hash for item in fingerprints(members)))


def deal(groups: list[list[Case]], piles: int) -> dict[str, int]:
    """Each group's pile: the largest groups first, each onto the smallest pile."""
    sizes, pile_of = [0] * piles, {}
    for members in sorted(groups, key=len, reverse=True):
        pile_of[members[0].group] = pile = sizes.index(min(sizes))
        sizes[pile] += len(members)
    return pile_of


def require_groups(groups: Sequence[object], needed: int) -> None:
    if len(groups) < needed:
        raise UserError(
            f"The data has {len(groups)} independent group(s) (patients, videos or distinct images), and this split "
            f"needs {needed}. Add cases, or pass --fold all to train on everything without a score."
        )


def with_validation(cases: Sequence[Case], subsets: list[str]) -> list[str]:
    """Move about an eighth of the training cases, in whole groups, to validation."""
    groups = shuffled_groups(case for case, subset in zip(cases, subsets, strict=True) if subset == "train")
    if len(groups) < 2:
        return subsets
    # Not the order that dealt the folds, or validation would always be the test fold's neighbours in it.
    groups.sort(key=lambda members: hashlib.sha256(min(f.hash for f in fingerprints(members)).encode()).digest())
    room = VALIDATION_SHARE * sum(map(len, groups))
    chosen = set()
    for members in groups:
        if len(members) <= 2 * room:
            chosen.add(members[0].group)
            room -= len(members)
    chosen = chosen or {min(groups, key=len)[0].group}
    moved = zip(cases, subsets, strict=True)
    return ["validation" if subset == "train" and case.group in chosen else subset for case, subset in moved]


def by_fold(cases: Sequence[Case], fold: int) -> list[str]:
    groups = shuffled_groups(cases)
    require_groups(groups, 3)
    fold_of = {members[0].group: min(case.video or 0 for case in members) % FOLDS for members in groups}
    tested = Counter(fold_of.values())[fold]
    if not all(case.video for case in cases) or not 0 < tested <= len(groups) - 2:
        fold_of = deal(groups, FOLDS)
    if fold not in fold_of.values():
        raise UserError(f"With {len(groups)} groups, fold {fold} has no cases. Choose 0 to {len(groups) - 1}.")
    return with_validation(cases, ["test" if fold_of[case.group] == fold else "train" for case in cases])


def as_published(cases: Sequence[Case]) -> list[str]:
    """The subsets that folder or file names give. Where there are just two, the second is for testing."""
    subsets = [case.published_subset or "" for case in cases]
    if "" in subsets or "train" not in subsets or len(set(subsets)) < 2:
        raise UserError("The data has no published split: its paths do not all say train, validation or test.")
    return subsets if "test" in subsets else ["train" if subset == "train" else "test" for subset in subsets]


def at_random(cases: Sequence[Case]) -> list[str]:
    """Rich-U-Net's paper: 80/20 by image, whatever the groups."""
    require_groups(cases, 2)
    by_content = np.argsort([item.hash for item in fingerprints(cases)], kind="stable")
    tested = set(np.random.default_rng(SHUFFLE_SEED).permutation(by_content)[: max(1, round(len(cases) / 5))])
    return ["test" if index in tested else "train" for index in range(len(cases))]


def by_quarters(cases: Sequence[Case]) -> list[str]:
    """SAB-Net's paper: 50/25/25 by case."""
    groups = shuffled_groups(cases)
    require_groups(groups, 3)
    pile_of = deal(groups, 4)
    return [("train", "validation", "test", "train")[pile_of[case.group]] for case in cases]


def from_table(cases: Sequence[Case], table: Path) -> list[str]:
    cells = look_up(cases, table, "subset", ("split", "set"))
    spellings = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}
    subsets = [spellings.get(cell or "", cell or "") for cell in cells]
    raise_all(
        [
            f"{case.image.name} has {repr(cell) if cell else 'no row'}; it needs train, validation or test."
            for case, cell, subset in zip(cases, cells, subsets, strict=True)
            if subset not in SUBSETS
        ],
        table,
    )
    if "train" not in subsets:
        raise UserError(f"{table} marks no case as train.")
    return subsets


def paper_cases(cases: Sequence[Case], paper_split: str) -> list[Case]:
    """Rich-U-Net's paper leaves out BUSI's normal images."""
    if paper_split != "random_without_normal":
        return list(cases)
    return [case for case in cases if not case.image.path.name.lower().startswith("normal")]


def split_cases(cases: Sequence[Case], split: str, fold: int | str, paper_split: str) -> list[str]:
    """Each case's subset. `paper_split` is the rule that "paper" stands for."""
    if fold == "all":
        return ["train"] * len(cases)
    if split == "default":
        return by_fold(cases, int(fold))
    if split == "published":
        return as_published(cases)
    if split != "paper":
        return from_table(cases, Path(split))
    if paper_split.startswith("published") and len({case.published_subset for case in cases} - {None}) > 1:
        return as_published(cases)
    return by_quarters(cases) if paper_split.endswith("quarters") else at_random(cases)


def shared_groups(cases: Sequence[Case], subsets: Sequence[str]) -> int:
    """How many groups have both test cases and others."""
    sides = [
        {case.group for case, subset in zip(cases, subsets, strict=True) if (subset == "test") == side}
        for side in (True, False)
    ]
    return len(sides[0] & sides[1])
