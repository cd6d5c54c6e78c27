"""What the language models' streams share: prompts, each followed by a reply token by token."""

from collections.abc import Iterator

import numpy as np

from bench.tensors import Tensors
from bench.traffic.server import Server

CACHE_PREFIX = "past_key_values"


def conversation(
    random: np.random.Generator, vocabulary: int, prompt: int, reply: int
) -> Iterator[Tensors]:
    """The reply is drawn beforehand, so that every provider gets the same requests."""
    ids = random.integers(1, vocabulary, (1, prompt + reply))
    positions = np.arange(prompt + reply)[None]
    for step in (slice(prompt), *(slice(i, i + 1) for i in range(prompt, prompt + reply))):
        yield {"input_ids": ids[:, step], "position_ids": positions[:, step]}


def is_prompt(request: Tensors) -> bool:
    return bool(request["position_ids"][0, 0] == 0)


class GrowingCache(Server):
    """Feeds each Run the presents of the one before, through host memory."""

    def answer(self, request: Tensors) -> Tensors:
        if is_prompt(request):
            self._past = {
                port.name: np.empty((1, port.shape[1], 0, port.shape[3]), np.float32)
                for port in self._session.get_inputs()
                if port.name.startswith(CACHE_PREFIX)
            }
        outputs = super().answer(self._inputs(request) | self._past)
        self._past = {name: outputs[name.replace(CACHE_PREFIX, "present")] for name in self._past}
        return {"logits": outputs["logits"]}

    def _inputs(self, request: Tensors) -> Tensors:
        return request
