"""ONNX's message classes, without the rest of the package.

`import onnx` brings in ml_dtypes, which takes longer than all else in a dry worker's start.
"""

import importlib.machinery
import importlib.util
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["GraphProto", "ModelProto", "NodeProto", "TensorProto", "ValueInfoProto"]


def _generated_module() -> ModuleType:
    package = importlib.util.find_spec("onnx")
    folders = (package and package.submodule_search_locations) or []
    spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", folders)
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
