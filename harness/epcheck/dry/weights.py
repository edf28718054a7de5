"""Copies a model's external weights into the model.

The dry driver's stand-ins for TensorRT engines and MIGraphX programs must hold their own weights,
as the real ones do.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

from epcheck.dry.errors import LimitError
from epcheck.dry.graphs import all_graphs
from epcheck.dry.protos import ModelProto, TensorProto

_PROTOBUF_LIMIT = 2**31 - 1


def embed_weights(model: ModelProto, folder: Path, in_memory: Mapping[str, memoryview]) -> bytes:
    """Puts all of a model's weights inside it, and returns the model serialized.

    A weight comes from `in_memory` if its name is there, else from its file under `folder`.
    """
    too_large = LimitError("The dry driver can't hold an engine of 2 GiB or more.")
    total = 0
    for tensor in _tensors(model):
        if tensor.name in in_memory:
            data = bytes(in_memory[tensor.name])
        elif tensor.data_location == TensorProto.EXTERNAL:
            data = _read_external(tensor, folder)
        else:
            continue
        total += len(data)
        if total > _PROTOBUF_LIMIT:
            raise too_large
        tensor.raw_data = data
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    try:
        return bytes(model.SerializeToString())
    except Exception as error:  # Its type depends on the protobuf backend.
        raise too_large from error


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every initializer and tensor attribute of the model, including those in subgraphs."""
    for graph in all_graphs(model.graph):
        yield from graph.initializer
        for node in graph.node:
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def _read_external(tensor: TensorProto, folder: Path) -> bytes:
    """Reads a tensor's file. onnx's loader would refuse the symbolic links of model caches."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        with (folder / entries.get("location", "")).open("rb") as file:
            file.seek(int(entries.get("offset", 0)))
            return bytes(file.read(int(entries.get("length", -1))))
    except (OSError, ValueError) as error:
        raise LimitError(
            f"The dry driver can't read the weights of {tensor.name!r}: {error}."
        ) from error
