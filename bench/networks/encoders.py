"""Text and speech encoders from transformers."""

import torch
from torch import Tensor, nn
from transformers import BertConfig, BertModel, WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from bench.networks.weights import randomize

# At a gain of 1, twelve random layers average all the tokens into nearly the same vector.
GAIN = 0.6


class TextEncoder(nn.Module):
    def __init__(self, attention: str, **sizes: int) -> None:
        super().__init__()
        self.attention = attention
        config = BertConfig(attn_implementation=attention, **sizes)
        self.bert = BertModel(config, add_pooling_layer=False)
        randomize(self, GAIN)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        # Only the sdpa export keeps transformers' own mask code. Its GatherND on booleans stops the
        # peer's graph capture, and its host copies stop PyTorch's.
        if self.attention == "eager" or not torch.compiler.is_exporting():
            padding = 1 - attention_mask.to(self.bert.dtype)[:, None, None, :]
            attention_mask = padding * torch.finfo(self.bert.dtype).min
        hidden: Tensor = self.bert(input_ids, attention_mask).last_hidden_state
        return hidden


class SpeechEncoder(nn.Module):
    def __init__(self, **sizes: int) -> None:
        super().__init__()
        self.whisper = WhisperEncoder(WhisperConfig(attn_implementation="eager", **sizes))
        randomize(self, GAIN)

    def forward(self, input_features: Tensor) -> Tensor:
        hidden: Tensor = self.whisper(input_features).last_hidden_state
        return hidden


def minilm() -> nn.Module:
    return TextEncoder("eager", hidden_size=384, num_hidden_layers=6, intermediate_size=1536)


def bert() -> nn.Module:
    return TextEncoder("eager")


def bert_sdpa() -> nn.Module:
    return TextEncoder("sdpa")


def whisper_small() -> nn.Module:
    return SpeechEncoder(
        d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072
    )
