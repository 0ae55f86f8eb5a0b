"""MONAI's trainer, for an endless stream of batches that are augmented on the device."""

import math
from collections.abc import Callable
from typing import Any

import torch
from monai.engines import IterationEvents, SupervisedTrainer
from torch import Tensor

from ..errors import UserError
from ..networks import ConvNeXtEncoder
from ..ranks import join_ranks
from .batch_loop import apply
from .precision import reuse_freed_memory


class SliceTrainer(SupervisedTrainer):
    """`augmentation` changes whole batches. The other arguments are SupervisedTrainer's."""

    data_loader: Any

    def __init__(self, augmentation: Callable[..., Any], **engine: Any) -> None:
        super().__init__(prepare_batch=self.augmented, decollate=False, optim_set_to_none=True, **engine)
        self.augmentation = augmentation
        self.add_event_handler(IterationEvents.LOSS_COMPLETED, self.check_loss)

    def augmented(self, batch: dict[str, Tensor], device: torch.device, non_blocking: bool) -> tuple[Tensor, Tensor]:
        if hasattr(self.augmentation, "set_random_state"):  # MONAI's own random transforms do not draw from torch.
            self.augmentation.set_random_state(torch.initial_seed() % 2**32)
        if device.type == "cuda":  # From pinned memory, the copy does not wait for the last step to end.
            batch = {key: pixels.pin_memory().to(device, non_blocking=True) for key, pixels in batch.items()}
        batch = apply(self.augmentation, {"image": batch["image"].float(), "label": batch["label"]})
        return batch["image"], batch["label"]

    def check_loss(self) -> None:
        # Handlers use this number: reading the tensor again would make them wait for a GPU's backward pass.
        self.state.loss = self.state.output["loss"].item()
        if not math.isfinite(self.state.loss):
            raise UserError(
                f"The loss is not finite in epoch {self.state.epoch}, so training has stopped. The best weights so "
                "far are kept. Start a new run with a lower --learning_rate."
            )

    def _iteration(self, engine: Any, batchdata: Any) -> Any:
        # MONAI's handlers, MLflow's among them, expect the list that decollating gives.
        return [super()._iteration(engine, batchdata)]

    def run(self) -> None:
        reuse_freed_memory()
        self.state.epoch_length = len(self.data_loader)
        self.data_loader.first_step = self.state.iteration
        super().run()


def on_device(network: torch.nn.Module, device: str | torch.device) -> torch.nn.Module:
    return network.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def parameter_groups(network: torch.nn.Module, encoder_share: float) -> list[dict[str, Any]]:
    """An optimizer's groups. An ImageNet encoder learns at a share of the rate, so that it keeps what it knows."""
    encoders = (module for module in network.modules() if isinstance(module, ConvNeXtEncoder))
    slow = dict.fromkeys(parameter for encoder in encoders for parameter in encoder.parameters())
    groups: list[dict[str, Any]] = [{"params": [item for item in network.parameters() if item not in slow]}]
    return groups + [{"params": list(slow), "rate_share": encoder_share}] * bool(slow)


def distributed(network: torch.nn.Module, device: str | torch.device) -> torch.nn.Module:
    """The network for one rank of several."""
    join_ranks(device)
    return torch.nn.parallel.DistributedDataParallel(network) if torch.distributed.is_initialized() else network
