"""Chooses the run in which to measure peak memory, from the sizes that its outputs will have.

The sizes must be known beforehand: after a large run, an arena has spare memory that hides a copy.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from epcheck.checks.outputs import fill_patterns
from epcheck.errors import InputError
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Model, Step

OutputTypes = dict[str, tuple[str, tuple[int, ...]]]
"""The dtype and shape of each output."""

_LEAST_BYTES = 16 << 20
"""A copy of smaller outputs can't be told from a first run's other allocations."""
_LARGEST_EARLIER_SHARE = 0.125
"""How large an earlier run's outputs may be, beside those of the measured run."""


def first_measurable_step(model: Model, steps: Sequence[Step]) -> tuple[int, OutputTypes] | None:
    """The index and outputs of the first step that can be measured, by the declared shapes."""
    largest_earlier = 0
    for index, step in enumerate(steps):
        outputs = _declared_outputs(model, step)
        if outputs is None:
            return None
        size = _total_bytes(outputs)
        if size >= _LEAST_BYTES and largest_earlier <= _LARGEST_EARLIER_SHARE * size:
            return index, outputs
        largest_earlier = max(largest_earlier, size)
    return None


def steps_to_measure_last(
    model: Model, steps: Sequence[Step], cpu: TargetWorker, timeouts: Timeouts
) -> tuple[list[Step], OutputTypes]:
    """The steps to run so that the last one can be measured, and that step's outputs.

    Of the earlier steps, only those are kept that are too small to leave room for a copy.
    """
    by_step = [
        _declared_outputs(model, step) or _outputs_on_cpu(model, step, cpu, timeouts)
        for step in steps
    ]
    size = _total_bytes(by_step[-1])
    if size < _LEAST_BYTES:
        raise InputError(
            f"{model.name}: a copy can be seen in outputs of {_LEAST_BYTES >> 20} MiB or more, "
            f"and these have {size} bytes"
        )
    warm_up = [
        step
        for step, outputs in zip(steps, by_step, strict=True)
        if _total_bytes(outputs) <= _LARGEST_EARLIER_SHARE * size
    ]
    return [*warm_up, steps[-1]], by_step[-1]


def _outputs_on_cpu(model: Model, step: Step, cpu: TargetWorker, timeouts: Timeouts) -> OutputTypes:
    """Finds the outputs' types and shapes by running the step on the CPU provider."""
    record = cpu.run_session(str(model.path), [step.feeds], {}, timeouts)
    if record.failure:
        raise InputError(f"{model.name}: its outputs' sizes are unknown: {record.failure.message}")
    return {
        name: (value.dtype.name, value.shape)
        for name, value in record.runs[0].outputs.items()
        if fill_patterns.can_be_bound(value) and _is_plain_numpy(value.dtype)
    }


def _declared_outputs(model: Model, step: Step) -> OutputTypes | None:
    """The outputs' declared types and shapes at the step's sizes. None if one isn't known."""
    sizes = dict(step.dims)
    for spec in model.inputs:
        shape = getattr(step.feeds.get(spec.name), "shape", ())
        pairs = zip(spec.shape or (), shape, strict=False)
        sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
    outputs: OutputTypes = {}
    for spec in model.outputs:
        if spec.containers or spec.shape is None or not spec.elem_type:
            return None
        dtype = onnx.helper.tensor_dtype_to_np_dtype(spec.elem_type)
        shape = tuple(dim if isinstance(dim, int) else sizes.get(dim or "") for dim in spec.shape)
        if None in shape or not _is_plain_numpy(dtype):
            return None
        outputs[spec.name] = dtype.name, shape
    return outputs


def _is_plain_numpy(dtype: np.dtype[np.generic]) -> bool:
    """True for numpy's own floats, integers and booleans, and false for a type of ml_dtypes."""
    return dtype.kind in "fiub" and dtype.isbuiltin == 1


def _total_bytes(outputs: OutputTypes) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for dtype, shape in outputs.values())
