"""Compares a session's outputs with the right answer, and decides what that proves.

An output outside its tolerance is a mismatch. Agreement is a pass only if the right answer is
known, and a wrong one would not have agreed too.
"""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from epcheck.checks.parity import strength
from epcheck.checks.parity.metrics import ParityMetrics
from epcheck.checks.parity.node_verdicts import NodeEvidence, with_nodes
from epcheck.checks.parity.unwritten import count_unwritten
from epcheck.checks.verdicts import unless_provider_ran, with_remark
from epcheck.model.types import Model, Step
from epcheck.oracle.compare import (
    OutputComparison,
    compare,
    largest_figures,
    percent,
    relative_distance,
)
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
_TOO_WIDE = "honest rounding moves it so far that a wrong answer would agree too"
_RIGHT_IN_LOWER_PRECISION = (
    "cure: it is right to {name}'s precision; if the provider is meant to compute in that, "
    'set `precision = "{precision}"` in the target\'s table'
)
_LARGEST_OVERFLOWED_SHARE = 0.75
_RANDOM_OPS = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Dropout", "Multinomial"),
}


@dataclass(frozen=True)
class ParityObservation:
    """A session's outputs, compared with the right answer."""

    record: SessionRecord
    comparison: Verdict
    """From `compare_outputs`, at the target's precision."""
    right_in: Precision | None = None
    """For a mismatch of a provider whose precision is not known: a lower one that would pass."""
    inputs_are_generated: bool = False
    failed_on_used_device: bool = False
    """True if an earlier attempt failed on a device that other cases had used."""
    remark: str = ""
    """Says which shapes the model was fixed to, under `static_shapes`."""
    nodes: NodeEvidence | None = None
    """For a noisy model, for a mismatch, and on request."""


@dataclass(frozen=True)
class _ComparedOutput:
    """One output of one run, compared with its expected value."""

    name: str
    step: int
    label: str
    """Names the output, the run and the run's sizes, for messages."""
    got: Any
    expected: ExpectedOutput
    comparison: OutputComparison


class _ParityDoubt(NamedTuple):
    """Why outputs that are not wrong don't make a pass."""

    message: str
    too_wide: bool = False


def judge(observation: ParityObservation) -> Verdict:
    """The comparison's verdict, unless the outputs hold no number that could have been wrong."""
    verdict = observation.comparison
    if observation.nodes:
        verdict = with_nodes(verdict, observation.nodes)
    if verdict.status == "pass" and observation.failed_on_used_device:
        warnings = ParityMetrics.read(verdict.metrics).warnings or []
        verdict = ParityMetrics(warnings=[*warnings, _PASSED_ONLY_ALONE]).added_to(verdict)
    if verdict.status == "pass" and observation.inputs_are_generated:
        outputs = (value for run in observation.record.runs for value in run.outputs.values())
        if strength.hold_no_number(outputs):
            verdict = replace(verdict, status="inconclusive", message=_NO_NUMBER)
    verdict = with_remark(verdict, observation.remark)
    if precision := observation.right_in:
        if precision == "tf32":
            name, metrics = "TF32", ParityMetrics(right_in_tf32=True)
        else:
            name, metrics = "float16", ParityMetrics(right_in_fp16=True)
        cure = _RIGHT_IN_LOWER_PRECISION.format(name=name, precision=precision)
        verdict = metrics.added_to(with_remark(verdict, cure))
    return verdict


def lower_precisions(record: SessionRecord) -> tuple[Precision, ...]:
    """The precisions that might explain a mismatch, with the narrowest tolerance first.

    TF32 and float16 have the same 10 bits, but only float16 rounds the results to them too.
    """
    outputs = (value for run in record.runs for value in run.outputs.values())
    floats = [x for x in outputs if isinstance(x, np.ndarray) and x.dtype == np.float32]
    with np.errstate(over="ignore"):
        halves = [x.astype(np.float16).astype(np.float32) for x in floats]
    for output, half in zip(floats, halves, strict=True):
        if not np.array_equal(_ignore_last_bit(output, half), half, equal_nan=True):
            return "tf32", "fp16"
    return ("fp16",)


def compare_outputs(
    record: SessionRecord,
    steps: Sequence[Step],
    answer: Answer,
    precision: Precision,
    override: Override | None = None,
    first_run: str = "run 0",
) -> Verdict:
    """Compares each run with its expected outputs. Messages call the first run `first_run`."""
    if record.dry:
        return Verdict("not_run", DRY)
    outputs = list(_compare_each(record, steps, answer, precision, override, first_run))
    metrics = ParityMetrics(precision=precision)
    if override:
        metrics.override = override.reason
    if any(output.expected.noisy for output in outputs):
        metrics.noisy = True
    if any(output.comparison.by_fast for output in outputs):
        metrics.fast_convolutions = True
    if wrong := [o for o in outputs if o.comparison.difference and not o.expected.shaky]:
        verdict = _mismatch(wrong, steps, override, metrics)
    else:
        verdict = _agreement(outputs, record, override, metrics)
    return unless_provider_ran(record, verdict)


def of_identical(
    record: SessionRecord, model: Model, steps: Sequence[Step], precision: Precision
) -> Verdict | None:
    """A pass if a suite's case returned exactly its stored bits, which saves asking the oracle."""
    # A small random output may equal the stored one by luck.
    if not model.fixed or record.dry or not steps or _RANDOM_OPS.intersection(model.ops):
        return None
    for run, step in zip(record.runs, steps, strict=True):
        stored = step.expected or {}
        for spec in model.outputs:
            if not has_same_bits(run.outputs.get(spec.name), stored.get(spec.name)):
                return None
    metrics = ParityMetrics(precision=precision, warnings=[], reference=STORED, tolerance_used=0.0)
    text = f"equals {STORED}{_nodes_left_to_cpu(record)}"
    return unless_provider_ran(record, Verdict("pass", text, metrics=metrics.as_dict()))


def has_same_bits(got: Any, stored: Any) -> bool:
    """True for two identical tensors, or sequences of them."""
    if isinstance(got, list) and isinstance(stored, list):
        return len(got) == len(stored) and all(map(has_same_bits, got, stored))
    if not (isinstance(got, np.ndarray) and isinstance(stored, np.ndarray)):
        return False
    if (got.shape, got.dtype) != (stored.shape, stored.dtype):
        return False
    return bool((got == stored).all() if got.dtype == object else got.tobytes() == stored.tobytes())


def _nodes_left_to_cpu(record: SessionRecord) -> str:
    """A clause for the message of a pass, which is empty if the provider ran every node."""
    if record.placement and record.provider != CPU and (left := record.placement.nodes.get(CPU)):
        return f", with {left} of {sum(record.placement.nodes.values())} nodes left to the CPU"
    return ""


def _compare_each(
    record: SessionRecord,
    steps: Sequence[Step],
    answer: Answer,
    precision: Precision,
    override: Override | None,
    first_run: str,
) -> Iterator[_ComparedOutput]:
    for index, (run, step, by_name) in enumerate(zip(record.runs, steps, answer, strict=True)):
        run_name = f"run {index}" if index else first_run
        if step.dims:
            run_name += f" ({', '.join(f'{name}={size}' for name, size in step.dims.items())})"
        outputs = in_wanted_order(run.outputs, by_name)
        for name, expected in by_name.items():
            got = outputs.get(name)
            judged = _ignore_last_bit(got, expected.value) if precision in ("fp16", "bf16") else got
            label = f"output {name!r} in {run_name}"
            comparison = compare(judged, expected, override)
            used = expected.fast if expected.fast and comparison.by_fast else expected
            yield _ComparedOutput(name, index, label, got, used, comparison)


def _ignore_last_bit(got: Any, right: Any) -> Any:
    """Replaces the float32 elements that are off by only their last bit with the right values.

    Widening 16 bits to float32 may set that bit: QNN's HTP backend returns 1.0000001 for 1.
    """
    if not all(isinstance(each, np.ndarray) and each.dtype == np.float32 for each in (got, right)):
        return got
    if got.shape != right.shape:
        return got
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(np.abs(got - right) <= np.spacing(np.abs(right)), right, got)


def _mismatch(
    wrong: list[_ComparedOutput],
    steps: Sequence[Step],
    override: Override | None,
    metrics: ParityMetrics,
) -> Verdict:
    """The failure, whose message is about one wrong output. It adds all of them to `metrics`."""
    if data_sets := {output.step for output in wrong if steps[output.step].expected}:
        metrics.wrong_data_sets = sorted(data_sets)
    metrics.wrong_outputs = {
        name: largest_figures(output.comparison for output in wrong if output.name == name)
        for name in dict.fromkeys(output.name for output in wrong)
    }
    # A dispute over one stored output must not hide another output that is plainly wrong.
    undisputed = next((each for each in wrong if not _stored_is_disputed(each, override)), None)
    output = undisputed or wrong[0]
    expected, comparison = output.expected, output.comparison
    metrics.output, metrics.step, metrics.symptom = output.name, output.step, comparison.symptom
    metrics.tolerance_used = comparison.used or None
    metrics = metrics.model_copy(update=comparison.form)
    source = STORED if comparison.from_stored else expected.source
    text = f"{output.label}: {comparison.difference} (by {source}, at {metrics.precision})"
    if undisputed is None:
        metrics.stored_disputed = True
        text += "; the float64 evaluation sides with the provider, so check the stored output"
    elif expected.cpu_only:
        text += f"; only the CPU provider could evaluate {expected.cpu_only}"
    has_right_form = comparison.symptom != symptoms.FORM
    if has_right_form and (count := count_unwritten(output.got, expected.value)):
        metrics.symptom = symptoms.UNWRITTEN
        text += f"; {count} of them never written"
    return Verdict("fail", text, "mismatch", "unknown", metrics.as_dict())


def _stored_is_disputed(output: _ComparedOutput, override: Override | None) -> bool:
    """True if an output that differs from the stored one agrees with the float64 evaluation."""
    if output.comparison.from_stored:
        return True
    computed = output.expected.computed
    if computed is None or output.expected.doubt:
        return False
    return compare(output.got, computed, override).difference is None


def _agreement(
    outputs: list[_ComparedOutput],
    record: SessionRecord,
    override: Override | None,
    metrics: ParityMetrics,
) -> Verdict:
    """The verdict on outputs of which none is wrong. It adds its findings to `metrics`."""
    by_name: dict[str, list[ExpectedOutput]] = {}
    for output in outputs:
        by_name.setdefault(output.name, []).append(output.expected)
    metrics.warnings = [
        warning for name, by_step in by_name.items() for warning in strength.warnings(name, by_step)
    ]
    if doubt := _doubt_about_a_run(outputs, record.provider, override) or _vacuous_output(by_name):
        if doubt.too_wide and record.placement:
            metrics.too_wide = True
        # A provider that took no node is untested in any case: its pass becomes a fallback.
        status: Status = "pass" if record.fell_back else "inconclusive"
        return Verdict(status, doubt.message, metrics=metrics.as_dict())
    used = metrics.tolerance_used = max(output.comparison.used for output in outputs)
    metrics.reference = " and ".join(sorted({_source_of(output.expected) for output in outputs}))
    if why := strength.why_open(output.expected for output in outputs):
        metrics.open = why
    if any(strength.share_overflowed(output.got, output.expected) for output in outputs):
        metrics.overflowed = True
    text = f"agrees with {metrics.reference}, using {used:.0%} of the tolerance"
    text += f" in {metrics.precision} mode"
    if metrics.fast_convolutions:
        text += ", for Winograd or FFT convolutions"
    text += _distances(outputs, by_name, metrics)
    if override:
        text += f" (overridden: {override.reason})"
    text += _nodes_left_to_cpu(record)
    return Verdict("pass", "; ".join([text, *metrics.warnings]), metrics=metrics.as_dict())


def _source_of(expected: ExpectedOutput) -> str:
    """What an expected value rests on, for the message of a pass."""
    if expected.cpu_only:
        return f"{expected.source} with the CPU provider's own {expected.cpu_only}"
    return expected.source


def _distances(
    outputs: list[_ComparedOutput], by_name: dict[str, list[ExpectedOutput]], metrics: ParityMetrics
) -> str:
    """Adds how far the noisy outputs are off to `metrics`, and returns that as a clause."""
    noisy = [output for output in outputs if output.expected.distance is not None]
    if not noisy:
        return ""
    shares: dict[str, list[float]] = {}
    for output in noisy:
        share = relative_distance(output.got, output.expected.value, output.expected)
        shares.setdefault(output.name, []).append(share)
    metrics.distance = max(map(statistics.median, shares.values()))
    metrics.allowed_distance = max(strength.narrowest_tolerance(by_name[name]) for name in shares)
    text = f"; a usual run is {percent(metrics.distance, 1)} off"
    if stored := [output for output in noisy if output.expected.stored is not None]:
        apart = [relative_distance(o.got, o.expected.stored, o.expected) for o in stored]
        metrics.stored_distance = max(apart)
        text += f", and at most {percent(metrics.stored_distance, 1)} from the stored outputs"
    return text


def _doubt_about_a_run(
    outputs: list[_ComparedOutput], provider: str, override: Override | None
) -> _ParityDoubt | None:
    """The first reason why an output of a single run is not known to be right."""
    for output in outputs:
        expected = output.expected
        if expected.doubt:
            return _ParityDoubt(f"{output.label}: {expected.doubt}")
        if output.comparison.difference:
            return _ParityDoubt(f"{output.label}: it differs, but {expected.shaky}")
        if strength.share_overflowed(output.got, expected) > _LARGEST_OVERFLOWED_SHARE:
            text = "it is mostly not finite, as rounding at its precision allows"
            return _ParityDoubt(f"{output.label}: {text}")
        if expected.cpu_only and provider == CPU:
            return _ParityDoubt(
                f"only the CPU provider evaluates {expected.cpu_only}, "
                "and it can't vouch for itself"
            )
    if not override:
        for output in outputs:
            why = output.comparison.unproven or strength.why_too_far(output.got, output.expected)
            if why:
                return _ParityDoubt(f"{output.label}: {why}")
    return None


def _vacuous_output(by_name: dict[str, list[ExpectedOutput]]) -> _ParityDoubt | None:
    """A doubt if there is no output, or one for which a wrong value would agree in every run."""
    for name, by_step in by_name.items():
        if strength.is_too_wide(by_step):
            if why := strength.why_open(by_step):
                return _ParityDoubt(f"output {name!r}: no value is the right one: {why}")
            return _ParityDoubt(f"output {name!r}: {_TOO_WIDE}", too_wide=True)
    return None if by_name else _ParityDoubt("there was no output to compare")
