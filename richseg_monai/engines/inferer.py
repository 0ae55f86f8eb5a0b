"""Sliding windows over batches of slices."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from monai.inferers import Inferer, sliding_window_inference
from torch import Tensor, nn

from ..transforms import neighbouring
from ..workers import network_pool
from .precision import compute_dtype, frozen_copy, reuse_freed_memory

# Slices at a time. A CPU is fastest while the activations stay in its cache.
BATCH_SIZES = {"cpu": 8, "cuda": 64}
# A slice this much larger than the window still goes through whole, where windows would take four passes.
STRETCH = 1.25

frozen_networks: WeakKeyDictionary[nn.Module, tuple[object, nn.Module]] = WeakKeyDictionary()
freezing = threading.Lock()


def frozen(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """The network's inference copy, made again whenever its weights have changed."""
    state = (dtype, [(tensor.data_ptr(), tensor._version) for tensor in (*network.parameters(), *network.buffers())])
    with freezing:
        if network not in frozen_networks or frozen_networks[network][0] != state:
            frozen_networks[network] = state, frozen_copy(network, dtype)
        return frozen_networks[network][1]


class SliceWindowInferer(Inferer):
    """From (B, channels, slices, H, W) to float16 logits (B, classes, slices, H, W), on the input's device.

    Only one batch of slices is on the network's device at a time, so a volume need not fit there.
    MONAI's SliceInferer has no neighbouring slices, and keeps float32 logits and weights for the whole volume.

    Args:
        roi_size: the window, which is the size that the network was trained at. Smaller slices are padded to it.
        neighbours: slices on each side to add as channels.
        overlap: between windows, as a share of their size.
        precision: "auto", "bfloat16" or "float32".
        batch_size: slices at a time; by default what suits the device.
    """

    def __init__(
        self,
        roi_size: Sequence[int],
        neighbours: int = 0,
        overlap: float = 0.25,
        precision: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        self.roi_size = roi_size
        self.neighbours = neighbours
        self.overlap = overlap
        self.precision = precision
        self.batch_size = batch_size

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        reuse_freed_memory()
        device = next(network.parameters()).device
        dtype = compute_dtype(self.precision, device)
        fast = frozen(network, dtype)
        batch_size = self.batch_size or BATCH_SIZES.get(device.type, 8)
        if device.type == "cpu" and not self.batch_size and math.prod(self.roi_size) >= 128 * 128:
            batch_size //= 2

        def predict(windows: Tensor) -> Tensor:
            return fast(windows.to(dtype, memory_format=torch.channels_last)).float()

        count, _, depth = inputs.shape[:3]
        slices = inputs.transpose(1, 2).flatten(0, 1)
        context = torch.tensor([neighbouring(index, depth, self.neighbours) for index in range(depth)])
        context = (context + depth * torch.arange(count)[:, None, None]).flatten(0, 1)

        @torch.no_grad()
        def segment(channels: Tensor) -> Tensor:
            batch = slices[channels].flatten(1, 2).to(device)
            return self.over_windows(batch, predict, batch_size).to(inputs.device, torch.float16)

        batches, logits = context.split(batch_size), torch.empty(0)
        for index, scores in enumerate((network_pool().map if device.type == "cpu" else map)(segment, batches)):
            if not index:
                logits = scores.new_empty((len(slices), *scores.shape[1:]))
            logits[index * batch_size :][:batch_size] = scores
        return logits.unflatten(0, (count, depth)).transpose(1, 2)

    def over_windows(self, batch: Tensor, predict: Callable[[Tensor], Tensor], batch_size: int) -> Any:
        height, width = batch.shape[2:]
        window = [
            max(length, roi) if length <= STRETCH * roi else roi
            for length, roi in zip((height, width), self.roi_size, strict=True)
        ]
        rows, columns = window[0] - height, window[1] - width
        if min(rows, columns) < 0:
            return sliding_window_inference(batch, window, batch_size, predict, self.overlap, "gaussian")
        top, left = rows // 2, columns // 2
        padded = F.pad(batch, (left, columns - left, top, rows - top)) if rows or columns else batch
        return predict(padded)[..., top : top + height, left : left + width]
