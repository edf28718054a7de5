"""Holds a user's profiles against a model, and against the steps that it will run."""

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
from epcheck.model.profile_syntax import Profiles, Range, Sizes, spelt
from epcheck.model.types import Model, Step, TensorSpec
from epcheck.textfiles import unknown_name

_INDEX_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
# An engine of a split graph may take a tensor that ONNX Runtime's optimizer made.
_MADE_BY_OPTIMIZER = re.compile(r"_token_\d+|_out\d+$|^_inlfunc_|/duplicated|_reshape_arg$")


def check(profiles: Profiles, model: Model, shared: bool = False) -> None:
    """`shared`: they serve other models too, whose names the provider passes over."""
    specs = {spec.name: spec for spec in (*model.inputs, *model.overridable)}
    with blaming(f"{model.name}: {profiles.origin}"):
        for name in (name for name in profiles.ranges if name in specs):
            for each in profiles.ranges[name]:
                _check_input(specs[name], each)
        inner = [name for name in profiles.ranges if name not in specs]
        left_out = [s.name for s in model.inputs if s.is_dynamic and s.name not in profiles.ranges]
        if not (inner or left_out):
            return
        made, used = _tensors(model)
        foreign = [n for n in inner if n not in made and not _MADE_BY_OPTIMIZER.search(n)]
        if foreign and not shared:
            raise InputError(unknown_name("input", foreign[0], specs))
        # Where the graph is split, an input may never reach an engine.
        if inner == foreign and (name := next((name for name in left_out if name in used), "")):
            raise InputError(f"the input {name!r} is dynamic too, so the provider needs its range")


def holds_values(spec: TensorSpec, each: Range) -> bool:
    """Whether the range is that of a shape tensor's values."""
    if spec.elem_type not in _INDEX_TYPES or spec.is_dynamic or len(spec.shape or ()) > 1:
        return False
    count = math.prod(size for size in spec.shape or () if isinstance(size, int))
    return len(each.min) == count and set(each) != {spec.shape}


def outside(profiles: Profiles, model: Model, step: Step) -> dict[str, str]:
    """For each input that the first profile doesn't hold at this step, a sentence about it."""
    found = {}
    for spec in model.inputs:
        value = step.feeds.get(spec.name)
        if spec.name not in profiles.ranges or not isinstance(value, np.ndarray):
            continue
        first, *others = profiles.ranges[spec.name]
        sizes = tuple(value.ravel().tolist()) if holds_values(spec, first) else value.shape
        if not first.holds(sizes):
            found[spec.name] = f"{spec.name!r} is {spelt(sizes)}, outside the profile's {first}"
            if any(other.holds(sizes) for other in others):
                found[spec.name] += " (a later profile holds it, but is never selected)"
    return found


def at(profiles: Profiles, model: Model, step: Step, index: int, which: str) -> Step:
    """`step`, stretched or cut to the "min", "opt" or "max" of one profile."""
    feeds = dict(step.feeds)
    for spec in (spec for spec in model.inputs if spec.name in profiles.ranges):
        each, old = profiles.ranges[spec.name][index], feeds[spec.name]
        sizes: Sizes = getattr(each, which)
        if holds_values(spec, each):
            feeds[spec.name] = np.array(sizes, old.dtype).reshape(old.shape)
        elif old.shape != sizes:
            feeds[spec.name] = np.resize(old, sizes)
    return replace(step, feeds=feeds)


def with_values(profiles: Profiles, model: Model, step: Step, which: str) -> Step:
    """As `at` the first profile, for the shape tensors alone."""
    ranges = {
        spec.name: profiles.ranges[spec.name]
        for spec in model.inputs
        if spec.name in profiles.ranges and holds_values(spec, profiles.ranges[spec.name][0])
    }
    return at(replace(profiles, ranges=ranges), model, step, 0, which)


def resized(feeds: Mapping[str, Any], shapes: Mapping[str, Sizes]) -> dict[str, Any]:
    """The values repeat, so indices stay valid."""
    return {
        name: np.resize(value, shapes[name])
        if isinstance(value, np.ndarray) and shapes.get(name, value.shape) != value.shape
        else value
        for name, value in feeds.items()
    }


def _check_input(spec: TensorSpec, each: Range) -> None:
    if holds_values(spec, each):
        return
    if min(each.min) < 0:
        raise InputError(f"{spec.name}:{spelt(each.min)}: a size can't be negative")
    if spec.shape is None:
        return
    declared = f"[{', '.join('?' if size is None else str(size) for size in spec.shape)}]"
    for sizes in each:
        said = f"{spec.name}:{spelt(sizes)} doesn't fit the input's shape {declared}"
        if len(sizes) != len(spec.shape):
            raise InputError(f"{said}: its rank is {len(spec.shape)}, not {len(sizes)}")
        for axis, (size, fixed) in enumerate(zip(sizes, spec.shape, strict=True)):
            if isinstance(fixed, int) and size != fixed:
                raise InputError(f"{said}: axis {axis} is fixed at {fixed}")


def _tensors(model: Model) -> tuple[set[str], set[str]]:
    """The names that the graph defines, and those that its nodes read."""
    graphs = list(nested_graphs(onnx.load(model.path, load_external_data=False).graph))
    nodes = [node for graph in graphs for node in graph.node]
    made = {name for node in nodes for name in node.output}
    made |= {node.name for node in nodes}  # the optimizer names some tensors after their node
    made |= {value.name for graph in graphs for value in graph.input}
    return made, {name for node in nodes for name in node.input}
