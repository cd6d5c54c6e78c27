"""Image classifiers from torchvision."""

import torch
from torch import nn
from torchvision import models

from bench.inputs import images
from bench.networks.weights import calibrate_batch_norms, randomize

# With full-size residual branches a random network is chaotic, and amplifies rounding errors as
# no trained one does.
RESIDUAL_SCALE = 0.2


def _calibrated(network: nn.Module, residual_norms: list[nn.BatchNorm2d]) -> nn.Module:
    randomize(network)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.bias += 0.5  # Most units active, for the same reason.
        for norm in residual_norms:
            norm.weight *= RESIDUAL_SCALE
            norm.bias *= RESIDUAL_SCALE
    calibrate_batch_norms(network, torch.from_numpy(images(4, seed=1)["image"]))
    return network


def _randomized(network: nn.Module) -> nn.Module:
    randomize(network)
    return network


def resnet50() -> nn.Module:
    network = models.resnet50()
    blocks = [block for block in network.modules() if isinstance(block, models.resnet.Bottleneck)]
    return _calibrated(network, [block.bn3 for block in blocks])


def mobilenet_v3() -> nn.Module:
    network = models.mobilenet_v3_large()
    blocks = [block for block in network.features if getattr(block, "use_res_connect", False)]
    return _calibrated(network, [block.block[-1][1] for block in blocks])


def inception_v3() -> nn.Module:
    return _calibrated(models.inception_v3(aux_logits=False, init_weights=False), [])


def vit_b16() -> nn.Module:
    return _randomized(models.vit_b_16())


def convnext_tiny() -> nn.Module:
    return _randomized(models.convnext_tiny())


def swin_tiny() -> nn.Module:
    return _randomized(models.swin_t())
