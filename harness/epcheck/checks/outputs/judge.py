"""`outputs`: a run on the caller's buffers gives what a plain run gives, and touches no more."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from epcheck.checks import verdicts
from epcheck.checks.outputs import fill_patterns, output_copies
from epcheck.checks.outputs.bound_runs import BoundRuns, BoundStep, WrongBufferRun
from epcheck.checks.parity.judge import DRY
from epcheck.model.types import Model
from epcheck.oracle.compare import compare
from epcheck.oracle.expected import ExpectedOutput
from epcheck.oracle.float_types import FLOAT64, is_float
from epcheck.records.bindings import BoundRun
from epcheck.records.observations import SessionRecord
from epcheck.records.overrides import Override
from epcheck.records.results import Blame, Kind, Verdict

Oracle = Callable[[int], dict[str, ExpectedOutput]]
"""A step's right answer. It is asked only where bits differ, which is seldom."""

_MOST_SHOWN = 4
# Where nothing says what rounding allows: the share of an output's largest value that it might.
_MAY_BE_ROUNDING = 1e-2


@dataclass(frozen=True)
class OutputsObservation:
    model: Model
    record: SessionRecord
    seen: BoundRuns
    oracle: Oracle
    override: Override | None = None
    built_while_measuring: bool = False

    @property
    def computed(self) -> bool:
        """False where a dry driver skipped a kernel, which leaves buffers unwritten."""
        return not any(activity.kernel_launches for activity in self.record.driver)

    def shape_is_random(self, step: int, name: str) -> bool:
        spec = next(spec for spec in self.model.outputs if spec.name == name)
        if not spec.is_dynamic or name in self.model.input_names:
            return False
        if not self.computed:  # then any size that the inputs' sizes don't give may be junk
            sizes = spec.shape or (None,)
            return not all(isinstance(size, int) or size in self.model.dims for size in sizes)
        wanted = self.oracle(step)[name]
        return wanted.random and wanted.like is None


@dataclass(frozen=True)
class _BufferFinding:
    what: str
    """Its name in the metrics."""
    output: str
    text: str
    kind: Kind | Literal["doubt", "note"] = "invariant"
    where: str = ""
    of_wrong_host_buffer: bool = False


def judge(observation: OutputsObservation) -> Verdict:
    """The verdict on the buffers, with the ratio of copied bytes if that could be measured."""
    verdict = judge_buffers(observation)
    if verdict.status != "fail" and (copies := judge_copies(observation)).status == "pass":
        message = f"{verdict.message}; {copies.message}"
        return replace(verdict, message=message, metrics=verdict.metrics | copies.metrics)
    return verdict


def judge_copies(observation: OutputsObservation) -> Verdict:
    """Whether the provider wrote into the buffers directly, or allocated and copied."""
    peak = observation.seen.peak
    if peak is None:
        return Verdict("not_run", "no output was large enough to measure")
    return output_copies.judge(observation.record, peak, observation.built_while_measuring)


def judge_buffers(evidence: OutputsObservation) -> Verdict:
    """The whole check. A dry run can fail it, but never pass it."""
    findings = list(_findings(evidence))
    verdict = _verdict(evidence, findings)
    if verdict.status == "pass" and evidence.record.dry:
        verdict = replace(verdict, status="inconclusive", message=f"{DRY}; {verdict.message}")
    return verdicts.unless_provider_ran(evidence.record, verdict)


def judge_refusals(evidence: OutputsObservation) -> Verdict:
    """Likewise, but what passes is the refusals alone, which need no numbers."""
    return verdicts.unless_provider_ran(
        evidence.record, _verdict(evidence, list(_findings(evidence)))
    )


def failure_so_far(evidence: OutputsObservation) -> Verdict | None:
    """What went wrong before the session stopped, which may be why it did."""
    verdict = _verdict(evidence, list(_findings(evidence)))
    return verdict if verdict.status == "fail" else None


def _verdict(evidence: OutputsObservation, findings: list[_BufferFinding]) -> Verdict:
    seen = evidence.seen
    faults = [f for f in findings if f.kind not in ("doubt", "note")]
    bound = list(
        dict.fromkeys(name for bound_step in seen.bound_steps for name in bound_step.bound)
    )
    metrics: dict[str, Any] = {
        "memories": list(seen.plan.memories),
        "bound_outputs": bound,
        "bound_runs": sum(len(bound_step.runs) for bound_step in seen.bound_steps),
        "wrong_buffers": len(seen.misfits),
        "refused": sum(misfit.run.error is not None for misfit in seen.misfits),
        "faults": sorted({fault.what for fault in faults}),
    }
    if faults:
        return _failure(evidence.model, faults, metrics)
    if not bound:
        return Verdict("unsupported", "no output is a tensor that a buffer could hold")
    doubts = [f.text for f in findings if f.kind == "doubt"]
    if {f.output for f in findings if f.what == "random"} >= set(bound):
        doubts.append("the model is random, so no value could be compared")
    if doubts:
        return Verdict("inconclusive", f"{doubts[0]}; {_what_held(evidence)}", metrics=metrics)
    notes = dict.fromkeys(f.text for f in findings)
    left = [repr(s.name) for s in evidence.model.outputs if s.name not in bound]
    notes |= {f"no buffer for {', '.join(left)}": None} if left else {}
    equal = [] if evidence.record.dry else [f"{len(seen.steps)} step(s) equal plain runs"]
    return Verdict("pass", "; ".join([*equal, _what_held(evidence), *notes]), metrics=metrics)


def _what_held(evidence: OutputsObservation) -> str:
    seen = evidence.seen
    unguarded = {each.memory for each in seen.bound_steps if not each.runs[0].guarded}
    where = " and ".join(m + " (no guard bytes)" * (m in unguarded) for m in seen.plan.memories)
    refused = sum(misfit.run.error is not None for misfit in seen.misfits)
    text = f"no stray write in {where} memory"
    return f"{text}, {refused} wrong buffers refused" if refused else text


def _failure(model: Model, faults: list[_BufferFinding], metrics: dict[str, Any]) -> Verdict:
    firsts = list({(f.what, f.output): f for f in reversed(faults)}.values())
    firsts.sort(key=faults.index)
    lines = [f"{fault.where}: {fault.text}" for fault in firsts[:_MOST_SHOWN]]
    lines += [f"... and {len(firsts) - _MOST_SHOWN} more"] if firsts[_MOST_SHOWN:] else []
    blame: Blame = "unknown"
    if all(f.output in model.input_names and f.what in ("unwritten", "moved") for f in faults):
        blame = "runtime"
        lines.append(
            "This output is also an input, so no node writes it. Read it from "
            "binding.get_outputs(), or give it a name of its own with an Identity node."
        )
    elif len(metrics["memories"]) > 1 and all(fault.of_wrong_host_buffer for fault in faults):
        lines.append(
            "The same buffers on the device were refused. Up to release 1.27 at least, ONNX "
            "Runtime copies an output from the device to the host without comparing the shapes."
        )
    kind: Kind = "mismatch" if any(fault.kind == "mismatch" for fault in faults) else "invariant"
    return Verdict("fail", "\n".join(lines), kind, blame, metrics | {"output": faults[0].output})


def _findings(evidence: OutputsObservation) -> Iterator[_BufferFinding]:
    for bound_step in evidence.seen.bound_steps:
        sizes = ", ".join(f"{k}={v}" for k, v in evidence.seen.steps[bound_step.step].dims.items())
        where = f"run {bound_step.step}" + (f" ({sizes})" if sizes else "")
        where += f" in {bound_step.memory} memory"
        where += ", after wrong buffers" if bound_step.after_refusals else ""
        yield from (replace(each, where=where) for each in _of_bound_step(evidence, bound_step))
    for misfit in evidence.seen.misfits:
        where = f"a buffer of {misfit.what} in {misfit.memory} memory"
        yield from (
            replace(each, where=where, of_wrong_host_buffer=misfit.memory == "host")
            for each in _of_misfit(evidence, misfit)
        )


def _of_bound_step(evidence: OutputsObservation, bound_step: BoundStep) -> Iterator[_BufferFinding]:
    for name, mask in bound_step.unwritten.items() if evidence.computed else ():
        first = [int(i) for i in np.unravel_index(mask.argmax(), mask.shape)]
        some = f"{int(mask.sum())} of {mask.size} elements, the first at {first},"
        text = f"{'the buffer' if mask.all() else some} of output {name!r}"
        yield _BufferFinding(
            "unwritten", name, f"{text} {'was' if mask.all() else 'were'} never written"
        )
    for run in bound_step.runs:
        for name in run.moved:
            text = f"the binding holds other memory for output {name!r} than the caller's"
            yield _BufferFinding("moved", name, text)
        yield from _stray_writes(run)
        for name, got in run.contents.items() if evidence.computed else ():
            if name not in bound_step.unwritten:
                yield _of_difference(evidence, bound_step.step, name, got)


def _stray_writes(run: BoundRun) -> Iterator[_BufferFinding]:
    for name, (before, after) in run.overruns.items():
        text = f"{before} byte(s) before the buffer of output {name!r} and {after} after it changed"
        yield _BufferFinding("overrun", name, text)
    for name in run.changed_inputs:
        yield _BufferFinding("input_changed", name, f"the run changed the buffer of input {name!r}")
    for name in run.stale_writes:
        text = f"an earlier buffer of output {name!r} was written to when it was no longer bound"
        yield _BufferFinding("stale_write", name, text)


def _of_misfit(evidence: OutputsObservation, misfit: WrongBufferRun) -> Iterator[_BufferFinding]:
    name = misfit.output
    yield from _stray_writes(misfit.run)
    if misfit.run.error is not None and misfit.written:
        text = f"output {name!r} was refused only after {misfit.written} element(s) were written"
        yield _BufferFinding("written_before_refusal", name, text)
    elif misfit.run.error is None and evidence.shape_is_random(misfit.step, name):
        yield _BufferFinding(
            "random_shape", name, f"the shape of output {name!r} is not steady", "doubt"
        )
    elif misfit.run.error is None:
        fate = "written to" if misfit.written else "left unwritten"
        yield _BufferFinding("accepted", name, f"it was accepted for output {name!r}, and {fate}")


def _of_difference(evidence: OutputsObservation, step: int, name: str, got: Any) -> _BufferFinding:
    """Bits may differ honestly: by the order of a sum, or because the model is random."""
    plains = [outputs[name] for outputs in evidence.seen.plain[step]]
    steady = all(fill_patterns.equal(plain, plains[0]) for plain in plains)
    if any(fill_patterns.equal(got, plain) for plain in plains):
        return _BufferFinding("unsteady", name, f"plain runs differ in output {name!r}", "note")
    wanted = evidence.oracle(step)[name]
    wrong = compare(got, wanted, evidence.override).difference
    if wanted.random and not wrong:
        return _BufferFinding("random", name, f"the values of {name!r} are random", "note")
    if not (wanted.doubt or wrong):
        return _BufferFinding("rounding", name, f"output {name!r} differs by rounding", "note")
    plain_is_right = not wanted.doubt and not any(
        compare(plain, wanted, evidence.override).difference for plain in plains
    )
    if not plain_is_right and (not steady or _close(got, plains[0])):
        why = wanted.doubt or "the plain run is wrong too: see parity"
        return _BufferFinding(
            "unjudged", name, f"output {name!r} differs from run to run ({why})", "doubt"
        )
    differs = (
        compare(got, ExpectedOutput(plains[0])).difference or "the bits of a NaN or a zero differ"
    )
    return _BufferFinding(
        "mismatch", name, f"output {name!r} is not a plain run's: {differs}", "mismatch"
    )


def _close(got: Any, plain: Any) -> bool:
    if got.shape != plain.shape or not is_float(plain.dtype):
        return False
    got, plain = got.astype(FLOAT64), plain.astype(FLOAT64)
    scale = np.abs(plain[np.isfinite(plain)]).max(initial=0)
    return bool(np.allclose(got, plain, rtol=0, atol=_MAY_BE_ROUNDING * scale, equal_nan=True))
