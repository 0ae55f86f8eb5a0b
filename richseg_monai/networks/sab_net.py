"""SAB-Net."""

from collections.abc import Sequence
from math import lcm
from typing import cast

from torch import Tensor, nn

from .blocks import crop_like, initialize_he_normal, pad_to_multiple
from .encoders import ProjectedEncoder
from .smooth_attention import SmoothAttentionBranch
from .unet_backbone import UNetBackbone


class SABNet(UNetBackbone):
    """SAB-Net: (B, in_channels, H, W) to logits (B, out_channels, H, W), for any H and W.

    Args:
        spatial_dims: must be 2.
        in_channels: image channels.
        out_channels: classes, with the background.
        widths: channels of the five stages.
        heads: attention heads. A branch is twice as wide inside.
        conv: pass the score maps through a small U-Net.
        position_blurring: add two copies of the score maps with checkerboards of noise.
        inner_cropping: P, the strips that attend separately; 1 turns it off.
        plus: join stage 3's scores to those of the skip's branch.
        encoder: "plain" is the paper's. "convnext_pico", which can start from ImageNet weights, runs
            beside it and adds its maps to stages 3 to 5.
    """

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 1,
        out_channels: int = 2,
        widths: Sequence[int] = (16, 32, 64, 128, 256),
        heads: int = 8,
        conv: bool = True,
        position_blurring: bool = True,
        inner_cropping: int = 4,
        plus: bool = True,
        encoder: str = "plain",
    ) -> None:
        super().__init__(spatial_dims, in_channels, out_channels, widths)
        strips = max(1, int(inner_cropping))
        self.size_multiple = lcm(16, 4 * strips)
        self.inner_branch = SmoothAttentionBranch(widths[1], heads, conv, position_blurring, strips)
        self.skip_branch = SmoothAttentionBranch(
            widths[1], heads, conv, position_blurring, strips, deeper_channels=widths[2] if plus else 0
        )
        initialize_he_normal(self)
        self.encoder = None if encoder == "plain" else ProjectedEncoder(encoder, in_channels, widths[2:])

    def forward(self, images: Tensor) -> Tensor:
        padded = pad_to_multiple(images, self.size_multiple)
        extra = (0, 0, 0) if self.encoder is None else self.encoder(padded)
        stage1 = self.down[0](padded)
        first_convolution, second_convolution = cast(nn.Sequential, self.down[1])
        stage2 = second_convolution(self.inner_branch(first_convolution(self.pool(stage1))))
        stage3 = self.down[2](self.pool(stage2)) + extra[0]
        stage4 = self.down[3](self.pool(stage3)) + extra[1]
        stage5 = self.down[4](self.pool(stage4)) + extra[2]
        return crop_like(self.decode(stage5, [stage1, self.skip_branch(stage2, stage3), stage3, stage4]), images)
