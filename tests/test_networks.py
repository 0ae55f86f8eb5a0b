"""One contract for every network, and each paper's modules against its equations."""

from functools import partial
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from monai.losses import DiceCELoss
from torch.testing import assert_close

from richseg_monai.engines.precision import frozen_copy
from richseg_monai.networks import ARCHITECTURES, MSAGF, FusionLayer, KAttention, RichUNet, SABNet
from richseg_monai.networks.rich_unet import TokenBlock, UpStage
from richseg_monai.networks.smooth_attention import AxialAttention, ScoreNetwork

NETWORKS = {
    **ARCHITECTURES,
    "rich_unet_convnext": partial(RichUNet, encoder="convnext_pico", depths=(1, 1, 1)),
    "sab_net_convnext": partial(SABNet, encoder="convnext_pico"),
    **{
        f"rich_unet_{k}{f}{m}": partial(RichUNet, k_attention=k, fusion_layer=f, msagf=m)
        for k, f, m in list(product((0, 1), repeat=3))[:-1]
    },
    **{
        f"sab_net_{c}{b}{p}{s}": partial(SABNet, conv=c, position_blurring=b, inner_cropping=p, plus=s)
        for c, b, p, s in [(1, 0, 1, 0), (0, 1, 1, 0), (0, 0, 2, 0), (0, 0, 1, 1)]
    },
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("build", NETWORKS.values(), ids=NETWORKS)
class TestContract:
    @pytest.mark.parametrize(("channels", "classes", "size"), [(1, 2, (37, 50)), (4, 5, (5, 71))])
    def test_any_size_and_channels(self, build, channels, classes, size):
        logits = build(2, channels, classes).eval()(torch.randn(1, channels, *size))
        assert logits.shape == (1, classes, *size)
        assert logits.isfinite().all()

    def test_every_parameter_gets_a_gradient(self, build):
        network = build(2, 3, 2)
        F.cross_entropy(network(torch.randn(4, 3, 64, 64)), torch.randint(2, (4, 64, 64))).backward()
        assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()] == []

    def test_logits_depend_on_neither_the_batch_nor_the_call_nor_freezing(self, build):
        network, images = build(2, 1, 2), torch.randn(3, 1, 48, 64)
        with torch.no_grad():
            network(images * 2 + 1)  # Gives the batch norms statistics of their own.
            together = network.eval()(images)
            tolerance = {"atol": 1e-3 * together.std().item(), "rtol": 1e-3}
            assert torch.equal(together, network(images))
            assert_close(network(images[1:2]), together[1:2], **tolerance)
            assert_close(frozen_copy(network, torch.float32)(images), together, **tolerance)

    def test_three_dimensions_are_refused(self, build):
        with pytest.raises(ValueError, match="spatial_dims must be 2"):
            build(3, 1, 2)


@pytest.mark.parametrize("keep", [0.25, 0.5, 1.0])
def test_k_attention_follows_equations_1_to_5(keep):
    attention, tokens = KAttention(6, num_heads=2, keep=keep), torch.randn(1, 8, 6)
    query, key, value = (tokens[0] @ weight.T for weight in attention.qkv.weight.chunk(3))
    mixed = torch.zeros(8, 6)
    for head, i in product((slice(0, 3), slice(3, 6)), range(8)):
        scores = key[:, head] @ query[i, head] / 3**0.5
        top = scores.argsort(descending=True)[: int(8 * keep)]
        mixed[i, head] = (scores[top].exp() / scores[top].exp().sum()) @ value[top, head]
    assert_close(attention(tokens)[0], attention.projection(mixed))


def test_fusion_layer_follows_equations_6_to_9():
    layer, tokens = FusionLayer(4).eval(), torch.randn(1, 6, 4)
    lstm, hidden, cell, gated = layer.lstm, torch.zeros(4), torch.zeros(4), []
    for token in tokens[0]:
        gates = lstm.weight_ih_l0 @ token + lstm.weight_hh_l0 @ hidden + lstm.bias_ih_l0 + lstm.bias_hh_l0
        update, forget, candidate, output = gates.chunk(4)
        cell = forget.sigmoid() * cell + update.sigmoid() * candidate.tanh()
        hidden = output.sigmoid() * cell.tanh()
        gated.append((layer.gate.weight @ hidden + layer.gate.bias).sigmoid() * hidden)
    grid = torch.stack(gated).T.reshape(1, 4, 2, 3)
    expected = layer.spatial[1](F.conv2d(grid, layer.spatial[0].weight, padding=1, groups=4)).relu()
    assert_close(layer(tokens, height=2)[0], expected.reshape(4, 6).T)


def test_token_block_adds_both_residuals_and_is_the_identity_without_its_modules():
    block, grid = TokenBlock(8, KAttention(8, 2), FusionLayer(8)).eval(), torch.randn(1, 8, 2, 3)
    tokens = grid.flatten(2).transpose(1, 2)
    tokens = tokens + block.attention[1](F.layer_norm(tokens, [8]))
    tokens = tokens + block.fusion(F.layer_norm(tokens, [8]), 2)
    assert_close(block(grid).flatten(2).transpose(1, 2), tokens)
    assert torch.equal(TokenBlock(8, None, None)(grid), grid)


def test_msagf_follows_equations_11_to_14():
    fuse, (x1, x2) = MSAGF(8).eval(), torch.randn(2, 1, 8, 3, 5)
    _, first, _, second = fuse.channel_gate
    pooled = (x1 + x2).mean((0, 2, 3))
    by_channel = (
        second.weight[..., 0, 0] @ (first.weight[..., 0, 0] @ pooled + first.bias).relu() + second.bias
    ).sigmoid()
    by_position = fuse.spatial_gate[1](F.conv2d(x1 + x2, fuse.spatial_gate[0].weight, padding=1, groups=8)).sigmoid()
    assert first.out_channels == 2
    assert_close(fuse(x1, x2), x1 * by_channel[:, None, None] + x2 * by_position)


def test_without_msagf_the_skip_is_added():
    stage, features, skip = UpStage(4, 2, None).eval(), torch.randn(1, 4, 2, 2), torch.randn(1, 2, 4, 4)
    assert_close(stage(features, skip) - stage(features, 0 * skip), skip)


def small_unet(network, maps):
    upper = network.upper(maps)
    return upper + F.interpolate(network.lower(network.down(upper.relu()).relu()), scale_factor=2)


@pytest.mark.parametrize(("conv", "strips"), [(False, 1), (False, 2), (True, 2)])
def test_axial_attention_follows_equations_3_4_and_6(conv, strips):
    attention, features = AxialAttention(2, conv, False, strips, 0).eval(), torch.randn(1, 4, 8, 3)
    query, key, value = attention.qkv(features)[0].split([2, 2, 4])
    expected, length = torch.zeros(4, 8, 3), 8 // strips
    for column, start in product(range(3), range(0, 8, length)):
        strip = slice(start, start + length)
        scores = torch.stack([torch.outer(key[head, strip, column], query[head, strip, column]) for head in range(2)])
        scores = small_unet(attention.score_network, scores[None])[0] if conv else scores
        for channel in range(4):
            expected[channel, strip, column] = value[channel, strip, column] @ scores[channel % 2].softmax(0)
    assert_close(attention(features)[0], expected)


@pytest.mark.parametrize("training", [False, True])
def test_position_blurring_replaces_complementary_checkerboards(training):
    network, (query, key) = ScoreNetwork(2, True, False).train(training), torch.randn(2, 3, 4, 2)
    scores = torch.einsum("nkh,nqh->nhkq", key, query)
    odd = torch.tensor([[0, 1, 0, 1], [1, 0, 1, 0]] * 2).bool()
    torch.manual_seed(1)
    first_noise, second_noise = (torch.randn(1, 4, 4, 4) * training).chunk(2, 1)
    blurred = [scores, torch.where(odd, scores, first_noise), torch.where(odd, second_noise, scores)]
    torch.manual_seed(1)
    assert_close(network(query, key, None), small_unet(network, torch.cat(blurred, 1)))


def test_plus_joins_each_column_of_stage_3_to_its_two_columns_of_stage_2():
    attention = AxialAttention(2, True, True, 2, deeper_channels=3).eval()
    features, deeper = torch.randn(1, 4, 8, 6), torch.randn(1, 3, 4, 3)
    changed = deeper.clone()
    changed[..., :2, 1] += 1
    differs = (attention(features, deeper) != attention(features, changed)).any(1)[0]
    assert differs.nonzero().tolist() == [[row, column] for row in range(4) for column in (2, 3)]


@pytest.mark.parametrize("build", [RichUNet, SABNet])
def test_overfits_a_few_images(build):
    labels = (F.interpolate(torch.randn(4, 1, 4, 4), 32, mode="bicubic") > 0.3).float()
    images = labels + 0.5 * torch.randn_like(labels)
    network, loss = build(2, 1, 2), DiceCELoss(to_onehot_y=True, softmax=True)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(60):
        optimizer.zero_grad()
        loss(network(images), labels).backward()
        optimizer.step()
    predicted = network.eval()(images).argmax(1, keepdim=True)
    assert 2 * (predicted * labels).sum() / (predicted.sum() + labels.sum()) > 0.95
