"""VITS in the sizes of Piper's medium voices, with Piper's inputs and its way of exporting."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers import VitsConfig, VitsModel

from bench.networks.exporters import silence_exporter
from bench.networks.weights import randomize
from bench.tensors import Tensors
from bench.workload import MODEL_FILE

OPSET = 15
GAIN = 0.7


def _mask(lengths: Tensor, size: Tensor | int) -> Tensor:
    return (torch.arange(size, dtype=lengths.dtype)[None] < lengths[:, None]).float()


class Synthesiser(nn.Module):
    def __init__(self, phonemes: int) -> None:
        super().__init__()
        config = VitsConfig(
            vocab_size=phonemes,
            upsample_initial_channel=256,
            upsample_rates=(8, 8, 4),
            upsample_kernel_sizes=(16, 16, 8),
            resblock_kernel_sizes=(3, 5, 7),
            resblock_dilation_sizes=((2,), (6,), (12,)),
            posterior_encoder_num_wavenet_layers=1,  # Only training uses it.
        )
        self.vits = VitsModel(config)
        for layer in list(self.modules()):
            if parametrize.is_parametrized(layer):
                parametrize.remove_parametrizations(layer, "weight")
        randomize(self, GAIN)
        self.requires_grad_(False)
        # Otherwise the signal fades, and the audio shows little but the last layers' biases.
        for upsampler in self.vits.decoder.upsampler:
            upsampler.weight *= 3.5
        # About three frames a phoneme, as in speech.
        self.vits.duration_predictor.flows[0].translate.fill_(-0.7)
        self.vits.duration_predictor.flows[0].log_scale.fill_(0)

    def forward(self, phonemes: Tensor, lengths: Tensor, scales: Tensor) -> Tensor:
        noise, slowness, duration_noise = scales[0], scales[1], scales[2]
        text_mask = _mask(lengths, phonemes.shape[1])[:, None]
        hidden, means, log_deviations = self._encode(phonemes, text_mask)
        log_durations = self.vits.duration_predictor(
            hidden, text_mask, reverse=True, noise_scale=duration_noise
        )
        durations = torch.ceil(torch.exp(log_durations) * text_mask * slowness)
        frames = torch.clamp_min(durations.sum((1, 2)), 1).long()
        frame_mask = _mask(frames, frames.max())[:, None]

        # Each frame takes the statistics of the phoneme that it falls in.
        batch, _, frame_count = frame_mask.shape
        ended = _mask(durations.cumsum(-1).flatten(), frame_count).view(batch, -1, frame_count)
        alignment = (ended - nn.functional.pad(ended, (0, 0, 1, 0))[:, :-1]) * frame_mask
        means, log_deviations = means @ alignment, log_deviations @ alignment

        prior = means + torch.randn_like(means) * torch.exp(log_deviations) * noise
        latents = self.vits.flow(prior, frame_mask, reverse=True)
        audio: Tensor = self.vits.decoder(latents * frame_mask).unsqueeze(1)
        return audio

    def _encode(self, phonemes: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        encoder = self.vits.text_encoder
        rows = mask.transpose(1, 2)
        bias = (1 - rows * mask)[:, None] * -1e4
        hidden = encoder.embed_tokens(phonemes) * encoder.config.hidden_size**0.5 * rows
        for layer in encoder.encoder.layers:
            hidden = layer(hidden, rows, bias)[0]
        hidden = hidden.transpose(1, 2) * mask
        means, log_deviations = (encoder.project(hidden) * mask).split(encoder.config.flow_size, 1)
        return hidden, means, log_deviations


def export_synthesiser(phonemes: int, inputs: Tensors, folder: Path) -> None:
    silence_exporter()
    torch.manual_seed(0)
    torch.onnx.export(
        Synthesiser(phonemes).eval(),
        tuple(torch.from_numpy(value) for value in inputs.values()),
        folder / MODEL_FILE,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes={
            "input": {0: "batch_size", 1: "phonemes"},
            "input_lengths": {0: "batch_size"},
            "output": {0: "batch_size", 3: "time"},
        },
        opset_version=OPSET,
        dynamo=False,
    )
