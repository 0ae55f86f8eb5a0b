"""After each epoch: the state that resumes a run, its history, and its best weights."""

import time
from itertools import product
from pathlib import Path
from typing import Any

from ignite.engine import Events
from torch import Tensor, nn

from ..io.atomic import write_atomically
from ..io.tables import format_table
from ..ranks import rank
from .weights import load, save, save_weights

HISTORY_COLUMNS = ("epoch", "seconds", "learning_rate", "train_loss", "val_dice", "images_per_second")
RESUMED_STATE = ("epoch", "iteration", "seconds", "progress")
# On a GPU an epoch can take less time than saving it, so some are passed over to keep saving to this share of a run.
SAVING_SHARE = 0.05


class Checkpoints:
    """Writes checkpoint.pt, then models/model.pt and history.csv, which follow from it; and TensorBoard's curves.

    model.pt holds the weights with the best validation Dice, or the latest until there has been a validation.
    MONAI's CheckpointLoader would forget the best score on resuming.
    """

    def __init__(self, network: nn.Module, tensorboard: bool = True) -> None:
        self.network = network
        self.tensorboard = tensorboard
        self.folder = Path()
        self.history: list[dict[str, Any]] = []
        self.best_weights: dict[str, Tensor] = {}
        self.losses: list[float] = []
        self.epoch_started = self.last_step_ended = self.next_save = 0.0
        self.published = 0
        self.curves: Any = None

    @property
    def state_file(self) -> Path:
        return self.folder / "checkpoint.pt"

    @property
    def weights_file(self) -> Path:
        return self.folder / "models" / "model.pt"

    @property
    def best(self) -> dict[str, Any]:
        return max(reversed(self.history), key=lambda row: -1 if row["val_dice"] is None else row["val_dice"])

    def attach(self, trainer: Any) -> None:
        trainer.state.checkpoints = self
        if rank() == 0:
            trainer.add_event_handler(Events.EPOCH_STARTED, self.start_epoch)
            trainer.add_event_handler(Events.ITERATION_COMPLETED, self.note_step)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self.save)
            trainer.add_event_handler(Events.COMPLETED, lambda: self.curves and self.curves.close())

    def start_epoch(self) -> None:
        self.losses, self.epoch_started = [], time.monotonic()

    def note_step(self, trainer: Any) -> None:
        self.losses.append(trainer.state.loss)
        self.last_step_ended = time.monotonic()

    def save(self, trainer: Any) -> None:
        state = trainer.state
        rate = len(self.losses) * trainer.data_loader.batch_size / (self.last_step_ended - self.epoch_started)
        loss = sum(self.losses) / len(self.losses)
        values = (state.epoch, round(state.seconds, 1), state.learning_rate, loss, state.metrics.get("val_dice"))
        self.history.append(dict(zip(HISTORY_COLUMNS, (*values, round(rate, 1)), strict=True)))
        if self.best is self.history[-1]:
            self.best_weights = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        started = time.monotonic()
        if started >= self.next_save or state.progress >= 1:
            saved = {name: getattr(state, name) for name in RESUMED_STATE}
            saved |= {"network": self.network.state_dict(), "optimizer": trainer.optimizer.state_dict()}
            save(self.state_file, {**saved, "history": self.history, "best_weights": self.best_weights})
            self.publish()
            self.next_save = started + (time.monotonic() - started) / SAVING_SHARE

    def publish(self) -> None:
        if self.best["epoch"] > self.published:
            save_weights(self.weights_file, self.best_weights)
        write_atomically(self.folder / "history.csv", format_table(HISTORY_COLUMNS, self.history))
        if self.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.curves = self.curves or SummaryWriter(self.folder / "tensorboard", purge_step=1)
            for row, name in product(self.history[self.published :], HISTORY_COLUMNS[2:]):
                if row[name] is not None:
                    self.curves.add_scalar(name, row[name], row["epoch"])
        self.published = len(self.history)

    def resume(self, trainer: Any, saved: dict[str, Any]) -> None:
        self.network.load_state_dict(saved["network"])
        trainer.optimizer.load_state_dict(saved["optimizer"])
        for name in RESUMED_STATE:
            setattr(trainer.state, name, saved[name])
        self.history, self.best_weights = saved["history"], saved["best_weights"]
        if rank() == 0:
            self.publish()  # The kill may have come between the checkpoint and these.

    def read_state(self) -> dict[str, Any] | None:
        return load(self.state_file) if self.state_file.exists() else None
