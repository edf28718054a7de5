"""The output types of one node of an optimized graph, where ONNX's own inference gives up."""

import onnx
from onnx import TensorProto, TypeProto, helper

_CANNOT_INFER = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)

_CHANNELS_LAST = "com.ms.internal.nhwc"
"""Standard operators whose first input and output have their channels on the last axis."""


def outputs_of(
    node: onnx.NodeProto, inputs: dict[str, TypeProto], values: dict[str, TensorProto], opset: int
) -> dict[str, TypeProto]:
    if not inputs or inputs.keys() != set(filter(None, node.input)):
        return {}
    if node.domain not in ("", _CHANNELS_LAST) or not onnx.defs.has(node.op_type, opset, ""):
        # A fused node mostly keeps the type of its first input. A wrong guess can only make the
        # provider refuse a lone node, which then counts as unknown.
        element = next(iter(inputs.values())).tensor_type.elem_type
        return dict.fromkeys(node.output[:1], helper.make_tensor_type_proto(element, None))
    schema = onnx.defs.get_schema(node.op_type, opset, "")
    plain = helper.make_node(node.op_type, node.input, node.output)
    plain.attribute.extend(each for each in node.attribute if each.name in schema.attributes)
    if node.domain:
        inputs = inputs | {node.input[0]: _axis_moved(inputs[node.input[0]], -1, 1)}
    try:
        outputs = onnx.shape_inference.infer_node_outputs(schema, plain, inputs, values)
    except _CANNOT_INFER:
        return {}
    if node.domain and (first := outputs.get(node.output[0])):
        return {node.output[0]: _axis_moved(first, 1, len(first.tensor_type.shape.dim))}
    return outputs


def _axis_moved(type_: TypeProto, source: int, to: int) -> TypeProto:
    tensor = type_.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    if len(sizes) < 3:
        return type_
    sizes.insert(to, sizes.pop(source))
    return helper.make_tensor_type_proto(tensor.elem_type, sizes)
