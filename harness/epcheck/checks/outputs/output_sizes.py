"""The sizes of a model's outputs, ahead of its run. After one, an arena has memory to spare."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from epcheck.checks.outputs import fill_patterns
from epcheck.errors import InputError
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Model, Step

Forms = dict[str, tuple[str, tuple[int, ...]]]
"""The dtype and shape of each output."""

_LEAST_BYTES = 16 << 20
"""Smaller outputs are lost among a first run's other allocations."""
_MOST_LEFT_OVER = 0.125


def first_large(model: Model, steps: Sequence[Step]) -> tuple[int, Forms] | None:
    """The first step that can be measured, by the shapes that the model declares."""
    earlier = 0
    for index, step in enumerate(steps):
        forms = _declared(model, step)
        if forms is None:
            return None
        if _bytes(forms) >= _LEAST_BYTES and earlier <= _MOST_LEFT_OVER * _bytes(forms):
            return index, forms
        earlier = max(earlier, _bytes(forms))
    return None


def measurable(
    model: Model, steps: Sequence[Step], cpu: TargetWorker, timeouts: Timeouts
) -> tuple[list[Step], Forms]:
    """The last step with its outputs, after those that warm up and leave no room for a copy."""
    forms = [_declared(model, step) or _computed(model, step, cpu, timeouts) for step in steps]
    size = _bytes(forms[-1])
    if size < _LEAST_BYTES:
        raise InputError(
            f"{model.name}: a copy can be seen in outputs of {_LEAST_BYTES >> 20} MiB or more, "
            f"and these have {size} bytes"
        )
    pairs = zip(steps, forms, strict=True)
    small = [step for step, each in pairs if _bytes(each) <= _MOST_LEFT_OVER * size]
    return [*small, steps[-1]], forms[-1]


def _computed(model: Model, step: Step, cpu: TargetWorker, timeouts: Timeouts) -> Forms:
    record = cpu.run_session(str(model.path), [step.feeds], {}, timeouts)
    if record.failure:
        raise InputError(f"{model.name}: its outputs' sizes are unknown: {record.failure.message}")
    return {
        name: (value.dtype.name, value.shape)
        for name, value in record.runs[0].outputs.items()
        if fill_patterns.can_be_bound(value) and _is_numpys(value.dtype)
    }


def _declared(model: Model, step: Step) -> Forms | None:
    sizes = dict(step.dims)
    for spec in model.inputs:
        shape = getattr(step.feeds.get(spec.name), "shape", ())
        pairs = zip(spec.shape or (), shape, strict=False)
        sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
    forms: Forms = {}
    for spec in model.outputs:
        if spec.containers or spec.shape is None or not spec.elem_type:
            return None
        dtype = onnx.helper.tensor_dtype_to_np_dtype(spec.elem_type)
        shape = tuple(dim if isinstance(dim, int) else sizes.get(dim or "") for dim in spec.shape)
        if None in shape or not _is_numpys(dtype):
            return None
        forms[spec.name] = dtype.name, shape
    return forms


def _is_numpys(dtype: np.dtype[np.generic]) -> bool:
    return dtype.kind in "fiub" and dtype.isbuiltin == 1


def _bytes(forms: Forms) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for dtype, shape in forms.values())
