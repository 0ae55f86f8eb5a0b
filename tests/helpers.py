"""Small files, bundles and runs for the tests."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import monai.bundle
import nibabel as nib
import numpy as np
import torch
from PIL import Image

from richseg_monai.bundles import bundles_dir
from richseg_monai.io import as_source, read_mask, read_scan

ROOT = Path(__file__).parents[1]
LABEL_ENVIRONMENT = ROOT / ".venv-label"
CONFIG_OF = {"training": "train.json", "inference": "inference.json", "evaluation": "evaluate.json"}
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc_per_node=2",
]
SMALL = {"image_size": [64, 64], "pretrained": False, "epochs": 1, "train#dataloader#epoch_images": [16, 16]}


def config(bundle, run_id):
    return str(bundles_dir() / bundle / "configs" / CONFIG_OF[run_id])


def run(run_id, bundle, **options):
    monai.bundle.run(run_id, config_file=config(bundle, run_id), **options)


def train(bundle, data, output, **options):
    run("training", bundle, dataset_dir=data, output_dir=output, **{**SMALL, **options})
    return output


def command(run_id, bundle, *words, **options):
    flags = [word for key, value in options.items() for word in (f"--{key}", str(value))]
    return [
        sys.executable,
        "-m",
        "monai.bundle",
        "run",
        run_id,
        "--config_file",
        config(bundle, run_id),
        *words,
        *flags,
    ]


def shell(words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, encoding="utf-8", timeout=600, **options)


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def weights(run_folder):
    return torch.load(run_folder / "models" / "model.pt", weights_only=True)


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def dice(first, second):
    first, second = np.asarray(first) > 0, np.asarray(second) > 0
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def read(path):
    return read_scan(as_source(path))


def read_reference(*paths, classes=2, binary=False, grid=None):
    return read_mask([as_source(path) for path in paths], classes, binary, grid).voxels[0]


def load(path):
    return np.asarray(Image.open(path)) if str(path).endswith(".png") else np.asanyarray(nib.load(path).dataobj)


def shape_mask(height=60, width=90):
    """An L, which no flip or transposition maps onto itself."""
    mask = np.zeros((height, width), bool)
    mask[height // 6 : height // 2, width // 9 : width // 3] = True
    mask[height // 3 : height // 2, width // 9 : 2 * width // 3] = True
    return mask


def picture(height=60, width=90, seed=0):
    noise = np.random.default_rng(seed).integers(0, 20, (height, width, 3))
    return (np.where(shape_mask(height, width)[..., None], [230, 200, 170], [40, 20, 30]) + noise).astype(np.uint8)


def save_picture(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def organ(shape=(40, 36, 20)):
    mask = np.zeros(shape, bool)
    mask[5:17, 6:28, 3:11] = True
    mask[5:30, 6:14, 3:8] = True
    return mask


def ct(shape=(40, 36, 20)):
    return np.where(organ(shape), 200, -100).astype(np.int16)


AFFINE = np.array([[1.5, 0, 0, -30], [0, 2.0, 0, 12], [0, 0, 3.0, 7], [0, 0, 0, 1]])


def nifti(voxels, affine=AFFINE):
    image = nib.Nifti1Image(voxels, affine, dtype=voxels.dtype)
    image.set_qform(affine, 1)
    image.set_sform(affine, 1)
    image.header.set_xyzt_units("mm")
    return image


def save_volume(path, voxels, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(voxels if isinstance(voxels, nib.Nifti1Image) else nifti(voxels, affine), path)
    return path


def threshold_bundle(folder, name):
    """A real bundle whose network marks what is bright, so that the right mask is known."""
    shutil.copytree(bundles_dir() / name, folder, ignore=shutil.ignore_patterns("models", "data", "split.csv"))
    for file in ("inference.json", "evaluate.json"):
        path = folder / "configs" / file
        content = json.loads(path.read_text())
        content["network_def"] = {"_target_": "torch.nn.Conv2d", "in_channels": 3, "out_channels": 2, "kernel_size": 1}
        content |= {"image_size": [96, 96], "largest_component": False}
        content |= {"neighbours": 1} if content["volumes"] else {}
        path.write_text(json.dumps(content))
    weight = torch.zeros(2, 3, 1, 1)
    weight[1, 1] = 1
    (folder / "models").mkdir()
    bias = torch.tensor([0.5 if content["volumes"] else 1.0, 0])
    torch.save({"weight": weight, "bias": bias}, folder / "models" / "model.pt")
    return folder
