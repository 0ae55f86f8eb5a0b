"""What happens around each training step and epoch."""

import math
import time
from typing import Any

from ignite.engine import Events

from ..progress import progress_bar
from ..ranks import from_first, rank
from .scorers import Validator

# Validating on a slice costs about a third of training on one, so this keeps it to about a tenth of a run.
VALIDATED_PER_TRAINED = 0.3


class Schedule:
    """Sets the learning rate from the run's progress, and ends the run. With `max_minutes` it follows the clock.

    It keeps `seconds`, `progress` (0 to 1) and `learning_rate` in the trainer's state.

    Args:
        learning_rate: the highest.
        decay: "cosine", after a short warm-up, or "none".
        max_minutes: time for training and validation.
    """

    def __init__(self, learning_rate: float, decay: str = "cosine", max_minutes: float | None = None) -> None:
        if decay not in ("cosine", "none"):
            raise ValueError(f"decay must be 'cosine' or 'none', got {decay!r}.")
        self.learning_rate = learning_rate
        self.decay = decay
        self.max_minutes = max_minutes
        self.started = 0.0

    def attach(self, trainer: Any) -> None:
        trainer.state.seconds = trainer.state.progress = 0.0
        trainer.add_event_handler(Events.STARTED, self.start_clock)
        trainer.add_event_handler(Events.ITERATION_STARTED, self.set_rate)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.advance)

    def start_clock(self, trainer: Any) -> None:
        self.started = time.monotonic() - trainer.state.seconds

    def set_rate(self, trainer: Any) -> None:
        state, share = trainer.state, 1.0
        if self.decay == "cosine":
            share = min(0.05 + state.progress / 0.04, (1 + math.cos(math.pi * state.progress)) / 2)
        state.learning_rate = self.learning_rate * share
        for group in trainer.optimizer.param_groups:
            group["lr"] = state.learning_rate * group.get("rate_share", 1)

    def advance(self, trainer: Any) -> None:
        state = trainer.state
        state.seconds = time.monotonic() - self.started
        state.progress = state.iteration / (state.max_epochs * state.epoch_length)
        if self.max_minutes:
            state.progress = max(state.progress, from_first(state.seconds) / (60 * self.max_minutes))
            if state.progress >= 1:
                trainer.terminate_epoch()
                trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: trainer.terminate())


class Validate:
    """Puts "val_dice" in the trainer's metrics every `interval` epochs and after the last.

    Without an interval, one is chosen from the sizes of the subsets. It never depends on the clock.
    """

    def __init__(self, validator: Validator, interval: int | None = None) -> None:
        self.validator = validator
        self.interval = interval

    def attach(self, trainer: Any) -> None:
        trainer.state.validation_slices = 0
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.validate)

    def validate(self, trainer: Any) -> None:
        state = trainer.state
        trained = state.epoch_length * trainer.data_loader.batch_size
        interval = self.interval or max(1, round(state.validation_slices / (VALIDATED_PER_TRAINED * trained)))
        state.metrics.pop("val_dice", None)
        if self.validator.cases and rank() == 0 and (state.epoch % interval == 0 or state.progress >= 1):
            self.validator.run(state.epoch)
            state.metrics["val_dice"] = self.validator.state.metrics["val_mean_dice"]


class ShowProgress:
    """A bar over the whole run, with the latest loss and validation Dice."""

    bar: Any = None

    def attach(self, trainer: Any) -> None:
        trainer.add_event_handler(Events.STARTED, self.open)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.update)
        trainer.add_event_handler(Events.COMPLETED, self.close)
        trainer.add_event_handler(Events.EXCEPTION_RAISED, self.abandon)

    def open(self, trainer: Any) -> None:
        layout = "Training: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        self.bar = progress_bar(total=1.0, initial=trainer.state.progress, bar_format=layout, smoothing=0, miniters=0)
        self.dice = ""

    def update(self, trainer: Any) -> None:
        state = trainer.state
        if "val_dice" in state.metrics:
            self.dice = f", validation Dice {state.metrics['val_dice']:.3f}"
        self.bar.set_postfix_str(f"epoch {state.epoch}, loss {state.loss:.3f}{self.dice}", False)
        self.bar.update(min(state.progress, 1 - 1e-9) - self.bar.n)

    def abandon(self, trainer: Any, error: BaseException) -> None:
        if self.bar is not None:
            self.bar.close()
        raise error

    def close(self, trainer: Any) -> None:
        self.update(trainer)
        self.bar.close()
