"""The two papers' networks and their baselines. This package imports nothing else of RichSeg."""

from .baselines import ABUNet, AttentionUNet, FocusUNet, UNet, UNetPlusPlus
from .encoders import ConvNeXtEncoder
from .fusion_layer import FusionLayer
from .k_attention import KAttention
from .msagf import MSAGF
from .rich_unet import RichUNet
from .sab_net import SABNet
from .smooth_attention import SmoothAttentionBranch

ARCHITECTURES = {
    "rich_unet": RichUNet,
    "sab_net": SABNet,
    "unet": UNet,
    "unet_plus_plus": UNetPlusPlus,
    "attention_unet": AttentionUNet,
    "focus_unet": FocusUNet,
    "ab_unet": ABUNet,
}

__all__ = [
    "ARCHITECTURES",
    "MSAGF",
    "ABUNet",
    "AttentionUNet",
    "ConvNeXtEncoder",
    "FocusUNet",
    "FusionLayer",
    "KAttention",
    "RichUNet",
    "SABNet",
    "SmoothAttentionBranch",
    "UNet",
    "UNetPlusPlus",
]
