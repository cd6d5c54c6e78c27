"""Says in one line why a model's files cannot be read."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from ._errors import ModelFileError

if TYPE_CHECKING:
    import onnx

_LFS_POINTER = b"version https://git-lfs"
_GRAPH_FIELD = 7
_OPSET_FIELD = 8
_LAST_FIELD = 63  # Well above any that ModelProto has.


def read_start(path: Path, role: str = "") -> bytes:
    """Return a file's first bytes, after ruling out what can be wrong with any file."""
    subject = f"{path}{role}"
    if path.is_dir():
        raise ModelFileError(f"{subject}: this is a folder, not a file")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise ModelFileError(f"{subject}: no such file") from None
    except OSError as error:
        raise ModelFileError(f"{subject}: {error.strerror}") from None
    if start.startswith(_LFS_POINTER):
        raise ModelFileError(
            f"{subject}: this is a Git LFS pointer, not the data; run `git lfs pull`"
        )
    return start


def is_ort_format(path: Path) -> bool:
    return read_start(path)[4:8] == b"ORTM"


def check_model_file(path: Path) -> None:
    """Raise ModelFileError if the model or its external data is absent or incomplete."""
    start = read_start(path)
    if not start:
        raise ModelFileError(f"{path}: the file is empty")
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise ModelFileError(f"{path}: this is a web page, not a model; download the raw file")
    if is_ort_format(path):
        return
    _check_complete(path)
    if importlib.util.find_spec("onnx"):  # Without it, ONNX Runtime's own message has to do.
        _check_external_data(path)


def load_without_data(path: Path) -> "onnx.ModelProto":
    import onnx

    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise ModelFileError(f"{path}: the file is damaged, or not an ONNX model") from error


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            raise EOFError
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    return value


def _check_complete(path: Path) -> None:
    """Step over the outermost protobuf fields, whose lengths tell how long the file should be."""
    size = path.stat().st_size
    fields: set[int] = set()
    with path.open("rb") as file:
        try:
            while file.tell() < size:
                field, wire_type = divmod(_varint(file), 8)
                # Writers put ir_version, field 1, first.
                if wire_type not in (0, 2) or not 1 <= field <= (_LAST_FIELD if fields else 1):
                    raise ModelFileError(f"{path}: this is not an ONNX model")
                fields.add(field)
                value = _varint(file)
                if wire_type == 2:
                    if (end := file.tell() + value) > size:
                        raise ModelFileError(
                            f"{path}: the file is truncated: {size} bytes of at least {end}"
                        )
                    file.seek(end)
        except EOFError:
            fields.clear()
    if not {_GRAPH_FIELD, _OPSET_FIELD} <= fields:
        raise ModelFileError(f"{path}: the file is truncated: it ends after {size} bytes")


def tensors_of(graph: "onnx.GraphProto") -> "Iterator[onnx.TensorProto]":
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("g"):
                yield from tensors_of(attribute.g)


def _check_external_data(path: Path) -> None:
    needed: dict[str, int] = {}
    for tensor in tensors_of(load_without_data(path).graph):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if tensor.data_location == tensor.EXTERNAL and (location := entries.get("location")):
            try:
                end = int(entries.get("offset", 0)) + int(entries.get("length", 0))
            except ValueError:
                raise ModelFileError(f"{path}: {tensor.name} has a bad offset or length") from None
            needed[location] = max(needed.get(location, 0), end)
    role = f" (external data of {path.name})"
    for location, end in needed.items():
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise ModelFileError(f"{location}{role}: it must be inside the model's folder")
        data = path.parent / location
        read_start(data, role)
        if (size := data.stat().st_size) < end:
            raise ModelFileError(f"{data}{role}: the file is truncated: {size} bytes of {end}")
