"""Rotary position embeddings, as operators of their own and as a step of attention."""

from dataclasses import replace

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, roundoff
from epcheck.oracle.kernels.attention.operands import (
    NO_ROUNDING,
    Operand,
    exact,
    merge_heads,
    moved,
    require,
    split_heads,
    tracking_kernel,
)
from epcheck.oracle.kernels.kernel import Node, Roundoffs


def rotated(x: Operand, cos: Array, sin: Array, interleaved: bool, roundoffs: Roundoffs) -> Operand:
    """Rotates the leading pairs of each head. `cos` and `sin` are (batch, tokens, pairs)."""
    pairs = cos.shape[-1]
    require(2 * pairs <= x.shape[-1], "the rotary caches must not be wider than half a head")
    real, imaginary = np.s_[..., 0:pairs:1], np.s_[..., pairs : 2 * pairs : 1]
    if interleaved:
        real, imaginary = np.s_[..., 0 : 2 * pairs : 2], np.s_[..., 1 : 2 * pairs : 2]
    cos, sin = cos[:, None], sin[:, None]
    value, error = x.value.copy(), x.error.copy()
    value[real] = x.value[real] * cos - x.value[imaginary] * sin
    value[imaginary] = x.value[imaginary] * cos + x.value[real] * sin
    if roundoffs is not NO_ROUNDING:
        term = x.error + 2 * roundoffs.values * np.abs(x.value)
        error[real] = term[real] * np.abs(cos) + term[imaginary] * np.abs(sin)
        error[imaginary] = term[imaginary] * np.abs(cos) + term[real] * np.abs(sin)
    return Operand(value, error)


def look_up(
    cos_cache: Array | None, sin_cache: Array | None, positions: Array
) -> tuple[Array, Array]:
    """The caches' rows for these positions."""
    if cos_cache is None or sin_cache is None or cos_cache.shape != sin_cache.shape:
        raise ValueError("a rotation needs two caches of one shape")
    require(cos_cache.ndim == 2, "the rotary caches must have rank 2")
    require(np.all(positions >= 0), "positions must not be negative")
    return cos_cache[positions], sin_cache[positions]


def _rotary_embedding(
    node: Node, roundoffs: Roundoffs, x: Array, positions: Array, cos_cache: Array, sin_cache: Array
) -> list[Operand]:
    require(node.attributes.get("scale", 1) == 1, "the specification doesn't say what is scaled")
    batch, tokens = x.shape[0], x.shape[-2]
    if positions.ndim < 2:
        positions = positions.item() + np.arange(tokens)[None]
    else:
        require(positions.shape == (batch, tokens), "each token must have a position")
    return [_rotate_input(node, roundoffs, x, *look_up(cos_cache, sin_cache, positions))]


def _multimodal_rotary_embedding(
    node: Node, roundoffs: Roundoffs, x: Array, positions: Array, cos_cache: Array, sin_cache: Array
) -> list[Operand]:
    """Rotates each pair by one of a token's three positions: in time, in height or in width."""
    sections, pairs = node.attributes["mrope_section"], cos_cache.shape[1]
    require(len(sections) == 3 and sum(sections) == pairs, "three sections must cover the pairs")
    require(positions.shape == (3, x.shape[0], x.shape[-2]), "each token needs three positions")
    stream = np.repeat(np.arange(3), sections)
    if node.attributes.get("mrope_layout", 0):
        stream = np.zeros(pairs, int)
        stream[1 : 3 * sections[1] : 3] = 1
        stream[2 : 3 * sections[2] : 3] = 2
    cos, sin = (np.choose(stream, rows) for rows in look_up(cos_cache, sin_cache, positions))
    scale = node.attributes.get("scale", 1)
    return [_rotate_input(node, roundoffs, x, scale * cos, scale * sin)]


def _rotate_input(node: Node, roundoffs: Roundoffs, x: Array, cos: Array, sin: Array) -> Operand:
    """Rotates an input of rank 3 or 4, whose head size may follow from the caches alone."""
    width = 2 * cos.shape[-1]
    heads = exact(x)
    if x.ndim == 3:
        heads = split_heads(heads, node.attributes.get("num_heads") or x.shape[2] // width)
    require(len(heads.shape) == 4, "the input must have rank 3 or 4")
    rotary_width = node.attributes.get("rotary_embedding_dim") or heads.shape[3]
    require(width == rotary_width, "the caches must be half as wide as what is rotated")
    result = rotated(heads, cos, sin, bool(node.attributes.get("interleaved")), roundoffs)
    return moved(merge_heads, result) if x.ndim == 3 else result


def _gemma_rotary_embedding(
    node: Node, roundoffs: Roundoffs, angles: Array, *halves: Array
) -> list[Operand]:
    """Combines the queries, and the keys, with their copies that have the halves exchanged."""
    cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
    # The angles are float32, where the sine's error is absolute and grows with the angle.
    angle_error = roundoff(FLOAT32) * (4 + np.abs(angles))[:, None]
    outputs = []
    for x, exchanged in halves[:2], halves[2:]:
        error = 2 * roundoffs.values * (np.abs(x * cos) + np.abs(exchanged * sin))
        error += angle_error * np.hypot(x, exchanged)
        outputs.append(Operand(x * cos + exchanged * sin, error))
    return outputs


_ATTRIBUTES = "interleaved is_packed_batching num_heads rotary_embedding_dim scale"

KERNELS = {
    "com.microsoft.RotaryEmbedding": tracking_kernel(_rotary_embedding, _ATTRIBUTES),
    "com.microsoft.MRotaryEmbedding": tracking_kernel(
        _multimodal_rotary_embedding, f"{_ATTRIBUTES} mrope_layout mrope_section"
    ),
    "com.microsoft.GemmaRotaryEmbedding": replace(
        tracking_kernel(_gemma_rotary_embedding, ""), output_types=lambda _, types: [types[1]] * 2
    ),
}
