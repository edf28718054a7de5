"""Runs a suite's case again with its rows repeated, up to billions of elements.

The case has passed at its own small size, so the provider takes it and one period of the right
answer is known. `worker.repetition` makes the large inputs and checks the outputs.
"""

from __future__ import annotations

import contextlib
import re
import sys
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from epcheck.checks import operator_placement, verdicts
from epcheck.checks.context import CheckContext
from epcheck.checks.parity.metrics import ParityMetrics
from epcheck.checks.session_failures import says_out_of_memory
from epcheck.execution.executor import CachedRecord
from epcheck.execution.record_builder import RecordBuilder
from epcheck.model.files import store_model
from epcheck.model.types import Model, Repetition
from epcheck.oracle.expected import ExpectedOutput
from epcheck.oracle.float_types import Array, magnitude
from epcheck.processes import device_lock, memory
from epcheck.processes.worker import request
from epcheck.records import symptoms
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.overrides import Override
from epcheck.records.results import Verdict

_WORKER_BYTES = 512 << 20
"""What a worker needs beside the tensors."""
_LOCKED_FROM_BYTES = 1 << 30
"""Cases that need this much memory take turns, among all runs on the machine."""
_TIMEOUT_FACTOR = 5
_OVER_A_LIMIT = re.compile(
    r"(?i)exceeds? (the )?(max|limit)|larger than the max|too (large|big)|integer overflow"
    r"|narrowing.error|too many storage buffers"
)


def narrowest_taken(context: CheckContext, model: Model) -> Model:
    """The case in the first of its narrower types that the provider takes, or else as it is."""
    for narrower in model.in_narrower_types:
        # The CPU provider would compute on float32 copies, which take even more memory.
        if context.provider == CPU and narrower.inputs[0].elem_type == onnx.TensorProto.FLOAT16:
            continue
        record = context.executor.observe(context.fit(narrower), narrower.stored, "load")
        if not record.failure and _takes_subject(narrower, record):
            return narrower
    return model


def run_repeated(context: CheckContext, small: CachedRecord, passed: Verdict) -> Verdict:
    """The verdict on the case at its full size. `passed` is that on the `small` session."""
    repetition, (step,) = small.model.repetition, small.steps
    assert repetition is not None
    inputs, outputs = step.feeds.values(), small.record.runs[0].outputs.values()
    repeated = [x for x in (*inputs, *outputs) if repetition.applies_to(x.shape)]
    largest = max(repeated, key=np.size)
    size = f"with {repetition.times * largest.size:,} elements of {largest.dtype}"
    if sys.platform != "linux":
        return Verdict("not_run", f"a run {size} needs Linux")
    # The inputs take no memory of their own. But a device's copies may be in the host's memory.
    held = [x for x in outputs if repetition.applies_to(x.shape)]
    held += repeated if context.worker.provider.device_memory else []
    needed = _WORKER_BYTES + repetition.times * sum(x.nbytes for x in held)
    is_huge = repetition.times * largest.nbytes >= _LOCKED_FROM_BYTES
    with device_lock.holding(["memory"]) if is_huge else contextlib.nullcontext():
        limit, free = memory.worker_limit(), memory.available()
        if needed > min(limit, free):
            return Verdict(
                "not_run",
                f"a run {size} needs {memory.in_gib(needed)} of memory; {memory.in_gib(free)} is "
                f"free, and a worker may hold {memory.in_gib(limit)} ({memory.VARIABLE})",
            )
        verdict = _run(context, small, repetition, passed)
    if verdict.status == "pass":
        return verdicts.with_remark(verdict, f"right {size} too")
    return verdicts.with_remark(verdict, f"that is {size}; a few rows pass")


def _run(
    context: CheckContext, small: CachedRecord, repetition: Repetition, passed: Verdict
) -> Verdict:
    """Creates the large session, and runs it if the provider takes the operator at that size."""
    model, (step,) = _enlarged(context, small.model, repetition), small.steps
    (expected,), known = context.answer(small.model, small.steps), small.record.runs[0].outputs
    override = context.settings.override_for(model.name, context.name)
    allowed = {name: (*_bounds(each, override), known[name]) for name, each in expected.items()}
    wrong: dict[str, Any] = {}

    def script(builder: RecordBuilder) -> None:
        placed = context.worker.placement_record(builder.record.placement)
        if _takes_subject(model, placed):
            message = request("worker.repetition.run", dict(step.feeds), *repetition, allowed)
            wrong.update(builder.ask(message, 0, may_build=True).value or {})

    timeouts = context.settings.timeouts
    longer = replace(timeouts, run=_TIMEOUT_FACTOR * timeouts.run)
    executor = context.executor.with_worker(context.worker, longer)
    record = executor.observe(model, small.steps, "run", script=script)
    context.add_operator_metrics("parity", CachedRecord(model, small.steps, record, ()))
    if record.failure:
        return verdict_on_large_failure(record, record.failure)
    verdict = _mismatch(wrong, expected[wrong["output"]]) if wrong else passed
    return verdicts.unless_provider_ran(record, verdict)


def _takes_subject(model: Model, record: SessionRecord) -> bool:
    if record.placement is None or record.fell_back:
        return False
    return operator_placement.why_subject_is_untested(model, record) is None


def _enlarged(context: CheckContext, model: Model, repetition: Repetition) -> Model:
    """The model with inputs of the full size. They stay static, as some providers need that."""
    proto = onnx.load(model.path)
    for value in proto.graph.input:
        dims = value.type.tensor_type.shape.dim
        if repetition.applies_to([dim.dim_value for dim in dims]):
            dims[0].dim_value *= repetition.times
    path, digest = store_model(proto.SerializeToString(), context.run.scratch)
    return replace(model, path=path, digest=digest)


def _bounds(expected: ExpectedOutput, override: Override | None) -> tuple[Array, Array]:
    """The lowest and the highest right value of each element."""
    expected = expected.fast or expected  # the size may change a convolution's algorithm
    value = expected.value.astype(float)
    allowed = 0.0 if expected.allowed is None else expected.allowed
    if override:
        allowed = allowed + override.atol + override.rtol * magnitude(value)
    with np.errstate(invalid="ignore"):
        return value - allowed, value + allowed


def verdict_on_large_failure(record: SessionRecord, failure: WorkerFailure) -> Verdict:
    """The verdict on a failed session. A provider may say that the tensors are too large for it."""
    text = verdicts.error_text(failure)
    if says_out_of_memory(failure.message):
        return Verdict("not_run", text)
    if failure.kind == "error" and _OVER_A_LIMIT.search(failure.message):
        return Verdict("unsupported", text)
    return verdicts.of_failure(record, failure)


def _mismatch(wrong: dict[str, Any], expected: ExpectedOutput) -> Verdict:
    """The failure for a difference that `worker.repetition` has found."""
    name = wrong["output"]
    if shapes := wrong.get("shapes"):
        text = f"shape {shapes[0]}, wanted {shapes[1]}"
        metrics = ParityMetrics(symptom=symptoms.FORM, shapes=shapes)
        metrics.wrong_outputs = {name: {"wrong_form": 1}}
    else:
        right = expected.value.item(wrong["index"] % expected.value.size)
        text = (
            f"{wrong['elements']:,} elements differ; at the flat index {wrong['index']:,} "
            f"got {wrong['value']:.9g}, wanted {right:.9g}"
        )
        metrics = ParityMetrics(symptom=symptoms.VALUES)
        metrics.wrong_outputs = {name: {"elements": wrong["elements"]}}
    metrics.output, metrics.step = name, 0
    return Verdict("fail", f"output {name!r}: {text}", "mismatch", "unknown", metrics.as_dict())
