"""Engines, inferers and handlers."""

from .checkpoints import Checkpoints
from .folder_segmenter import FolderSegmenter
from .handlers import Schedule, ShowProgress, Validate
from .inferer import SliceWindowInferer
from .precision import default_device
from .scorers import Scorer, UnseenScorer, Validator
from .trainer import SliceTrainer, distributed, on_device, parameter_groups
from .training_inferer import MixedPrecisionInferer

__all__ = [
    "Checkpoints",
    "FolderSegmenter",
    "MixedPrecisionInferer",
    "Schedule",
    "Scorer",
    "ShowProgress",
    "SliceTrainer",
    "SliceWindowInferer",
    "UnseenScorer",
    "Validate",
    "Validator",
    "default_device",
    "distributed",
    "on_device",
    "parameter_groups",
]
