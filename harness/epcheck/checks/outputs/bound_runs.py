"""Puts each step through a session twice over: plainly, and on the caller's buffers."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.checks.outputs import fill_patterns
from epcheck.checks.outputs.fill_patterns import Array
from epcheck.checks.outputs.output_sizes import Forms
from epcheck.errors import InputError
from epcheck.execution.record_builder import RecordBuilder
from epcheck.model.types import Model, Step
from epcheck.processes.worker import request
from epcheck.records.bindings import BindingRequest, BoundRun, Memory, PeakMemory

_MOST_OUTPUTS_MISFITTED = 3
# A random output may equal a fill by chance, but not this many bits of them.
_BITS_OF_PROOF = 64
# A session that a refusal has left deadlocked gets this long, or this many plain runs' time.
_PATIENCE_SECONDS, _PATIENCE_RUNS = 10.0, 50


@dataclass(frozen=True)
class BindingPlan:
    memories: tuple[Memory, ...]
    only: tuple[str, ...] | None = None
    """The outputs that get a buffer. ONNX Runtime allocates the others."""
    measured: tuple[int, Forms] | None = None
    """The step before which peak memory is measured."""
    wrong_buffers: bool = False
    cache: Mapping[str, str] = field(default_factory=dict)
    """Each input that takes an output of the step before, with that output."""
    in_place: bool = False


@dataclass(frozen=True)
class BoundStep:
    """What the bound runs of one step did with buffers that fit."""

    step: int
    memory: Memory
    runs: tuple[BoundRun, ...]
    """Their `contents` are only the outputs that differ from the plain run's."""
    unwritten: dict[str, Array]
    """The elements that kept every fill, as a mask."""
    bound: tuple[str, ...]
    after_refusals: bool = False


@dataclass(frozen=True)
class WrongBufferRun:
    """One run with a buffer that doesn't fit."""

    step: int
    memory: Memory
    output: str
    what: str
    run: BoundRun
    written: int
    """The elements of the buffer that changed."""


class BoundRuns:
    """A script for `Station.trial`, and what it saw."""

    def __init__(self, plan: BindingPlan, model: Model, steps: Sequence[Step]) -> None:
        self.plan, self._given = plan, steps
        self._tensors = {spec.name: spec.shape for spec in model.outputs if not spec.containers}
        self._begin()

    def _begin(self) -> None:
        self.steps = list(self._given)
        """As they were run: in a decode loop, with the cache of the step before."""
        self.plain: dict[int, list[dict[str, Any]]] = {}
        """By step: one plain run, and a second where a bound run differed from it."""
        self.bound_steps: list[BoundStep] = []
        self.misfits: list[WrongBufferRun] = []
        self.peak: PeakMemory | None = None
        self.measuring_log = ""
        self.doing: str | None = None
        """What was in hand when the session stopped, unless it was a plain run."""

    def __call__(self, session: RecordBuilder) -> None:
        self._begin()  # finding a profile can take more than one session
        self._session = session
        caches: dict[Memory, dict[str, Any]] = {}
        for index in range(len(self.steps)):
            if self.plan.measured and self.plan.measured[0] == index:
                self._measure(index, self.plan.measured[1])
                if self.plan.only == ():
                    break  # nothing is to be compared
            if caches:
                self._carry(index, next(iter(caches.values())))
            self._run_plainly(index)
            for memory in self.plan.memories if self._bound(index) else ():
                contents = self._land(index, memory)
                caches |= {memory: contents} if self.plan.cache else {}
        last = len(self.steps) - 1
        for memory in self.plan.memories if self.plan.wrong_buffers and self._bound(last) else ():
            self._misfit(last, memory)
            self._land(last, memory, after_refusals=True)
        self.doing = "while the buffers were freed"
        session.ask(request("worker.bindings.release"), last)
        self.doing = None

    def _measure(self, index: int, forms: Forms) -> None:
        memory, feeds = self.plan.memories[-1], dict(self.steps[index].feeds)
        self.doing = f"with outputs bound to {memory} memory"
        message = request("worker.bindings.measure", feeds, forms, memory)
        answer = self._session.ask(message, index, may_build=True)
        self.peak, self.measuring_log = answer.value, answer.log

    def _carry(self, index: int, outputs: dict[str, Any]) -> None:
        step = self.steps[index]
        for past, present in self.plan.cache.items():
            got, wanted = list(outputs[present].shape), list(step.feeds[past].shape)
            if got != wanted and self._session.record.dry:
                return  # its kernels compute no shapes
            if got != wanted:
                raise InputError(
                    f"run {index - 1} gives {present!r} the shape {got}, but the sizes of run "
                    f"{index} give {past!r} the shape {wanted}"
                )
        cache = {past: outputs[present] for past, present in self.plan.cache.items()}
        self.steps[index] = Step({**step.feeds, **cache}, step.dims)

    def _run_plainly(self, index: int) -> None:
        self.doing = None
        started = time.monotonic()
        self._session.run(index, self.steps[index].feeds)
        self._patience = max(_PATIENCE_SECONDS, _PATIENCE_RUNS * (time.monotonic() - started))
        self.plain.setdefault(index, []).append(self._session.record.runs[-1].outputs)

    def _bindable(self, index: int) -> dict[str, Array]:
        outputs = self.plain[index][0].items()
        return {n: v for n, v in outputs if n in self._tensors and fill_patterns.can_be_bound(v)}

    def _bound(self, index: int) -> dict[str, Array]:
        only = self.plan.only
        if only == ():
            return {}
        return {n: v for n, v in self._bindable(index).items() if only is None or n in only}

    def _order(self, index: int, memory: Memory, filled: dict[str, Array]) -> BindingRequest:
        allocated = tuple(name for name in self._bindable(index) if name not in filled)
        return BindingRequest(dict(self.steps[index].feeds), filled, memory, allocated)

    def _ask(self, index: int, order: BindingRequest) -> BoundRun:
        message = request("worker.bindings.run", order)
        limit = round(self._patience) if self.misfits else None
        seen: BoundRun = self._session.ask(message, index, limit=limit).value
        return seen

    def _land(self, index: int, memory: Memory, after_refusals: bool = False) -> dict[str, Any]:
        """Returns what the buffers hold in the end."""
        self.doing = f"with outputs bound to {memory} memory"
        self.doing += ", after wrong buffers were refused" if after_refusals else ""
        plain, bound = self.plain[index][0], self._bound(index)
        cache, feeds = dict(self.plan.cache), self.steps[index].feeds
        shared = {cache[past]: feeds[past] for past in cache} if self.plan.in_place else {}
        unwritten = {n: np.ones(v.shape, bool) for n, v in bound.items() if n not in shared}
        runs: list[BoundRun] = []
        while len(runs) < 2 or _needs_more_proof(unwritten, bound, len(runs)):
            filled = {n: fill_patterns.fill(v, len(runs)) for n, v in bound.items()} | shared
            order = replace(self._order(index, memory, filled), slot=len(runs) % 2)
            if shared:
                order = replace(order, slot=0, shared=cache)
            elif cache:
                carried = cache if self.steps[index] is not self._given[index] else {}
                order = replace(order, slot=index % 2, carried=carried)
            run = self._ask(index, order)
            for name, mask in unwritten.items():
                mask &= fill_patterns.same_bits(run.contents[name], filled[name])
            differing = {
                n: v for n, v in run.contents.items() if not fill_patterns.equal(v, plain[n])
            }
            runs.append(replace(run, contents=differing))
        unwritten = {name: mask for name, mask in unwritten.items() if mask.any()}
        self.bound_steps.append(
            BoundStep(index, memory, tuple(runs), unwritten, tuple(bound), after_refusals)
        )
        if any(each.contents for each in runs) and len(self.plain[index]) == 1:
            self._run_plainly(index)
        return run.contents

    def _misfit(self, index: int, memory: Memory) -> None:
        bound = self._bound(index)
        names = list(bound)
        for name in dict.fromkeys(names[: _MOST_OUTPUTS_MISFITTED - 1] + names[-1:]):
            right = bound[name]
            declared = (self._tensors[name] or ())[: right.ndim]
            open_axes = [axis for axis, size in enumerate(declared) if not isinstance(size, int)]
            for wrong in fill_patterns.misfits(right, open_axes):
                what = f"{fill_patterns.describe(wrong)} for {fill_patterns.describe(right)}"
                self.doing = f"with a buffer of {what} in {memory} memory bound to {name!r}"
                self.doing += ", after a refusal" if self.misfits else ""
                order = self._order(index, memory, bound | {name: wrong})
                run = self._ask(index, replace(order, room=right.nbytes, may_refuse=True))
                written = int((~fill_patterns.same_bits(run.contents[name], wrong)).sum())
                run = replace(run, contents={})
                self.misfits.append(WrongBufferRun(index, memory, name, what, run, written))


def _needs_more_proof(unwritten: dict[str, Array], bound: dict[str, Array], runs: int) -> bool:
    widths = [fill_patterns.width(bound[name]) for name, mask in unwritten.items() if mask.any()]
    return bool(widths) and runs < 2 + math.ceil(_BITS_OF_PROOF / min(widths))
