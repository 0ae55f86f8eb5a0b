"""Training and sliding-window inference on CUDA."""

import pytest
import torch
from helpers import dice, rows, summary, train

from richseg_monai import Segmenter
from richseg_monai.engines import MixedPrecisionInferer, SliceWindowInferer, on_device
from richseg_monai.networks import ARCHITECTURES, RichUNet

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_training(tmp_path, volumes, architecture):
    options = {"device": "cuda", "epochs": 4, "spacing": 3.2, "train#dataloader#epoch_images": [320, 320]}
    folder = train("rich_unet_spleen", volumes, tmp_path / "run", architecture=architecture, **options)
    losses = [float(row["train_loss"]) for row in rows(folder / "history.csv")]
    assert losses[-1] < losses[0]
    assert summary(folder / "test")["labels"]["spleen"]["dice"]["mean"] > 0.5


def test_a_replayed_step_gives_the_gradients_of_a_plain_one():
    torch.manual_seed(0)
    network = on_device(RichUNet(2, 3, 2, keep=1), "cuda")
    inferers = MixedPrecisionInferer("float32"), MixedPrecisionInferer("float32", cuda_graph=False)
    for images in torch.randn(3, 4, 3, 64, 64, device="cuda"):
        gradients = []
        for inferer in inferers:
            network.zero_grad()
            for part in (images, images.flip(3)):  # The second pass accumulates.
                inferer(part, network).square().mean().backward()
            gradients.append(torch.cat([parameter.grad.flatten() for parameter in network.parameters()]))
        assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[1].norm()
    assert inferers[0].graphs


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_masks_agree_with_the_cpus(volume_run, volumes, precision):
    on_gpu, on_cpu = Segmenter(volume_run, "cuda", precision), Segmenter(volume_run, "cpu", "float32")
    files = sorted((volumes / "images").iterdir())
    assert dice([on_gpu(file) for file in files], [on_cpu(file) for file in files]) > 0.995


def test_sliding_windows_agree_with_the_cpus():
    torch.manual_seed(0)
    network, volume = RichUNet(2, 3, 2, keep=1).eval(), torch.randn(1, 1, 5, 150, 170)
    inferer = SliceWindowInferer((64, 64), neighbours=1, precision="float32")
    expected = inferer(volume, network)
    torch.testing.assert_close(inferer(volume, network.cuda()), expected, atol=5e-3, rtol=1e-2)


def test_a_volume_too_large_for_the_gpu():
    volume, allowed = torch.zeros(1, 1, 5000, 256, 256), 1 << 30
    assert volume.nbytes > allowed
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        logits = SliceWindowInferer((256, 256), batch_size=16)(volume, RichUNet(2, 1, 2).cuda())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert logits.shape == (1, 2, 5000, 256, 256)
    torch.testing.assert_close(logits[:, :, 0], logits[:, :, -1], atol=0.02, rtol=0.02)
