"""Training slices, and the batches drawn from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import Dataset

from ..errors import UserError
from ..ranks import rank, world_size
from ..transforms import neighbouring
from .slice_cache import CachedCase, default_cache_dir


class SliceDataset(Dataset):
    """Slices of the training cases, read from the cache on disk. It is empty until a run fills it.

    Args:
        data: MONAI's list of {"image", "label"}; empty to take the cases from the data folder.
        transform: from those paths to "image" and "label" on the network's grid.
        neighbours: slices on each side to add as channels.
        cache_dir: where the slices are kept.
        limit: train on only this many slices, chosen at random.
    """

    def __init__(
        self,
        data: Sequence[dict[str, Any]],
        transform: Callable[..., Any],
        neighbours: int = 0,
        cache_dir: str | None = None,
        limit: int | None = None,
    ) -> None:
        super().__init__(data, transform)
        self.neighbours = neighbours
        self.cache_dir = Path(cache_dir) if cache_dir else default_cache_dir()
        self.limit = limit
        self.slices: list[tuple[CachedCase, int]] = []
        self.foreground: list[list[list[int]]] = []

    def fill(self, cases: Sequence[CachedCase]) -> None:
        cases = sorted(cases, key=lambda case: case.fingerprint.hash)
        self.slices = [(case, index) for case in cases for index in range(case.depth)]
        if self.limit and self.limit < len(self.slices):
            kept = np.random.default_rng(0).choice(len(self.slices), self.limit, replace=False)
            self.slices = [self.slices[position] for position in sorted(kept)]
        positions = {(case.path, index): position for position, (case, index) in enumerate(self.slices)}
        by_case = (
            [[positions[case.path, n] for n in holding if (case.path, n) in positions] for holding in case.foreground]
            for case in cases
        )
        # For each case with foreground, and each class in it, the positions of the slices that hold the class.
        self.foreground = [list(filter(None, classes)) for classes in by_case if any(classes)]
        if not self.foreground:
            raise UserError("Every training mask is empty, so there is nothing to learn. Check the masks.")

    def __len__(self) -> int:
        return len(self.slices)

    def _transform(self, index: int) -> dict[str, np.ndarray]:
        case, position = self.slices[index]
        image, label = case.read(neighbouring(position, case.depth, self.neighbours), position)
        return {"image": image, "label": label}


def cut_patch(sample: dict[str, np.ndarray], size: Sequence[int], random: np.random.Generator) -> dict[str, np.ndarray]:
    """A patch that holds a pixel of foreground if there is one. Small slices are padded as the inferer pads them."""
    label = sample["label"][0]
    if label.shape == tuple(size):
        return sample
    candidates = np.flatnonzero(label)
    anchor = np.unravel_index(
        random.choice(candidates) if len(candidates) else random.integers(label.size), label.shape
    )
    starts = [
        int(np.clip(at - random.integers(wanted // 8, wanted - wanted // 8), 0, max(0, length - wanted)))
        for at, wanted, length in zip(anchor, size, label.shape, strict=True)
    ]
    window = (slice(None), *(slice(start, start + wanted) for start, wanted in zip(starts, size, strict=True)))
    missing = [max(0, wanted - length) for wanted, length in zip(size, label.shape, strict=True)]
    padding = [(0, 0), *((gap // 2, gap - gap // 2) for gap in missing)]
    return {key: np.pad(pixels[window], padding) for key, pixels in sample.items()}


class SliceLoader:
    """An endless stream of batches. Each depends only on the seed and its step, which makes resuming exact.

    It also seeds torch for the step's augmentation and dropout. There are no worker processes: reading a batch takes
    a few milliseconds, less than handing it over would.

    Args:
        dataset: the slices.
        batch_size: slices a step, over all ranks together.
        patch_size: height and width.
        seed: for the order, the patches and the augmentation.
        foreground_share: how often a slice is drawn from those with foreground; the rest go through all slices in turn.
        epoch_images: the least and the most images in an epoch, which is otherwise one pass.
    """

    def __init__(
        self,
        dataset: SliceDataset,
        batch_size: int,
        patch_size: Sequence[int],
        seed: int = 0,
        foreground_share: float = 0.0,
        epoch_images: Sequence[float] | None = None,
    ) -> None:
        self.dataset = dataset
        self.batch_size = batch_size
        self.patch_size = patch_size
        self.seed = seed
        self.foreground_share = foreground_share
        self.epoch_images = epoch_images or (0, math.inf)
        self.first_step = 0
        self.passing: tuple[int, np.ndarray] = (-1, np.empty(0, int))

    def __len__(self) -> int:
        return math.ceil(np.clip(len(self.dataset), *self.epoch_images) / self.batch_size)

    def in_turn(self, draw: int) -> int:
        lap, position = divmod(draw, len(self.dataset))
        if self.passing[0] != lap:
            self.passing = lap, np.random.default_rng([self.seed, 0, lap]).permutation(len(self.dataset))
        return int(self.passing[1][position])

    def sample(self, draw: int) -> dict[str, np.ndarray]:
        random = np.random.default_rng([self.seed, 1, draw])
        chosen: Any = self.in_turn(draw)
        if random.random() < self.foreground_share:
            chosen = self.dataset.foreground
            for _ in ("case", "class", "slice"):
                chosen = chosen[random.integers(len(chosen))]
        return cut_patch(self.dataset[chosen], self.patch_size, random)

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        share = max(2, math.ceil(self.batch_size / world_size()))  # Batch norm needs two images.
        for step in count(self.first_step):
            first = (step * world_size() + rank()) * share
            samples = [self.sample(draw) for draw in range(first, first + share)]
            torch.manual_seed(int(np.random.default_rng([self.seed, 2, first]).integers(2**63)))
            yield {key: torch.from_numpy(np.stack([sample[key] for sample in samples])) for key in samples[0]}
