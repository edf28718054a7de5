"""Calls ONNX's native code in another process, because a damaged model may crash that code.

Every failure, whether an exception or a crash, is raised as a `NativeError`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import onnx.inliner
import onnx.parser
import onnx.version_converter

from epcheck.model.contrib_schemas import contrib_nodes_in_standard_domain, for_onnx_checker
from epcheck.model.files import parse_message
from epcheck.model.graph import respell_standard_domain
from epcheck.model.weights import read_structure
from epcheck.processes.forked_call import NativeError as NativeError
from epcheck.processes.forked_call import call_isolated


def parse_text(text: str) -> onnx.ModelProto:
    """Parses a model in ONNX's text syntax."""
    return _make_model("ONNX's parser", partial(onnx.parser.parse_model, text), len(text))


def infer_shapes(proto: onnx.ModelProto, data_prop: bool = False) -> onnx.ModelProto:
    return _transform(
        "ONNX's shape inference",
        partial(onnx.shape_inference.infer_shapes, proto, data_prop=data_prop),
        proto,
    )


def inline_functions(proto: onnx.ModelProto) -> onnx.ModelProto:
    return _transform("ONNX's inliner", partial(onnx.inliner.inline_local_functions, proto), proto)


def convert_version(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    convert = onnx.version_converter.convert_version
    return _transform("ONNX's converter", partial(convert, proto, opset), proto)


def check_model(path: Path) -> None:
    """Runs ONNX's full checker, and raises its complaint as a `NativeError`."""
    _load_schemas()
    call_isolated("ONNX's checker", partial(_check, path.absolute()), path.stat().st_size)


def _check(path: Path) -> bytes:
    structure = read_structure(path)
    domains = {each.domain for each in (*structure.opset_import, *structure.graph.node)}
    if "ai.onnx" in domains or contrib_nodes_in_standard_domain(structure):
        onnx.checker.check_model(for_onnx_checker(onnx.load(path)), full_check=True)
    else:
        onnx.checker.check_model(path, full_check=True)
    return b""


def _transform(
    name: str, make: Callable[[], onnx.ModelProto], source: onnx.ModelProto
) -> onnx.ModelProto:
    """Runs `make`, which derives a model from `source`. `name` is for error messages.

    The standard domain of `source` is first respelt in place, which doesn't change its meaning.
    """
    _load_schemas()
    respell_standard_domain(source)
    try:
        size = source.ByteSize()
    except Exception as error:  # its class depends on protobuf's implementation
        raise NativeError("the model is over protobuf's limit of 2 GiB") from error
    return _make_model(name, make, size)


def _make_model(name: str, make: Callable[[], onnx.ModelProto], size: int) -> onnx.ModelProto:
    """Runs `make` in another process, whose memory limit follows from the input's `size`."""
    content = call_isolated(name, partial(_serialized, make), size)
    if (proto := parse_message(onnx.ModelProto, content)) is None:
        raise NativeError(f"{name} made a model that can't be read")
    return proto


def _serialized(make: Callable[[], onnx.ModelProto]) -> bytes:
    return bytes(make().SerializeToString())


def _load_schemas() -> None:
    """Makes onnx load its operator schemas once here, rather than in every forked process."""
    onnx.defs.has("Identity")
