"""From a row of the table to a bundle's files."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from .. import __version__
from ..io.atomic import write_atomically
from ..runner.commands import inert
from .configs import evaluate_config, inference_config, multi_gpu_config, train_config
from .recipes import TITLES, Config, fitted_to, paper_recipe
from .tasks import Task

TEMPLATES = Path(__file__).with_name("templates")
SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
TESTED_VERSIONS = {"monai_version": "1.6.2", "pytorch_version": "2.15.0", "numpy_version": "2.6.0"}
REQUIRED_PACKAGES = {"richseg-monai": __version__, "pytorch-ignite": "0.5.5", "nibabel": "5.5.0"}


def as_json(content: Any) -> str:
    """In ASCII, as MONAI reads configs in the locale's encoding."""
    return json.dumps(content, indent=2, default=str) + "\n"


def render(template: str, **values: Any) -> str:
    source = (TEMPLATES / template).read_text(encoding="utf-8")
    return jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True).render(**values)


def data_format(
    modality: str, labels: Sequence[str], channels: int, neighbours: int, size: Sequence[int], spacing: float | None
) -> Config:
    """What the network itself takes and gives: one slice, or one window of a slice."""
    offsets = range(-neighbours, neighbours + 1)
    names = [
        f"channel {n}" + (f" of slice {offset:+}" if offset else "") for offset in offsets for n in range(channels)
    ]
    shared = {"spatial_shape": list(size), "dtype": "float32", "value_range": [], "is_patch_data": bool(spacing)}
    image = {"type": "image", "format": "magnitude", "modality": inert(modality), "num_channels": len(names), **shared}
    image |= {"channel_def": {str(number): name for number, name in enumerate(names)}}
    pred = {"type": "image", "format": "segmentation", "num_channels": len(labels), **shared}
    pred |= {"channel_def": {str(number): inert(name) for number, name in enumerate(labels)}}
    return {"inputs": {"image": image | ({"in_plane_spacing": spacing} if spacing else {})}, "outputs": {"pred": pred}}


def metadata(name: str, network: str, task: Task) -> Config:
    labels = ["background", *task.labels]
    return {
        "schema": SCHEMA,
        "version": __version__,
        "changelog": {__version__: "First release"},
        **TESTED_VERSIONS,
        "required_packages_version": REQUIRED_PACKAGES,
        "name": inert(name),
        "task": f"Segmentation of {task.title}",
        "description": f"{TITLES[network]} for {task.title}",
        "authors": "RichSeg developers",
        "copyright": "Copyright (c) RichSeg developers",
        "data_source": task.data_source,
        "data_type": "volumes" if task.volumes else "pictures",
        "intended_use": "Research only. This is not a medical device.",
        "references": [task.credit],
        "network_data_format": data_format(
            task.modality, labels, task.channels, task.neighbours, task.size, task.spacing
        ),
    }


def bundle_files(name: str, network: str, task: Task, weights: Config | None = None) -> dict[str, str]:
    """`weights` describes those that the bundle ships with, for its model card."""
    task = fitted_to(network, task)
    card = render("model_card.md.j2", name=name, network=network, title=TITLES[network], task=task, weights=weights)
    return {
        "configs/train.json": as_json(train_config(network, task)),
        "configs/multi_gpu_train.json": as_json(multi_gpu_config()),
        "configs/paper_recipe.json": as_json(paper_recipe(network, task)),
        "configs/evaluate.json": as_json(evaluate_config(network, task)),
        "configs/inference.json": as_json(inference_config(network, task)),
        "configs/metadata.json": as_json(metadata(name, network, task)),
        "configs/logging.conf": render("logging.conf"),
        "LICENSE": render("LICENSE"),
        "docs/README.md": card,
    }


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, content in files.items():
        write_atomically(folder / name, content)
