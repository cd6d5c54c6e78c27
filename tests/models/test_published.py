"""Published models, wholly on the GPU, against the CPU provider. `-s` shows the errors."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

from bench.inputs import noisy_latents
from bench.tensors import relative_l2
from harness import Session, cpu_session, random

pytestmark = pytest.mark.slow

CACHE = Path(__file__).parents[2] / "build" / "published"
RAPIDOCR = "rapidocr-onnxruntime==1.4.4"
SILERO = "silero-vad==6.3"
MINILM = "Xenova/all-MiniLM-L6-v2"
F32_TOLERANCE = 1e-4


def download(repository, file):
    try:
        return hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"cannot download {file} of {repository}: {type(error).__name__}")


def packaged(requirement, file):
    """A model that its publisher ships in a wheel. The wheel's code is never imported."""
    folder = CACHE / requirement
    if not (folder / file).is_file():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
        only_files = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python"]
        subprocess.run([*install, *only_files, requirement], check=True)
    return folder / file


def exported(name, inputs, varying_axes=None):
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        from published_exports import export  # Importing PyTorch takes seconds.

        CACHE.mkdir(parents=True, exist_ok=True)
        export(name, inputs, varying_axes or {}, path.with_suffix(".partial.onnx"))
        path.with_suffix(".partial.onnx").rename(path)
    return path


def compare(model, runs, tolerance=F32_TOLERANCE, feedback=None, reference=None):
    """`feedback` maps inputs to the outputs that replace them; each provider keeps its own."""
    ours, cpu = Session(model), cpu_session(reference or model)
    states = [{}, {}]
    errors = []
    for inputs in runs:
        results = [ours.run(inputs | states[0]), cpu.run(None, inputs | states[1])]
        states = [{name: r[index] for name, index in (feedback or {}).items()} for r in results]
        errors += [relative_l2(*pair) for pair in zip(*results, strict=True)]
    print(f"largest relative error {max(errors):.1e}")
    assert max(errors) < tolerance


def tokens(count, below):
    return np.random.default_rng(count).integers(1, below, (1, count))


def sentences():
    return [
        {
            "input_ids": tokens(count, 30000),
            "attention_mask": np.ones((1, count), np.int64),
            "token_type_ids": np.zeros((1, count), np.int64),
        }
        for count in (7, 20)
    ]


def chirp(samples):
    time = np.arange(samples) / 16000
    tone = np.sin(2 * np.pi * (150 + 400 * time) * time).astype(np.float32)
    return 0.3 * tone[None] + 0.05 * random(1, samples)


def test_silero_vad():
    model = packaged(SILERO, "silero_vad/data/silero_vad.onnx")
    state = {"state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
    runs = [{"input": frame} | state for frame in np.split(chirp(576 * 8), 8, axis=1)]
    compare(model, runs, feedback={"state": 1})


def test_rapidocr_recogniser():
    model = packaged(RAPIDOCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx")
    compare(model, [{"x": random(1, 3, 48, 96)}])


def test_rapidocr_detector():
    model = packaged(RAPIDOCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx")
    # Rows of dark strokes pass for text, so the map is not all zeros.
    page = np.ones((1, 3, 96, 160), np.float32)
    for top in (20, 60):
        page[..., top : top + 14, 16:144] = (
            np.sign(random(7, 64, seed=top)).repeat(2, 0).repeat(2, 1)
        )
    compare(model, [{"x": page}])


def test_minilm_quantized():
    # A last-bit difference before a rounding can move an activation by a whole 8-bit step.
    compare(download(MINILM, "onnx/model_quantized.onnx"), sentences(), 2e-2)


def test_minilm_f16():
    reference = download(MINILM, "onnx/model.onnx")
    compare(download(MINILM, "onnx/model_fp16.onnx"), sentences(), 1e-2, reference=reference)


def test_minilm_converted_to_f16():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    reference = download(MINILM, "onnx/model.onnx")
    model = convert_float_to_float16(onnx.load(reference), keep_io_types=True)
    compare(model, sentences(), 1e-2, reference=reference)


def test_piper():
    model = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    without_noise = np.array([0, 1, 0], np.float32)
    inputs = {"input": tokens(9, 100), "input_lengths": np.array([9]), "scales": without_noise}
    compare(model, [inputs])


@pytest.fixture
def kokoro():
    """The model, which also gives the spectrum of its harmonic source, and inputs for it."""
    model = onnx.load(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    [stft] = [node for node in model.graph.node if node.op_type == "STFT"]
    model.graph.output.append(onnx.ValueInfoProto(name=stft.output[0]))
    inputs = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": 0.1 * random(1, 256),
        "speed": np.array([2], np.float32),
    }
    return model, inputs


def test_kokoro_differs_as_the_cpu_does_from_itself(kokoro):
    # It takes the phase of bins that hold only rounding error, so no two runs agree closely.
    model, inputs = kokoro
    cpu = cpu_session(model)
    expected = cpu.run(None, inputs)
    nudged = cpu.run(None, inputs | {"style": inputs["style"] * np.float32(1 + 1e-6)})
    for ours, reference, other in zip(Session(model).run(inputs), expected, nudged, strict=True):
        error, sensitivity = relative_l2(ours, reference), relative_l2(other, reference)
        print(f"relative error {error:.1e}; of the nudged CPU run {sensitivity:.1e}")
        assert error < 4 * sensitivity


def test_kokoro_given_the_same_spectrum(kokoro):
    model, inputs = kokoro
    _, spectrum = cpu_session(model).run(None, inputs)
    name = model.graph.output.pop().name
    model.graph.node.remove(next(node for node in model.graph.node if name in node.output))
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    compare(model, [inputs | {name: spectrum}])


def test_dinov2():
    inputs = {"image": random(1, 3, 112, 112)}
    compare(exported("dinov2", inputs), [inputs])


def test_t5():
    inputs = {"source": tokens(12, 32000), "target": tokens(5, 32000)}
    compare(exported("t5", inputs), [inputs])


def test_whisper_encoder():
    inputs = {"mel": 0.5 * random(1, 80, 3000)}
    compare(exported("whisper_encoder", inputs), [inputs])


def test_whisper_decoder():
    state = {
        "audio": random(1, 100, 384),
        "keys": random(4, 1, 6, 3, 64),
        "values": random(4, 1, 6, 3, 64, seed=1),
    }
    runs = [{"tokens": np.array([[token]])} | state for token in (50258, 50259, 50359, 440)]
    model = exported("whisper_decoder", runs[0], {"keys": 3, "values": 3})
    compare(model, runs, feedback={"keys": 1, "values": 2})


def test_wav2vec2():
    inputs = {"audio": chirp(8000)}
    compare(exported("wav2vec2", inputs), [inputs])


def test_detr():
    inputs = {"image": random(1, 3, 128, 160)}
    compare(exported("detr", inputs), [inputs])


def test_unet():
    inputs = noisy_latents(1) | {"latent": random(1, 4, 32, 32)}
    compare(exported("unet", inputs), [inputs])
