"""Finding, reading and writing files. Nothing here imports torch."""

from .finding import as_source, find_sources
from .reading import encode_mask, read_scan
from .references import read_mask
from .scan import Scan, Source

__all__ = ["Scan", "Source", "as_source", "encode_mask", "find_sources", "read_mask", "read_scan"]
