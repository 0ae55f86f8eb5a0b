"""The table of tasks, and the builder that turns a row into a bundle. Nothing here imports torch."""

from .catalogue import bundles_dir, find_bundle

__all__ = ["bundles_dir", "find_bundle"]
