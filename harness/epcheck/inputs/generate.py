"""Generates valid, seeded inputs for a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.inputs.fit_input import bind
from epcheck.inputs.given import UserInput
from epcheck.inputs.sizes import StepSizes, plan
from epcheck.loading import limits
from epcheck.model.domains import Fixed
from epcheck.model.random_values import Array, byte_size, draw, refuse_oversize, seeded
from epcheck.model.types import Model, Step, TensorSpec

MAX_BYTES = 4 * 2**30
"""For the inputs of all the steps together, as they are held at once."""

_SEQUENCE_LENGTH = 3
_REDRAWS = 16


def generate(
    model: Model,
    dims: Mapping[str, Sequence[int]],
    given: Mapping[str, UserInput] | None = None,
    origin: str = "--dim",
) -> tuple[Step, ...]:
    """One step for each size in `dims`, or a default sequence if the model has none of them.

    Inputs that are `given` in full are the same at every step, and settle the others' sizes.
    """
    with blaming(model.name):
        for name, sizes in {**model.default_dims, **dims}.items():
            with blaming(f"dimension {name!r}"):
                limits.check_sizes(sizes)
        model, data = bind(model, given or {}, dims)
        shapes = {name: v.shape for name, v in data.items() if isinstance(v, np.ndarray)}
        sizings = plan(model, dims, shapes, origin)
        drawn = [spec for spec in model.inputs if spec.name not in data]
        if data and not drawn:
            del sizings[1:]
        _check_size(drawn, sizings)
        for sizing in {tuple(each.dims.items()): each for each in sizings}.values():
            limits.check_computed(model.computed, sizing.dims)
        steps: list[Step] = []
        for index, sizing in enumerate(sizings):
            before = steps[-1].feeds if steps else {}
            feeds = {s.name: _feed(s, sizing, index, before.get(s.name)) for s in drawn} | data
            steps.append(Step({s.name: feeds[s.name] for s in model.inputs}, sizing.dims))
    return tuple(steps)


def _check_size(specs: Sequence[TensorSpec], sizings: Sequence[StepSizes]) -> None:
    sizes = {}
    for spec in specs:
        with blaming(f"input {spec.name!r}"):
            for container in spec.containers:
                if container not in ("sequence", "optional"):
                    raise InputError(f"can't generate {container} values; give --input a .pb file")
            copies = _SEQUENCE_LENGTH ** spec.containers.count("sequence")
            shapes = (sizing.shapes[spec.name] for sizing in sizings)
            sizes[spec.name] = copies * sum(byte_size(spec.elem_type, shape) for shape in shapes)
    if sizes:
        largest = max(sizes, key=sizes.__getitem__)
        with blaming(f"the generated inputs, of which {largest!r} is the largest"):
            refuse_oversize(sum(sizes.values()), MAX_BYTES)


def _feed(spec: TensorSpec, sizing: StepSizes, step: int, before: Any) -> Any:
    rng = seeded("input", spec.name, step)

    def tensor() -> Array:
        values = draw(spec.elem_type, sizing.shapes[spec.name], spec.domain, rng, sizing.shapes)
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
            if (
                before is None
                or isinstance(spec.domain, Fixed)
                or not np.array_equal(values, before)
            ):
                break
        return values
