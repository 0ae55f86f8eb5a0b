"""Folders through `run inference`: every input gets a row, and nothing of the user's is lost."""

import os
import resource
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    TORCHRUN,
    command,
    ct,
    dice,
    load,
    organ,
    picture,
    rows,
    run,
    save_picture,
    save_volume,
    shape_mask,
    shell,
)

from richseg_monai import cli
from richseg_monai.io.atomic import exclusive


def predict(bundle, source, output):
    run("inference", bundle, dataset_dir=source, output_dir=output)
    return rows(output / "results.csv")


def failing(bundle, source, output):
    with pytest.raises(SystemExit, match="failed"):
        predict(bundle, source, output)
    return {row["input"]: row for row in rows(output / "results.csv")}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def inputs(tmp_path):
    for seed, name in enumerate(("a.png", "deep/b.jpg")):
        save_picture(tmp_path / "in" / name, picture(seed=seed))
    return tmp_path / "in"


def test_the_tree_is_mirrored_and_clutter_skipped(tmp_path, picture_bundle, inputs):
    for name in ("._a.png", ".DS_Store", "Thumbs.db", "__MACOSX/a.png", "a.json", "README"):
        (inputs / name).parent.mkdir(exist_ok=True)
        (inputs / name).write_text("clutter")
    (inputs / "deep" / "loop").symlink_to(inputs)
    table = predict(picture_bundle, inputs, tmp_path / "out")
    assert [(row["input"], row["output"], row["status"]) for row in table] == [
        ("a.png", "a.png", "ok"),
        ("deep/b.jpg", "deep/b.png", "ok"),
    ]
    for row in table:
        mask = load(tmp_path / "out" / row["output"])
        assert dice(mask, shape_mask()) > 0.98
        assert int(row["polyp_pixels"]) == np.count_nonzero(mask)


def test_volumes_are_measured_in_millilitres(tmp_path, ct_bundle):
    [row] = predict(ct_bundle, save_volume(tmp_path / "ct.nii", ct()), tmp_path / "out")
    assert float(row["spleen_ml"]) == pytest.approx(load(tmp_path / "out/ct.nii.gz").sum() * 9 / 1000)
    assert float(row["spleen_ml"]) == pytest.approx(organ().sum() * 9 / 1000, rel=0.02)


def test_large_images_go_one_at_a_time(tmp_path, ct_bundle, monkeypatch):
    monkeypatch.setattr("richseg_monai.engines.batch_loop.MOST_OVERLAPPED_VOXELS", 30_000)
    depths = (20, 40, 40, 12)
    for number, depth in enumerate(depths):
        save_volume(tmp_path / f"in/{number}.nii", ct((40, 36, depth)))
    for row, depth in zip(predict(ct_bundle, tmp_path / "in", tmp_path / "out"), depths, strict=True):
        assert dice(load(tmp_path / "out" / row["output"]), organ((40, 36, depth))) > 0.98


def test_names_stay_text(tmp_path, picture_bundle):
    names = ["a b, [c] é #$@.png", "=1+1.png", "<b>.png", "@x.png", 'q"uote.png']
    for name in names:
        save_picture(tmp_path / "in" / name, picture())
    table = predict(picture_bundle, tmp_path / "in", tmp_path / "out")
    assert {(tmp_path / "out" / row["output"]).name for row in table} == set(names)
    assert all((tmp_path / "out" / row["output"]).is_file() for row in table)
    assert not [cell for row in table for cell in row.values() if cell.startswith(("=", "@"))]


@pytest.mark.parametrize(("source", "output"), [("scans#2", "2024_01"), ("$a,b", "@false")])
def test_paths_arrive_as_typed_and_a_good_run_is_quiet(tmp_path, picture_bundle, source, output):
    save_picture(tmp_path / source / "a.png", picture())
    done = shell(command("inference", picture_bundle, f"--dataset_dir={source}", output_dir=output))
    assert done.returncode == 0, done.stderr
    assert (tmp_path / output / "a.png").is_file()
    noise = [line for line in done.stderr.splitlines() if line and not line.startswith("Segmenting")]
    assert [line for line in noise if "parsing config_file" not in line and "create_workflow" not in line] == []


def test_two_inputs_with_one_stem_both_get_a_mask(tmp_path, picture_bundle, inputs):
    save_picture(inputs / "a.jpg", picture(40, 50))
    save_picture(inputs / "a_jpg.png", picture(50, 50))
    table = predict(picture_bundle, inputs, tmp_path / "out")
    shapes = {row["input"]: load(tmp_path / "out" / row["output"]).shape for row in table}
    assert shapes == {"a.png": (60, 90), "a.jpg": (40, 50), "a_jpg.png": (50, 50), "deep/b.jpg": (60, 90)}


@pytest.mark.parametrize("within", [".", "masks"])
def test_output_inside_the_input(picture_bundle, inputs, within):
    before = contents(inputs)
    first, second = (predict(picture_bundle, inputs, inputs / within) for _ in range(2))
    assert before.items() <= contents(inputs).items()
    assert [row["input"] for row in first] == [row["input"] for row in second] == ["a.png", "deep/b.jpg"]


def test_foreign_and_edited_files_are_never_overwritten(tmp_path, picture_bundle, inputs):
    out = tmp_path / "out"
    save_picture(out / "a.png", shape_mask())
    assert "not written by RichSeg" in failing(picture_bundle, inputs, out)["a.png"]["message"]
    save_picture(out / "deep/b.png", ~shape_mask())
    (out / "results.csv").write_text("my notes")
    save_picture(inputs / "deep/b.jpg", picture(seed=5))
    before = {name: content for name, content in contents(out).items() if not name.startswith(".")}
    with pytest.raises(SystemExit):
        predict(picture_bundle, inputs, out)
    assert before.items() <= contents(out).items()
    assert "was edited" in rows(out / "results-2.csv")[1]["message"]


def test_bad_files_get_a_row_and_stop_nothing(tmp_path, picture_bundle, inputs):
    (inputs / "0-empty.png").touch()
    (inputs / "0-text.png").write_text("not a picture")
    (inputs / "0-cut.png").write_bytes((inputs / "a.png").read_bytes()[:200])
    (inputs / "0-link.png").symlink_to("nowhere")
    save_volume(inputs / "0-volume.nii", ct())
    table = failing(picture_bundle, inputs, tmp_path / "out")
    for name, row in table.items():
        assert row["status"] == ("failed" if name.startswith("0-") else "ok")
        assert name in row["message"] or row["status"] == "ok"
    assert len(table) == 7


def test_a_rerun_does_only_what_is_missing_or_stale(tmp_path, picture_bundle, inputs):
    bundle, out = shutil.copytree(picture_bundle, tmp_path / "bundle"), tmp_path / "out"

    def redone(**options):
        run("inference", bundle, dataset_dir=inputs, output_dir=out, **options)
        return [row["input"] for row in rows(out / "results.csv") if not row["message"]]

    assert len(redone()) == 2
    assert redone() == []
    (out / "a.png").unlink()
    assert redone() == ["a.png"]
    times = (inputs / "a.png").stat()
    save_picture(inputs / "a.png", picture()[::-1].copy())
    os.utime(inputs / "a.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert redone() == ["a.png"]
    assert dice(load(out / "a.png"), shape_mask()[::-1]) > 0.98
    assert len(redone(largest_component=True)) == 2
    torch.save({"weight": torch.zeros(2, 3, 1, 1), "bias": torch.tensor([1.0, 0])}, bundle / "models/model.pt")
    assert len(redone(largest_component=True)) == 2
    assert not load(out / "a.png").any()


def test_a_full_disk_leaves_no_broken_mask(tmp_path, picture_bundle):
    noise = np.random.default_rng(0).integers(0, 2, (96, 96), np.uint8) * 255
    save_picture(tmp_path / "in/a.png", noise.repeat(8, 0).repeat(8, 1))
    words = command("inference", picture_bundle, dataset_dir="in", output_dir="out")
    full = shell(words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)))
    assert full.returncode == 1
    assert "out/a.png: File too large" in full.stderr
    assert "Traceback" not in full.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".richseg", "results.csv"]
    assert predict(picture_bundle, tmp_path / "in", tmp_path / "out")[0]["status"] == "ok"


def test_a_second_process_is_refused(tmp_path, picture_bundle, inputs):
    with exclusive(tmp_path / "out/.richseg/journal-0.lock", tmp_path), pytest.raises(SystemExit, match="in use"):
        predict(picture_bundle, inputs, tmp_path / "out")


@pytest.mark.parametrize(("name", "message"), [("missing", "does not exist"), (".", "holds no pictures or volumes")])
def test_no_input_is_an_error(tmp_path, picture_bundle, name, message):
    with pytest.raises(SystemExit, match=message):
        predict(picture_bundle, tmp_path / name, tmp_path / "out")


def test_nothing_runs_on_random_weights(tmp_path, picture_bundle, inputs):
    with pytest.raises(SystemExit, match=r"no weights(.|\n)*run training"):
        cli.main(["predict", "sab_net_spleen", str(inputs), "out"])
    with pytest.raises(SystemExit, match="does not fit"):
        run("inference", "rich_unet_cvc", dataset_dir=inputs, checkpoint=picture_bundle / "models/model.pt")
    with pytest.raises(SystemExit, match="damaged"):
        run("inference", "rich_unet_cvc", dataset_dir=inputs, checkpoint=inputs / "a.png")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_two_ranks_share_a_folder(tmp_path, picture_bundle):
    for number in range(7):
        save_picture(tmp_path / f"in/{number}.png", picture(seed=number))
    done = shell(
        [*TORCHRUN, *command("inference", picture_bundle, dataset_dir="in", output_dir="out", device="cpu")[1:]]
    )
    assert done.returncode == 0, done.stderr
    assert [row["output"] for row in rows(tmp_path / "out/results.csv")] == [f"{number}.png" for number in range(7)]
    journals = [(tmp_path / f"out/.richseg/journal-{rank}.jsonl").read_text() for rank in (0, 1)]
    assert [journal.count("made_from") for journal in journals] == [4, 3]
