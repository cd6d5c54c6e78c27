"""Times operators on PyTorch, and computes their references. It runs in a Station's child."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench.contenders.cuda_graph import CudaGraph, capture
from bench.operators.row import Operator
from bench.operators.timing import Timing, readings, sample_key, sample_stride
from bench.tensors import Tensors, save_tensors

CALLS_IN_A_GRAPH = 5  # Launching a graph takes about as long as the shortest operators.


def open_device() -> str:
    import torch

    return CudaGraph().open() if torch.cuda.is_available() else ""


def _device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _load(operator: Operator) -> tuple[Any, list[Any]]:
    import torch

    from bench.operators.modules import construct

    inputs = [torch.from_numpy(value).to(_device()) for value in operator.make_inputs().values()]
    return construct(operator, _device()), inputs


def _sample(outputs: Any) -> Tensors:  # noqa: ANN401 (a tensor, or a tuple of them)
    return {
        sample_key(i, tuple(x.shape)): x.flatten()[:: sample_stride(x.numel())].cpu().numpy()
        for i, x in enumerate(outputs if isinstance(outputs, tuple) else [outputs])
    }


def write_reference(operator: Operator, path: Path) -> None:
    """The same weights and inputs, in the next wider type."""
    import torch

    module, inputs = _load(operator)
    if not operator.exact:
        wider = torch.float32 if operator.precision == "f16" else torch.float64
        module = module.to(wider)
        inputs = [x.to(wider) if x.is_floating_point() else x for x in inputs]
    scratch = path.with_suffix(".partial.npz")
    save_tensors(scratch, _sample(module(*inputs)))
    scratch.replace(path)


class Prepared:
    def __init__(self, operator: Operator) -> None:
        module, inputs = _load(operator)
        self._call = partial(module, *inputs)  # It also keeps alive what the graph reads.
        self._outputs = self._call()
        self._launch: Callable[[], object] = self._call
        self._calls, self._note = 1, ""
        if operator.captures:
            try:
                graph, self._outputs = capture(self._call, CALLS_IN_A_GRAPH)
                self._launch, self._calls = graph.replay, CALLS_IN_A_GRAPH
            except RuntimeError as error:
                self._note = f"no CUDA graph: {error}"

    def time(self, seconds: float) -> Timing:
        microseconds = statistics.median(readings(self._between_events, seconds))
        return Timing(microseconds, _sample(self._outputs), note=self._note)

    def _between_events(self) -> float:
        import torch

        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self._launch()  # Keeps the GPU busy while the host launches the timed one.
        start.record()
        self._launch()
        end.record()
        end.synchronize()
        return float(1000 * start.elapsed_time(end) / self._calls)


_prepared: dict[Operator, Prepared] = {}


def prepare(operator: Operator) -> None:
    _prepared[operator] = Prepared(operator)


def measure(operator: Operator, seconds: float) -> Timing:
    return (_prepared.pop(operator, None) or Prepared(operator)).time(seconds)
