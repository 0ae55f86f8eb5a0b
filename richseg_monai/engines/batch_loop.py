"""The one loop behind validation, evaluation and inference: read, run the network, and go back to each file's grid."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import torch
from ignite.engine import Events
from monai.data import Dataset
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from monai.transforms import Compose
from torch import nn

from ..errors import UserError
from ..io import Source
from ..progress import progress_bar
from ..transforms.loading import without_voxels
from ..workers import single_core_pool, worker_count
from .inferer import BATCH_SIZES

# A larger image is finished before the next is read, so that only one is in memory.
MOST_OVERLAPPED_VOXELS = 150_000_000

type Data = dict[str, Any]


@dataclass
class Item:
    """One image on its way. `result` is what was made of its mask, or the UserError that stopped it."""

    source: Source
    context: Any = None
    data: Data = field(default_factory=dict)
    result: Any = None


def apply(transform: Callable[[Data], Data], data: Data) -> Data:
    """As calling it, but Compose would bury the cause of an error and log the whole input."""
    for step in transform.transforms if isinstance(transform, Compose) else [transform]:
        data = step(data)
    return data


class ScanEvaluator(SupervisedEvaluator):
    """Segments images of any size, and hands each mask to `consume`. One bad file never stops the rest.

    Pictures go through the network in batches and a volume by itself, while threads read the next and finish the last.
    """

    def __init__(
        self,
        device: str | torch.device,
        dataset: Dataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable[[Data], Data],
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(torch.device(device), [], network, inferer=inferer, decollate=False)
        self.dataset = dataset
        self.to_mask = postprocessing
        self.items: Sequence[Item] = []
        self.finishing: deque[Future[None]] = deque()
        self.add_event_handler(Events.EPOCH_COMPLETED, self.complete)
        self._register_handlers(val_handlers or [])

    def consume(self, item: Item) -> Any:
        raise NotImplementedError

    def conclude(self) -> None:
        """Called with all results in, before other handlers see the end of the epoch."""

    def segment(self, items: Sequence[Item], description: str | None, epoch: int = 1) -> None:
        """Fill in each item's result. Without a description there is no progress bar."""
        if not items:
            return
        self.items = items
        volumes = any(item.source.is_volume for item in items)
        batch_size = 1 if volumes else max(BATCH_SIZES.get(self.state.device.type, 0), 8 * worker_count())
        self.data_loader = self.batches = [items[n : n + batch_size] for n in range(0, len(items), batch_size)]
        self.state.epoch_length = len(self.batches)
        self.pool = single_core_pool(2 if volumes else min(8, worker_count()))
        self.progress = progress_bar(total=len(items), desc=description, unit="file") if description else None
        self.reading: dict[int, list[Future[None]]] = {}
        try:
            SupervisedEvaluator.run(self, epoch)
        finally:
            self.pool.shutdown(cancel_futures=True)
            self.finishing.clear()
            if self.progress is not None:
                self.progress.close()

    def attempt(self, item: Item, step: Callable[[Item], None]) -> None:
        try:
            step(item)
        except UserError as error:
            item.result = UserError(str(error))  # Without the traceback, whose frames hold the image.
        except MemoryError:
            item.result = UserError(f"{item.source.path} does not fit in memory. Crop it, or use a larger machine.")
        if item.result is not None:
            item.data = {}

    def prepare(self, item: Item) -> None:
        item.data = apply(self.dataset.transform, {"image": item.source})  # type: ignore[arg-type]
        item.data = without_voxels(item.data)

    def finish(self, item: Item) -> None:
        item.data = apply(self.to_mask, item.data)
        item.result = self.consume(item)

    def start_reading(self, position: int) -> None:
        """Make sure that the batch at a position, if there is one, is being read."""
        if position not in self.reading and position < len(self.batches):
            self.reading[position] = [
                self.pool.submit(self.attempt, item, self.prepare) for item in self.batches[position]
            ]

    def wait_until(self, unfinished: int) -> None:
        while len(self.finishing) > unfinished:
            self.finishing.popleft().result()
            if self.progress is not None:
                self.progress.update()

    def _iteration(self, engine: Any, batchdata: Any) -> Data:
        position = self.state.iteration - 1
        self.start_reading(position)
        for future in self.reading.pop(position):
            future.result()
        ready = [item for item in batchdata if item.result is None]
        overlap = all(item.data["scan"].voxels.size <= MOST_OVERLAPPED_VOXELS for item in ready)
        if overlap:
            self.start_reading(position + 1)
        if ready:
            self.run_network(ready)
        self.finishing.extend(self.pool.submit(self.attempt, item, self.finish) for item in ready)
        if self.progress is not None:
            self.progress.update(len(batchdata) - len(ready))
        self.wait_until(len(ready) if overlap else 0)
        return {}

    def run_network(self, items: Sequence[Item]) -> None:
        images = [item.data.pop("image") for item in items]
        logits = self.inferer(torch.stack(images) if len(images) > 1 else images[0][None], self.network)
        for item, scores in zip(items, logits, strict=True):
            item.data["pred"] = scores

    def complete(self) -> None:
        self.wait_until(0)
        self.conclude()
