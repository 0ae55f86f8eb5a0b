"""The device, number format and memory layout that networks run with."""

import copy
import ctypes
import functools
import os
import platform
from itertools import pairwise

import torch
from monai.networks.blocks import ADN
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from ..errors import UserError

PRECISIONS = ("auto", "bfloat16", "float32")
GLIBC_TRIM_THRESHOLD, GLIBC_MMAP_THRESHOLD = -1, -3


def default_device() -> torch.device:
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu")


def checked_device(name: str | torch.device) -> torch.device:
    if str(name) == "cuda" and torch.cuda.is_available():
        return default_device()
    known = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if str(name) not in known:
        raise UserError(f"--device {name} is not available on this machine. Choose {' or '.join(known)}.")
    return torch.device(name)


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    """For "auto", bfloat16 where the hardware has it. Emulated, it would be slower than float32."""
    if precision == "auto":
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        precision = "bfloat16" if native else "float32"
    return {"bfloat16": torch.bfloat16, "float32": torch.float32}[precision]


@functools.cache
def reuse_freed_memory() -> None:
    """Keep glibc from handing each freed activation back to the system, only to fault it in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(GLIBC_MMAP_THRESHOLD, 32 << 20)
        mallopt(GLIBC_TRIM_THRESHOLD, 512 << 20)


def fold_batch_norm(module: nn.Module) -> None:
    """Merge each batch norm into the convolution that feeds it, in a network in evaluation mode."""
    in_sequence = list(module.named_children()) if isinstance(module, nn.Sequential) else []
    for (conv_name, conv), (norm_name, norm) in pairwise(in_sequence):
        owner = module
        if isinstance(norm, ADN) and len(norm):
            owner, (norm_name, norm) = norm, next(norm.named_children())
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats:
            setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
            setattr(owner, norm_name, nn.Identity())
    for child in module.children():
        fold_batch_norm(child)


def is_ours(network: object) -> bool:
    return type(network).__module__.startswith("richseg_monai.")


def frozen_copy(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy for inference only: batch norm folded, channels last, and weights in the number format."""
    frozen = copy.deepcopy(network).eval().requires_grad_(False)
    # Folding goes by order, which says what feeds what only in networks that we know.
    if is_ours(network):
        fold_batch_norm(frozen)
    frozen.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for module in frozen.modules():
        if isinstance(module, nn.LSTM) and next(module.parameters()).is_cuda:
            module.float().flatten_parameters()
    return frozen
