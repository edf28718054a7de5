"""Kernels for the operators that hash the n-grams which end at each token."""

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.operands import require, sequence_slices
from epcheck.oracle.kernels.kernel import Kernel, Node, Values


def _hashes(
    node: Node,
    ids: Array,
    multipliers: Array,
    sizes: Array,
    past: Array | None = None,
    offsets: Array | None = None,
    end: Array | None = None,
    segments: Array | None = None,
) -> Values:
    """Returns the hashes of a batch of sequences, and the tokens that the next call needs."""
    order, heads = node.attributes["max_ngram_size"], node.attributes["n_head_per_ngram"]
    padding = node.attributes["pad_id"] if end is None else end.item()
    if past is None:
        past = np.full((len(ids), order - 1), padding, ids.dtype)
    tokens = np.hstack([past, ids])
    # `starts` marks the tokens whose n-grams can't reach further back.
    starts = np.zeros(tokens.shape, bool)
    if end is not None and node.attributes.get("reset_on_eos"):
        starts[:, 1:] = tokens[:, :-1] == end.item()
    if segments is not None:
        starts[:, order:] |= segments[:, 1:] != segments[:, :-1]
    runs, mixes = starts.cumsum(1), []
    mix = ids * multipliers[0]
    for shift in range(1, order):
        earlier = slice(order - 1 - shift, -shift)
        shifted = np.where(runs[:, earlier] == runs[:, order - 1 :], tokens[:, earlier], padding)
        mix = mix ^ (shifted * multipliers[shift])
        mixes.append(mix)
    require((sizes > 0).all(), "a vocabulary must not be empty")
    if np.any(np.less(mixes, 0)):
        raise NotImplementedError("the spec doesn't say what sign a remainder has")
    hashes = np.repeat(np.stack(mixes, 2), heads, 2) % sizes
    return hashes if offsets is None else hashes + offsets, tokens[:, 1 - order :]


def _packed_hashes(
    node: Node,
    ids: Array,
    multipliers: Array,
    sizes: Array,
    lengths: Array,
    past: Array | None = None,
    offsets: Array | None = None,
    end: Array | None = None,
    segments: Array | None = None,
    *state: Array | None,
) -> Values:
    """Hashes each of the packed sequences as a batch of its own."""
    if any(each is not None for each in state):
        raise NotImplementedError("segments across calls and captured states aren't implemented")
    results = []
    for row, tokens in enumerate(sequence_slices(lengths, len(ids))):
        own_past = None if past is None else past[row : row + 1]
        own_segments = None if segments is None else segments[None, tokens]
        arguments = multipliers, sizes, own_past, offsets, end, own_segments
        results.append(_hashes(node, ids[None, tokens], *arguments))
    hashes, presents = zip(*results, strict=True)
    return np.concatenate(hashes, 1)[0], np.concatenate(presents)


_ATTRIBUTES = "max_ngram_size n_head_per_ngram pad_id reset_on_eos"

KERNELS = {
    "com.microsoft.NGramHashMapping": Kernel(_hashes, _ATTRIBUTES, "exact"),
    "com.microsoft.VarlenNGramHashMapping": Kernel(_packed_hashes, _ATTRIBUTES, "exact"),
}
