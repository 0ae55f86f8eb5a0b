"""Data sets: layouts, groups, splits and slices."""

from .slices import SliceDataset, SliceLoader

__all__ = ["SliceDataset", "SliceLoader"]
