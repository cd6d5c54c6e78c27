"""An int4 Llama through onnxruntime-genai."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.artifacts import Artifact, usable_cores
from bench.contenders.cpu import Cpu
from bench.contenders.webgpu import EP_NAME, PEER_ENVIRONMENT, Fuselage, Peer
from bench.lineup import Provider
from bench.llama import Llama
from bench.tensors import Tensors
from bench.traffic.server import Server
from bench.traffic.stream import Stream, log_uniform
from bench.traffic.streams.conversations import GrowingCache, conversation, is_prompt
from bench.workload import MODEL_FILE, REFERENCE_FILE
from bench.workloads.language import TOLERANCE

SIZES = Llama(layers=8, width=1024, inner=3072, heads=16, kv_heads=4, vocabulary=32000)
CONTEXT = 4096
REPLY = 24
# So few draws would miss the ends of the range. Two replies pass a round length: 256 and 1,536.
FIRST_PROMPTS = (37, 5, 250, 1520, 4000, 700)


class _Genai(Server):
    def __init__(self, provider: Provider) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime_genai as genai  # Only this stream needs it.

        self.device = ""
        self._genai = genai
        self._provider = provider
        if isinstance(provider, Peer):
            os.environ.update(PEER_ENVIRONMENT)
        if not isinstance(provider, Cpu):
            genai.register_execution_provider_library(EP_NAME, str(provider.library))

    def load(self, folder: Path) -> None:
        config = self._genai.Config(str(folder))
        if isinstance(self._provider, Cpu):
            threads = {"intra_op_num_threads": usable_cores()}
            decoder = {"filename": REFERENCE_FILE, "session_options": threads}
            config.overlay(json.dumps({"model": {"decoder": decoder}}))
        else:
            config.append_provider("WebGPU")
        if isinstance(self._provider, Fuselage):
            for key, value in self._provider.options.items():
                config.set_provider_option("WebGPU", key, value)
        self._model = self._genai.Model(config)

    def answer(self, request: Tensors) -> Tensors:
        if is_prompt(request):
            self._generator = self._genai.Generator(
                self._model, self._genai.GeneratorParams(self._model)
            )
        self._generator.append_tokens(request["input_ids"][0])
        return {"logits": self._generator.get_logits()}


class _Reference(GrowingCache):
    model_file = REFERENCE_FILE

    def _inputs(self, request: Tensors) -> Tensors:
        mask = np.ones((1, request["position_ids"][0, -1] + 1), np.int64)
        return {"input_ids": request["input_ids"], "attention_mask": mask}


def _server(provider: Provider | None) -> Server:
    return _Genai(provider) if provider else _Reference(None)


def _write_model(folder: Path) -> None:
    SIZES.write(folder)
    decoder = {
        "filename": MODEL_FILE,
        "session_options": {"provider_options": []},
        "hidden_size": SIZES.width,
        "head_size": SIZES.depth,
        "num_attention_heads": SIZES.heads,
        "num_key_value_heads": SIZES.kv_heads,
        "num_hidden_layers": SIZES.layers,
    }
    model = {
        "type": "llama",
        "vocab_size": SIZES.vocabulary,
        "context_length": CONTEXT,
        "eos_token_id": 0,
        "pad_token_id": 0,
        "decoder": decoder,
    }
    search = {"max_length": CONTEXT, "past_present_share_buffer": True}
    (folder / "genai_config.json").write_text(json.dumps({"model": model, "search": search}))


def _changing(random: np.random.Generator, _model: Path) -> Iterator[Tensors]:
    for prompt in FIRST_PROMPTS:
        yield from conversation(random, SIZES.vocabulary, prompt, REPLY)
    while True:
        prompt = log_uniform(random, min(FIRST_PROMPTS), max(FIRST_PROMPTS))
        yield from conversation(random, SIZES.vocabulary, prompt, REPLY)


def _fixed(random: np.random.Generator, _model: Path) -> Iterator[Tensors]:
    while True:
        yield from conversation(random, SIZES.vocabulary, 256, 0)


MODEL = Artifact("traffic-chat", _write_model, cost=10)
CHANGING = Stream("chat", MODEL, _changing, TOLERANCE, _server, stateful=True)
STEADY = Stream("chat-prompt-256", MODEL, _fixed, TOLERANCE, _server, stateful=True)
