"""Answers a stream's requests with one session."""

from pathlib import Path

import onnxruntime as ort

from bench.lineup import Provider
from bench.reference import cpu_session
from bench.tensors import Tensors
from bench.workload import MODEL_FILE


class Server:
    """Constructing one loads the runtime and is not timed; `load` and `answer` are."""

    model_file = MODEL_FILE

    def __init__(self, provider: Provider | None) -> None:
        """Without a provider, the server computes the expected outputs."""
        self.device = provider.open() if provider else ""
        self._create_session = provider.session if provider else cpu_session

    def load(self, folder: Path) -> None:
        self._session: ort.InferenceSession = self._create_session(folder / self.model_file)
        self._output_names = [output.name for output in self._session.get_outputs()]

    def answer(self, request: Tensors) -> Tensors:
        outputs = self._session.run(self._output_names, request)
        return dict(zip(self._output_names, outputs, strict=True))
