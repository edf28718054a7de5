"""Makes records of faulty providers, by changing a shipped model's weights or its outputs.

Tests and benchmarks use them to see whether the parity check catches each fault.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx

from epcheck.model.types import Model, Step
from epcheck.oracle.float_types import Array
from epcheck.records.observations import SessionRecord
from epcheck.run_context import RunContext

MODELS = ("mlp", "convnet", "transformer", "decoder_step", "detector", "control_scan")


def on_cpu(run_context: RunContext, model: str | bytes, steps: Sequence[Step]) -> SessionRecord:
    """Records a session of the CPU provider, on a model's path or its bytes."""
    feeds = [step.feeds for step in steps]
    return run_context.cpu.run_session(model, feeds, {}, run_context.settings.timeouts)


def faults(
    run_context: RunContext, model: Model, steps: Sequence[Step]
) -> Iterator[tuple[str, SessionRecord]]:
    """Yields each fault's name and record. The first two steps must have equal shapes."""
    healthy = on_cpu(run_context, str(model.path), steps)
    yield "one wrong element", with_one_error(healthy, 1e-2, seed=0)
    swapped = with_changed_output(healthy, lambda y: y.swapaxes(0, -1).reshape(y.shape))
    yield "a swapped axis", swapped
    stale = replace(healthy.runs[1], outputs=healthy.runs[0].outputs)
    yield "stale output", replace(healthy, runs=(healthy.runs[0], stale, *healthy.runs[2:]))
    in_half = _with_changed_weights(model, lambda _, w: w.astype(np.float16).astype(w.dtype))
    yield "float16 under an fp32 label", on_cpu(run_context, in_half, steps)
    if model.name == "mlp":
        missing_a_term = _with_changed_weights(model, _without_the_last_term)
        yield "a dropped term of 768", on_cpu(run_context, missing_a_term, steps)


def with_one_error(record: SessionRecord, size: float, seed: int) -> SessionRecord:
    """Adds an error to one random element. `size` is a share of the output's root mean square."""

    def plant(y: Array) -> Array:
        y = y.copy()
        y.flat[np.random.default_rng(seed).integers(y.size)] += size * np.sqrt(np.mean(y * y))
        return y

    return with_changed_output(record, plant)


def with_changed_output(record: SessionRecord, change: Callable[[Array], Array]) -> SessionRecord:
    """Changes the first float output of the first run."""
    outputs = record.runs[0].outputs
    name = next(name for name, y in outputs.items() if y.dtype == np.float32)
    first = replace(record.runs[0], outputs=outputs | {name: change(outputs[name])})
    return replace(record, runs=(first, *record.runs[1:]))


def _without_the_last_term(name: str, weight: Array) -> Array:
    """Zeroes the last row of the weight `w2` of `mlp`, as a loop that stops early would."""
    return np.vstack([weight[:-1], 0 * weight[-1:]]) if name == "w2" else weight


def _with_changed_weights(model: Model, change: Callable[[str, Array], Array]) -> bytes:
    proto = onnx.load(model.path)
    for tensor in proto.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            changed = change(tensor.name, onnx.numpy_helper.to_array(tensor))
            tensor.CopyFrom(onnx.numpy_helper.from_array(changed, tensor.name))
    return bytes(proto.SerializeToString())
