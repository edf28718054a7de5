"""Finds the valid values of an input from what the graph does with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import TensorProto

from epcheck.loading.numeric_domains import DIVISORS, as_divisor, as_signed
from epcheck.model.domains import (
    Axis,
    Domain,
    Extent,
    Extents,
    Fixed,
    Indices,
    Lengths,
    Mask,
    Parts,
    Uniform,
)
from epcheck.model.random_values import integer_limits
from epcheck.model.types import TensorSpec
from epcheck.model.uses import Use, UseIndex

_Operand = tuple[str, int]

# An operand of indices: the operand that it indexes, and the axis unless an attribute names one.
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
_MASKS = {("EmbedLayerNormalization", 7), ("MultiHeadAttention", 4), ("Attention", 3)}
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
    **{(f"Sequence{op}", at): Fixed((0,)) for op, at in (("At", 1), ("Erase", 1), ("Insert", 2))},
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
_MOST_PARAMETERS = 16


def infer_domain(spec: TensorSpec, inputs: Sequence[TensorSpec], flow: UseIndex) -> Domain | None:
    """The first rule that applies wins. None where any value of the type will do."""
    if spec.elem_type == TensorProto.STRING:
        return None
    uses = list(flow.uses(spec.name))
    if spec.elem_type == TensorProto.BOOL:
        return Mask() if _is_mask(spec, [u for u in uses if u.operand in _MASKS], flow) else None
    return (
        _as_indices(uses, inputs, flow)
        or _as_lengths(spec, uses, inputs, flow)
        or (Mask() if _is_mask(spec, uses, flow) else None)
        or _as_parameter(spec, uses, inputs, flow)
        or _as_shape(spec, uses, inputs, flow)
        or _by_operand(spec, uses, flow)
        or _as_size(spec, flow)
        or as_divisor(spec, uses, flow)
        or as_signed(spec, flow)
    )


def _extent(name: str, axis: int, inputs: Sequence[TensorSpec], flow: UseIndex) -> Extent | None:
    """The size of an axis of any value, in terms of the graph's inputs."""
    shape = flow.shape(name)
    if shape is None or not -len(shape) <= axis < len(shape):
        return None
    dim = shape[axis]
    if isinstance(dim, int):
        return dim
    for spec in inputs:
        if spec.name == name:
            return Axis(name, axis)
        if dim and spec.shape and dim in spec.shape:
            return Axis(spec.name, spec.shape.index(dim))
    return None


def _as_indices(uses: Sequence[Use], inputs: Sequence[TensorSpec], flow: UseIndex) -> Domain | None:
    sizes: list[Extent] = []
    start = 0
    for use in uses:
        offset = int(use.offset)
        for extent in _indexed_extents(use, inputs, flow):
            if isinstance(extent, Axis):
                sizes.append(replace(extent, plus=-offset))
            elif extent is None:
                sizes.append(1 - offset)  # in a table of unknown size, only 0 is sure to exist
            elif offset < extent:  # else this is the path on which negative indices wrap around
                sizes.append(extent - offset)
            start = max(start, -offset)
        if use.operand in DIVISORS:
            start = max(start, 1 - offset)
    return Indices(tuple(dict.fromkeys(sizes)), start) if sizes else None


def _indexed_extents(use: Use, inputs: Sequence[TensorSpec], flow: UseIndex) -> list[Extent | None]:
    if use.operand in _INDEXING:
        table, axis = _INDEXING[use.operand]
        axis = use.attribute("axis", use.attribute("gather_axis", axis))
        return [_extent(use.input(table), axis, inputs, flow)]
    if use.operand in (("GatherND", 1), ("ScatterND", 1)):
        first = use.attribute("batch_dims", 0)
        depth = (flow.shape(use.input(1)) or (None,))[-1]
        rank = len(flow.shape(use.input(0)) or (None,))
        stop = min(first + depth, rank) if isinstance(depth, int) else rank
        return [_extent(use.input(0), axis, inputs, flow) for axis in range(max(first, 0), stop)]
    if use.operand == ("OneHot", 0) and (classes := flow.scalar(use.input(1))):
        return [int(classes)] if math.isfinite(classes) else []
    if use.operand == ("TensorScatter", 2):
        axis = use.attribute("axis", -2)
        cache, update = (_extent(use.input(operand), axis, inputs, flow) for operand in (0, 1))
        return [cache - update + 1 if isinstance(cache, int) and isinstance(update, int) else None]
    if use.node.op_type == "RotaryEmbedding":
        positions, table = (1, 2) if use.node.domain == "com.microsoft" else (3, 1)
        if use.position == positions:
            return [_extent(use.input(table), 0, inputs, flow)]
    return []


def _as_lengths(
    spec: TensorSpec, uses: Sequence[Use], inputs: Sequence[TensorSpec], flow: UseIndex
) -> Domain | None:
    for use in uses:
        op, position = use.operand
        longest = None
        if op in ("RNN", "GRU", "LSTM") and position == 4:
            longest = _extent(use.input(0), use.attribute("layout", 0), inputs, flow) or 1
        elif use.operand == ("ReverseSequence", 1):
            longest = _extent(use.input(0), use.attribute("time_axis", 0), inputs, flow) or 1
        elif use.operand == ("Attention", 6) and use.node.domain != "com.microsoft":
            longest = _extent(use.input(1), -2, inputs, flow) or 1
        elif op in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
            # The usual way from lengths to a mask: arange(T) < lengths.
            other = flow.origin(use.input(1 - position))
            if other and other.op_type == "Range" and integer_limits(spec.elem_type):
                longest = _padded_axis(spec, inputs)
        if longest:
            return Lengths(longest)
    return None


def _padded_axis(lengths: TensorSpec, inputs: Sequence[TensorSpec]) -> Axis | None:
    """The time axis that `lengths` describes: by preference dynamic, and in the same batch."""
    if len(lengths.shape or ()) > 1 and (lengths.shape or ())[1:] != (1,):
        return None
    candidates = [
        (isinstance(dim, int), shape[:1] != (lengths.shape or ())[:1], Axis(spec.name, axis))
        for spec in inputs
        if spec.name != lengths.name and (shape := spec.shape)
        for axis, dim in enumerate(shape[1:], start=1)
    ]
    return min(candidates, key=lambda candidate: candidate[:2])[2] if candidates else None


def _is_mask(spec: TensorSpec, uses: Sequence[Use], flow: UseIndex) -> bool:
    if spec.shape is not None and spec.shape[-1:] in ((), (1,)) and len(spec.shape) < 2:
        return False  # a flag
    if "mask" in spec.name.lower():
        return True
    integer = integer_limits(spec.elem_type) is not None
    for use in (use for use in uses if use.offset == 0):
        if use.operand == ("Sub", 1) and flow.scalar(use.input(0)) == 1:
            if integer or _becomes_attention_bias(use, flow):
                return True
        elif spec.elem_type == TensorProto.BOOL or (integer and _is_read_as_truth(use, flow)):
            return True
    return False


def _is_read_as_truth(use: Use, flow: UseIndex) -> bool:
    if use.node.op_type == "Equal":
        return flow.scalar(use.input(1 - use.position)) in (0, 1)
    return use.operand in _MASKS or (
        use.node.op_type == "Cast" and use.attribute("to", 0) == TensorProto.BOOL
    )


def _becomes_attention_bias(inverted: Use, flow: UseIndex) -> bool:
    """As in (1 - mask) * -10000."""
    return any(
        use.node.op_type == "Mul" and (flow.scalar(use.input(1 - use.position)) or 0) <= -1000
        for output in inverted.node.output
        for use in flow.uses(output)
    )


def _parameter_count(spec: TensorSpec) -> int | None:
    """The length of a scalar or short vector; None for anything that looks like data."""
    match spec.shape:
        case ():
            return 1
        case (int(count),) if count <= _MOST_PARAMETERS:
            return count
    return None


def _as_parameter(
    spec: TensorSpec, uses: Sequence[Use], inputs: Sequence[TensorSpec], flow: UseIndex
) -> Domain | None:
    """Values for a whole operand that must suit the shape of another."""
    count = _parameter_count(spec)
    if not count:
        return None
    for use in uses:
        op, position = use.operand
        if use.operand == ("TopK", 1):
            choices = _extent(use.input(0), use.attribute("axis", -1), inputs, flow)
            return Indices((choices or 1,), start=1)
        if use.operand in _AXES or (op.startswith("Reduce") and position == 1):
            return Fixed(tuple(range(count)))
        whole = use.operand in _SIZES | _SCALES and flow.shape(use.input(position)) == (count,)
        if use.operand == ("Reshape", 1) and whole:
            return Fixed((-1, *[1] * (count - 1)))
        if use.operand in _SCALES and whole:
            return Fixed(tuple(1 if axis < count - 2 else 2 for axis in range(count)))
    return None


def _as_shape(
    spec: TensorSpec, uses: Sequence[Use], inputs: Sequence[TensorSpec], flow: UseIndex
) -> Domain | None:
    """Sizes that must agree with those of the operator's data."""
    count = _parameter_count(spec)
    for use in (
        use for use in uses if count and spec.shape and use.input(use.position) == spec.name
    ):
        if use.operand in (("Split", 1), ("SplitToSequence", 1)):
            whole = _extent(use.input(0), use.attribute("axis", 0), inputs, flow)
            return None if whole is None else Parts(whole)
        kept = {("Resize", 3): 2, ("AffineGrid", 1): 1}.get(use.operand, 0)  # batch, channels
        leading = [_extent(use.input(0), axis, inputs, flow) for axis in range(kept)]
        if kept and count and count > 3 and all(leading):
            return Extents((*filter(None, leading), *range(5, 5 + count - kept)))
    return None


def _by_operand(spec: TensorSpec, uses: Sequence[Use], flow: UseIndex) -> Domain | None:
    integer = integer_limits(spec.elem_type) is not None
    for use in uses:
        domain = (_INTEGER_OPERANDS if integer else _FLOAT_OPERANDS).get(use.operand)
        if use.operand == ("Pow", 0) and not integer:
            # A negative number has only whole powers.
            exponent = flow.scalar(use.input(1))
            domain = None if exponent is not None and exponent.is_integer() else _POSITIVE
        if isinstance(domain, Uniform) and use.offset < 0:
            return Uniform(domain.low - use.offset, domain.high - use.offset)
        if domain:
            return domain
    return None


def _as_size(spec: TensorSpec, flow: UseIndex) -> Domain | None:
    """A setting that decides a tensor's size, however indirectly, is small and positive."""
    if _parameter_count(spec) and any(use.operand in _SIZES for use in flow.influences(spec.name)):
        return Uniform(1, 4) if integer_limits(spec.elem_type) else _POSITIVE
    return None
