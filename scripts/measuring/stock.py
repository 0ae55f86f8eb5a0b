"""The peer: what MONAI's tutorials would build around the same network, weights and resolution, in float32.

Usage: stock.py predict BUNDLE IN OUT DEVICE | train BUNDLE DATA SECONDS DEVICE | score PRED TRUTH
There are no loader processes: each would import MONAI again, which on few cores costs more than it saves.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai import metrics
from monai import transforms as mt
from monai.bundle import ConfigParser
from monai.data import CacheDataset, DataLoader, Dataset, decollate_batch
from monai.inferers import SliceInferer
from monai.networks import one_hot

BOTH = ["image", "label"]


def settings(bundle: str, name: str) -> Any:
    parser = ConfigParser()
    parser.read_config(str(Path(bundle, "configs", name)))
    return parser.get_parsed_content


def with_neighbours(volume: torch.Tensor, neighbours: int) -> torch.Tensor:
    depth = torch.arange(volume.shape[2])
    offsets = range(-neighbours, neighbours + 1)
    return torch.cat([volume[:, :, (depth + offset).clamp(0, len(depth) - 1)] for offset in offsets], 1)


def predict(bundle: str, source: str, output: str, device: str) -> None:
    setting = settings(bundle, "inference.json")
    network, volumes, size = setting("network_def"), setting("volumes"), tuple(setting("image_size"))
    network.load_state_dict(torch.load(Path(bundle, "models", "model.pt"), weights_only=True))
    network.to(device).eval()
    normalise: Any = mt.NormalizeIntensityd("image")
    if window := setting("window"):
        normalise = mt.ScaleIntensityRanged("image", window[0], window[1], 0, 1, clip=True)
    if volumes:
        load = mt.LoadImaged("image", ensure_channel_first=True)
        spacing = mt.Spacingd("image", (-1, setting("spacing"), setting("spacing")))
        preprocessing = mt.Compose([load, mt.Orientationd("image", "SPR"), spacing, normalise])
    else:
        load = mt.LoadImaged("image", "PILReader", reverse_indexing=False, ensure_channel_first=True)
        preprocessing = mt.Compose([load, mt.Resized("image", size), normalise])
    postprocessing = mt.Compose(
        [
            mt.Activationsd("pred", softmax=True),
            mt.Invertd("pred", preprocessing, "image", nearest_interp=False, device=device),
            mt.AsDiscreted("pred", argmax=True),
            *([mt.KeepLargestConnectedComponentd("pred")] if setting("largest_component") else []),
            *([] if volumes else [mt.Transposed("pred", (0, 2, 1))]),
            mt.SaveImaged(
                "pred",
                output_dir=output,
                output_postfix="",
                output_ext=".nii.gz" if volumes else ".png",
                output_dtype=np.uint8,
                separate_folder=False,
                print_log=False,
            ),
        ]
    )
    files = [{"image": str(file)} for file in sorted(Path(source).iterdir())]
    inferer = SliceInferer(roi_size=size, sw_batch_size=8, spatial_dim=0, mode="gaussian")
    with torch.no_grad():
        for batch in DataLoader(Dataset(files, preprocessing), batch_size=1 if volumes else 8):
            images = batch["image"].to(device)
            batch["pred"] = (
                inferer(with_neighbours(images, setting("neighbours")), network) if volumes else network(images)
            )
            for item in decollate_batch(batch):
                postprocessing(item)


def mix_colours(image: torch.Tensor) -> torch.Tensor:
    saturation = np.random.uniform(0.5, 1.5)
    mixing = saturation * torch.eye(3) + (1 - saturation) / 3 + 0.28 * (torch.rand(3, 3) - 0.5)
    return torch.einsum("ij,jhw->ihw", mixing, image)


def train(bundle: str, data: str, seconds: str, device: str) -> None:
    """Prints images a second, from cached pictures and with the bundle's augmentation in MONAI's transforms."""
    setting = settings(bundle, "train.json")
    size, network, loss = tuple(setting("image_size")), setting("network_def").to(device), setting("loss")
    warp: dict[str, Any] = {
        "rotate_range": np.pi / 4,
        "scale_range": (0.45, 0.45),
        "translate_range": (size[0] * 0.15,) * 2,
        "padding_mode": "border",
    }
    transform = mt.Compose(
        [
            mt.LoadImaged(BOTH, ensure_channel_first=True),
            mt.Resized(BOTH, size, mode=("area", "nearest")),
            mt.NormalizeIntensityd("image"),
            mt.AsDiscreted("label", threshold=128),
            mt.RandFlipd(BOTH, 0.5, 0),
            mt.RandRotate90d(BOTH, 0.75),
            mt.Rand2DElasticd(BOTH, size[0] / 5, (0, size[0] * 0.03), prob=1, mode=("bilinear", "nearest"), **warp),
            mt.RandCoarseDropoutd(BOTH, 1, size[0] // 4, fill_value=0, prob=0.3),
            mt.RandAdjustContrastd("image", 1, (0.67, 1.5)),
            mt.RandLambdad("image", mix_colours, track_meta=False),
            mt.RandScaleIntensityd("image", 0.25, 1),
            mt.RandShiftIntensityd("image", 0.3, prob=1),
            mt.RandGaussianSmoothd("image", prob=1),
            mt.RandGaussianNoised("image", 0.5, std=0.08),
        ]
    )
    files = [{"image": file, "label": Path(data, "masks", file.name)} for file in Path(data, "images").iterdir()]
    loader = DataLoader(CacheDataset(files, transform, progress=False), batch_size=8, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3)
    ends: list[float] = []
    while len(ends) < 5 or ends[-1] - ends[2] < float(seconds):
        for batch in loader:
            optimizer.zero_grad()
            step_loss = loss(network(batch["image"].to(device)), batch["label"].to(device))
            step_loss.backward()
            optimizer.step()
            step_loss.item()
            ends.append(time.perf_counter())
    print(8 * (len(ends) - 3) / (ends[-1] - ends[2]))


def score(predictions: str, truth: str) -> None:
    load = mt.LoadImage(ensure_channel_first=True, dtype=np.uint8)
    for file in sorted(Path(truth).iterdir()):
        pair = load(Path(predictions, file.name)), load(file)
        classes, spacing = int(pair[1].max()) + 1, pair[1].pixdim.tolist()
        masks = [one_hot(mask[None].as_tensor(), classes) for mask in pair]
        print(
            metrics.DiceMetric(include_background=False)(*masks),
            metrics.MeanIoU(include_background=False)(*masks),
            metrics.ConfusionMatrixMetric(include_background=False)(*masks),
            metrics.HausdorffDistanceMetric(percentile=95)(*masks, spacing=spacing),
            metrics.SurfaceDiceMetric([2.0] * (classes - 1))(*masks, spacing=spacing),
        )


if __name__ == "__main__":
    commands: dict[str, Any] = {"predict": predict, "train": train, "score": score}
    commands[sys.argv[1]](*sys.argv[2:])
