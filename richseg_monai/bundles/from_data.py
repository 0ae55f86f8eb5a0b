"""`richseg new`: a row of the table, filled in from a user's data, with the reason for each choice."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..io.finding import is_clutter
from ..io.scan import describe_shape
from ..io.slicing import COARSER_BY, SLICE_AXES
from ..runner.commands import bundle_command
from .builder import bundle_files, write_files
from .catalogue import find_weights
from .recipes import fitted_to
from .survey import Survey, survey
from .tasks import Task

# The longer side on the network's grid. Smaller images are enlarged, as the networks halve them five times.
SMALLEST_SIDE, LARGEST_SIDE = 96, 256
# Air or padding in Hounsfield units. MRI has no such values.
AIR = -500
# Slices thicker than this many pixels show too different a cut to help as channels.
THICKEST_NEIGHBOUR = 4
IMAGES_TO_TRAIN_ON = 60_000

type Choice = tuple[dict[str, Any], str]


def multiple_of_32(length: float) -> int:
    """Rounded up, unless it is only just over: the inferer takes a slightly larger slice whole."""
    return 32 * max(1, math.ceil(length / 32 - 0.25))


def choose_channels(data: Survey) -> Choice:
    most = max(look.channels for look in data.looks)
    if data.volumes or most not in (1, 3):
        return {"channels": most}, f"every image has {most}"
    if coloured := sum(look.coloured for look in data.looks):
        return {"channels": 3}, f"{coloured} of {len(data.looks)} pictures are in colour"
    return {"channels": 1}, "all pictures are grey"


def choose_labels(data: Survey, binary: bool) -> Choice:
    found = sorted(set().union(*(look.classes for look in data.looks)))
    if not found:
        raise UserError("Every mask is empty, so there is nothing to learn. Check the masks.")
    if gaps := sorted(set(range(1, found[-1])) - set(found)):
        raise UserError(
            f"The masks hold the values {', '.join(map(str, found[:12]))} but never {gaps[0]}. "
            "Number the classes 1, 2, 3 and so on, or pass --binary to make them one."
        )
    names = {} if binary else data.label_names
    labels = [names.get(n, "foreground" if found == [1] else f"class {n}") for n in found]
    labels = [f"{name} {n}" if labels.count(name) > 1 else name for n, name in enumerate(labels, 1)]
    reason = "--binary makes all values above 0 one class" if binary else f"the masks hold 0 to {found[-1]}"
    reason += ", named by dataset.json" if names else ""
    if len(found) > 5 and not names:
        reason += "; if these number the objects of one class, pass --binary"
    return {"labels": tuple(labels), "binary": binary}, reason


def choose_slice_axis(data: Survey) -> Choice:
    spacing = np.median([look.spacing for look in data.looks], 0)
    shape = np.median([look.shape for look in data.looks], 0)
    planes, typical = list(SLICE_AXES), "×".join(f"{step:.3g}" for step in spacing)
    if shape.min() == 1:
        return {"slice_axis": planes[shape.argmin()]}, "the scans are single slices"
    if spacing.max() > COARSER_BY * spacing[2]:
        return {"slice_axis": planes[spacing.argmax()]}, f"the coarsest axis of the median spacing, {typical} mm"
    if spacing[2] > COARSER_BY * spacing.min():
        return {"slice_axis": "axial"}, f"the coarsest axis of the median spacing, {typical} mm"
    return {"slice_axis": "axial"}, f"no axis of the median spacing, {typical} mm, is coarser"


def choose_grid(data: Survey, slice_axis: str) -> tuple[Choice, Choice]:
    """The size and the spacing."""
    if not data.volumes:
        shape = np.median([look.shape for look in data.looks], 0)
        side = np.clip(shape.max(), SMALLEST_SIDE, LARGEST_SIDE)
        size = tuple(32 * max(1, round(length * side / shape.max() / 32)) for length in shape)
        reason = f"the median is {shape[0]:.0f}×{shape[1]:.0f}; the longer side stays within 96 to 256"
        return ({"size": size}, reason), ({"spacing": None}, "pictures have none, and are resized whole")
    across = SLICE_AXES[slice_axis]
    in_plane = [axis for axis in (2, 1, 0) if axis != across]
    spacings = np.median([look.spacing for look in data.looks], 0)
    extent = np.percentile([np.multiply(look.shape, look.spacing)[in_plane] for look in data.looks], 90, 0)
    native = spacings[in_plane].min()
    spacing = float(f"{extent.max() / np.clip(extent.max() / native, SMALLEST_SIDE, LARGEST_SIDE):.4g}")
    size = tuple(min(multiple_of_32(length / spacing), LARGEST_SIDE) for length in extent)
    neighbours = int(spacings[across] <= THICKEST_NEIGHBOUR * max(spacing, native))
    return (
        ({"size": size}, f"the slices of nine scans in ten fit in {extent[0]:.0f}×{extent[1]:.0f} mm"),
        (
            {"spacing": spacing, "neighbours": neighbours},
            f"the median is {native:.3g} mm, and a slice's longer side stays within 96 to 256 pixels; "
            f"slices are {spacings[across]:.3g} mm apart, so neighbours are {'' if neighbours else 'not '}channels",
        ),
    )


def choose_intensity(data: Survey) -> Choice:
    lowest = np.array([look.lowest for look in data.looks])
    named_ct = [name.upper() for name in data.modalities] == ["CT"] and lowest.max() < -20
    single = data.volumes and data.looks[0].channels == 1
    if single and (named_ct or lowest.max() < AIR):
        low, high = np.percentile(np.concatenate([look.foreground for look in data.looks]), (0.5, 99.5))
        # The margin keeps the tissue around the target apart from it.
        window = (int(low) - 100, int(high) + 100)
        return {"window": window, "modality": "CT"}, "these are Hounsfield units; the window covers the foreground's"
    modality = ", ".join(data.modalities) or "unknown"
    return {"window": None, "modality": modality}, "these are not all Hounsfield units, so they have no fixed scale"


def write_bundle_for(
    root: Path, bundle: Path, network: str, groups: Path | None, binary: bool, initial_weights: str | None
) -> None:
    if bundle.is_file() or any(not is_clutter(entry.name) for entry in bundle.glob("*")):
        raise UserError(f"{bundle} is not empty. Name a new folder for the bundle.")
    weights = initial_weights and os.path.abspath(find_weights(initial_weights))
    data = survey(root, groups, binary)
    choices = {"channels": choose_channels(data), "classes": choose_labels(data, binary)}
    choices["slice axis"] = choose_slice_axis(data) if data.volumes else ({}, "pictures need none")
    choices["size"], choices["spacing"] = choose_grid(data, choices["slice axis"][0].get("slice_axis", "axial"))
    choices["intensity"] = choose_intensity(data)
    epoch_images = 1000 if data.volumes else max(64, 0.7 * len(data.looks))
    task = Task(
        title="your own data",
        data_source="Your own data",
        credit="yours",
        terms="those of your data",
        volumes=data.volumes,
        # Left and right may be different classes, which a mirror would swap.
        mirroring="horizontal" if not data.volumes and len(choices["classes"][0]["labels"]) == 1 else "none",
        epochs=int(np.clip(IMAGES_TO_TRAIN_ON / epoch_images, 20, 300)),
        dataset_dir=os.path.abspath(root),
        groups=os.path.abspath(groups) if groups else None,
        initial_weights=weights,
        **{key: value for fields, _ in choices.values() for key, value in fields.items()},
    )
    write_files(bundle, bundle_files(bundle.resolve().name, network, task))
    final = fitted_to(network, task)
    shown = {
        "channels": final.channels,
        "classes": ", ".join(("background", *final.labels)),
        "slice axis": final.slice_axis if final.volumes else "none",
        "size": describe_shape(final.size) + (" (reduced for SAB-Net)" if final.size != task.size else ""),
        "spacing": f"{final.spacing} mm" if final.spacing else "none",
        "intensity": "window of {} to {} HU".format(*final.window) if final.window else "each image standardised",
    }
    print(f"{len(data.looks)} {'volumes' if data.volumes else 'pictures'} in {root}")
    print(*(f"  {name + ':':12}{shown[name]} ({reason})" for name, (_, reason) in choices.items()), sep="\n")
    print(f"Wrote {bundle}. Train it with:\n  {bundle_command('training', bundle / 'configs' / 'train.json', {})}")
