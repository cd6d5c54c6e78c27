"""Text and speech encoders from transformers."""

import torch
from torch import Tensor, nn
from transformers import (
    BertConfig,
    BertModel,
    ModernBertConfig,
    ModernBertModel,
    T5Config,
    T5EncoderModel,
    Wav2Vec2Config,
    Wav2Vec2Model,
    WhisperConfig,
)
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from bench.networks.weights import randomize

# At a gain of 1, twelve random layers average all the tokens into nearly the same vector.
GAIN = 0.6


def _additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    return (1 - mask.to(dtype)[:, None, None, :]) * torch.finfo(dtype).min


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
        if self.attention == "eager" or not torch.onnx.is_in_onnx_export():
            attention_mask = _additive(attention_mask, self.bert.dtype)
        hidden: Tensor = self.bert(input_ids, attention_mask).last_hidden_state
        return hidden


class RotaryEncoder(nn.Module):
    """ModernBERT-base: two layers in three attend within a sliding window."""

    def __init__(self, **sizes: int) -> None:
        super().__init__()
        self.bert = ModernBertModel(ModernBertConfig(attn_implementation="sdpa", **sizes))
        randomize(self, GAIN)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        full = _additive(attention_mask, self.bert.dtype)
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        far = (positions[:, None] - positions).abs() > self.bert.config.local_attention // 2
        sliding = full.masked_fill(far, torch.finfo(full.dtype).min)
        masks = {"full_attention": full, "sliding_attention": sliding}
        hidden: Tensor = self.bert(input_ids, masks).last_hidden_state
        return hidden


class RelativeEncoder(nn.Module):
    """T5-base's encoder: a bias for each distance, and RMS norms spelled with casts."""

    def __init__(self, layers: int = 12) -> None:
        super().__init__()
        config = T5Config(d_model=768, d_ff=3072, num_layers=layers, num_heads=12)
        self.t5 = T5EncoderModel(config)
        randomize(self, GAIN)
        with torch.no_grad():  # T5 leaves the scale of the scores to its weights.
            for block in self.t5.encoder.block:
                block.layer[0].SelfAttention.q.weight /= 4

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        mask = _additive(attention_mask, self.t5.dtype)
        hidden: Tensor = self.t5(input_ids, mask).last_hidden_state
        return hidden


class WaveformEncoder(nn.Module):
    """wav2vec 2.0 base."""

    def __init__(self, **sizes: int) -> None:
        super().__init__()
        self.wav2vec = Wav2Vec2Model(Wav2Vec2Config(**sizes))
        # Weight normalisation is for training, and cannot be saved.
        normed = self.wav2vec.encoder.pos_conv_embed.conv
        self.wav2vec.encoder.pos_conv_embed.conv = nn.Conv1d(
            normed.in_channels,
            normed.out_channels,
            normed.kernel_size,
            padding=normed.padding,
            groups=normed.groups,
        )
        randomize(self, GAIN)
        randomize(self.wav2vec.feature_extractor, 1.5)  # It has no norms to undo GELU's shrinking.

    def forward(self, audio: Tensor) -> Tensor:
        # The model's own forward builds a needless mask while a CUDA graph is being captured.
        features = self.wav2vec.feature_extractor(audio).transpose(1, 2)
        hidden: Tensor = self.wav2vec.feature_projection(features)[0]
        encoder = self.wav2vec.encoder
        hidden = encoder.layer_norm(hidden + encoder.pos_conv_embed(hidden))
        for layer in encoder.layers:
            hidden = layer(hidden)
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
