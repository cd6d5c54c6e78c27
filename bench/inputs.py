"""Seeded inputs. Floats are exact in f16, so that f16 and f32 models see the same values."""

import numpy as np

from bench.tensors import Array, Tensors

IMAGE_SIZE = 224
TOKENS = 128
VOCABULARY = 30522
CHAIN_SIZE = 4096
CHAIN_RANK = 16
CONTEXT_WIDTH = 768
LATENT_SIZE = 64
FREQUENCIES = 257


def _exact_in_f16(values: Array) -> Array:
    return values.astype(np.float16).astype(np.float32)


def _normal(random: np.random.Generator, *shape: int) -> Array:
    return _exact_in_f16(random.standard_normal(shape))


def images(batch: int, seed: int = 0, size: int = IMAGE_SIZE) -> Tensors:
    """Noise at several scales: white noise alone would pool to the same features every time."""
    random = np.random.default_rng(seed)
    layers = [
        _normal(random, batch, 3, -(-size // cell), -(-size // cell))
        .repeat(cell, axis=2)
        .repeat(cell, axis=3)[..., :size, :size]
        for cell in (1, 8, 56, size)
    ]
    return {"image": _exact_in_f16(np.sum(layers, axis=0) / 2)}


def clips(batch: int, seed: int = 0, frames: int = 16) -> Tensors:
    """A window that pans across an image."""
    side = IMAGE_SIZE // 2
    image = images(batch, seed)["image"]
    return {"clip": np.stack([image[..., :side, 4 * t : 4 * t + side] for t in range(frames)], 2)}


def sentences(batch: int, tokens: int = TOKENS) -> Tensors:
    """Random tokens with a little padding, so that ignoring the mask fails the check."""
    random = np.random.default_rng(0)
    lengths = random.integers(tokens - 15, tokens - 4, (batch, 1))
    mask = (np.arange(tokens) < lengths).astype(np.int64)
    return {"input_ids": random.integers(1, VOCABULARY, mask.shape) * mask, "attention_mask": mask}


def token_ids(batch: int) -> Tensors:
    return {"input_ids": sentences(batch)["input_ids"]}


def waveforms(batch: int) -> Tensors:
    return {"audio": _normal(np.random.default_rng(0), batch, 160_000)}


def spectrum_frames(batch: int) -> Tensors:
    return {"frames": _normal(np.random.default_rng(0), batch, 500, FREQUENCIES)}


def latents(batch: int) -> Tensors:
    return {"latent": _normal(np.random.default_rng(0), batch, 4, 32, 32)}


def spectrograms(batch: int) -> Tensors:
    return {"input_features": _normal(np.random.default_rng(0), batch, 80, 3000)}


def noisy_latents(batch: int) -> Tensors:
    random = np.random.default_rng(0)
    return {
        "latent": _normal(random, batch, 4, LATENT_SIZE, LATENT_SIZE),
        "timestep": random.integers(0, 1000, batch).astype(np.float32),
        "context": _normal(random, batch, 77, CONTEXT_WIDTH),
    }


def matrix_factors(batch: int) -> Tensors:
    random = np.random.default_rng(0)
    return {
        "left": _normal(random, batch * CHAIN_SIZE, CHAIN_RANK),
        "right": _normal(random, CHAIN_RANK, CHAIN_SIZE),
    }
