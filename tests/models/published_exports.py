"""Exports the published networks that have no ONNX file, with their published weights."""

import logging
import warnings

import torch
import transformers

from bench.networks.export import construct

OPSET = 20


class Call(torch.nn.Module):
    def __init__(self, network, function):
        super().__init__()
        self.network = network
        self.function = function

    def forward(self, *inputs):
        return self.function(self.network, *inputs)


def load(kind, repository):
    return getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32)


def dinov2():
    return Call(load("AutoModel", "facebook/dinov2-small"), lambda net, image: net(image)[0])


def detr():
    network = load("DetrForObjectDetection", "facebook/detr-resnet-50")
    return Call(network, lambda net, image: net(image)[:2])


def wav2vec2():
    network = load("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h")
    return Call(network, lambda net, audio: net(audio).logits)


def t5():
    def translate(net, source, target):
        return net(source, decoder_input_ids=target, use_cache=False).logits

    return Call(load("T5ForConditionalGeneration", "google-t5/t5-small"), translate)


def whisper_encoder():
    return Call(load("WhisperModel", "openai/whisper-tiny").encoder, lambda net, mel: net(mel)[0])


def whisper_decoder():
    def step(net, tokens, audio, keys, values):
        past = transformers.DynamicCache()
        for layer in range(net.config.decoder_layers):
            past.update(keys[layer], values[layer], layer)
        cache = transformers.EncoderDecoderCache(past, transformers.DynamicCache())
        hidden = net.model.decoder(tokens, encoder_hidden_states=audio, past_key_values=cache)[0]
        return (
            net.proj_out(hidden),
            torch.stack([layer.keys for layer in past.layers]),
            torch.stack([layer.values for layer in past.layers]),
        )

    return Call(load("WhisperForConditionalGeneration", "openai/whisper-tiny"), step)


def unet():
    """The benchmark's diffusion U-Net, whose weights are random."""
    return construct("unet")


def export(name, inputs, varying_axes, path):
    """`varying_axes` gives, by input name, an axis whose size stays open."""
    shapes = tuple(
        {varying_axes[key]: torch.export.Dim.AUTO} if key in varying_axes else None
        for key in inputs
    )
    network = globals()[name]().eval().requires_grad_(False)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                network,
                tuple(map(torch.from_numpy, inputs.values())),
                path,
                input_names=list(inputs),
                dynamic_shapes=(shapes,) if varying_axes else None,
                opset_version=OPSET,
                external_data=False,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
