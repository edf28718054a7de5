"""Which inputs are shape tensors, and which outputs have data-dependent shapes. Both modelled."""

from epcheck.dry.graphs import DYNAMIC, input_ports, with_nested_nodes
from epcheck.dry.protos import GraphProto, NodeProto, TensorProto

# The inputs whose values decide the shape of an operator's result.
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
    """Integer scalars and fixed-length vectors that reach a shape operand through arithmetic."""
    wanted: set[str] = set()
    for node in reversed(_nodes(graph)):
        operands = _SHAPE_OPERANDS.get(node.op_type, ())
        wanted.update(name for index, name in enumerate(node.input) if index in operands)
        if node.op_type in _SHAPE_ARITHMETIC and not wanted.isdisjoint(node.output):
            wanted.update(node.input)
    return [
        name
        for name, port in input_ports(graph).items()
        if name in wanted
        and port.element_type in (TensorProto.INT32, TensorProto.INT64)
        and port.shape is not None
        and len(port.shape) <= 1
        and DYNAMIC not in port.shape
        and 0 not in port.shape
    ]


def data_dependent_outputs(graph: GraphProto) -> dict[str, list[int]]:
    """The outputs downstream of a data-dependent operator, with the axes that no input explains."""
    downstream: set[str] = set()
    for outer in graph.node:
        if any(
            node.op_type in _DATA_DEPENDENT or not downstream.isdisjoint(node.input)
            for node in with_nested_nodes(outer)
        ):
            downstream.update(filter(None, outer.output))
    given = {dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim}
    given.discard("")
    axes = {
        value.name: [
            axis
            for axis, dim in enumerate(value.type.tensor_type.shape.dim)
            if not dim.HasField("dim_value") and dim.dim_param not in given
        ]
        for value in graph.output
        if value.name in downstream
    }
    return {name: unknown for name, unknown in axes.items() if unknown}


def _nodes(graph: GraphProto) -> list[NodeProto]:
    return [node for outer in graph.node for node in with_nested_nodes(outer)]
