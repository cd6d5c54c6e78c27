"""Search sentences by meaning on the GPU, and compare the result with the CPU provider's."""

import argparse
import sys
from collections.abc import Callable

import numpy as np
import numpy.typing as npt
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import generated_encoder
import onnxruntime_ep_webgpu as webgpu_ep

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-4

SENTENCES = [
    "A graphics card multiplies large matrices very quickly.",
    "Knead the dough and let it rise before baking bread.",
    "The night train to Vienna leaves from platform nine.",
    "Cats sleep for most of the day.",
    "Interest rates rose again as inflation stayed high.",
    "Tomato plants need sun and regular watering.",
    "The striker scored twice in the second half.",
    "A compiler fuses operators so that fewer kernels run.",
]
QUERIES = ["Which hardware is good at large linear algebra?", "How do I make a loaf of bread?"]

Tokenize = Callable[[str], list[int]]


def load_encoder() -> tuple[str | bytes, Tokenize]:
    try:
        model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    except OSError as error:
        print(f"Could not download {REPOSITORY} ({type(error).__name__}).")
        print("Model:  a small generated one, which matches words and not meaning")
        return generated_encoder.generate_model(), generated_encoder.tokenize
    print(f"Model:  {REPOSITORY}")
    tokenizer.no_padding()
    return model, lambda sentence: tokenizer.encode(sentence).ids


def gpu_session(model: str | bytes) -> ort.InferenceSession:
    ort.register_execution_provider_library("webgpu", webgpu_ep.get_library_path())
    devices = [d for d in ort.get_ep_devices() if d.ep_name == webgpu_ep.get_ep_name()]
    if not devices:
        sys.exit("No GPU found. Install a Vulkan, Direct3D 12 or Metal driver.")
    print(f"Device: {devices[0].ep_metadata.get('name', 'unnamed')}")
    options = ort.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    # Fail rather than quietly run a node, or the whole model, on the CPU.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ort.InferenceSession(model, options, enable_fallback=False)


def embed(session: ort.InferenceSession, tokens: list[list[int]]) -> npt.NDArray[np.float32]:
    """Return one unit vector for each sentence: the mean over its tokens."""
    length = max(map(len, tokens))
    ids = np.array([row + [0] * (length - len(row)) for row in tokens], np.int64)
    mask = np.array([np.arange(length) < len(row) for row in tokens], np.int64)
    known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (hidden,) = session.run(
        ["last_hidden_state"], {entry.name: known[entry.name] for entry in session.get_inputs()}
    )
    sums = (hidden * mask[:, :, None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", default=QUERIES)
    queries = parser.parse_args().queries

    model, tokenize = load_encoder()
    tokens = [tokenize(sentence) for sentence in SENTENCES + queries]
    vectors = embed(gpu_session(model), tokens)
    similarities = vectors[len(SENTENCES) :] @ vectors[: len(SENTENCES)].T
    for query, scores in zip(queries, similarities, strict=True):
        print(f"\n{query}")
        for index in np.argsort(-scores)[:3]:
            print(f"  {scores[index]:5.2f}  {SENTENCES[index]}")

    expected = embed(ort.InferenceSession(model, providers=["CPUExecutionProvider"]), tokens)
    error = np.linalg.norm(vectors - expected) / np.linalg.norm(expected)
    if not error < TOLERANCE:
        sys.exit(f"\nDiffers from the CPU provider: relative L2 error {error:.1e}")
    print(f"\nAgrees with the CPU provider: relative L2 error {error:.1e}")


if __name__ == "__main__":
    main()
