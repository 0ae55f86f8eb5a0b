"""Loading and saving weights: a bare state dict, which is what MONAI's tools expect."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import UserError
from ..io.atomic import write_atomically
from ..networks import ConvNeXtEncoder
from ..runner.commands import bundle_command


def save(path: Path, content: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError, so it only serialises.
    torch.save(content, buffer)
    write_atomically(path, buffer.getvalue())


def load(path: Path) -> dict[str, Any]:
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Copy it again.") from None
    except Exception:
        raise UserError(f"{path} is damaged, or holds more than weights. Copy it again.") from None


def save_weights(path: Path, state: Mapping[str, Tensor]) -> None:
    save(path, {name: tensor.cpu().contiguous() for name, tensor in state.items()})


def fitting(network: nn.Module, state: Mapping[str, Any]) -> dict[str, Tensor]:
    own = network.state_dict()
    return {name: state[name] for name in own if getattr(state.get(name), "shape", None) == own[name].shape}


def load_weights(path: Path, network: nn.Module) -> None:
    """Load all of the network's weights or refuse, so that nothing runs on random ones."""
    if not path.is_file():
        train = bundle_command("training", path.parent.parent / "configs" / "train.json", {"dataset_dir": "DATA"})
        raise UserError(f"There are no weights at {path}. Train the bundle first:\n  {train}")
    state = load(path)
    if wrong := sorted({*state, *network.state_dict()} - {*fitting(network, state)}):
        raise UserError(
            f"{path} does not fit the bundle's network: {len(wrong)} tensors differ, such as {wrong[0]}. "
            "Use the configs of the run that made these weights."
        )
    network.load_state_dict(state)


def transfer_weights(path: Path, network: nn.Module) -> str:
    """Load what fits. The first and last layers differ where the channels or classes do."""
    taken, total = fitting(network, load(path)), len(network.state_dict())
    if len(taken) < 0.9 * total:
        raise UserError(f"{path} is for another network: {len(taken)} of {total} tensors fit. Choose the same kind.")
    network.load_state_dict(taken, strict=False)
    return f"Starting from {path}: {len(taken)} of {total} tensors fit, and any others start afresh."


def load_imagenet(network: nn.Module) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    for encoder in (module for module in network.modules() if isinstance(module, ConvNeXtEncoder)):
        try:
            path = hf_hub_download(encoder.source, "model.safetensors")
        except Exception as error:
            raise UserError(
                f"The ImageNet weights {encoder.source} cannot be fetched from huggingface.co "
                f"({type(error).__name__}). Connect once, or pass --pretrained false."
            ) from None
        encoder.load_imagenet(load_file(path))
