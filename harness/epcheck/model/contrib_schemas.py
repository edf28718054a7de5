"""The schemas of ONNX Runtime's own operators, which ONNX doesn't know.

They have the inputs, outputs, types and attributes, but no shape inference, and are not registered
with ONNX. `tools/write_contrib_schemas.py` writes the file that they come from.
"""

import functools
import json
from pathlib import Path
from typing import Any

import onnx
from onnx.defs import OpSchema

from epcheck.model.graph import nested_nodes, respell_standard_domain

FILE = Path(__file__).with_suffix(".json")
_MICROSOFT = "com.microsoft"


@functools.cache
def contrib_schema(name: str) -> OpSchema | None:
    """The schema of an operator such as `com.microsoft.Gelu`, or None if the file lacks it."""
    signature = _signatures().get(name)
    if signature is None:
        return None
    domain, _, op_type = name.rpartition(".")
    return OpSchema(
        op_type,
        domain,
        since_version=1,
        inputs=[_parameter(*each) for each in signature["inputs"]],
        outputs=[_parameter(*each) for each in signature["outputs"]],
        type_constraints=[(variable, types, "") for variable, types in signature["types"].items()],
        attributes=[_attribute(*each) for each in signature["attributes"]],
    )


def all_contrib_schemas() -> list[OpSchema]:
    return [schema for name in _signatures() if (schema := contrib_schema(name))]


def contrib_nodes_in_standard_domain(proto: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The nodes in ONNX's domain that ONNX doesn't know, such as SimplifiedLayerNormalization."""
    nodes = nested_nodes(proto.graph.node)
    return [node for node in nodes if not node.domain and node.op_type in _signatures()]


def for_onnx_checker(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Changes in place the domains that ONNX Runtime accepts and ONNX's checker doesn't."""
    for node in contrib_nodes_in_standard_domain(respell_standard_domain(proto)):
        node.domain = _MICROSOFT
        if all(opset.domain != _MICROSOFT for opset in proto.opset_import):
            proto.opset_import.add(domain=_MICROSOFT, version=1)
    return proto


@functools.cache
def _signatures() -> dict[str, Any]:
    return dict(json.loads(FILE.read_bytes()))


def _parameter(name: str, type_variable: str, option: str) -> OpSchema.FormalParameter:
    param_option = getattr(OpSchema.FormalParameterOption, option)
    return OpSchema.FormalParameter(name, type_variable, param_option=param_option)


def _attribute(name: str, kind: str, required: bool) -> OpSchema.Attribute:
    return OpSchema.Attribute(name, getattr(OpSchema.AttrType, kind), required=required)
