"""Training's forward pass."""

from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from .precision import compute_dtype, is_ours


class Autocast(nn.Module):
    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network = network
        self.dtype = dtype

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False):
            logits = self.network(images.contiguous(memory_format=torch.channels_last))
        return logits.float().contiguous()


class MixedPrecisionInferer(Inferer):
    """MONAI's `amp` covers only CUDA and float16.

    Args:
        precision: "auto", "bfloat16" or "float32".
        cuda_graph: on a GPU, record our networks' passes once and replay them. Launching their many small kernels
            one by one takes longer than running them.
    """

    def __init__(self, precision: str = "auto", cuda_graph: bool = True) -> None:
        self.precision = precision
        self.cuda_graph = cuda_graph
        self.graphs: dict[object, Any] = {}

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        forward = Autocast(network, compute_dtype(self.precision, inputs.device))
        if not (self.cuda_graph and inputs.is_cuda and is_ours(network) and network.training):
            return forward(inputs)
        parameters = list(network.parameters())
        if any(parameter.grad is not None for parameter in parameters):  # A replay would overwrite these.
            return forward(inputs)
        key = network, inputs.shape, tuple(parameter.requires_grad for parameter in parameters)
        if key not in self.graphs:
            self.graphs = {key: torch.cuda.make_graphed_callables(forward, (inputs.clone(),))}
        return self.graphs[key](inputs)
