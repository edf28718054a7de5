"""Corners of the operators that take or return indices.

A corner is an edge suite case for a rarely used part of an operator's spec. Its arguments are the
label in the case's id, and the operators. `overrides` replaces the options of a recipe's named
choices. A function under `@corner` replaces the recipe: it returns one node's arguments, and draws
its seeded choices from `d`.
"""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import add_corner, corner, usual_call

_REDUCED = {"reduction": ("add", "mul", "max", "min")}

# Scatters with a reduction, in other types than float32.
add_corner("reduced", "ScatterND", dtype="float16", common=False, overrides=_REDUCED)
add_corner("reduced", "ScatterElements", dtype="int32", common=False, overrides=_REDUCED)
# Index tuples of four or five elements.
add_corner("deep", "GatherND", overrides={"rank": (5,), "depth": (5, 4), "batch_dims": (0,)})
# Rows of hundreds or thousands of elements, with ties.
add_corner(
    "wide",
    "TopK",
    overrides={
        "rank": (2,),
        "size0": (2,),
        "size1": (300, 1100, 2500),
        "axis": (1,),
        "k": (40, 290),
        "sorted": (1, None),
    },
    value_kinds=("ordinary", "ties"),
)
add_corner(
    "wide",
    "ArgMax",
    overrides={"rank": (2,), "size0": (2, 3), "size1": (300, 1100), "axis": (1,)},
    value_kinds=("ties", "pairs"),
)


@corner("nothing", "Compress", node_count=2, constant_modes=("weights",))
def none_kept(d: NodeChoices) -> Call:
    """A constant condition that is false everywhere."""
    call = usual_call(d)
    call.operands[1] = RandomOperand(call.operands[1].shape, np.zeros_like)
    return call


@corner("plain", "MaxUnpool")
def unpool(d: NodeChoices) -> Call:
    """Values with distinct indices into the unpooled image."""
    kernel = d.picks("kernel_shape", d.pick("axes", (2, 1, 3)), (2, 3))
    shape = (2, 2, *d.picks("extent", len(kernel), (2, 3)))
    size = int(np.prod(shape))
    indices = d.random("indices").permutation(size * int(np.prod(kernel)))[:size].reshape(shape)
    return Call(RandomOperand(shape), indices.astype(np.int64), kernel_shape=kernel, strides=kernel)
