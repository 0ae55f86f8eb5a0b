"""All twelve bundles on their real layouts, and bundles made for a user's own data."""

import json
import shutil
import sys

import monai.bundle
import nibabel as nib
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import ROOT, config, ct, load, organ, rows, run, save_volume, shell, summary, train, weights

from richseg_monai import Segmenter, cli
from richseg_monai.bundles import bundles_dir
from richseg_monai.bundles.tasks import BUNDLES
from richseg_monai.networks import ARCHITECTURES

SAMPLES = {
    "cvc": "CVC-ClinicDB-tif",
    "busi": "Dataset_BUSI_with_GT",
    "glas": "GlaS",
    "isic": "ISIC2017",
    "brain": "brain-mat",
    "heart": "Task02_Heart",
    "liver": "Task03_Liver",
}


@pytest.mark.parametrize("name", BUNDLES)
def test_monai_accepts_the_bundle_and_writes_nothing(tmp_path, name):
    for run_id, kind in (("training", "train"), ("inference", "infer")):
        workflow = monai.bundle.create_workflow(config_file=config(name, run_id), workflow_type=kind)
        assert workflow.check_properties() == []
    assert workflow.bundle_root == str(bundles_dir() / name)
    metadata = str(bundles_dir() / name / "configs/metadata.json")
    monai.bundle.verify_net_in_out("network_def", metadata, config(name, "inference"))
    assert list(tmp_path.iterdir()) == []
    assert all(file.read_bytes().isascii() for file in (bundles_dir() / name / "configs").iterdir())


@pytest.fixture
def spleen_scans(real_data, tmp_path):
    """Generated Hounsfield units around the task's real masks."""
    masks = sorted((real_data / "samples/spleen-labels").glob("*.nii.gz"))
    for number in range(3):
        mask = nib.load(masks[number % 2]).slicer[::4, ::4, ::3]
        labels = np.roll(np.asanyarray(mask.dataobj).astype(np.uint8), 5 * number, 1)
        voxels = np.random.default_rng(number).normal(-60, 40, mask.shape) + 170 * labels
        save_volume(tmp_path / f"Task09_Spleen/imagesTr/spleen_{number}.nii.gz", voxels.astype(np.int16), mask.affine)
        save_volume(tmp_path / f"Task09_Spleen/labelsTr/spleen_{number}.nii.gz", labels, mask.affine)
    return tmp_path / "Task09_Spleen"


@pytest.mark.parametrize("name", BUNDLES)
def test_trains_evaluates_and_infers_on_its_real_layout(tmp_path, real_data, request, name):
    task = name.rpartition("_")[2]
    data = request.getfixturevalue("spleen_scans") if task == "spleen" else real_data / "samples" / SAMPLES[task]
    folder = train(name, data, tmp_path / "run", **({"spacing": 7} if BUNDLES[name][1].volumes else {}))
    run("evaluation", folder, dataset_dir=data, output_dir=tmp_path / "scores")
    assert rows(tmp_path / "scores/metrics.csv") == rows(folder / "test/metrics.csv")
    assert list(summary(tmp_path / "scores")["labels"]) == list(BUNDLES[name][1].labels)
    cli.main(["predict", str(folder), str(data / rows(folder / "split.csv")[0]["image"]), "masks"])
    [row] = rows(tmp_path / "masks/results.csv")
    assert load(tmp_path / "masks" / row["output"]).dtype == np.uint8


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_any_architecture_on_a_bundle(tmp_path, pictures, architecture):
    folder = train(
        "sab_net_cvc", pictures, tmp_path / "run", architecture=architecture, recipe="paper", image_size=[32, 32]
    )
    assert type(Segmenter(folder).network) is ARCHITECTURES[architecture]


def test_sab_nets_loss_is_equation_7():
    recipe = json.loads((bundles_dir() / "sab_net_brain/configs/paper_recipe.json").read_text())
    loss = monai.bundle.ConfigParser(recipe).get_parsed_content("loss")
    logits, target = torch.randn(3, 2, 8, 8), torch.randint(2, (3, 1, 8, 8))
    y, t = logits.softmax(1)[:, 1].flatten(1), target.flatten(1)
    expected = (1 - 2 * (y * t).sum(1) / ((y**2).sum(1) + (t**2).sum(1))).mean()
    assert loss(logits, target).item() == pytest.approx(expected.item(), abs=1e-5)


def test_new_takes_nnunet_channels_thick_slices_and_any_class_name(tmp_path, capsys):
    name, affine = "$__import__('sys').exit() #1 @x", np.diag([5.0, 1, 1, 1])
    for number in range(4):
        noise = np.random.default_rng(number).integers(0, 900, (40, 36, 20), np.int16)
        save_volume(tmp_path / f"raw/imagesTr/c{number}_0000.nii.gz", ct() + 200 + noise, affine)
        save_volume(tmp_path / f"raw/imagesTr/c{number}_0001.nii.gz", noise, affine)
        save_volume(tmp_path / f"raw/labelsTr/c{number}.nii.gz", organ() * np.uint8(1 + number % 2), affine)
    (tmp_path / "raw/dataset.json").write_text(json.dumps({"labels": {"background": 0, "core": 1, name: 2}}))
    (tmp_path / "ids.csv").write_text("image,group\nc0,a\nc1,a\nc2,b\nc3,c\n")
    cli.main(["new", "raw", "mine", "--groups", "ids.csv"])
    assert "sagittal (the coarsest axis" in capsys.readouterr().out
    run("training", tmp_path / "mine", epochs=1, pretrained=False, **{"train#dataloader#epoch_images": [8, 8]})
    assert [row["group"] for row in rows(tmp_path / "mine/split.csv")] == [f"patient {p}" for p in "aabc"]
    cli.main(["predict", "mine", "raw/imagesTr", "out"])
    table = rows(tmp_path / "out/results.csv")
    assert [row["output"] for row in table] == [f"c{number}.nii.gz" for number in range(4)]
    assert f"{name}_ml" in table[0]
    with pytest.raises(SystemExit, match="not empty"):
        cli.main(["new", "raw", "mine"])


def test_new_recognises_ct_and_colour(tmp_path, real_data, pictures):
    cli.main(["new", str(real_data / "samples/Task03_Liver"), "liver", "--network", "sab_net"])
    cli.main(["new", str(pictures), "colour"])
    liver, colour = (json.loads((tmp_path / name / "configs/train.json").read_text()) for name in ("liver", "colour"))
    assert liver["window"][0] < 0 < 150 < liver["window"][1]
    assert (liver["labels"], liver["image_size"]) == (["background", "liver", "cancer"], [128, 128])
    assert (colour["channels"], colour["image_size"], colour["window"]) == (3, [128, 160], None)


@pytest.mark.parametrize("architecture", ["rich_unet", "sab_net"])
def test_onnx_runtime_gives_the_masks_that_torch_does(tmp_path, pictures, architecture):
    folder = train("rich_unet_cvc", pictures, tmp_path / "run", architecture=architecture)
    cli.main(["export", str(folder), "ours.onnx"])
    files = {"ckpt_file": folder / "models/model.pt", "meta_file": folder / "configs/metadata.json"}
    monai.bundle.onnx_export(
        "network_def", "monai.onnx", config_file=config(folder, "inference"), **{k: str(v) for k, v in files.items()}
    )
    assert json.loads(onnx.load("ours.onnx").metadata_props[-1].value)["image_size"] == [64, 64]
    assert str(ROOT).encode() not in (tmp_path / "ours.onnx").read_bytes()
    network = Segmenter(folder, device="cpu").network
    for file, batch in (("ours.onnx", 1), ("ours.onnx", 2), ("ours.onnx", 5), ("monai.onnx", 1)):
        session, images = onnxruntime.InferenceSession(file), torch.randn(batch, 3, 64, 64)
        [logits], expected = session.run(None, {session.get_inputs()[0].name: images.numpy()}), network(images).detach()
        np.testing.assert_allclose(logits, expected, atol=2e-3 * expected.abs().max().item())
        assert (logits.argmax(1) == expected.argmax(1).numpy()).mean() > 0.9995


def test_float16_weights_load(tmp_path, picture_run, pictures):
    copy = shutil.copytree(picture_run, tmp_path / "copy")
    halved = {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in weights(copy).items()}
    torch.save(halved, copy / "models/model.pt")
    masks = [Segmenter(bundle)(pictures / "images/demo_00.png") for bundle in (copy, picture_run)]
    assert (masks[0] == masks[1]).mean() > 0.995


def test_the_wheel_holds_all_twelve_bundles(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    shutil.unpack_archive(next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path))), tmp_path / "site", "zip")
    listing = shell([sys.executable, "-m", "richseg_monai", "list"], cwd=tmp_path / "site").stdout
    shipped = tmp_path / "site/richseg_monai/shipped"
    assert str(shipped) in listing
    assert sorted(path.parts[-3] for path in shipped.glob("*/configs/train.json")) == sorted(BUNDLES)
    assert len(BUNDLES) == 12
