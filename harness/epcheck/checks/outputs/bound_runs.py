"""Runs each step of a session twice over: plainly, and with the caller's buffers bound to it.

A *plain* run lets ONNX Runtime allocate the outputs. A *bound* run goes through IOBinding, into
buffers that are filled beforehand, so that an element which was never written can be told apart.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.checks.outputs import fill_patterns
from epcheck.checks.outputs.fill_patterns import Array
from epcheck.checks.outputs.output_sizes import OutputTypes
from epcheck.errors import InputError
from epcheck.execution.record_builder import RecordBuilder
from epcheck.model.types import Model, Step
from epcheck.processes.worker import request
from epcheck.records.bindings import BindingRequest, BoundRun, Memory, PeakMemory
from epcheck.records.gpu import DeviceMeter

_MAX_OUTPUTS_WITH_WRONG_BUFFERS = 3
# Every step is run with the first two fills of `fill_patterns.fill`. Later fills are random.
_FIXED_FILLS = 2
# An element counts as unwritten once it has kept this many bits of random fills, beyond chance.
_BITS_OF_PROOF = 64
# A refusal may deadlock a session. A run after one gets this long, or this many plain runs' time.
_TIMEOUT_SECONDS, _TIMEOUT_RUNS = 10.0, 50


@dataclass(frozen=True)
class BindingPlan:
    """Which bound runs to make."""

    memories: tuple[Memory, ...]
    only: tuple[str, ...] | None = None
    """The outputs that get a buffer, or None for all. ONNX Runtime allocates the others."""
    measured: tuple[int, OutputTypes] | None = None
    """The index and outputs of the step whose peak memory is measured, in a run of its own."""
    wrong_buffers: bool = False
    """True to end with buffers that don't fit, which the provider should refuse."""
    cache: Mapping[str, str] = field(default_factory=dict)
    """In a decode loop: each input that takes an output of the step before, with that output."""
    in_place: bool = False
    """True if such an input and its output share one buffer."""
    skipped: frozenset[int] = frozenset()
    """The indices of the steps to leave out."""


@dataclass(frozen=True)
class BoundStep:
    """What the bound runs of one step did with buffers that fit."""

    step: int
    memory: Memory
    runs: tuple[BoundRun, ...]
    """Their `contents` are only the outputs that differ from the plain run's."""
    unwritten: dict[str, Array]
    """By output, a mask of the elements that kept every fill."""
    bound_outputs: tuple[str, ...]
    after_refusals: bool = False


@dataclass(frozen=True)
class WrongBufferRun:
    """One run with a buffer that doesn't fit its output."""

    step: int
    memory: Memory
    output: str
    description: str
    run: BoundRun
    written: int
    """The number of the buffer's elements that changed."""


class BoundRuns:
    """The `script` for `Executor.observe` that carries out a plan, and keeps what happened."""

    def __init__(
        self,
        plan: BindingPlan,
        model: Model,
        steps: Sequence[Step],
        meter: DeviceMeter | None = None,
    ) -> None:
        self._meter = meter
        self.plan = plan
        self._given_steps = steps
        self._declared = {spec.name: spec.shape for spec in model.outputs if not spec.containers}
        self._reset()

    def _reset(self) -> None:
        self.steps = list(self._given_steps)
        """The steps as they were run: in a decode loop, with the cache of the step before."""
        self.plain_outputs: dict[int, list[dict[str, Any]]] = {}
        """By step: those of one plain run, and of a second where a bound run differed from it."""
        self.bound_steps: list[BoundStep] = []
        self.wrong_buffer_runs: list[WrongBufferRun] = []
        self.peak: PeakMemory | None = None
        self.measuring_log = ""
        self.activity: str | None = None
        """What is being done, for the message if the session fails. None in a plain run."""

    def __call__(self, session: RecordBuilder) -> None:
        self._reset()  # finding a profile can take more than one session
        self._session = session
        plan = self.plan
        last_outputs = None
        for index in range(len(self.steps)):
            if index in plan.skipped:
                continue
            if plan.measured and plan.measured[0] == index:
                self._measure(*plan.measured)
                if plan.only == ():
                    break  # nothing is to be compared
            if last_outputs is not None:
                self._feed_cache(index, last_outputs)
            self._run_plain(index)
            if self._outputs_to_bind(index):
                by_memory = [self._run_bound(index, memory) for memory in plan.memories]
                last_outputs = by_memory[0] if plan.cache else None
        last = len(self.steps) - 1
        if plan.wrong_buffers and self._outputs_to_bind(last):
            for memory in plan.memories:
                self._run_wrong_buffers(last, memory)
                self._run_bound(last, memory, after_refusals=True)
        self.activity = "while the buffers were freed"
        session.ask(request("worker.bindings.release"), last)
        self.activity = None

    def _measure(self, index: int, outputs: OutputTypes) -> None:
        """Measures the peak memory of one bound run."""
        memory = self.plan.memories[-1]
        feeds = dict(self.steps[index].feeds)
        self.activity = f"with outputs bound to {memory} memory"
        message = request("worker.bindings.measure", feeds, outputs, memory, self._meter)
        response = self._session.ask(message, index, may_build=True)
        self.peak, self.measuring_log = response.value, response.log

    def _feed_cache(self, index: int, last_outputs: dict[str, Any]) -> None:
        """Replaces the step's cache inputs with the outputs of the step before."""
        step = self.steps[index]
        for past, present in self.plan.cache.items():
            got, expected = list(last_outputs[present].shape), list(step.feeds[past].shape)
            if got != expected and self._session.record.dry:
                return  # a dry driver's kernels compute no shapes
            if got != expected:
                raise InputError(
                    f"run {index - 1} gives {present!r} the shape {got}, but the sizes of run "
                    f"{index} give {past!r} the shape {expected}"
                )
        cache = {past: last_outputs[present] for past, present in self.plan.cache.items()}
        self.steps[index] = Step({**step.feeds, **cache}, step.dims)

    def _run_plain(self, index: int) -> None:
        self.activity = None
        started = time.monotonic()
        self._session.run(index, self.steps[index].feeds)
        self._timeout = max(_TIMEOUT_SECONDS, _TIMEOUT_RUNS * (time.monotonic() - started))
        self.plain_outputs.setdefault(index, []).append(self._session.record.runs[-1].outputs)

    def _bindable_outputs(self, index: int) -> dict[str, Array]:
        """The plain run's outputs that a buffer could hold."""
        return {
            name: value
            for name, value in self.plain_outputs[index][0].items()
            if name in self._declared and fill_patterns.can_be_bound(value)
        }

    def _outputs_to_bind(self, index: int) -> dict[str, Array]:
        """The plain run's outputs that get a buffer under the plan."""
        only = self.plan.only
        if only == ():  # then the step may have had no plain run
            return {}
        bindable = self._bindable_outputs(index)
        return {name: value for name, value in bindable.items() if only is None or name in only}

    def _binding(self, index: int, memory: Memory, fills: dict[str, Array]) -> BindingRequest:
        allocated = tuple(name for name in self._bindable_outputs(index) if name not in fills)
        return BindingRequest(dict(self.steps[index].feeds), fills, memory, allocated)

    def _send(self, index: int, binding: BindingRequest) -> BoundRun:
        message = request("worker.bindings.run", binding)
        limit = round(self._timeout) if self.wrong_buffer_runs else None
        run: BoundRun = self._session.ask(message, index, limit=limit).value
        return run

    def _run_bound(
        self, index: int, memory: Memory, after_refusals: bool = False
    ) -> dict[str, Any]:
        """Runs a step on buffers that fit, with two fills or more. Returns their last contents."""
        self.activity = f"with outputs bound to {memory} memory"
        if after_refusals:
            self.activity += ", after wrong buffers were refused"
        plain, bound = self.plain_outputs[index][0], self._outputs_to_bind(index)
        cache, feeds = dict(self.plan.cache), self.steps[index].feeds
        # An output that shares its input's buffer starts with that input, and not with a fill.
        shared = {cache[past]: feeds[past] for past in cache} if self.plan.in_place else {}
        unwritten = {name: np.ones(bound[name].shape, bool) for name in bound if name not in shared}
        runs: list[BoundRun] = []
        while len(runs) < _FIXED_FILLS or _needs_another_fill(unwritten, bound, len(runs)):
            fills = {name: fill_patterns.fill(value, len(runs)) for name, value in bound.items()}
            binding = self._binding(index, memory, fills | shared)
            if shared:
                binding = replace(binding, shared=cache)
            elif cache:
                was_fed = self.steps[index] is not self._given_steps[index]
                binding = replace(binding, slot=index % 2, carried=cache if was_fed else {})
            else:
                binding = replace(binding, slot=len(runs) % 2)
            run = self._send(index, binding)
            for name, mask in unwritten.items():
                mask &= fill_patterns.same_bits(run.contents[name], fills[name])
            differing = {
                name: value
                for name, value in run.contents.items()
                if not fill_patterns.equal(value, plain[name])
            }
            runs.append(replace(run, contents=differing))
        unwritten = {name: mask for name, mask in unwritten.items() if mask.any()}
        self.bound_steps.append(
            BoundStep(index, memory, tuple(runs), unwritten, tuple(bound), after_refusals)
        )
        if any(each.contents for each in runs) and len(self.plain_outputs[index]) == 1:
            self._run_plain(index)  # to see whether plain runs differ among themselves too
        return run.contents

    def _run_wrong_buffers(self, index: int, memory: Memory) -> None:
        """Binds each kind of wrong buffer in turn, to the first outputs and to the last."""
        bound = self._outputs_to_bind(index)
        names = list(bound)
        for name in dict.fromkeys(names[: _MAX_OUTPUTS_WITH_WRONG_BUFFERS - 1] + names[-1:]):
            right = bound[name]
            declared = (self._declared[name] or ())[: right.ndim]
            dynamic_axes = [axis for axis, size in enumerate(declared) if not isinstance(size, int)]
            for wrong in fill_patterns.wrong_buffers(right, dynamic_axes):
                what = f"{fill_patterns.describe(wrong)} for {fill_patterns.describe(right)}"
                self.activity = f"with a buffer of {what} in {memory} memory bound to {name!r}"
                if self.wrong_buffer_runs:
                    self.activity += ", after a refusal"
                binding = self._binding(index, memory, bound | {name: wrong})
                run = self._send(index, replace(binding, room=right.nbytes, may_refuse=True))
                written = int((~fill_patterns.same_bits(run.contents[name], wrong)).sum())
                run = replace(run, contents={})
                self.wrong_buffer_runs.append(
                    WrongBufferRun(index, memory, name, what, run, written)
                )


def _needs_another_fill(unwritten: dict[str, Array], bound: dict[str, Array], runs: int) -> bool:
    """True if some element has kept every fill so far, and that could still be chance."""
    outputs = [bound[name] for name, mask in unwritten.items() if mask.any()]
    if not outputs:
        return False
    random_fills = math.ceil(_BITS_OF_PROOF / min(map(fill_patterns.bits_per_element, outputs)))
    return runs < _FIXED_FILLS + random_fills
