"""Recognizes a decoder, and works out what its inputs and their axes stand for."""

import re
from collections.abc import Mapping, Sequence

from onnx import TensorProto

from epcheck.loading.find_caches import ENCODER, GQA, cache_use, find_caches
from epcheck.model.decoder import AxisRole, Cache, Decoder, InputRole
from epcheck.model.domains import Indices, Mask
from epcheck.model.random_values import integer_limits
from epcheck.model.types import Shape, TensorSpec
from epcheck.model.uses import Use, UseIndex

_Axes = dict[int, AxisRole | int]

_ROLES_OF_OPERANDS: Mapping[tuple[str, int], InputRole] = {
    (GQA, 5): "last_indices",
    (GQA, 6): "total_length",
    (GQA, 9): "positions",
    (GQA, 16): "new_lengths",
    ("SparseAttention", 7): "total_length",
    ("SparseAttention", 8): "lengths",
    ("Attention", 6): "past_lengths",
    ("MultiHeadAttention", 8): "past_lengths",
    ("DecoderMaskedMultiHeadAttention", 7): "past_lengths",
    ("TensorScatter", 2): "past_lengths",
    ("RotaryEmbedding", 1): "positions",
    ("RotaryEmbedding", 3): "positions",
}
_ROLES_OF_NAMES: Mapping[str, InputRole] = {
    r"position|(^|_)pos(_ids)?$": "positions",
    r"past_seq\w*len": "past_lengths",
    r"total_seq\w*len": "total_length",
    r"seqlens_k": "last_indices",
}
_BIAS_OPERANDS = {("Add", 0), ("Add", 1), ("Attention", 3), ("MultiHeadAttention", 5), (GQA, 10)}
_LENGTH_ROLES: Mapping[str, AxisRole] = {"growing": "past", "fixed": "capacity", "cross": "encoder"}


def find_decoder(
    inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], index: UseIndex
) -> Decoder | None:
    """Describes the model if it has a cache, or takes the lengths that GroupQueryAttention needs.

    `inputs` have their inferred domains.
    """
    caches = {cache.past: cache for cache in find_caches(index, {s.name: s for s in outputs})}
    others = [
        s for s in inputs if s.name not in caches and not s.containers and s.shape is not None
    ]
    roles = {spec.name: role for spec in others if (role := _role_of(spec, index))}
    if not others or not (caches or (index.nodes(GQA) and "last_indices" in roles.values())):
        return None
    data = [spec for spec in others if spec.name not in roles]
    axes = _axes_of_data(data, has_kv_cache=bool(index.nodes(GQA)) or _count_tokens(caches))
    for spec in inputs:
        if spec.name in caches:
            axes[spec.name] = _axes_of_cache(spec, caches[spec.name], index)
        elif spec.name in roles:
            axes[spec.name] = _axes_by_role(spec, roles[spec.name], caches, index)
    return Decoder(
        tuple(caches.values()),
        _spread_by_name(inputs, axes),
        roles,
        _max_tokens(inputs, roles, index),
        _shares_buffers(caches, index),
    )


def _count_tokens(caches: Mapping[str, Cache]) -> bool:
    return any(cache.kind in ("growing", "fixed") for cache in caches.values())


def _role_of(spec: TensorSpec, index: UseIndex) -> InputRole | None:
    """What an input says about the tokens so far, by its uses or else by its name."""
    name, rank, uses = spec.name.lower(), len(spec.shape or ()), list(index.uses(spec.name))
    is_integer = integer_limits(spec.elem_type) is not None
    if ENCODER.search(name):
        return None
    if "use_cache" in name or "use_past" in name:
        return "use_cache"
    if rank > 1 and isinstance(spec.domain, Mask) and not re.search("ids|token", name):
        is_float = not is_integer and spec.elem_type != TensorProto.BOOL
        is_added = any(use.operand in _BIAS_OPERANDS for use in uses)
        return "bias" if rank > 2 and is_float and is_added else "mask"
    if not is_integer:
        return None
    for use in uses:
        is_standard_length = use.operand == ("Attention", 6) and not use.node.domain
        if is_standard_length or (use.operand == (GQA, 5) and use.offset == -1):
            return "lengths"
        if use.operand in _ROLES_OF_OPERANDS and not use.offset:
            return _ROLES_OF_OPERANDS[use.operand]
    return next((role for text, role in _ROLES_OF_NAMES.items() if re.search(text, name)), None)


def _axis_named(shape: Shape, pattern: str) -> int | None:
    named = (axis for axis, dim in enumerate(shape) if re.search(pattern, str(dim).lower()))
    return next(named, None)


def _axes_of_data(data: Sequence[TensorSpec], has_kv_cache: bool) -> dict[str, _Axes]:
    """The axes of the tokens or embeddings, of the inputs like them, and of the encoder's."""
    own = [s for s in data if len(s.shape or ()) > 1 and not ENCODER.search(s.name)]
    ids = [spec for spec in own if isinstance(spec.domain, Indices)]
    rank = len((ids or own)[0].shape or ()) if own else None
    axes: dict[str, _Axes] = {}
    for spec in data:
        shape = spec.shape or ()
        if ENCODER.search(spec.name) and len(shape) > 1:
            axes[spec.name] = {0: "batch", 1: "encoder"} if len(shape) < 4 else {0: "batch"}
        elif spec in own and len(shape) == rank:
            new = _axis_named(shape, "seq|token")
            if new is None and (ids or has_kv_cache):
                new = 2 if rank == 4 else 1
            axes[spec.name] = {1 if new == 0 else 0: "batch"}
            if new is not None:
                axes[spec.name][new] = "new"
    return axes


def _axes_of_cache(spec: TensorSpec, cache: Cache, index: UseIndex) -> _Axes:
    shape = spec.shape or ()
    batch = _axis_named(shape, "batch")
    if batch is None:
        batch = 1 if len(shape) > 2 and shape[0] == 2 and not isinstance(shape[1], int) else 0
    # A fixed first axis may count layers, and not rows.
    axes: _Axes = {} if isinstance(shape[batch], int) else {batch: "batch"}
    if cache.length_axis is not None:
        axes[cache.length_axis] = _LENGTH_ROLES[cache.kind]
    use = cache_use(spec.name, index)
    if use and use.node.op_type in (GQA, "MultiHeadAttention") and len(shape) == 4:
        axes[1] = use.attribute("kv_num_heads", use.attribute("num_heads", 1))
        if head_size := _head_size(use, index):
            axes[3] = head_size
    return axes


def _head_size(attention: Use, index: UseIndex) -> int | None:
    """The size of one head, from the width of the attention's query."""
    heads = attention.attribute("num_heads", 0)
    if not attention.input(1):  # the query holds the keys and values too
        heads += 2 * attention.attribute("kv_num_heads", 0)
    width = index.width(attention.input(0))
    return width // heads if width and heads > 0 else None


def _axes_by_role(
    spec: TensorSpec, role: InputRole, caches: Mapping[str, Cache], index: UseIndex
) -> _Axes:
    shape = spec.shape or ()
    last = len(shape) - 1
    axes: _Axes = {0: "batch"} if shape else {}
    if role in ("mask", "bias"):
        kinds = {cache.kind for cache in caches.values()}
        is_fixed = isinstance(shape[-1], int) and bool(kinds) and "growing" not in kinds
        # GroupQueryAttention reads only the slots in use. Other operators mask the rest.
        covers_cache = "fixed" in kinds and not index.nodes(GQA)
        axes[last] = "capacity" if is_fixed or covers_cache else "total"
        if len(shape) > 2:
            axes[last - 1] = "new"
    elif role == "positions" and shape:
        is_by_row = len(shape) == 1 and _axis_named(shape, "batch") == 0
        axes = {0: "batch"} if is_by_row else {last - 1: "batch", last: "new"}
    elif role in ("total_length", "use_cache"):
        axes = dict.fromkeys(range(len(shape)), 1)
    # An axis of size 1 may be broadcast, and then says nothing of the others.
    return {axis: each for axis, each in axes.items() if axis >= 0 and shape[axis] != 1}


def _spread_by_name(
    inputs: Sequence[TensorSpec], axes: Mapping[str, _Axes]
) -> dict[str, tuple[AxisRole | int | None, ...]]:
    """Gives an axis that has no role that of another with the same name."""
    by_name: dict[object, AxisRole | int] = {}
    for spec in inputs:
        for axis, dim in enumerate(spec.shape or ()):
            if isinstance(dim, str) and axis in axes.get(spec.name, {}):
                by_name.setdefault(dim, axes[spec.name][axis])
            elif isinstance(dim, str) and re.match(r"total_seq", dim):
                by_name.setdefault(dim, "total")
    return {
        spec.name: tuple(
            axes.get(spec.name, {}).get(axis, by_name.get(dim))
            for axis, dim in enumerate(spec.shape)
        )
        for spec in inputs
        if spec.shape
    }


def _max_tokens(
    inputs: Sequence[TensorSpec], roles: Mapping[str, InputRole], index: UseIndex
) -> int | None:
    """The length of the shortest table that positions are looked up in."""
    tables = [node.input[7] for node in index.nodes(GQA) if len(node.input) > 7]
    sizes = [index.extent(table, 0) for table in tables]
    for spec in inputs:
        if roles.get(spec.name) == "positions" and isinstance(spec.domain, Indices):
            sizes += spec.domain.sizes
    # A table of unknown size is listed with a size of 1.
    return min((size for size in sizes if isinstance(size, int) and size > 1), default=None)


def _shares_buffers(caches: Mapping[str, Cache], index: UseIndex) -> bool:
    """True if GroupQueryAttention alone reads and writes each KV cache."""
    for cache in caches.values():
        if cache.kind in ("growing", "fixed"):
            uses = index.consumers(cache.past)
            if len(uses) != 1 or uses[0].operand not in ((GQA, 3), (GQA, 4)):
                return False
            if uses[0].output(uses[0].position - 2) != cache.present:
                return False
            if index.consumers(cache.present) or uses[0].attribute("sliding_window_cache", 0):
                return False
    return _count_tokens(caches)
