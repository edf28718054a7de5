"""`parity`: the provider's outputs are the right ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epcheck.checks.parity import strength
from epcheck.checks.parity.unwritten import count_unwritten
from epcheck.checks.verdicts import unless_provider_ran, with_remark
from epcheck.model.types import Model, Step
from epcheck.oracle.compare import OutputComparison, compare, largest_figures
from epcheck.oracle.expected import Answer, ExpectedOutput
from epcheck.oracle.ordering import in_wanted_order
from epcheck.oracle.stored import SOURCE as STORED
from epcheck.records import symptoms
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord
from epcheck.records.overrides import Override
from epcheck.records.results import Status, Verdict
from epcheck.records.targets import Precision

DRY = "a dry run computes no real numbers"
_PASSED_ONLY_ALONE = "passed alone, but failed after other cases on the same device"
_NO_NUMBER = "its outputs are empty or not finite on these inputs; give others with --input"
_RIGHT_IN_FP16 = (
    "cure: it is right to float16's precision; if the provider is meant to compute in that, "
    'set `precision = "fp16"` in the target\'s table'
)
_MOSTLY = 0.75
_HALVES = ("fp16", "bf16")
_MAY_DRAW = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Dropout", "Multinomial"),
}


@dataclass(frozen=True)
class _ComparedOutput:
    """One output at one step."""

    name: str
    step: int
    where: str
    got: Any
    wanted: ExpectedOutput
    seen: OutputComparison


@dataclass(frozen=True)
class ParityObservation:
    """A session's outputs, compared with the right answer."""

    record: SessionRecord
    comparison: Verdict
    """From `compare_outputs`, at the target's precision."""
    comparison_in_fp16: Verdict | None = None
    """For a mismatch of a provider whose precision is not known."""
    inputs_are_generated: bool = False
    failed_on_used_device: bool = False
    """True if an earlier attempt failed on a device that other cases had used."""
    remark: str = ""
    """Says which shapes the model was fixed to, under `static_shapes`."""

    @property
    def is_mismatch(self) -> bool:
        return self.comparison.status == "fail"


def judge(observation: ParityObservation) -> Verdict:
    """The comparison's verdict, unless the outputs hold no number that could have been wrong."""
    verdict = observation.comparison
    if verdict.status == "pass" and observation.failed_on_used_device:
        warnings = [*verdict.metrics.get("warnings", ()), _PASSED_ONLY_ALONE]
        verdict = replace(verdict, metrics=verdict.metrics | {"warnings": warnings})
    if verdict.status == "pass" and observation.inputs_are_generated:
        outputs = (value for run in observation.record.runs for value in run.outputs.values())
        if strength.hold_no_number(outputs):
            verdict = replace(verdict, status="inconclusive", message=_NO_NUMBER)
    verdict = with_remark(verdict, observation.remark)
    if observation.comparison_in_fp16 and observation.comparison_in_fp16.status == "pass":
        verdict = with_remark(verdict, _RIGHT_IN_FP16)
        verdict = replace(verdict, metrics=verdict.metrics | {"right_in_fp16": True})
    return verdict


def compare_outputs(
    record: SessionRecord,
    steps: Sequence[Step],
    answer: Answer,
    precision: Precision,
    override: Override | None = None,
    first_run: str = "run 0",
) -> Verdict:
    """Compares each run with its expected outputs. Messages call the first one `first_run`."""
    if record.dry:
        return Verdict("not_run", DRY)
    outputs = list(_compared(record, steps, answer, precision, override, first_run))
    metrics: dict[str, Any] = {"precision": precision}
    if override:
        metrics["override"] = override.reason
    wrong = [o for o in outputs if o.seen.difference and not o.wanted.shaky]
    if wrong:
        if data_sets := {output.step for output in wrong if steps[output.step].expected}:
            metrics["wrong_data_sets"] = sorted(data_sets)
        return unless_provider_ran(record, _first_mismatch(wrong, metrics, override))
    warnings = [
        w for name, each in _by_name(outputs).items() for w in strength.warnings(name, each)
    ]
    metrics["warnings"] = warnings
    if doubt := _doubt(outputs, record.provider, override):
        # Whatever the right answer is, a provider that took no node has not been tested.
        status: Status = "pass" if record.fell_back else "inconclusive"
        if doubt.endswith(strength.TOO_WIDE) and record.placement:
            metrics["too_wide"] = True
        return unless_provider_ran(record, Verdict(status, doubt, metrics=metrics))
    used = max(output.seen.used for output in outputs)
    reference = " and ".join(sorted({output.wanted.source for output in outputs}))
    text = f"agrees with {reference}, using {used:.0%} of the tolerance in {precision} mode"
    text += f" (overridden: {override.reason})" if override else ""
    text += _left_to_the_cpu(record)
    metrics |= {"reference": reference, "tolerance_used": used}
    if why := next((o.wanted.open_because for o in outputs if o.wanted.open_because), None):
        metrics["open"] = why
    if any(strength.share_overflowed(output.got, output.wanted) for output in outputs):
        metrics["overflowed"] = True
    return unless_provider_ran(
        record, Verdict("pass", "; ".join([text, *warnings]), metrics=metrics)
    )


def of_identical(
    record: SessionRecord, model: Model, steps: Sequence[Step], precision: Precision
) -> Verdict | None:
    """A pass for a suite's case that returns its stored bits, which needs no tolerance."""
    # A small random output may be the stored one by luck.
    if not model.fixed or record.dry or not steps or _MAY_DRAW.intersection(model.ops):
        return None
    for run, step in zip(record.runs, steps, strict=True):
        stored = step.expected or {}
        if not all(
            o.name in stored and _same(run.outputs.get(o.name), stored[o.name])
            for o in model.outputs
        ):
            return None
    metrics: dict[str, Any] = {
        "precision": precision,
        "warnings": [],
        "reference": STORED,
        "tolerance_used": 0.0,
    }
    text = f"equals {STORED}{_left_to_the_cpu(record)}"
    return unless_provider_ran(record, Verdict("pass", text, metrics=metrics))


def _same(got: Any, stored: Any) -> bool:
    if isinstance(got, list) and isinstance(stored, list):
        return len(got) == len(stored) and all(map(_same, got, stored))
    if not (isinstance(got, np.ndarray) and isinstance(stored, np.ndarray)):
        return False
    if (got.shape, got.dtype) != (stored.shape, stored.dtype):
        return False
    return bool((got == stored).all() if got.dtype == object else got.tobytes() == stored.tobytes())


def _left_to_the_cpu(record: SessionRecord) -> str:
    if record.placement and record.provider != CPU and (left := record.placement.nodes.get(CPU)):
        return f", with {left} of {sum(record.placement.nodes.values())} nodes left to the CPU"
    return ""


def _compared(
    record: SessionRecord,
    steps: Sequence[Step],
    answer: Answer,
    precision: Precision,
    override: Override | None,
    first_run: str,
) -> Iterator[_ComparedOutput]:
    for index, (run, step, wanted) in enumerate(zip(record.runs, steps, answer, strict=True)):
        sizes = ", ".join(f"{name}={size}" for name, size in step.dims.items())
        run_name = f"run {index}" if index else first_run
        got = in_wanted_order(run.outputs, wanted)
        for name, each in wanted.items():
            where = f"output {name!r} in {run_name}" + (f" ({sizes})" if sizes else "")
            value = got.get(name)
            judged = _but_for_the_last_bit(value, each) if precision in _HALVES else value
            yield _ComparedOutput(name, index, where, value, each, compare(judged, each, override))


def _but_for_the_last_bit(got: Any, wanted: ExpectedOutput) -> Any:
    """Widening 16 bits to float32 may set it: QNN's HTP backend returns 1.0000001 for 1."""
    value = wanted.value
    if not all(isinstance(each, np.ndarray) and each.dtype == np.float32 for each in (got, value)):
        return got
    if got.shape != value.shape:
        return got
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(np.abs(got - value) <= np.spacing(np.abs(value)), value, got)


def _first_mismatch(
    wrong: list[_ComparedOutput], metrics: dict[str, Any], override: Override | None
) -> Verdict:
    """It tells of one output, and has the figures of all."""
    figures = {
        name: largest_figures(output.seen for output in wrong if output.name == name)
        for name in dict.fromkeys(output.name for output in wrong)
    }
    metrics = metrics | {"wrong_outputs": figures}
    # A dispute over one stored output must not hide another output that is plainly wrong.
    for output in wrong:
        mismatch = _mismatch(output, metrics, override)
        if not mismatch.metrics.get("stored_disputed"):
            return mismatch
    return _mismatch(wrong[0], metrics, override)


def _mismatch(
    output: _ComparedOutput, metrics: dict[str, Any], override: Override | None
) -> Verdict:
    wanted = output.wanted
    metrics = metrics | {
        "output": output.name,
        "step": output.step,
        "symptom": output.seen.symptom,
        "tolerance_used": output.seen.used or None,
        **output.seen.form,
    }
    text = (
        f"{output.where}: {output.seen.difference} (by {wanted.source}, at {metrics['precision']})"
    )
    if (
        wanted.computed
        and not wanted.doubt
        and compare(output.got, wanted.computed, override).difference is None
    ):
        metrics["stored_disputed"] = True
        text += "; the float64 evaluation sides with the provider, so check the stored output"
    elif wanted.cpu_only:
        text += f"; only the CPU provider could evaluate {wanted.cpu_only}"
    if output.seen.symptom != symptoms.FORM and (
        count := count_unwritten(output.got, wanted.value)
    ):
        metrics["symptom"] = symptoms.UNWRITTEN
        text += f"; {count} of them never written"
    return Verdict("fail", text, "mismatch", "unknown", metrics)


def _doubt(outputs: list[_ComparedOutput], provider: str, override: Override | None) -> str | None:
    """Why agreement with the answer doesn't make a pass."""
    for output in outputs:
        wanted = output.wanted
        if wanted.doubt or output.seen.difference:
            return f"{output.where}: {wanted.doubt or f'it differs, but {wanted.shaky}'}"
        if strength.share_overflowed(output.got, wanted) > _MOSTLY:
            return f"{output.where}: it is mostly not finite, as rounding at its precision allows"
        if wanted.cpu_only and provider == CPU:
            return (
                f"only the CPU provider evaluates {wanted.cpu_only}, and it can't vouch for itself"
            )
    for output in () if override else outputs:
        if why := strength.why_too_far(output.got, output.wanted):
            return f"{output.where}: {why}"
    for name, steps in _by_name(outputs).items():
        if why := strength.why_worthless(steps):
            return f"output {name!r}: {why}"
    return None if outputs else "there was no output to compare"


def _by_name(outputs: list[_ComparedOutput]) -> dict[str, list[ExpectedOutput]]:
    steps: dict[str, list[ExpectedOutput]] = {}
    for output in outputs:
        steps.setdefault(output.name, []).append(output.wanted)
    return steps
