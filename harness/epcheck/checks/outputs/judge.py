"""Judges runs on the caller's buffers: they must give what plain runs give, and touch no more.

A *plain* run lets ONNX Runtime allocate the outputs. A *wrong buffer* has a type or a shape that
doesn't fit its output, and must be refused before anything is written to it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from epcheck.checks import verdicts
from epcheck.checks.outputs import fill_patterns, output_copies
from epcheck.checks.outputs.bound_runs import BoundRuns, BoundStep, WrongBufferRun
from epcheck.checks.outputs.metrics import OutputsMetrics
from epcheck.checks.parity.judge import DRY
from epcheck.model.types import Model
from epcheck.oracle.compare import compare
from epcheck.oracle.expected import ExpectedOutput
from epcheck.oracle.float_types import FLOAT64, is_float
from epcheck.records.bindings import BoundRun
from epcheck.records.observations import SessionRecord
from epcheck.records.overrides import Override
from epcheck.records.results import Blame, Kind, Verdict

_MAX_FAULTS_SHOWN = 4
_ROUGH_TOLERANCE = 1e-2
"""The share of an output's largest value that rounding might explain, where no tolerance holds."""


@dataclass(frozen=True)
class OutputsObservation:
    """One session's plain runs, and its runs on the caller's buffers."""

    model: Model
    record: SessionRecord
    runs: BoundRuns
    answer_for: Callable[[int], dict[str, ExpectedOutput]]
    """Gives a step's right answer. It is called only where bits differ, which is seldom."""
    override: Override | None = None
    built_while_measuring: bool = False

    @property
    def ran_every_kernel(self) -> bool:
        """False if a dry driver skipped a kernel, which leaves buffers unwritten."""
        return not any(activity.kernel_launches for activity in self.record.driver)

    def shape_is_random(self, step: int, name: str) -> bool:
        """True if the output's shape may change from run to run, so that no buffer can fit it."""
        spec = next(spec for spec in self.model.outputs if spec.name == name)
        if not spec.is_dynamic or name in self.model.input_names:
            return False
        if not self.ran_every_kernel:  # skipped kernels leave computed sizes arbitrary
            sizes = spec.shape or (None,)
            return not all(isinstance(size, int) or size in self.model.dims for size in sizes)
        expected = self.answer_for(step)[name]
        return expected.random and expected.like is None


@dataclass(frozen=True)
class _BufferFinding:
    """Something that a run did to the buffer of one tensor."""

    code: str
    """Its name in `metrics.faults`."""
    tensor: str
    text: str
    kind: Kind | Literal["inconclusive", "note"] = "invariant"
    """The kind of failure that it causes, or `inconclusive`. A `note` only adds to the message."""
    where: str = ""
    with_wrong_host_buffer: bool = False


def judge(observation: OutputsObservation) -> Verdict:
    """The verdict on the buffers, with the ratio of copied bytes if that could be measured."""
    verdict = judge_buffers(observation)
    if verdict.status != "fail" and (copies := judge_copies(observation)).status == "pass":
        message = f"{verdict.message}; {copies.message}"
        return replace(verdict, message=message, metrics=verdict.metrics | copies.metrics)
    return verdict


def judge_copies(observation: OutputsObservation) -> Verdict:
    """Whether the provider wrote into the buffers directly, or allocated and copied."""
    peak = observation.runs.peak
    if peak is None:
        return Verdict("not_run", "no output was large enough to measure")
    return output_copies.judge(observation.record, peak, observation.built_while_measuring)


def judge_buffers(observation: OutputsObservation) -> Verdict:
    """The verdict on the buffers' contents and surroundings. A dry run can fail, but never pass."""
    verdict = judge_findings(observation)
    if verdict.status == "pass" and observation.record.dry:
        verdict = replace(verdict, status="inconclusive", message=f"{DRY}; {verdict.message}")
    return verdicts.unless_provider_ran(observation.record, verdict)


def judge_refusals(observation: OutputsObservation) -> Verdict:
    """The verdict on the wrong buffers. A dry run can pass, since a refusal needs no numbers."""
    return verdicts.unless_provider_ran(observation.record, judge_findings(observation))


def judge_findings(observation: OutputsObservation) -> Verdict:
    """The verdict on what the runs did so far, whichever provider ran them."""
    model, runs = observation.model, observation.runs
    findings = list(_findings(observation))
    faults = [finding for finding in findings if finding.kind not in ("inconclusive", "note")]
    bound = list(dict.fromkeys(name for step in runs.bound_steps for name in step.bound_outputs))
    metrics = OutputsMetrics(
        memories=list(runs.plan.memories),
        bound_outputs=bound,
        bound_runs=sum(len(step.runs) for step in runs.bound_steps),
        wrong_buffers=len(runs.wrong_buffer_runs),
        refused=sum(wrong.run.error is not None for wrong in runs.wrong_buffer_runs),
        faults=sorted({fault.code for fault in faults}),
    )
    if faults:
        metrics.output = faults[0].tensor
        return metrics.added_to(_failure(observation, faults))
    if not bound:
        return Verdict("unsupported", "no output is a tensor that a buffer could hold")
    summary = _describe_safe_writes(runs, metrics.refused)
    reasons = [finding.text for finding in findings if finding.kind == "inconclusive"]
    if {finding.tensor for finding in findings if finding.code == "random"} >= set(bound):
        reasons.append("the model is random, so no value could be compared")
    if reasons:
        return metrics.added_to(Verdict("inconclusive", f"{reasons[0]}; {summary}"))
    clauses = [summary, *dict.fromkeys(finding.text for finding in findings)]
    if not observation.record.dry:
        clauses.insert(0, f"{len(runs.steps)} step(s) equal plain runs")
    if unbound := [repr(spec.name) for spec in model.outputs if spec.name not in bound]:
        clauses.append(f"no buffer for {', '.join(unbound)}")
    return metrics.added_to(Verdict("pass", "; ".join(clauses)))


def _describe_safe_writes(runs: BoundRuns, refused: int) -> str:
    unguarded = {step.memory for step in runs.bound_steps if not step.runs[0].guarded}
    memories = [
        f"{memory} (no guard bytes)" if memory in unguarded else memory
        for memory in runs.plan.memories
    ]
    text = f"no stray write in {' and '.join(memories)} memory"
    return f"{text}, {refused} wrong buffers refused" if refused else text


def _failure(observation: OutputsObservation, faults: list[_BufferFinding]) -> Verdict:
    """The failure for the faults. It lists each fault of a tensor once, and any known cause."""
    first_lines: dict[tuple[str, str], str] = {}
    for fault in faults:
        first_lines.setdefault((fault.code, fault.tensor), f"{fault.where}: {fault.text}")
    lines = list(first_lines.values())[:_MAX_FAULTS_SHOWN]
    if more := len(first_lines) - len(lines):
        lines.append(f"... and {more} more")
    blame: Blame = "unknown"
    inputs, memories = observation.model.input_names, observation.runs.plan.memories
    if all(fault.tensor in inputs and fault.code in ("unwritten", "moved") for fault in faults):
        blame = "runtime"
        lines.append(
            "This output is also an input, so no node writes it. Read it from "
            "binding.get_outputs(), or give it a name of its own with an Identity node."
        )
    elif len(memories) > 1 and all(fault.with_wrong_host_buffer for fault in faults):
        lines.append(
            "The same buffers on the device were refused. Up to release 1.27 at least, ONNX "
            "Runtime copies an output from the device to the host without comparing the shapes."
        )
    kind: Kind = "mismatch" if any(fault.kind == "mismatch" for fault in faults) else "invariant"
    return Verdict("fail", "\n".join(lines), kind, blame)


def _findings(observation: OutputsObservation) -> Iterator[_BufferFinding]:
    """Yields the findings of all the runs, each with the run that it is from."""
    runs = observation.runs
    for bound_step in runs.bound_steps:
        where = f"run {bound_step.step}"
        if dims := runs.steps[bound_step.step].dims:
            where += f" ({', '.join(f'{name}={size}' for name, size in dims.items())})"
        where += f" in {bound_step.memory} memory"
        if bound_step.after_refusals:
            where += ", after wrong buffers"
        for finding in _bound_step_findings(observation, bound_step):
            yield replace(finding, where=where)
    for wrong in runs.wrong_buffer_runs:
        where = f"a buffer of {wrong.description} in {wrong.memory} memory"
        for finding in _wrong_buffer_findings(observation, wrong):
            yield replace(finding, where=where, with_wrong_host_buffer=wrong.memory == "host")


def _bound_step_findings(
    observation: OutputsObservation, bound_step: BoundStep
) -> Iterator[_BufferFinding]:
    if observation.ran_every_kernel:
        for name, mask in bound_step.unwritten.items():
            yield _BufferFinding("unwritten", name, _describe_unwritten(name, mask))
    for run in bound_step.runs:
        for name in run.moved:
            text = f"the binding holds other memory for output {name!r} than the caller's"
            yield _BufferFinding("moved", name, text)
        yield from _stray_writes(observation, run)
        for name, got in run.contents.items():
            if observation.ran_every_kernel and name not in bound_step.unwritten:
                yield _explain_difference(observation, bound_step.step, name, got)


def _describe_unwritten(name: str, mask: fill_patterns.Array) -> str:
    if mask.all():
        return f"the buffer of output {name!r} was never written"
    first = [int(index) for index in np.unravel_index(mask.argmax(), mask.shape)]
    elements = f"{int(mask.sum())} of {mask.size} elements, the first at {first},"
    return f"{elements} of output {name!r} were never written"


def _stray_writes(observation: OutputsObservation, run: BoundRun) -> Iterator[_BufferFinding]:
    """Yields the run's writes to anything but the buffers of its outputs."""
    for name, (before, after) in run.overruns.items():
        text = f"{before} byte(s) before the buffer of output {name!r} and {after} after it changed"
        yield _BufferFinding("overrun", name, text)
    for name in run.changed_inputs:
        if name not in observation.model.updated_inputs:
            text = f"the run changed the buffer of input {name!r}"
            yield _BufferFinding("input_changed", name, text)
    for name in run.stale_writes:
        text = f"an earlier buffer of output {name!r} was written to when it was no longer bound"
        yield _BufferFinding("stale_write", name, text)


def _wrong_buffer_findings(
    observation: OutputsObservation, wrong: WrongBufferRun
) -> Iterator[_BufferFinding]:
    name = wrong.output
    yield from _stray_writes(observation, wrong.run)
    if wrong.run.error is not None:
        if wrong.written:
            text = f"output {name!r} was refused only after {wrong.written} element(s) were written"
            yield _BufferFinding("written_before_refusal", name, text)
    elif observation.shape_is_random(wrong.step, name):
        text = f"the shape of output {name!r} may change from run to run"
        yield _BufferFinding("random_shape", name, text, "inconclusive")
    else:
        fate = "written to" if wrong.written else "left unwritten"
        yield _BufferFinding("accepted", name, f"it was accepted for output {name!r}, and {fate}")


def _explain_difference(
    observation: OutputsObservation, step: int, name: str, got: Any
) -> _BufferFinding:
    """The finding for an output whose bits differ from those of the first plain run.

    That need not be a fault: the order of a sum may vary, or the model may be random.
    """
    plain = [outputs[name] for outputs in observation.runs.plain_outputs[step]]
    if any(fill_patterns.equal(got, value) for value in plain):
        return _BufferFinding("unsteady", name, f"plain runs differ in output {name!r}", "note")
    expected = observation.answer_for(step)[name]
    override = observation.override
    is_wrong = compare(got, expected, override).difference
    if expected.random and not is_wrong:
        return _BufferFinding("random", name, f"the values of {name!r} are random", "note")
    if not (expected.doubt or is_wrong):
        return _BufferFinding("rounding", name, f"output {name!r} differs by rounding", "note")
    plain_is_steady = all(fill_patterns.equal(value, plain[0]) for value in plain)
    plain_is_right = not expected.doubt and not any(
        compare(value, expected, override).difference for value in plain
    )
    if not plain_is_right and (not plain_is_steady or _is_roughly_equal(got, plain[0])):
        why = expected.doubt or "the plain run is wrong too: see parity"
        text = f"output {name!r} differs from run to run ({why})"
        return _BufferFinding("unjudged", name, text, "inconclusive")
    how = compare(got, ExpectedOutput(plain[0])).difference or "the bits of a NaN or a zero differ"
    text = f"output {name!r} is not a plain run's: {how}"
    return _BufferFinding("mismatch", name, text, "mismatch")


def _is_roughly_equal(got: Any, plain: Any) -> bool:
    if got.shape != plain.shape or not is_float(plain.dtype):
        return False
    got, plain = got.astype(FLOAT64), plain.astype(FLOAT64)
    scale = np.abs(plain[np.isfinite(plain)]).max(initial=0)
    return bool(np.allclose(got, plain, rtol=0, atol=_ROUGH_TOLERANCE * scale, equal_nan=True))
