"""ONNX export."""

import json
import logging
import warnings
from pathlib import Path

import torch

from .errors import UserError
from .io.atomic import write_atomically
from .segmenter import Segmenter

PREPROCESSING_KEYS = ("labels", "volumes", "channels", "image_size", "spacing", "slice_axis", "window", "neighbours")


def export_onnx(bundle: Path, file: Path) -> None:
    """The network in float32, for any batch size at the bundle's image size, with its settings as metadata."""
    if file.suffix.lower() != ".onnx":
        raise UserError(f"{file} must end in .onnx.")
    if file.exists():
        raise UserError(f"{file} exists, and is not overwritten. Remove it, or choose another name.")
    segmenter = Segmenter(bundle, device="cpu")
    settings = {key: segmenter.setting(key) for key in (*PREPROCESSING_KEYS, "largest_component")}
    example = torch.zeros(2, settings["channels"] * (2 * settings["neighbours"] + 1), *settings["image_size"])
    network = segmenter.network.to(memory_format=torch.contiguous_format)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # The exporter warns about its own internals.
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["image"],
            output_names=["logits"],
            dynamic_shapes=[{0: torch.export.Dim("batch")}],
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # They hold stack traces, with this machine's paths.
        del node.metadata_props[:]
    model.metadata_props.add(key="richseg", value=json.dumps(settings))
    write_atomically(file, model.SerializeToString())
    print(f"Wrote {file}: image (batch, {', '.join(map(str, example.shape[1:]))}) to logits.")
    print("Prepare its input with these settings, which are also in its metadata; docs/export.md gives the steps.")
    print(json.dumps(settings))
