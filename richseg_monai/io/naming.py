"""The name of each input's mask."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .scan import Source


def mask_names(sources: Sequence[Source], output_dir: Path) -> list[str]:
    """The input's stem where that is free. Letter case is ignored, as some file systems ignore it."""
    wanted = Counter((source.stem + source.mask_suffix).casefold() for source in sources)
    inputs = {os.path.realpath(source.path).casefold() for source in sources}
    taken = {name for name, count in wanted.items() if count == 1}
    names = []
    for source in sources:
        stem, suffix = source.stem, source.mask_suffix
        if wanted[(stem + suffix).casefold()] > 1:
            stem += source.name.removeprefix(stem).replace(".", "_")
        else:
            taken.remove((stem + suffix).casefold())
        while (stem + suffix).casefold() in taken or os.path.realpath(
            output_dir / (stem + suffix)
        ).casefold() in inputs:
            stem += "_mask"
        taken.add((stem + suffix).casefold())
        names.append(stem + suffix)
    return names
