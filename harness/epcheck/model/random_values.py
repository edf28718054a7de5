"""Draws seeded random arrays for generated inputs and weights.

Baselines depend on the exact values, so the seeds and the order of the draws must not change.
"""

import hashlib
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from epcheck.errors import InputError
from epcheck.model import domains
from epcheck.model.graph import type_name

Array = NDArray[Any]
Sizes = tuple[int, ...]

WORDS = ("amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heron", "inlet", "jetty")


def seeded_rng(*key: object) -> np.random.Generator:
    """Returns a generator that depends on `key` alone, and so is the same in any process."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(repr(key).encode()).digest()))


def integer_limits(elem_type: int) -> tuple[int, int] | None:
    """The lowest and highest value of an integer type; None for any other type."""
    match = re.fullmatch(r"(u?)int(\d+)", type_name(elem_type))
    if not match:
        return None
    count = 1 << int(match[2])
    return (0, count - 1) if match[1] else (-count // 2, count // 2 - 1)


def value_limits(elem_type: int) -> tuple[int, int] | None:
    """The lowest and highest value of an integer type or of bool; None for any other type."""
    return (0, 1) if elem_type == TensorProto.BOOL else integer_limits(elem_type)


def array_bytes(elem_type: int, shape: Sizes) -> int:
    """The memory that NumPy needs for an array, counting an empty axis as 1."""
    # An empty array's other axes count too: NumPy refuses absurd ones.
    return math.prod(max(size, 1) for size in shape) * dtype_of(elem_type).itemsize


def refuse_oversize(size: int, limit: int, subject: str = "") -> None:
    """Raises an InputError, which starts with `subject`, if `size` bytes are over `limit`."""
    if size > limit:
        taken = f"{size >> 30:,} GiB" if size >> 36 else f"{size >> 20:,} MiB"
        raise InputError(f"{subject}would take {taken}, over the limit of {limit >> 30} GiB")


def draw(
    elem_type: int,
    shape: Sizes,
    domain: domains.Domain | None,
    rng: np.random.Generator,
    shapes: Mapping[str, Sizes],
) -> Array:
    """Draws an array from `domain`, or from the type's default domain.

    `shapes` holds the shapes of the model's inputs, to which a domain may refer.
    """
    dtype = dtype_of(elem_type)
    count = math.prod(shape)
    if count == 0:
        return np.empty(shape, dtype)
    if isinstance(domain, domains.ByColumn):
        table = draw(elem_type, shape, None, rng, shapes)
        for column, own in domain.columns:
            if shape and -shape[-1] <= column < shape[-1]:
                table[..., column] = draw(elem_type, (*shape[:-1], 1), own, rng, shapes)[..., 0]
        return table
    if isinstance(domain, domains.OneOf):
        chosen = _draw_indices(len(domain.values), count, rng)
        return np.array([domain.values[index] for index in chosen], dtype).reshape(shape)
    if elem_type == TensorProto.STRING:
        words = domain.values if isinstance(domain, domains.Fixed) else WORDS
        return rng.choice(np.array([str(word) for word in words], dtype), count).reshape(shape)
    limits = value_limits(elem_type)
    flat = _draw_numbers(domain or _default_domain(elem_type, limits), shape, limits, rng, shapes)
    if domain is None and dtype.kind == "c":
        flat = flat + 1j * rng.standard_normal(count, np.float32)
    if domain is None and elem_type == TensorProto.DOUBLE:
        flat = rng.standard_normal(count)  # with digits that a detour through float32 would lose
    if limits and not limits[0] <= flat.min().item() <= flat.max().item() <= limits[1]:
        raise InputError(f"{domain} doesn't fit {type_name(elem_type)}")
    return flat.astype(dtype, copy=False).reshape(shape)


def draw_map(
    elem_type: int, domain: domains.Domain | None, rng: np.random.Generator
) -> dict[Any, Any]:
    """Draws a map that has about three quarters of the domain's keys."""
    if not isinstance(domain, domains.MapKeys):
        raise InputError("a map takes no range or single value; give --input a .pb file")
    count = math.ceil(len(domain.keys) * 3 / 4)
    keys = [domain.keys[index] for index in sorted(_draw_indices(len(domain.keys), count, rng))]
    return dict(zip(keys, draw(elem_type, (count,), None, rng, {}).tolist(), strict=True))


def dtype_of(elem_type: int) -> np.dtype[Any]:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(elem_type))
    except KeyError:
        raise InputError(f"can't generate values of {type_name(elem_type)}") from None


def _default_domain(elem_type: int, limits: tuple[int, int] | None) -> domains.Domain:
    if limits:
        # Narrow integers are pixels or quantized values. Wide ones may be counts, so stay small.
        return domains.Uniform(*limits) if limits[1] <= 255 else domains.Uniform(0, 9)
    if type_name(elem_type) == "float8e8m0":  # it has no sign
        return domains.Uniform(0.25, 4)
    return domains.Normal(0, 1)


def _draw_numbers(
    domain: domains.Domain,
    shape: Sizes,
    limits: tuple[int, int] | None,
    rng: np.random.Generator,
    shapes: Mapping[str, Sizes],
) -> Array:
    """Draws a flat array. `limits` are those of an integer or bool type, and None for floats."""
    count = math.prod(shape)
    highest = limits[1] if limits else 2**24  # floats hold whole numbers up to here
    match domain:
        case domains.Normal(mean, deviation):
            values = rng.standard_normal(count, np.float32) * deviation + mean
            return np.rint(values).clip(*limits) if limits else values
        case domains.Uniform(low, high) if limits:
            return _draw_integers(domain, count, limits, rng)
        case domains.Uniform(low, high):
            share = rng.random(count, np.float32).astype(np.float64)
            return (low * (1 - share) + high * share).clip(low, high)  # high - low may overflow
        case domains.Fixed(fixed):
            if len(fixed) not in (1, count):
                raise InputError(f"{len(fixed)} values are given for {count} elements")
            return np.resize(np.array(fixed), count)
        case domains.Mask():
            return _draw_mask(shape[-1] if shape else 1, count, rng)
        case domains.NonZero():
            return _draw_non_zero(count, limits, rng)
        case domains.Indices() | domains.Lengths() | domains.Parts() | domains.Extents():
            return _draw_from_sizes(domain, count, highest, rng, shapes)
    raise InputError(f"can't generate numbers from {domain}")


def _draw_from_sizes(
    domain: domains.Indices | domains.Lengths | domains.Parts | domains.Extents,
    count: int,
    highest: int,
    rng: np.random.Generator,
    shapes: Mapping[str, Sizes],
) -> Array:
    """Draws `count` values from a domain that depends on the sizes of other tensors."""
    match domain:
        case domains.Indices(sizes, start):
            stop = min(highest + 1, *(_resolve(extent, shapes) for extent in sizes))
            return start + _draw_indices(max(stop - start, 1), count, rng)
        case domains.Lengths(longest):
            return _draw_lengths(min(highest, _resolve(longest, shapes)), count, rng)
        case domains.Parts(total):
            size = _resolve(total, shapes)
            least = 1 if size >= count else 0  # no part is empty, if that is possible
            return least + rng.multinomial(size - least * count, np.full(count, 1 / count))
        case domains.Extents(sizes):
            return np.array([_resolve(extent, shapes) for extent in sizes])


def _resolve(extent: domains.Extent, shapes: Mapping[str, Sizes]) -> int:
    return extent if isinstance(extent, int) else shapes[extent.input][extent.axis] + extent.plus


def _draw_integers(
    domain: domains.Uniform, count: int, limits: tuple[int, int], rng: np.random.Generator
) -> Array:
    low, high = max(math.ceil(domain.low), limits[0]), min(math.floor(domain.high), limits[1])
    if low > high:
        raise InputError(f"its type has no value from {domain.low} to {domain.high}")
    # The narrowest type that holds the range, so that a large image isn't drawn as int64.
    narrow = np.min_scalar_type(high if low >= 0 else min(low, -high - 1))
    return np.asarray(rng.integers(low, high, count, dtype=narrow, endpoint=True))


def _draw_indices(choices: int, count: int, rng: np.random.Generator) -> Array:
    """Draws indices below `choices`. None repeats until all have been used.

    That covers a whole table, and keeps a scatter from writing one element twice.
    """
    distinct = rng.choice(choices, min(choices, count), replace=False)
    return rng.permutation(np.resize(distinct, count))


def _draw_lengths(longest: int, count: int, rng: np.random.Generator) -> Array:
    """Draws sequence lengths from half of `longest` up to `longest`."""
    lengths = rng.integers((longest + 1) // 2, longest, count, endpoint=True)
    lengths[rng.integers(count)] = longest  # a graph may take the padded size from the maximum
    return lengths


def _draw_mask(width: int, count: int, rng: np.random.Generator) -> Array:
    """Draws rows of ones, then zeros. Each row is at least half ones."""
    shortest = (width + 1) // 2
    lengths = rng.integers(shortest, width, count // width, endpoint=True)
    if lengths.min() == width:  # some row should have padding
        lengths[-1] = shortest
    return np.ravel(np.arange(width) < lengths[:, None])


def _draw_non_zero(count: int, limits: tuple[int, int] | None, rng: np.random.Generator) -> Array:
    if limits is None:
        return np.asarray(rng.uniform(0.5, 2, count) * rng.choice((-1, 1), count))
    # Without -1, which overflows the lowest integer.
    choices = [n for n in (*range(-9, -1), *range(1, 10)) if limits[0] <= n <= limits[1]]
    return rng.choice(choices, count)
