"""`run inference`: a folder of images to a folder of masks."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..bundles.run_bundle import MODEL_KEYS
from ..errors import UserError, plain_errors, user_facing
from ..io import Scan, Source, encode_mask, find_sources
from ..io.atomic import digest, file_digest
from ..io.finding import join_channels
from ..io.naming import mask_names
from ..io.output_folder import OutputFolder
from ..io.reading import stamp
from ..io.tables import format_table
from ..ranks import from_all, from_first, join_ranks, rank, world_size
from ..runner.workflow import invocation
from .batch_loop import Item, ScanEvaluator
from .weights import load_weights

MOST_FAILURES_SHOWN = 10


def label_sizes(mask: np.ndarray, scan: Scan, num_classes: int) -> list[float]:
    """Millilitres in a volume, pixels in a picture."""
    flat = mask.ravel("K")
    counts = [int(np.count_nonzero(flat == label if num_classes > 2 else flat)) for label in range(1, num_classes)]
    if scan.affine is None:
        return list(counts)
    return [round(count * abs(float(np.linalg.det(scan.affine[:3, :3]))) / 1000, 6) for count in counts]


class FolderSegmenter(ScanEvaluator):
    """Writes a mask for each input that lacks a current one, and results.csv. Ranks under torchrun share the work.

    Args:
        dataset_dir: a file or a folder, unless the dataset has a list of its own.
        output_dir: for the masks.
        checkpoint: the weights.
        labels: class names, with the background first.
        channels: of an image; several may come as nnU-Net's one file a channel.
    """

    def __init__(
        self,
        dataset_dir: str,
        output_dir: str,
        checkpoint: str,
        labels: Sequence[str],
        channels: int = 1,
        **engine: Any,
    ) -> None:
        super().__init__(**engine)
        self.dataset_dir, self.output_dir, self.checkpoint = Path(dataset_dir), Path(output_dir), Path(checkpoint)
        self.labels = labels
        self.channels = channels
        config = invocation().config
        self.settings = [config.get(key) for key in (*MODEL_KEYS, "precision")]

    def find_inputs(self) -> list[Source]:
        if self.dataset.data:
            paths = [Path(item["image"] if isinstance(item, dict) else item) for item in self.dataset.data]
            return [source for path in paths for source in find_sources(path)]
        sources = find_sources(self.dataset_dir, skip={self.output_dir.resolve()}, skip_our_masks=True)
        # For a colour bundle, NAME_0000.png and NAME_0001.png are a video's frames, except in nnU-Net's folders.
        frames = self.channels == 3 and not sources[0].is_volume and "imagesT" not in str(sources[0].path.absolute())
        return join_channels(sources) if self.channels > 1 and not frames else sources

    def run(self, global_epoch: int = 1) -> None:
        with plain_errors():
            load_weights(self.checkpoint, self.network)
            join_ranks("cpu")
            self.output_dir, sources = from_first((self.output_dir, self.find_inputs() if rank() == 0 else []))
            made_with = [__version__, file_digest(self.checkpoint), self.settings]
            self.model = digest(json.dumps(made_with, default=str).encode())
            self.output = OutputFolder(self.output_dir, rank())
            with self.output.locked():
                named = list(zip(sources, mask_names(sources, self.output_dir), strict=True))
                items = [Item(source, {"output": name}) for source, name in named[rank() :: world_size()]]
                for item in items:
                    self.attempt(item, self.reuse_if_current)
                self.segment([item for item in items if item.result is None], "Segmenting")
                shares = from_all([self.row(item) for item in items])
                if rank() == 0:
                    rows = [shares[index % len(shares)][index // len(shares)] for index in range(len(named))]
                    self.report(rows, "ml" if sum(s.is_volume for s in sources) * 2 > len(sources) else "pixels")

    def reuse_if_current(self, item: Item) -> None:
        item.context["made_from"] = made_from = [item.source.name, stamp(item.source), self.model]
        for record in self.output.records_of(item.context["output"]):
            if record.get("made_from") == made_from:
                item.result, item.context["message"] = record["sizes"], "already up to date"

    def consume(self, item: Item) -> list[float]:
        mask, scan = item.data["mask"], item.data["scan"]
        sizes = label_sizes(mask, scan, len(self.labels))
        content = encode_mask(mask, scan, len(self.labels))
        try:
            self.output.write(item.context["output"], content, made_from=item.context["made_from"], sizes=sizes)
        except OSError as error:
            raise UserError(str(user_facing(error))) from None
        return sizes

    def row(self, item: Item) -> list[Any]:
        if isinstance(item.result, UserError):
            return [item.source.name, "", "failed", str(item.result)]
        return [item.source.name, item.context["output"], "ok", item.context.get("message", ""), *item.result]

    def report(self, rows: Sequence[list[Any]], unit: str) -> None:
        columns = ["input", "output", "status", "message", *(f"{label}_{unit}" for label in self.labels[1:])]
        content = format_table(columns, (dict(zip(columns, row, strict=False)) for row in rows))
        table = self.output.write_beside("results.csv", content)
        failures = [message for _, _, status, message, *_ in rows if status == "failed"]
        reused = sum(status == "ok" and bool(message) for _, _, status, message, *_ in rows)
        print(f"{len(rows) - len(failures) - reused} mask(s) written, {reused} already up to date. Results: {table}")
        if failures:
            shown = "".join(f"\n  - {message}" for message in failures[:MOST_FAILURES_SHOWN])
            raise UserError(f"{len(failures)} of {len(rows)} input(s) failed; {table} lists them all.{shown}")
