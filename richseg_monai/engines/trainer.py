"""MONAI's trainer, for an endless stream of batches that are augmented on the device."""

from collections.abc import Callable
from typing import Any

import torch
from monai.engines import IterationEvents, SupervisedTrainer
from torch import Tensor

from ..errors import UserError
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
        batch = apply(
            self.augmentation, {"image": batch["image"].to(device).float(), "label": batch["label"].to(device)}
        )
        return batch["image"], batch["label"]

    def check_loss(self) -> None:
        if not self.state.output["loss"].isfinite():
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


def distributed(network: torch.nn.Module, device: str | torch.device) -> torch.nn.Module:
    """The network for one rank of several."""
    join_ranks(device)
    return torch.nn.parallel.DistributedDataParallel(network) if torch.distributed.is_initialized() else network
