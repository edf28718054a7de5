"""Recipes for products, normalizations, recurrent layers and attention, for the edge suite.

Each recipe returns the arguments of one valid node as a `Call`, and draws its named, seeded choices
from `d`. `recipes/__init__.py` explains the notation.
"""

from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand, Shape, positive, small

_UP_TO_FLOAT32 = ("float32", "float16", "bfloat16")
"""The types for operators that compute in float32, whatever the type of their inputs."""
_EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "bij,bkj->bki", "ij->ji", "ij->", "ij->j", "ii->i", "ii"),
    *("i,i", "i,j->ij", "ij,ij->i", "...ij,...jk->...ik", "kj,ji", "ij,jk,kb->ib", "bii->b"),
    *("i j , j -> i", "...i->...", "bij,j->bi"),
)


def product_shapes(d: NodeChoices) -> tuple[Shape, Shape]:
    """Chooses the two shapes of a matrix product: matrices, vectors, or stacks that broadcast."""
    m, k, n = d.size("m"), d.size("k"), d.size("n")
    layouts: list[tuple[Shape, Shape]] = [((m, k), (k, n)), ((2, m, k), (k, n))]
    layouts += [((3, m, k), (3, k, n)), ((m, k), (2, k, n))]
    vectors: list[tuple[Shape, Shape]] = [((k,), (k, n)), ((m, k), (k,)), ((k,), (k,))]
    vectors += [((k,), (2, k, n)), ((2, m, k), (k,)), ((2, 3, m, k), (k,))]
    stacks: list[tuple[Shape, Shape]] = [((2, 1, m, k), (3, k, n)), ((1, m, k), (2, 3, k, n))]
    kinds = {"vector": vectors, "deep": stacks, "long": layouts[:2], "tiled": layouts}
    return d.pick("layout", kinds.get(d.shape_kind.name, layouts + vectors[:5] + stacks))


@recipe("MatMul", "finite_only")
def matmul(d: NodeChoices) -> Call:
    """Data times a weight."""
    a, b = product_shapes(d)
    return Call(RandomOperand(a), RandomOperand(b, ordinary=True))


@recipe("Gemm", "finite_only")
def gemm(d: NodeChoices) -> Call:
    """Data times a weight, either perhaps transposed, and a bias that broadcasts."""
    m, k, n = d.size("m"), d.size("k"), d.size("n")
    # The node gets the same transA and transB, since a choice's name decides its value.
    a = (k, m) if d.attribute("transA") else (m, k)
    b = (n, k) if d.attribute("transB") else (k, n)
    return Call(
        RandomOperand(a),
        RandomOperand(b, ordinary=True),
        RandomOperand(d.broadcastable((m, n), "bias"), ordinary=True),
    )


@recipe("Einsum", "finite_only")
def einsum(d: NodeChoices) -> Call:
    """One of the listed equations, with operands that fit it."""
    equation = d.pick("equation", _EQUATIONS)
    sizes = {letter: d.size(letter, empty=letter in "ij", long=letter == "j") for letter in "ijkb"}
    sizes["."] = 2  # an ellipsis stands for one axis
    terms = equation.replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    operands = [
        RandomOperand(tuple(sizes[letter] for letter in term), ordinary=index > 0)
        for index, term in enumerate(terms)
    ]
    return Call(*operands, equation=equation)


@recipe("Det", "finite_only")
def determinant(d: NodeChoices) -> Call:
    """Square matrices with a strong anti-diagonal, which keeps them far from singular."""
    size = d.pick("order", (1, 2, 3, 4))
    shape = (*d.pick("stack", ((), (2,), (2, 3))), size, size)
    return Call(RandomOperand(shape, lambda x: x / 2 + 3 * np.eye(size)[::-1], ordinary=True))


def _shape_with_channels(d: NodeChoices, min_rank: int, multiple: int = 1) -> Shape:
    """Chooses a batch, channels that divide by `multiple`, and spatial axes that aren't empty."""
    batch, channels = d.size("batch", long=False), d.small_size("channels", fixed=True)
    spatial = [d.size(f"size{axis}", empty=False) for axis in range(d.rank(min_rank, 5) - 2)]
    return batch, channels * multiple, *spatial


@recipe("BatchNormalization", "finite_only")
def batch_norm(d: NodeChoices) -> Call:
    """An image, with a scale, a bias, a mean and a positive variance for each channel."""
    shape = _shape_with_channels(d, 2)
    per_channel = RandomOperand(shape[1:2], ordinary=True)
    variance = RandomOperand(shape[1:2], positive, ordinary=True)
    return Call(RandomOperand(shape), per_channel, per_channel, per_channel, variance, outputs=1)


@recipe("InstanceNormalization", "finite_only")
@recipe("GroupNormalization", "finite_only", _UP_TO_FLOAT32, min_opset=21)
def instance_norm(d: NodeChoices) -> Call:
    """An image, with a scale and a bias for each channel."""
    groups = d.pick("num_groups", (2, 1, 3)) if d.has("num_groups") else 1
    shape = _shape_with_channels(d, 3, groups)
    per_channel = RandomOperand(shape[1:2], ordinary=True)
    return Call(RandomOperand(shape), per_channel, per_channel, num_groups=groups)


@recipe("LayerNormalization RMSNormalization", "finite_only", _UP_TO_FLOAT32)
def layer_norm(d: NodeChoices) -> Call:
    """Data with a scale, and a bias if the operator has one. No normalized axis is empty."""
    rank = d.rank(1, 5)
    shape = tuple(d.size(f"size{axis}", empty=axis == 0 and rank > 1) for axis in range(rank))
    axis = -1 if 0 in shape or d.flip("last") else d.axis(shape)
    scale = RandomOperand(shape[-1:] if d.rarely("broadcast") else shape[axis:], ordinary=True)
    return Call(RandomOperand(shape), *[scale] * (len(d.schema.inputs) - 1), axis=axis)


@recipe("MeanVarianceNormalization", "finite_only", ("float32",))
def mean_variance_norm(d: NodeChoices) -> Call:
    """An image with sizes of at least 2, so that no variance is 0."""
    shape = tuple(max(d.small_size(name), 2) for name in "nchw")
    return Call(
        RandomOperand(shape, ordinary=True), axes=d.pick("axes", ([0, 2, 3], [2, 3], [1, 2, 3]))
    )


@recipe("RNN GRU LSTM", "finite_only")
def recurrent(d: NodeChoices) -> Call:
    """Full-length sequences with small weights, a bias and initial states."""
    direction = d.pick("direction", (None, "reverse", "bidirectional"))
    directions = 2 if direction == "bidirectional" else 1
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op]
    length, batch = min(d.small_size("length"), 4), d.small_size("batch")
    width, hidden = (d.small_size(name, fixed=True) for name in ("width", "hidden"))
    state = RandomOperand((directions, batch, hidden), small, ordinary=True)
    operands = [
        RandomOperand((length, batch, width)),
        RandomOperand((directions, gates * hidden, width), small, ordinary=True),
        RandomOperand((directions, gates * hidden, hidden), small, ordinary=True),
        RandomOperand((directions, 2 * gates * hidden), small, ordinary=True),
        np.full(batch, length),
        state,
    ]
    if d.op == "LSTM":  # the cell's state and the peephole weights
        operands += [state, RandomOperand((directions, 3 * hidden), small, ordinary=True)]
    # Implementations differ on what `clip` applies to.
    return Call(*operands, hidden_size=hidden, direction=direction, clip=None)


@recipe("Attention", "finite_only", _UP_TO_FLOAT32)
def attention(d: NodeChoices) -> Call:
    """Queries, keys and values, perhaps with shared or packed heads, a cache and a mask."""
    batch, kv_heads = d.picks("extent", 2, (1, 2))
    heads, width = kv_heads * d.pick("sharing", (1, 2)), d.pick("width", (4, 8, 6))
    queries, keys = d.small_size("queries"), d.small_size("keys")
    past = d.pick("past", (0, 0, 3))
    if d.attribute("is_causal"):  # versions differ on how a mask that isn't square is aligned
        keys = queries
    named: dict[str, Any] = {}
    shapes: list[Shape] = [(batch, heads, queries, width), *[(batch, kv_heads, keys, width)] * 2]
    if d.flip("packed"):
        shapes = [(b, length, count * size) for b, count, length, size in shapes]
        named |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    if past:
        cache = RandomOperand((batch, kv_heads, past, width), ordinary=True)
        named |= {"past_key": cache, "past_value": cache}
    layout = (*d.pick("mask layout", ((), (batch, 1), (batch, heads))), queries, past + keys)
    first = np.arange(past + keys) == 0  # so that no row is masked out altogether
    masks = (
        None,
        RandomOperand(layout, ordinary=True),
        RandomOperand(layout, lambda x: x | first, dtype="bool"),
    )
    query, *others = shapes
    return Call(
        RandomOperand(query),
        *(RandomOperand(shape, ordinary=True) for shape in others),
        attn_mask=d.pick("mask", masks),
        outputs=3 if past else 1,
        **named,
    )


@recipe("RotaryEmbedding", "finite_only")
def rotary_embedding(d: NodeChoices) -> Call:
    """Data with its cosine and sine tables, which position ids may index."""
    batch, heads = d.picks("extent", 2, (1, 2, 3))
    length, width = d.small_size("length"), d.pick("width", (4, 8, 6))
    rotary_dim, packed = d.pick("rotary_embedding_dim", (None, 2, 4)), d.flip("packed")
    positions = d.random("positions").randint(0, 9, (batch, length)) if d.flip("ids") else None
    rows = (batch, length) if positions is None else (max(9, length),)
    table = RandomOperand((*rows, (rotary_dim or width) // 2), np.sin, ordinary=True)
    return Call(
        RandomOperand((batch, length, heads * width) if packed else (batch, heads, length, width)),
        table,
        table,
        position_ids=positions,
        num_heads=heads if packed or rotary_dim else None,
        rotary_embedding_dim=rotary_dim,
    )
