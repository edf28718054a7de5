"""Finds a model's shape tensors, and its outputs with data-dependent shapes.

The dry driver models these rules to stand in for TensorRT's shape analysis, so the real library may
differ.
"""

from epcheck.dry.graphs import DYNAMIC, GraphPort, all_nodes, input_ports, with_nested_nodes
from epcheck.dry.protos import GraphProto, TensorProto

# The indexes of the inputs whose values decide the shape of an operator's result.
_SHAPE_OPERANDS = {
    "BlackmanWindow": (0,),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (3,),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
}
_SHAPE_ARITHMETIC_NAMES = """
    Abs Add Cast Ceil Clip Concat Div Equal Expand Flatten Floor Gather Greater Identity Less Max
    Min Mod Mul Neg ReduceMax ReduceMin ReduceProd ReduceSum Reshape Slice Split Squeeze Sub
    Transpose Unsqueeze Where
"""
_SHAPE_ARITHMETIC = frozenset(_SHAPE_ARITHMETIC_NAMES.split())
_DATA_DEPENDENT = frozenset({"NonMaxSuppression", "NonZero"})


def shape_tensor_inputs(graph: GraphProto) -> list[str]:
    """The graph's inputs whose values decide a shape, which TensorRT calls shape tensors.

    They are the integer scalars and fixed-length vectors that reach a shape operand through
    arithmetic.
    """
    decide_shapes: set[str] = set()
    for node in reversed(list(all_nodes(graph))):
        operands = _SHAPE_OPERANDS.get(node.op_type, ())
        decide_shapes.update(name for index, name in enumerate(node.input) if index in operands)
        if node.op_type in _SHAPE_ARITHMETIC and not decide_shapes.isdisjoint(node.output):
            decide_shapes.update(node.input)
    candidates = [port for name, port in input_ports(graph).items() if name in decide_shapes]
    return [port.name for port in candidates if _can_be_shape_tensor(port)]


def _can_be_shape_tensor(port: GraphPort) -> bool:
    return (
        port.element_type in (TensorProto.INT32, TensorProto.INT64)
        and port.shape is not None
        and len(port.shape) <= 1
        and DYNAMIC not in port.shape
        and 0 not in port.shape
    )


def data_dependent_outputs(graph: GraphProto) -> dict[str, list[int]]:
    """The data-dependent axes of each output that has any.

    Such an output is downstream of an operator like NonZero. Its data-dependent axes are the
    dynamic ones that share no symbol with an input.
    """
    downstream: set[str] = set()
    for outer in graph.node:
        if any(
            node.op_type in _DATA_DEPENDENT or not downstream.isdisjoint(node.input)
            for node in with_nested_nodes(outer)
        ):
            downstream.update(name for name in outer.output if name)
    symbols = {dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim}
    symbols.discard("")
    axes_by_output = {}
    for value in graph.output:
        axes = [
            axis
            for axis, dim in enumerate(value.type.tensor_type.shape.dim)
            if not dim.HasField("dim_value") and dim.dim_param not in symbols
        ]
        if axes and value.name in downstream:
            axes_by_output[value.name] = axes
    return axes_by_output
