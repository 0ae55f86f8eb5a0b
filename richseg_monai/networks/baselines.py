"""The networks that the papers compare with, at SAB-Net's widths. All take any height and width."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from monai.networks import nets
from torch import Tensor, nn

from .blocks import crop_like, initialize_he_normal, pad_to_multiple, require_2d
from .sab_net import SABNet
from .unet_backbone import UNetBackbone

WIDTHS = (16, 32, 64, 128, 256)


class PaddedNetwork(nn.Module):
    """One of MONAI's networks, which need sizes that halve four times."""

    def __init__(self, spatial_dims: int, network: nn.Module) -> None:
        super().__init__()
        require_2d(spatial_dims)
        self.network = network
        initialize_he_normal(self)

    def forward(self, images: Tensor) -> Tensor:
        logits = self.network(pad_to_multiple(images, 16))
        return crop_like(logits[-1] if isinstance(logits, list) else logits, images)


class UNet(PaddedNetwork):
    """MONAI's BasicUNet."""

    def __init__(self, spatial_dims: int = 2, in_channels: int = 1, out_channels: int = 2) -> None:
        network = nets.BasicUNet(2, in_channels, out_channels, (*WIDTHS, 16), act="relu", norm="batch", bias=False)
        super().__init__(spatial_dims, network)


class UNetPlusPlus(PaddedNetwork):
    """MONAI's BasicUNetPlusPlus, without deep supervision."""

    def __init__(self, spatial_dims: int = 2, in_channels: int = 1, out_channels: int = 2) -> None:
        network = nets.BasicUNetPlusPlus(
            2, in_channels, out_channels, (*WIDTHS, 16), act="relu", norm="batch", bias=False
        )
        for unused_head in ("final_conv_0_1", "final_conv_0_2", "final_conv_0_3"):
            setattr(network, unused_head, nn.Identity())
        super().__init__(spatial_dims, network)


class AttentionUNet(PaddedNetwork):
    """MONAI's AttentionUnet."""

    def __init__(self, spatial_dims: int = 2, in_channels: int = 1, out_channels: int = 2) -> None:
        super().__init__(spatial_dims, nets.AttentionUnet(2, in_channels, out_channels, WIDTHS, strides=(2, 2, 2, 2)))


class ABUNet(SABNet):
    """SAB-Net with plain axial attention: all four switches are off."""

    def __init__(self, spatial_dims: int = 2, in_channels: int = 1, out_channels: int = 2) -> None:
        super().__init__(
            spatial_dims, in_channels, out_channels, conv=False, position_blurring=False, inner_cropping=1, plus=False
        )


class FocusGate(nn.Module):
    """Weighs a skip by channel and spatial attention, sharpened by a focal exponent."""

    def __init__(self, channels: int, gate_channels: int, focus: float) -> None:
        super().__init__()
        self.focus = focus
        self.skip = nn.Conv2d(channels, channels, 1)
        self.gate = nn.Conv2d(gate_channels, channels, 1, bias=False)
        self.by_channel = nn.Conv1d(2, 1, 3, padding=1)
        self.by_position = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, skip: Tensor, gate: Tensor) -> Tensor:
        joint = (self.skip(skip) + F.interpolate(self.gate(gate), skip.shape[2:], mode="bilinear")).relu()
        channels = self.by_channel(torch.stack([joint.mean((2, 3)), joint.amax((2, 3))], 1))[:, 0, :, None, None]
        positions = self.by_position(torch.stack([joint.mean(1), joint.amax(1)], 1))
        return skip * (channels.sigmoid() * positions.sigmoid()) ** self.focus


class FocusUNet(UNetBackbone):
    """A U-Net with a focus gate on each skip, gated from the deepest stage. It has no deep supervision."""

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 1,
        out_channels: int = 2,
        widths: Sequence[int] = WIDTHS,
        focus: float = 1.25,
    ) -> None:
        super().__init__(spatial_dims, in_channels, out_channels, widths)
        initialize_he_normal(self)
        self.gates = nn.ModuleList(FocusGate(width, widths[-1], focus) for width in widths[:-1])

    def forward(self, images: Tensor) -> Tensor:
        maps = [self.down[0](pad_to_multiple(images, 16))]
        for stage in list(self.down)[1:]:
            maps.append(stage(self.pool(maps[-1])))
        *skips, deepest = maps
        gated = [gate(skip, deepest) for gate, skip in zip(self.gates, skips, strict=True)]
        return crop_like(self.decode(deepest, gated), images)
