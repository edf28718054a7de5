"""Infers the valid values of a model's input from what the graph does with it.

Random values would make many models fail: indices must be in range, a mask must be ones and zeros.
Each `_as_...` rule recognises one role, and returns a domain for it or else None.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import TensorProto

from epcheck.loading.infer_tables import as_map, as_table_keys
from epcheck.model.domains import (
    Axis,
    Domain,
    Extent,
    Extents,
    Fixed,
    Indices,
    Lengths,
    Mask,
    NonZero,
    Parts,
    Uniform,
)
from epcheck.model.random_values import integer_limits
from epcheck.model.types import TensorSpec
from epcheck.model.uses import Use, UseIndex

_Operand = tuple[str, int]
"""An operator type, and the position of one of its inputs."""

# For each operand of indices: the position of the operand that it indexes, and the default axis.
_INDEXING: Mapping[_Operand, tuple[int, int]] = {
    ("Gather", 1): (0, 0),
    ("GatherElements", 1): (0, 0),
    ("Scatter", 1): (0, 0),
    ("ScatterElements", 1): (0, 0),
    ("GatherBlockQuantized", 1): (0, 0),
    ("EmbedLayerNormalization", 0): (2, 0),
    ("EmbedLayerNormalization", 1): (4, 0),
    ("EmbedLayerNormalization", 8): (3, 0),
    ("NegativeLogLikelihoodLoss", 1): (0, 1),
    ("SoftmaxCrossEntropyLoss", 1): (0, 1),
    ("RoiAlign", 2): (0, 0),
    ("ArrayFeatureExtractor", 1): (0, -1),
}
_MASKS = {
    *(("EmbedLayerNormalization", 7), ("MultiHeadAttention", 4)),
    *(("Attention", 3), ("QAttention", 5)),
}
_AXES = {("Squeeze", 1), ("Unsqueeze", 1), ("Slice", 3), ("Pad", 3), ("CumSum", 1), ("CumProd", 1)}
_SCALES = {("Resize", 2), ("Upsample", 1)}
_SIZES = {
    *(("ConstantOfShape", 0), ("Expand", 1), ("Loop", 0), ("OneHot", 1), ("Pad", 1), ("Range", 1)),
    *(("Reshape", 1), ("Resize", 2), ("Resize", 3), ("Slice", 2), ("Tile", 1), ("TopK", 1)),
}
_POSITIVE = Uniform(0.5, 1.5)
_INTEGER_OPERANDS: Mapping[_Operand, Domain] = {
    ("BitShift", 1): Uniform(0, 7),
    **{(f"{name}Window", 0): Uniform(4, 16) for name in ("Blackman", "Hamming", "Hann")},
    **dict.fromkeys([("SequenceAt", 1), ("SequenceErase", 1), ("SequenceInsert", 2)], Fixed((0,))),
    ("DecoderMaskedMultiHeadAttention", 8): Fixed((1,)),  # the number of beams
    ("DecoderMaskedMultiHeadAttention", 9): Fixed((0,)),  # the beam that each token came from
    ("MultiHeadAttention", 9): Fixed((0,)),
    ("DFT", 1): Uniform(2, 9),
    ("DFT", 2): Fixed((1,)),
    ("Expand", 1): Fixed((1,)),
    ("OneHot", 1): Uniform(10, 12),
    ("Pow", 1): Uniform(0, 3),
    ("Range", 0): Fixed((0,)),
    ("Range", 2): Fixed((1,)),
    ("Slice", 1): Fixed((0,)),
    ("Slice", 4): Fixed((1,)),
}
_FLOAT_OPERANDS: Mapping[_Operand, Domain] = {
    **dict.fromkeys([("Sqrt", 0), ("Log", 0), ("BatchNormalization", 4)], _POSITIVE),
    **dict.fromkeys([("QuantizeLinear", 1), ("DequantizeLinear", 1), ("Range", 2)], _POSITIVE),
    **dict.fromkeys([("Acos", 0), ("Asin", 0), ("Atanh", 0)], Uniform(-0.9, 0.9)),
    **dict.fromkeys([("NonMaxSuppression", 3), ("Dropout", 1)], Uniform(0.3, 0.7)),
    **dict.fromkeys([("NegativeLogLikelihoodLoss", 2), ("SoftmaxCrossEntropyLoss", 2)], _POSITIVE),
    ("Acosh", 0): Uniform(1.5, 3),
    ("OneHot", 1): Fixed((10,)),
    ("ReduceLogSum", 0): _POSITIVE,
}
_QUOTIENTS = {("Div", 1), ("Mod", 1)}
_DIVISORS = {*_QUOTIENTS, ("Reciprocal", 0)}

# Operators that take negative numbers in any operand, or in their first.
_SIGNED_IN_ANY_OPERAND = {
    *("Abs", "Add", "And", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Clip"),
    *("Concat", "Einsum", "Equal", "Gemm", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("MatMul", "Max", "Min", "Mul", "Neg", "Not", "Or", "Relu", "Sign", "Sub", "Sum", "Where"),
}
_SIGNED_IN_FIRST_OPERAND = {
    *("ArgMax", "ArgMin", "CumSum", "DequantizeLinear", "Div", "Expand", "Flatten", "Gather"),
    *("Identity", "Mod", "Pad", "ReduceL1", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"),
    *("Reshape", "Slice", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze"),
}
_MAX_PARAMETERS = 16


def infer_domain(spec: TensorSpec, index: UseIndex) -> Domain | None:
    """Returns the domain of the first rule that applies, or None if any value will do."""
    if "map" in spec.containers:
        return as_map(spec, index)
    if spec.elem_type == TensorProto.STRING:
        return as_table_keys(spec, index)
    uses = list(index.uses(spec.name))
    if spec.elem_type == TensorProto.BOOL:
        return _as_mask(spec, [use for use in uses if use.operand in _MASKS], index)
    return (
        _as_indices(uses, index)
        or as_table_keys(spec, index)
        or _as_lengths(spec, uses, index)
        or _as_mask(spec, uses, index)
        or _as_parameter(spec, uses, index)
        or _as_shape(spec, uses, index)
        or _as_restricted_operand(spec, uses, index)
        or _as_size(spec, index)
        or _as_divisor(spec, uses, index)
        or _as_signed(spec, index)
    )


def _as_indices(uses: Sequence[Use], index: UseIndex) -> Domain | None:
    """Indices that are valid for every tensor that the input indexes."""
    sizes: list[Extent] = []
    start = 0
    for use in uses:
        offset = int(use.offset)
        for extent in _indexed_extents(use, index):
            if isinstance(extent, Axis):
                sizes.append(replace(extent, plus=-offset))
            elif extent is None:
                sizes.append(1 - offset)  # in a table of unknown size, only 0 is sure to exist
            elif offset < extent:  # else this is the path on which negative indices wrap around
                sizes.append(extent - offset)
            start = max(start, -offset)
        if use.operand in _DIVISORS:
            start = max(start, 1 - offset)
    return Indices(tuple(dict.fromkeys(sizes)), start) if sizes else None


def _indexed_extents(use: Use, index: UseIndex) -> list[Extent | None]:
    """The sizes of the axes that a use indexes, with None for an unknown size."""
    if use.operand in _INDEXING:
        table, axis = _INDEXING[use.operand]
        axis = use.attribute("axis", use.attribute("gather_axis", axis))
        return [index.extent(use.input(table), axis)]
    if use.operand in (("GatherND", 1), ("ScatterND", 1)):
        first = use.attribute("batch_dims", 0)
        depth = (index.shape(use.input(1)) or (None,))[-1]
        rank = len(index.shape(use.input(0)) or (None,))
        stop = min(first + depth, rank) if isinstance(depth, int) else rank
        return [index.extent(use.input(0), axis) for axis in range(max(first, 0), stop)]
    if use.operand == ("OneHot", 0) and (classes := index.scalar(use.input(1))):
        return [int(classes)] if math.isfinite(classes) else []
    if use.operand == ("TensorScatter", 2):
        axis = use.attribute("axis", -2)
        cache, update = (index.extent(use.input(operand), axis) for operand in (0, 1))
        return [cache - update + 1 if isinstance(cache, int) and isinstance(update, int) else None]
    if use.node.op_type == "RotaryEmbedding":
        positions, table = (1, 2) if use.node.domain == "com.microsoft" else (3, 1)
        if use.position == positions:
            return [index.extent(use.input(table), 0)]
    return []


def _as_lengths(spec: TensorSpec, uses: Sequence[Use], index: UseIndex) -> Domain | None:
    """Sequence lengths, which must not exceed the padded time axis."""
    for use in uses:
        op, position = use.operand
        longest = None
        if op in ("RNN", "GRU", "LSTM") and position == 4:
            longest = index.extent(use.input(0), use.attribute("layout", 0)) or 1
        elif use.operand == ("ReverseSequence", 1):
            longest = index.extent(use.input(0), use.attribute("time_axis", 0)) or 1
        elif use.operand == ("Attention", 6) and use.node.domain != "com.microsoft":
            longest = index.extent(use.input(1), -2) or 1
        elif use.operand in _MASKS and use.node.domain == "com.microsoft":
            if spec.shape == (index.shape(use.input(0)) or (None,))[:1]:  # one number for each row
                longest = index.extent(use.input(0), 1) or _padded_axis(spec, index.inputs)
        elif op in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
            # The usual way from lengths to a mask: arange(T) < lengths.
            other = index.origin(use.input(1 - position))
            if other and other.op_type == "Range" and integer_limits(spec.elem_type):
                longest = _padded_axis(spec, index.inputs)
        if longest:
            return Lengths(longest)
    return None


def _padded_axis(lengths: TensorSpec, inputs: Sequence[TensorSpec]) -> Axis | None:
    """Guesses the time axis that `lengths` describes: preferably dynamic, and in the same batch."""
    shape = lengths.shape or ()
    if shape[1:] not in ((), (1,)):
        return None
    candidates = []
    for spec in inputs:
        if spec.name != lengths.name and spec.shape:
            for axis, dim in enumerate(spec.shape[1:], start=1):
                penalty = isinstance(dim, int), spec.shape[:1] != shape[:1]
                candidates.append((penalty, Axis(spec.name, axis)))
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _as_mask(spec: TensorSpec, uses: Sequence[Use], index: UseIndex) -> Domain | None:
    """A mask, if the input is named as one, inverted as `1 - x`, or read as true or false."""
    if spec.shape in ((), (1,)):
        return None  # a flag
    if any(use.operand in _DIVISORS and use.offset == 0 for use in uses):
        return None
    if "mask" in spec.name.lower():
        return Mask()
    integer = integer_limits(spec.elem_type) is not None
    for use in uses:
        if use.offset != 0:
            continue
        if use.operand == ("Sub", 1) and index.scalar(use.input(0)) == 1:
            if integer or _becomes_attention_bias(use, index):
                return Mask()
        elif spec.elem_type == TensorProto.BOOL or (integer and _is_read_as_bool(use, index)):
            return Mask()
    return None


def _is_read_as_bool(use: Use, index: UseIndex) -> bool:
    if use.node.op_type == "Equal":
        return index.scalar(use.input(1 - use.position)) in (0, 1)
    return use.operand in _MASKS or (
        use.node.op_type == "Cast" and use.attribute("to", 0) == TensorProto.BOOL
    )


def _becomes_attention_bias(inverted: Use, index: UseIndex) -> bool:
    """True if an inverted mask is scaled as in `(1 - mask) * -10000`."""
    return any(
        use.node.op_type == "Mul" and (index.scalar(use.input(1 - use.position)) or 0) <= -1000
        for output in inverted.node.output
        for use in index.uses(output)
    )


def _parameter_count(spec: TensorSpec) -> int | None:
    """The length of a scalar or short vector; None for anything that looks like data."""
    match spec.shape:
        case ():
            return 1
        case (int(count),) if count <= _MAX_PARAMETERS:
            return count
    return None


def _as_parameter(spec: TensorSpec, uses: Sequence[Use], index: UseIndex) -> Domain | None:
    """Values for a short operand that must suit the data's shape: k, axes, a shape or scales."""
    count = _parameter_count(spec)
    if not count:
        is_shape = any(use.operand == ("Reshape", 1) for use in index.consumers(spec.name))
        return Fixed((-1,)) if is_shape else None
    for use in uses:
        op, position = use.operand
        if use.operand == ("TopK", 1):
            choices = index.extent(use.input(0), use.attribute("axis", -1))
            return Indices((choices or 1,), start=1)
        if use.operand in _AXES or (op.startswith("Reduce") and position == 1):
            return Fixed(tuple(range(count)))
        # The input may be only a part of the operand, as when it is concatenated with others.
        if use.operand == ("Reshape", 1) and index.shape(use.input(1)) == (count,):
            return Fixed((-1, *[1] * (count - 1)))
        if use.operand in _SCALES and index.shape(use.input(position)) == (count,):
            return Fixed(tuple(1 if axis < count - 2 else 2 for axis in range(count)))
    return None


def _as_shape(spec: TensorSpec, uses: Sequence[Use], index: UseIndex) -> Domain | None:
    """Sizes that agree with the operator's data: the parts of a split, or an output's shape."""
    count = _parameter_count(spec)
    if not count or not spec.shape:
        return None
    for use in uses:
        if use.input(use.position) != spec.name:
            continue
        if use.operand in (("Split", 1), ("SplitToSequence", 1)):
            total = index.extent(use.input(0), use.attribute("axis", 0))
            return None if total is None else Parts(total)
        # These outputs keep the leading axes of the data: its batch, and perhaps its channels.
        kept = {("Resize", 3): 2, ("AffineGrid", 1): 1}.get(use.operand, 0)
        leading = [index.extent(use.input(0), axis) for axis in range(kept)]
        if kept and count > 3 and all(leading):
            return Extents((*filter(None, leading), *range(5, 5 + count - kept)))
    return None


def _as_restricted_operand(spec: TensorSpec, uses: Sequence[Use], index: UseIndex) -> Domain | None:
    """Values for an operand that is valid only in some range, such as that of `Sqrt`."""
    integer = integer_limits(spec.elem_type) is not None
    for use in uses:
        domain = (_INTEGER_OPERANDS if integer else _FLOAT_OPERANDS).get(use.operand)
        if use.operand == ("Pow", 0) and not integer:
            # A negative number has only whole powers.
            exponent = index.scalar(use.input(1))
            domain = None if exponent is not None and exponent.is_integer() else _POSITIVE
        if isinstance(domain, Uniform) and use.offset < 0:
            return Uniform(domain.low - use.offset, domain.high - use.offset)
        if domain:
            return domain
    return None


def _as_size(spec: TensorSpec, index: UseIndex) -> Domain | None:
    """Small positive values for a short input that decides a tensor's size, however indirectly."""
    if _parameter_count(spec) and any(use.operand in _SIZES for use in index.influences(spec.name)):
        return Uniform(1, 4) if integer_limits(spec.elem_type) else _POSITIVE
    return None


def _as_divisor(spec: TensorSpec, uses: Sequence[Use], index: UseIndex) -> Domain | None:
    """Values that keep a divisor from zero. An integer division by zero can kill the process."""
    integer = integer_limits(spec.elem_type) is not None
    offsets = {use.offset for use in uses if use.operand in _DIVISORS}
    truncated = not integer and any(_casts_to_integer(use) for use in uses)
    if offsets == {0} and not truncated:
        return NonZero()
    # Products and sums of positive numbers are positive.
    if offsets or (integer and any(u.operand in _QUOTIENTS for u in index.influences(spec.name))):
        low = 1 - math.floor(min({0, *offsets}))
        return Uniform(low, low + 8)
    return None


def _as_signed(spec: TensorSpec, index: UseIndex) -> Domain | None:
    """Integers of both signs, if no operator downstream can take them for a count or an index."""
    limits = integer_limits(spec.elem_type)
    # Unsigned and narrow types keep their default domain. A subgraph's results can't be followed.
    if not limits or limits[0] >= -128 or index.has_subgraphs:
        return None
    return Uniform(-9, 9) if all(map(_takes_negatives, index.influences(spec.name))) else None


def _casts_to_integer(use: Use) -> bool:
    return use.node.op_type == "Cast" and integer_limits(use.attribute("to", 0)) is not None


def _takes_negatives(use: Use) -> bool:
    op, position = use.operand
    if op == "Cast":
        limits = integer_limits(use.attribute("to", 0))
        return limits is None or limits[0] < 0
    return op in _SIGNED_IN_ANY_OPERAND or (position == 0 and op in _SIGNED_IN_FIRST_OPERAND)
