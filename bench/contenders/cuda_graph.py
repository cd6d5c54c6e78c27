"""PyTorch replaying a CUDA graph."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.contenders import Loaded
from bench.tensors import Tensors
from bench.workload import TORCH_FILE

WARM_UP_RUNS = 2


def capture(call: Callable[[], Any], repeats: int = 1) -> tuple[Any, Any]:
    """Return a CUDA graph of so many calls, and what the last one returns when it is replayed."""
    import torch

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_RUNS):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats - 1):
            call()
        return graph, call()


def probe() -> None:
    """Raise if an earlier error has left PyTorch's device unusable."""
    import torch

    torch.zeros(1, device="cuda" if torch.cuda.is_available() else "cpu").cpu()


class CudaGraph:
    keeps_process = True  # Starting PyTorch takes longer than measuring a row.

    def open(self) -> str:
        import torch

        if not torch.cuda.is_available():
            raise RuntimeError("PyTorch sees no CUDA device")
        # TF32 would miss the f32 tolerance.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.set_grad_enabled(False)
        return str(torch.cuda.get_device_name())

    def load(self, model_folder: Path, inputs: Tensors) -> Loaded:
        import torch

        network = torch.load(model_folder / TORCH_FILE, weights_only=False, mmap=True).cuda()
        network = self._runnable(network)
        on_host = [torch.from_numpy(value) for value in inputs.values()]
        on_device = [value.cuda() for value in on_host]
        graph, output = capture(lambda: network(*on_device))

        # The graph reads the weights without owning them; the default argument keeps them alive.
        def run(_weights: object = network) -> Tensors:
            for target, source in zip(on_device, on_host, strict=True):
                target.copy_(source)
            graph.replay()
            return {"output": output.cpu().numpy()}

        return Loaded(run)

    def _runnable(self, network: Any) -> Any:  # noqa: ANN401 (PyTorch has no types here)
        return network
