"""Opens a model on a GPU, or says why not."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from ._devices import pick_devices
from ._errors import FallbackWarning, FuselageError, NoProviderError, one_line
from ._library import get_ep_name
from ._model_file import check_model_file
from ._options import Option, options_as_text

CPU = "CPUExecutionProvider"
_UNPLACED_NODE = re.compile(r"Provider type for (\w+) node .* is not set")

Fallback = str | tuple[str, Mapping[str, str]]
Configure = Callable[["ort.SessionOptions"], object]


@dataclass(frozen=True)
class Placement:
    """Where a session runs, and why."""

    provider: str
    device: str | None  # The GPU's name, if the provider is ours.
    skipped: Mapping[str, str]  # The cause for each provider that was tried first.

    def __str__(self) -> str:
        where = f'{self.provider} on "{self.device}"' if self.device else self.provider
        causes = "".join(f"; not {name}: {cause}" for name, cause in self.skipped.items())
        return f"using {where}{causes}"


class Session(ort.InferenceSession):  # type: ignore[misc]
    """An `onnxruntime.InferenceSession` that knows where it runs."""

    placement: Placement

    def assigned_nodes(self) -> list[tuple[str, str, str]]:
        """Return (name, operator, provider) for each node, after ONNX Runtime's own rewrites."""
        return [
            (node.name, node.op_type, part.ep_name)
            for part in self.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ]


def session(
    model: str | os.PathLike[str] | bytes,
    device: int | str | Sequence[int | str] | None = None,
    *,
    fallback: Fallback | Sequence[Fallback] = (),
    allow_cpu_nodes: bool = True,
    configure: Configure | None = None,
    **options: Option,
) -> Session:
    """Open a model on a GPU. A FallbackWarning tells of anything that runs elsewhere.

    Args:
        model: A path, or the model's bytes.
        device: A GPU's index or part of its name. The default is the best GPU. Given
            several, the best runs the model, and the others take the weights that it cannot hold.
        fallback: Providers to try in order if the GPU cannot be used: names or (name, options).
        allow_cpu_nodes: Whether nodes that the GPU declines may run on the CPU.
        configure: Called with the `SessionOptions` of each attempt.
        options: The provider's options, such as `enableF16Products=True`.
    """
    source = model if isinstance(model, bytes) else os.fspath(model)
    ours = options_as_text(options)
    wanted = ours.pop("device_id", device)
    skipped: dict[str, str] = {}
    for index, (name, provider_options) in enumerate([(get_ep_name(), ours), *_pairs(fallback)]):
        settings = ort.SessionOptions()
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if configure:
            configure(settings)
        gpu_name = None
        try:
            if index == 0:
                gpus = pick_devices(wanted, ours.get("powerPreference") == "low-power")
                gpu_name = gpus[0].ep_metadata["name"]
                opened = _open_on_gpu(source, settings, gpus, ours, allow_cpu_nodes)
            else:
                opened = _open_on_other(source, settings, name, provider_options)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            _raise_if_callers_fault(error, source if index == 0 else None)
            skipped[name] = one_line(error)
            continue
        opened.placement = Placement(name, gpu_name, skipped)
        if notice := str(opened.placement) if skipped else _cpu_nodes_notice(opened):
            warnings.warn(notice, FallbackWarning, stacklevel=2)
        return opened
    if len(skipped) == 1:
        raise NoProviderError(*skipped.values())
    raise NoProviderError("; ".join(f"{name}: {cause}" for name, cause in skipped.items()))


def _pairs(fallback: Fallback | Sequence[Fallback]) -> list[tuple[str, dict[str, str]]]:
    if isinstance(fallback, str):
        return [(fallback, {})]
    if len(fallback) == 2 and isinstance(fallback[0], str) and isinstance(fallback[1], Mapping):
        return [(fallback[0], dict(fallback[1]))]
    return [pair for entry in fallback if not isinstance(entry, Mapping) for pair in _pairs(entry)]


def raise_if_bad_option(error: Exception) -> None:
    message = one_line(error)
    if (start := message.find("WebGPU option")) >= 0:
        raise FuselageError(message[start:]) from error


@contextmanager
def overriding_providers() -> Iterator[None]:
    """ONNX Runtime warns when `providers` overrides those of the SessionOptions."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Specified 'providers'")
        yield


@contextmanager
def optimized_copy_saved(
    model: str | os.PathLike[str] | bytes, settings: "ort.SessionOptions"
) -> Iterator[None]:
    """ONNX Runtime cannot save compiled nodes, so a CPU session writes the optimised model."""
    path, level = settings.optimized_model_filepath, settings.graph_optimization_level
    try:
        if path:
            # Higher levels write operators that only the CPU provider has.
            basic = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
            settings.graph_optimization_level = min(level, basic, key=int)
            try:
                with overriding_providers():
                    Session(model, settings, providers=[CPU], enable_fallback=0)
            except Exception as error:  # ONNX Runtime's errors share no narrower base.
                if "EPContext" not in str(error):
                    raise
                warnings.warn(f"a compiled model is not saved again, as {path}", stacklevel=4)
            settings.graph_optimization_level, settings.optimized_model_filepath = level, ""
        yield
    finally:
        settings.graph_optimization_level, settings.optimized_model_filepath = level, path


def _raise_if_callers_fault(error: Exception, source: str | bytes | None) -> None:
    """Another provider is no cure for a mistyped option or an unreadable file."""
    raise_if_bad_option(error)
    if isinstance(source, str):
        check_model_file(Path(source))


def _open_on_gpu(
    source: str | bytes,
    settings: "ort.SessionOptions",
    gpus: "list[ort.OrtEpDevice]",
    options: dict[str, str],
    allow_cpu_nodes: bool,
) -> Session:
    with optimized_copy_saved(source, settings):
        if not allow_cpu_nodes:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        settings.add_provider_for_devices(gpus, options)
        try:
            return Session(source, settings, enable_fallback=0)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            if not (unplaced := _UNPLACED_NODE.search(str(error))):
                raise
            raise NoProviderError(
                f"the CPU provider cannot run a {unplaced[1]} node that the GPU did not take: "
                "either it is unsupported, or the model's weights do not fit in GPU memory "
                f"(see gpuMemoryLimit). {one_line(error)}"
            ) from error


def _open_on_other(
    source: str | bytes, settings: "ort.SessionOptions", name: str, options: dict[str, str]
) -> Session:
    listed = [device for device in getattr(ort, "get_ep_devices", list)() if device.ep_name == name]
    if listed and name != CPU:
        settings.add_provider_for_devices(listed[:1], options)
        opened = Session(source, settings, enable_fallback=0)
    elif name in ort.get_available_providers():
        opened = Session(source, settings, providers=[(name, options)], enable_fallback=0)
    else:
        raise NoProviderError(
            "it is neither in this build of ONNX Runtime nor registered with a device"
        )
    # ONNX Runtime only logs that a provider's libraries are missing, and carries on without it.
    if name not in opened.get_providers():
        raise NoProviderError("it did not load; ONNX Runtime's log has the cause")
    return opened


def _cpu_nodes_notice(opened: Session) -> str:
    nodes = opened.assigned_nodes()
    elsewhere = Counter(op for _, op, provider in nodes if provider != get_ep_name())
    if not elsewhere:
        return ""
    operators = ", ".join(f"{count} {op}" for op, count in elsewhere.most_common())
    return (
        f"{elsewhere.total()} of {len(nodes)} nodes run on the CPU ({operators}); "
        "`fuselage check` gives the reasons"
    )
