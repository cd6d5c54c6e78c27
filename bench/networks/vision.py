"""Image and video classifiers from torchvision."""

import torch
from torch import nn
from torchvision import models

from bench.inputs import clips, images
from bench.networks.weights import BATCH_NORMS, calibrate_batch_norms, randomize
from bench.tensors import Array

# With full-size residual branches a random network is chaotic, and amplifies rounding errors as
# no trained one does.
RESIDUAL_SCALE = 0.2


def _calibrated(
    network: nn.Module, residual_norms: list[nn.Module], batch: Array | None = None
) -> nn.Module:
    randomize(network)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, BATCH_NORMS):
                layer.bias += 0.5  # Most units active, for the same reason.
        for norm in residual_norms:
            norm.weight *= RESIDUAL_SCALE
            norm.bias *= RESIDUAL_SCALE
    batch = images(4, seed=1)["image"] if batch is None else batch
    calibrate_batch_norms(network, torch.from_numpy(batch))
    return network


def _randomized(network: nn.Module) -> nn.Module:
    randomize(network)
    return network


def calibrated_resnet(network: nn.Module) -> nn.Module:
    blocks = [block for block in network.modules() if isinstance(block, models.resnet.Bottleneck)]
    return _calibrated(network, [block.bn3 for block in blocks])


def resnet50() -> nn.Module:
    return calibrated_resnet(models.resnet50())


def r3d_18() -> nn.Module:
    network = models.video.r3d_18()
    blocks = [b for b in network.modules() if isinstance(b, models.video.resnet.BasicBlock)]
    return _calibrated(network, [b.conv2[1] for b in blocks], clips(2, seed=1, frames=8)["clip"])


def mobilenet_v3() -> nn.Module:
    network = models.mobilenet_v3_large()
    blocks = [block for block in network.features if getattr(block, "use_res_connect", False)]
    return _calibrated(network, [block.block[-1][1] for block in blocks])


def inception_v3() -> nn.Module:
    return _calibrated(models.inception_v3(aux_logits=False, init_weights=False), [])


def vit_b16() -> nn.Module:
    return _randomized(models.vit_b_16())


def vit_l16(layers: int = 12) -> nn.Module:
    """Half of its depth, on 448x448 images."""
    return _randomized(models.VisionTransformer(448, 16, layers, 16, 1024, 4096))


def convnext_tiny() -> nn.Module:
    return _randomized(models.convnext_tiny())


def swin_tiny() -> nn.Module:
    return _randomized(models.swin_t())
