"""The names, sizes and operands that many recipes for ONNX Runtime's own operators share."""

from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.values import Constraint, RandomOperand, Shape

_MAX_USUAL_SIZE = 8


def microsoft(ops: str) -> str:
    """Puts the domain `com.microsoft` before each of the space-separated operators."""
    return " ".join(f"com.microsoft.{op}" for op in ops.split())


def by_name(d: NodeChoices, *operands: Any) -> dict[str, Any]:
    """Names the operands as the schema does, so that a `Call` leaves none of them out at random."""
    return {d.schema.inputs[index].name: operand for index, operand in enumerate(operands)}


def layer_width(d: NodeChoices, name: str, *, long: bool = True) -> int:
    """Chooses a size that weights fix. The usual ones are on and off the widths of vectors."""
    size = d.size(name, empty=False, long=long, fixed=True)
    if d.shape_kind.name == "usual" and size <= _MAX_USUAL_SIZE:
        return size * (8, 1, 4)[d.index % 3]
    if d.shape_kind.name == "long" and size <= _MAX_USUAL_SIZE:
        return 8 * size  # a norm over one or two elements is all rounding
    return size


def token_shape(d: NodeChoices, min_rank: int = 2, max_rank: int = 3) -> Shape:
    """Chooses the axes that come before a layer's width, such as the batch and the sequence."""
    rank = d.rank(min_rank, max_rank)
    batch = [d.pick(f"batch{axis}", (2, 1, 3)) for axis in range(rank - 2)]
    return (*batch, d.size("tokens")) if rank > 1 else ()


def weight(
    shape: Shape, constrain: Constraint | None = None, dtype: str | None = None
) -> RandomOperand:
    """Ordinary values that are an initializer in most cases."""
    return RandomOperand(shape, constrain, ordinary=True, dtype=dtype, constant=True)


def weight_codes(
    shape: Shape, dtype: str = "uint8", constrain: Constraint | None = None
) -> RandomOperand:
    """Integers from the whole range of their type, which are an initializer in most cases."""
    return RandomOperand(shape, constrain, True, dtype, constant=True, usual_kind="full")


def weight_scales(shape: Shape, size: float, dtype: str | None = None) -> RandomOperand:
    """Positive scales from half of `size` to a few times it, which are no powers of two."""
    return weight(shape, lambda x: size * (0.5 + np.abs(x) / 2), dtype)


def random_indices(shape: Shape, low: int, high: int, dtype: str | None = None) -> RandomOperand:
    """Integers from `low` up to but without `high`, which are drawn anew for each run."""
    return RandomOperand(
        shape, lambda x: low + x % (high - low), ordinary=True, dtype=dtype, usual_kind="full"
    )


def channels_last(shape: Shape) -> Shape:
    """Moves the second axis of a shape to the end."""
    return (shape[0], *shape[2:], shape[1])
