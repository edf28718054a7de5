"""Checks a user's TensorRT profiles against a model and its steps, and resizes steps to them.

A profile bounds an input's shape. For a *shape tensor*, a small integer input that holds another
tensor's shape, it bounds the input's values instead.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.model.graph import nested_graphs
from epcheck.model.profile_syntax import Profiles, Range, Sizes, sizes_text
from epcheck.model.types import Model, Step, TensorSpec, shape_text
from epcheck.model.weights import read_structure
from epcheck.textfiles import unknown_name

_INDEX_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
# An engine of a split graph may take a tensor that ONNX Runtime's optimizer made.
_MADE_BY_OPTIMIZER = re.compile(r"_token_\d+|_out\d+$|^_inlfunc_|/duplicated|_reshape_arg$")


def check(profiles: Profiles, model: Model, shared: bool = False) -> None:
    """Refuses profiles that contradict an input, name no tensor, or leave out a dynamic input.

    If they are `shared` with other models, unknown names are allowed, as the provider skips them.
    """
    specs = {spec.name: spec for spec in (*model.inputs, *model.overridable)}
    with blaming(f"{model.name}: {profiles.origin}"):
        for name, ranges in profiles.ranges.items():
            if name in specs:
                for bounds in ranges:
                    _check_input(specs[name], bounds)
        others = [name for name in profiles.ranges if name not in specs]
        left_out = [s.name for s in model.inputs if s.is_dynamic and s.name not in profiles.ranges]
        if not (others or left_out):
            return
        defined, used = _tensor_names(model)
        unknown = [n for n in others if n not in defined and not _MADE_BY_OPTIMIZER.search(n)]
        if unknown and not shared:
            raise InputError(unknown_name("input", unknown[0], specs))
        # A range for an inner tensor means a split graph, where an input may reach no engine.
        names_inner_tensor = others != unknown
        needed = [name for name in left_out if name and name in used]
        if needed and not names_inner_tensor:
            raise InputError(
                f"the input {needed[0]!r} is dynamic too, so the provider needs its range"
            )


def _bounds_values(spec: TensorSpec, bounds: Range) -> bool:
    """True if the input is a shape tensor, so that the range bounds its values."""
    if spec.elem_type not in _INDEX_TYPES or spec.is_dynamic or len(spec.shape or ()) > 1:
        return False
    count = math.prod(size for size in spec.shape or () if isinstance(size, int))
    return len(bounds.min) == count and set(bounds) != {spec.shape}


def outside(profiles: Profiles, model: Model, step: Step) -> dict[str, str]:
    """Describes each input that is outside the first profile at this step, by name."""
    problems = {}
    for spec in model.inputs:
        value = step.feeds.get(spec.name)
        if spec.name not in profiles.ranges or not isinstance(value, np.ndarray):
            continue
        first, *others = profiles.ranges[spec.name]
        sizes = tuple(value.ravel().tolist()) if _bounds_values(spec, first) else value.shape
        if not first.contains(sizes):
            problem = f"{spec.name!r} is {sizes_text(sizes)}, outside the profile's {first}"
            if any(other.contains(sizes) for other in others):
                problem += " (a later profile holds it, but is never selected)"
            problems[spec.name] = problem
    return problems


def at(profiles: Profiles, model: Model, step: Step, index: int, point: str) -> Step:
    """Stretches or cuts a step's inputs to the "min", "opt" or "max" of the profile at `index`."""
    feeds = dict(step.feeds)
    for spec in model.inputs:
        if spec.name not in profiles.ranges:
            continue
        bounds, old = profiles.ranges[spec.name][index], feeds[spec.name]
        sizes: Sizes = getattr(bounds, point)
        if _bounds_values(spec, bounds):
            feeds[spec.name] = np.array(sizes, old.dtype).reshape(old.shape)
        elif old.shape != sizes:
            feeds[spec.name] = np.resize(old, sizes)
    return replace(step, feeds=feeds)


def with_shape_tensors_at(profiles: Profiles, model: Model, step: Step, point: str) -> Step:
    """Sets only a step's shape tensors to the "min", "opt" or "max" of the first profile."""
    ranges = {
        spec.name: profiles.ranges[spec.name]
        for spec in model.inputs
        if spec.name in profiles.ranges and _bounds_values(spec, profiles.ranges[spec.name][0])
    }
    return at(replace(profiles, ranges=ranges), model, step, 0, point)


def resized(feeds: Mapping[str, Any], shapes: Mapping[str, Sizes]) -> dict[str, Any]:
    """Resizes feeds to `shapes` by repeating or cutting their values, so indices stay valid."""
    new = dict(feeds)
    for name, value in feeds.items():
        if isinstance(value, np.ndarray) and shapes.get(name, value.shape) != value.shape:
            new[name] = np.resize(value, shapes[name])
    return new


def _check_input(spec: TensorSpec, bounds: Range) -> None:
    """Refuses a range that contradicts the input's declared rank or fixed sizes."""
    if _bounds_values(spec, bounds):
        return
    if min(bounds.min) < 0:
        raise InputError(f"{spec.name}:{sizes_text(bounds.min)}: a size can't be negative")
    if spec.shape is None:
        return
    declared = shape_text(spec.shape)
    for sizes in bounds:
        problem = f"{spec.name}:{sizes_text(sizes)} doesn't fit the input's shape {declared}"
        if len(sizes) != len(spec.shape):
            raise InputError(f"{problem}: its rank is {len(spec.shape)}, not {len(sizes)}")
        for axis, (size, fixed) in enumerate(zip(sizes, spec.shape, strict=True)):
            if isinstance(fixed, int) and size != fixed:
                raise InputError(f"{problem}: axis {axis} is fixed at {fixed}")


def _tensor_names(model: Model) -> tuple[set[str], set[str]]:
    """The names that the graph defines, and those that its nodes read."""
    graphs = list(nested_graphs(read_structure(model.path).graph))
    nodes = [node for graph in graphs for node in graph.node]
    defined = {name for node in nodes for name in node.output}
    defined |= {node.name for node in nodes}  # the optimizer names some tensors after their node
    defined |= {value.name for graph in graphs for value in graph.input}
    return defined, {name for node in nodes for name in node.input}
