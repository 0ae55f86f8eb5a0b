"""Augmentation changes the image, and keeps the label true to it."""

import pytest
import torch
from helpers import shape_mask

from richseg_monai.transforms import (
    RandDetailBatch,
    RandFlipBatch,
    RandInsetBatch,
    RandIntensityBatch,
    RandWarpBatch,
)


@pytest.mark.parametrize("seed", range(5))
def test_augmentation_moves_image_and_label_together(seed):
    torch.manual_seed(seed)
    label = torch.tensor(shape_mask(96, 96 + 32 * (seed % 2))).byte().expand(6, 1, -1, -1)
    batch = RandWarpBatch(degrees=180)(RandFlipBatch()({"image": label.float(), "label": label}))
    assert ((batch["image"] > 0.5) != batch["label"]).float().mean() < 0.002
    assert len({mask.sum().item() for mask in batch["label"]}) > 3
    changed = RandIntensityBatch(saturation=0.4, colour_mixing=0.1)(
        {**batch, "image": batch["image"].repeat(1, 3, 1, 1)}
    )
    assert changed["image"].isfinite().all()
    assert torch.equal(changed["label"], batch["label"])


def test_an_inset_hides_the_label_under_it_and_changes_nothing_else():
    torch.manual_seed(0)
    images, label = torch.rand(32, 3, 40, 50), torch.ones(32, 1, 40, 50, dtype=torch.uint8)
    batch = RandInsetBatch(probability=0.5)({"image": images, "label": label})
    covered = (batch["image"] != images).any(1, keepdim=True)
    assert torch.equal(batch["label"] == 0, covered)
    assert 8 < covered.any((1, 2, 3)).sum() < 24
    assert covered.float().mean((1, 2, 3)).max() < 0.15


def test_blur_and_sharpening_shift_nothing():
    torch.manual_seed(0)
    images = torch.tensor(shape_mask(64, 96)).float().expand(8, 1, -1, -1)
    changed = RandDetailBatch(noise=0)({"image": images})["image"]
    assert not torch.equal(changed, images)
    assert ((changed > 0.5) != (images > 0.5)).float().mean() < 0.001


def test_mirroring_across_slices_keeps_the_middle_one_and_its_label():
    torch.manual_seed(0)
    images, label = torch.arange(3.0).view(1, 3, 1, 1).expand(16, 3, 4, 4), torch.randint(2, (16, 1, 4, 4))
    batch = RandFlipBatch(False, False, False, slices=True)({"image": images, "label": label})
    assert {tuple(order.tolist()) for order in batch["image"][:, :, 0, 0]} == {(0, 1, 2), (2, 1, 0)}
    assert torch.equal(batch["label"], label)
