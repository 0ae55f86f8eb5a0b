"""Sparing the garbage collector, in a process that is ours alone."""

import atexit
import gc


def ignore_existing_objects() -> None:
    """The imports leave a million objects, which each full collection would search in vain."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # Triton reports leaks if its objects are never collected.
