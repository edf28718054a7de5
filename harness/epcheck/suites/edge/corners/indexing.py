"""Corners of the operators that take indices, or give them."""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import corner, usual, vary

_REDUCED = {"reduction": ("add", "mul", "max", "min")}

vary("reduced", "ScatterND", dtype="float16", common=False, offered=_REDUCED)
vary("reduced", "ScatterElements", dtype="int32", common=False, offered=_REDUCED)
vary("deep", "GatherND", offered={"rank": (5,), "depth": (5, 4), "batch_dims": (0,)})
vary(
    "wide",
    "TopK",
    offered={
        "rank": (2,),
        "size0": (2,),
        "size1": (300, 1100, 2500),
        "axis": (1,),
        "k": (40, 290),
        "sorted": (1, None),
    },
    kinds=("ordinary", "ties"),
)
vary(
    "wide",
    "ArgMax",
    offered={"rank": (2,), "size0": (2, 3), "size1": (300, 1100), "axis": (1,)},
    kinds=("ties", "pairs"),
)


@corner("nothing", "Compress", count=2, supplies=("weights",))
def none_kept(d: NodeChoices) -> Call:
    call = usual(d)
    data, condition = call.operands
    call.operands = data, RandomOperand(condition.shape, np.zeros_like)
    return call


@corner("plain", "MaxUnpool")
def unpool(d: NodeChoices) -> Call:
    kernel = d.each("kernel_shape", d.pick("axes", (2, 1, 3)), (2, 3))
    shape = (2, 2, *d.each("extent", len(kernel), (2, 3)))
    size = int(np.prod(shape))
    indices = d.random("indices").permutation(size * int(np.prod(kernel)))[:size].reshape(shape)
    return Call(RandomOperand(shape), indices.astype(np.int64), kernel_shape=kernel, strides=kernel)
