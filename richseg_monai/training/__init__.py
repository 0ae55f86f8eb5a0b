"""Training runs and their folders."""

from .run import TrainingRun
from .subsets import DataSplit

__all__ = ["DataSplit", "TrainingRun"]
