"""A network or two from each further family. They are compared with PyTorch, and have no target."""

from functools import partial

from bench import inputs
from bench.exported import Network

LONG_SENTENCES = partial(inputs.sentences, tokens=512)

WORKLOADS = [
    Network("lstm", inputs.token_ids, 2).workload(32, "f32"),
    Network("gru", inputs.spectrum_frames, 2).workload(1, "f32"),
    Network("dit", inputs.noisy_latents, 15).workload(2, "f16"),
    Network("vit-large", partial(inputs.images, size=448), 20).workload(4, "f16"),
    Network("modernbert", LONG_SENTENCES, 25).workload(8, "f16"),
    Network("t5", LONG_SENTENCES, 15).workload(8, "f16"),
    Network("esrgan", partial(inputs.images, size=128), 10).workload(1, "f16"),
    Network("vae", inputs.latents, 10).workload(1, "f16"),
    Network("wav2vec2", inputs.waveforms, 12).workload(1, "f16"),
    Network("r3d", inputs.clips, 6).workload(4, "f16"),
    Network("depth", partial(inputs.images, size=518), 15).workload(1, "f16"),
    Network("fcos", partial(inputs.images, size=512), 8).workload(1, "f32"),
    Network("deeplab", partial(inputs.images, size=384), 10).workload(1, "f16"),
]
