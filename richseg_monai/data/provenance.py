"""The record of which cases a bundle's weights have seen.

`split.csv` lists the run's own cases. `inherited.csv` lists those seen by the weights that it started from.
"""

from collections.abc import Sequence
from pathlib import Path

from ..io.tables import comparable, format_table, read_table
from .cases import Case
from .fingerprint import Fingerprint, near_copies
from .splits import fingerprints

SPLIT_FILE, INHERITED_FILE = "split.csv", "inherited.csv"
COLUMNS = ("image", "group", "subset", "hash", "sketch")

type Row = dict[str, str]


def split_table(cases: Sequence[Case], subsets: Sequence[str]) -> bytes:
    rows = (
        {"image": case.image.name, "group": case.group, "subset": subset, **vars(case.fingerprint)}
        for case, subset in zip(cases, subsets, strict=True)
    )
    return format_table(COLUMNS, rows)


def read_record(weights: Path) -> list[Row] | None:
    """The rows that travel with BUNDLE/models/NAME.pt, or None if it has no record."""
    bundle = weights.absolute().parent.parent
    kept_aside = weights.with_suffix(".csv")
    if kept_aside.is_file():
        tables = [kept_aside]
    elif weights.name == "model.pt" and (bundle / SPLIT_FILE).is_file():
        tables = [table for table in (bundle / SPLIT_FILE, bundle / INHERITED_FILE) if table.is_file()]
    else:
        return None
    return [row for table in tables for row in read_table(table, dict.fromkeys(COLUMNS, ()))]


def seen_rows(record: Sequence[Row]) -> list[Row]:
    return [row for row in record if comparable(row["subset"]) != "test"]


def find_seen(cases: Sequence[Case], record: Sequence[Row]) -> list[bool]:
    """Which cases were trained or validated on, are near copies of such a case, or share a group with one.

    A case that the record holds out for testing counts as unseen, even where the run's split cut through its group.
    """
    seen = [Fingerprint(row["hash"], row["sketch"]) for row in seen_rows(record)]
    held_out = {row["hash"] for row in record} - {item.hash for item in seen}
    prints = fingerprints(cases)
    groups = {cases[index].group for index, _ in near_copies(prints, seen)}
    return [case.group in groups and item.hash not in held_out for case, item in zip(cases, prints, strict=True)]
