"""Generates valid, seeded inputs for a model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.inputs.decoder_sizes import plan_steps
from epcheck.inputs.decoder_values import real_tokens, value_for
from epcheck.inputs.given import UserInput, apply_user_inputs
from epcheck.inputs.sizes import DimKey, StepSizes, are_default_sizes, dim_label, dynamic_axes
from epcheck.loading import limits
from epcheck.loading.find_caches import ENCODER
from epcheck.model.decoder import Decoder
from epcheck.model.domains import Fixed
from epcheck.model.expressions import parse_expressions
from epcheck.model.random_values import (
    Array,
    array_bytes,
    draw,
    draw_map,
    dtype_of,
    refuse_oversize,
    seeded_rng,
)
from epcheck.model.types import Model, Step, TensorSpec

MAX_BYTES = 4 * 2**30
"""The limit for the inputs of all steps together, since they are in memory at once."""

_SEQUENCE_LENGTH = 3
_REDRAWS = 16


def generate(
    model: Model,
    dims: Mapping[str, Sequence[int]],
    given: Mapping[str, UserInput] | None = None,
    origin: str = "--dim",
    chosen: Mapping[DimKey, int] | None = None,
    max_bytes: int = MAX_BYTES,
) -> tuple[Step, ...]:
    """Generates one step for each size in `dims`, or default steps if the model has none of them.

    Inputs that are `given` in full are the same at every step, and fix the other inputs' sizes.
    `origin` says where `dims` came from, for messages. `chosen` replaces default sizes.
    """
    with blaming(model.name):
        for name, dim_sizes in {**model.default_dims, **dims}.items():
            with blaming(f"dimension {name!r}"):
                limits.check_sizes(dim_sizes)
        model, data = apply_user_inputs(model, given or {}, dims)
        shapes = {name: v.shape for name, v in data.items() if isinstance(v, np.ndarray)}
        step_sizes = plan_steps(model, dims, shapes, origin, chosen)
        drawn = [spec for spec in model.inputs if spec.name not in data]
        if data and not drawn:  # all steps would be the same
            del step_sizes[1:]
        _check_total_bytes(drawn, step_sizes, max_bytes)
        for distinct_dims in dict.fromkeys(tuple(sizes.dims.items()) for sizes in step_sizes):
            limits.check_computed(model.computed, dict(distinct_dims))
        steps = []
        feeds = dict(data)
        guessed = _guessed_dims(model, dims, data)
        for index, sizes in enumerate(step_sizes):
            for spec in drawn:
                # The encoder's output stays the same for all the runs of one prompt.
                if not (sizes.runs_before and ENCODER.search(spec.name)):
                    feeds[spec.name] = _draw_input(spec, sizes, index, feeds.get(spec.name))
            step = Step({spec.name: feeds[spec.name] for spec in model.inputs}, sizes.dims)
            if model.decoder:
                kept = {*(given or {}), *model.declared_inputs}
                step = _as_decoder_step(model, model.decoder, step, sizes, kept)
            steps.append(replace(step, guessed=guessed))
    return tuple(steps)


def _guessed_dims(
    model: Model, dims: Mapping[str, Sequence[int]], data: Collection[str]
) -> tuple[str, ...]:
    """The dimensions that have default sizes, as neither `dims`, data nor the model has others."""
    known: set[DimKey] = set(parse_expressions(model.dims))
    given = {**model.default_dims, **dims}
    known.update(name for name, sizes in given.items() if not are_default_sizes(sizes))
    keys: list[DimKey] = []
    for spec in model.inputs:
        roles = model.decoder.axes.get(spec.name) if model.decoder else None
        for axis, key in dynamic_axes(spec).items():
            keys.append(key)
            if spec.name in data or (roles and isinstance(roles[axis], int)):
                known.add(key)
    return tuple(dim_label(key) for key in dict.fromkeys(keys) if key not in known)


def _as_decoder_step(
    model: Model, decoder: Decoder, step: Step, sizes: StepSizes, kept: Collection[str]
) -> Step:
    """Makes the masks, positions and lengths agree, and links the caches to earlier runs.

    The inputs in `kept` have the user's values, and stay as they are.
    """
    assert sizes.tokens is not None
    feeds, tokens = dict(step.feeds), sizes.tokens
    real = real_tokens(decoder, tokens, {name: feeds[name] for name in kept})
    for spec in model.inputs:
        if spec.name in decoder.roles and spec.name not in kept:
            role, shape = decoder.roles[spec.name], sizes.shapes[spec.name]
            value = value_for(decoder, role, shape, real, tokens.new)
            feeds[spec.name] = np.array(value, dtype_of(spec.elem_type))
    if sizes.runs_before is None:
        return Step(feeds, step.dims)
    carried, has_tokens = {}, decoder.has_axis("new")
    for cache in decoder.caches:
        if cache.past in kept:
            continue
        if cache.present and sizes.runs_before:
            runs_back = sizes.runs_before if cache.kind == "cross" else 1
            carried[cache.past] = runs_back, cache.present
        elif cache.kind == "state" and has_tokens and not tokens.past:
            feeds[cache.past] = np.zeros_like(feeds[cache.past])
    return Step(feeds, step.dims, tokens=tokens if has_tokens else None, carried=carried)


def _check_total_bytes(
    specs: Sequence[TensorSpec], step_sizes: Sequence[StepSizes], max_bytes: int
) -> None:
    """Refuses inputs that can't be generated, or that would take over `max_bytes`."""
    totals = {}
    for spec in specs:
        with blaming(f"input {spec.name!r}"):
            for container in spec.containers:
                if container not in ("sequence", "optional", "map"):
                    raise InputError(f"can't generate {container} values; give --input a .pb file")
            copies = _SEQUENCE_LENGTH ** spec.containers.count("sequence")
            shapes = (sizes.shapes[spec.name] for sizes in step_sizes)
            totals[spec.name] = copies * sum(array_bytes(spec.elem_type, shape) for shape in shapes)
    if totals:
        largest = max(totals, key=totals.__getitem__)
        with blaming(f"the generated inputs, of which {largest!r} is the largest"):
            refuse_oversize(sum(totals.values()), max_bytes)


def _draw_input(spec: TensorSpec, sizes: StepSizes, step: int, previous: Any) -> Any:
    """Draws an input's value for one step. It differs from the `previous` one if it can."""
    rng = seeded_rng("input", spec.name, step)

    def tensor() -> Array | dict[Any, Any]:
        if "map" in spec.containers:
            return draw_map(spec.elem_type, spec.domain, rng)
        values = draw(spec.elem_type, sizes.shapes[spec.name], spec.domain, rng, sizes.shapes)
        if spec.elem_type == TensorProto.BOOL and spec.domain is None and values.size:
            values.flat[0] = step % 2 == 0  # so that an If takes both branches
        return values

    def nested(depth: int) -> Any:
        return [nested(depth - 1) for _ in range(_SEQUENCE_LENGTH)] if depth else tensor()

    with blaming(f"input {spec.name!r}"):
        if {"sequence", "map"} & set(spec.containers):
            return nested(spec.containers.count("sequence"))
        # A small domain can give the last step's values again, which would hide a stale output.
        for _ in range(_REDRAWS):
            values = nested(0)
            is_repeat = previous is not None and np.array_equal(values, previous)
            if not is_repeat or isinstance(spec.domain, Fixed):
                break
        return values
