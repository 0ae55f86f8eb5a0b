"""Training runs, through MONAI's runner."""

import json
import shutil
import signal
import sqlite3
import subprocess
import time

import monai.bundle
import numpy as np
import pytest
import torch
from helpers import (
    LABEL_ENVIRONMENT,
    SMALL,
    TORCHRUN,
    command,
    config,
    dice,
    load,
    rows,
    run,
    same_weights,
    save_picture,
    shell,
    summary,
    train,
    weights,
)
from PIL import Image
from safetensors.torch import save_file

from richseg_monai import Segmenter
from richseg_monai.bundles import bundles_dir
from richseg_monai.io.atomic import exclusive
from richseg_monai.networks import ConvNeXtEncoder

PLAIN = {"network_def#encoder": "plain"}


def test_the_run_folder_is_a_bundle_that_has_learnt(picture_run):
    history = rows(picture_run / "history.csv")
    assert [row["epoch"] for row in history] == ["1", "2", "3"]
    assert list(rows(picture_run / "split.csv")[0])[:4] == ["image", "group", "subset", "hash"]
    assert summary(picture_run / "test")["labels"]["polyp"]["dice"]["mean"] > 0.7
    assert summary(picture_run / "test")["groups_known"] is False
    assert list((picture_run / "tensorboard").glob("events.*"))
    metadata = json.loads((picture_run / "configs/metadata.json").read_text())
    assert metadata["network_data_format"]["inputs"]["image"]["spatial_shape"] == [64, 64]
    network = monai.bundle.load(picture_run.name, bundle_dir=picture_run.parent, device="cpu")
    assert same_weights(network.state_dict(), weights(picture_run))


def test_the_reported_dice_is_that_of_the_written_masks(tmp_path, picture_run, pictures):
    run("inference", picture_run, dataset_dir=pictures / "images", output_dir=tmp_path / "masks")
    for row in rows(picture_run / "test/metrics.csv"):
        name = row["case"].removeprefix("images/") + ".png"
        assert float(row["dice"]) == pytest.approx(
            dice(load(tmp_path / "masks" / name), load(pictures / "masks" / name)), abs=1e-9
        )


def test_the_kept_weights_are_the_best_on_validation(picture_run, pictures):
    segment = Segmenter(picture_run)
    names = [row["image"] for row in rows(picture_run / "split.csv") if row["subset"] == "validation"]
    measured = np.mean(
        [dice(segment(pictures / name), load(pictures / name.replace("images", "masks"))) for name in names]
    )
    assert measured == pytest.approx(max(float(row["val_dice"]) for row in rows(picture_run / "history.csv")), abs=1e-3)


def test_the_fast_path_agrees_with_float32(picture_run, pictures):
    fast, plain = Segmenter(picture_run, precision="bfloat16"), Segmenter(picture_run, precision="float32")
    files = sorted((pictures / "images").iterdir())
    assert dice([fast(file) for file in files], [plain(file) for file in files]) > 0.995


def test_evaluation_scores_only_unseen_cases_even_when_renamed_and_recompressed(tmp_path, picture_run, pictures):
    run("evaluation", picture_run, dataset_dir=pictures, output_dir=tmp_path / "same")
    assert rows(tmp_path / "same/metrics.csv") == rows(picture_run / "test/metrics.csv")
    for path in pictures.glob("*/*.png"):
        save_picture(tmp_path / "other" / path.parent.name / f"x{path.stem}.jpg", Image.open(path))
    run("evaluation", picture_run, dataset_dir=tmp_path / "other", output_dir=tmp_path / "scores")
    assert (summary(tmp_path / "scores")["cases"], summary(tmp_path / "scores")["left_out"]) == (4, 16)


def kill_after_first_epoch(words, folder):
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        while not (folder / "history.csv").exists() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
        return process.stdout.read()


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, pictures):
    options = {
        **SMALL,
        "epochs": 5,
        "architecture": "sab_net",
        "image_size": [32, 32],
        "device": "cpu",
        "dataset_dir": pictures,
    }
    assert shell(command("training", "rich_unet_cvc", **options, output_dir="whole")).returncode == 0
    printed = kill_after_first_epoch(
        command("training", "rich_unet_cvc", **options, output_dir="killed"), tmp_path / "killed"
    )
    assert len(rows(tmp_path / "killed/history.csv")) < 5

    with pytest.raises(SystemExit, match="seed was 0, and is now 1"):
        run("training", "rich_unet_cvc", **options, output_dir="killed", seed=1)
    with exclusive(tmp_path / "killed/.lock", tmp_path), pytest.raises(SystemExit, match="another process"):
        run("training", "rich_unet_cvc", **options, output_dir="killed")
    other_data = shutil.copytree(pictures, tmp_path / "other")
    shutil.copy(other_data / "masks/demo_01.png", other_data / "masks/demo_02.png")
    with pytest.raises(SystemExit, match="differ from those"):
        run("training", "rich_unet_cvc", **{**options, "dataset_dir": other_data}, output_dir="killed")

    resumed = shell(["bash", "-c", next(line for line in printed.splitlines() if "run training" in line)])
    assert "Resuming after epoch" in resumed.stdout, resumed.stderr
    assert same_weights(weights(tmp_path / "killed"), weights(tmp_path / "whole"))
    losses = [[row["train_loss"] for row in rows(tmp_path / name / "history.csv")] for name in ("killed", "whole")]
    assert losses[0] == losses[1]


def test_finished_and_foreign_folders_are_refused(tmp_path, picture_run, pictures):
    with pytest.raises(SystemExit, match="finished run"):
        train("rich_unet_cvc", pictures, picture_run)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SystemExit, match="holds other files"):
        train("rich_unet_cvc", pictures, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_all_problems_are_listed_before_training(tmp_path, pictures):
    data = shutil.copytree(pictures, tmp_path / "data")
    (data / "masks/demo_00.png").unlink()
    (data / "images/demo_01.png").unlink()
    (data / "images/demo_02.png").write_text("text")
    save_picture(data / "masks/demo_03.png", np.full((120, 160), 7, np.uint8))
    save_picture(data / "masks/demo_04.png", np.zeros((9, 9), np.uint8))
    with pytest.raises(SystemExit, match="has 5 problems") as refusal:
        train("rich_unet_cvc", data, tmp_path / "run")
    assert all(f"demo_0{number}.png" in str(refusal.value) for number in range(5))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, r"no option --epoch\. Did you mean --epochs\?"),
        ({"train#trainer#max_epoch": 3}, "Did you mean --train#trainer#max_epochs"),
        ({"network_def#k_atention": False}, "Did you mean --network_def#k_attention"),
        ({"network_def#encoder": "resnet19"}, "encoder must be one of"),
        ({"fold": 5}, "--fold must be one of 0, 1, 2, 3, 4, all"),
        ({"epochs": 0}, "at least 1"),
        ({"architecture": "vnet"}, "unet_plus_plus"),
        ({"device": "cuda:99"}, "not available"),
        ({"split": "nope.csv"}, "nope.csv is none of them"),
        ({"dataset_dir": "missing"}, "missing does not exist"),
        ({"dataset_dir": "."}, "holds no pictures"),
    ],
)
def test_mistakes_are_refused_plainly(tmp_path, pictures, options, message):
    with pytest.raises(SystemExit, match=message):
        run("training", "rich_unet_cvc", **{"dataset_dir": pictures, **options})
    assert list(tmp_path.iterdir()) == []


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_weights(tmp_path, pictures):
    explode = "$lambda logits, labels, steps=iter([1, 1, 1, float('nan')]): logits.square().mean() * next(steps)"
    with pytest.raises(SystemExit, match="not finite in epoch 2"):
        train("rich_unet_cvc", pictures, tmp_path / "run", epochs=3, loss=explode, **PLAIN)
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())


def test_the_demo_says_so_and_leaves_the_bundle_alone(tmp_path, capsys):
    bundle = shutil.copytree(
        bundles_dir() / "rich_unet_cvc", tmp_path / "copy", ignore=shutil.ignore_patterns("models")
    )
    run("training", bundle, max_minutes=0.02)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("DEMO")
    assert lines[-1].startswith("DEMO")
    [folder] = (tmp_path / "runs").glob("demo-*")
    assert f"Report: runs/{folder.name}/test/report.html" in lines
    assert not (bundle / "models").exists()


def test_a_default_run_fills_an_empty_bundle_once(tmp_path, pictures):
    bundle = shutil.copytree(
        bundles_dir() / "rich_unet_cvc", tmp_path / "copy", ignore=shutil.ignore_patterns("models")
    )
    quick = {
        "dataset_dir": pictures,
        "epochs": 1,
        "pretrained": False,
        "batch_size": 2,
        "train#dataloader#epoch_images": [2, 2],
    }
    run("training", bundle, **quick, image_size=[32, 32])
    assert not (bundle / "models").exists()
    run("training", bundle, **quick)
    run("training", bundle, **quick, seed=1)
    _, filled, later = sorted((tmp_path / "runs").iterdir())
    assert same_weights(weights(bundle), weights(filled))
    assert not same_weights(weights(bundle), weights(later))
    assert rows(bundle / "split.csv") == rows(filled / "split.csv") == rows(later / "split.csv")


def test_a_program_may_build_the_workflow_or_set_its_properties(tmp_path, pictures):
    built = monai.bundle.ConfigWorkflow(config("rich_unet_cvc", "training"), **SMALL, recipe="paper")
    created = monai.bundle.create_workflow(config_file=config("rich_unet_cvc", "training"), **SMALL, recipe="paper")
    for workflow in (built, created):
        workflow.dataset_dir = str(pictures)
        workflow.initialize()
        workflow.run()
    first, second = (tmp_path / "runs").glob("rich_unet_cvc-*")
    assert len(rows(first / "split.csv")) == 20
    assert "encoder.stages.0.0.weight" in weights(first)
    assert same_weights(weights(first), weights(second))


def test_fold_all_reports_no_score(tmp_path, pictures):
    folder = train("rich_unet_cvc", pictures, tmp_path / "run", fold="all", **PLAIN)
    assert {row["subset"] for row in rows(folder / "split.csv")} == {"train"}
    assert not (folder / "test").exists()
    with pytest.raises(SystemExit, match="trained or validated on all 20"):
        run("evaluation", folder, dataset_dir=pictures)


def test_a_split_table_is_followed(tmp_path, pictures, picture_run):
    folder = train("rich_unet_cvc", pictures, tmp_path / "run", split=picture_run / "split.csv", **PLAIN)
    assert rows(folder / "split.csv") == rows(picture_run / "split.csv")


def test_what_initial_weights_have_seen_is_never_scored(tmp_path, pictures, picture_run):
    folder = train(
        "rich_unet_cvc", pictures, tmp_path / "run", fold=1, initial_weights=picture_run, learning_rate=1e-9, **PLAIN
    )
    assert "test" not in {row["subset"] for row in rows(folder / "split.csv")}
    assert len(rows(folder / "inherited.csv")) == 16
    torch.testing.assert_close(weights(folder)["embedding.weight"], weights(picture_run)["embedding.weight"])


def test_the_paper_recipe_reaches_the_run_folder(tmp_path, volumes):
    folder = train("rich_unet_liver", volumes, tmp_path / "run", recipe="paper", **{"network_def#msagf": "false"})
    segmenter = Segmenter(folder)
    assert segmenter.labels == ["background", "liver"]
    assert type(segmenter.network.encoder).__name__ == "PlainEncoder"
    assert segmenter.network.up[0].fuse is None
    assert float(rows(folder / "history.csv")[0]["learning_rate"]) == 1e-4


def test_a_run_folder_trains_again_with_its_own_settings(tmp_path, picture_run):
    run("training", picture_run, epochs=1, output_dir=tmp_path / "again")
    assert weights(tmp_path / "again").keys() == weights(picture_run).keys()


@pytest.mark.parametrize("bundle", ["rich_unet_busi", "sab_net_brain"])
def test_the_encoder_starts_from_imagenet_and_learns_at_its_own_rate(tmp_path, pictures, monkeypatch, bundle):
    imagenet = ConvNeXtEncoder(3).state_dict()
    save_file(imagenet, tmp_path / "imagenet.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: tmp_path / "imagenet.safetensors")
    found = weights(train(bundle, pictures, tmp_path / "run", pretrained=True, encoder_share=0))
    trunk = {name.partition("trunk.")[2]: tensor for name, tensor in found.items() if "trunk." in name}
    grey = imagenet["stem.0.weight"].sum(1, keepdim=True)
    torch.testing.assert_close(trunk, {**imagenet, "stem.0.weight": grey})


@pytest.mark.skipif(not LABEL_ENVIRONMENT.exists(), reason="scripts/test.sh makes the environment that has MLflow")
def test_mlflow_tracking(tmp_path, pictures):
    options = {**SMALL, **PLAIN, "dataset_dir": pictures, "tracking": "mlflow"}
    done = shell([LABEL_ENVIRONMENT / "bin/python", *command("training", "rich_unet_cvc", **options)[1:]])
    assert done.returncode == 0, done.stderr
    [folder] = (tmp_path / "runs").iterdir()
    keys = {key for (key,) in sqlite3.connect(folder / "mlruns.db").execute("select key from metrics")}
    assert {"train_loss", "val_mean_dice"} <= keys
    assert Segmenter(folder).labels == ["background", "polyp"]


def test_two_ranks_train_to_one_set_of_weights(tmp_path, pictures):
    files = [config("rich_unet_cvc", "training"), str(bundles_dir() / "rich_unet_cvc/configs/multi_gpu_train.json")]
    each_rank = "$torch.save(dict(@network.named_parameters()), f'rank{torch.distributed.get_rank()}.pt')"
    options = {**SMALL, **PLAIN, "epochs": 2, "device": "cpu", "dataset_dir": pictures, "finalize": each_rank}
    words = command("training", "rich_unet_cvc", **options)[1:]
    words[words.index("--config_file") + 1] = str(files)
    done = shell([*TORCHRUN, *words])
    assert done.returncode == 0, done.stderr
    assert same_weights(*(torch.load(tmp_path / f"rank{rank}.pt", weights_only=True) for rank in (0, 1)))
    [folder] = (tmp_path / "runs").iterdir()
    assert len(rows(folder / "history.csv")) == 2
    assert summary(folder / "test")["cases"] == 4
