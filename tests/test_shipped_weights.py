"""The weights that bundles ship with, and the script behind the published figures."""

import json
import shutil
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import ROOT, dice, load, read_reference, rows, run, save_volume, shell, summary, weights

from richseg_monai import Segmenter
from richseg_monai.bundles import bundles_dir

SHIPPED = json.loads((ROOT / "scripts/shipped_weights.json").read_text())


def test_the_weights_are_small_and_come_with_their_split():
    sizes = {file.parts[-3]: file.stat().st_size for file in bundles_dir().glob("*/models/model.pt")}
    assert "rich_unet_cvc" in SHIPPED
    assert max(sizes[name] for name in SHIPPED) <= 25e6
    assert sum(sizes[name] for name in SHIPPED) <= 130e6
    for name, record in SHIPPED.items():
        state = weights(bundles_dir() / name)
        assert {state[key].dtype for key in state if key.endswith("weight")} == {torch.float16}
        assert record["failures"]
        assert len(rows(bundles_dir() / name / "split.csv")) == sum(record["cases"].values())


@pytest.mark.parametrize("name", [name for name in SHIPPED if name.endswith("cvc")])
def test_evaluation_gives_the_model_cards_figures(tmp_path, real_data, name):
    run("evaluation", name, dataset_dir=real_data / "CVC-ClinicDB", output_dir=tmp_path / "scores")
    found = summary(tmp_path / "scores")
    assert (found["cases"], found["left_out"]) == (96, 516)
    assert found["labels"]["polyp"]["dice"]["mean"] == pytest.approx(SHIPPED[name]["dice"], abs=0.003)
    assert f"{SHIPPED[name]['dice']:.3f}" in (bundles_dir() / name / "docs/README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "image", "mask"),
    [
        ("rich_unet_glas", "GlaS/train_*[0-9].bmp", "GlaS/train_*_anno.bmp"),
        ("rich_unet_isic", "ISIC2017/train/images/*", "ISIC2017/train/masks/*"),
    ],
)
def test_each_model_finds_its_target(real_data, name, image, mask):
    image, mask = (min((real_data / "samples").glob(pattern)) for pattern in (image, mask))
    assert dice(Segmenter(name)(image), read_reference(mask, binary="glas" in name)) > 0.7


@pytest.mark.parametrize("name", [name for name in SHIPPED if name.endswith("heart")])
def test_the_heart_models_take_a_scan_whose_header_is_right(tmp_path, real_data, name):
    image = min((real_data / "samples/Task02_Heart/imagesTr").glob("la_*"))
    across, down, between = nib.load(image).header.get_zooms()
    sagittal = np.array([[0, 0, between, 0], [-across, 0, 0, 0], [0, down, 0, 0], [0, 0, 0, 1]])
    corrected = save_volume(tmp_path / "corrected.nii.gz", load(image), sagittal)
    assert dice(Segmenter(name)(corrected), load(image.parent.with_name("labelsTr") / image.name)) > 0.8


def test_reproduce_trains_once_and_writes_its_table(tmp_path, pictures):
    shutil.copytree(pictures, tmp_path / "data/CVC-ClinicDB")
    shortened = (
        "import reproduce; from measuring.experiments import EXPERIMENTS\n"
        "for item in EXPERIMENTS: item.options.update(epochs=1, image_size=[32, 32])\n"
        "reproduce.main()"
    )
    words = [sys.executable, "-c", shortened, tmp_path / "data", "--work", tmp_path / "work", "--only", "*/cvc-unet-*"]
    first, second = (shell(words, cwd=ROOT / "scripts") for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr
    assert "finished" in first.stderr
    assert "finished" not in second.stderr
    pooled = summary(tmp_path / "work/sab-net/cvc-unet-0/test")["labels"]["polyp"]["dice"]["pooled"]
    assert f"| {pooled:.3f} | 0.559 |" in (tmp_path / "work/tables.md").read_text()
