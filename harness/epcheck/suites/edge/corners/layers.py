"""Corners of products, normalizations, recurrent layers, attention and quantizers.

A corner is an edge suite case for a rarely used part of an operator's spec. Its arguments are the
label in the case's id, and the operators. `overrides` replaces the options of a recipe's named
choices. A function under `@corner` replaces the recipe: it returns one node's arguments, and draws
its seeded choices from `d`.
"""

from dataclasses import replace
from functools import partial

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import add_corner, corner, usual_call

_RECURRENT = "GRU LSTM"

# A stack of no matrices, which the other operand broadcasts to.
add_corner(
    "stackless",
    "MatMul",
    overrides={"layout": (((0, 2, 3), (1, 3, 4)), ((1, 2, 3), (0, 3, 4)))},
    node_count=2,
)
# A vector and an empty matrix.
add_corner(
    "hollow", "MatMul", overrides={"layout": (((0, 3), (3,)), ((3,), (3, 0)), ((2, 0, 3), (3,)))}
)
# Stacks whose batch axes broadcast.
add_corner(
    "stacked",
    "MatMul MatMulInteger QLinearMatMul",
    overrides={
        "layout": (
            ((2, 1, 4, 8), (1, 2, 8, 4)),
            ((3, 1, 8), (1, 8, 12)),
            ((2, 1, 3, 1, 2, 4), (2, 1, 2, 4, 4)),
            ((1, 1, 9, 16), (2, 3, 16, 8)),
        )
    },
)
# Values halfway between two steps, with a zero point.
add_corner(
    "ties", "QuantizeLinear", overrides={"input 2": (True,)}, value_kinds=("ties", "ordinary")
)
# A scale for each block.
add_corner(
    "blocks",
    "DequantizeLinear",
    opset=21,
    dtype="uint8",
    overrides={
        "granularity": ("block",),
        "size": (4, 6),
        "from the back": (False,),
        "axis": (0, 1),
    },
)


def blocks_at_other_ranks(d: NodeChoices) -> Call:
    """Blocks of a usual size along any axis, of which the last may be partial."""
    call, rank = usual_call(d), d.pick("axis count", (1,))
    block, count = d.pick("block", (16, 4, 32, 3)), d.pick("blocks", (3, 2))
    axis = d.pick("block axis", range(rank))
    before, after = (2, 3, 2)[:axis], (3, 2, 2)[: rank - 1 - axis]
    shapes = [(*before, block * count - d.flip("partial"), *after), *[(*before, count, *after)] * 2]
    pairs = zip(call.operands, shapes, strict=True)
    operands = [operand and replace(operand, shape=shape) for operand, shape in pairs]
    return Call(*operands, axis=d.maybe_negative(axis, rank), block_size=block)


for _op, _dtype in ("QuantizeLinear", "float32"), ("DequantizeLinear", "int8"):
    _in_blocks = partial(add_corner, ops=_op, make=blocks_at_other_ranks, opset=21, dtype=_dtype)
    _in_blocks("vector_blocks")
    _in_blocks("one_block", overrides={"blocks": (1,)})
    _in_blocks("deep_blocks", overrides={"axis count": (3, 4), "blocks": (3, 1, 2)})


def _einsum(d: NodeChoices, terms: list[str], result: str | None) -> Call:
    """An Einsum of operands with those subscripts. With no `result`, the output is implicit."""
    sizes = {letter: d.pick(letter, (2, 3, 4)) for letter in "".join(terms)}
    operands = [
        RandomOperand(tuple(sizes[letter] for letter in term), ordinary=True) for term in terms
    ]
    return Call(*operands, equation=",".join(terms) + ("" if result is None else f"->{result}"))


@corner("drawn", "Einsum", node_count=6, overrides={"letters": ("abcde",), "implicit": (False,)})
@corner("unary", "Einsum", node_count=8, overrides={"implicit": (False,), "count": (1,)})
@corner("capitals", "Einsum", overrides={"letters": ("aCbD",), "implicit": (True,)})
def any_equation(d: NodeChoices) -> Call:
    """A random equation of one to three operands."""
    rng, letters = d.random("terms"), list(d.pick("letters", ("abcd",)))
    terms = [
        "".join(rng.permutation(letters)[: rng.randint(2, len(letters) + 1)])
        for _ in range(d.pick("count", (2, 1, 2, 3)))
    ]
    used = sorted(set("".join(terms)))
    result = "".join(rng.permutation(used)[: rng.randint(1, len(used) + 1)])
    return _einsum(d, terms, None if d.flip("implicit") else result)


@corner("diagonal", "Einsum")
def diagonals(d: NodeChoices) -> Call:
    """An equation that repeats a letter within an operand, or has a scalar operand."""
    terms, result = d.pick(
        "equation", ((["iji"], "ji"), (["iii"], "i"), (["iij", "jkk"], "ki"), (["", "ij"], "ji"))
    )
    return _einsum(d, terms, result)


@corner("broadcast", "Einsum")
def ellipses(d: NodeChoices) -> Call:
    """A product whose ellipses stand for batch axes that broadcast."""
    a, b = d.pick("stacks", (((1,), (3,)), ((2, 1), (1, 3)), ((3,), (1,))))
    return Call(
        RandomOperand((*a, 2, 4)),
        RandomOperand((*b, 4, 5), ordinary=True),
        equation="...ij,...jk->...ik",
    )


@corner("broadcast", "LayerNormalization", node_count=6)
def broadcast_scale(d: NodeChoices) -> Call:
    """A scale and a bias that broadcast to the input in any way."""
    shape = d.shape(3, 4)
    scales = [
        RandomOperand(d.broadcastable(shape, f"operand {index}"), ordinary=True)
        for index in range(1, len(d.schema.inputs))
    ]
    return Call(RandomOperand(shape), *scales, axis=d.axis(shape))


@corner(
    "ragged",
    _RECURRENT,
    overrides={
        "input 4": (True,),
        "length": (4,),
        "batch": (3,),
        "output 1": (True,),
        "output 0": (False,),
    },
    common=False,
)
def ragged_lengths(d: NodeChoices) -> Call:
    """Sequences of different lengths.

    Only the final state is an output: the spec doesn't say what Y holds past a sequence's end.
    """
    call = usual_call(d)
    call.operands[4] = d.random("lengths").permutation([4, 1, 2])
    del call.operands[7:]  # an LSTM's peephole weights
    return call


@corner("layout", _RECURRENT, node_count=2, common=False)
def batch_first(d: NodeChoices) -> Call:
    """`layout=1`, which puts the batch axis first in the input and the states."""
    call = usual_call(d)
    x, w, r, bias, _, *states = call.operands[:7]
    x, *states = (
        replace(operand, shape=(operand.shape[1], operand.shape[0], operand.shape[2]))
        for operand in (x, *states)
    )
    return Call(x, w, r, bias, None, *states, layout=1, **call.named)


@corner(
    "activations",
    _RECURRENT,
    overrides={"direction": (None, "bidirectional", "bidirectional"), "input 7": (False,)},
)
def activations(d: NodeChoices) -> Call:
    """Other activations than the defaults, for each gate and direction."""
    call = usual_call(d)
    count = {"GRU": 2, "LSTM": 3}[d.op] * (2 if call.named["direction"] else 1)
    call.named["activations"] = d.picks("activations", count, ("Relu", "Tanh", "Sigmoid"))
    return call


@corner("clip", "RNN GRU LSTM", node_count=2, overrides={"input 6": (True,)})
def clipped(d: NodeChoices) -> Call:
    """A `clip` that the inputs of all activations exceed, an LSTM's cell state among them."""
    call = usual_call(d)
    call.named["clip"] = d.pick("clip", (0.5, 0.25))
    del call.operands[7:]  # an LSTM's peephole weights
    call.operands[5:] = [replace(state, constrain=lambda x: 2 * x) for state in call.operands[5:]]
    return call


@corner(
    "broadcast",
    "Attention",
    overrides={"past": (0,), "packed": (False,), "is_causal": (None,)},
)
def broadcast_mask(d: NodeChoices) -> Call:
    """A mask with one row, which broadcasts to all queries."""
    call = usual_call(d)
    (batch, heads, _, _), keys = call.operands[0].shape, call.operands[1].shape[2]
    layout = d.pick("rows", ((batch, 1, 1), (1,), (1, heads, 1), (heads, 1)))
    call.named["attn_mask"] = RandomOperand((*layout, keys), ordinary=True)
    return call


@corner(
    "rows", "MatMulInteger", node_count=2, overrides={"input 2": (True,)}, value_kinds=("full",)
)
def row_zero_points(d: NodeChoices) -> Call:
    """A zero point for each row of the first operand."""
    m, k, n = d.size("m"), d.size("k"), d.size("n")
    return Call(RandomOperand((m, k)), RandomOperand((k, n), dtype="uint8"), RandomOperand((m,)))


@corner(
    "offset",
    "ConvInteger QLinearConv",
    overrides={
        "input 3": (True,),
        "per channel": (True,),
        "dilated": (False,),
        "weight type": ("uint8",),
    },
)
def channel_zero_points(d: NodeChoices) -> Call:
    """A zero point for each output channel of the weights."""
    call = usual_call(d)
    weight_index, zero_point_index = (1, 3) if d.op == "ConvInteger" else (3, 5)
    weights = call.operands[weight_index]
    call.operands[zero_point_index] = RandomOperand(weights.shape[:1], dtype=weights.dtype)
    return call
