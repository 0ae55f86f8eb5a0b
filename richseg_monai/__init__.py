"""RichSeg: MONAI bundles for Rich-U-Net and SAB-Net."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands with no network never pay for torch."""
    if name == "Segmenter":
        return import_module(".segmenter", __name__).Segmenter
    if name in {"bundles", "data", "engines", "io", "networks", "runner", "scoring", "training", "transforms"}:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
