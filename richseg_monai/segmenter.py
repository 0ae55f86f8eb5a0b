"""Segmenting single files from Python."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .bundles import find_bundle
from .engines.batch_loop import apply
from .engines.weights import load_weights
from .errors import UserError
from .io import as_source, encode_mask
from .io.atomic import write_atomically
from .runner.programmatic import open_workflow


class Segmenter:
    """A bundle's weights and its path from a file to a mask, loaded once.

    Args:
        bundle: a bundle's name or folder.
        device: "cpu", "cuda" or "cuda:N"; CUDA if present by default.
        precision: "auto", "bfloat16" or "float32".
    """

    def __init__(self, bundle: str | Path, device: str | None = None, precision: str | None = None) -> None:
        try:
            self.parser = open_workflow(find_bundle(bundle), device=device, precision=precision).parser
        except SystemExit as refusal:  # The runner's way to report a bad option must not end the caller's program.
            raise UserError(str(refusal).removeprefix("Error: ")) from None
        self.labels: list[str] = self.setting("labels")
        self.network = self.setting("network").eval()
        load_weights(Path(self.setting("checkpoint")), self.network)
        self.preprocessing, self.inferer, self.postprocessing = map(
            self.setting, ("preprocessing", "inferer", "postprocessing")
        )

    def setting(self, key: str) -> Any:
        """What a key of the bundle's inference.json evaluates to."""
        return self.parser.get_parsed_content(key)

    def __call__(self, image: str | os.PathLike[str], output: str | os.PathLike[str] | None = None) -> np.ndarray:
        """Class numbers in the shape of the image: (height, width), or a volume's own (i, j, k).

        With `output`, a .png or .nii.gz path that does not exist yet, the mask is written there too.
        """
        source = as_source(image)
        if output and not os.fspath(output).lower().endswith(source.mask_suffix):
            raise UserError(f"{output} must end in {source.mask_suffix}, the format of this image's mask.")
        if output and os.path.lexists(output):
            raise UserError(f"{output} exists, and is not overwritten. Choose another name.")
        data = apply(self.preprocessing, {"image": source})
        data = apply(self.postprocessing, {**data, "pred": self.inferer(data["image"][None], self.network)[0]})
        if output:
            write_atomically(Path(output), encode_mask(data["mask"], data["scan"], len(self.labels)))
        return data["mask"]
