"""Operators by how they behave under rounding. One in no family counts as a composite."""


def names(text: str, domain: str = "") -> frozenset[str]:
    return frozenset(f"{domain}.{name}" if domain else name for name in text.split())


MOVES = names("ArrayFeatureExtractor FeatureVectorizer ZipMap", "ai.onnx.ml") | names(
    """Identity Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Tile Expand Gather
    GatherElements GatherND Where Pad Trilu DepthToSpace SpaceToDepth ReverseSequence
    CenterCropPad Constant ConstantOfShape EyeLike OneHot Compress Shape Size Dropout MaxUnpool
    TensorScatter Scatter ScatterElements ScatterND Neg Abs IsNaN IsInf BitCast Optional
    OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty SequenceErase
    SequenceInsert SequenceLength SplitToSequence ConcatFromSequence ReduceMax ReduceMin
    GlobalMaxPool MaxPool MaxRoiPool TfIdfVectorizer Pack Unpack"""
)
"""They move or pick values, and never round."""

CHOOSERS = names("ArgMax ArgMin TopK Hardmax")
TREES = names("TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", "ai.onnx.ml")
_LOOKUPS = names("Binarizer Imputer OneHotEncoder LabelEncoder CategoryMapper", "ai.onnx.ml")
JUMPS = (
    CHOOSERS
    | TREES
    | _LOOKUPS
    | names(
        """Floor Ceil Round Sign Cast Equal Less LessOrEqual Greater GreaterOrEqual NonZero Unique
    Relu Clip Max Min ThresholdedRelu Shrink Mod HardSigmoid"""
    )
)
"""Steps and kinks: a small change of an input does either nothing or much."""

QUANTIZERS = names("QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul") | names(
    """QuantizeLinear QGemm QLinearAdd QLinearMul QLinearSigmoid QLinearSoftmax QLinearLeakyRelu
    QLinearConcat QLinearAveragePool QLinearGlobalAveragePool""",
    "com.microsoft",
)
ROUNDING_JUMPS = QUANTIZERS | {"NonMaxSuppression"}
"""Steps that follow arithmetic of their own."""
STEPS = (JUMPS | ROUNDING_JUMPS) - names("Relu Clip Max Min HardSigmoid")
"""Without the kinks, which are continuous."""

MIXERS = names("MatMul Gemm Conv ConvTranspose MatMulInteger ConvInteger QLinearConv QLinearMatMul")

RANDOM = names(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial"
)

SHAPED_BY_VALUES = names(
    "NonZero Unique NonMaxSuppression Compress Range ConstantOfShape Resize Upsample StringSplit"
)
SHAPED_BY_OPERANDS = names(
    """Reshape Expand Slice Tile Pad Split Squeeze Unsqueeze TopK OneHot SplitToSequence
    SequenceAt SequenceErase SequenceInsert CenterCropPad Col2Im MaxUnpool DFT STFT AffineGrid"""
)
"""Their later inputs decide the shape."""

TRIVIAL = names(
    """Add Sub Mul Neg Abs Relu Identity Constant Shape Size Reshape Transpose Unsqueeze Concat
    MatMul Sqrt Not And Or Xor Equal Less Greater Where"""
)
"""onnx.reference is a single numpy call, which needs no second opinion."""

LITERAL = TRIVIAL | names(
    """Div Mod Pow Reciprocal Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
    Sigmoid Softplus Softsign Elu Selu Celu LeakyRelu PRelu ThresholdedRelu HardSigmoid Shrink
    Floor Ceil Round Sign Clip Max Min Sum Mean IsNaN IsInf LessOrEqual GreaterOrEqual BitShift
    BitwiseAnd BitwiseOr BitwiseXor BitwiseNot Gemm Einsum Det CumSum ArgMax ArgMin TopK NonZero
    Gather Tile Expand Flatten Squeeze Trilu Range Compress Cast ReduceSum ReduceProd ReduceMax
    ReduceMin ReduceL1 ReduceSumSquare GlobalAveragePool DepthToSpace SpaceToDepth"""
)
"""onnx.reference is the spec's own formula in numpy, so it outweighs one other source."""

LOOPS_IN_PYTHON = names(
    """Resize Upsample GridSample RoiAlign DeformConv Col2Im MaxUnpool NonMaxSuppression
    QLinearConv GatherND"""
)
"""onnx.reference is too slow to run these on large tensors, or in every lane."""

READS_BITS = QUANTIZERS | {"BitCast"}
"""They need their inputs in the declared type."""
