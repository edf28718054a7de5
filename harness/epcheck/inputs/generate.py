"""Generates valid, seeded inputs for a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.inputs.given import UserInput, apply_user_inputs
from epcheck.inputs.sizes import StepSizes, plan
from epcheck.loading import limits
from epcheck.model.domains import Fixed
from epcheck.model.random_values import Array, array_bytes, draw, refuse_oversize, seeded_rng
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
) -> tuple[Step, ...]:
    """Generates one step for each size in `dims`, or default steps if the model has none of them.

    Inputs that are `given` in full are the same at every step, and fix the other inputs' sizes.
    `origin` says where `dims` came from, for messages.
    """
    with blaming(model.name):
        for name, dim_sizes in {**model.default_dims, **dims}.items():
            with blaming(f"dimension {name!r}"):
                limits.check_sizes(dim_sizes)
        model, data = apply_user_inputs(model, given or {}, dims)
        shapes = {name: v.shape for name, v in data.items() if isinstance(v, np.ndarray)}
        step_sizes = plan(model, dims, shapes, origin)
        drawn = [spec for spec in model.inputs if spec.name not in data]
        if data and not drawn:  # all steps would be the same
            del step_sizes[1:]
        _check_total_bytes(drawn, step_sizes)
        for distinct_dims in dict.fromkeys(tuple(sizes.dims.items()) for sizes in step_sizes):
            limits.check_computed(model.computed, dict(distinct_dims))
        steps = []
        feeds = dict(data)
        for index, sizes in enumerate(step_sizes):
            for spec in drawn:
                feeds[spec.name] = _draw_input(spec, sizes, index, previous=feeds.get(spec.name))
            steps.append(Step({spec.name: feeds[spec.name] for spec in model.inputs}, sizes.dims))
    return tuple(steps)


def _check_total_bytes(specs: Sequence[TensorSpec], step_sizes: Sequence[StepSizes]) -> None:
    """Refuses inputs that can't be generated, or that would take over `MAX_BYTES`."""
    totals = {}
    for spec in specs:
        with blaming(f"input {spec.name!r}"):
            for container in spec.containers:
                if container not in ("sequence", "optional"):
                    raise InputError(f"can't generate {container} values; give --input a .pb file")
            copies = _SEQUENCE_LENGTH ** spec.containers.count("sequence")
            shapes = (sizes.shapes[spec.name] for sizes in step_sizes)
            totals[spec.name] = copies * sum(array_bytes(spec.elem_type, shape) for shape in shapes)
    if totals:
        largest = max(totals, key=totals.__getitem__)
        with blaming(f"the generated inputs, of which {largest!r} is the largest"):
            refuse_oversize(sum(totals.values()), MAX_BYTES)


def _draw_input(spec: TensorSpec, sizes: StepSizes, step: int, previous: Any) -> Any:
    """Draws an input's value for one step. It differs from the `previous` one if it can."""
    rng = seeded_rng("input", spec.name, step)

    def tensor() -> Array:
        values = draw(spec.elem_type, sizes.shapes[spec.name], spec.domain, rng, sizes.shapes)
        if spec.elem_type == TensorProto.BOOL and spec.domain is None and values.size:
            values.flat[0] = step % 2 == 0  # so that an If takes both branches
        return values

    def nested(depth: int) -> Any:
        return [nested(depth - 1) for _ in range(_SEQUENCE_LENGTH)] if depth else tensor()

    with blaming(f"input {spec.name!r}"):
        if "sequence" in spec.containers:
            return nested(spec.containers.count("sequence"))
        # A small domain can give the last step's values again, which would hide a stale output.
        for _ in range(_REDRAWS):
            values = tensor()
            is_repeat = previous is not None and np.array_equal(values, previous)
            if not is_repeat or isinstance(spec.domain, Fixed):
                break
        return values
