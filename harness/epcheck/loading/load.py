"""Loads a model file, test folder, ONNX text or ModelProto as a `Model`.

A damaged or oversized model is refused with an `InputError` that names the file and the cause.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.loading import limits, metadata
from epcheck.loading.datasets import read_data_sets
from epcheck.loading.discover import (
    TEST_FOLDER_MODEL,
    TEXT_SUFFIX,
    Case,
    data_folder_of,
    is_ort_file,
)
from epcheck.loading.external import external_files
from epcheck.loading.find_decoder import find_decoder
from epcheck.loading.infer_domains import infer_domain
from epcheck.loading.node_settings import settings_of
from epcheck.loading.ort_format import to_onnx
from epcheck.loading.text import compile_text, decode_model_text
from epcheck.model import native
from epcheck.model.expressions import dim_names
from epcheck.model.files import parse_message, read_message_file, store_model
from epcheck.model.graph import (
    graph_digest,
    graph_inputs,
    nested_graphs,
    op_types,
    spec_of,
    tensors,
)
from epcheck.model.operators import operators, updated_inputs
from epcheck.model.opsets import stamp_of
from epcheck.model.types import Model, Step
from epcheck.model.uses import UseIndex
from epcheck.model.weights import read_structure


def load(case: Case, scratch: Path) -> Model:
    """Loads a case. ONNX text and generated models are saved as .onnx files in `scratch`."""
    if case.make:
        return case.make(scratch)
    is_folder = os.path.isdir(case.path)  # noqa: PTH112 (this one never raises)
    path = (case.path / TEST_FOLDER_MODEL if is_folder else case.path).absolute()
    if is_folder:
        with blaming(case.path):
            if not os.access(case.path, os.R_OK | os.X_OK):
                raise InputError("Permission denied")
            if not os.path.lexists(path):
                raise InputError(f"a folder, with no {TEST_FOLDER_MODEL} in it")
    with blaming(path):
        if path.suffix.lower() == TEXT_SUFFIX:
            proto = compile_text(decode_model_text(read_message_file(path)))
            return _store(case.id, proto, scratch, check_sizes=not case.shipped)
        if is_ort_file(path):
            model, proto = _load_ort_file(case.id, path, scratch)
        else:
            model, proto = _load_onnx_file(case.id, path)
    folder = data_folder_of(case.path)
    return replace(model, stored=read_data_sets(folder, proto)) if folder else model


def _load_onnx_file(name: str, path: Path) -> tuple[Model, onnx.ModelProto]:
    proto = read_structure(path)
    _check_model(proto)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    for data in external_files(tensors(proto), path):
        with blaming(f"external data {data.name!r}"), data.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return _describe(name, path, digest.hexdigest(), proto, check_sizes=True), proto


def _load_ort_file(name: str, path: Path, scratch: Path) -> tuple[Model, onnx.ModelProto]:
    """Saves the file's graph as ONNX in `scratch`, and describes that copy."""
    content = read_message_file(path)
    copy, copy_digest = store_model(to_onnx(content).SerializeToString(deterministic=True), scratch)
    # Engines depend on the file, and the oracle's answers on the copy.
    digest = hashlib.sha256(content)
    digest.update(copy_digest.encode())
    model, proto = _load_onnx_file(name, copy)
    return replace(model, ort_path=path, digest=digest.hexdigest()), proto


def load_text(text: str, scratch: Path) -> Model:
    """Compiles ONNX text into `scratch`. The model is named after its graph."""
    with blaming("ONNX text"):
        proto = compile_text(text)
        return _store(proto.graph.name, proto, scratch)


def load_proto(proto: onnx.ModelProto, scratch: Path) -> Model:
    """Saves `proto` into `scratch` without changing it. The model is named after its graph."""
    name = proto.graph.name or "model"
    with blaming(name):
        return _store(name, proto, scratch)


def load_generated(
    name: str,
    proto: onnx.ModelProto,
    steps: Sequence[Step],
    scratch: Path,
    subjects: Sequence[str] = (),
) -> Model:
    """Saves a suite's model into `scratch`. It is only ever run on `steps`, in order."""
    path, digest = store_model(proto.SerializeToString(deterministic=True), scratch)
    inputs, overridable = graph_inputs(proto.graph)
    return Model(
        name=name,
        path=path,
        digest=digest,
        inputs=tuple(inputs),
        outputs=tuple(spec_of(value) for value in proto.graph.output),
        ops=op_types(proto),
        dims=(),
        stored=tuple(steps),
        overridable=tuple(overridable),
        fixed=True,
        operators=operators(proto),
        subjects=tuple(subjects),
        settings=settings_of(proto, subjects, steps[0].feeds),
        stamp=stamp_of(proto),
        updated_inputs=updated_inputs(proto),
    )


def checker_complaint(model: Model) -> str | None:
    """Says why the model is invalid ONNX, if it is. ONNX Runtime may run it all the same."""
    try:
        native.check_model(model.path)
    except native.NativeError as error:
        return str(error)
    # The specification forbids this too, but the checker doesn't look.
    for graph in nested_graphs(read_structure(model.path).graph):
        for name, count in Counter(node.name for node in graph.node if node.name).most_common(1):
            if count > 1:
                return f"{count} nodes of one graph are named {name!r}"
    return None


def _check_model(proto: onnx.ModelProto) -> None:
    """Refuses a model that is damaged or over a limit."""
    # Protobuf also accepts other messages, and a file that is cut between two fields.
    if not proto.HasField("graph"):
        raise InputError("not an ONNX model, or truncated: it has no graph")
    if not proto.opset_import:
        raise InputError("not an ONNX model, or truncated: it imports no opset")
    limits.check_model_file(proto)
    # Protobuf hands over a string that isn't UTF-8 as bytes.
    for name in _names(proto):
        if isinstance(name, bytes):
            raise InputError(f"damaged: the name {name[:80]!r} is not UTF-8")
    if not proto.graph.output:
        raise InputError("not a valid model: its graph has no output")


def _names(proto: onnx.ModelProto) -> Iterator[object]:
    """Yields the strings of a model that epcheck reads, and that must therefore be UTF-8."""
    for spec in map(spec_of, (*proto.graph.input, *proto.graph.output)):
        yield from (spec.name, *(spec.shape or ()))
    yield from op_types(proto)
    for entry in proto.metadata_props:
        yield entry.key
        if str(entry.key).startswith("epcheck."):
            yield entry.value
    for tensor in tensors(proto):
        yield from (entry.value for entry in tensor.external_data)


def _store(name: str, proto: onnx.ModelProto, scratch: Path, check_sizes: bool = False) -> Model:
    """Saves a model that has no .onnx file into `scratch`, and describes it."""
    for tensor in tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InputError(f"tensor {tensor.name!r} has external data, which needs an .onnx file")
    content = proto.SerializeToString(deterministic=True)
    parsed = parse_message(onnx.ModelProto, content)
    if parsed is None:
        raise InputError("not an ONNX model, or truncated")
    _check_model(parsed)
    return _describe(name, *store_model(content, scratch), parsed, check_sizes)


def _describe(
    name: str, path: Path, digest: str, proto: onnx.ModelProto, check_sizes: bool = False
) -> Model:
    """Builds the `Model`, and clears the weights of `proto`.

    `check_sizes` also refuses huge inner tensors. Only users' files get it, as it infers shapes.
    """
    inputs, overridable = graph_inputs(proto.graph)
    dims = dim_names(inputs)
    metadata.refuse_unknown_keys(proto)
    declared = metadata.declared_domains(proto, metadata.INPUTS, [spec.name for spec in inputs])
    structure_digest = graph_digest(proto)
    index = UseIndex(proto)
    computed = limits.one_of_each_size(index.computed.values()) if check_sizes else ()
    limits.check_computed(computed, {})
    inputs = [replace(spec, domain=infer_domain(spec, index)) for spec in inputs]
    outputs = tuple(spec_of(value) for value in proto.graph.output)
    return Model(
        name=name,
        path=path,
        digest=digest,
        inputs=tuple(replace(spec, domain=declared.get(spec.name, spec.domain)) for spec in inputs),
        outputs=outputs,
        ops=op_types(proto),
        dims=dims,
        default_dims=metadata.declared_dims(proto, dims),
        operators=operators(proto),
        overridable=tuple(overridable),
        computed=computed,
        graph_digest=structure_digest,
        decoder=find_decoder(inputs, outputs, index),
        declared_inputs=tuple(declared),
        updated_inputs=updated_inputs(proto),
    )
