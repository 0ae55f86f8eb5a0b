"""Preprocessed slices on disk, one safetensors file a case, so that a data set need not fit in memory."""

import json
import os
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from .. import __version__
from ..io.atomic import PARTIAL_PREFIX, atomic_file, digest
from ..io.reading import stamp
from .cases import Case
from .fingerprint import Fingerprint, fingerprint

DAY = 24 * 3600
KEEP_DAYS = 30


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "richseg"


def code_digest() -> str:
    """Changes with the code that makes slices, so that an upgrade or an edit never meets older ones."""
    package = Path(__file__).parents[1]
    files = sorted(file for part in ("io", "data", "transforms") for file in (package / part).glob("*.py"))
    return digest(__version__.encode() + b"".join(file.read_bytes() for file in files))


@dataclass(frozen=True)
class CachedCase:
    path: Path
    fingerprint: Fingerprint
    label_hash: str
    depth: int
    foreground: list[list[int]]
    """For each class present, the slices that hold it."""

    @classmethod
    def open(cls, path: Path) -> "CachedCase":
        with safe_open(path, "numpy") as file:
            notes = json.loads(file.metadata()["notes"])
        return cls(path, **{**notes, "fingerprint": Fingerprint(**notes["fingerprint"])})

    def read(self, slices: Sequence[int], labelled: int) -> tuple[np.ndarray, np.ndarray]:
        """Image slices stacked as channels, (C, H, W), and one label slice, (1, H, W)."""
        with safe_open(self.path, "numpy") as file:
            images = file.get_slice("image")
            stacked = np.concatenate([images[index : index + 1][0] for index in slices])
            return stacked, file.get_slice("label")[labelled : labelled + 1][0]


class SliceCache:
    """An entry's name comes from its files, their times, the transforms and the code, so none is ever stale."""

    def __init__(self, folder: Path, transform: Callable[[dict[str, Any]], Any]) -> None:
        self.folder = folder
        self.transform = transform
        self.settings = [code_digest(), digest(pickle.dumps(getattr(transform, "transforms", transform)))]
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def prune(self) -> None:
        """Drop entries that no run has started on for a month, and what kills left behind."""
        for pattern, days in (("*.slices", KEEP_DAYS), (f"{PARTIAL_PREFIX}*", 1)):
            for file in self.folder.glob(pattern):
                with suppress(FileNotFoundError):
                    if file.stat().st_mtime < time.time() - days * DAY:
                        file.unlink()

    def get(self, case: Case) -> CachedCase:
        files = [(str(source.path.resolve()), stamp(source)) for source in (case.image, *case.masks)]
        path = self.folder / f"{digest(json.dumps([self.settings, files]).encode())[:40]}.slices"
        try:
            os.utime(path)
            return CachedCase.open(path)
        except (FileNotFoundError, SafetensorError):
            self.build(case, path)
            return CachedCase.open(path)

    def build(self, case: Case, path: Path) -> None:
        data = self.transform({"image": case.image, "label": case.masks})
        image = data["image"].transpose(0, 1).half().contiguous().numpy()
        label = data["label"].transpose(0, 1).byte().contiguous().numpy()
        holds = ((label == value).any((1, 2, 3)) for value in range(1, int(label.max()) + 1))
        notes = {
            "fingerprint": vars(fingerprint(data["scan"])),
            "label_hash": digest(label.tobytes()),
            "depth": len(label),
            "foreground": [np.flatnonzero(present).tolist() for present in holds if present.any()],
        }
        del data
        with atomic_file(path, shared=True) as file:
            file.write(save({"image": image, "label": label}, {"notes": json.dumps(notes)}))
