"""The metrics against values worked out by hand and against MONAI's, and `richseg score`."""

import sys

import numpy as np
import pytest
import torch
from helpers import nifti, organ, picture, rows, save_picture, save_volume, shape_mask, shell, summary
from monai.metrics import compute_dice, compute_hausdorff_distance, compute_iou, compute_surface_dice
from scipy import ndimage

from richseg_monai import cli
from richseg_monai.scoring.metrics import Score, score_masks
from richseg_monai.scoring.summary import mean_with_interval


def values(prediction, reference, spacing=(1, 1), tolerance=2):
    masks = (np.asarray(mask, np.uint8) for mask in (prediction, reference))
    return score_masks(*masks, np.array(spacing, float), tolerance)[1].values()


def test_by_hand():
    prediction, reference = np.zeros((2, 3, 10))
    prediction[1, 2:8], reference[1, 0:4] = 1, 1
    # From the prediction the distances are 0, 0, 1, 2, 3, 4 pixels of 1.5 mm; from the reference 2, 1, 0, 0.
    assert values(prediction, reference, spacing=(7, 1.5)) == pytest.approx(
        {"dice": 4 / 10, "iou": 2 / 8, "tpr": 2 / 4, "tnr": 22 / 26, "hd95": 3.75 * 1.5, "nsd": 6 / 10}
    )


def test_empty_masks():
    empty, full = np.zeros((3, 4)), np.ones((3, 4))
    assert values(full, empty, (2, 2)) == {"dice": 0, "iou": 0, "tpr": None, "tnr": 0, "hd95": 10, "nsd": 0}
    assert values(empty, full) == {"dice": 0, "iou": 0, "tpr": 0, "tnr": None, "hd95": 5, "nsd": 0}
    assert Score.of_nothing(12).values() == {"dice": 1, "iou": 1, "tpr": None, "tnr": 1, "hd95": 0, "nsd": 1}


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_monai_and_ignores_axis_order_and_slabs(seed, monkeypatch):
    random = np.random.default_rng(seed)
    shape = random.integers(12, 30, 2 + seed % 2)
    spacing = random.uniform(0.4, 3, len(shape))
    prediction, reference = (ndimage.gaussian_filter(random.normal(size=shape), 2) > 0.02 for _ in range(2))
    tensors = [torch.tensor(mask)[None, None].float() for mask in (prediction, reference)]
    distances = {"include_background": True, "spacing": spacing.tolist()}
    expected = {
        "dice": compute_dice(*tensors),
        "iou": compute_iou(*tensors),
        "hd95": compute_hausdorff_distance(*tensors, percentile=95, **distances),
        "nsd": compute_surface_dice(*tensors, [2], **distances),
    }
    found = values(prediction, reference, spacing)
    assert {name: found[name] for name in expected} == pytest.approx(
        {k: v.item() for k, v in expected.items()}, rel=1e-5
    )
    monkeypatch.setattr("richseg_monai.scoring.metrics.MOST_POINTS", 40)
    assert values(prediction.T[::-1], reference.T[::-1], spacing[::-1]) == pytest.approx(found)


def test_the_interval_resamples_groups():
    scores = [0.2] * 50 + [0.8] * 50
    assert mean_with_interval(scores, ["a"] * 50 + ["b"] * 50)["ci95"] == pytest.approx([0.2, 0.8])
    assert mean_with_interval(scores, list(map(str, range(100))))["ci95"] == pytest.approx([0.44, 0.56], abs=0.01)
    assert mean_with_interval([None, 1.0], ["a", "b"]) == {"mean": 1, "ci95": None}


def test_score_pairs_by_name_and_counts_missing_predictions(tmp_path):
    for name in ("<b>x", "=1+1", "missing"):
        save_picture(tmp_path / f"truth/{name}.png", shape_mask())
    save_picture(tmp_path / "truth/normal.png", shape_mask() & False)
    save_picture(tmp_path / "pred/normal.png", shape_mask() & False)
    save_picture(tmp_path / "pred/<b>x.png", shape_mask().astype(np.uint8))
    save_picture(tmp_path / "pred/=1+1.bmp", shape_mask())
    save_picture(tmp_path / "pred/0-extra.png", shape_mask())
    cli.main(["score", "pred", "truth", "out"])
    found = {row["case"]: (row["dice"], row["tpr"]) for row in rows(tmp_path / "out/metrics.csv")}
    assert found == {"<b>x": ("1.0", "1.0"), "./=1+1": ("1.0", "1.0"), "missing": ("0.0", "0.0"), "normal": ("1.0", "")}
    written = summary(tmp_path / "out")
    label = written["labels"]["1"]
    assert (label["dice"]["mean"], label["dice"]["pooled"], label["both_empty"], label["one_empty"]) == (
        0.75,
        0.8,
        1,
        1,
    )
    assert written["missing_predictions"] == ["missing"]
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<b>x" not in page
    assert page.index("Outlines for missing") < page.index("Outlines for &lt;b&gt;x")


def test_score_on_volumes_is_in_millimetres_per_class_and_needs_no_torch(tmp_path):
    truth = organ().astype(np.uint8)
    truth[35, 30, 15] = 2
    prediction = organ().astype(np.uint8)
    prediction[35, 30, 18] = 2
    save_volume(tmp_path / "truth/a.nii.gz", truth)
    save_volume(tmp_path / "pred/a.nii", nifti(prediction).as_reoriented([[2, -1], [0, 1], [1, -1]]))
    code = "import sys; from richseg_monai import cli; cli.main(); assert 'torch' not in sys.modules"
    done = shell([sys.executable, "-c", code, "score", "pred", "truth", "out"])
    assert done.returncode == 0, done.stderr
    found = [(row["label"], row["dice"], row["hd95"]) for row in rows(tmp_path / "out/metrics.csv")]
    assert found == [("1", "1.0", "0.0"), ("2", "0.0", "9.0")]


def test_score_takes_a_whole_data_set_as_the_truth(tmp_path):
    save_picture(tmp_path / "truth/benign/a (1).png", picture())
    save_picture(tmp_path / "truth/benign/a (1)_mask.png", shape_mask())
    save_picture(tmp_path / "truth/benign/a (1)_mask_1.png", shape_mask()[::-1].copy())
    save_picture(tmp_path / "pred/benign/a (1).png", shape_mask() | shape_mask()[::-1])
    save_picture(tmp_path / "pred/benign/a (1)_mask.png", ~shape_mask())
    cli.main(["score", "pred", "truth", "out"])
    assert [(row["case"], row["dice"]) for row in rows(tmp_path / "out/metrics.csv")] == [("benign/a (1)", "1.0")]


def test_an_unfit_prediction_scores_as_empty_and_fails_the_command(tmp_path):
    for name in "ab":
        save_picture(tmp_path / f"truth/{name}.png", shape_mask())
    save_picture(tmp_path / "pred/a.png", shape_mask())
    save_picture(tmp_path / "pred/b.png", shape_mask().T.copy())
    with pytest.raises(SystemExit, match=r"b\.png \(90×60\) is not on the grid"):
        cli.main(["score", "pred", "truth", "out"])
    assert summary(tmp_path / "out")["labels"]["1"]["dice"]["mean"] == 0.5
