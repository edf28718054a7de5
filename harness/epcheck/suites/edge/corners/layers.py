"""Corners of products, normalizations, recurrences, attention and quantizers."""

from dataclasses import replace

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import corner, usual, vary

_RECURRENT = "GRU LSTM"

vary(
    "stackless",
    "MatMul",
    offered={"layout": (((0, 2, 3), (1, 3, 4)), ((1, 2, 3), (0, 3, 4)))},
    count=2,
)
vary("hollow", "MatMul", offered={"layout": (((0, 3), (3,)), ((3,), (3, 0)), ((2, 0, 3), (3,)))})
vary(
    "stacked",
    "MatMul",
    offered={
        "layout": (
            ((2, 1, 4, 8), (1, 2, 8, 4)),
            ((3, 1, 8), (1, 8, 12)),
            ((2, 1, 3, 1, 2, 4), (2, 1, 2, 4, 4)),
            ((1, 1, 9, 16), (2, 3, 16, 8)),
        )
    },
)
vary("ties", "QuantizeLinear", offered={"input 2": (True,)}, kinds=("ties", "ordinary"))
vary(
    "blocks",
    "DequantizeLinear",
    opset=21,
    dtype="uint8",
    offered={"granularity": ("block",), "size": (4, 6), "from the back": (False,), "axis": (0, 1)},
)


def _einsum(d: NodeChoices, terms: list[str], result: str | None) -> Call:
    sizes = {letter: d.pick(letter, (2, 3, 4)) for term in terms for letter in term}
    operands = [RandomOperand(tuple(sizes[letter] for letter in term), tame=True) for term in terms]
    return Call(*operands, equation=",".join(terms) + ("" if result is None else f"->{result}"))


@corner("drawn", "Einsum", count=6, offered={"letters": ("abcde",), "implicit": (False,)})
@corner("unary", "Einsum", count=8, offered={"implicit": (False,), "count": (1,)})
@corner("capitals", "Einsum", offered={"letters": ("aCbD",), "implicit": (True,)})
def any_equation(d: NodeChoices) -> Call:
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
    terms, result = d.pick(
        "equation", ((["iji"], "ji"), (["iii"], "i"), (["iij", "jkk"], "ki"), (["", "ij"], "ji"))
    )
    return _einsum(d, terms, result)


@corner("broadcast", "Einsum")
def ellipses(d: NodeChoices) -> Call:
    a, b = d.pick("stacks", (((1,), (3,)), ((2, 1), (1, 3)), ((3,), (1,))))
    return Call(
        RandomOperand((*a, 2, 4)),
        RandomOperand((*b, 4, 5), tame=True),
        equation="...ij,...jk->...ik",
    )


@corner("broadcast", "LayerNormalization", count=6)
def broadcast_scale(d: NodeChoices) -> Call:
    shape = d.shape(3, 4)
    scales = [
        RandomOperand(d.narrowed(shape, f"operand {at}"), tame=True)
        for at in range(1, len(d.signature.inputs))
    ]
    return Call(RandomOperand(shape), *scales, axis=d.axis(shape))


@corner(
    "ragged",
    _RECURRENT,
    offered={
        "input 4": (True,),
        "length": (4,),
        "batch": (3,),
        "output 1": (True,),
        "output 0": (False,),
    },
    common=False,
)
def ragged(d: NodeChoices) -> Call:
    """Only the last state: the spec doesn't say what Y holds past a sequence's end."""
    call = usual(d)
    call.operands = (
        *call.operands[:4],
        d.random("lengths").permutation([4, 1, 2]),
        *call.operands[5:7],
    )
    return call


@corner("layout", _RECURRENT, count=2, common=False)
def batch_first(d: NodeChoices) -> Call:
    call = usual(d)
    x, w, r, bias, _, *states = call.operands[:7]
    x, *states = (
        replace(each, shape=(each.shape[1], each.shape[0], each.shape[2])) for each in (x, *states)
    )
    return Call(x, w, r, bias, None, *states, layout=1, **call.named)


@corner(
    "activations",
    _RECURRENT,
    offered={"direction": (None, "bidirectional", "bidirectional"), "input 7": (False,)},
)
def activations(d: NodeChoices) -> Call:
    call = usual(d)
    count = {"GRU": 2, "LSTM": 3}[d.op] * (2 if call.named["direction"] else 1)
    call.named["activations"] = d.each("activations", count, ("Relu", "Tanh", "Sigmoid"))
    return call


@corner(
    "broadcast",
    "Attention",
    offered={"past": (0,), "packed": (False,), "is_causal": (None,)},
)
def broadcast_mask(d: NodeChoices) -> Call:
    call = usual(d)
    (batch, heads, _, _), keys = call.operands[0].shape, call.operands[1].shape[2]
    layout = d.pick("rows", ((batch, 1, 1), (1,), (1, heads, 1), (heads, 1)))
    call.named["attn_mask"] = RandomOperand((*layout, keys), tame=True)
    return call


@corner("rows", "MatMulInteger", count=2, offered={"input 2": (True,)}, kinds=("full",))
def row_zeros(d: NodeChoices) -> Call:
    m, k, n = d.size("m"), d.size("k"), d.size("n")
    return Call(RandomOperand((m, k)), RandomOperand((k, n), dtype="uint8"), RandomOperand((m,)))


@corner(
    "offset",
    "ConvInteger QLinearConv",
    offered={
        "input 3": (True,),
        "per channel": (True,),
        "dilated": (False,),
        "weight type": ("uint8",),
    },
)
def channel_zeros(d: NodeChoices) -> Call:
    """A zero point of its own for each filter."""
    call = usual(d)
    operands, weights = list(call.operands), call.operands[1 if d.op == "ConvInteger" else 3]
    operands[3 if d.op == "ConvInteger" else 5] = RandomOperand(
        weights.shape[:1], dtype=weights.dtype
    )
    call.operands = tuple(operands)
    return call
