"""Chooses the size of every dynamic dimension of a model's inputs at every step (one run).

The user's data and `--dim` come first, then the model's metadata. Any other dimension gets a
default that suits its likely role, such as a batch or the side of an image.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from epcheck.errors import InputError
from epcheck.model.decoder import Tokens
from epcheck.model.dims import in_step
from epcheck.model.expressions import Expression, declared_dim_names, parse_expressions
from epcheck.model.random_values import Sizes, integer_limits
from epcheck.model.types import Model, Shape, TensorSpec

# Each sequence repeats, grows and shrinks. A dimension that doesn't vary takes the first size.
_BATCH = (2, 2, 4, 1)
_LENGTH = (16, 16, 24, 8)
_IMAGE_SIDE = (224, 224, 256, 192)  # multiples of 32, for the strides of a CNN
_FEATURE_MAP_SIDE = (32, 32, 64, 16)
_AUDIO = (16000, 16000, 24000, 8000)
_CHANNELS = (3, 3, 3, 3)
_STATIC_STEPS = 2
_SMALL_BATCH, _MANY_ELEMENTS = (1, 2), 2**21
"""A model with an inner tensor this large for one sample takes gigabytes to evaluate in float64."""

DimKey = str | tuple[str, int]
"""A dimension's name or, where it has none, its input and axis."""


@dataclass(frozen=True)
class StepSizes:
    """The size of each named dimension, and the shape of each input, at one step."""

    dims: Mapping[str, int]
    shapes: Mapping[str, Sizes]
    tokens: Tokens | None = None
    """The size of a decoder's run."""
    runs_before: int | None = None
    """In a decoder's loop, the number of earlier runs for the same prompt."""


def plan(
    model: Model,
    dims: Mapping[str, Sequence[int]],
    data: Mapping[str, Sizes],
    origin: str,
    chosen: Mapping[DimKey, int],
) -> list[StepSizes]:
    """Returns the sizes of each step.

    `dims` holds the requested sizes, and `origin` says where they came from, for messages.
    `data` holds the shapes of the inputs that the user gave in full. `chosen` replaces defaults.
    """
    derived = parse_expressions(declared_dim_names(model.inputs))
    requested = {name: sizes for name, sizes in dims.items() if name in model.dims}
    in_data = _sizes_in_data(model, data, requested, origin)
    metadata = {name: sizes for name, sizes in model.default_dims.items() if name not in in_data}
    given = in_step(requested or metadata)
    constant = {name: sizes[0] for name, sizes in metadata.items() if name not in derived}
    defaults = _default_sizes(model, derived)
    defaults |= {key: (size,) * len(_BATCH) for key, size in chosen.items()}
    for key, size in _sizes_following_data(model, defaults, in_data).items():
        defaults[key] = (size,) * len(_BATCH)
    batches = [key for key, sizes in defaults.items() if sizes is _BATCH]
    # With no sizes given, only the batch varies, or every dimension if there is no batch. The
    # others are varied by `execution.size_search`, which can try whether the model takes that.
    if given:
        varying, count = [], len(next(iter(given.values())))
    elif batches and _has_large_samples(model, defaults, batches):
        defaults |= dict.fromkeys(batches, _SMALL_BATCH)
        varying, count = batches, len(_SMALL_BATCH)
    else:
        varying, count = batches or list(defaults), len(_BATCH) if defaults else _STATIC_STEPS
    steps = []
    for step in range(count):
        required = {name: sizes[step] for name, sizes in given.items()}
        required |= {key: size for key, size in in_data.items() if isinstance(key, str)}
        sizes = {key: defaults[key][step if key in varying else 0] for key in defaults}
        # Exporters often give each input's batch a name of its own, or none.
        if batch := [size for name, size in required.items() if name in batches]:
            sizes.update(dict.fromkeys(batches, batch[0]))
        named = {key: size for key, size in sizes.items() if isinstance(key, str)}
        named = _with_expressions(named | constant | required, required, derived, origin)
        sizes.update(named.items())
        shapes = {spec.name: _concrete_shape(spec, sizes) for spec in model.inputs} | dict(data)
        steps.append(StepSizes({name: named[name] for name in model.dims}, shapes))
    if in_data and not given and all(each == steps[0] for each in steps):
        return steps[:_STATIC_STEPS]
    return steps


def longer_and_shorter(model: Model, key: DimKey, size: int) -> tuple[int, ...]:
    """Two other sizes for a dimension that has `size`. None for a batch, or an image's channels."""
    derived = parse_expressions(declared_dim_names(model.inputs))
    sizes = _default_sizes(model, derived)[key]
    first, _, longer, shorter = sizes
    if sizes is _BATCH or first == longer:
        return ()
    # A size of 1 is broadcast, so a model may take it where it takes no other.
    return size + longer - first, max(size + shorter - first, size // 2, 2)


def are_default_sizes(sizes: Sequence[int]) -> bool:
    """True if a dimension's sizes are those of the default runs, as `epcheck init` writes them."""
    for usual in _BATCH, _LENGTH, _IMAGE_SIDE, _FEATURE_MAP_SIDE, _AUDIO:
        first, _, longer, shorter = usual
        if tuple(sizes) in (usual, (first, first, first, longer), (first, first, first, shorter)):
            return True
    return False


def _has_large_samples(
    model: Model, defaults: Mapping[DimKey, Sizes], batches: Sequence[DimKey]
) -> bool:
    """True if an inner tensor is very large even at a batch of 1. An unknown size counts as 1."""
    sizes: dict[object, int] = {key: defaults[key][0] for key in defaults if key not in batches}
    for spec in model.computed:
        shape = spec.shape or ()
        elements = math.prod(dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in shape)
        if elements >= _MANY_ELEMENTS and any(dim in batches for dim in shape):
            return True
    return False


def _sizes_in_data(
    model: Model, data: Mapping[str, Sizes], requested: Mapping[str, Sequence[int]], origin: str
) -> dict[DimKey, int]:
    """The sizes that the user's data fixes. They must agree with each other and `requested`."""
    sizes: dict[DimKey, int] = {}
    owners: dict[DimKey, str] = {}
    for spec in model.inputs:
        if spec.name not in data or not spec.shape:
            continue
        for axis, key in dynamic_axes(spec).items():
            size = data[spec.name][axis]
            problem = f"dimension {key!r} is {size} in the data for {spec.name!r}"
            owners.setdefault(key, spec.name)
            if sizes.setdefault(key, size) != size:
                raise InputError(f"{problem}, but {sizes[key]} in that for {owners[key]!r}")
            if isinstance(key, str) and (other := set(requested.get(key, ())) - {size}):
                raise InputError(f"{problem}, but {min(other)} in {origin}")
    return sizes


def _sizes_following_data(
    model: Model, defaults: Mapping[DimKey, Sizes], in_data: Mapping[DimKey, int]
) -> dict[DimKey, int]:
    """Extends the sizes in the user's data to other dimensions that have the same role.

    A mask's dimensions often aren't named like those of its ids. All batches have one role. Other
    dimensions share a role if they have the same default sizes, axis and rank.
    """
    roles: dict[DimKey, object] = {}
    for spec in model.inputs:
        rank = len(_declared_shape(spec))
        for axis, key in dynamic_axes(spec).items():
            if key in defaults:
                roles[key] = "batch" if defaults[key] is _BATCH else (defaults[key], axis, rank)
    by_role: dict[object, int] = {}
    for key, size in in_data.items():
        if key in roles:
            by_role.setdefault(roles[key], size)
    return {key: in_data.get(key, by_role[role]) for key, role in roles.items() if role in by_role}


def dynamic_axes(spec: TensorSpec) -> dict[int, DimKey]:
    """The key of each axis whose size isn't fixed."""
    axes = enumerate(_declared_shape(spec))
    return {axis: dim or (spec.name, axis) for axis, dim in axes if not isinstance(dim, int)}


def dim_label(key: DimKey) -> str:
    """A dimension's name, or a name such as `x[1]` for an axis that has none."""
    return key if isinstance(key, str) else f"{key[0]}[{key[1]}]"


def _declared_shape(spec: TensorSpec) -> Shape:
    """The input's shape. One of unknown rank is taken for a matrix."""
    return (None, None) if spec.shape is None else spec.shape


def _concrete_shape(spec: TensorSpec, sizes: Mapping[DimKey, int]) -> Sizes:
    return tuple(
        dim if isinstance(dim, int) else sizes[dim or (spec.name, axis)]
        for axis, dim in enumerate(_declared_shape(spec))
    )


def _default_sizes(model: Model, derived: Mapping[str, Expression]) -> dict[DimKey, Sizes]:
    """The default sizes of each dimension that doesn't follow from an expression."""
    named_batch = any("batch" in name.lower() for name in model.dims)
    defaults: dict[DimKey, Sizes] = {}
    for spec in model.inputs:
        for axis, key in dynamic_axes(spec).items():
            # A name that leads one input and is an inner axis of another is no batch.
            if key not in derived and defaults.get(key, _BATCH) is _BATCH:
                defaults[key] = _sizes_by_role(spec, axis, named_batch)
    caches = {cache.past for cache in model.decoder.caches} if model.decoder else set()
    for spec in model.inputs:
        for key in dynamic_axes(spec).values():
            if spec.name in caches and defaults.get(key, _BATCH) is not _BATCH:
                defaults[key] = _LENGTH
    for name in model.dims:
        if name not in derived:
            defaults.setdefault(name, _LENGTH)
    return defaults | _new_token_sizes(model, derived)


def _sizes_by_role(spec: TensorSpec, axis: int, named_batch: bool) -> Sizes:
    """Guesses an axis's role from its name and place, and returns the sizes for that role.

    `named_batch` is true if any dimension of the model has "batch" in its name.
    """
    shape = _declared_shape(spec)
    name = str(shape[axis] or "").lower()
    if "batch" in name:
        return _BATCH
    if len(shape) == 3 and re.search("height|width", name):
        return _IMAGE_SIDE
    if axis == 0:
        has_batch = any("batch" in str(dim).lower() for dim in shape)
        return _LENGTH if has_batch or (named_batch and re.search("seq|len", name)) else _BATCH
    if re.search("past|cache", f"{spec.name.lower()} {name}"):
        return _LENGTH
    if len(shape) in (4, 5):
        return _sizes_in_image(shape, axis)
    return _AUDIO if re.search("samples|audio|wave", name) else _LENGTH


def _sizes_in_image(shape: Shape, axis: int) -> Sizes:
    """The sizes for an inner axis of a 4-D or 5-D input: an image, a feature map or a cache."""
    channels_last = shape[-1] in (1, 3, 4) or "channel" in str(shape[-1]).lower()
    channel_axis = len(shape) - 1 if channels_last and shape[1] not in (1, 3) else 1
    channels = shape[channel_axis]
    sides = [dim for index, dim in enumerate(shape) if index not in (0, channel_axis)]
    if channels != 3 and any(isinstance(side, int) for side in sides):
        return _CHANNELS if "channel" in str(shape[axis]).lower() else _LENGTH  # a KV cache, say
    if axis == channel_axis:
        return _CHANNELS
    deep = len(shape) == 5 or (isinstance(channels, int) and channels > 4)
    return _FEATURE_MAP_SIDE if deep else _IMAGE_SIDE


def _new_token_sizes(model: Model, derived: Mapping[str, Expression]) -> dict[DimKey, Sizes]:
    """Sizes the token axis of a decoder. If its mask is `past + 1` long, it takes one token."""
    counts = [int(m[1]) for dim in derived if (m := re.fullmatch(r"past\w* *\+ *(\d+)", dim))]
    if not counts:
        return {}
    bound = {*derived, *(name for expression in derived.values() for name in expression.names)}
    sizes: dict[DimKey, Sizes] = {}
    for spec in model.inputs:
        shape = _declared_shape(spec)
        if len(shape) > 1 and integer_limits(spec.elem_type) and "mask" not in spec.name.lower():
            dim = shape[1]
            if isinstance(dim, str) and dim not in bound and not dim.startswith("enc"):
                sizes[dim] = (counts[0],) * len(_BATCH)
    return sizes


def _with_expressions(
    sizes: dict[str, int],
    required: Mapping[str, int],
    derived: Mapping[str, Expression],
    origin: str,
) -> dict[str, int]:
    """Adds the size of each expression to `sizes`.

    If an expression's own size is `required`, it is first solved for the names that aren't.
    """
    fixed = set(required)
    for dim, expression in derived.items():
        if dim not in required:
            continue
        for name in expression.names:
            if name not in fixed:
                sizes[name] = _solve(expression, name, required[dim], sizes)
                if _value(expression, sizes) == required[dim]:
                    break
        fixed.update(expression.names)
    for dim, expression in derived.items():
        size = _value(expression, sizes)
        if size < 0 or size != required.get(dim, size):
            parts = ", ".join(f"{name}={sizes[name]}" for name in expression.names)
            expected = required.get(dim, "a size")
            raise InputError(f"dimension {dim!r} can't be {expected} with {parts}; check {origin}")
        sizes[dim] = size
    return sizes


def _solve(expression: Expression, name: str, expected: int, sizes: Mapping[str, int]) -> int:
    """The smallest size of `name` at which a growing expression reaches `expected`."""
    return bisect_left(range(2**31), expected, key=lambda n: _value(expression, {**sizes, name: n}))


def _value(expression: Expression, sizes: Mapping[str, int]) -> int:
    """The expression's value, or the invalid size -1 if it divides by zero."""
    try:
        return expression.value(sizes)
    except ZeroDivisionError:
        return -1
