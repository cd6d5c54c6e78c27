"""GPT-2 in DistilGPT2's sizes, exported with a cache that grows by Concat."""

from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel

from bench.networks.export import OPSET
from bench.networks.exporters import silence_exporter
from bench.workload import MODEL_FILE

LAYERS = 6
HEADS = 12
DEPTH = 64


class Decoder(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        config = GPT2Config(vocab_size=vocabulary, n_layer=LAYERS, attn_implementation="eager")
        self.gpt2 = GPT2LMHeadModel(config)
        with torch.no_grad():  # The zeros and ones of training would hide a provider's errors.
            for parameter in self.parameters():
                if parameter.dim() == 1:
                    parameter += torch.empty_like(parameter).uniform_(-0.05, 0.05)

    def forward(self, ids: Tensor, positions: Tensor, past: list[Tensor]) -> tuple[Tensor, ...]:
        cache = DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.gpt2(ids, position_ids=positions, past_key_values=cache, logits_to_keep=1)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export_decoder(vocabulary: int, folder: Path) -> None:
    silence_exporter()
    torch.manual_seed(0)
    caches = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
    past = [torch.zeros(1, HEADS, 5, DEPTH) for _ in caches]
    torch.onnx.export(
        Decoder(vocabulary).eval().requires_grad_(False),
        (torch.tensor([[1, 2, 3]]), torch.tensor([[5, 6, 7]]), past),
        folder / MODEL_FILE,
        input_names=["input_ids", "position_ids", *(f"past_key_values.{c}" for c in caches)],
        output_names=["logits", *(f"present.{cache}" for cache in caches)],
        dynamic_shapes=({1: "tokens"}, {1: "tokens"}, [{2: "past"}] * len(caches)),
        opset_version=OPSET,
        verbose=False,
    )
