"""Chooses the size of every dynamic dimension at every step."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from epcheck.errors import InputError
from epcheck.model.dims import in_step
from epcheck.model.expressions import Expression, expressions, written_dims
from epcheck.model.random_values import Sizes, integer_limits
from epcheck.model.types import Model, Shape, TensorSpec

# Each sequence repeats, grows and shrinks. Its first size is the one for a dimension at rest.
_BATCH = (2, 2, 4, 1)
_LENGTH = (16, 16, 24, 8)
_IMAGE_SIDE = (224, 224, 256, 192)  # multiples of 32, for the strides of a CNN
_FEATURE_MAP_SIDE = (32, 32, 64, 16)
_AUDIO = (16000, 16000, 24000, 8000)
_CHANNELS = (3, 3, 3, 3)
_STATIC_STEPS = 2

# A dimension's name or, where it has none, its input and axis.
_Key = str | tuple[str, int]


@dataclass(frozen=True)
class StepSizes:
    """The sizes of one step."""

    dims: Mapping[str, int]
    shapes: Mapping[str, Sizes]


def plan(
    model: Model, dims: Mapping[str, Sequence[int]], data: Mapping[str, Sizes], origin: str
) -> list[StepSizes]:
    """`data` holds the shapes of the inputs that the user gave in full. `origin` gave `dims`."""
    derived = expressions(written_dims(model.inputs))
    usual = _usual_sizes(model, derived)
    asked = {name: sizes for name, sizes in dims.items() if name in model.dims}
    pinned = _pinned(model, data, asked, origin)
    defaults = {name: sizes for name, sizes in model.default_dims.items() if name not in pinned}
    given = in_step(asked or defaults)
    followers = _followers(model, usual, pinned)
    usual |= {key: (size,) * len(_BATCH) for key, size in followers.items()}
    batches = [key for key, sizes in usual.items() if sizes is _BATCH]
    moving = [] if given else batches or list(usual)
    count = len(next(iter(given.values()))) if given else len(_BATCH) if usual else _STATIC_STEPS
    resting = {name: sizes[0] for name, sizes in defaults.items() if name not in derived}
    steps = []
    for step in range(count):
        chosen = {name: sizes[step] for name, sizes in given.items()}
        chosen |= {key: size for key, size in pinned.items() if isinstance(key, str)}
        sizes = {key: usual[key][step if key in moving else 0] for key in usual}
        # Exporters often give each input's batch a name of its own, or none.
        if batch := [size for name, size in chosen.items() if name in batches]:
            sizes.update(dict.fromkeys(batches, batch[0]))
        named = {key: size for key, size in sizes.items() if isinstance(key, str)}
        named = _settle(named | resting | chosen, chosen, derived, origin)
        sizes.update(named.items())
        shapes = {spec.name: _concrete(spec, sizes) for spec in model.inputs} | dict(data)
        steps.append(StepSizes({name: named[name] for name in model.dims}, shapes))
    settled = pinned and not given and all(sizing == steps[0] for sizing in steps)
    return steps[:_STATIC_STEPS] if settled else steps


def _pinned(
    model: Model, data: Mapping[str, Sizes], asked: Mapping[str, Sequence[int]], origin: str
) -> dict[_Key, int]:
    """The sizes that the user's data settles."""
    pinned: dict[_Key, int] = {}
    owners: dict[_Key, str] = {}
    for spec in (spec for spec in model.inputs if spec.name in data and spec.shape):
        for (key, _), size in zip(_axes(spec), data[spec.name], strict=True):
            if key is None:
                continue
            said = f"dimension {key!r} is {size} in the data for {spec.name!r}"
            owners.setdefault(key, spec.name)
            if pinned.setdefault(key, size) != size:
                raise InputError(f"{said}, but {pinned[key]} in that for {owners[key]!r}")
            if isinstance(key, str) and (other := set(asked.get(key, ())) - {size}):
                raise InputError(f"{said}, but {min(other)} in {origin}")
    return pinned


def _followers(
    model: Model, usual: Mapping[_Key, Sizes], pinned: Mapping[_Key, int]
) -> dict[_Key, int]:
    """Those, and the dimensions in a like place: a mask's are often not named as its ids' are."""
    places = {
        key: "batch" if usual[key] is _BATCH else (usual[key], place)
        for spec in model.inputs
        for key, place in _axes(spec)
        if key is not None and key in usual
    }
    settled = {places[key]: size for key, size in reversed([*pinned.items()]) if key in places}
    followers = {key: settled[place] for key, place in places.items() if place in settled}
    return {key: pinned.get(key, size) for key, size in followers.items()}


def _axes(spec: TensorSpec) -> list[tuple[_Key | None, tuple[int, int]]]:
    """For each axis, its key unless its size is fixed, and its place: the axis and the rank."""
    shape = _declared(spec)
    return [
        (None if isinstance(dim, int) else dim or (spec.name, axis), (axis, len(shape)))
        for axis, dim in enumerate(shape)
    ]


def _declared(spec: TensorSpec) -> Shape:
    return (None, None) if spec.shape is None else spec.shape


def _concrete(spec: TensorSpec, sizes: Mapping[_Key, int]) -> Sizes:
    return tuple(
        dim if isinstance(dim, int) else sizes[dim or (spec.name, axis)]
        for axis, dim in enumerate(_declared(spec))
    )


def _usual_sizes(model: Model, derived: Mapping[str, Expression]) -> dict[_Key, Sizes]:
    """Default sizes for each dimension that is free to choose."""
    named_batch = any("batch" in name.lower() for name in model.dims)
    usual: dict[_Key, Sizes] = {}
    for spec in model.inputs:
        for axis, dim in enumerate(_declared(spec)):
            if not isinstance(dim, int) and dim not in derived:
                key = dim or (spec.name, axis)
                sizes = _by_role(spec, axis, named_batch)
                # A name that leads one input and is an inner axis of another is no batch.
                if usual.get(key, _BATCH) is _BATCH:
                    usual[key] = sizes
    for name in model.dims:
        if name not in derived:
            usual.setdefault(name, _LENGTH)
    usual.update(_new_tokens(model, derived))
    return usual


def _by_role(spec: TensorSpec, axis: int, named_batch: bool) -> Sizes:
    shape = _declared(spec)
    name = str(shape[axis] or "").lower()
    if "batch" in name:
        return _BATCH
    if len(shape) == 3 and re.search("height|width", name):
        return _IMAGE_SIDE
    if axis == 0:
        has_batch = any("batch" in str(dim).lower() for dim in shape)
        return _LENGTH if has_batch or (named_batch and re.search("seq|len", name)) else _BATCH
    if len(shape) in (4, 5):
        return _in_image(shape, axis)
    return _AUDIO if re.search("samples|audio|wave", name) else _LENGTH


def _in_image(shape: Shape, axis: int) -> Sizes:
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


def _new_tokens(model: Model, derived: Mapping[str, Expression]) -> dict[_Key, Sizes]:
    """A decoder whose mask is `past + 1` long takes one token, though its ids are dynamic."""
    steps = (re.fullmatch(r"past\w* *\+ *(\d+)", dim) for dim in derived)
    if not (step := next(filter(None, steps), None)):
        return {}
    bound = {*derived, *(name for expression in derived.values() for name in expression.names)}
    return {
        dim: (int(step[1]),) * len(_BATCH)
        for spec in model.inputs
        if integer_limits(spec.elem_type) and "mask" not in spec.name.lower()
        for dim in _declared(spec)[1:2]
        if isinstance(dim, str) and dim not in bound and not dim.startswith("enc")
    }


def _settle(
    sizes: dict[str, int], chosen: Mapping[str, int], derived: Mapping[str, Expression], origin: str
) -> dict[str, int]:
    """Works out the expressions, backwards where it is an expression's size that is given."""
    pinned = set(chosen)
    for dim in (dim for dim in derived if dim in chosen):
        for name in (name for name in derived[dim].names if name not in pinned):
            sizes[name] = _solve(derived[dim], name, chosen[dim], sizes)
            if _value(derived[dim], sizes) == chosen[dim]:
                break
        pinned.update(derived[dim].names)
    for dim, expression in derived.items():
        size = _value(expression, sizes)
        if size < 0 or size != chosen.get(dim, size):
            parts = ", ".join(f"{name}={sizes[name]}" for name in expression.names)
            wanted = chosen.get(dim, "a size")
            raise InputError(f"dimension {dim!r} can't be {wanted} with {parts}; check {origin}")
        sizes[dim] = size
    return sizes


def _solve(expression: Expression, name: str, wanted: int, sizes: Mapping[str, int]) -> int:
    return bisect_left(range(2**31), wanted, key=lambda n: _value(expression, {**sizes, name: n}))


def _value(expression: Expression, sizes: Mapping[str, int]) -> int:
    try:
        return expression.value(sizes)
    except ZeroDivisionError:
        return -1
