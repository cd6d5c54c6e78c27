"""What the package raises and warns of."""

import re


class FuselageError(RuntimeError):
    """A failure whose message is meant for the user."""


class ModelFileError(FuselageError):
    """The model, or its external data, cannot be read."""


class NoProviderError(FuselageError):
    """Neither the chosen GPU nor any fallback can run the model."""


class FallbackWarning(UserWarning):
    """Some or all of a model runs elsewhere than on the GPU."""


def one_line(error: BaseException) -> str:
    """Return an error's message without line breaks or ONNX Runtime's status code."""
    return re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
