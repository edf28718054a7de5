"""`parity`: the provider's outputs are the right ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from epcheck.checks import parity_strength as strength
from epcheck.checks.common import unless_provider_ran
from epcheck.checks.unwritten import count_unwritten
from epcheck.corpus.model import Model, Step
from epcheck.oracle.compare import Comparison, compare, largest_figures
from epcheck.oracle.ordering import in_wanted_order
from epcheck.oracle.stored import SOURCE as STORED
from epcheck.oracle.wanted import Answer, Wanted
from epcheck.records import symptoms
from epcheck.records.messages import CPU
from epcheck.records.observations import Trial
from epcheck.records.overrides import Override
from epcheck.records.results import Status, Verdict
from epcheck.records.targets import Precision

DRY = "a dry run computes no real numbers"
_MOSTLY = 0.75
_HALVES = ("fp16", "bf16")
_MAY_DRAW = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Dropout", "Multinomial"),
}


@dataclass(frozen=True)
class _Output:
    """One output at one step."""

    name: str
    step: int
    where: str
    got: Any
    wanted: Wanted
    seen: Comparison


def judge(
    trial: Trial,
    steps: Sequence[Step],
    answer: Answer,
    precision: Precision,
    override: Override | None = None,
) -> Verdict:
    if trial.dry:
        return Verdict("not_run", DRY)
    outputs = list(_compared(trial, steps, answer, precision, override))
    metrics: dict[str, Any] = {"precision": precision}
    if override:
        metrics["override"] = override.reason
    wrong = [o for o in outputs if o.seen.difference and not o.wanted.shaky]
    if wrong:
        return unless_provider_ran(trial, _first_mismatch(wrong, metrics, override))
    warnings = [
        w for name, each in _by_name(outputs).items() for w in strength.warnings(name, each)
    ]
    metrics["warnings"] = warnings
    if doubt := _doubt(outputs, trial.provider, override):
        # Whatever the right answer is, a provider that took no node has not been tested.
        status: Status = "pass" if trial.fell_back else "inconclusive"
        if doubt.endswith(strength.TOO_WIDE) and trial.placement:
            metrics["too_wide"] = True
        return unless_provider_ran(trial, Verdict(status, doubt, metrics=metrics))
    used = max(output.seen.used for output in outputs)
    reference = " and ".join(sorted({output.wanted.source for output in outputs}))
    text = f"agrees with {reference}, using {used:.0%} of the tolerance in {precision} mode"
    text += f" (overridden: {override.reason})" if override else ""
    text += _left_to_the_cpu(trial)
    metrics |= {"reference": reference, "tolerance_used": used}
    if why := next((o.wanted.open_because for o in outputs if o.wanted.open_because), None):
        metrics["open"] = why
    if any(strength.share_overflowed(output.got, output.wanted) for output in outputs):
        metrics["overflowed"] = True
    return unless_provider_ran(
        trial, Verdict("pass", "; ".join([text, *warnings]), metrics=metrics)
    )


def of_identical(
    trial: Trial, model: Model, steps: Sequence[Step], precision: Precision
) -> Verdict | None:
    """A pass for a suite's case that returns its stored bits, which needs no tolerance."""
    # A small random output may be the stored one by luck.
    if not model.fixed or trial.dry or not steps or _MAY_DRAW.intersection(model.ops):
        return None
    for run, step in zip(trial.runs, steps, strict=True):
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
    text = f"equals {STORED}{_left_to_the_cpu(trial)}"
    return unless_provider_ran(trial, Verdict("pass", text, metrics=metrics))


def _same(got: Any, stored: Any) -> bool:
    if isinstance(got, list) and isinstance(stored, list):
        return len(got) == len(stored) and all(map(_same, got, stored))
    if not (isinstance(got, np.ndarray) and isinstance(stored, np.ndarray)):
        return False
    if (got.shape, got.dtype) != (stored.shape, stored.dtype):
        return False
    return bool((got == stored).all() if got.dtype == object else got.tobytes() == stored.tobytes())


def _left_to_the_cpu(trial: Trial) -> str:
    if trial.placement and trial.provider != CPU and (left := trial.placement.nodes.get(CPU)):
        return f", with {left} of {sum(trial.placement.nodes.values())} nodes left to the CPU"
    return ""


def _compared(
    trial: Trial,
    steps: Sequence[Step],
    answer: Answer,
    precision: Precision,
    override: Override | None,
) -> Iterator[_Output]:
    for index, (run, step, wanted) in enumerate(zip(trial.runs, steps, answer, strict=True)):
        sizes = ", ".join(f"{name}={size}" for name, size in step.dims.items())
        got = in_wanted_order(run.outputs, wanted)
        for name, each in wanted.items():
            where = f"output {name!r} in run {index}" + (f" ({sizes})" if sizes else "")
            value = got.get(name)
            judged = _but_for_the_last_bit(value, each) if precision in _HALVES else value
            yield _Output(name, index, where, value, each, compare(judged, each, override))


def _but_for_the_last_bit(got: Any, wanted: Wanted) -> Any:
    """Widening 16 bits to float32 may set it: QNN's HTP backend returns 1.0000001 for 1."""
    value = wanted.value
    if not all(isinstance(each, np.ndarray) and each.dtype == np.float32 for each in (got, value)):
        return got
    if got.shape != value.shape:
        return got
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(np.abs(got - value) <= np.spacing(np.abs(value)), value, got)


def _first_mismatch(
    wrong: list[_Output], metrics: dict[str, Any], override: Override | None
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


def _mismatch(output: _Output, metrics: dict[str, Any], override: Override | None) -> Verdict:
    wanted = output.wanted
    metrics = metrics | {
        "output": output.name,
        "step": output.step,
        "symptom": output.seen.symptom,
        "tolerance_used": output.seen.used or None,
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


def _doubt(outputs: list[_Output], provider: str, override: Override | None) -> str | None:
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


def _by_name(outputs: list[_Output]) -> dict[str, list[Wanted]]:
    steps: dict[str, list[Wanted]] = {}
    for output in outputs:
        steps.setdefault(output.name, []).append(output.wanted)
    return steps
