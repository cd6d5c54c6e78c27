"""Networks with a result for each position of an image: depth, detection and segmentation."""

import torch
from torch import Tensor, nn
from torchvision import models
from transformers import DepthAnythingConfig, Dinov2Model
from transformers.models.depth_anything.modeling_depth_anything import (
    DepthAnythingDepthEstimationHead,
    DepthAnythingNeck,
)

from bench.networks.vision import calibrated_resnet
from bench.networks.weights import randomize


class DepthAnything(nn.Module):
    """The small model, from its parts: transformers' backbone has hooks that cannot be saved."""

    def __init__(self, layers: int = 12) -> None:
        super().__init__()
        config = DepthAnythingConfig()
        config.backbone_config.num_hidden_layers = layers
        self.backbone = Dinov2Model(config.backbone_config)
        self.neck = DepthAnythingNeck(config)
        self.head = DepthAnythingDepthEstimationHead(config)
        self.patch, self.taps = config.patch_size, len(config.neck_hidden_sizes)
        randomize(self)
        with torch.no_grad():  # Otherwise the last ReLU could zero the whole result.
            self.head.conv3.weight.abs_()

    def forward(self, image: Tensor) -> Tensor:
        states = [self.backbone.embeddings(image)]
        for layer in self.backbone.encoder.layer:
            states.append(layer(states[-1]))
        features = [self.backbone.layernorm(state) for state in states[-self.taps :]]
        grid = image.shape[2] // self.patch, image.shape[3] // self.patch
        depth: Tensor = self.head(self.neck(features, *grid), *grid)
        return depth


class Detector(nn.Module):
    """FCOS up to its scores and boxes: with random weights, suppression hinges on near ties."""

    def __init__(self) -> None:
        super().__init__()
        model = models.detection.fcos_resnet50_fpn(weights_backbone=None)
        self.backbone, self.head = model.backbone, model.head

    def forward(self, image: Tensor) -> Tensor:
        predictions = self.head(list(self.backbone(image).values()))
        return torch.cat(list(predictions.values()), -1)


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = models.segmentation.deeplabv3_resnet50(weights_backbone=None)

    def forward(self, image: Tensor) -> Tensor:
        scores: Tensor = self.model(image)["out"]
        return scores


def fcos() -> nn.Module:
    return calibrated_resnet(Detector())


def deeplab_v3() -> nn.Module:
    return calibrated_resnet(Segmenter())
