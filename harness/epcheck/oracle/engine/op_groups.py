"""Groups operators by how they behave under rounding, and how far onnx.reference is trusted.

An operator with no known behaviour counts as a composite of steps that round.
"""

from epcheck.oracle.kernels import KERNELS


def _with_behaviour(behaviour: str) -> frozenset[str]:
    return frozenset(name for name, kernel in KERNELS.items() if kernel.behaviour == behaviour)


def names(text: str) -> frozenset[str]:
    """The operators in a space-separated list."""
    return frozenset(text.split())


_STANDARD_DATA_MOVEMENT = names(
    """Identity Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Tile Expand Gather
    GatherElements GatherND Where Pad Trilu DepthToSpace SpaceToDepth ReverseSequence
    CenterCropPad Constant ConstantOfShape EyeLike OneHot Compress Shape Size Dropout MaxUnpool
    TensorScatter Scatter ScatterElements ScatterND Neg Abs IsNaN IsInf BitCast Optional
    OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty SequenceErase
    SequenceInsert SequenceLength SplitToSequence ConcatFromSequence ReduceMax ReduceMin
    GlobalMaxPool MaxPool MaxRoiPool TfIdfVectorizer Pack Unpack"""
)
DATA_MOVEMENT = _STANDARD_DATA_MOVEMENT | _with_behaviour("exact")
"""Operators that move or pick values, and never round."""

RANKING = names("ArgMax ArgMin TopK Hardmax")
"""Operators that say where the largest or smallest elements are."""
KINKS = names("Relu Clip Max Min HardSigmoid")
_STEPS = names(
    """Floor Ceil Round Sign Cast Equal Less LessOrEqual Greater GreaterOrEqual NonZero Unique
    ThresholdedRelu Shrink Mod"""
)
PIECEWISE = RANKING | KINKS | _STEPS | _with_behaviour("piecewise")
"""Operators with steps or kinks, where a small change of an input does either nothing or much."""

_STANDARD_QUANTIZERS = names("QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul")
QUANTIZERS = _STANDARD_QUANTIZERS | _with_behaviour("quantizes")
ARITHMETIC_STEPS = QUANTIZERS | {"NonMaxSuppression"}
"""Operators whose step comes after arithmetic of their own, which rounds."""
DISCONTINUOUS = (PIECEWISE | ARITHMETIC_STEPS) - KINKS

MATRIX_PRODUCTS = names(
    "MatMul Gemm Conv ConvTranspose MatMulInteger ConvInteger QLinearConv QLinearMatMul"
)
"""Operators that sum each input element with many others."""

CONVOLUTIONS = names("Conv ConvTranspose com.microsoft.FusedConv com.microsoft.NhwcConv")
"""Operators that a GPU may compute by Winograd's algorithm or by FFT."""

PROJECTIONS = names("MatMul com.microsoft.MatMulNBits")
"""Operators that multiply each row of their first input by the same matrix, if it is one."""

RANDOM = names(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial"
)

SHAPED_BY_ALL_INPUTS = names("NonZero Unique NonMaxSuppression Range ConstantOfShape StringSplit")
"""Operators whose output's shape depends on the values of any input."""
SHAPED_BY_LATER_INPUTS = names(
    """Reshape Expand Slice Tile Pad Split Squeeze Unsqueeze TopK OneHot SplitToSequence
    SequenceAt SequenceErase SequenceInsert CenterCropPad Col2Im MaxUnpool DFT STFT AffineGrid
    Resize Upsample Compress"""
)
"""Operators whose output's shape depends on the values of the inputs after the first."""

ONE_NUMPY_CALL = names(
    """Neg Abs Identity Constant Shape Size Reshape Transpose Unsqueeze Concat Not And Or Xor Equal
    Less Greater Where"""
)
"""Operators that onnx.reference computes in a single numpy call, which needs no second opinion."""

FORMULA_IN_REFERENCE = ONE_NUMPY_CALL | names(
    """Div Mod Pow Reciprocal Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
    Sigmoid Softplus Softsign Elu Selu Celu LeakyRelu PRelu ThresholdedRelu HardSigmoid Shrink
    Floor Ceil Round Sign Clip Max Min Sum Mean IsNaN IsInf LessOrEqual GreaterOrEqual BitShift
    BitwiseAnd BitwiseOr BitwiseXor BitwiseNot MatMul Gemm Einsum Det CumSum ArgMax ArgMin TopK
    NonZero Gather Tile Expand Flatten Squeeze Trilu Range Compress Cast ReduceSum ReduceProd
    ReduceMax ReduceMin ReduceL1 ReduceSumSquare GlobalAveragePool DepthToSpace SpaceToDepth Add Sub
    Mul Sqrt Relu"""
)
"""Operators where onnx.reference is the spec's own formula, so it outweighs one other evaluator."""

SLOW_IN_REFERENCE = names(
    """Resize Upsample GridSample RoiAlign DeformConv Col2Im MaxUnpool NonMaxSuppression
    QLinearConv GatherND"""
)
"""Operators that onnx.reference loops over in Python: too slow for large tensors or replicas."""

NEED_DECLARED_TYPES = QUANTIZERS | {"BitCast"}
"""Operators that would give another result if their inputs were widened to float64."""
