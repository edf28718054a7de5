"""ONNX's protobuf message classes, loaded without the rest of the onnx package.

The dry driver parses models with them when it stands in for TensorRT or MIGraphX. `import onnx`
would bring in ml_dtypes, which takes longer than all else in a dry worker's start.
"""

import importlib.machinery
import importlib.util
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["GraphProto", "ModelProto", "NodeProto", "TensorProto", "ValueInfoProto"]


def _generated_module() -> ModuleType:
    """Loads onnx's generated protobuf module alone, or all of onnx if that module has moved."""
    package = importlib.util.find_spec("onnx")
    folders = package.submodule_search_locations if package else None
    spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", folders or [])
    if spec is None or spec.loader is None:
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
else:
    _module = _generated_module()
    GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto = (
        getattr(_module, name) for name in __all__
    )
