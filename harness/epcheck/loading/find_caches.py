"""Finds the inputs of a model that are caches, and pairs each with the output that renews it.

An attention operator's own operands decide where there is one, and otherwise the names do.
"""

import re
from collections.abc import Mapping

from epcheck.model.decoder import Cache
from epcheck.model.types import TensorSpec
from epcheck.model.uses import Use, UseIndex

GQA = "GroupQueryAttention"
ENCODER = re.compile(r"(?i)encoder|cross|(^|_)enc_")
"""Matches the name of an input that belongs to the encoder's side of an encoder-decoder model."""

# For each operand that is a cache: the position of the output that holds its next value.
_KV_OPERANDS = {
    (GQA, 3): 1,
    (GQA, 4): 2,
    ("SparseAttention", 3): 1,
    ("SparseAttention", 4): 2,
    ("MultiHeadAttention", 6): 1,
    ("MultiHeadAttention", 7): 2,
    ("DecoderMaskedMultiHeadAttention", 5): 1,
    ("DecoderMaskedMultiHeadAttention", 6): 2,
    ("Attention", 4): 1,
    ("Attention", 5): 2,
    ("QAttention", 8): 1,
    ("TensorScatter", 0): 0,
}
_STATE_OPERANDS = {("LinearAttention", 3): 1, ("CausalConvWithState", 3): 1}
_CACHE_OPERANDS = _KV_OPERANDS | _STATE_OPERANDS
_CACHE_NAME = re.compile(r"(?i)past|cache|(?<!hidden_)state")
_STATE_NAME = re.compile(r"(?i)state|conv|ssm|recurrent")
_WORDS_FOR_DIRECTION = {
    *("past", "present", "in", "out", "input", "output"),
    *("prev", "next", "new", "updated", "n"),
}


def find_caches(index: UseIndex, outputs: Mapping[str, TensorSpec]) -> list[Cache]:
    """The model's caches. An input that is only named like one needs an output to match."""
    by_stem = {_stem(name): spec for name, spec in outputs.items()}
    caches, unpaired = [], []
    for spec in index.inputs:
        if spec.containers or not spec.shape:
            continue
        use = cache_use(spec.name, index)
        present = outputs.get(use.output(_CACHE_OPERANDS[use.operand])) if use else None
        if present is None and _CACHE_NAME.search(spec.name):
            present = by_stem.get(_stem(spec.name))
        if present and not _can_feed(present, spec):
            present = None
        if use or present:
            caches.append(_describe(spec, present, use, index))
        elif spec.name.startswith("past") and len(spec.shape) > 2:
            unpaired.append(spec)
    if caches:
        caches += [_describe(spec, None, None, index) for spec in unpaired]
    return caches


def cache_use(name: str, index: UseIndex) -> Use | None:
    """The use of an input as the cache of an operator that keeps one."""
    for use in index.consumers(name):
        # Microsoft's Attention has its bias where the standard one has the past values.
        is_bias = use.operand == ("Attention", 5) and use.node.domain == "com.microsoft"
        if use.operand in _CACHE_OPERANDS and not is_bias:
            return use
    return None


def _stem(name: str) -> tuple[str, ...]:
    """The words that a past and its present share, as `past_key_values.0.key` and `present.0.key`
    do."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name.replace("key_values", ""))
    return tuple(word.lower() for word in words if word.lower() not in _WORDS_FOR_DIRECTION)


def _can_feed(present: TensorSpec, past: TensorSpec) -> bool:
    same_rank = not present.shape or len(present.shape) == len(past.shape or ())
    return same_rank and present.elem_type == past.elem_type and not present.containers


def _describe(
    spec: TensorSpec, present: TensorSpec | None, use: Use | None, index: UseIndex
) -> Cache:
    """Decides which kind of cache an input is, and which of its axes counts tokens."""
    name, shape = present.name if present else None, spec.shape or ()
    joined = any(each.node.op_type == "Concat" for each in index.uses(spec.name))
    axis = _length_axis(spec, present, use, joined)
    if axis is None:
        return Cache(spec.name, name, "state", None)
    if ENCODER.search(spec.name):
        return Cache(spec.name, name, "cross", axis)
    before, after = shape[axis], present.shape[axis] if present and present.shape else None
    if use and (
        use.node.op_type == "TensorScatter" or use.attribute("past_present_share_buffer", 0)
    ):
        grows = False
    elif isinstance(before, int):
        always_appends = use is not None and use.node.op_type not in (GQA, "SparseAttention")
        grows = always_appends or (isinstance(after, int) and after > before)
    else:
        grows = joined or before is None or before != after
    return Cache(spec.name, name, "growing" if grows else "fixed", axis)


def _length_axis(
    spec: TensorSpec, present: TensorSpec | None, use: Use | None, joined: bool
) -> int | None:
    """The axis that counts tokens. `joined` says that the cache is concatenated with something."""
    shape = spec.shape or ()
    if use:
        return use.attribute("axis", -2) % len(shape) if use.operand in _KV_OPERANDS else None
    for axis, dim in enumerate(shape):
        if isinstance(dim, str) and re.search(r"(?i)past|seq|len|ctx|context", dim):
            return axis
    if len(shape) < 3 or _STATE_NAME.search(spec.name):
        return None
    dynamic = [axis for axis in range(1, len(shape)) if not isinstance(shape[axis], int)]
    if present and present.shape:
        dynamic = [
            axis for axis in dynamic if shape[axis] != present.shape[axis] or not shape[axis]
        ]
    usual = len(shape) - 2
    if dynamic:
        return usual if usual in dynamic else dynamic[-1]
    # A cache of a fixed size that is concatenated and cut again is a state like any other.
    return usual if len(shape) > 3 and not joined else None
