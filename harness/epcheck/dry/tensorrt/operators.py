"""Decides which nodes the dry driver declines when it stands in for TensorRT's ONNX parser.

The rules are modelled on the operator list of onnx-tensorrt 10.15. The list's restrictions apply
where they can be read off a node. Its types for each operator don't apply.
"""

from collections.abc import Callable, Collection
from typing import Any

from epcheck.dry.graphs import GraphPort, all_graphs, all_nodes, with_nested_nodes
from epcheck.dry.protos import GraphProto, NodeProto, TensorProto
from epcheck.dry.tensorrt.objects import MAX_RANK

_SUPPORTED_NAMES = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool
    BatchNormalization BlackmanWindow Cast CastLike Ceil Celu Clip Concat Constant ConstantOfShape
    Conv ConvTranspose Cos Cosh CumSum DeformConv DepthToSpace DequantizeLinear Div Dropout Einsum
    Elu Equal Erf Exp Expand EyeLike Flatten Floor Gather GatherElements GatherND Gelu Gemm
    GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample
    GroupNormalization GRU HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If
    ImageScaler InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log
    LogSoftmax Loop LRN LSTM LpNormalization LpPool MatMul Max MaxPool Mean
    MeanVarianceNormalization Min Mish Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or Pad
    ParametricSoftplus Pow PRelu QuantizeLinear RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence
    RMSNormalization RNN RoiAlign RotaryEmbedding Round STFT ScaledTanh Scan Scatter
    ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus
    Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh TensorScatter ThresholdedRelu Tile
    TopK Transpose Trilu Unsqueeze Upsample Where Xor
"""
SUPPORTED = frozenset(_SUPPORTED_NAMES.split())

_FLOAT4E2M1 = 23  # Has no name before onnx 1.18.
# From ONNX's element type to nvinfer1::DataType. TensorRT computes double as float.
DATA_TYPES: dict[int, int] = {
    TensorProto.FLOAT: 0,
    TensorProto.DOUBLE: 0,
    TensorProto.FLOAT16: 1,
    TensorProto.INT8: 2,
    TensorProto.INT32: 3,
    TensorProto.BOOL: 4,
    TensorProto.UINT8: 5,
    TensorProto.FLOAT8E4M3FN: 6,
    TensorProto.BFLOAT16: 7,
    TensorProto.INT64: 8,
    TensorProto.INT4: 9,
    _FLOAT4E2M1: 10,
}
# uint8 may only enter or leave a network.
_TAKE_UINT8 = frozenset({"Cast", "CastLike", "Identity"})

# The restrictions: operators that may have only one output, the indexes of inputs that must be
# absent, and the indexes of inputs that must be known at build time.
_ONLY_FIRST_OUTPUT = frozenset({"Attention", "LayerNormalization", "MaxPool"})
_ABSENT_INPUTS = {"Attention": (4, 5, 6)}
_CONSTANT_INPUTS = {
    "CumSum": (1,),
    "Dropout": (2,),
    "OneHot": (1,),
    "Squeeze": (1,),
    "STFT": (1, 2),
    "Unsqueeze": (1,),
    **{name: (1,) for name in SUPPORTED if name.startswith("Reduce")},
}


def _one_of(*allowed: object) -> Callable[[Any], bool]:
    """A test that an attribute has an allowed value. Only the field of its own type is set."""
    return lambda attribute: (attribute.s or attribute.i or attribute.f) in allowed


def _all_ones(attribute: Any) -> bool:
    return all(value == 1 for value in attribute.ints)


_ALLOWED_ATTRIBUTES: dict[tuple[str, str], Callable[[Any], bool]] = {
    ("Attention", "qk_matmul_output_mode"): _one_of(0),
    ("Attention", "softcap"): _one_of(0),
    ("AveragePool", "dilations"): _all_ones,
    ("LpPool", "dilations"): _all_ones,
    ("LSTM", "input_forget"): _one_of(0),
    ("LSTM", "layout"): _one_of(0),
    ("MaxPool", "dilations"): _all_ones,
    ("Resize", "antialias"): _one_of(0),
    ("Resize", "coordinate_transformation_mode"): _one_of(
        b"align_corners",
        b"asymmetric",
        b"half_pixel",
        b"pytorch_half_pixel",
        b"tf_half_pixel_for_nn",
    ),
    ("Resize", "keep_aspect_ratio_policy"): _one_of(b"stretch"),
    ("Resize", "mode"): _one_of(b"nearest", b"linear"),
    ("ScatterND", "reduction"): _one_of(b"none"),
    ("TopK", "sorted"): _one_of(1),
}


def declined_nodes(graph: GraphProto, also_declined: Collection[str] = ()) -> set[int]:
    """The indexes of the nodes that TensorRT won't take, or whose type is in `also_declined`.

    A node is also declined if any node in its subgraphs is. As in TensorRT's parser, an operator is
    looked up by its name, whatever its domain.
    """
    ports, variable = _declared_values(graph), _variable_values(graph)

    def is_supported(node: NodeProto) -> bool:
        return (
            node.op_type in SUPPORTED
            and node.op_type not in also_declined
            and _types_allowed(node, ports)
            and not _is_packed_attention(node)
            and _within_restrictions(node, variable)
        )

    return {
        index
        for index, node in enumerate(graph.node)
        if not all(map(is_supported, with_nested_nodes(node)))
    }


def uncertain_operators(graph: GraphProto) -> set[str]:
    """The operators of other domains that have a supported name, such as com.microsoft.Gelu.

    TensorRT gives them to the importer of the standard operator, which may or may not refuse them.
    """
    return {
        f"{node.domain}.{node.op_type}"
        for node in all_nodes(graph)
        if node.domain not in ("", "ai.onnx") and node.op_type in SUPPORTED
    }


def _declared_values(graph: GraphProto) -> dict[str, GraphPort]:
    """The type and shape of every value that declares them, at any depth, by name."""
    ports = {}
    for scope in all_graphs(graph):
        for value in (*scope.input, *scope.output, *scope.value_info):
            if value.type.WhichOneof("value"):
                ports[value.name] = GraphPort.of(value)
        for tensor in scope.initializer:
            ports[tensor.name] = GraphPort(tensor.name, tensor.data_type, tuple(tensor.dims))
    return ports


def _variable_values(graph: GraphProto) -> set[str]:
    """The names of the values that depend on an input's contents, which no build can fold."""
    variable: set[str] = set()
    for scope in all_graphs(graph):
        variable |= {value.name for value in scope.input} - {t.name for t in scope.initializer}
    for node in all_nodes(graph):
        if node.op_type not in ("Shape", "Size") and not variable.isdisjoint(node.input):
            variable.update(name for name in node.output if name)
    return variable


def _types_allowed(node: NodeProto, ports: dict[str, GraphPort]) -> bool:
    """True if TensorRT has the declared type and rank of each of the node's inputs and outputs."""
    for port in [ports[name] for name in (*node.input, *node.output) if name in ports]:
        if port.element_type not in DATA_TYPES or len(port.shape or ()) > MAX_RANK:
            return False
        if port.element_type == TensorProto.UINT8 and node.op_type not in _TAKE_UINT8:
            return False
    return True


def _is_packed_attention(node: NodeProto) -> bool:
    """True for com.microsoft.Attention, whose weights and bias can't pass for keys and values."""
    return (node.domain, node.op_type) == ("com.microsoft", "Attention")


def _within_restrictions(node: NodeProto, variable: set[str]) -> bool:
    """True if the node meets its operator's restrictions on outputs, inputs and attributes."""
    inputs = dict(enumerate(node.input))
    if node.op_type in _ONLY_FIRST_OUTPUT and any(node.output[1:]):
        return False
    if any(inputs.get(index) for index in _ABSENT_INPUTS.get(node.op_type, ())):
        return False
    if any(inputs.get(index) in variable for index in _CONSTANT_INPUTS.get(node.op_type, ())):
        return False
    for attribute in node.attribute:
        is_allowed = _ALLOWED_ATTRIBUTES.get((node.op_type, attribute.name))
        if is_allowed and not is_allowed(attribute):
            return False
    return True
