"""Living inside MONAI's bundle runner."""

from importlib import import_module
from typing import Any

MODULE_OF = {"bundle_root": "workflow", "new_folder": "workflow", "start": "startup"}
__all__ = list(MODULE_OF)


def __getattr__(name: str) -> Any:
    """Import on first use, as `commands` is also needed where torch is not."""
    if name not in MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{MODULE_OF[name]}", __name__), name)
