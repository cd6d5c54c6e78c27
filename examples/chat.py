"""A streaming chat on the GPU through onnxruntime-genai. See docs/language-models.md."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import onnxruntime_genai as genai

import onnxruntime_ep_webgpu as webgpu_ep


class Chat:
    """Keeps the conversation in the generator's cache, so that a turn costs only its own tokens."""

    def __init__(self, folder: Path, context: int) -> None:
        config = genai.Config(str(folder))
        config.clear_providers()
        config.append_provider("WebGPU")
        self._model = genai.Model(config)
        self._tokenizer = genai.Tokenizer(self._model)
        parameters = genai.GeneratorParams(self._model)
        parameters.set_search_options(max_length=context)
        self._generator = genai.Generator(self._model, parameters)
        self._context = context
        self._messages: list[dict[str, str]] = []
        self._cached: list[int] = []

    def answer(self, question: str, most_tokens: int) -> Iterator[str]:
        self._messages.append({"role": "user", "content": question})
        self._read_conversation()
        stream = self._tokenizer.create_stream()
        pieces = []
        for _ in range(most_tokens):
            self._generator.generate_next_token()
            if self._generator.is_done():
                break
            self._cached.append(int(self._generator.get_next_tokens()[0]))
            pieces.append(stream.decode(self._cached[-1]))
            yield pieces[-1]
        self._messages.append({"role": "assistant", "content": "".join(pieces)})

    def _read_conversation(self) -> None:
        messages = json.dumps(self._messages)
        text = self._tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        tokens = self._tokenizer.encode(text).tolist()
        if len(tokens) >= self._context:
            sys.exit(f"The conversation no longer fits {self._context} tokens; raise --context.")
        # The template may spell an earlier answer otherwise than it was generated.
        kept = 0
        while kept < min(len(self._cached), len(tokens)) - 1 and self._cached[kept] == tokens[kept]:
            kept += 1
        if self._cached:
            self._generator.rewind_to(kept)
        self._generator.append_tokens(tokens[kept:])
        self._cached = tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder from onnxruntime-genai's model builder")
    parser.add_argument("--context", type=int, default=2048, help="tokens in all (%(default)s)")
    parser.add_argument("--answer", type=int, default=256, help="tokens an answer (%(default)s)")
    arguments = parser.parse_args()
    if not (arguments.model / "genai_config.json").is_file():
        parser.error(f"{arguments.model} holds no genai_config.json")

    genai.register_execution_provider_library(webgpu_ep.get_ep_name(), webgpu_ep.get_library_path())
    chat = Chat(arguments.model, arguments.context)
    while True:
        try:
            question = input("> ")
        except (EOFError, KeyboardInterrupt):
            return
        for piece in chat.answer(question, arguments.answer):
            print(piece, end="", flush=True)
        print()


if __name__ == "__main__":
    main()
