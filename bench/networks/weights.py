"""Random weights under which every layer affects the output and nothing overflows f16."""

import torch
from torch import nn

BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)


@torch.no_grad()
def randomize(network: nn.Module, gain: float = 1.0) -> None:
    """Replace the training initialisation, whose zeros and ones would hide a provider's errors."""
    for layer in network.modules():
        for name, parameter in layer.named_parameters(recurse=False):
            if name == "weight" and parameter.dim() == 1:  # A norm's scale.
                parameter.uniform_(0.8, 1.2)
            elif name.endswith("weight") and not isinstance(layer, nn.Embedding):
                bound = gain * (3 / parameter[0].numel()) ** 0.5
                parameter.uniform_(-bound, bound)
            elif name.endswith("bias"):
                parameter.uniform_(-0.05, 0.05)
            else:
                parameter.uniform_(-0.5, 0.5)


@torch.no_grad()
def calibrate_batch_norms(network: nn.Module, batch: torch.Tensor) -> None:
    """Set the running statistics to those of `batch`, as training would."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, BATCH_NORMS):
            layer.momentum = 1.0
            layer.train()
    network(batch)
    network.eval()
