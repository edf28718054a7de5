"""Products, normalizations, recurrences and attention."""

from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand, Shape, positive, small

_UP_TO_FLOAT32 = ("float32", "float16", "bfloat16")
"""For operators that are defined with float32 steps, whatever their type."""
_EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "bij,bkj->bki", "ij->ji", "ij->", "ij->j", "ii->i", "ii"),
    *("i,i", "i,j->ij", "ij,ij->i", "...ij,...jk->...ik", "kj,ji", "ij,jk,kb->ib", "bii->b"),
    *("i j , j -> i", "...i->...", "bij,j->bi"),
)


def product_shapes(d: NodeChoices) -> tuple[Shape, Shape]:
    m, k, n = d.size("m"), d.size("k"), d.size("n")
    layouts: list[tuple[Shape, Shape]] = [((m, k), (k, n)), ((2, m, k), (k, n))]
    layouts += [((3, m, k), (3, k, n)), ((m, k), (2, k, n))]
    vectors: list[tuple[Shape, Shape]] = [((k,), (k, n)), ((m, k), (k,)), ((k,), (k,))]
    vectors += [((k,), (2, k, n)), ((2, m, k), (k,)), ((2, 3, m, k), (k,))]
    stacks: list[tuple[Shape, Shape]] = [((2, 1, m, k), (3, k, n)), ((1, m, k), (2, 3, k, n))]
    kinds = {"vector": vectors, "deep": stacks, "long": layouts[:2], "tiled": layouts}
    return d.pick("layout", kinds.get(d.form.kind, layouts + vectors[:5] + stacks))


@recipe("MatMul", "blends")
def matmul(d: NodeChoices) -> Call:
    a, b = product_shapes(d)
    return Call(RandomOperand(a), RandomOperand(b, tame=True))


@recipe("Gemm", "blends")
def gemm(d: NodeChoices) -> Call:
    m, k, n = d.size("m"), d.size("k"), d.size("n")
    a, b = (k, m) if d.setting("transA") else (m, k), (n, k) if d.setting("transB") else (k, n)
    return Call(
        RandomOperand(a),
        RandomOperand(b, tame=True),
        RandomOperand(d.narrowed((m, n), "bias"), tame=True),
    )


@recipe("Einsum", "blends")
def einsum(d: NodeChoices) -> Call:
    equation = d.pick("equation", _EQUATIONS)
    sizes = {letter: d.size(letter, letter in "ij", letter == "j") for letter in "ijkb"} | {".": 2}
    terms = equation.replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    operands = [
        RandomOperand(tuple(map(sizes.__getitem__, t)), tame=at > 0) for at, t in enumerate(terms)
    ]
    return Call(*operands, equation=equation)


@recipe("Det", "blends")
def determinant(d: NodeChoices) -> Call:
    size = d.pick("order", (1, 2, 3, 4))
    shape = (*d.pick("stack", ((), (2,), (2, 3))), size, size)
    return Call(RandomOperand(shape, lambda x: x / 2 + 3 * np.eye(size)[::-1], tame=True))


def _channelled(d: NodeChoices, least: int, multiple: int = 1) -> Shape:
    batch, channels = d.size("batch", long=False), d.size("channels", False, False, fixed=True)
    spatial = [d.size(f"size{axis}", empty=False) for axis in range(d.rank(least, 5) - 2)]
    return batch, channels * multiple, *spatial


@recipe("BatchNormalization", "blends")
def batch_norm(d: NodeChoices) -> Call:
    shape = _channelled(d, 2)
    each = RandomOperand(shape[1:2], tame=True)
    return Call(
        RandomOperand(shape), each, each, each, RandomOperand(shape[1:2], positive, True), outputs=1
    )


@recipe("InstanceNormalization", "blends")
@recipe("GroupNormalization", "blends", _UP_TO_FLOAT32, since=21)
def instance_norm(d: NodeChoices) -> Call:
    groups = d.pick("num_groups", (2, 1, 3)) if d.has("num_groups") else 1
    shape = _channelled(d, 3, groups)
    each = RandomOperand(shape[1:2], tame=True)
    return Call(RandomOperand(shape), each, each, num_groups=groups)


@recipe("LayerNormalization RMSNormalization", "blends", _UP_TO_FLOAT32)
def layer_norm(d: NodeChoices) -> Call:
    rank = d.rank(1, 5)
    shape = tuple(d.size(f"size{axis}", empty=axis == 0 < rank - 1) for axis in range(rank))
    axis = -1 if 0 in shape or d.flip("last") else d.axis(shape)
    scale = RandomOperand(shape[-1:] if d.rarely("broadcast") else shape[axis:], tame=True)
    return Call(RandomOperand(shape), *[scale] * (len(d.signature.inputs) - 1), axis=axis)


@recipe("MeanVarianceNormalization", "blends", ("float32",))
def mean_variance(d: NodeChoices) -> Call:
    shape = tuple(max(d.size(name, False, False), 2) for name in "nchw")
    return Call(
        RandomOperand(shape, tame=True), axes=d.pick("axes", ([0, 2, 3], [2, 3], [1, 2, 3]))
    )


@recipe("RNN GRU LSTM", "blends")
def recurrent(d: NodeChoices) -> Call:
    direction = d.pick("direction", (None, "reverse", "bidirectional"))
    ways, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op]
    length, batch = min(d.size("length", False, False), 4), d.size("batch", False, False)
    width, hidden = (d.size(name, False, False, fixed=True) for name in ("width", "hidden"))
    state = RandomOperand((ways, batch, hidden), small, tame=True)
    operands = [
        RandomOperand((length, batch, width)),
        RandomOperand((ways, gates * hidden, width), small, tame=True),
        RandomOperand((ways, gates * hidden, hidden), small, tame=True),
        RandomOperand((ways, 2 * gates * hidden), small, tame=True),
        np.full(batch, length),
        state,
        *[state, RandomOperand((ways, 3 * hidden), small, tame=True)] * (d.op == "LSTM"),
    ]
    # Sources differ on what `clip` applies to.
    return Call(*operands, hidden_size=hidden, direction=direction, clip=None)


@recipe("Attention", "blends", _UP_TO_FLOAT32)
def attention(d: NodeChoices) -> Call:
    batch, kv_heads = d.each("extent", 2, (1, 2))
    heads, width = kv_heads * d.pick("sharing", (1, 2)), d.pick("width", (4, 8, 6))
    queries, keys = d.size("queries", False, False), d.size("keys", False, False)
    past = d.pick("past", (0, 0, 3))
    keys = queries if d.setting("is_causal") else keys  # else versions differ on the alignment
    named: dict[str, Any] = {}
    shapes: list[Shape] = [(batch, heads, queries, width), *[(batch, kv_heads, keys, width)] * 2]
    if d.flip("packed"):
        shapes = [(b, length, count * each) for b, count, length, each in shapes]
        named |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    if past:
        cache = RandomOperand((batch, kv_heads, past, width), tame=True)
        named |= {"past_key": cache, "past_value": cache}
    layout = (*d.pick("mask layout", ((), (batch, 1), (batch, heads))), queries, past + keys)
    first = np.arange(past + keys) == 0  # so that no row is masked out altogether
    masks = (
        None,
        RandomOperand(layout, tame=True),
        RandomOperand(layout, lambda x: x | first, dtype="bool"),
    )
    query, *others = shapes
    return Call(
        RandomOperand(query),
        *(RandomOperand(shape, tame=True) for shape in others),
        attn_mask=d.pick("mask", masks),
        outputs=3 if past else 1,
        **named,
    )


@recipe("RotaryEmbedding", "blends")
def rotary(d: NodeChoices) -> Call:
    batch, heads = d.each("extent", 2, (1, 2, 3))
    length, width = d.size("length", False, False), d.pick("width", (4, 8, 6))
    part, packed = d.pick("rotary_embedding_dim", (None, 2, 4)), d.flip("packed")
    positions = d.random("positions").randint(0, 9, (batch, length)) if d.flip("ids") else None
    rows = (batch, length) if positions is None else (max(9, length),)
    table = RandomOperand((*rows, (part or width) // 2), np.sin, tame=True)
    return Call(
        RandomOperand((batch, length, heads * width) if packed else (batch, heads, length, width)),
        table,
        table,
        position_ids=positions,
        num_heads=heads if packed or part else None,
        rotary_embedding_dim=part,
    )
