"""Runs a decoder's steps again with each `past` and its `present` bound to one full-size buffer.

That is how onnxruntime-genai runs GroupQueryAttention, and providers have other code for it. Each
run starts from the same past as the plain one, so the same right answer applies.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext
from epcheck.checks.parity.judge import compare_outputs, has_same_bits
from epcheck.checks.parity.metrics import ParityMetrics
from epcheck.execution.executor import CachedRecord
from epcheck.execution.record_builder import RecordBuilder
from epcheck.inputs.decoder_sizes import capacity_for
from epcheck.loading.find_caches import GQA
from epcheck.model.types import Model, Step
from epcheck.processes.worker import request
from epcheck.records.bindings import BindingRequest, Memory
from epcheck.records.messages import CPU
from epcheck.records.observations import CallRecord, SessionRecord
from epcheck.records.results import Verdict

__tracebackhide__ = True

_STALE = 7
"""Fills the unused slots. It changes the result if it is read, but not if it is weighted by 0."""


def check_shared_buffers(context: CheckContext, cached: CachedRecord, excused: int | None) -> str:
    """Ends the test if the model is wrong with shared buffers. Returns a remark if it was run so.

    `cached` is the plain session, in which no output was wrong, but perhaps in the run `excused`.
    """
    model, steps, plain = cached.model, cached.steps, cached.record
    if not _can_share(model, steps, plain):
        return ""
    memory: Memory = "device" if "device_memory" in context.info.offers else "host"
    runs = _SharedBufferRuns(model, steps, plain, memory)
    record = context.executor.observe(model, steps, "run", script=runs)
    if record.failure:
        verdict = verdicts.of_failure(record, record.failure)
    elif runs.overrun:
        verdict = Verdict("fail", f"it wrote outside the buffer of {runs.overrun!r}", "invariant")
    elif all(map(_has_same_outputs, runs.calls, plain.runs)):
        verdict = Verdict("pass")
    else:
        shared = replace(cached, record=plain.but(runs=tuple(runs.calls)))
        verdict = compare_except(context, shared, excused)
    how = f"with past and present in one {memory} buffer"
    if record.failure and verdict.status != "fail":
        return f"not run {how}: {verdict.message}"
    context.pending.metrics |= ParityMetrics(shared_buffers=memory).as_dict()
    if verdict.status == "fail":
        text = f"{how}, {verdict.message}\nblame: provider: it doesn't fail with separate buffers"
        context.blame_next_verdict_on(None, "run")
        context.add(replace(verdict, message=text, blame="provider"))
    return f"also run {how}"


def compare_except(context: CheckContext, cached: CachedRecord, excused: int | None) -> Verdict:
    """The parity of all of a session's runs, but for the one with the index `excused`."""
    kept = [index for index in range(len(cached.steps)) if index != excused]
    answer = context.answer(cached.model, cached.steps)
    return compare_outputs(
        cached.record.but(runs=tuple(cached.record.runs[index] for index in kept)),
        [cached.steps[index] for index in kept],
        tuple(answer[index] for index in kept),
        context.precision,
        context.settings.override_for(cached.model.name, context.name),
    )


def _has_same_outputs(shared: CallRecord, plain: CallRecord) -> bool:
    return all(has_same_bits(shared.outputs[name], value) for name, value in plain.outputs.items())


def _can_share(model: Model, steps: Sequence[Step], plain: SessionRecord) -> bool:
    """True for a decoder's loop, if its caches can be full-size and the provider updates them."""
    decoder = model.decoder
    if not (decoder and decoder.shares_buffers and all(step.tokens for step in steps)):
        return False
    dynamic = {spec.name for spec in model.inputs if spec.is_dynamic}
    if any(cache.kind == "growing" and cache.past not in dynamic for cache in decoder.caches):
        return False
    left_to_cpu = plain.placement is None or GQA in plain.placement.ops.get(CPU, ())
    return plain.provider == CPU or not (left_to_cpu or plain.fell_back)


class _SharedBufferRuns:
    """The `script` for `Executor.observe`. `calls` gets the outputs, shaped like the plain ones."""

    def __init__(
        self, model: Model, steps: Sequence[Step], plain: SessionRecord, memory: Memory
    ) -> None:
        assert model.decoder is not None
        self._steps, self._plain, self._memory = steps, plain, memory
        caches = [cache for cache in model.decoder.caches if cache.kind in ("growing", "fixed")]
        self._shared = {cache.past: cache.present or "" for cache in caches}
        self._growing = {cache.past for cache in caches if cache.kind == "growing"}
        longest = max(step.tokens.total for step in steps if step.tokens)
        self._capacity = capacity_for(model.decoder, longest)
        self.calls: list[CallRecord] = []
        self.overrun: str | None = None

    def __call__(self, session: RecordBuilder) -> None:
        self.calls = []  # finding a profile can take more than one session
        for index, (step, plain) in enumerate(zip(self._steps, self._plain.runs, strict=True)):
            fills = {
                out: self._buffer(past, step.feeds[past]) for past, out in self._shared.items()
            }
            feeds = {**step.feeds, **dict.fromkeys(self._shared)}
            allocated = tuple(name for name in plain.outputs if name not in fills)
            binding = BindingRequest(feeds, fills, self._memory, allocated, shared=self._shared)
            run = session.ask(request("worker.bindings.run", binding), index, may_build=True).value
            self.overrun = self.overrun or next(iter(run.overruns), None)
            in_use = {n: run.contents[n][:, :, : plain.outputs[n].shape[2]] for n in fills}
            self.calls.append(CallRecord(0.0, outputs=run.contents | in_use))
        session.ask(request("worker.bindings.release"), len(self._steps) - 1)

    def _buffer(self, name: str, past: Any) -> Any:
        """The contents of a cache's buffer before a run: the past, and then unused slots."""
        unused = self._capacity - past.shape[2] if name in self._growing else 0
        return np.pad(past, ((0, 0), (0, 0), (0, unused), (0, 0)), constant_values=_STALE)
