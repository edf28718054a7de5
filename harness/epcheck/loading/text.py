"""Compiles a model in ONNX's text syntax, and generates the weights that its metadata asks for."""

import onnx
from onnx import numpy_helper

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.loading.metadata import WEIGHTS, declared_domains
from epcheck.model import native
from epcheck.model.domains import Domain
from epcheck.model.graph import graph_inputs
from epcheck.model.random_values import array_bytes, draw, refuse_oversize, seeded_rng
from epcheck.model.types import TensorSpec
from epcheck.processes.forked_call import NativeCrashError
from epcheck.textfiles import decode, likely_cause

_COMMON_MISTAKES = {
    r"^ir_version: *\d+\s*$": "this is protobuf's text format; save the model as .onnx",
    r"^\s*//": "a comment begins with #",
    r"^[^\"#]*;": "ONNX text has no semicolons",
    r"^[^\"#]*[^\x00-\x7f\"#]": "put a name with accents or another script in double quotes",
    r"\b(FLOAT|Float|DOUBLE|Double|U?INT|U?Int|BOOL|Bool)\d*\[": "write types in small letters",
}


def decode_model_text(content: bytes) -> str:
    if content.startswith(b"\x08"):  # protobuf's tag for `ir_version`
        raise InputError("not UTF-8 text, but a binary model; name it .onnx")
    return decode(content)


def compile_text(text: str) -> onnx.ModelProto:
    """Parses ONNX text and adds its weights. A syntax error comes with its likely cause."""
    text = text.removeprefix("\ufeff")
    if not text.strip():
        raise InputError("the text is empty")
    try:
        proto = native.parse_text(text)
    except NativeCrashError as error:
        raise InputError(f"{error}; is it nested too deeply?") from error
    except native.NativeError as error:
        hint = likely_cause(text, str(error), _COMMON_MISTAKES)
        raise InputError(f"syntax error in ONNX text: {str(error)[:400]}{hint}") from error
    if not proto.ir_version or not proto.opset_import:
        raise InputError('the text needs a header such as <ir_version: 9, opset_import: ["": 17]>')
    _generate_weights(proto)
    return proto


def _generate_weights(proto: onnx.ModelProto) -> None:
    """Turns the inputs that the metadata calls weights into initializers with seeded values."""
    graph = proto.graph
    specs = {spec.name: spec for spec in graph_inputs(graph)[0]}
    weights = declared_domains(proto, WEIGHTS, specs)
    with blaming("weights"):
        size = sum(
            array_bytes(specs[name].elem_type, _fixed_shape(specs[name])) for name in weights
        )
        refuse_oversize(size, limit=2**30)
    graph.initializer.extend(_draw_weight(specs[name], domain) for name, domain in weights.items())
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in weights:
            del graph.input[index]
    for index in reversed(range(len(proto.metadata_props))):
        if proto.metadata_props[index].key.startswith(WEIGHTS + " "):
            del proto.metadata_props[index]


def _fixed_shape(spec: TensorSpec) -> tuple[int, ...]:
    sizes = tuple(size for size in spec.shape or () if isinstance(size, int))
    if spec.containers or sizes != spec.shape:
        raise InputError(f"{spec.name!r} must be a tensor with a fixed shape")
    return sizes


def _draw_weight(spec: TensorSpec, domain: Domain) -> onnx.TensorProto:
    with blaming(f"weight {spec.name!r}"):
        values = draw(
            spec.elem_type, _fixed_shape(spec), domain, seeded_rng("weight", spec.name), {}
        )
    return numpy_helper.from_array(values, spec.name)
